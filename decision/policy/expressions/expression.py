"""Typed expressions. Names are already resolved, so an expression stands by itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from decision.circuit.graph import UNKNOWN, Graph, Ref

Kind = Literal["number", "integer", "boolean", "category", "date", "timestamp", "time_zones", "id"]
NUMERIC = {"number", "integer", "boolean"}
TIMES = {"date", "timestamp"}
_KIND_NAMES = {
    "category": "text",
    "boolean": "true or false",
    "date": "a date",
    "timestamp": "a timestamp",
    "time_zones": "time zones",
    "id": "an id",
}
Value = float | bool | str
Build = Callable[..., Ref]  # takes the graph, then one Ref an argument


@dataclass(frozen=True)
class Type:
    kind: Kind
    words: tuple[str, ...] | None = None  # all that a category can hold, if that is known

    def __str__(self) -> str:
        return _KIND_NAMES.get(self.kind, "a number")


NUMBER = Type("number")
INTEGER = Type("integer")
BOOLEAN = Type("boolean")


class ExpressionError(Exception):
    """A mistake in an expression. The caller that knows the expression's place in the file adds the position."""


@dataclass(frozen=True, eq=False)
class Expression:
    """Either `build` applied to the arguments, or the argument that belongs to the state of `node`."""

    type: Type
    arguments: tuple["Expression", ...] = ()
    build: Build | None = None
    node: str | None = None
    literal: Value | None = None
    # All that it reads, however indirectly. A direct input reaches it other than through a model.
    inputs: frozenset[str] = frozenset()
    direct_inputs: frozenset[str] = frozenset()
    models: frozenset[str] = frozenset()
    nodes: frozenset[str] = frozenset()


def applied(type_: Type, build: Build | None, *arguments: Expression) -> Expression:
    reads = {
        name: frozenset().union(*(getattr(argument, name) for argument in arguments))
        for name in ("inputs", "direct_inputs", "models", "nodes")
    }
    return Expression(type_, arguments, build, None, None, **reads)


def by_state(type_: Type, node: str, branches: Sequence[Expression]) -> Expression:
    joined = applied(type_, None, *branches)
    return replace(joined, node=node, nodes=joined.nodes | {node})


def constant(graph: Graph, value: Value) -> Ref:
    return graph.word(value) if isinstance(value, str) else graph.constant(value)


def literal(value: Value) -> Expression:
    if isinstance(value, str):
        type_ = Type("category", (value,))
    elif isinstance(value, bool):
        type_ = BOOLEAN
    else:
        type_ = INTEGER if isinstance(value, int) else NUMBER
    return Expression(type_, build=lambda graph: constant(graph, value), literal=value)


def unknown(type_: Type) -> Expression:
    return Expression(type_, build=lambda graph: UNKNOWN)


def common_type(types: Iterable[Type]) -> Type:
    """The type that holds any of these. As in Python, true and false count as 1 and 0 among numbers."""
    each = list(types)
    kinds = {type_.kind for type_ in each}
    if kinds == {"category"}:
        if any(type_.words is None for type_ in each):
            return Type("category")
        return Type("category", tuple(dict.fromkeys(word for type_ in each for word in type_.words or ())))
    if len(kinds) == 1:
        return each[0]
    if kinds == TIMES:
        return Type("timestamp")
    if kinds - NUMERIC:
        raise ExpressionError(" is mixed with ".join(sorted(set(map(str, each)), reverse=True)))
    return NUMBER if "number" in kinds else INTEGER


def numeric(expression: Expression) -> Expression:
    if expression.type.kind not in NUMERIC:
        hint = "; use days_since(...)" if expression.type.kind in TIMES else ""
        raise ExpressionError(f"a number is needed here, not {expression.type}{hint}")
    return expression


def date_or_timestamp(expression: Expression) -> Expression:
    if expression.type.kind not in TIMES:
        hint = '; write date("2026-01-31")' if expression.literal is not None else ""
        raise ExpressionError(f"a date or a timestamp is needed here, not {expression.type}{hint}")
    return expression


def condition(expression: Expression) -> Expression:
    if expression.type.kind != "boolean":
        raise ExpressionError(f"true or false is needed here, not {expression.type}: compare it with something")
    return expression

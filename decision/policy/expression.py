"""Typed expressions. Names are already resolved, so an expression stands by itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from decision.circuit.graph import UNKNOWN, Graph, Ref

Kind = Literal["number", "integer", "boolean", "category"]
Value = float | bool | str
Build = Callable[..., Ref]  # takes the graph, then one Ref an argument


@dataclass(frozen=True)
class Type:
    kind: Kind
    words: tuple[str, ...] | None = None  # all that a category can hold, if that is known

    def __str__(self) -> str:
        return {"category": "text", "boolean": "true or false"}.get(self.kind, "a number")


NUMBER, INTEGER, BOOLEAN = Type("number"), Type("integer"), Type("boolean")


class ExpressionError(Exception):
    """A fault in an expression. Whoever knows where the text stood adds the position."""


@dataclass(frozen=True, eq=False)
class Expression:
    """Either `build` applied to the arguments, or the argument that belongs to the state of `node`."""

    type: Type
    arguments: tuple["Expression", ...] = ()
    build: Build | None = None
    node: str | None = None
    literal: Value | None = None
    inputs: frozenset[str] = frozenset()
    nodes: frozenset[str] = frozenset()


def applied(type_: Type, build: Build, *arguments: Expression) -> Expression:
    inputs = frozenset().union(*(argument.inputs for argument in arguments))
    nodes = frozenset().union(*(argument.nodes for argument in arguments))
    return Expression(type_, arguments, build, inputs=inputs, nodes=nodes)


def by_state(type_: Type, node: str, branches: Sequence[Expression]) -> Expression:
    inputs = frozenset().union(*(branch.inputs for branch in branches))
    nodes = frozenset({node}).union(*(branch.nodes for branch in branches))
    return Expression(type_, tuple(branches), node=node, inputs=inputs, nodes=nodes)


def constant(graph: Graph, value: Value) -> Ref:
    return graph.word(value) if isinstance(value, str) else graph.constant(value)


def literal(value: Value) -> Expression:
    if isinstance(value, str):
        type_ = Type("category", (value,))
    else:
        type_ = BOOLEAN if isinstance(value, bool) else INTEGER if isinstance(value, int) else NUMBER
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
    if "category" in kinds:
        other = next(type_ for type_ in each if type_.kind != "category")
        raise ExpressionError(f"text is mixed with {other}")
    return BOOLEAN if kinds == {"boolean"} else NUMBER if "number" in kinds else INTEGER


def numeric(expression: Expression) -> Expression:
    if expression.type.kind == "category":
        raise ExpressionError("a number is needed here, not text")
    return expression


def condition(expression: Expression) -> Expression:
    if expression.type.kind != "boolean":
        raise ExpressionError(f"true or false is needed here, not {expression.type}: compare it with something")
    return expression

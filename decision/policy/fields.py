"""A value that a caller supplies: an input, or an observed node."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real

import numpy as np

from decision.circuit.graph import Graph, Ref
from decision.circuit.kernel import Op
from decision.errors import shown, suggest
from decision.ids import id_of
from decision.policy.expressions import zones
from decision.policy.expressions.expression import Kind, Type, Value, constant
from decision.policy.wording import NO_WORDING, Wording
from decision.times import parse_date, parse_timestamp

LARGEST_INTEGER = 2**53 - 1  # beyond it, a float64 skips integers
LONGEST_WORD = 1000
_READERS = {"date": parse_date, "timestamp": parse_timestamp, "time_zones": zones.code_of}
FaultMessage = Callable[[Value | None], str]


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    values: tuple[Value, ...] | None = None
    minimum: float | None = None
    maximum: float | None = None
    required: bool = True
    default: Value | None = None
    typical: Value | None = None
    protected: bool = False
    changeable: bool | str = False
    wording: Wording = NO_WORDING

    @property
    def type(self) -> Type:
        words = tuple(map(str, self.values)) if self.values and self.kind == "category" else None
        return Type(self.kind, words)

    @property
    def states(self) -> tuple[Value, ...]:
        """What a node can be."""
        return self.values or (True, False)

    def convert(self, value: object) -> Value | None:
        """A caller's value in this field's own type, or None if it is missing. Raises ValueError."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or (isinstance(value, float) and value != value):
            return None
        if self.kind == "id":  # a circuit learns only that there is one
            return True if id_of(value, self.name) else None
        if self.kind in _READERS:
            return None if value == "" else _READERS[self.kind](value, self.name)
        if isinstance(value, bool):
            if self.kind == "boolean":
                return value
            if self.kind == "category" and str(value).lower() in (self.values or ()):
                return str(value).lower()
        elif isinstance(value, str):
            if self.kind == "category":
                if len(value) > LONGEST_WORD:
                    raise ValueError(f"{self.name} may hold {LONGEST_WORD:,} characters at most")
                return value or None
        elif isinstance(value, Real | Decimal):
            number = float(Decimal(value) if isinstance(value, int) else value)  # Decimal cannot overflow
            if self.kind in ("number", "integer"):
                return number
            # JSON and protobuf have one number type, so the code 3 arrives as 3.0.
            if self.kind == "category" and number.is_integer() and abs(number) <= LARGEST_INTEGER:
                return str(int(number))
        raise ValueError(f"{self.name} must be {self.type}, not {shown(value)}")

    def faults(self, graph: Graph, value: Ref) -> Iterator[tuple[Ref, FaultMessage]]:
        """Each way in which a converted value can be wrong: a test that is then true, and its message."""
        absent = graph.missing(value)
        if self.required:
            yield absent, lambda _: f"{self.name} is required"
        if self.values:
            yield (
                graph.negate(graph.any(self.is_state(graph, value, each) for each in self.values)),
                self._unlisted,
            )
        if self.kind not in ("number", "integer"):
            return
        infinite = graph.all([graph.negate(absent), graph.missing(graph.subtract(value, value))])
        yield infinite, self._must_be("finite")
        if self.kind == "integer":
            yield graph.less(graph.apply(Op.FLOOR, value), value, 0), self._must_be("a whole number")
            too_large = graph.less(graph.constant(LARGEST_INTEGER), graph.abs(value), 0)
            yield too_large, self._must_be("smaller than 2**53")
        if self.minimum is not None:
            yield (
                graph.less(value, graph.constant(self.minimum)),
                self._must_be(f"at least {shown(self.minimum)}"),
            )
        if self.maximum is not None:
            yield (
                graph.less(graph.constant(self.maximum), value),
                self._must_be(f"at most {shown(self.maximum)}"),
            )

    def is_state(self, graph: Graph, value: Ref, state: Value) -> Ref:
        return graph.equal(value, constant(graph, state), 0)

    def _must_be(self, need: str) -> FaultMessage:
        return lambda value: f"{self.name} must be {need}, not {shown(value)}"

    def _unlisted(self, value: Value | None) -> str:
        return f"{self.name} cannot be {shown(value)}{suggest(str(value), map(str, self.values or ()))}"

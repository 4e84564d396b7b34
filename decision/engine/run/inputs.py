"""From a caller's values to a row of numbers, and back for messages."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from decision.circuit.kernel import Ints, Reals
from decision.engine.compile.layout import FIRST_NEW_WORD
from decision.errors import InputError, Violation, shown, suggest
from decision.policy.definition import CLOCKS, SKIPPED, Definition
from decision.policy.expressions.expression import Value
from decision.policy.fields import LARGEST_INTEGER
from decision.policy.history import History, look_back

_MOST_VIOLATIONS = 20
_AS_THEY_ARE: dict[str, tuple[type, ...]] = {
    "number": (float,),
    "integer": (float,),
    "boolean": (bool,),
}


class InputRow(NamedTuple):
    """One account, ready for a circuit."""

    row: list[float]  # the inputs, then the observed nodes
    observed: tuple[str, ...]
    new_words: list[str]
    remote_scores: dict[bytes, float]  # by a hash of the question. Filled as they are asked for
    now: int = 0  # the time that the decision is for
    history: History | None = None  # None if it is not known
    clock: int | None = None  # the real time, if the decision is logged. Otherwise `now` stands for it


Objects = NDArray[np.object_]


def objects(items: Iterable[object]) -> Objects:
    return np.fromiter(items, object)


def repeated(item: object, count: int) -> Objects:
    return objects([item]).repeat(count)


@dataclass(frozen=True)
class InputRows:
    """Accounts that have observed the same nodes, in columns: the fields of `Case`, for many."""

    rows: Reals
    observed: tuple[str, ...]
    new_words: Objects
    remote_scores: Objects
    now: Ints
    histories: Objects
    clock: Ints

    @classmethod
    def of(cls, cases: Sequence[InputRow]) -> "InputRows":
        rows, observed, new_words, remote_scores, now, histories, clocks = zip(*cases, strict=True)
        return cls(
            np.array(rows, np.float64),
            observed[0],
            objects(new_words),
            objects(remote_scores),
            np.array(now, np.int64),
            objects(histories),
            np.array([time if clock is None else clock for time, clock in zip(now, clocks, strict=True)], np.int64),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, some: Any) -> "InputRows":
        """By indices or a mask."""
        columns = (self.new_words, self.remote_scores, self.now, self.histories, self.clock)
        return InputRows(self.rows[some], self.observed, *(each[some] for each in columns))

    def each(self) -> list[InputRow]:
        observed, rest = (
            [self.observed] * len(self),
            (self.new_words, self.remote_scores, self.now.tolist(), self.histories, self.clock.tolist()),
        )
        return list(map(InputRow, self.rows.tolist(), observed, *rest))


class Encoder:
    def __init__(self, definition: Definition, words: dict[str, int]) -> None:
        self._definition, self._words = definition, words
        self._blank = [math.nan] * len(definition.inputs)
        self._inputs = {
            name: (column, field, _AS_THEY_ARE.get(field.kind, ()))
            for column, (name, field) in enumerate(definition.inputs.items())
            if name in definition.spec.inputs
        }

    def encode(
        self, inputs: Mapping[str, Any], observed: Mapping[str, Any] | None, now: int = 0, clock: int | None = None
    ) -> InputRow:
        row, words = self._blank.copy(), self._words
        new_words: list[str] = []
        violations: list[Violation] = []
        for name, value in inputs.items():
            try:
                column, field, as_they_are = self._inputs[name]
                # The usual values skip the general conversion, which would be most of the time taken.
                if type(value) in as_they_are:
                    row[column] = value
                elif type(value) is str and field.kind == "category" and value and value in words:
                    row[column] = words[value]
                elif type(value) is int and float in as_they_are and abs(value) <= LARGEST_INTEGER:
                    row[column] = value
                else:
                    row[column] = self.number(field.convert(value), new_words)
            except (KeyError, ValueError) as error:
                violations.append(_violation("inputs", name, error, self._definition.spec.inputs))
                if len(violations) == _MOST_VIOLATIONS:
                    break
        if violations:
            raise InputError(*violations)
        case = InputRow(row, (), new_words, {}, now, None, clock)
        return self.observe(case, observed) if observed else case

    def observe(self, case: InputRow, observed: Mapping[str, Any]) -> InputRow:
        """The same account with more nodes observed."""
        count, nodes = len(self._blank), self._definition.nodes
        numbers, new_words = dict(zip(case.observed, case.row[count:], strict=True)), list(case.new_words)
        for name, value in observed.items():
            try:
                state = nodes[name].convert(value)
            except (KeyError, ValueError) as error:
                raise InputError(_violation("observed", name, error, nodes)) from None
            # A skipped decision need not be mentioned, so mentioning it changes nothing.
            if state is not None and (state != SKIPPED or name in self._definition.chance):
                numbers[name] = self.number(state, new_words)
        names = tuple(sorted(numbers))
        return InputRow(case.row[:count] + [numbers[name] for name in names], names, new_words, *case[3:])

    def dated(self, case: InputRow, now: int, history: History | None, clock: int | None = None) -> InputRow:
        """The same account at this time, with this past."""
        if len(self._inputs) == len(self._blank):
            return case if (case.now, case.clock) == (now, clock) else InputRow(*case[:4], now, None, clock)
        values = [
            value for value, _ in look_back(self._definition.history, history, now, now if clock is None else clock)
        ]
        return InputRow(self._with_context(case, now, clock, values), *case[1:4], now, history, clock)

    def date_all(self, cases: InputRows) -> Reals:
        """Writes each account's times and history into its row. Returns when each history value will next jump."""
        lookbacks = self._definition.history
        first = len(self._inputs)
        first_clock = len(self._blank) - len(CLOCKS)
        if first <= first_clock:
            cases.rows[:, first_clock] = cases.now
            cases.rows[:, first_clock + 1] = cases.clock
        if not lookbacks:
            return np.empty((len(cases), 0))
        answers = np.tile(np.array(look_back(lookbacks, {}, 0, 0)), (len(cases), 1, 1))
        if len(own := np.flatnonzero(cases.histories != {})):
            rows = zip(cases.histories[own], cases.now[own].tolist(), cases.clock[own].tolist(), strict=True)
            answers[own] = [look_back(lookbacks, *row) for row in rows]
        cases.rows[:, first:first_clock] = answers[:, :, 0]
        return answers[:, :, 1]

    def as_logged(
        self, case: InputRow, now: int, clock: int | None, history: list[float], remote_scores: dict[bytes, float]
    ) -> InputRow:
        row = self._with_context(case, now, clock, history)
        return case._replace(row=row, now=now, clock=clock, remote_scores=remote_scores)

    def _with_context(self, case: InputRow, now: int, clock: int | None, history: list[float]) -> list[float]:
        first = len(self._inputs)
        end = len(self._blank)
        context = [*history, now, now if clock is None else clock]
        return case.row[:first] + context[: end - first] + case.row[end:]

    def number(self, value: Value | None, new_words: list[str]) -> float:
        if not isinstance(value, str):
            return math.nan if value is None else value
        if value in self._words:
            return self._words[value]
        if value not in new_words:
            new_words.append(value)
        return FIRST_NEW_WORD + new_words.index(value)


def _violation(group: str, name: object, error: Exception, known: Mapping[str, object]) -> Violation:
    what = "input" if group == "inputs" else "node"
    cause = str(error) if name in known else f"unknown {what} {shown(name)}{suggest(str(name), known)}"
    return Violation(f"{group}.{str(name)[:100]}", cause)

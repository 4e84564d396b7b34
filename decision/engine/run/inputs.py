"""Encodes a caller's values as a row of numbers."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from decision.circuit.kernel import Ints, Reals
from decision.engine.compile.layout import FIRST_NEW_WORD
from decision.engine.history.source import NO_EVENTS, History, history_values
from decision.errors import InputError, Violation, shown, suggest
from decision.policy.definition import CLOCKS, SKIPPED, Definition
from decision.policy.expressions.expression import Value
from decision.policy.fields import LARGEST_INTEGER

_MOST_VIOLATIONS = 20
_NO_THRESHOLDS: Mapping[str, float] = {}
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
    """Accounts that have observed the same nodes, in columns: the fields of `InputRow`, for many accounts."""

    rows: Reals
    observed: tuple[str, ...]
    new_words: Objects
    remote_scores: Objects
    now: Ints
    histories: Objects
    clock: Ints

    @classmethod
    def of(cls, accounts: Sequence[InputRow]) -> "InputRows":
        rows, observed, new_words, remote_scores, now, histories, clocks = zip(*accounts, strict=True)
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
        """Selects accounts by their indices or by a mask."""
        columns = (self.new_words, self.remote_scores, self.now, self.histories, self.clock)
        return InputRows(self.rows[some], self.observed, *(each[some] for each in columns))

    def each(self) -> list[InputRow]:
        observed = [self.observed] * len(self)
        rest = (self.new_words, self.remote_scores, self.now.tolist(), self.histories, self.clock.tolist())
        return list(map(InputRow, self.rows.tolist(), observed, *rest))


class Encoder:
    def __init__(self, definition: Definition, words: dict[str, int]) -> None:
        self._definition = definition
        self._words = words
        self._blank = [math.nan] * len(definition.inputs)
        self._without_events = [each.if_never for each in definition.history]
        self._inputs = {
            name: (column, field, _AS_THEY_ARE.get(field.kind, ()))
            for column, (name, field) in enumerate(definition.inputs.items())
            if name in definition.spec.inputs
        }

    def encode(
        self, inputs: Mapping[str, Any], observed: Mapping[str, Any] | None, now: int = 0, clock: int | None = None
    ) -> InputRow:
        row = self._blank.copy()
        words = self._words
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
        account = InputRow(row, (), new_words, {}, now, None, clock)
        return self.observe(account, observed) if observed else account

    def observe(self, account: InputRow, observed: Mapping[str, Any]) -> InputRow:
        """The same account with more nodes observed."""
        count = len(self._blank)
        nodes = self._definition.nodes
        numbers = dict(zip(account.observed, account.row[count:], strict=True))
        new_words = list(account.new_words)
        for name, value in observed.items():
            try:
                state = nodes[name].convert(value)
            except (KeyError, ValueError) as error:
                raise InputError(_violation("observed", name, error, nodes)) from None
            # A skipped decision need not be mentioned, so mentioning it changes nothing.
            if state is not None and (state != SKIPPED or name in self._definition.chance):
                numbers[name] = self.number(state, new_words)
        names = tuple(sorted(numbers))
        return InputRow(account.row[:count] + [numbers[name] for name in names], names, new_words, *account[3:])

    def dated(self, account: InputRow, now: int, history: History | None, clock: int | None = None) -> InputRow:
        """The same account at this time, with this history."""
        if len(self._inputs) == len(self._blank):
            return account if (account.now, account.clock) == (now, clock) else InputRow(*account[:4], now, None, clock)
        features = self._definition.history
        if history is NO_EVENTS:
            values = self._without_events
        elif history is None or not features:
            values = [math.nan] * len(features)
        else:
            times = np.array([[now], [now if clock is None else clock]])
            values = history_values(features, [history], times[0], times[1])[:, 0, 0].tolist()
        return InputRow(self._with_context(account, now, clock, values), *account[1:4], now, history, clock)

    def date_all(
        self,
        accounts: InputRows,
        only: Sequence[int] | None = None,
        largest_thresholds: Mapping[str, float] = _NO_THRESHOLDS,
    ) -> Reals:
        """Writes each account's times and history values into its row, or of those values, `only` the ones at some places.

        Returns when each of these values will next change.
        """
        features = self._definition.history
        places = range(len(features)) if only is None else only
        first = len(self._inputs)
        first_clock = len(self._blank) - len(CLOCKS)
        if first <= first_clock:
            accounts.rows[:, first_clock] = accounts.now
            accounts.rows[:, first_clock + 1] = accounts.clock
        if not places:
            return np.empty((len(accounts), 0))
        wanted = [features[place] for place in places]
        found = history_values(wanted, accounts.histories.tolist(), accounts.now, accounts.clock, largest_thresholds)
        accounts.rows[:, [first + place for place in places]] = found[:, 0].T
        return found[:, 1].T

    def as_logged(
        self, account: InputRow, now: int, clock: int | None, history: list[float], remote_scores: dict[bytes, float]
    ) -> InputRow:
        row = self._with_context(account, now, clock, history)
        return account._replace(row=row, now=now, clock=clock, remote_scores=remote_scores)

    def _with_context(self, account: InputRow, now: int, clock: int | None, history: list[float]) -> list[float]:
        first = len(self._inputs)
        end = len(self._blank)
        context = [*history, now, now if clock is None else clock]
        return account.row[:first] + context[: end - first] + account.row[end:]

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

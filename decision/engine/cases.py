"""From a caller's values to a row of numbers, and back for messages."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from decision.engine.layout import FIRST_NEW_WORD
from decision.errors import InputError, Violation, shown, suggest
from decision.policy.definition import SKIPPED, Definition
from decision.policy.expression import Value
from decision.policy.fields import LARGEST_INTEGER, Field

_MOST_VIOLATIONS = 20
_AS_THEY_ARE: dict[str, tuple[type, ...]] = {
    "number": (float,),
    "integer": (float,),
    "boolean": (bool,),
    "category": (),
}


class Case(NamedTuple):
    """One account, ready for a circuit."""

    row: list[float]  # the inputs, then the observed nodes
    observed: tuple[str, ...]
    new_words: list[str]
    remote_scores: dict[bytes, float]  # by a hash of the question. Filled as they are asked for


class Encoder:
    def __init__(self, definition: Definition, words: dict[str, int]) -> None:
        self._definition, self._words = definition, words
        self._blank = [math.nan] * len(definition.inputs)
        self._inputs = {
            name: (column, field, _AS_THEY_ARE[field.kind])
            for column, (name, field) in enumerate(definition.inputs.items())
        }

    def encode(self, inputs: Mapping[str, Any], observed: Mapping[str, Any] | None) -> Case:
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
                violations.append(_violation("inputs", name, error, self._definition.inputs))
                if len(violations) == _MOST_VIOLATIONS:
                    break
        if violations:
            raise InputError(*violations)
        case = Case(row, (), new_words, {})
        return self.observe(case, observed) if observed else case

    def observe(self, case: Case, observed: Mapping[str, Any]) -> Case:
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
        return Case(case.row[:count] + [numbers[name] for name in names], names, new_words, case.remote_scores)

    def number(self, value: Value | None, new_words: list[str]) -> float:
        if not isinstance(value, str):
            return math.nan if value is None else value
        if value in self._words:
            return self._words[value]
        if value not in new_words:
            new_words.append(value)
        return FIRST_NEW_WORD + new_words.index(value)


def _violation(group: str, name: object, error: Exception, known: Mapping[str, Field]) -> Violation:
    what = "input" if group == "inputs" else "node"
    cause = str(error) if name in known else f"unknown {what} {shown(name)}{suggest(str(name), known)}"
    return Violation(f"{group}.{str(name)[:100]}", cause)

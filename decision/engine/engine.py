"""Runs a compiled policy on blocks of accounts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from decision.circuit.kernel import Reals
from decision.engine.cases import Case, Encoder
from decision.engine.layout import CHOICE, FAILED, NOT_DUE
from decision.engine.recommendation import decode
from decision.engine.stage import Stage
from decision.errors import InputError, PolicyError, Violation
from decision.policy.definition import Definition
from decision.policy.expression import Value

Result = tuple[Stage, list[float]]


class Engine:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.words: dict[str, int] = {}
        self.encoder = Encoder(definition, self.words)
        self.stage = lru_cache(256)(self._compile)
        # The usual stages are compiled now, so that their errors come at load and every word has its code.
        seen: set[str] = set()
        for due, choice in enumerate(definition.choices):
            seen |= set(choice.observes)
            self.stage(tuple(sorted(seen)), due)
            seen.add(choice.name)
        self._word_list = list(self.words)

    def stages(self, observed: tuple[str, ...]) -> Iterator[Stage]:
        """The decisions that may be due, in order. The last one is due or fails."""
        choices = self.definition.choices
        first = max((index + 1 for index, choice in enumerate(choices) if choice.name in observed), default=0)
        if first == len(choices):
            raise InputError.on("observed", f"no decision is left to take after '{choices[-1].name}'")
        for due in range(first, len(choices)):
            try:
                yield self.stage(observed, due)
            except PolicyError as error:
                raise InputError.on("observed", f"with only these nodes observed, {error.cause}") from None

    def run(self, cases: Sequence[Case]) -> list[Result | InputError]:
        """Cases that have observed the same nodes share one call of the kernel."""
        results: dict[int, Result | InputError] = {}
        groups: dict[tuple[str, ...], list[int]] = {}
        for index, case in enumerate(cases):
            groups.setdefault(case.observed, []).append(index)
        for observed, pending in groups.items():
            try:
                for stage in self.stages(observed):
                    rows = stage.program.run(np.array([cases[index].row for index in pending], np.float64))
                    for index, numbers in zip(pending, rows.tolist(), strict=True):
                        if numbers[CHOICE] == FAILED:
                            results[index] = self.diagnose(
                                stage, np.array([cases[index].row], np.float64), cases[index].new_words
                            )[0]
                        elif numbers[CHOICE] != NOT_DUE:
                            results[index] = stage, numbers
                    pending = [index for index in pending if index not in results]
                    if not pending:
                        break
            except InputError as error:
                results |= dict.fromkeys(pending, error)
        return [results[index] for index in range(len(cases))]

    def diagnose(self, stage: Stage, rows: Reals, new_words: Sequence[str]) -> list[InputError]:
        """Why each of these rows failed: all that is wrong with its fields, or else the first cause."""
        itemised = stage.itemised
        errors = []
        for row, tests in zip(rows, itemised.program.run(rows)[:, : len(itemised.faults)] == 1, strict=True):
            found = np.flatnonzero(tests).tolist()
            found = [index for index in found if index < itemised.field_faults] or found[:1]
            values = self.values(stage, row.tolist(), new_words)
            first_of_field = {itemised.faults[index].field: itemised.faults[index] for index in reversed(found)}
            violations = [Violation(field, fault.describe(values)) for field, fault in reversed(first_of_field.items())]
            errors.append(
                InputError(*violations or [Violation("inputs", "the expected value is too large to compute")])
            )
        return errors

    def values(self, stage: Stage, row: Sequence[float], new_words: Sequence[str]) -> Mapping[str, Value | None]:
        fields = [*self.definition.inputs.values(), *(self.definition.nodes[name] for name in stage.observed)]
        return {
            # A bad integer must be shown as it came.
            field.name: decode(number, "number" if field.kind == "integer" else field.kind, self._word_list, new_words)
            for field, number in zip(fields, row, strict=True)
        }

    def utilities(self, stage: Stage, case: Case) -> dict[str, dict[str, float | None]]:
        """What each utility adds to the value of each option."""
        itemised, names = stage.itemised, self.definition.utilities
        outputs = itemised.program.run(np.array([case.row], np.float64))[0, len(itemised.faults) :]
        by_option = outputs.reshape(len(names), len(stage.choice.options)).T.tolist()
        return {
            option.name: {name: value if value == value else None for name, value in zip(names, values, strict=True)}
            for option, values in zip(stage.choice.options, by_option, strict=True)
        }

    def _compile(self, observed: tuple[str, ...], due: int) -> Stage:
        return Stage(self.definition, self.words, observed, due)

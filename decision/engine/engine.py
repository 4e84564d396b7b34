"""Runs a compiled policy on blocks of accounts."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.circuit.program import Ask, Program, ask_directly
from decision.engine.cases import Case, Encoder
from decision.engine.faults import REMOTE_FIELD
from decision.engine.layout import CHOICE, FAILED, NOT_DUE
from decision.engine.recommendation import decode
from decision.engine.stage import Stage
from decision.errors import DecisionError, InputError, PolicyError, ServiceError, Violation
from decision.policy.binding import Remote
from decision.policy.definition import Definition
from decision.policy.expression import Value
from decision.policy.schema import RemoteSpec

Result = tuple[Stage, list[float]]


class Engine:
    def __init__(self, definition: Definition, call_remote: Callable[[RemoteSpec, Reals], Reals]) -> None:
        self.definition = definition
        self._call_remote = call_remote
        self.words: dict[str, int] = {}
        self.encoder = Encoder(definition, self.words)
        self.stage = lru_cache(256)(self._compile)
        # The usual stages are compiled now, so that their errors come at load and every word has its code.
        seen: set[str] = set()
        self.usual_stages = []
        for due, choice in enumerate(definition.choices):
            seen |= set(choice.observes)
            self.usual_stages.append(self.stage(tuple(sorted(seen)), due))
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

    def run(self, cases: Sequence[Case]) -> list[Result | DecisionError]:
        """Cases that have observed the same nodes share one call of the kernel."""
        results: dict[int, Result | DecisionError] = {}
        groups: dict[tuple[str, ...], list[int]] = {}
        for index, case in enumerate(cases):
            groups.setdefault(case.observed, []).append(index)
        for observed, pending in groups.items():
            try:
                for stage in self.stages(observed):
                    rows = self.outputs(stage.program, [cases[index] for index in pending])
                    for index, numbers in zip(pending, rows.tolist(), strict=True):
                        if numbers[CHOICE] == FAILED:
                            case, ask = cases[index], partial(self.ask, cases=[cases[index]])
                            (results[index],) = self.diagnose(stage, np.array([case.row], float), case.new_words, ask)
                        elif numbers[CHOICE] != NOT_DUE:
                            results[index] = stage, numbers
                    pending = [index for index in pending if index not in results]
                    if not pending:
                        break
            except InputError as error:
                results |= dict.fromkeys(pending, error)
        return [results[index] for index in range(len(cases))]

    def outputs(self, program: Program, cases: Sequence[Case]) -> Reals:
        ask = partial(self.ask, cases=cases) if program.calls else ask_directly
        return program.run(np.array([case.row for case in cases], np.float64), ask=ask)

    def ask(self, source: Any, features: Reals, rows: Ints, cases: Sequence[Case] = ()) -> Reals:
        """A case asks a remote model each question once, so its plan, its log and a replay all agree."""
        if not isinstance(source, Remote):
            return ask_directly(source, features, rows)
        if not cases:
            return self._call_remote(source.spec, features)
        canonical = np.where(np.isnan(features), np.nan, features + 0.0)
        questions = [
            (cases[row].remote_scores, hashlib.sha256(source.name.encode() + values.tobytes()).digest()[:8])
            for row, values in zip(rows.tolist(), canonical, strict=True)
        ]
        fresh = [index for index, (answers, key) in enumerate(questions) if key not in answers]
        for index, score in zip(fresh, self._call_remote(source.spec, features[fresh]).tolist(), strict=True):
            questions[index][0][questions[index][1]] = score
        return np.array([answers[key] for answers, key in questions])

    def diagnose(self, stage: Stage, rows: Reals, new_words: Sequence[str], ask: Ask) -> list[DecisionError]:
        """Why each of these rows failed: all that is wrong with its fields, or else the first cause."""
        itemised = stage.itemised
        errors: list[DecisionError] = []
        for row, tests in zip(rows, itemised.program.run(rows, ask=ask)[:, : len(itemised.faults)] == 1, strict=True):
            found = np.flatnonzero(tests).tolist()
            found = [index for index in found if index < itemised.field_faults] or found[:1]
            values = self.values(stage, row.tolist(), new_words)
            first_of_field = {itemised.faults[index].field: itemised.faults[index] for index in reversed(found)}
            violations = [Violation(field, fault.describe(values)) for field, fault in reversed(first_of_field.items())]
            error = InputError(*violations or [Violation("inputs", "the expected value is too large to compute")])
            errors.append(ServiceError(str(error)) if REMOTE_FIELD in first_of_field else error)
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
        outputs = self.outputs(itemised.program, [case])[0, len(itemised.faults) :]
        by_option = outputs.reshape(len(names), len(stage.choice.options)).T.tolist()
        return {
            option.name: {name: value if value == value else None for name, value in zip(names, values, strict=True)}
            for option, values in zip(stage.choice.options, by_option, strict=True)
        }

    def _compile(self, observed: tuple[str, ...], due: int) -> Stage:
        return Stage(self.definition, self.words, observed, due)

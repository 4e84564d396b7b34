"""Runs a compiled policy on blocks of accounts."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.circuit.program import Program, ask_directly
from decision.engine.compile.faults import REMOTE_FIELD
from decision.engine.compile.layout import CHOICE, FAILED, NOT_DUE, decode
from decision.engine.compile.stage import Stage
from decision.engine.run.inputs import Encoder, InputRow, InputRows, Objects
from decision.errors import DecisionError, InputError, PolicyError, ServiceError, Violation
from decision.policy.binding import Remote
from decision.policy.definition import Definition
from decision.policy.expressions.expression import Value
from decision.policy.text.schema import RemoteSpec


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

    def decide(
        self, accounts: InputRows, threads: int | None = 1
    ) -> tuple[list[tuple[Stage, Ints, InputRows, Reals]], dict[int, DecisionError]]:
        """Decides the accounts.

        Returns one group for each decision that is due: its stage, its accounts' positions, their inputs and their
        outputs. The accounts that cannot be decided are returned separately, as errors by position.
        """
        parts: list[tuple[Stage, Ints, InputRows, Reals]] = []
        errors = dict[int, DecisionError]()
        places = np.arange(len(accounts))
        try:
            for stage in self.stages(accounts.observed):
                outputs = self.outputs(stage.program, accounts, threads)
                if (decided := outputs[:, CHOICE] >= 0).all():
                    return [*parts, (stage, places, accounts, outputs)], errors
                parts.append((stage, places[decided], accounts[decided], outputs[decided]))
                failed = outputs[:, CHOICE] == FAILED
                later = outputs[:, CHOICE] == NOT_DUE
                if failed.any():
                    errors |= zip(places[failed].tolist(), self._diagnose(stage, accounts[failed]), strict=True)
                if not later.any():
                    break
                places = places[later]
                accounts = accounts[later]
        except InputError as error:
            errors |= dict.fromkeys(places.tolist(), error)
        return parts, errors

    def outputs(self, program: Program, accounts: InputRows, threads: int | None = 1) -> Reals:
        return program.run(accounts.rows, "F", threads, partial(self.ask, known=accounts.remote_scores))

    def ask(self, source: Any, features: Reals, rows: Ints, known: Sequence[dict[bytes, float]] | Objects) -> Reals:
        """Gets scores from outside the kernel. An account keeps its remote scores, so its plan and log agree."""
        if not isinstance(source, Remote):
            return ask_directly(source, features, rows)
        canonical = np.where(np.isnan(features), np.nan, features + 0.0)
        questions = [
            (known[row], hashlib.sha256(source.name.encode() + values.tobytes()).digest()[:8])
            for row, values in zip(rows.tolist(), canonical, strict=True)
        ]
        fresh = [index for index, (answers, key) in enumerate(questions) if key not in answers]
        for index, score in zip(fresh, self._call_remote(source.spec, features[fresh]).tolist(), strict=True):
            questions[index][0][questions[index][1]] = score
        return np.array([answers[key] for answers, key in questions])

    def _diagnose(self, stage: Stage, accounts: InputRows) -> list[DecisionError]:
        """Says why each account failed: everything that is wrong with its fields, or else the first other cause."""
        itemised = stage.itemised
        errors: list[DecisionError] = []
        faults = self.outputs(itemised.program, accounts)[:, : len(itemised.faults)] == 1
        for row, new_words, tests in zip(accounts.rows, accounts.new_words, faults, strict=True):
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

    def utilities(self, stage: Stage, account: InputRow) -> dict[str, dict[str, float | None]]:
        """What each utility adds to the value of each option."""
        itemised = stage.itemised
        names = self.definition.utilities
        outputs = self.outputs(itemised.program, InputRows.of([account]))[0, len(itemised.faults) :]
        by_option = outputs.reshape(len(names), len(stage.choice.options)).T.tolist()
        return {
            option.name: {name: value if value == value else None for name, value in zip(names, values, strict=True)}
            for option, values in zip(stage.choice.options, by_option, strict=True)
        }

    def _compile(self, observed: tuple[str, ...], due: int, scored: tuple[str, ...] = ()) -> Stage:
        return Stage(self.definition, self.words, observed, due, scored)

"""What to do next for each thing that a review, or any first step, may find."""

import math
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.engine.compile.layout import CHOICE, EVIDENCE, EXPECTED_VALUE, NOT_DUE, known
from decision.engine.compile.stage import Stage
from decision.engine.run.engine import Engine
from decision.engine.run.inputs import InputRows
from decision.errors import PolicyError
from decision.policy.expressions.expression import Value

MOST_FINDINGS = 64
_TAKEN = [CHOICE, EXPECTED_VALUE, EVIDENCE]
_Observed = tuple[tuple[str, Value], ...]


class PlanStep(msgspec.Struct, frozen=True, array_like=True):
    observed: dict[str, Value]  # what the follow-up request would add
    probability: float
    stage: str
    option: str
    action: str
    expected_value: float | None


class _FollowUp(NamedTuple):
    """A later decision: its circuit, and every combination of findings that can come before it."""

    findings: list[dict[str, Value]]  # each with what was observed on the way
    stage: Stage
    # This stage's row is these columns of: the first stage's row, then the findings' states, then its scores.
    columns: Ints
    states: Reals


class Planner:
    """Each step comes from deciding the follow-up itself, so the plan and the follow-up cannot disagree."""

    def __init__(self, engine: Engine, stage: Stage) -> None:
        self._engine = engine
        self._stage = stage
        definition = stage.definition
        self._leading = [(index, each.name) for index, each in enumerate(stage.choice.options) if stage.leads_on[index]]
        # Trees are most of the work, and a score that no finding can move need not be worked out again.
        self._scores = {
            name: slot
            for name, slot in stage.layout.options[0].scores.items()
            if definition.scores[name].model and not definition.scores[name].expression.nodes
        }
        self._follow_up = lru_cache(4096)(self._find_follow_up)

    def warm_up(self) -> None:
        for _, name in self._leading:
            self._follow_up(((self._stage.choice.name, name),), self._stage.due + 1)

    def plans(self, accounts: InputRows, outputs: Reals) -> list[list[PlanStep]]:
        steps: list[list[PlanStep]] = [[]] * len(accounts)
        chosen = outputs[:, CHOICE].tolist()
        due = self._stage.due + 1
        frontier: list[tuple[Ints, _Observed]] = [
            (np.flatnonzero(outputs[:, CHOICE] == index), ((self._stage.choice.name, name),))
            for index, name in self._leading
            if index in chosen
        ]
        while frontier:
            branches = frontier
            frontier = []
            for rows, observed in branches:
                if follow_up := self._follow_up(observed, due):
                    frontier += self._follow(follow_up, rows, accounts, outputs, steps)
            due += 1
        return steps

    def _follow(
        self, follow_up: _FollowUp, rows: Ints, accounts: InputRows, outputs: Reals, steps: list[list[PlanStep]]
    ) -> list[tuple[Ints, _Observed]]:
        """Adds this follow-up to the rows' plans. Returns the rows that skip it, with what they have observed."""
        each = np.tile(rows, len(follow_up.findings))
        waiting = []
        choice = follow_up.stage.choice
        before = outputs[each]
        table = np.concatenate(
            [accounts.rows[each], follow_up.states.repeat(len(rows), 0), before[:, list(self._scores.values())]], 1
        )
        then = follow_up.stage.program.run(
            table[:, follow_up.columns], ask=partial(self._engine.ask, known=accounts.remote_scores[each])
        )
        then[:, EVIDENCE] /= before[:, EVIDENCE]
        results = then[:, _TAKEN].reshape(len(follow_up.findings), len(rows), -1).tolist()
        for observed, taken in zip(follow_up.findings, results, strict=True):
            skipped = []
            for row, (index, value, chance) in zip(rows.tolist(), taken, strict=True):
                if index >= 0:
                    option = choice.options[int(index)]
                    steps[row] = [
                        *steps[row],
                        PlanStep(observed, chance, choice.name, option.name, option.action, known(value)),
                    ]
                elif index == NOT_DUE:
                    skipped.append(row)
            if skipped:
                waiting.append((np.array(skipped), tuple(observed.items())))
        return waiting

    def _find_follow_up(self, observed: _Observed, due: int) -> _FollowUp | None:
        stage = self._stage
        definition = self._stage.definition
        seen = {node for choice in definition.choices[: stage.due + 1] for node in choice.observes}
        ahead = [node for choice in definition.choices[stage.due + 1 : due + 1] for node in choice.observes]
        states = {name: definition.nodes[name].states for name in ahead if name not in seen}
        if due == len(definition.choices) or math.prod(map(len, states.values())) > MOST_FINDINGS:
            return None
        fresh = [name for name in states if name not in dict(observed)]
        findings = [
            dict(observed) | dict(zip(fresh, each, strict=True)) for each in product(*map(states.__getitem__, fresh))
        ]
        first = len(definition.inputs)
        nodes = [*stage.observed, *findings[0]]
        column_of = {name: first + index for index, name in enumerate(nodes)}
        try:
            later = self._engine.stage(tuple(sorted(column_of)), due, tuple(self._scores))
        except PolicyError:
            return None
        scores = range(first + len(nodes), first + len(nodes) + len(self._scores))
        numbers = [[self._engine.encoder.number(state, []) for state in each.values()] for each in findings]
        columns = np.array([*range(first), *(column_of[name] for name in later.observed), *scores])
        return _FollowUp(findings, later, columns, np.array(numbers, np.float64))

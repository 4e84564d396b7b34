"""What to do next for each thing that a review, or any first step, may find."""

import math
from itertools import product

import msgspec
import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.engine.cases import Cases
from decision.engine.engine import Engine
from decision.engine.layout import CHOICE, EVIDENCE, EXPECTED_VALUE, NOT_DUE
from decision.engine.recommendation import known
from decision.engine.stage import Stage
from decision.errors import PolicyError
from decision.policy.expression import Value

MOST_FINDINGS = 64
_TAKEN = [CHOICE, EXPECTED_VALUE]


class Step(msgspec.Struct, frozen=True, array_like=True):
    observed: dict[str, Value]  # what the follow-up request would add
    probability: float
    stage: str
    option: str
    action: str
    expected_value: float | None


def plans(engine: Engine, stage: Stage, cases: Cases, outputs: Reals) -> list[list[Step]]:
    """Each step comes from deciding the follow-up itself, so the plan and the follow-up cannot disagree."""
    steps: list[list[Step]] = [[]] * len(cases)
    frontier: list[tuple[Ints, dict[str, Value]]] = [
        (rows, {stage.choice.name: option.name})
        for index, option in enumerate(stage.choice.options)
        if stage.leads_on[index] and len(rows := np.flatnonzero(outputs[:, CHOICE] == index))
    ]
    seen = {node for choice in engine.definition.choices[: stage.due + 1] for node in choice.observes}
    count = 1
    for due, choice in list(enumerate(engine.definition.choices))[stage.due + 1 :]:
        fresh = [engine.definition.nodes[name] for name in dict.fromkeys(choice.observes) if name not in seen]
        seen.update(choice.observes)
        count *= math.prod(len(node.states) for node in fresh)
        if not frontier or count > MOST_FINDINGS:
            break
        findings = [
            dict(zip((node.name for node in fresh), states, strict=True))
            for states in product(*(node.states for node in fresh))
        ]
        branches, frontier = [(rows, observed | finding) for rows, observed in frontier for finding in findings], []
        for rows, observed in branches:
            informed = engine.encoder.observe_all(cases[rows], observed)
            try:
                later = engine.stage(informed.observed, due)
            except PolicyError:
                return steps
            then = engine.outputs(later.program, informed)
            if len(waiting := rows[then[:, CHOICE] == NOT_DUE]):
                frontier.append((waiting, observed))
            chances = (then[:, EVIDENCE] / outputs[rows, EVIDENCE]).tolist()
            for row, chance, (index, value) in zip(rows.tolist(), chances, then[:, _TAKEN].tolist(), strict=True):
                if index >= 0:
                    option = choice.options[int(index)]
                    step = Step(observed, chance, choice.name, option.name, option.action, known(value))
                    steps[row] = [*steps[row], step]
    return steps

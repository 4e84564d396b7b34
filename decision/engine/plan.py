"""What to do next for each thing that a review, or any first step, may find."""

import math
from collections.abc import Sequence
from itertools import product

import msgspec

from decision.engine.cases import Case
from decision.engine.engine import Engine
from decision.engine.layout import CHOICE, EVIDENCE, NOT_DUE
from decision.engine.recommendation import Recommendation
from decision.engine.stage import Stage
from decision.errors import PolicyError
from decision.policy.expression import Value

MOST_FINDINGS = 64


class Step(msgspec.Struct, frozen=True, array_like=True):
    observed: dict[str, Value]  # what the follow-up request would add
    probability: float
    stage: str
    option: str
    action: str
    expected_value: float | None


def plans(engine: Engine, stage: Stage, decided: Sequence[tuple[Case, Sequence[float]]]) -> list[list[Step]]:
    """Each step comes from deciding the follow-up itself, so the plan and the follow-up cannot disagree."""
    steps: list[list[Step]] = [[] for _ in decided]
    frontier: list[tuple[int, dict[str, Value]]] = [
        (index, {stage.choice.name: stage.choice.options[int(numbers[CHOICE])].name})
        for index, (_, numbers) in enumerate(decided)
        if stage.leads_on[int(numbers[CHOICE])]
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
        branches = [(index, observed | finding) for index, observed in frontier for finding in findings]
        cases = [engine.encoder.observe(decided[index][0], observed) for index, observed in branches]
        try:
            later = engine.stage(cases[0].observed, due)
        except PolicyError:
            break
        outputs = engine.outputs(later.program, cases).tolist()
        frontier = []
        for (index, observed), case, numbers in zip(branches, cases, outputs, strict=True):
            if numbers[CHOICE] == NOT_DUE:
                frontier.append((index, observed))
            elif numbers[CHOICE] >= 0:
                then = Recommendation(later.layout, numbers, case.new_words)
                probability = numbers[EVIDENCE] / decided[index][1][EVIDENCE]
                steps[index].append(
                    Step(observed, probability, then.stage, then.option, then.action, then.expected_value)
                )
    return steps

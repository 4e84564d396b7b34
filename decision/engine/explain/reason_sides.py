"""Works out which side of an input a plain `reason` was written for.

"Deposits have fallen" has a direction that the engine cannot read. Its author meant the side on which the input
usually hurts, so the words are withheld from the rare account for which the other side does.
"""

from dataclasses import replace

import numpy as np

from decision.engine.explain.asked import AskedOptions
from decision.engine.explain.reason_factor import ReasonFactor
from decision.engine.run.engine import Engine
from decision.policy.wording import Wording

_SHARES = np.array([0.05, 0.15, 0.4, 1.0])  # of the way from the typical value to each end
_ONE_SIDED = 0.1  # the harm on the other side is at most this share of the harm on the usual side


def usual_wordings(engine: Engine, inputs: list[ReasonFactor]) -> list[Wording]:
    """Each input's wording, with a plain `reason` kept to one side if only that side hurts a typical account.

    That is done for inputs that act through models alone. One in the economics, such as a term, often hurts both ways.
    """
    definition = engine.definition
    stage = engine.usual_stages[0]
    economics = [
        *definition.utilities.values(),
        *(p for each in definition.chance.values() for p in each.probabilities),
    ]
    in_economics = frozenset().union(*(each.direct_inputs for each in economics))
    wordings = [factor.wording for factor in inputs]
    plain = [
        index
        for index, factor in enumerate(inputs)
        if factor.wording.either and (factor.is_number or factor.kind == "boolean") and factor.name not in in_economics
    ]
    if not plain or stage.observed or any(score.model is None for score in definition.scores.values()):
        return wordings

    account = np.array([_usual_value(factor) for factor in inputs])
    slot = stage.layout.options[AskedOptions(stage).candidates[0]].value
    for index in plain:
        factor = inputs[index]
        usual = account[index]
        reach = 4 * max(abs(usual), 1)
        ends = (
            (0, 1)
            if factor.kind == "boolean"
            else np.clip([usual - reach, usual + reach], factor.minimum, factor.maximum)
        )
        shares = np.ones_like(_SHARES) if factor.kind == "boolean" else _SHARES
        rows = np.tile(account, (1 + 2 * len(shares), 1))
        rows[1:, index] = usual + np.outer(np.subtract(ends, usual), shares).ravel()
        values = stage.program.run(rows)[:, slot]
        changes = (values[1:] - values[0]).reshape(2, -1)
        # A side speaks for "high" if high values hurt or low ones help.
        for_high = max(-changes[1].min(), changes[0].max())
        for_low = max(-changes[0].min(), changes[1].max())
        if for_high > 0 and for_low <= _ONE_SIDED * for_high:
            wordings[index] = replace(factor.wording, either="", high=factor.wording.high or factor.wording.either)
        elif for_low > 0 and for_high <= _ONE_SIDED * for_low:
            wordings[index] = replace(factor.wording, either="", low=factor.wording.low or factor.wording.either)
    return wordings


def _usual_value(factor: ReasonFactor) -> float:
    if not np.isnan(factor.typical):
        return factor.typical
    if factor.is_number:
        return float(np.clip(1, factor.minimum, factor.maximum))
    return factor.states[-1] if factor.states else np.nan

"""Recalibrates a model to the outcomes in the journal."""

import msgspec
import numpy as np
from scipy.special import logit

from decision.analysis.backtest.run import judged_cases
from decision.analysis.backtest.score_checks import columns, is_enough
from decision.analysis.portfolio import Portfolio
from decision.circuit.kernel import Reals
from decision.errors import DataError, suggest
from decision.models.model import Model
from decision.training import assess
from decision.training.calibrate import calibrate
from decision.training.dataset import Dataset, TargetType


def recalibrate(portfolio: Portfolio, name: str) -> Model:
    """A new slope and shift for the model now in use, from the mature outcomes of the decisions that it scored."""
    tested = {
        str(spec.tests): outcome for outcome, spec in portfolio.outcomes.items() if spec.tests in portfolio.spec.models
    }
    if name not in tested:
        raise DataError(f"no outcome of the policy has `tests: {name}` for a model of that name{suggest(name, tested)}")
    versions, model = next(each for each in portfolio.models(name).values() if portfolio.version in each[0])
    binary = portfolio.outcomes[tested[name]].type == "boolean"
    rows = judged_cases(portfolio, tested[name], versions)[0] if len(portfolio.cases) else None
    if model is None or model.link == "exp" or (binary and model.link != "logistic"):
        raise DataError(
            f"'{name}' cannot be recalibrated, because it is not a model file that predicts log-odds or amounts. "
            "Train a new model on the output of `decision export`"
        )
    if rows is None or not is_enough(rows, binary) or rows["actual"].n_unique() < 2:
        raise DataError(f"there are too few mature outcomes to recalibrate '{name}'")

    def margin(scores: Reals) -> Reals:
        return np.asarray(logit(scores.clip(1e-12, 1 - 1e-12))) if model.link == "logistic" else scores

    actual, scores, weights = columns(rows)
    kind: TargetType = "event" if binary else "fraction" if model.link == "logistic" else "amount"
    data = Dataset(
        [],
        np.empty((len(rows), 0)),
        actual.clip(0, 1) if kind == "fraction" else actual,
        weights / weights.mean(),
        kind,
    )
    scale = calibrate(margin(scores), data, None)
    new_scores = scale(margin(scores))
    card = msgspec.structs.replace(
        model.card,
        split=f"recalibrated on {len(rows):,} logged outcomes; the calibration table is for those same rows",
        metrics={key: metric for key, metric in model.card.metrics.items() if key in ("AUC", "KS")},
        calibration=assess.calibration_table(data, new_scores),
        limits=[
            *model.card.limits,
            "It was recalibrated on accounts with an observable outcome, which leaves out declined and blocked accounts.",
        ],
    )
    seen = model.reference
    return msgspec.structs.replace(
        model,
        slope=scale.slope * model.slope,
        shift=scale.slope * model.shift + scale.shift,
        card=card,
        grades=assess.grades(data, new_scores) if model.grades else [],
        reference=seen
        and msgspec.structs.replace(
            seen, edges=scale(margin(np.array(seen.edges))).tolist(), mean=None, deviation=None
        ),
    )

"""The same model at a new level, set by logged outcomes."""

import msgspec
import numpy as np
from scipy.special import logit

from decision.analysis.backtest.run import judged_cases
from decision.analysis.backtest.score_checks import columns, is_enough
from decision.analysis.book import Book
from decision.circuit.kernel import Reals
from decision.errors import DataError, suggest
from decision.models.model import Model
from decision.training import assess
from decision.training.calibrate import calibrate
from decision.training.dataset import Dataset, Outcome


def recalibrate(book: Book, name: str) -> Model:
    """A new slope and shift for the model now in use, from the mature outcomes of the decisions that it scored."""
    tested = {str(spec.tests): outcome for outcome, spec in book.outcomes.items() if spec.tests in book.spec.models}
    if name not in tested:
        raise DataError(f"no outcome tests a model named '{name}'{suggest(name, tested)}")
    versions, model = next(each for each in book.models(name).values() if book.version in each[0])
    binary = book.outcomes[tested[name]].type == "boolean"
    rows = judged_cases(book, tested[name], versions)[0] if len(book.cases) else None
    if model is None or model.link == "exp" or (binary and model.link != "logistic"):
        raise DataError(
            f"'{name}' is not a model file in log-odds or plain amounts, so train it anew from `decision export`"
        )
    if rows is None or not is_enough(rows, binary) or rows["actual"].n_unique() < 2:
        raise DataError(f"too few mature outcomes to recalibrate '{name}'")

    def margin(scores: Reals) -> Reals:
        return np.asarray(logit(scores.clip(1e-12, 1 - 1e-12))) if model.link == "logistic" else scores

    actual, scores, weights = columns(rows)
    kind: Outcome = "event" if binary else "fraction" if model.link == "logistic" else "amount"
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
            "Its level was set on accounts whose outcome could be seen, which leaves out those blocked.",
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

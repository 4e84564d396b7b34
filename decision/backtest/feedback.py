"""From logged outcomes to the next model: a table to train on, or the same model at a new level."""

import msgspec
import numpy as np
import polars as pl
from scipy.special import logit

from decision.backtest.analysis import judged_cases
from decision.backtest.book import Book
from decision.backtest.score_tests import columns, is_enough
from decision.circuit.kernel import Reals
from decision.errors import DataError, suggest
from decision.models.model import Model
from decision.training import assess
from decision.training.calibrate import calibrate
from decision.training.dataset import Dataset, Outcome


def export(book: Book, outcome: str | None = None) -> pl.DataFrame:
    """One row a case. For one outcome, only what may be learnt from: no other result, and no protected input."""
    if outcome is not None and outcome not in book.outcomes:
        raise DataError(f"the policy declares no outcome '{outcome}'{suggest(outcome, book.outcomes)}")
    if book.cases.is_empty():
        raise DataError("no decisions have been logged")
    cases = book.cases.join(book.ledger.sample.rename({"id": "last_id"}), on="last_id").sort("as_of", "decision_id")
    inputs = {column[6:]: pl.col(column) for column in cases.columns if column.startswith("input:")}
    inputs |= {
        name: inputs[name].fill_null(each.default)
        for name, each in book.spec.inputs.items()
        if name in inputs and each.default is not None and each.type in ("number", "integer", "boolean")
    }
    when = pl.col("as_of").cast(pl.Datetime("us", "UTC"))

    def result(name: str) -> pl.Expr:
        value = pl.when(book.mature(name)).then(f"outcome:{name}")
        return value.cast(pl.Boolean) if book.outcomes[name].type == "boolean" else value

    if outcome is None:
        scores = {f"score_{name}": f"value:{name}" for name in book.spec.models if f"value:{name}" in cases.columns}
        facts: list[str | pl.Expr] = [
            "decision_id",
            when,
            "version",
            "arm",
            "first_option",
            "option",
            "action",
            "override",
            pl.col("first_expected").alias("expected_value"),
        ]
        return cases.select(*facts).with_columns(
            cases.select(**inputs | scores | {name: result(name) for name in book.outcomes})
        )
    usable = cases.filter(~pl.any_horizontal(book.exclusions(outcome).values()))
    inputs = {
        name: each
        for name, each in inputs.items()
        if name not in book.spec.inputs or not book.spec.inputs[name].protected
    }
    treated = {"option": pl.col("option")} if book.outcomes[outcome].tests in book.ledger.by_option else {}
    weights = {name: pl.col("weight") for name, each in book.outcomes.items() if each.weight}
    return usable.select(**{"as_of": when} | inputs | treated | weights | {outcome: result(outcome)})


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

"""From a table to a calibrated, documented model."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from decision.circuit.kernel import Reals
from decision.models.card import Card
from decision.models.model import Arms, Model
from decision.tables.read import as_table
from decision.training import assess
from decision.training.calibrate import Scale, calibrate, population_weights
from decision.training.dataset import Dataset, Fit
from decision.training.kinds.anomaly import fit_anomaly
from decision.training.kinds.bayesnet import fit_bayesnet
from decision.training.kinds.boosted import fit_boosted
from decision.training.kinds.scorecard import fit_scorecard
from decision.training.kinds.uplift import fit_uplift
from decision.training.prepare import Prepared, prepare
from decision.training.scoring import scorer
from decision.training.screening import SUSPICIOUS_AUC, screen
from decision.training.settings import TrainingSettings

Learner = Callable[[Dataset, TrainingSettings], Fit]
LEARNERS: dict[str, Learner] = {
    "scorecard": fit_scorecard,
    "boosted": fit_boosted,
    "bayesnet": fit_bayesnet,
    "lgd": fit_boosted,
    "ccf": fit_boosted,
    "regression": fit_boosted,
    "uplift": fit_uplift,
    "anomaly": fit_anomaly,
}
_ROWS_FOR_REFERENCE = 200_000


def train(data: Any, target: str | None = None, kind: str = "boosted", **options: Any) -> Model:
    """Trains and calibrates a model.

    Args:
        data: The path of a data file, or a Polars, Arrow or pandas table.
        target: The column to predict. Only an anomaly model can do without one.
        kind: `scorecard`, `boosted`, `bayesnet`, `lgd`, `ccf`, `regression`, `uplift` or `anomaly`.
        **options: Any of the following, which match the options of `decision train`.

    Keyword Args:
        positive: The value of the target that counts as the event. A target of true/false, yes/no or 1/0 needs none.
        exclude: Columns to leave out of the model.
        categories: Numeric columns to treat as categories.
        weight: A column of sample weights.
        population_rate: The event rate in the population, if the sample's rate differs.
        time: A column of dates or years. The latest 20% of rows become an out-of-time test set.
        test_from: With `time`, the date or year at which the test set starts instead.
        monotone: Maps a column to 1 if the score must never fall as it rises, or to -1 if it must never rise.
        special: For a scorecard, special values that get bins of their own.
        field_share: For a Bayesian network, the share of mutual information that its fields hold. By default, 0.95.
        arc_share: For a Bayesian network, the share of mutual information that its arcs hold. By default, 0.4.
        window: How many earlier records of each account to add as features. It needs `account` and `time`.
        account: The column of account ids, for `window`.
        drawn: For `ccf`, the column of drawn amounts. The target is then the exposure at default.
        limit: For `ccf`, the column of credit limits. It goes with `drawn`.
        arm: For `uplift`, the column with each row's randomly assigned treatment.
        control: For `uplift`, the value of `arm` that marks the control group.
        seed: The random seed. By default, 0.
        progress: A function that is called with the share of the work done, from 0 to 1.

    Returns:
        The model. Its `card` holds the metrics and warnings, and `save` writes it to a file.

    Raises:
        DataError: The data cannot be read, a column is missing, there are too few rows, or the options conflict.

    Example:
        >>> import decision
        >>> model = decision.train("policies/german-credit/loans.csv", "creditability", "scorecard", positive="bad",
        ...                        exclude=["age_in_years", "personal_status_and_sex", "foreign_worker"])
        >>> round(model.card.metrics["AUC"].value, 1)
        0.8
    """
    settings = TrainingSettings(target=target, kind=kind, **options)
    table = as_table(data, compact=True)
    name = Path(table.name).name
    prepared = prepare(table, settings)
    del table  # it may be as large as all that follows
    return finish(
        LEARNERS[kind](prepared.train, replace(settings, control=prepared.control)), prepared, settings, kind, name
    )


def finish(fit: Fit, prepared: Prepared, settings: TrainingSettings, kind: str, data_name: str) -> Model:
    """Calibrates a fit and writes its card."""
    rows = prepared.train
    rate = settings.population_rate
    # Shrinking an uplift model's scores would also shrink each arm's effect, which is already unbiased.
    scale = calibrate(fit.held_out, rows, rate, free_slope=kind != "uplift")
    columns = list(range(len(rows.features))) if fit.columns is None else fit.columns
    sample = _as_population(rows.sample(_ROWS_FOR_REFERENCE), rate).keeping(columns)
    features = assess.with_references(sample.features, sample.matrix, sample.weights)
    arms = None if prepared.control is None else Arms(prepared.control)
    model = Model(
        kind=kind, features=features, predictor=fit.predictor, window=prepared.window, arms=arms, **scale._asdict()
    )
    judged, scores, by_arm = _judged(model, fit, scale, prepared, columns)
    judged = _as_population(judged, rate)
    metrics = assess.metrics(judged, scores)
    if prepared.control is not None and by_arm is not None:
        metrics |= assess.uplift_metrics(judged, by_arm, prepared.control)
    warnings = [*prepared.warnings, *screen(rows, arms is not None)]
    if "AUC" in metrics and metrics["AUC"].value > SUSPICIOUS_AUC:
        warnings.append(f"an AUC above {SUSPICIOUS_AUC} suggests leakage: a feature may already reveal the outcome")
    card = Card(
        data=data_name,
        target=settings.target or "",
        rows=len(rows),
        split=prepared.split,
        settings=settings.described(),
        metrics=metrics,
        calibration=assess.calibration_table(judged, scores),
        warnings=warnings,
        limits=[*fit.limits, *_limits(prepared)],
    )
    settings.progress(1.0)
    return msgspec.structs.replace(
        model,
        card=card,
        reference=assess.distribution(scorer(model).run(sample.matrix)[:, 0], sample.weights),
        grades=assess.grades(judged, scores) if kind == "scorecard" else [],
    )


def _as_population(rows: Dataset, rate: float | None) -> Dataset:
    return replace(rows, weights=population_weights(rows.target, rows.weights, rate))


def _judged(
    model: Model, fit: Fit, scale: Scale, prepared: Prepared, columns: list[int]
) -> tuple[Dataset, Reals, Reals | None]:
    """Rows not fitted on, with their scores, and for an uplift model their scores under each arm."""
    if prepared.test is None:
        rows = ~np.isnan(fit.held_out)
        train = prepared.train
        by_arm = None if fit.held_out_by_arm is None else scale(fit.held_out_by_arm[rows])
        return train.keeping([len(train.features) - 1])[rows], scale(fit.held_out[rows]), by_arm
    test = prepared.test.keeping(columns)
    program = scorer(model)
    arms = range(len(test.features[-1].levels) if model.arms else 0)
    under = [program.run(np.column_stack([test.matrix[:, :-1], np.full(len(test), arm)])) for arm in arms]
    return test, program.run(test.matrix, threads=None)[:, 0], np.hstack(under) if under else None


def _limits(prepared: Prepared) -> list[str]:
    rows = prepared.train
    limits = [
        "The model applies to accounts like those in its data. If these hold no declined accounts, it is untested on them."
    ]
    if prepared.test is None:
        limits.append(
            "It was not tested on a later period, so its metrics may be optimistic. Use --time for an out-of-time test."
        )
    if rows.outcome == "none":
        limits.append("The score ranks how unusual a row is. It is not a probability, unless you train with --target.")
    if rows.outcome == "event" and (events := int(min(rows.target.sum(), len(rows) - rows.target.sum()))) < 100:
        limits.append(f"It was trained on only {events} rows of the rarer class.")
    return limits

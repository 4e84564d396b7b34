"""Fits every candidate on one split, and judges them on the same rows."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from decision.circuit.kernel import Reals
from decision.errors import DataError, DecisionError, suggest
from decision.models.model import Model
from decision.models.onnx import Onnx
from decision.sheets import Sheet, figure
from decision.stats import ranking
from decision.stats.costs import ErrorCosts
from decision.stats.estimate import Estimate
from decision.tables.read import as_table
from decision.tables.table import Table
from decision.training.calibrate import population_weights
from decision.training.dataset import Dataset, Rows
from decision.training.kinds.candidates import CANDIDATES
from decision.training.prepare import LEAST_PER_CLASS, Prepared, number_column, prepare
from decision.training.scoring import scorer
from decision.training.settings import TrainingSettings
from decision.training.train import LEARNERS, Learner, finish

_OUR_KINDS = {"scorecard": "points", "boosted": "Shapley values", "bayesnet": "tables"}
_CURVE_SHARES = (0.125, 0.25, 0.5)
_FLAGGED_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


@dataclass(frozen=True)
class Threshold:
    """What happens if every account from this score up is flagged. F, C and V are the APRI paper's names."""

    score: float
    good_flagged: float  # F
    bad_caught: float  # C
    false_per_correct: float | None  # V


@dataclass(frozen=True)
class CandidateResult:
    """How one classifier did on the test rows."""

    name: str
    auc: Estimate
    behind_best: Estimate  # the best AUC less this one
    p_value: float  # of DeLong's paired test against the best
    brier: float
    savings: float | None
    rows_per_second: float
    runs_on: str
    explained_by: str
    learning_curve: dict[int, float]  # AUC by the number of rows
    thresholds: list[Threshold]


@dataclass(frozen=True)
class Comparison:
    """The result of `decision.compare`."""

    split: str
    entries: list[CandidateResult]  # best AUC first
    notes: list[str]


def compare(
    data: Any, target: str, candidates: Sequence[str] = (), costs: Sequence[str | float] = (), **options: Any
) -> tuple[Comparison, dict[str, Model]]:
    """Fits several kinds of classifier on the same training rows, and tests them on the same test rows.

    Args:
        data: The path of a data file, or a Polars, Arrow or pandas table.
        target: The column to predict.
        candidates: The classifiers to fit, such as `["scorecard", "boosted"]`. By default, all twelve.
        costs: The costs of a false positive, a false negative and optionally a true positive. Each is a number or the
            name of a column. With costs, the result includes each model's savings.
        **options: Keywords of `decision.train`, such as `positive`, `exclude` and `time`. Without `time`, a random
            quarter of the rows is the test set.

    Returns:
        The comparison, whose `entries` start with the best AUC, and the fitted models by name.

    Raises:
        DataError: The data cannot be used, a candidate is unknown, or no candidate could be fitted.

    Example:
        >>> import decision
        >>> comparison, models = decision.compare("policies/german-credit/loans.csv", "creditability",
        ...                                       ["scorecard", "tree"], positive="bad")
        >>> best = comparison.entries[0]
        >>> best.name, models[best.name].kind
        ('scorecard', 'scorecard')
    """
    table = as_table(data, compact=True)
    learners = {name: LEARNERS[name] for name in _OUR_KINDS} | CANDIDATES
    for name in set(candidates) - learners.keys():
        raise DataError(f"no candidate '{name}'{suggest(name, learners)}")
    cost_columns = [each for each in costs if isinstance(each, str) and table.find(each) is not None]
    options["exclude"] = [*options.get("exclude", ()), *cost_columns]
    settings = TrainingSettings(target=target, **options)
    prepared = _with_test_rows(prepare(table, settings), settings.seed)
    quiet = replace(settings, progress=lambda done: None)
    assert prepared.test is not None
    test = replace(
        prepared.test, weights=population_weights(prepared.test.target, prepared.test.weights, settings.population_rate)
    )
    account_costs = _costs(table, costs, prepared.test_rows) if costs else None

    models = {}
    curves = {}
    notes = [f"'{name}' is a cost, so it is not a feature" for name in dict.fromkeys(cost_columns)]
    for index, name in enumerate(candidates or learners):
        try:
            models[name] = finish(learners[name](prepared.train, quiet), prepared, quiet, name, Path(table.name).name)
            curves[name] = _learning_curve(learners[name], prepared.train, test, quiet)
        except (DecisionError, ValueError, np.linalg.LinAlgError) as error:
            notes.append(f"{name} was left out: {str(error).splitlines()[0]}")
        settings.progress((index + 1) / len(candidates or learners))
    if not models:
        raise DataError("; ".join(notes))
    scored = {name: _timed_scores(model, test) for name, model in models.items()}
    aucs = {name: ranking.auc(test.target, scores, test.weights) for name, (scores, _) in scored.items()}
    order = sorted(aucs, key=lambda name: -aucs[name].value)
    entries = []
    for name in order:
        scores, speed = scored[name]
        behind, p_value = ranking.auc_difference(test.target, scored[order[0]][0], scores, test.weights)
        entries.append(
            CandidateResult(
                name=name,
                auc=aucs[name],
                behind_best=behind,
                p_value=p_value,
                brier=float(np.average((scores - test.target) ** 2, weights=test.weights)),
                savings=account_costs.savings(test.target, account_costs.worth_flagging(scores), test.weights)
                if account_costs
                else None,
                rows_per_second=speed,
                runs_on="ONNX" if isinstance(models[name].predictor, Onnx) else "native",
                explained_by=_OUR_KINDS.get(name) or CANDIDATES[name].explained_by,
                learning_curve=curves.get(name, {}) | {len(prepared.train): aucs[name].value},
                thresholds=_thresholds(test, scores),
            )
        )
    return Comparison(prepared.split, entries, [*models[order[0]].card.warnings, *notes]), models


def _with_test_rows(prepared: Prepared, seed: int) -> Prepared:
    if prepared.test is not None:
        return prepared
    rows = prepared.train
    held_out = prepared.train.folds(seed + 1, 4)[0]
    split = f"fitted on a random three quarters of the rows, and tested on the other {held_out.sum():,}"
    return replace(
        prepared, train=rows[~held_out], test=rows[held_out], test_rows=prepared.train_rows[held_out], split=split
    )


def _costs(table: Table, given: Sequence[str | float], rows: Rows) -> ErrorCosts:
    if len(given) not in (2, 3):
        raise DataError(
            "--costs takes two or three values: the costs of a false positive, a false negative and optionally a true positive"
        )

    def column(cost: str | float) -> Reals:
        try:
            values = np.full(len(rows), float(cost))
        except ValueError:
            values = number_column(table, str(cost))[rows]
        if not np.isfinite(values).all():
            raise DataError(f"the cost '{cost}' is missing for some rows")
        return values

    return ErrorCosts(*map(column, [*given, 0][:3]))


def _learning_curve(learner: Learner, train: Dataset, test: Dataset, settings: TrainingSettings) -> dict[int, float]:
    curve = {}
    for share in _CURVE_SHARES:
        rows = train.sample(round(share * len(train)), settings.seed)
        if min(rows.target.sum(), (1 - rows.target).sum()) >= 2 * LEAST_PER_CLASS:
            with suppress(DataError, ValueError, np.linalg.LinAlgError):  # too few rows for this one
                fit = learner(rows, settings)
                outputs = (test if fit.columns is None else test.keeping(fit.columns)).output_of(fit.predictor)
                curve[len(rows)] = ranking.auc(test.target, outputs, test.weights).value
    return curve


def _timed_scores(model: Model, test: Dataset) -> tuple[Reals, float]:
    names = [feature.name for feature in test.features]
    program = scorer(model)
    matrix = test.matrix[:, [names.index(feature.name) for feature in model.features]]
    start = time.perf_counter()
    scores = program.run(matrix)[:, 0]
    return scores, len(scores) / (time.perf_counter() - start)


def _thresholds(test: Dataset, scores: Reals) -> list[Threshold]:
    cuts = np.quantile(scores, 1 - np.array(_FLAGGED_SHARES), method="inverted_cdf", weights=test.weights)
    bad = test.weights * test.target
    good = test.weights * (1 - test.target)
    counts = [(cut, good @ (scores >= cut), bad @ (scores >= cut)) for cut in np.unique(cuts)[::-1].tolist()]
    return [
        Threshold(
            cut, float(false / good.sum()), float(correct / bad.sum()), float(false / correct) if correct else None
        )
        for cut, false, correct in counts
    ]


def sheets(comparison: Comparison) -> list[Sheet]:
    entries = comparison.entries
    best = comparison.entries[0]
    sizes = sorted({rows for entry in entries for rows in entry.learning_curve})
    return [
        Sheet(
            "Candidates",
            [
                f"Each model was {comparison.split}.",
                "The best AUC comes first. A small p-value (DeLong's paired test) means that a model is clearly behind it.",
                *comparison.notes,
            ],
            [
                "Model",
                "Runs on",
                "Explained by",
                "AUC (95% interval)",
                "AUC gap",
                "p-value",
                "Brier",
                "Savings",
                "Rows/s",
            ],
            [
                [
                    *(each.name, each.runs_on, each.explained_by, f"{each.auc:.3f}"),
                    *(("", "") if each is best else (f"{each.behind_best.value:.4f}", f"{each.p_value:.3f}")),
                    *(f"{each.brier:.4f}", figure(each.savings, ".3f"), f"{each.rows_per_second:,.0f}"),
                ]
                for each in entries
            ],
            text_columns=3,
        ),
        Sheet(
            "Learning curve: AUC by the number of training rows",
            [],
            ["Model", *(f"{rows:,}" for rows in sizes)],
            [[each.name, *(figure(each.learning_curve.get(rows), ".3f") for rows in sizes)] for each in entries],
        ),
        Sheet(
            f"Cutoffs for {best.name}: the effect of flagging every account from a score up",
            [],
            ["Cutoff", "Goods flagged (F)", "Bads caught (C)", "Goods per bad caught (V)"],
            [["no flags", "0.0%", "0.0%", "-"]]
            + [
                [
                    f"{each.score:.4f}",
                    f"{each.good_flagged:.1%}",
                    f"{each.bad_caught:.1%}",
                    figure(each.false_per_correct),
                ]
                for each in best.thresholds
            ],
        ),
    ]

"""The figures on a model card, from rows that the model was not fitted on."""

from dataclasses import astuple
from itertools import pairwise
from string import ascii_uppercase

import msgspec
import numpy as np

from decision.circuit.kernel import Reals
from decision.models.card import Grade, Metric
from decision.models.features import Distribution, Feature
from decision.stats import calibration, ranking, uplift
from decision.stats.estimate import Estimate, bootstrap, mean
from decision.training.dataset import Dataset
from decision.training.kinds.binning import fit_bins


def metrics(judged: Dataset, scores: Reals) -> dict[str, Metric]:
    actual = judged.target
    weights = judged.weights
    found = {"mean score": Estimate(float(np.average(scores, weights=weights)), None, None)}
    if judged.outcome == "event":
        found["event rate"] = calibration.rate(actual, weights)
        found["AUC"] = ranking.auc(actual, scores, weights)
        found["KS"] = Estimate(ranking.kolmogorov_smirnov(actual, scores, weights), None, None)
        found["Brier score"] = mean((actual - scores) ** 2, weights, 0)
    elif judged.outcome != "none":
        found["mean outcome"] = mean(actual, weights)
        found["R squared"] = bootstrap(_r_squared, actual, scores, weights)
        found["mean absolute error"] = mean(np.abs(actual - scores), weights, 0)
        found["mean squared error"] = mean((actual - scores) ** 2, weights, 0)
    return {name: _metric(estimate) for name, estimate in found.items()}


def uplift_metrics(judged: Dataset, by_arm: Reals, control: str) -> dict[str, Metric]:
    arms = judged.features[-1].levels
    arm_of_row = judged.matrix[:, -1]
    found = {}
    untreated = arms.index(control)
    for index, arm in enumerate(arms):
        rows = (arm_of_row == index) | (arm_of_row == untreated)
        outcomes = judged.target[rows]
        treated = 1.0 * (arm_of_row[rows] == index)
        weights = judged.weights[rows]
        if index != untreated and 0 < treated.sum() < len(treated):
            found[f"effect of {arm}"] = uplift.effect(outcomes, treated, weights)
            gains = (by_arm[:, index] - by_arm[:, untreated])[rows]
            found[f"Qini of {arm}"] = uplift.qini_estimate(outcomes, treated, gains, weights)
    return {name: _metric(estimate) for name, estimate in found.items()}


def calibration_table(judged: Dataset, scores: Reals) -> list[tuple[int, float, Metric]]:
    if judged.outcome == "none":
        return []
    groups = calibration.by_score(judged.target, scores, judged.weights, judged.outcome == "event")
    return [(group.rows, group.predicted, _metric(group.actual)) for group in groups]


def grades(judged: Dataset, scores: Reals) -> list[Grade]:
    """Bands of the score in which the observed rate really rises, from A, the safest."""
    weights = judged.weights / judged.weights.mean()
    edges = fit_bins(Feature("", "number"), scores, judged.target, weights, direction=1, least_share=0.03).binning.edges
    bands = [(high, (low < scores) & (scores <= high)) for low, high in pairwise([-1.0, *edges, 1.0])]
    return [
        Grade(
            name,
            high,
            float(np.average(scores[rows], weights=weights[rows])),
            float(np.average(judged.target[rows], weights=weights[rows])),
            float(weights[rows].sum() / weights.sum()),
        )
        for name, (high, rows) in zip(ascii_uppercase, bands, strict=False)
    ]


def with_references(features: list[Feature], matrix: Reals, weights: Reals) -> list[Feature]:
    return [
        msgspec.structs.replace(feature, reference=distribution(values, weights, len(feature.levels)))
        for feature, values in zip(features, matrix.T, strict=True)
    ]


def distribution(values: Reals, weights: Reals, levels: int = 0) -> Distribution:
    present = ~np.isnan(values)
    known = values[present]
    mass = weights[present] / weights.sum()
    missing = [float(weights[~present].sum() / weights.sum())]
    if levels or not len(known):
        return Distribution([], np.bincount(known.astype(np.int64), mass, levels + 1).astype(float).tolist() + missing)
    edges = calibration.quantile_edges(known, 10, mass)
    centre = float(np.average(known, weights=mass))
    shares = np.bincount(np.searchsorted(edges, known), mass, len(edges) + 1).tolist()
    return Distribution(
        edges.tolist(), shares + missing, centre, float(np.average((known - centre) ** 2, weights=mass) ** 0.5)
    )


def _metric(estimate: Estimate) -> Metric:
    return Metric(*astuple(estimate))


def _r_squared(actual: Reals, scores: Reals, weights: Reals) -> float:
    spread = weights @ (actual - np.average(actual, weights=weights)) ** 2
    return float(1 - weights @ (actual - scores) ** 2 / spread) if spread > 0 else 0.0

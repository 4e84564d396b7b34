"""Logistic regression on the weight of evidence of binned features."""

from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression

from decision.circuit.kernel import Reals
from decision.models.scorecard import Bin, Characteristic, Scorecard
from decision.training.dataset import Dataset, Fit, cross_fitted
from decision.training.kinds.binning import count_by_bin, fit_bins
from decision.training.settings import TrainingSettings

_PRIOR_EVENTS = 5.0  # each bin starts with this many of the rarer class, at the overall rate


def fit_scorecard(data: Dataset, settings: TrainingSettings) -> Fit:
    return cross_fitted(partial(_fit, settings=settings), data, settings)


def _fit(data: Dataset, settings: TrainingSettings) -> Scorecard:
    weights = data.weights
    rate = float(np.average(data.target, weights=weights))
    prior_rows = _PRIOR_EVENTS / min(rate, 1 - rate)
    tables = []
    columns = []
    for feature, values in zip(data.features, data.matrix.T, strict=True):
        bins = fit_bins(feature, values, data.target, weights, settings.monotone.get(feature.name, 0), settings.special)
        index = bins.index(feature, values)
        rows, events = count_by_bin(index, len(bins.labels), data.target, weights)
        smoothed = (events + prior_rows * rate) / (rows + prior_rows)
        evidence = np.log((1 - smoothed) / smoothed * rate / (1 - rate)) * (rows > 0)  # good:bad, against the book's
        tables.append((bins, evidence, rows, events))
        columns.append(evidence[index])
    intercept, coefficients = _regress(np.column_stack(columns), data.target, weights, rate)
    characteristics = [
        Characteristic(
            bins.binning,
            [
                Bin(*each)
                for each in zip(
                    bins.labels,
                    (beta * evidence + 0.0).tolist(),
                    evidence.tolist(),
                    rows.tolist(),
                    events.tolist(),
                    strict=True,
                )
            ],
        )
        for (bins, evidence, rows, events), beta in zip(tables, coefficients, strict=True)
    ]
    return Scorecard(intercept, characteristics)


def _regress(evidence: Reals, target: Reals, weights: Reals, rate: float) -> tuple[float, Reals]:
    """A feature whose coefficient would give better bins fewer points is dropped, worst first."""
    coefficients = np.zeros(evidence.shape[1])
    kept = np.flatnonzero(np.ptp(evidence, axis=0) > 0)
    while len(kept):
        fit = LogisticRegression(solver="newton-cholesky").fit(evidence[:, kept], target, weights)
        if fit.coef_.max() <= 0:
            coefficients[kept] = fit.coef_[0]
            return float(fit.intercept_[0]), coefficients
        kept = np.delete(kept, fit.coef_.argmax())
    return float(np.log(rate / (1 - rate))), coefficients

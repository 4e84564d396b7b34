"""Calibrates a model on rows that it was not fitted on."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from decision.circuit.kernel import Reals
from decision.models.model import Link
from decision.training.dataset import Dataset

_LEAST_SLOPE = 0.01  # calibration must keep the ranking


class Scale(NamedTuple):
    link: Link
    slope: float
    shift: float

    def __call__(self, raw: Reals) -> Reals:
        scaled = self.slope * raw + self.shift
        return np.asarray({"logistic": expit, "exp": np.exp, "identity": np.positive}[self.link](scaled))


def calibrate(raw: Reals, data: Dataset, population_rate: float | None, free_slope: bool = True) -> Scale:
    """`raw` holds held-out outputs, and NaN for the other rows."""
    if data.outcome == "none":
        return Scale("exp", 1.0, 0.0)
    rows = Dataset([], raw[:, None], data.target, data.weights, data.outcome)[~np.isnan(raw)]
    level = float(np.average(rows.target, weights=rows.weights))
    raw = rows.matrix[:, 0]
    slope = max(_slope(rows), _LEAST_SLOPE) if free_slope else 1.0
    if data.outcome == "amount":
        return Scale("identity", slope, level - slope * float(np.average(raw, weights=rows.weights)))
    reach = slope * float(np.abs(raw).max()) + 50
    shift = brentq(lambda shift: np.average(expit(slope * raw + shift), weights=rows.weights) - level, -reach, reach)
    return Scale("logistic", slope, float(shift + (logit(population_rate) - logit(level) if population_rate else 0)))


def _slope(rows: Dataset) -> float:
    if rows.outcome == "amount":
        (variance, covariance), _ = np.cov(rows.matrix[:, 0], rows.target, aweights=rows.weights)
        return min(float(covariance / variance), 1.5) if variance > 0 else 1.0
    # Its penalty keeps the slope finite where the classes are separable. Scaling makes it alike for every model.
    spread = float(rows.matrix.std()) or 1.0
    rows = rows.as_events()
    centred = (rows.matrix - rows.matrix.mean()) / spread
    return float(
        LogisticRegression(solver="newton-cholesky").fit(centred, rows.target, rows.weights).coef_.item() / spread
    )


def population_weights(events: Reals, weights: Reals, population_rate: float | None) -> Reals:
    """Weights under which the sample has the population's event rate."""
    if population_rate is None:
        return weights
    rate = np.average(events, weights=weights)
    return weights * np.where(events == 1, population_rate / rate, (1 - population_rate) / (1 - rate))

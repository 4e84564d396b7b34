"""Sets a model's level from rows that it was not fitted on."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from decision.circuit.kernel import Reals

_SLOPES = (0.01, 3.0)  # it must keep the ranking, and stay finite where the classes are separable


def platt_slope(log_odds: Reals, events: Reals, weights: Reals) -> float:
    fit = LogisticRegression(solver="newton-cholesky").fit(log_odds[:, None], events, weights / weights.mean())
    return float(np.clip(fit.coef_.item(), *_SLOPES))


def shift_to(rate: float, log_odds: Reals, weights: Reals) -> float:
    """What to add to the log-odds for their mean probability to be `rate`."""
    reach = float(np.abs(log_odds).max()) + 50
    return float(brentq(lambda shift: np.average(expit(log_odds + shift), weights=weights) - rate, -reach, reach))


def population_weights(events: Reals, weights: Reals, population_rate: float) -> Reals:
    """Weights under which the sample has the population's event rate."""
    rate = np.average(events, weights=weights)
    return weights * np.where(events == 1, population_rate / rate, (1 - population_rate) / (1 - rate))

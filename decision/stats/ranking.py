"""Measures of discrimination: how well a score ranks events above non-events."""

import math

import numpy as np

from decision.circuit.kernel import Reals
from decision.stats.estimate import Estimate, variance_of_mean


def auc(events: Reals, scores: Reals, weights: Reals) -> Estimate:
    """With DeLong's interval. Both classes must be present."""
    wins = _placements(events, scores, weights)
    value = float(np.average(wins[events == 1], weights=weights[events == 1]))
    return Estimate.normal(value, _delong_variance(events, wins, weights), 0, 1)


def auc_difference(events: Reals, first: Reals, second: Reals, weights: Reals) -> tuple[Estimate, float]:
    """DeLong's paired test: the first score's lead in AUC on the same rows, and the two-sided p-value."""
    lead = _placements(events, first, weights) - _placements(events, second, weights)
    value = float(np.average(lead[events == 1], weights=weights[events == 1]))
    variance = _delong_variance(events, lead, weights)
    p_value = math.erfc(abs(value) / math.sqrt(2 * variance)) if variance > 0 else float(value == 0)
    return Estimate.normal(value, variance), p_value


def auc_if_right(scores: Reals, weights: Reals) -> float:
    """The AUC to expect on these very rows, if each score were the true probability."""
    _, rank = np.unique(scores, return_inverse=True)
    bad = np.bincount(rank, weights * scores)
    good = np.bincount(rank, weights * (1 - scores))
    return float(bad @ (good.cumsum() - good / 2) / (bad.sum() * good.sum() or 1))


def kolmogorov_smirnov(events: Reals, scores: Reals, weights: Reals) -> float:
    _, rank = np.unique(scores, return_inverse=True)
    shares = [np.bincount(rank, mass).cumsum() / mass.sum() for mass in (weights * events, weights * (1 - events))]
    return float(np.abs(shares[0] - shares[1]).max())


def _placements(events: Reals, scores: Reals, weights: Reals) -> Reals:
    """For each row, the share of the other class that it is ranked rightly against. A tie counts half."""
    _, rank = np.unique(scores, return_inverse=True)
    below: list[Reals] = []
    for mass in (weights * (1 - events), weights * events):
        at_rank = np.bincount(rank, mass)
        below.append(((at_rank.cumsum() - at_rank / 2) / at_rank.sum())[rank])
    return np.asarray(np.where(events == 1, below[0], 1 - below[1]))


def _delong_variance(events: Reals, placements: Reals, weights: Reals) -> float:
    return sum(variance_of_mean(placements[rows], weights[rows]) for rows in (events == 1, events == 0))

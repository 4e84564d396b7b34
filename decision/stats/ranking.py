"""How well a score puts events above the rest."""

import numpy as np

from decision.circuit.kernel import Reals
from decision.stats.estimate import Estimate, variance_of_mean


def auc(events: Reals, scores: Reals, weights: Reals) -> Estimate:
    """With DeLong's interval. Both classes must be present."""
    wins = _placements(events, scores, weights)
    value = float(np.average(wins[events == 1], weights=weights[events == 1]))
    return Estimate.normal(value, _delong_variance(events, wins, weights), 0, 1)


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

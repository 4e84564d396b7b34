"""Whether predicted levels match what happened."""

from dataclasses import dataclass

import numpy as np

from decision.circuit.kernel import Reals
from decision.stats.estimate import Z_95, Estimate, effective_size, mean


@dataclass(frozen=True)
class Group:
    rows: int
    predicted: float
    actual: Estimate


def quantile_edges(values: Reals, groups: int, weights: Reals | None = None) -> Reals:
    """Values that cut the rows into groups of about equal weight. A value on an edge falls below it."""
    if not len(values):
        return np.empty(0)
    edges = np.unique(np.quantile(values, np.arange(1, groups) / groups, method="inverted_cdf", weights=weights))
    return np.asarray(edges[edges < values.max()])


def rate(events: Reals, weights: Reals) -> Estimate:
    """The event rate with Wilson's interval, which remains valid when there are few events or none."""
    share = float(np.average(events, weights=weights))
    count = effective_size(weights)
    spread = Z_95**2 / count
    margin = (spread * share * (1 - share) + spread**2 / 4) ** 0.5
    low, high = ((share + spread / 2 + sign * margin) / (1 + spread) for sign in (-1, 1))
    return Estimate(share, max(low, 0.0), min(high, 1.0))


def by_score(actual: Reals, scores: Reals, weights: Reals, binary: bool) -> list[Group]:
    """The predicted and the actual mean in each decile of the score."""
    index = np.searchsorted(quantile_edges(scores, 10, weights), scores)
    return [
        Group(
            rows=int(rows.sum()),
            predicted=float(np.average(scores[rows], weights=weights[rows])),
            actual=(rate if binary else mean)(actual[rows], weights[rows]),
        )
        for rows in (index == group for group in np.unique(index))
    ]

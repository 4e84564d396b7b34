"""A figure with its 95% interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from decision.circuit.kernel import Reals

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None  # None where there is too little data for an interval
    high: float | None

    @classmethod
    def normal(cls, value: float, variance: float, least: float = -math.inf, most: float = math.inf) -> "Estimate":
        if math.isnan(variance):
            return cls(value, None, None)
        margin = Z_95 * math.sqrt(variance)
        return cls(value, max(value - margin, least), min(value + margin, most))

    def __format__(self, spec: str) -> str:
        interval = "" if self.low is None else f" ({self.low:{spec}} to {self.high:{spec}})"
        return f"{self.value:{spec}}{interval}"


def variance_of_mean(values: Reals, weights: Reals) -> float:
    """With equal weights, this is the sample variance over the count."""
    if len(values) < 2:
        return math.nan
    deviations = (values - np.average(values, weights=weights)) * weights / weights.sum()
    return float(deviations @ deviations) * len(values) / (len(values) - 1)


def effective_size(weights: Reals) -> float:
    """Kish's effective sample size: the number of equally weighted rows that would be as precise as these."""
    return float(weights.sum() ** 2 / (weights @ weights))


def mean(values: Reals, weights: Reals, least: float = -math.inf) -> Estimate:
    return Estimate.normal(float(np.average(values, weights=weights)), variance_of_mean(values, weights), least)


def bootstrap(statistic: Callable[..., float], *columns: Reals, rounds: int = 200, most: int = 50_000) -> Estimate:
    """From the spread over resamples. Beyond `most` rows they are smaller, and the spread is scaled to match."""
    rng = np.random.default_rng(0)
    rows = len(columns[0])
    size = min(rows, most)
    draws = [
        statistic(*(column[drawn] for column in columns))
        for drawn in (rng.integers(rows, size=size) for _ in range(rounds))
    ]
    return Estimate.normal(float(statistic(*columns)), float(np.var(draws, ddof=1)) * size / rows)

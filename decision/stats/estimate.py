"""A figure with its 95% interval."""

import math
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


def mean(values: Reals, weights: Reals, least: float = -math.inf, most: float = math.inf) -> Estimate:
    return Estimate.normal(float(np.average(values, weights=weights)), variance_of_mean(values, weights), least, most)

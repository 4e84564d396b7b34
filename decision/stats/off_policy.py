"""What another policy would have earned, estimated from decisions whose propensities are known."""

from typing import NamedTuple

import numpy as np

from decision.circuit.kernel import Reals
from decision.stats.estimate import Estimate, effective_size, mean, variance_of_mean


class OffPolicy(NamedTuple):
    ips: Estimate
    self_normalised: Estimate
    doubly_robust: Estimate
    effective_size: float


def estimate(
    rewards: Reals, ratios: Reals, predicted_logged: Reals, predicted_target: Reals, weights: Reals
) -> OffPolicy:
    """Estimates the target policy's mean reward in three ways.

    `ratios` are the importance weights: the logged option's probability under the target policy, divided by its
    propensity. At least one must be above 0.
    """
    mass = ratios * weights
    normalised = float(np.average(rewards, weights=mass))
    variance = variance_of_mean(ratios * (rewards - normalised) / np.average(ratios, weights=weights), weights)
    return OffPolicy(
        mean(ratios * rewards, weights),
        Estimate.normal(normalised, variance),
        mean(predicted_target + ratios * (rewards - predicted_logged), weights),
        effective_size(mass),
    )

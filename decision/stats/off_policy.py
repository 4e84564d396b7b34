"""What another policy would have earned, from decisions that were made at known odds."""

from typing import NamedTuple

import numpy as np

from decision.circuit.kernel import Reals
from decision.stats.estimate import Estimate, effective_size, mean, variance_of_mean


class OffPolicy(NamedTuple):
    ips: Estimate
    self_normalised: Estimate
    doubly_robust: Estimate
    effective_size: float


def estimate(rewards: Reals, ratios: Reals, guess_logged: Reals, guess_target: Reals, weights: Reals) -> OffPolicy:
    """`ratios` are the target's chance of the logged option over the log's. Some must be above 0."""
    mass = ratios * weights
    normalised = float(np.average(rewards, weights=mass))
    variance = variance_of_mean(ratios * (rewards - normalised) / np.average(ratios, weights=weights), weights)
    return OffPolicy(
        mean(ratios * rewards, weights),
        Estimate.normal(normalised, variance),
        mean(guess_target + ratios * (rewards - guess_logged), weights),
        effective_size(mass),
    )

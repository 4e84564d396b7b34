"""Whether targeting finds those whom a treatment changes. The treatment must have been randomised."""

import numpy as np

from decision.circuit.kernel import Reals
from decision.stats.estimate import Estimate, bootstrap, mean


def qini_curve(outcomes: Reals, treated: Reals, scores: Reals, weights: Reals) -> tuple[Reals, Reals]:
    """From the origin, by falling score with ties together: the rows targeted, and the outcomes gained."""
    _, rank = np.unique(-scores, return_inverse=True)

    def running(values: Reals) -> Reals:
        return np.concatenate([[0.0], np.bincount(rank, values * weights).cumsum()])

    in_arm = running(treated)
    in_control = running(1 - treated)
    ratio = np.divide(in_arm, in_control, out=np.zeros_like(in_arm), where=in_control > 0)
    return in_arm + in_control, running(outcomes * treated) - running(outcomes * (1 - treated)) * ratio


def qini(outcomes: Reals, treated: Reals, scores: Reals, weights: Reals) -> float:
    """The area between the curve and the straight line to its end."""
    rows, gained = qini_curve(outcomes, treated, scores, weights)
    return float(np.trapezoid(gained, rows) - rows[-1] * gained[-1] / 2)


def _qini_per_row(outcomes: Reals, treated: Reals, scores: Reals, weights: Reals) -> float:
    """Scaled so that it does not grow with the number of rows."""
    return qini(outcomes, treated, scores, weights) / float(weights.sum() * (weights @ treated) or 1)


def qini_estimate(outcomes: Reals, treated: Reals, scores: Reals, weights: Reals) -> Estimate:
    """Per row, with its interval."""
    return bootstrap(_qini_per_row, outcomes, treated, scores, weights, rounds=100, most=20_000)


def effect(outcomes: Reals, treated: Reals, weights: Reals) -> Estimate:
    """The difference in mean outcome between the treated and the rest."""
    share = np.average(treated, weights=weights)
    centred = outcomes - np.where(
        treated == 1, *(np.average(outcomes, weights=weights * arm) for arm in (treated, 1 - treated))
    )
    difference = np.average(outcomes, weights=weights * treated) - np.average(outcomes, weights=weights * (1 - treated))
    return mean(difference + centred * (treated / share - (1 - treated) / (1 - share)), weights)

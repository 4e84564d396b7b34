"""The supervisory tests of a rating system. A small p-value says that risk is understated, or that something moved."""

import math

import numpy as np
from scipy import special, stats

from decision.circuit.kernel import Reals


def stability_index(expected: Reals, observed: Reals) -> float:
    """Of counts or shares. An empty bin counts as a tiny one, so that it stays finite."""
    e, o = (np.maximum(each / each.sum(), 1e-4) for each in (expected, observed))
    return float((o - e) @ np.log(o / e))


def binomial(events: float, rows: float, pd: float) -> float:
    """The chance of this many events or more."""
    return float(special.betainc(events, rows - events + 1, pd)) if events > 0 else 1.0


def jeffreys(events: float, rows: float, pd: float) -> float:
    return float(special.betainc(events + 0.5, rows - events + 0.5, pd))


def vasicek(events: float, rows: float, pd: float, correlation: float) -> float:
    """The binomial test when defaults share a factor."""
    if events <= 0:
        return 1.0
    factor = np.linspace(-8, 8, 4001)
    conditional = special.ndtr((special.ndtri(pd) + math.sqrt(correlation) * factor) / math.sqrt(1 - correlation))
    return float(np.average(special.betainc(events, rows - events + 1, conditional), weights=stats.norm.pdf(factor)))


def hosmer_lemeshow(events: Reals, rows: Reals, pd: Reals) -> tuple[float, float]:
    """With as many degrees of freedom as groups, since nothing was fitted to these rows."""
    statistic = float(((events - rows * pd) ** 2 / np.maximum(rows * pd * (1 - pd), 1e-9)).sum())
    return statistic, float(stats.chi2.sf(statistic, len(rows)))


def spiegelhalter(events: Reals, pd: Reals, weights: Reals) -> tuple[float, float]:
    lever = weights * (1 - 2 * pd)
    z = float(lever @ (events - pd) / math.sqrt(max(float(lever**2 @ (pd * (1 - pd))), 1e-12)))
    return z, float(2 * special.ndtr(-abs(z)))


def mean_above_zero(differences: Reals) -> tuple[float, float]:
    """The ECB's t-test of realised less estimated. Over periods' rates, it is the normal test."""
    if np.ptp(differences) == 0:
        return 0.0, float(differences[0] <= 0)
    result = stats.ttest_1samp(differences, 0, alternative="greater")
    return float(result.statistic), float(result.pvalue)


def auc_fall(initial: float, current: float, variance: float) -> float:
    return float(special.ndtr((current - initial) / math.sqrt(max(variance, 1e-12))))


def herfindahl(counts: Reals, initial_variation: float | None = None) -> tuple[float, float, float | None]:
    """The grades' coefficient of variation, the index, and the p-value that concentration has not risen."""
    grades = len(counts)
    shares = counts / counts.sum()
    variation = math.sqrt(grades * ((shares - 1 / grades) ** 2).sum())
    index = 1 + math.log((variation**2 + 1) / grades) / math.log(grades)
    if initial_variation is None or variation == 0:
        return variation, index, None
    z = math.sqrt(grades - 1) * (variation - initial_variation) / math.sqrt(variation**2 * (0.5 + variation**2))
    return variation, index, float(special.ndtr(-z))


def bandwidths(migrations: Reals) -> tuple[float, float]:
    """How far downgrades, and then upgrades, moved, as a share of how far they could have."""
    before, after = np.indices(migrations.shape)
    reach = np.maximum(before, len(migrations) - 1 - before)
    down, up = (
        float((abs(after - before) * migrations)[side].sum() / ((reach * migrations)[side].sum() or 1))
        for side in (after > before, after < before)
    )
    return down, up


def rank_agreement(first: Reals, second: Reals) -> dict[str, float]:
    def tied_pairs(*columns: Reals) -> float:
        counts = np.unique(np.column_stack(columns), axis=0, return_counts=True)[1].astype(float)
        return float(counts @ (counts - 1) / 2)

    pairs = len(first) * (len(first) - 1) / 2
    ties = (tied_pairs(first), tied_pairs(second))
    lead = stats.kendalltau(first, second).statistic * math.sqrt((pairs - ties[0]) * (pairs - ties[1]))
    return {
        "Spearman": float(stats.spearmanr(first, second).statistic),
        "Kendall's tau-a": float(lead / pairs),
        "gamma": float(lead / (pairs - sum(ties) + tied_pairs(first, second))),
    }

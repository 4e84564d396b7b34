"""Cuts a feature into bins whose event rates really differ, and move one way where the data allow."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import xlogy

from decision.circuit.kernel import Ints, Reals
from decision.models.features import Binning, Feature
from decision.stats.calibration import quantile_edges

_FINE_BINS = 50
_MOST_BINS = 12
_LEAST_SHARE, _LEAST_ROWS = 0.01, 20
_LEAST_GAIN = 1.0  # in log-likelihood, to keep two neighbouring bins apart
_GAIN_FOR_A_TURN = 6.0  # what a peak or a valley must gain over one direction


@dataclass(frozen=True)
class Bins:
    binning: Binning
    labels: list[str]

    def index(self, feature: Feature, values: Reals) -> Ints:
        slots = (
            np.nan_to_num(values).astype(np.int64)
            if feature.type == "category"
            else np.searchsorted(self.binning.edges, values)
        )
        bins = np.array([*self.binning.bin_of_slot, self.binning.unseen_bin])[slots]
        return np.where(np.isnan(values), self.binning.missing_bin, bins)


def fit_bins(feature: Feature, values: Reals, target: Reals, weights: Reals) -> Bins:
    present = ~np.isnan(values)
    values, target, weights = values[present], target[present], weights[present]
    least = max(_LEAST_SHARE * len(present), min(_LEAST_ROWS, len(present) / 5))
    if feature.type == "category":
        return _category_bins(feature, values.astype(np.int64), target, weights, least)
    edges = _fine_edges(values)
    slots = np.searchsorted(edges, values)
    rows, events = tally(slots, len(edges) + 1, target, weights)
    starts = _merge(rows, events, _shape(rows, events, _merge_small(rows, events, least)))
    kept = edges[starts[1:] - 1].tolist()
    labels = ["false", "true"] if feature.type == "boolean" and kept else interval_labels(kept)
    return Bins(Binning(kept, list(range(len(starts))), len(starts), len(starts)), [*labels, "missing"])


def tally(index: Ints, size: int, target: Reals, weights: Reals) -> tuple[Reals, Reals]:
    """The weight of the rows, and of the events, at each index."""
    return np.bincount(index, weights, size).astype(float), np.bincount(index, weights * target, size).astype(float)


def interval_labels(edges: list[float]) -> list[str]:
    if not edges:
        return ["any value"]
    between = [f"over {low:.12g} to {high:.12g}" for low, high in pairwise(edges)]
    return [f"up to {edges[0]:.12g}", *between, f"over {edges[-1]:.12g}"]


def _fine_edges(values: Reals) -> Reals:
    distinct = np.unique(values)
    return distinct[:-1] if len(distinct) <= _FINE_BINS else quantile_edges(values, _FINE_BINS)


def _category_bins(feature: Feature, levels: Ints, target: Reals, weights: Reals, least: float) -> Bins:
    count = len(feature.levels)
    rows, events = tally(levels, count + 1, target, weights)
    # Sorting rare levels by their own rates would only sort noise, so they share the bin of unseen words.
    common = np.flatnonzero(rows[:count] >= min(least, 100))
    common = common[np.argsort(events[common] / rows[common], kind="stable")]
    starts = _merge(rows[common], events[common], _merge_small(rows[common], events[common], least))
    groups = np.split(common, starts[1:]) if len(common) else []
    bin_of_level = np.full(count, len(groups))
    for index, group in enumerate(groups):
        bin_of_level[group] = index
    labels = [" | ".join(sorted(feature.levels[level] for level in group)) for group in groups]
    return Bins(
        Binning([], bin_of_level.tolist(), len(groups), len(groups) + 1),
        [*labels, "rare or unseen", "missing"],
    )


def _likelihood(rows: Reals, events: Reals) -> Reals:
    others = np.maximum(rows - events, 0)
    return np.asarray(xlogy(events, events) + xlogy(others, others) - xlogy(rows, rows))


def _gains(rows: Reals, events: Reals, starts: Ints) -> tuple[Reals, Reals]:
    """Each bin's rows, and what each border between two bins gains in log-likelihood."""
    rows, events = np.add.reduceat(rows, starts), np.add.reduceat(events, starts)
    alone = _likelihood(rows, events)
    return rows, alone[:-1] + alone[1:] - _likelihood(rows[:-1] + rows[1:], events[:-1] + events[1:])


def _merge_small(rows: Reals, events: Reals, least: float) -> Ints:
    """Where each bin starts, once every small one has joined the neighbour that is more like it."""
    starts = np.arange(len(rows))
    while len(starts) > 1:
        sizes, gains = _gains(rows, events, starts)
        if sizes.min() >= least:
            break
        smallest = int(sizes.argmin())
        borders = [border for border in (smallest - 1, smallest) if 0 <= border < len(gains)]
        starts = np.delete(starts, 1 + min(borders, key=lambda border: gains[border]))
    return starts


def _merge(rows: Reals, events: Reals, starts: Ints) -> Ints:
    while len(starts) > 1:
        _, gains = _gains(rows, events, starts)
        if gains.min() >= _LEAST_GAIN and len(starts) <= _MOST_BINS:
            break
        starts = np.delete(starts, 1 + gains.argmin())
    return starts


def _shape(rows: Reals, events: Reals, starts: Ints) -> Ints:
    """Pools bins until the rate only rises, only falls, or turns once."""
    if len(starts) == 1:
        return starts
    rows, events = np.add.reduceat(rows, starts), np.add.reduceat(events, starts)

    def pooled(part: slice, rising: bool) -> Ints:
        blocks = isotonic_regression(events[part] / rows[part], weights=rows[part], increasing=rising).blocks
        return np.asarray(blocks[:-1] + (part.start or 0))

    def merit(shape: tuple[Ints, float]) -> float:
        return float(_likelihood(np.add.reduceat(rows, shape[0]), np.add.reduceat(events, shape[0])).sum()) - shape[1]

    shapes = [(pooled(slice(None), rising), 0.0) for rising in (True, False)]
    shapes += [
        (
            np.concatenate([pooled(slice(turn), rising), pooled(slice(turn, None), not rising)]),
            _GAIN_FOR_A_TURN,
        )
        for turn in range(1, len(starts))
        for rising in (True, False)
    ]
    return starts[max(shapes, key=merit)[0]]

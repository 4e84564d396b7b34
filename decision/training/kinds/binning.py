"""Cuts a feature into bins whose event rates really differ, and move one way where the data allow."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import xlogy

from decision.circuit.graph import Graph
from decision.circuit.kernel import Ints, Reals
from decision.circuit.program import assemble
from decision.models.features import Binning, Feature
from decision.stats.calibration import quantile_edges

_FINE_BINS = 50
_MOST_BINS = 12
_LEAST_SHARE = 0.01
_LEAST_ROWS = 50
_LEAST_GAIN = 0.25  # in log-likelihood, to keep two neighbouring bins apart
_GAIN_FOR_A_TURN = 10.0  # what a peak or a valley must gain over one direction


@dataclass(frozen=True)
class Bins:
    binning: Binning
    labels: list[str]

    def index(self, feature: Feature, values: Reals) -> Ints:
        graph = Graph()
        index = self.binning.select(graph, feature, graph.input(0), range(self.binning.bins))
        return assemble(graph, [index], 1).run(np.array(values)[:, None])[:, 0].astype(np.int64)


def fit_bins(
    feature: Feature,
    values: Reals,
    target: Reals,
    weights: Reals,
    direction: int = 0,
    special: Sequence[float] = (),
    least_share: float = _LEAST_SHARE,
) -> Bins:
    """`direction` forces the event rate to rise (1) or fall (-1). Each special value gets a bin of its own."""
    least = max(least_share * len(values), min(_LEAST_ROWS, len(values) / 5))
    special = [value for value in sorted(set(special)) if feature.type == "number" and (values == value).any()]
    plain = ~np.isnan(values) & ~np.isin(values, special)
    values = values[plain]
    target = target[plain]
    weights = weights[plain]
    if feature.type == "category":
        return _category_bins(feature, values.astype(np.int64), target, weights, least)
    edges = _fine_edges(values, _FINE_BINS)
    rows, events = count_by_bin(np.searchsorted(edges, values), len(edges) + 1, target, weights)
    starts = _merge(rows, events, _shape(rows, events, _merge_small(rows, events, least), direction))
    return _number_bins(feature, edges[starts[1:] - 1].tolist(), special)


def entropy_bins(feature: Feature, values: Reals, target: Reals, weights: Reals) -> Bins:
    """Cuts where the class entropy falls most, for as long as a cut pays for describing it."""
    present = ~np.isnan(values)
    edges = _fine_edges(values[present], 4 * _FINE_BINS)
    rows, events = count_by_bin(
        np.searchsorted(edges, values[present]), len(edges) + 1, target[present], weights[present]
    )
    cuts = []
    pending = [(0, len(rows))]
    for first, end in pending:
        if end - first > 1:
            left = rows[first:end].cumsum(), events[first:end].cumsum()
            right = left[0][-1] - left[0], left[1][-1] - left[1]
            gains = (_likelihood(*left) + _likelihood(*right) - _likelihood(*left)[-1])[:-1]
            if gains.max() > np.log(end - first - 1) + np.log(left[0][-1] + 1) / 2:
                cuts.append(first + 1 + int(gains.argmax()))
                pending += [(first, cuts[-1]), (cuts[-1], end)]
    return _number_bins(feature, sorted(float(edges[cut - 1]) for cut in cuts), [])


def _number_bins(feature: Feature, cuts: list[float], special: Sequence[float]) -> Bins:
    labels = [
        f"({_text(low)}, {_text(high)}{']' if high < np.inf else ')'}"
        for low, high in pairwise([-np.inf, *cuts, np.inf])
    ]
    if feature.type == "boolean" and cuts:
        labels = ["false", "true"]
    # A special value is a slot one float wide.
    edges = sorted({*cuts, *special, *np.nextafter(special, -np.inf).tolist()})
    bin_of_slot = [
        len(labels) + special.index(edge) if edge in special else bisect_left(cuts, edge) for edge in [*edges, np.inf]
    ]
    labels += [*map(_text, special), "missing"]
    return Bins(Binning(edges, bin_of_slot, len(labels) - 1, len(labels) - 1), labels)


def _text(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def count_by_bin(index: Ints, size: int, target: Reals, weights: Reals) -> tuple[Reals, Reals]:
    """The weight of the rows, and of the events, at each index."""
    return np.bincount(index, weights, size).astype(float), np.bincount(index, weights * target, size).astype(float)


def _fine_edges(values: Reals, count: int) -> Reals:
    distinct = np.unique(values)
    return distinct[:-1] if len(distinct) <= count else quantile_edges(values, count)


def _category_bins(feature: Feature, levels: Ints, target: Reals, weights: Reals, least: float) -> Bins:
    count = len(feature.levels)
    rows, events = count_by_bin(levels, count + 1, target, weights)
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
        [*labels, "other", "missing"],
    )


def _likelihood(rows: Reals, events: Reals) -> Reals:
    others = np.maximum(rows - events, 0)
    return np.asarray(xlogy(events, events) + xlogy(others, others) - xlogy(rows, rows))


def _gains(rows: Reals, events: Reals, starts: Ints) -> tuple[Reals, Reals]:
    """Each bin's rows, and what each border between two bins gains in log-likelihood."""
    rows = np.add.reduceat(rows, starts)
    events = np.add.reduceat(events, starts)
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


def _shape(rows: Reals, events: Reals, starts: Ints, direction: int) -> Ints:
    """Pools bins until the rate only rises, only falls, or turns once."""
    if len(starts) == 1:
        return starts
    rows = np.add.reduceat(rows, starts)
    events = np.add.reduceat(events, starts)

    def pooled(part: slice, rising: bool) -> Ints:
        blocks = isotonic_regression(events[part] / rows[part], weights=rows[part], increasing=rising).blocks
        return np.asarray(blocks[:-1] + (part.start or 0))

    def merit(shape: tuple[Ints, float]) -> float:
        return float(_likelihood(np.add.reduceat(rows, shape[0]), np.add.reduceat(events, shape[0])).sum()) - shape[1]

    if direction:
        return starts[pooled(slice(None), direction > 0)]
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

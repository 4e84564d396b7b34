"""The APRI classifier (Ezawa and Schuermann, 1995): a Bayesian network for rare outcomes, fitted by counting."""

from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import Any

import numba
import numpy as np
from scipy.special import xlogy

from decision.circuit.kernel import Reals
from decision.errors import DataError
from decision.models.bayesnet import BayesNet, NetworkField
from decision.models.features import Binning
from decision.training.dataset import Dataset, Fit, Rows
from decision.training.kinds.binning import Bins, entropy_bins
from decision.training.settings import TrainingSettings

FIELD_SHARE = 0.95  # the paper's T_pf
ARC_SHARE = 0.4  # its T_ff
_MOST_PARENTS = 2
_MOST_CELLS = 100_000
_ROWS_FOR_BINS = 300_000
_ROWS_FOR_ARCS = 1_000_000
_PRIOR_EVENTS = 2.0  # each cell starts with this many of the rarer class, at its row's rate


@numba.njit(nogil=True, cache=True)
def _count(states: Any, fields: Any, sizes: Any, events: Any, weights: Reals, step: int) -> Reals:
    counts = np.zeros((sizes.prod(), 2))
    for row in range(0, len(weights), step):
        cell = 0
        for index in range(len(fields)):
            cell = cell * sizes[index] + states[fields[index], row]
        counts[cell, events[row]] += weights[row]
    return counts


@dataclass(frozen=True)
class _Counter:
    bins: list[Bins]
    states: Any  # one row a field. The last state is "missing"
    events: Any
    weights: Reals

    def size(self, *fields: int) -> int:
        return prod(len(self.bins[field].labels) for field in fields)

    def counts(self, *fields: int, step: int = 1) -> Reals:
        """One axis a field, and last the class. It counts one row in `step`."""
        sizes = np.array([self.size(field) for field in fields])
        return _count(self.states, np.array(fields), sizes, self.events, self.weights, step).reshape(*sizes, 2)


def fit_bayesnet(data: Dataset, settings: TrainingSettings) -> Fit:
    held_out = np.full(len(data), np.nan)
    folds = data.folds(settings.seed)
    for index, rows in enumerate(folds):
        network, columns = _fit(data, ~rows, settings)
        for part in np.array_split(np.flatnonzero(rows), 1 + len(data) // 500_000):  # in parts, to save memory
            held_out[part] = data[part].keeping(columns).output_of(network) if columns else 0
        settings.progress((index + 1) / (len(folds) + 1))
    network, columns = _fit(data, np.ones(len(data), bool), settings)
    if not columns:
        raise DataError(f"no column says more about '{settings.target}' than chance would")
    return Fit(network, held_out, columns)


def _fit(data: Dataset, rows: Rows, settings: TrainingSettings) -> tuple[BayesNet, list[int]]:
    counter = _discretise(data, rows, settings.seed)
    information = {field: _information(counter.counts(field)[:-1]) for field in range(len(data.features))}
    kept = _top(information, FIELD_SHARE if settings.field_share is None else settings.field_share)

    most_cells = min(_MOST_CELLS, max(rows.sum() / 5, 16))
    step = 1 + int(rows.sum()) // _ROWS_FOR_ARCS
    shared = {
        pair: sum(_information(counts) for counts in np.moveaxis(counter.counts(*pair, step=step)[:-1, :-1], -1, 0))
        for pair in combinations(kept, 2)
        if counter.size(*pair) <= most_cells
    }
    parents: dict[int, list[int]] = {field: [] for field in kept}
    # Every arc runs from the more informative field to the less, so there can be no cycle.
    for parent, child in _top(shared, ARC_SHARE if settings.arc_share is None else settings.arc_share):
        if len(parents[child]) < _MOST_PARENTS and counter.size(*parents[child], parent, child) <= most_cells:
            parents[child].append(parent)

    fields = []
    for field in kept:
        other, event = _tables(counter.counts(*parents[field], field))
        bins = counter.bins[field]
        fields.append(
            NetworkField(bins.binning, bins.labels, [kept.index(each) for each in parents[field]], event, other)
        )
    return BayesNet(float(np.average(counter.events, weights=counter.weights)), fields), kept


def _discretise(data: Dataset, rows: Rows, seed: int) -> _Counter:
    fitted_on = np.flatnonzero(rows)
    sample = data[
        np.sort(np.random.default_rng(seed).choice(fitted_on, min(len(fitted_on), _ROWS_FOR_BINS), replace=False))
    ]
    all_bins = []
    widest = max(len(feature.levels) for feature in data.features)
    states = np.empty((len(data.features), len(fitted_on)), np.uint16 if widest < 2**16 else np.uint32)
    for column, feature in enumerate(data.features):
        if feature.type == "category":
            count = len(feature.levels)
            bins = Bins(Binning([], list(range(count)), count, count), [*feature.levels, "missing"])
        else:
            bins = entropy_bins(feature, sample.matrix[:, column], sample.target, sample.weights)
        all_bins.append(bins)
        states[column] = bins.index(feature, data.matrix[:, column][rows])
    return _Counter(all_bins, states, data.target[rows].astype(np.uint8), data.weights[rows])


def _information(counts: Reals) -> float:
    """Mutual information between the two axes, times the rows, less what as many cells would show by chance."""
    rows = counts.sum(1)
    columns = counts.sum(0)
    total = counts.sum()
    gain = xlogy(counts, counts).sum() - xlogy(rows, rows).sum() - xlogy(columns, columns).sum() + xlogy(total, total)
    freedom = prod(max(int(np.count_nonzero(margin)) - 1, 0) for margin in (rows, columns))
    return float(gain - 0.6 * freedom)  # chance alone gives 0.5 on average


def _top(gains: dict[Any, float], share: float) -> list[Any]:
    """From the top, until they hold this share of the total."""
    ranked = sorted((key for key in gains if gains[key] > 1e-9), key=gains.__getitem__, reverse=True)
    before = np.cumsum([0, *(gains[key] for key in ranked)])
    return [key for key, held in zip(ranked, before, strict=False) if held < share * before[-1]]


def _tables(counts: Reals) -> tuple[list[float], list[float]]:
    """P(field | parents, class) for each class. A skipped cell has one probability under both, so it says nothing."""
    for axis in range(counts.ndim - 2):  # with a parent missing, the field goes by all that parent's states
        np.moveaxis(counts, axis, 0)[-1] = counts.sum(axis)
    counts = counts.reshape(-1, *counts.shape[-2:])
    pooled = counts.sum(2) + 1e-3
    pooled /= pooled.sum(1, keepdims=True)
    informative = counts.min(2) > 0  # a cell that one class never reached would drive the posterior to 0 or 1
    informative[:, -1] = False
    told = counts * informative[..., None]
    totals = told.sum(1, keepdims=True) + 1e-12
    smoothed = (told + _PRIOR_EVENTS * totals / totals.min(2, keepdims=True)) * informative[..., None]
    scale = (pooled * informative).sum(1)[:, None, None] / (smoothed.sum(1, keepdims=True) + 1e-300)
    tables = np.where(informative[..., None], smoothed * scale, pooled[..., None])
    return tables[..., 0].ravel().tolist(), tables[..., 1].ravel().tolist()

"""Moves the splits of trees from encoded columns back onto the features that those columns come from."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from decision.circuit.forest import LEAF, Tree
from decision.circuit.kernel import Ints, Reals
from decision.models.ensemble import Ensemble
from decision.models.features import Feature

Encode = Callable[[Reals], Reals]  # from a feature matrix to the numbers that the trees compare


@dataclass(frozen=True)
class _Moved:
    threshold: float
    levels_left: list[int] | None
    missing: float  # what the trees see when the feature is missing


def on_features(ensemble: Ensemble, features: Sequence[Feature], encode: Encode, sources: Sequence[int]) -> Ensemble:
    """`sources` gives each column's feature. A column of a number must never fall as the number rises.

    That covers one-hot and ordinal codes, scaling, filling in, and rounding to float32.
    """
    thresholds: dict[int, set[float]] = defaultdict(set)
    for tree in ensemble.trees:
        for node in tree.splits():
            thresholds[tree.feature[node]].add(tree.value[node])
    moved: dict[tuple[int, float], _Moved] = {}
    for column, cuts in thresholds.items():
        feature = features[sources[column]]
        ordered = sorted(cuts)

        def encoded(values: Reals, column: int = column) -> Reals:
            rows = np.zeros((len(values), len(features)))
            rows[:, sources[column]] = values
            return encode(rows)[:, column]

        *codes, missing = encoded(np.array([*range(len(feature.levels) + 1), np.nan]))
        if feature.type == "category":
            moved |= {
                (column, cut): _Moved(cut, np.flatnonzero(np.less_equal(codes, cut)).tolist(), missing)
                for cut in ordered
            }
            moved |= {(column, np.inf): _Moved(0, np.flatnonzero(np.isnan(codes)).tolist(), missing)}
        else:
            limits = last_at_or_below(encoded, np.array(ordered)).tolist()
            moved |= {(column, cut): _Moved(limit, None, missing) for cut, limit in zip(ordered, limits, strict=True)}
    return Ensemble(ensemble.base, [_move(tree, moved, sources) for tree in ensemble.trees])


def last_at_or_below(encoded: Encode, cuts: Reals) -> Reals:
    """For each cut, the largest float64 that is encoded at or below it, by bisection on the bits."""

    def as_float(ranks: Ints) -> Reals:
        return np.copysign(np.abs(ranks).view(np.float64), ranks)

    top = np.float64(1e37).view(np.int64)  # scikit-learn refuses what a float32 cannot hold
    low = np.full(len(cuts), -top)
    high = np.full(len(cuts), top)
    for _ in range(65):
        middle = (low >> 1) + (high >> 1) + ((low | high) & 1)
        below = encoded(as_float(middle)) <= cuts
        low, high = np.where(below, middle, low), np.where(below, high, np.maximum(middle - 1, low))
    return np.where(low == top, sys.float_info.max, as_float(low))


def _move(tree: Tree, moved: dict[tuple[int, float], _Moved], sources: Sequence[int]) -> Tree:
    value = list(tree.value)
    missing_left = list(tree.missing_left)
    levels_left = {}
    for node in tree.splits():
        split = moved[tree.feature[node], tree.value[node]]
        if split.levels_left is not None:
            levels_left[node] = list(split.levels_left)
            if tree.missing_left[node]:  # the levels that are encoded as missing go the same way
                levels_left[node] += moved[tree.feature[node], np.inf].levels_left or []
        if not np.isnan(split.missing):
            missing_left[node] = bool(split.missing <= tree.value[node])
        value[node] = split.threshold
    feature = [LEAF if column == LEAF else sources[column] for column in tree.feature]
    return Tree(feature, value, tree.left, tree.right, missing_left, tree.cover, levels_left)

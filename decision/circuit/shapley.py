"""Exact Shapley values of a forest, with absent features averaged over the training rows of each node.

A leaf's share for feature i is `value * (o_i - z_i)` times the integral over t in 0..1 of the product, over the other
features j on its path, of `z_j * (1 - t) + o_j * t`. Here o says whether the row follows the path's splits on that
feature, and z is the share of training rows that do. The integrand is a polynomial, so a few Gauss points give it
exactly, and one pass down and up a tree serves all its leaves. Each *lane* is one row at one Gauss point.

The passes run in float32, which doubles their speed and leaves errors near 1e-7 of the largest value.
"""

from array import array
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decision.circuit.forest import LEAF, PackedForest, Tree
from decision.circuit.graph import Graph
from decision.circuit.kernel import Bytes, Ints, Reals, column_of, fill_columns, goes_right, jit
from decision.circuit.program import Program, assemble

Singles = NDArray[np.float32]
_LANES = 96
# What is kept for each depth of the path, as offsets into its part of the workspace.
_FOLLOWS, _INVERSE, _RATIO, _PRODUCT, _BELOW, _SLOT = (np.uint64(part * _LANES) for part in range(6))
# A twig is a split into two leaves. Most splits are twigs, so one step handles each where it would take four.
_ENTER, _LEAF, _LEAVE, _TWIG, _TWIG_DATA = range(5)
_at = np.uint64


@dataclass(frozen=True)
class Shapley:
    operands: Program
    ints: Ints
    reals: Reals
    steps: Ints  # rows of: kind, depth, depth of the last split on the same feature, feature, test, is right child
    numbers: Singles  # rows of: z, leaf value
    points: Reals
    weights: Reals

    @classmethod
    def of(cls, trees: list[Tree], forest: PackedForest, features: int) -> "Shapley":
        # Lists of tuples would take 25 MB more, and never give it back.
        steps = array("q")
        numbers = array("f")
        widest = max(
            (
                _add_steps(tree, forest, root, steps, numbers)
                for tree, root in zip(trees, forest.trees[:, 0].tolist(), strict=True)
            ),
            default=0,
        )
        points, weights = np.polynomial.legendre.leggauss(min(widest // 2 + widest % 2 or 1, _LANES))
        graph = Graph()
        operands = graph.nodes[graph.forest(forest, [graph.input(index) for index in range(features)])].operands
        ints, reals = forest.place(features, 0)
        return cls(
            assemble(graph, operands, features),
            np.concatenate([np.arange(features), ints]),
            reals,
            np.array(steps, np.int64).reshape(-1, 6),
            np.array(numbers, np.float32).reshape(-1, 2),
            (points + 1) / 2,
            weights / 2,
        )

    def __call__(self, matrix: Reals) -> Reals:
        """One value for each cell of the feature matrix. A row's values sum to its output less the mean output."""
        return _explain(
            self.operands.run(matrix), self.ints, self.reals, self.steps, self.numbers, self.points, self.weights
        )


def _add_steps(tree: Tree, forest: PackedForest, root: int, steps: "array[int]", numbers: "array[float]") -> int:
    """Lists the walk round one tree, and returns the most features on any path."""

    def visit(node: int, packed: int, depth: int, last: dict[int, tuple[int, float]]) -> int:
        if tree.feature[node] == LEAF:
            return len(last)
        feature = tree.feature[node]
        test = int(forest.nodes[packed])
        widest = 0
        before, share = last.get(feature, (0, 1.0))
        children = tree.left[node], tree.right[node]
        covers = [max(tree.cover[child], 1e-9) for child in children]
        for side, child in enumerate(children):
            edge = (depth + 1, before, feature, test, side)
            z = max(share * covers[side] / sum(covers), 1e-12)
            inner = tree.feature[child]
            left = tree.left[child]
            right = tree.right[child]
            if inner not in (LEAF, feature) and tree.feature[left] == tree.feature[right] == LEAF:
                earlier, inner_share = last.get(inner, (0, 1.0))
                leaf_covers = [max(tree.cover[leaf], 1e-9) for leaf in (left, right)]
                mean = (tree.value[left] * leaf_covers[0] + tree.value[right] * leaf_covers[1]) / sum(leaf_covers)
                steps.extend([_TWIG, *edge, _TWIG_DATA, 0, earlier, inner, int(forest.nodes[(test >> 32) + side]), 0])
                numbers.extend([z, inner_share * mean, tree.value[left], tree.value[right]])
                widest = max(widest, len(last.keys() | {feature, inner}))
                continue
            steps.extend((_LEAF if inner == LEAF else _ENTER, *edge))
            numbers.extend((z, tree.value[child]))
            widest = max(widest, visit(child, (test >> 32) + side, depth + 1, last | {feature: (depth + 1, z)}))
            if inner != LEAF:
                steps.extend((_LEAVE, *edge))
                numbers.extend((z, 0.0))
        return widest

    return visit(0, root, 0, {})


@jit()
def _pass(
    steps: Ints, numbers: Singles, columns: Bytes, t: Singles, work: Singles, totals: Singles, lanes: Any
) -> None:
    step = 0
    while step < len(steps):
        kind = steps[step, 0]
        test = steps[step, 4]
        right = steps[step, 5] == 1
        here = _at(steps[step, 1]) * _SLOT
        before = _at(steps[step, 2]) * _SLOT
        total = _at(steps[step, 3] * _LANES)
        above = here - _SLOT
        source = column_of(test) * _at(_LANES)
        z = numbers[step, 0]
        value = numbers[step, 1]
        step += 1
        if kind == _TWIG:
            earlier = _at(steps[step, 2]) * _SLOT
            inner_total = _at(steps[step, 3] * _LANES)
            inner_test = steps[step, 4]
            inner_source = column_of(inner_test) * _at(_LANES)
            if_left = numbers[step, 0]
            if_right = numbers[step, 1]
            step += 1
            for i in range(lanes):
                o = work[before + _FOLLOWS + i] * np.float32(goes_right(test, columns[source + i]) == right)
                factor = z + (o - z) * t[i]
                rest = work[above + _PRODUCT + i] * work[before + _INVERSE + i] * factor * work[earlier + _INVERSE + i]
                reached = if_right if goes_right(inner_test, columns[inner_source + i]) else if_left
                gap = work[earlier + _FOLLOWS + i] * reached - value
                below = rest * (value + gap * t[i])
                totals[inner_total + i] += rest * gap - below * work[earlier + _RATIO + i]
                totals[total + i] += below * ((o - z) / factor - work[before + _RATIO + i])
                work[above + _BELOW + i] += below
        elif kind == _LEAVE:
            for i in range(lanes):
                totals[total + i] += work[here + _BELOW + i] * (work[here + _RATIO + i] - work[before + _RATIO + i])
                work[above + _BELOW + i] += work[here + _BELOW + i]
        elif kind == _LEAF:
            for i in range(lanes):
                o = work[before + _FOLLOWS + i] * np.float32(goes_right(test, columns[source + i]) == right)
                rest = value * work[above + _PRODUCT + i] * work[before + _INVERSE + i]
                below = rest * (z + (o - z) * t[i])
                totals[total + i] += rest * (o - z) - below * work[before + _RATIO + i]
                work[above + _BELOW + i] += below
        else:
            for i in range(lanes):
                o = work[before + _FOLLOWS + i] * np.float32(goes_right(test, columns[source + i]) == right)
                factor = z + (o - z) * t[i]
                product = work[above + _PRODUCT + i] * work[before + _INVERSE + i] * factor
                inverse = np.float32(1) / factor
                work[here + _FOLLOWS + i] = o
                work[here + _INVERSE + i] = inverse
                work[here + _RATIO + i] = (o - z) * inverse
                work[here + _PRODUCT + i] = product
                work[here + _BELOW + i] = 0.0


@jit()
def _aligned(size: Any, value: float) -> Singles:
    """A vector that straddles two cache lines costs twice as much to load."""
    padded = np.full(size + 16, value, np.float32)
    start = -(np.int64(padded.ctypes.data) // 4) % 16
    return padded[start : start + size]


@jit()
def _explain(
    operands: Reals, ints: Ints, reals: Reals, steps: Ints, numbers: Singles, points: Reals, weights: Reals
) -> Reals:
    (count, features) = operands.shape
    rows_at_once = _LANES // len(points)
    values = np.zeros((count, features))
    work = _aligned((steps[:, 1].max() + 1 if len(steps) else 1) * np.int64(_SLOT), 1.0)
    work[np.int64(_RATIO) : np.int64(_PRODUCT)] = 0.0
    t = _aligned(_LANES, 0.0)
    t[:] = points[np.arange(_LANES) % len(points)]
    for first in range(0, count, rows_at_once):
        lanes = min(rows_at_once, count - first) * len(points)
        registers = np.zeros(features * _LANES)
        totals = _aligned(features * _LANES, 0.0)
        for lane in range(lanes):
            registers[lane::_LANES] = operands[first + lane // len(points)]
        columns = fill_columns(registers, _LANES, 0, ints, reals, features, _at(_LANES), _at(_LANES))
        # Whole vectors are quicker than a few lanes left over.
        _pass(steps, numbers, columns, t, work, totals, _at(lanes if lanes < 4 else (lanes + 15) // 16 * 16))
        for lane in range(lanes):
            values[first + lane // len(points)] += weights[lane % len(points)] * totals[lane::_LANES]
    return values

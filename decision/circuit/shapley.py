"""Exact Shapley values of a forest, with absent features averaged over the training rows of each node.

A leaf's share for feature i is `value * (o_i - z_i)` times the integral over t in 0..1 of the product, over the other
features j on its path, of `z_j * (1 - t) + o_j * t`. Here o says whether the row follows the path's splits on that
feature, and z is the share of training rows that do. The integrand is a polynomial, so a few Gauss points give it
exactly, and one pass down and up a tree serves all its leaves. Each *lane* is one row at one Gauss point.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from decision.circuit.forest import LEAF, PackedForest, Tree
from decision.circuit.graph import Graph
from decision.circuit.kernel import Bytes, Ints, Reals, column_of, fill_columns, goes_right, jit
from decision.circuit.program import Program, assemble

_LANES = 96
# What is kept for each depth of the path, as offsets into its part of the workspace.
_FOLLOWS, _INVERSE, _RATIO, _PRODUCT, _BELOW, _SLOT = (np.uint64(part * _LANES) for part in range(6))
_ENTER, _LEAF, _LEAVE = range(3)
_at = np.uint64


@dataclass(frozen=True)
class Shapley:
    operands: Program
    ints: Ints
    reals: Reals
    steps: Ints  # rows of: kind, depth, depth of the last split on the same feature, feature, test, is right child
    numbers: Reals  # rows of: z, leaf value
    points: Reals
    weights: Reals

    @classmethod
    def of(cls, trees: list[Tree], forest: PackedForest, features: int) -> "Shapley":
        steps: list[tuple[int, ...]] = []
        numbers: list[tuple[float, float]] = []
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
            np.array(numbers, np.float64).reshape(-1, 2),
            (points + 1) / 2,
            weights / 2,
        )

    def __call__(self, matrix: Reals) -> Reals:
        """One value for each cell of the feature matrix. A row's add up to its output less the mean output."""
        return _explain(
            self.operands.run(matrix), self.ints, self.reals, self.steps, self.numbers, self.points, self.weights
        )


def _add_steps(
    tree: Tree, forest: PackedForest, root: int, steps: list[tuple[int, ...]], numbers: list[tuple[float, float]]
) -> int:
    """Lists the walk round one tree, and returns the most features on any path."""

    def visit(node: int, packed: int, depth: int, last: dict[int, tuple[int, float]]) -> int:
        if tree.feature[node] == LEAF:
            return len(last)
        feature, test, widest = tree.feature[node], int(forest.nodes[packed]), 0
        before, share = last.get(feature, (0, 1.0))
        children = tree.left[node], tree.right[node]
        covers = [max(tree.cover[child], 1e-9) for child in children]
        for side, child in enumerate(children):
            edge, z = (depth + 1, before, feature, test, side), share * covers[side] / sum(covers)
            is_leaf = tree.feature[child] == LEAF
            steps.append((_LEAF if is_leaf else _ENTER, *edge))
            numbers.append((z, tree.value[child]))
            widest = max(widest, visit(child, (test >> 32) + side, depth + 1, last | {feature: (depth + 1, z)}))
            if not is_leaf:
                steps.append((_LEAVE, *edge))
                numbers.append((z, 0.0))
        return widest

    return visit(0, root, 0, {})


@jit()
def _pass(steps: Ints, numbers: Reals, columns: Bytes, t: Reals, work: Reals, totals: Reals, lanes: Any) -> None:
    for step in range(len(steps)):
        kind, test, right = steps[step, 0], steps[step, 4], steps[step, 5] == 1
        here, before, total = _at(steps[step, 1]) * _SLOT, _at(steps[step, 2]) * _SLOT, _at(steps[step, 3] * _LANES)
        above, source, z, value = here - _SLOT, column_of(test) * _at(_LANES), numbers[step, 0], numbers[step, 1]
        if kind == _LEAVE:
            for i in range(lanes):
                totals[total + i] += work[here + _BELOW + i] * (work[here + _RATIO + i] - work[before + _RATIO + i])
            for i in range(lanes):
                work[above + _BELOW + i] += work[here + _BELOW + i]
        elif kind == _LEAF:
            for i in range(lanes):
                o = work[before + _FOLLOWS + i] * (goes_right(test, columns[source + i]) == right)
                rest = value * work[above + _PRODUCT + i] * work[before + _INVERSE + i]
                below = rest * (z + (o - z) * t[i])
                totals[total + i] += rest * (o - z) - below * work[before + _RATIO + i]
                work[above + _BELOW + i] += below
        else:
            for i in range(lanes):
                o = work[before + _FOLLOWS + i] * (goes_right(test, columns[source + i]) == right)
                factor = z + (o - z) * t[i]
                product, inverse = work[above + _PRODUCT + i] * work[before + _INVERSE + i] * factor, 1.0 / factor
                work[here + _FOLLOWS + i], work[here + _INVERSE + i] = o, inverse
                work[here + _RATIO + i], work[here + _PRODUCT + i] = (o - z) * inverse, product
                work[here + _BELOW + i] = 0.0


@jit()
def _explain(
    operands: Reals, ints: Ints, reals: Reals, steps: Ints, numbers: Reals, points: Reals, weights: Reals
) -> Reals:
    (count, features), rows_at_once = operands.shape, _LANES // len(points)
    values = np.zeros((count, features))
    work = np.ones((steps[:, 1].max() + 1 if len(steps) else 1) * np.int64(_SLOT))
    work[np.int64(_RATIO) : np.int64(_PRODUCT)] = 0.0
    t = points[np.arange(_LANES) % len(points)]
    for first in range(0, count, rows_at_once):
        lanes = min(rows_at_once, count - first) * len(points)
        registers, totals = np.zeros(features * _LANES), np.zeros(features * _LANES)
        for lane in range(lanes):
            registers[lane::_LANES] = operands[first + lane // len(points)]
        columns = fill_columns(registers, _LANES, 0, ints, reals, features, _at(_LANES), _at(_LANES))
        # Whole vectors are quicker than a few lanes left over.
        _pass(steps, numbers, columns, t, work, totals, _at(lanes if lanes < 5 else (lanes + 7) // 8 * 8))
        for lane in range(lanes):
            values[first + lane // len(points)] += weights[lane % len(points)] * totals[lane::_LANES]
    return values

"""Tables of circuit nodes, indexed by the states of diagram nodes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from decision.circuit.graph import Ref

MOST_CELLS = 65_536  # in one table
MOST_WORK = 600_000  # cells over all tables


class DiagramTooLargeError(Exception):
    def __init__(self, nodes: Iterable[str], cells: int) -> None:
        super().__init__(f"{cells:,} combinations of {', '.join(nodes)}")


@dataclass(frozen=True, eq=False)
class Factor:
    """A table of circuit nodes. It has an axis, in sorted order, only for the nodes that it really varies with."""

    nodes: tuple[str, ...]
    cells: NDArray[np.int64]

    @classmethod
    def of(cls, ref: Ref) -> "Factor":
        return cls((), np.array(ref))

    @classmethod
    def trimmed(cls, nodes: Sequence[str], cells: NDArray[np.int64]) -> "Factor":
        kept = list(nodes)
        for axis in reversed(range(len(nodes))):
            first = cells.take([0], axis)
            # On tables this small, comparing bytes is several times as fast as comparing arrays.
            if cells.tobytes() == first.repeat(cells.shape[axis], axis).tobytes():
                cells = first.squeeze(axis)
                del kept[axis]
        return cls(tuple(kept), cells)

    @property
    def ref(self) -> Ref:
        return int(self.cells.item())

    def at(self, node: str, state: int) -> "Factor":
        if node not in self.nodes:
            return self
        axis = self.nodes.index(node)
        return Factor.trimmed(self.nodes[:axis] + self.nodes[axis + 1 :], np.asarray(self.cells.take(state, axis)))


class Algebra:
    """Combines factors cell by cell, and raises DiagramTooLargeError before the tables grow too large."""

    def __init__(self, sizes: Mapping[str, int], budget: float = MOST_WORK) -> None:
        self.sizes = sizes
        self._budget = budget

    def cells(self, nodes: Iterable[str]) -> int:
        return math.prod(self.sizes[node] for node in nodes)

    def map(self, function: Callable[..., Ref], *factors: Factor) -> Factor:
        nodes = self._join(factors)
        if not nodes:
            return Factor.of(function(*(factor.ref for factor in factors)))
        shape = [self.sizes[node] for node in nodes]
        size = math.prod(shape)
        columns = [
            self._spread(factor, nodes).ravel().tolist() if factor.nodes else [factor.ref] * size for factor in factors
        ]
        rows = list(zip(*columns, strict=True))
        # A graph gives equal operands the same node, so a repeated row need not be worked out again. The others keep their
        # order, because the order in which nodes are made decides the last bits of a result.
        refs = {row: function(*row) for row in dict.fromkeys(rows)}
        return Factor.trimmed(nodes, np.array(list(map(refs.__getitem__, rows))).reshape(shape))

    def stack(self, node: str, branches: Sequence[Factor]) -> Factor:
        """The factor that equals `branches[i]` where the node is in state i."""
        branches = [branch.at(node, state) for state, branch in enumerate(branches)]
        nodes = self._join(branches, node)
        others = [other for other in nodes if other != node]
        cells = np.stack([self._spread(branch, others) for branch in branches], nodes.index(node))
        return Factor.trimmed(nodes, cells)

    def unstack(self, node: str, factor: Factor) -> list[Factor]:
        return [factor.at(node, state) for state in range(self.sizes[node])]

    def _join(self, factors: Sequence[Factor], *extra: str) -> list[str]:
        nodes = sorted({*extra, *(node for factor in factors for node in factor.nodes)})
        cells = self.cells(nodes)
        self._budget -= cells
        if cells > MOST_CELLS or self._budget < 0:
            raise DiagramTooLargeError(nodes, cells)
        return nodes

    def _spread(self, factor: Factor, nodes: Sequence[str]) -> NDArray[np.int64]:
        if len(factor.nodes) == len(nodes):
            return factor.cells
        spread = np.empty([self.sizes[node] for node in nodes], np.int64)
        spread[...] = factor.cells.reshape([self.sizes[node] if node in factor.nodes else 1 for node in nodes])
        return spread

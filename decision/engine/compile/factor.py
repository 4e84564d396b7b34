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
            if (cells == cells.take([0], axis)).all():
                cells = np.asarray(cells.take(0, axis))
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
        columns = [self._spread(factor, nodes).ravel().tolist() for factor in factors]
        cells = np.array(list(map(function, *columns)))
        return Factor.trimmed(nodes, cells.reshape([self.sizes[node] for node in nodes]))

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
        shape = [self.sizes[node] if node in factor.nodes else 1 for node in nodes]
        return np.broadcast_to(factor.cells.reshape(shape), [self.sizes[node] for node in nodes])

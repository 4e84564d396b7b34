"""Decision trees as plain data, and their packed form for the kernel.

The kernel first turns a row into one-byte *columns*, and every split is then the same test on one
of them: go right if `((byte + shift) & mask) > bound`.

- A number's column holds its rank among up to 254 of the forest's thresholds, or 255 if it is
  missing. A shift of 1 wraps 255 round to 0, which sends missing values left.
- A category's column holds one bit for each of up to eight splits, picked out by the mask.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from decision.circuit.kernel import MISSING_BIN, Ints, Reals
from decision.errors import ModelError

LEAF = -1
_EDGES_PER_COLUMN = MISSING_BIN - 1
_MOST_COLUMNS = 0x7FFF


class Tree(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Each list has one entry for each node. The root is first, and children follow their parent."""

    feature: list[int]  # LEAF for a leaf
    value: list[float]  # a leaf's output, or a split's threshold: at or below it goes left
    left: list[int]
    right: list[int]
    missing_left: list[bool]
    cover: list[float]  # the weight of the training rows that reached the node
    # For each split on a category, the levels that go left. The index after the last level is "unseen".
    levels_left: dict[int, list[int]] = {}

    def __post_init__(self) -> None:
        lists = (self.value, self.left, self.right, self.missing_left, self.cover)
        if not self.feature or any(len(each) != len(self.feature) for each in lists):
            raise ValueError("a tree's lists must have one entry for each node")
        links = [(node, side[node]) for node in self.splits() for side in (self.left, self.right)]
        children = sorted(child for node, child in links if child > node)
        if len(children) != len(links) or children != list(range(1, len(self.feature))):
            raise ValueError("each node except the root must have exactly one parent, which is listed before it")

    def splits(self) -> Iterator[int]:
        return (node for node, feature in enumerate(self.feature) if feature != LEAF)


@dataclass(frozen=True, eq=False)
class PackedForest:
    """A forest that takes one operand a feature: its rank among `edges`, or its level's index."""

    edges: dict[int, list[float]]
    columns: Ints  # rows of: feature, first rank or start in `level_bits`, level count or -1
    level_bits: Reals
    trees: Ints  # rows of: root, depth, start in `splits`, split count
    splits: Ints  # each tree's splits, counted from its root
    nodes: Ints  # bound, mask, shift, column and left child. The right child is the next node
    values: Reals

    def place(self, ints_at: int, reals_at: int) -> tuple[Ints, Reals]:
        """The words for the kernel's two pools, with offsets that hold at the given places."""
        columns_at, trees_at, splits_at, nodes_at = np.cumsum(
            [ints_at + 6, self.columns.size, self.trees.size, self.splits.size]
        )
        columns = self.columns.copy()
        columns[columns[:, 2] >= 0, 1] += reals_at + len(self.values)
        nodes_fit_a_byte = 2 * self.trees[:, 3].max(initial=0) + 1 <= 256
        header = [len(columns), columns_at, len(self.trees), trees_at, reals_at - nodes_at, nodes_fit_a_byte]
        trees = self.trees + np.array([nodes_at, 0, splits_at, 0])
        ints: list[Ints] = [
            np.array(header),
            columns.ravel(),
            trees.ravel(),
            self.splits,
            self.nodes + (nodes_at << 32),
        ]
        return np.concatenate(ints), np.concatenate([self.values, self.level_bits])


def pack_forest(trees: Sequence[Tree], level_counts: Sequence[int]) -> PackedForest:
    tests = _Tests(trees, level_counts)
    nodes: list[int] = []
    values: list[float] = []
    splits: list[int] = []
    table = []
    for tree in trees:
        root = len(nodes)
        first_split = len(splits)
        queue = [(0, 0)]
        for place, (node, depth) in enumerate(queue):  # breadth first, so that siblings are neighbours
            values.append(tree.value[node])
            if tree.feature[node] == LEAF:
                nodes.append((root + place) << 32)
            else:
                nodes.append((root + len(queue)) << 32 | tests.of(tree, node))
                splits.append(place)
                queue += [(tree.left[node], depth + 1), (tree.right[node], depth + 1)]
        table.append((root, queue[-1][1], first_split, len(splits) - first_split))
    return PackedForest(
        edges=tests.edges,
        columns=np.array(tests.columns, np.int64).reshape(-1, 3),
        level_bits=np.array(tests.level_bits, np.float64),
        trees=np.array(table, np.int64).reshape(-1, 4),
        splits=np.array(splits, np.int64),
        nodes=np.array(nodes, np.int64),
        values=np.array(values, np.float64),
    )


def _question(tree: Tree, node: int) -> tuple[float | frozenset[int], bool]:
    levels = tree.levels_left.get(node)
    return tree.value[node] if levels is None else frozenset(levels), tree.missing_left[node]


class _Tests:
    """Lays out the columns, and gives each distinct split its test."""

    def __init__(self, trees: Sequence[Tree], level_counts: Sequence[int]) -> None:
        self.edges: dict[int, list[float]] = {}
        self.columns: list[tuple[int, int, int]] = []
        self.level_bits: list[int] = []
        self._tests: dict[tuple[int, float | frozenset[int], bool], int] = {}
        thresholds: dict[int, set[float]] = defaultdict(set)
        level_sets: dict[int, dict[tuple[frozenset[int], bool], None]] = defaultdict(dict)
        for tree in trees:
            for node in tree.splits():
                asked, missing_left = _question(tree, node)
                if isinstance(asked, frozenset):
                    level_sets[tree.feature[node]][asked, missing_left] = None
                else:
                    thresholds[tree.feature[node]].add(asked)
        for feature, edges in thresholds.items():
            self._add_number(feature, sorted(edges))
        for feature, sets in level_sets.items():
            self._add_category(feature, list(sets), level_counts[feature])
        if len(self.columns) > _MOST_COLUMNS:
            raise ModelError("the trees have too many distinct splits; fit fewer or shallower trees")

    def of(self, tree: Tree, node: int) -> int:
        return self._tests[(tree.feature[node], *_question(tree, node))]

    def _add_number(self, feature: int, edges: list[float]) -> None:
        self.edges[feature] = edges
        for rank, edge in enumerate(edges):
            bound = rank % _EDGES_PER_COLUMN
            if bound == 0:
                self.columns.append((feature, rank, -1))
            test = (len(self.columns) - 1) << 17 | 0xFF << 8 | bound
            self._tests[feature, edge, False] = test
            self._tests[feature, edge, True] = test + (1 << 16) + 1

    def _add_category(self, feature: int, sets: list[tuple[frozenset[int], bool]], levels: int) -> None:
        for first in range(0, len(sets), 8):
            goes_right = np.full(levels + 2, 0xFF)  # the levels, then unseen, then missing
            for bit, (left, missing_left) in enumerate(sets[first : first + 8]):
                goes_right[[*left, levels + 1] if missing_left else list(left)] &= ~(1 << bit)
                self._tests[feature, left, missing_left] = len(self.columns) << 17 | 1 << (8 + bit)
            self.columns.append((feature, len(self.level_bits), levels))
            self.level_bits += goes_right.tolist()

"""Builds circuits. Equal subexpressions are stored once, and what is constant is worked out at once."""

import math
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from decision.circuit.forest import PackedForest
from decision.circuit.kernel import TOLERANCE, Op, arithmetic

Ref = int
ZERO, ONE, UNKNOWN = range(3)  # the first three nodes of every graph
FALSE = ZERO
TRUE = ONE
_COMMUTATIVE = frozenset({Op.ADD, Op.MULTIPLY, Op.MIN, Op.MAX, Op.AND, Op.OR})
_TOLERATES_UNKNOWN = frozenset({Op.WEIGH, Op.SHARE, Op.AND, Op.OR, Op.IF, Op.PICK, Op.MISSING})


class Node(NamedTuple):
    op: Op
    operands: tuple[Ref, ...]
    data: Any = None


class Graph:
    """A growing circuit. A node's operands always come before it."""

    def __init__(self, words: dict[str, int] | None = None) -> None:
        self.nodes: list[Node] = []
        self.words = {} if words is None else words  # the code of each text; graphs may share them
        self.steps: dict[Ref, Ref] = {}  # for a node that follows the clock in steps, the time of its next
        self._refs: dict[Node, Ref] = {}
        self._applied: dict[tuple[Op, tuple[Ref, ...]], Ref] = {}
        self._constants: dict[Ref, float] = {}
        self._scratch = np.zeros(4)
        for value in (0.0, 1.0, math.nan):
            self.constant(value)

    def constant(self, value: float) -> Ref:
        number = float(value) + 0.0 if math.isfinite(value) else math.nan
        ref = self._node(Op.CONSTANT, (), number)
        self._constants[ref] = number
        return ref

    def value_of(self, ref: Ref) -> float | None:
        """The node's value if it is the same for every row."""
        return self._constants.get(ref)

    def code(self, word: str) -> int:
        return self.words.setdefault(word, len(self.words))

    def word(self, word: str) -> Ref:
        return self.constant(self.code(word))

    def input(self, column: int) -> Ref:
        return self._node(Op.INPUT, (), column)

    def apply(self, op: Op, *operands: Ref) -> Ref:
        # Elimination asks for the same operations many times over, and simplifying them is most of its work.
        ref = self._applied.get((op, operands))
        if ref is None:
            ref = self._applied[op, operands] = self._simplified(op, operands)
        return ref

    def _simplified(self, op: Op, operands: tuple[Ref, ...]) -> Ref:
        if op in _COMMUTATIVE and operands[0] > operands[1]:
            operands = operands[::-1]
        simpler = _simplify(op, *operands)
        if simpler is not None:
            return simpler
        if all(operand in self._constants for operand in operands):
            self._scratch[1 : 1 + len(operands)] = [self._constants[operand] for operand in operands]
            arithmetic(op.value, self._scratch, 0, 1, 2, 3, 1)
            return self.constant(self._scratch[0])
        return self._node(op, operands)

    def rank(self, number: Ref, edges: Sequence[float]) -> Ref:
        """How many of the sorted edges lie below the number."""
        if not edges:
            return self.pick(self.missing(number), UNKNOWN, ZERO)
        return self._node(Op.RANK, (number,), tuple(edges))

    def lookup(self, index: Ref, entries: Sequence[float], other: float, unknown: float) -> Ref:
        table = (*entries, other, unknown)
        known = self.value_of(index)
        if known is not None:
            return self.constant(unknown if index == UNKNOWN else table[min(int(known), len(entries))])
        return self._node(Op.LOOKUP, (index,), table)

    def translate(self, word: Ref, numbers: Mapping[str, float], other: float) -> Ref:
        """The number that belongs to a word."""
        by_code = {self.code(text): number for text, number in numbers.items()}
        entries = [by_code.get(code, other) for code in range(max(by_code, default=-1) + 1)]
        return self.lookup(word, entries, other, math.nan)

    def forest(self, forest: PackedForest, features: Sequence[Ref]) -> Ref:
        used = set(forest.columns[:, 0].tolist())
        operands = [ref if feature in used else ZERO for feature, ref in enumerate(features)]
        for feature, edges in forest.edges.items():
            operands[feature] = self.rank(features[feature], edges)
        return self._node(Op.FOREST, tuple(operands), forest)

    def external(self, source: Hashable, features: Sequence[Ref]) -> Ref:
        """A score that `source` works out from a matrix of features, outside the kernel."""
        return self._node(Op.EXTERNAL, tuple(features), source)

    def add(self, *terms: Ref) -> Ref:
        return self.fold(Op.ADD, terms, ZERO)

    def subtract(self, a: Ref, b: Ref) -> Ref:
        return self.apply(Op.SUBTRACT, a, b)

    def multiply(self, *factors: Ref) -> Ref:
        return self.fold(Op.MULTIPLY, factors, ONE)

    def divide(self, a: Ref, b: Ref) -> Ref:
        return self.apply(Op.DIVIDE, a, b)

    def all(self, conditions: Iterable[Ref]) -> Ref:
        return self.fold(Op.AND, conditions, TRUE)

    def any(self, conditions: Iterable[Ref]) -> Ref:
        return self.fold(Op.OR, conditions, FALSE)

    def negate(self, condition: Ref) -> Ref:
        return self.subtract(ONE, condition)

    def missing(self, value: Ref) -> Ref:
        return self.apply(Op.MISSING, value)

    def branch(self, condition: Ref, if_true: Ref, if_false: Ref) -> Ref:
        """Chooses between two values. The result is unknown where the condition is unknown."""
        return self.apply(Op.IF, condition, if_true, if_false)

    def first(self, conditions: Sequence[Ref], values: Sequence[Ref]) -> Ref:
        """The value of the first condition that is true, or else the last value."""
        result = values[-1]
        for condition, value in reversed(list(zip(conditions, values[:-1], strict=False))):
            result = self.pick(condition, value, result)
        return result

    def pick(self, condition: Ref, if_true: Ref, otherwise: Ref) -> Ref:
        """Chooses between two values, and takes `otherwise` where the condition is unknown."""
        return self.apply(Op.PICK, condition, if_true, otherwise)

    def coalesce(self, value: Ref, otherwise: Ref) -> Ref:
        return self.pick(self.missing(value), otherwise, value)

    def less(self, a: Ref, b: Ref, tolerance: float = TOLERANCE) -> Ref:
        return self.apply(Op.LESS, a, b, self.constant(tolerance))

    def equal(self, a: Ref, b: Ref, tolerance: float = TOLERANCE) -> Ref:
        return self.apply(Op.EQUAL, a, b, self.constant(tolerance))

    def abs(self, value: Ref) -> Ref:
        return self.apply(Op.MAX, value, self.subtract(ZERO, value))

    def clip(self, value: Ref, low: Ref, high: Ref) -> Ref:
        return self.apply(Op.MIN, self.apply(Op.MAX, value, low), high)

    def logistic(self, log_odds: Ref) -> Ref:
        exponent = self.apply(Op.MIN, self.subtract(ZERO, log_odds), self.constant(700))  # short of overflow
        return self.divide(ONE, self.add(ONE, self.apply(Op.EXP, exponent)))

    def fold(self, op: Op, operands: Iterable[Ref], start: Ref) -> Ref:
        return reduce(lambda a, b: self.apply(op, a, b), operands, start)

    def needed_for(self, outputs: Iterable[Ref], given: Container[Ref] = ()) -> list[Ref]:
        """The nodes that the outputs depend on, in an order in which they can be run."""
        needed = set(outputs)
        pending = list(needed)
        while pending:
            ref = pending.pop()
            fresh = set(() if ref in given else self.nodes[ref].operands) - needed
            needed |= fresh
            pending += fresh
        return sorted(needed)

    def _node(self, op: Op, operands: tuple[Ref, ...], data: Hashable = None) -> Ref:
        node = Node(op, operands, data)
        ref = self._refs.setdefault(node, len(self.nodes))
        if ref == len(self.nodes):
            self.nodes.append(node)
        return ref


def _simplify(op: Op, a: Ref, b: Ref = -1, c: Ref = -1) -> Ref | None:
    """Identities that also hold for unknown values. Commutative operands arrive sorted."""
    if UNKNOWN in (a, b) and op not in _TOLERATES_UNKNOWN:
        return UNKNOWN
    match op:
        case Op.ADD if a == ZERO:
            return b
        case Op.SUBTRACT if b == ZERO:
            return a
        case Op.MULTIPLY if a == ONE:
            return b
        case Op.DIVIDE | Op.SHARE if b == ONE:
            return a
        case Op.WEIGH if ZERO in (a, b):  # a weight is a probability, and never unknown
            return ZERO
        case Op.WEIGH if ONE in (a, b):
            return b if a == ONE else a
        case Op.SHARE if a == ZERO:
            return ZERO
        case Op.AND | Op.OR if a in (FALSE, TRUE) or a == b:
            return b if (a == TRUE) == (op == Op.AND) else a
        case Op.IF | Op.PICK if a in (FALSE, TRUE):
            return b if a == TRUE else c
        case Op.IF if a == UNKNOWN:
            return UNKNOWN
        case Op.PICK if a == UNKNOWN or b == c:
            return c
    return None

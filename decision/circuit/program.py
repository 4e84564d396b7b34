"""Turns the part of a graph that some outputs need into instructions for the kernel."""

import os
from array import array
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Literal

import numpy as np

from decision.circuit import kernel
from decision.circuit.forest import PackedForest
from decision.circuit.graph import FALSE, Graph, Node, Ref
from decision.circuit.kernel import Ints, Op, Reals

_ROWS_PER_TASK = 16 * kernel.BLOCK


# Scores features for a source. The last argument says which row of the inputs each row of features is for.
Ask = Callable[[Any, Reals, Ints], Reals]


def ask_directly(source: Any, features: Reals, rows: Ints) -> Reals:
    return np.asarray(source(features))


@dataclass(frozen=True)
class _Call:
    """One call to an outside source. `features` outputs whether to skip the row, then each question's features."""

    source: Hashable
    features: "Program"
    questions: int

    def answers(self, inputs: Reals, ask: Ask) -> Reals:
        outputs = self.features.run(inputs)
        answers = np.full((len(inputs), self.questions), np.nan)
        if len(rows := np.flatnonzero(outputs[:, 0] != 1)):
            features = outputs[rows, 1:].reshape(len(rows) * self.questions, -1)
            answers[rows] = ask(self.source, features, rows.repeat(self.questions)).reshape(len(rows), -1)
        return answers


@dataclass(frozen=True)
class Program:
    code: Ints  # rows of: op, result register, a, b, c
    ints: Ints
    reals: Reals
    registers: int
    width: int
    calls: tuple[_Call, ...] = ()

    def run(
        self, inputs: Reals, order: Literal["C", "F"] = "C", threads: int | None = 1, ask: Ask = ask_directly
    ) -> Reals:
        """One row of outputs for each row of inputs. `threads=None` uses every core."""
        for call in self.calls:
            inputs = np.hstack([inputs, call.answers(inputs, ask)])
        outputs = np.empty((len(inputs), self.width), order=order)
        if threads == 1 or len(inputs) <= _ROWS_PER_TASK:
            kernel.run(self.code, self.ints, self.reals, self.registers, inputs, outputs)
            return outputs

        def run_from(first: int) -> None:
            rows = slice(first, first + _ROWS_PER_TASK)
            kernel.run(self.code, self.ints, self.reals, self.registers, inputs[rows], outputs[rows])

        with ThreadPoolExecutor(threads or os.cpu_count()) as pool:
            list(pool.map(run_from, range(0, len(inputs), _ROWS_PER_TASK)))
        return outputs


def assemble(
    graph: Graph, outputs: Sequence[Ref], inputs: int, skip: Ref = FALSE, given: Mapping[Ref, int] | None = None
) -> Program:
    """Rows have `inputs` columns. Where `skip` is true, nothing outside is asked and its scores are unknown.

    A node in `given` is read from that column and not worked out.
    """
    given = dict(given or {})
    pending = [
        ref for ref in graph.needed_for(outputs, given) if graph.nodes[ref].op == Op.EXTERNAL and ref not in given
    ]
    calls = []
    while pending:
        source = graph.nodes[pending[0]].data
        waiting = set(pending)
        ready = [
            ref
            for ref in pending
            if graph.nodes[ref].data == source
            and waiting.isdisjoint(graph.needed_for(graph.nodes[ref].operands, given))
        ]
        features = [operand for ref in ready for operand in graph.nodes[ref].operands]
        calls.append(_Call(source, _emit(graph, [skip, *features], given), len(ready)))
        given |= {ref: inputs + index for index, ref in enumerate(ready)}
        inputs += len(ready)
        pending = [ref for ref in pending if ref not in given]
    return replace(_emit(graph, outputs, given), calls=tuple(calls))


def _emit(graph: Graph, outputs: Sequence[Ref], given: Mapping[Ref, int]) -> Program:
    order = {
        ref: Node(Op.INPUT, (), given[ref]) if ref in given else graph.nodes[ref]
        for ref in graph.needed_for(outputs, given)
    }
    last_use = {operand: ref for ref, node in order.items() for operand in node.operands}
    columns: dict[Ref, list[int]] = {}
    for column, ref in enumerate(outputs):
        columns.setdefault(ref, []).append(column)

    pools = _Pools()
    code: list[tuple[int, ...]] = []
    register: dict[Ref, int] = {}
    free: list[int] = []  # reusing registers keeps a block of rows in the cache
    fresh = count()
    for ref, (op, operands, data) in order.items():
        result = register[ref] = free.pop() if free else next(fresh)
        sources = [register[operand] for operand in operands]
        # An unused operand repeats the first: were it the result, the loop would not vectorise.
        a, b, c = (*sources, *(sources[:1] or [0]) * 3)[:3]
        match op:
            case Op.CONSTANT:
                b = pools.add_reals((data,))
            case Op.INPUT:
                b = data
            case Op.RANK:
                b = pools.add_reals(data)
                c = len(data)
            case Op.LOOKUP:
                b = pools.add_reals(data)
                c = len(data) - 2
            case Op.FOREST:
                a = pools.add_ints(sources)
                b = pools.add_forest(data)
        code.append((op, result, a, b, c))
        code += [(Op.OUTPUT, 0, result, column, 0) for column in columns.get(ref, ())]
        free += [register[done] for done in {ref, *operands} if last_use.get(done, ref) == ref]
    return Program(np.array(code, np.int64).reshape(-1, 5), *pools.arrays(), next(fresh), len(outputs))


class _Pools:
    """The tables that instructions point into. A table used twice is stored once."""

    def __init__(self) -> None:
        self._ints = array("q")
        self._reals = array("d")
        self._placed: dict[tuple[float, ...] | PackedForest, int] = {}

    def add_ints(self, values: Collection[int]) -> int:
        self._ints.extend(values)
        return len(self._ints) - len(values)

    def add_reals(self, values: tuple[float, ...]) -> int:
        if values not in self._placed:
            self._placed[values] = len(self._reals)
            self._reals.extend(values)
        return self._placed[values]

    def add_forest(self, forest: PackedForest) -> int:
        if forest not in self._placed:
            ints, reals = forest.place(len(self._ints), len(self._reals))
            self._placed[forest] = self.add_ints(array("q", ints.astype(np.int64).tobytes()))
            self._reals.frombytes(reals.tobytes())
        return self._placed[forest]

    def arrays(self) -> tuple[Ints, Reals]:
        return np.array(self._ints, np.int64), np.array(self._reals, np.float64)

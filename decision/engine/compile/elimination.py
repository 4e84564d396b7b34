"""Variable elimination on symbols.

Nodes go in the reverse of the order in which they become known: chance nodes are averaged out and
decisions are maximised out. What is left is a circuit for the value of each option of the decision
that is due. Checks are carried as utilities that are 0 where all is well and unknown where it is
not, so a fault counts exactly when it is reached with positive probability.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal, NamedTuple

from decision.circuit.graph import FALSE, ONE, TRUE, UNKNOWN, ZERO, Graph, Ref
from decision.circuit.kernel import Op
from decision.engine.compile.factor import Factor
from decision.engine.compile.lowering import Lowering, size_errors_at
from decision.engine.compile.permissions import Permissions, permissions, permissions_if_open
from decision.policy.checker import SUM_TOLERANCE
from decision.policy.definition import Chance, Choice


class Summand(NamedTuple):
    """A summand of the expected value: a utility, or a check on the named node. Limits' amounts are carried too."""

    kind: Literal["utility", "limit", "probability", "when", "dead end", "range", "sum"]
    name: str

    @property
    def strict(self) -> bool:
        """Whether it counts under a forbidden option too, as an invalid probability does."""
        return self.kind in ("range", "sum")


@dataclass(frozen=True)
class Solution:
    summands: dict[Summand, list[Ref]]  # one value for each option
    evidence: Ref  # the probability of what was observed
    best_if_open: dict[str, Factor]  # see `permissions`


@dataclass(frozen=True, eq=False)
class _Probability:
    factor: Factor
    heads: frozenset[str]  # it sums to 1 over these, unless it holds an observation
    observed: bool


def best_option(graph: Graph, values: Sequence[Ref], usable: Sequence[Ref]) -> list[Ref]:
    """Conditions for `Graph.first`: an option that cannot be valued, or else those that tie for the best."""
    lowest = graph.constant(-sys.float_info.max)
    best = graph.fold(Op.MAX, map(graph.pick, usable, values, [lowest] * len(values)), lowest)
    good = [graph.any([graph.missing(value), graph.equal(value, best)]) for value in values]
    return [graph.all(pair) for pair in zip(usable, good, strict=True)]


def solve(lowering: Lowering, itemised: bool) -> Solution:
    """Unless itemised, all summands but the limits are merged into two: a strict one and the rest."""
    best_if_open: dict[str, Factor] = {}
    if any(rule.opens is not None for choice in lowering.definition.choices for rule in choice.rules):
        best_if_open = _Elimination(lowering, False, partial(permissions_if_open, lowering)).best_options()
    elimination = _Elimination(lowering, itemised, partial(permissions, lowering, best_if_open=best_if_open))
    return Solution(*elimination.solve(), best_if_open)


class _Elimination:
    def __init__(self, lowering: Lowering, itemised: bool, rules_of: Callable[[Choice], Permissions]) -> None:
        self._lowering = lowering
        self._itemised = itemised
        self._rules_of = rules_of
        self._contenders: dict[str, tuple[list[Factor], list[Factor]]] = {}  # by decision: values, and which are usable
        self._graph = lowering.graph
        self._algebra = lowering.algebra
        self._map = lowering.map
        self._definition = lowering.definition
        self._probabilities: list[_Probability] = []
        self._utilities: dict[tuple[Summand, tuple[str, ...]], Factor] = {}

    def best_options(self) -> dict[str, Factor]:
        """For the decision that is due and each later one, the index of the option that is taken."""
        graph = self._graph
        choice = self._definition.choices[self._lowering.due]
        summands, _ = self.solve()
        values = summands.get(Summand("utility", ""), [ZERO] * len(choice.options))
        self._contenders[choice.name] = list(map(Factor.of, values)), self._rules_of(choice).usable

        def index_of_best(*cells: Ref) -> Ref:
            count = len(cells) // 2
            indices = [*map(graph.constant, range(count)), UNKNOWN]
            return graph.first(best_option(graph, cells[:count], cells[count:]), indices)

        return {name: self._map(index_of_best, *values, *usable) for name, (values, usable) in self._contenders.items()}

    def solve(self) -> tuple[dict[Summand, list[Ref]], Ref]:
        """Each summand's value by option, and the probability of what was observed."""
        definition = self._definition
        due = self._lowering.due
        for chance in definition.chance.values():
            with size_errors_at(chance.name, chance.place):
                self._add_chance(chance)
        for name, utility in definition.utilities.items():
            with size_errors_at(name, definition.place / "utilities" / name):
                self._add(Summand("utility", name), self._lowering.factor(utility))
        for limit in definition.limits.values():
            with size_errors_at(limit.name, definition.place / "limits" / limit.name):
                self._add(
                    Summand("limit", limit.name), self._lowering.factor(limit.amounts[definition.choices[due].name])
                )

        learnt_at: dict[str, int] = {}
        for index, choice in reversed(list(enumerate(definition.choices))):
            learnt_at |= dict.fromkeys(choice.observes, index)
        open_nodes = [name for name in reversed(definition.chance) if name not in self._lowering.known]
        self._average_out([name for name in open_nodes if learnt_at.get(name, due) <= due])
        for index in range(len(definition.choices) - 1, due, -1):
            choice = definition.choices[index]
            with size_errors_at(choice.name, choice.place):
                self._maximise_out(choice)
            self._average_out([name for name in open_nodes if learnt_at.get(name) == index])

        choice = definition.choices[due]
        summands: dict[Summand, list[Ref]] = defaultdict(lambda: [ZERO] * len(choice.options))
        for (summand, _), factor in self._utilities.items():
            summands[summand] = [
                self._graph.add(ref, factor.at(choice.name, i).ref) for i, ref in enumerate(summands[summand])
            ]
        evidence = self._graph.multiply(*(each.factor.at(choice.name, 0).ref for each in self._probabilities))
        return dict(summands), evidence

    def _add(self, summand: Summand, factor: Factor) -> None:
        if not self._itemised and summand.kind != "limit":
            summand = Summand("range" if summand.strict else "utility", "")
        if factor.nodes or factor.ref != ZERO:
            same = self._utilities.pop((summand, factor.nodes), None)
            if same is None:
                self._utilities[summand, factor.nodes] = factor
            else:
                self._add(summand, self._map(self._graph.add, same, factor))

    def _add_check(self, summand: Summand, wrong: Factor) -> None:
        self._add(summand, self._map(lambda cell: self._graph.pick(cell, UNKNOWN, ZERO), wrong))

    def _add_chance(self, chance: Chance) -> None:
        graph = self._graph
        row = [self._lowering.factor(probability) for probability in chance.probabilities]

        def outside(*cells: Ref) -> Ref:
            return graph.any(side for cell in cells for side in (graph.less(cell, ZERO), graph.less(ONE, cell)))

        def off_one(*cells: Ref) -> Ref:
            return graph.less(graph.constant(SUM_TOLERANCE), graph.abs(graph.subtract(graph.add(*cells), ONE)), 0)

        faults = {
            Summand("probability", chance.name): self._map(lambda *cells: graph.missing(graph.add(*cells)), *row),
            Summand("range", chance.name): self._map(outside, *row),
            Summand("sum", chance.name): self._map(off_one, *row),
        }
        for summand, wrong in faults.items():
            self._add_check(summand, wrong)
        # A faulty row is reported by its check. A uniform row in its place keeps the fault from spreading.
        faulty = self._map(lambda *cells: graph.any(cells), *faults.values())
        even = graph.constant(1 / len(row))
        row = [self._map(lambda bad, p: graph.pick(bad, even, graph.clip(p, ZERO, ONE)), faulty, p) for p in row]
        observed = chance.name in self._lowering.known
        heads = frozenset(() if observed else [chance.name])
        self._probabilities.append(_Probability(self._lowering.by_state(chance.name, row), heads, observed))

    def _average_out(self, nodes: list[str]) -> None:
        """Averages out the nodes, always taking next the one that needs the smallest table."""
        while nodes:
            neighbours: dict[str, set[str]] = defaultdict(set)
            for factor in (*(each.factor for each in self._probabilities), *self._utilities.values()):
                for node in factor.nodes:
                    neighbours[node].update(factor.nodes)
            node = min(nodes, key=lambda each: self._algebra.cells(neighbours[each]))
            nodes.remove(node)
            with size_errors_at(node, self._definition.chance[node].place):
                self._average(node)

    def _average(self, node: str) -> None:
        graph = self._graph
        unstack = partial(self._algebra.unstack, node)
        involved = [each for each in self._probabilities if node in each.heads or node in each.factor.nodes]
        self._probabilities = [each for each in self._probabilities if each not in involved]
        weigh = partial(graph.apply, Op.WEIGH)
        given_rest = self._map(lambda *cells: graph.fold(Op.WEIGH, cells, ONE), *(each.factor for each in involved))
        heads = frozenset().union(*(each.heads for each in involved)) - {node}
        observed = any(each.observed for each in involved)
        if heads or observed:
            total = self._map(graph.add, *unstack(given_rest))
            self._probabilities.append(_Probability(total, heads, observed))
            given_rest = self._map(partial(graph.apply, Op.SHARE), given_rest, total)
        for summand, factor in self._take_utilities(node):
            self._add(summand, self._map(graph.add, *unstack(self._map(weigh, given_rest, factor))))

    def _maximise_out(self, choice: Choice) -> None:
        graph = self._graph
        unstack = partial(self._algebra.unstack, choice.name)
        when = self._lowering.when(choice)
        rules = self._rules_of(choice)
        self._add_check(Summand("when", choice.name), self._map(graph.missing, when))
        self._add_check(Summand("dead end", choice.name), self._map(graph.pick, when, rules.dead_end, Factor.of(FALSE)))
        skip = [self._map(lambda cell: graph.pick(cell, FALSE, TRUE), when)] if choice.when else []
        usable = [self._map(graph.pick, when, each, Factor.of(FALSE)) for each in rules.usable] + skip
        possible = [when] * len(choice.options) + skip

        # All that it influences is gone by now, so no probability really varies with it.
        self._probabilities = [
            _Probability(each.factor.at(choice.name, 0), each.heads, each.observed) for each in self._probabilities
        ]
        utilities = self._take_utilities(choice.name)
        total = self._map(
            graph.add, *(factor for summand, factor in utilities if not summand.strict and summand.kind != "limit")
        )
        totals = unstack(total)
        self._contenders[choice.name] = totals, usable
        states = len(usable)
        best = cache(partial(best_option, graph))

        def at_best(*cells: Ref) -> Ref:
            return graph.first(best(cells[:states], cells[states:-states]), cells[-states:])

        def at_any(*cells: Ref) -> Ref:
            return graph.add(*map(graph.pick, cells[:states], cells[states:], [ZERO] * states))

        for summand, factor in utilities:
            if summand.strict:
                self._add(summand, self._map(at_any, *possible, *unstack(factor)))
            else:
                self._add(summand, self._map(at_best, *totals, *usable, *unstack(factor)))

    def _take_utilities(self, node: str) -> list[tuple[Summand, Factor]]:
        keys = [key for key in self._utilities if node in key[1]]
        return [(key[0], self._utilities.pop(key)) for key in keys]

"""Fresh random diagrams, solved by pyAgrum and by enumeration."""

import json
from itertools import product

import numpy as np
import pyagrum
import pytest


class Diagram:
    def __init__(self, seed, zeros=False):
        rng = self.rng = np.random.default_rng(seed)
        self.order = [f"c{i}" for i in range(rng.integers(2, 7))]
        self.decisions = [f"d{i}" for i in range(rng.integers(1, 4))]
        for name, place in zip(
            self.decisions, sorted(rng.integers(0, len(self.order) + 1, len(self.decisions))), strict=True
        ):
            self.order.insert(place + int(name[1]), name)
        self.sizes = {name: int(rng.integers(2, 4)) for name in self.order}
        self.parents, self.tables, self.observes, seen = {}, {}, {}, set()
        for index, name in enumerate(self.order):
            earlier = self.order[:index]
            if name in self.decisions:
                self.observes[name] = [c for c in earlier if c[0] == "c" and c not in seen and rng.random() < 0.4]
                seen.update(self.observes[name])
                continue
            self.parents[name] = rng.permutation(earlier)[: rng.integers(0, 4)].tolist()
            table = rng.random([self.sizes[each] for each in (*self.parents[name], name)]) + 0.05
            if zeros:
                table *= (rng.random(table.shape) < 0.6) | (table == table.max(-1, keepdims=True))
            self.tables[name] = table / table.sum(-1, keepdims=True)
        self.utilities = [f"u{i}" for i in range(len(self.decisions) + 1)]
        for name, anchor in zip(self.utilities, [*self.decisions, self.order[-1]], strict=True):
            self.parents[name] = list({anchor: 0, **dict.fromkeys(rng.permutation(self.order)[:2].tolist())})
            self.tables[name] = rng.normal(0, 50, [self.sizes[each] for each in self.parents[name]])

    def spec(self):
        def nested(table, depth):
            if depth:
                return {f"s{state}": nested(row, depth - 1) for state, row in enumerate(table)}
            # Times an input that is 1, so that the work is done by the kernel and not at compile time.
            return [f"{cell!r} * one" for cell in table.tolist()] if table.ndim else f"{table.item()!r} * one"

        tables = {
            name: {"given": given, "table": nested(self.tables[name], len(given))}
            for name, given in self.parents.items()
        }
        states = {name: [f"s{state}" for state in range(size)] for name, size in self.sizes.items()}
        return {
            "inputs": {"one": {"type": "number"}},
            "chance": {name: tables[name] | {"states": states[name]} for name in self.order if name in tables},
            "decisions": {
                name: {
                    "observes": seen,
                    "options": {state: {"action": "no_action"} for state in states[name]},
                }
                for name, seen in self.observes.items()
            },
            "utilities": {name: tables[name] for name in self.utilities},
        }

    def best_by_pyagrum(self):
        diagram = pyagrum.InfluenceDiagram()
        for name in [*self.order, *self.utilities]:
            add = {"c": diagram.addChanceNode, "d": diagram.addDecisionNode, "u": diagram.addUtilityNode}[name[0]]
            add(pyagrum.LabelizedVariable(name, "", self.sizes.get(name, 1)))
        known = []
        for name in self.decisions:
            known += self.observes[name]
            for parent in known:
                diagram.addArc(parent, name)
            known.append(name)
        for name, parents in self.parents.items():
            for parent in reversed(parents):
                diagram.addArc(parent, name)
            (diagram.cpt if name[0] == "c" else diagram.utility)(name).fillWith(self.tables[name].ravel().tolist())
        inference = pyagrum.ShaferShenoyLIMIDInference(diagram)
        inference.makeInference()
        return inference.MEU()["mean"]

    def by_enumeration(self, known, banned):
        """The probability of `known`, and that times the best value. `banned[0]` has no s0 if `banned[1]` is s0."""
        sequence = [node for name in self.decisions for node in (*self.observes[name], name)]
        name = next((each for each in [*sequence, *self.order] if each not in known), None)
        if name is None:
            cells = {
                node: table[tuple(known[each] for each in (*self.parents[node], node) if each[0] != "u")]
                for node, table in self.tables.items()
            }
            probability = np.prod([cell for node, cell in cells.items() if node[0] == "c"])
            return np.array([probability, probability * sum(cells[node] for node in self.utilities)])
        branches = [self.by_enumeration(known | {name: state}, banned) for state in range(self.sizes[name])]
        if name[0] == "c":
            return sum(branches)
        return max(branches[int(name == banned[0] and known[banned[1]] == 0) :], key=lambda branch: branch[1])


def as_yaml(spec):
    return "\n".join(f"{section}: {json.dumps(content)}" for section, content in spec.items())


@pytest.mark.parametrize("seed", range(60))
def test_the_best_value_agrees_with_pyagrum(policy, seed):
    diagram = Diagram(seed)
    loaded, first = policy(as_yaml(diagram.spec())), diagram.observes["d0"]
    total = 0
    for states in product(*(range(diagram.sizes[name]) for name in first)):
        result = loaded.decide({"one": 1}, {name: f"s{state}" for name, state in zip(first, states, strict=True)})
        total += result.expected_value * result.numbers[3]
        for each in result.alternatives:
            assert sum(result.utilities[each.option].values()) == pytest.approx(each.expected_value, abs=1e-9)
    assert total == pytest.approx(diagram.best_by_pyagrum(), abs=1e-9)


@pytest.mark.parametrize("seed", range(100, 130))
def test_every_stage_agrees_with_enumeration_under_rules_and_impossible_states(policy, seed):
    diagram = Diagram(seed, zeros=True)
    spec, banned = diagram.spec(), (None, None)
    if len(diagram.decisions) > 1:
        banned = (diagram.decisions[-1], (diagram.observes[diagram.decisions[-1]] or ["d0"])[0])
        spec["rules"] = {"r": {"decision": banned[0], "when": f"{banned[1]} == 's0'", "forbid": ["s0"]}}
    loaded, known = policy(as_yaml(spec)), {}
    for name in diagram.decisions:
        for node in diagram.observes[name]:
            possible = [
                s for s in range(diagram.sizes[node]) if diagram.by_enumeration(known | {node: s}, banned)[0] > 0
            ]
            known[node] = diagram.rng.choice(possible)
        result = loaded.decide({"one": 1}, {node: f"s{state}" for node, state in known.items()})
        totals = [diagram.by_enumeration(known | {name: state}, banned) for state in range(diagram.sizes[name])]
        assert [each.expected_value for each in result.alternatives] == pytest.approx(
            [v / p for p, v in totals], abs=1e-9
        )
        probability, best = diagram.by_enumeration(known, banned)
        assert result.expected_value == pytest.approx(best / probability, abs=1e-9)
        known[name] = diagram.rng.integers(diagram.sizes[name])

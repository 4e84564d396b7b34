"""One scorecard of 12 characteristics and 30 rules, written both as a policy and for zen-engine."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import zen

import decision
from benchmarks.workload import CATEGORIES, LEVELS, NUMBERS

EDGES, CUTOFF = [-1.0, -0.4, 0.1, 0.7, 1.3], 0.03
_rng = np.random.default_rng(0)
POINTS = {name: _rng.integers(35, 65, len(EDGES) + 1).tolist() for name in NUMBERS[:12]}
# The two languages agree on these forms.
RULES = {
    f"r{index}": [
        f"{NUMBERS[index % 24]} > {2.2 + index / 100:.2f}",
        f'{NUMBERS[index % 24]} < -1.5 and {CATEGORIES[index % 4]} == "v{index % 8}"',
        f'{CATEGORIES[index % 4]} in ["v1", "v6"] and {NUMBERS[index % 24]} + {NUMBERS[(index + 5) % 24]} > 2.6',
    ][index % 3]
    for index in range(29)
} | {"cutoff": f"pd > {CUTOFF}"}


def as_policy(folder: Path) -> decision.Policy:
    bins = [f"({low}, {high}]" for low, high in pairwise(["-inf", *EDGES, "inf"])]
    rows = [(name, *each) for name, points in POINTS.items() for each in zip(bins, points, strict=True)]
    pl.DataFrame(rows, ["feature", "bin", "points"], orient="row").write_csv(folder / "points.csv")
    decision.import_model(folder / "points.csv").save(folder / "card.json")
    content = {
        "policy": "rulebook",
        "ranked_reasons": 0,
        "inputs": {name: {"type": "number"} for name in NUMBERS}
        | {name: {"type": "category", "values": LEVELS} for name in CATEGORIES},
        "models": {"pd": {"file": "card.json"}},
        "decisions": {"verdict": {"options": ["approve", "block"]}},
        "rules": {name: {"when": when, "forbid": ["approve"]} for name, when in RULES.items()},
    }
    (folder / "rulebook.yaml").write_text(json.dumps(content))
    return decision.load(folder / "rulebook.yaml")


def for_zen() -> dict:
    """Its three ways of writing this. Each is a function from an account to `pd` and the rules that were `hit`."""

    def points(name: str) -> str:
        return (
            "".join(f"({name} <= {edge} ? {each} : " for edge, each in zip(EDGES, POINTS[name], strict=False))
            + f"{POINTS[name][-1]}"
            + ")" * len(EDGES)
        )

    def expressions(**named: str) -> tuple[str, dict]:
        return "expressionNode", {
            "expressions": [{"id": key, "key": key, "value": value} for key, value in named.items()],
            "passThrough": len(named) == 1,
        }

    def graph(*nodes: tuple[str, dict]):
        listed = [("inputNode", {}), *nodes, ("outputNode", {})]
        content = {
            "nodes": [
                {"id": str(at), "name": str(at), "type": kind, "content": body}
                for at, (kind, body) in enumerate(listed)
            ],
            "edges": [{"id": f"e{at}", "sourceId": str(at), "targetId": str(at + 1)} for at in range(len(listed) - 1)],
        }
        evaluate = zen.ZenEngine().create_decision(zen.ZenDecisionContent(json.dumps(content))).evaluate
        return lambda account: evaluate(account)["result"]

    pd = f"1 / (1 + 50 * 2 ^ (({' + '.join(map(points, POINTS))} - 600) / 20))"
    hits = [f'({when} ? "{name}" : null)' for name, when in RULES.items()]
    hit = f"filter([{', '.join(hits)}], # != null)"
    table = {
        "hitPolicy": "collect",
        "inputs": [{"id": "when", "name": "when"}],
        "outputs": [{"id": "rule", "name": "rule", "field": "rule"}],
        "rules": [{"_id": name, "when": when, "rule": f'"{name}"'} for name, when in RULES.items()],
        "outputPath": "hit",
        "passThrough": True,
    }
    bare = zen.compile_expression(f"map([{pd}], {{pd: #, hit: {hit.replace('(pd >', '(# >')}}})[0]")
    return {
        "decision table": graph(expressions(pd=pd), ("decisionTableNode", table)),
        "expression node": graph(expressions(pd=pd, hit=hit.replace("(pd >", "($.pd >"))),
        "bare expression": bare.evaluate,
    }

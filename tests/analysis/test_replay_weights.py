"""A case with the sample weight N must count as N cases in every mean and share of a replay."""

from functools import partial

import pytest

from decision.analysis import valuation
from decision.analysis.portfolio import load_portfolio
from decision.analysis.replay import rerun
from decision.times import now

POLICY = """
inputs: {gain: {type: number}}
parameters: {cost: 0}
decisions: {offer: {options: {approve: {action: approve}, decline: {action: block}}}}
utilities: {u: gain - cost if offer == "approve" else 0}
outcomes:
  profit: {type: number, reward: true}
  stands_for: {type: number, weight: true}
"""
# The gain, the profit if it was reported, and the weight.
CASES = [(10, 12, 1), (30, 20, 6), (50, None, 4), (70, 90, 2), (-5, 0, 3), (-40, 0, 4)]


@pytest.fixture
def replayed(log, policy, tmp_path):
    def figures(name, cases, cost):
        logged = log(policy(POLICY), tmp_path / name)
        made = logged.decide([{"gain": gain} for gain, _, _ in cases])
        outcomes = [{"profit": profit, "stands_for": weight} for _, profit, weight in cases]
        logged.report(made, [{key: value for key, value in each.items() if value is not None} for each in outcomes])
        portfolio = load_portfolio(logged.journal, logged.name, now())
        chooser = partial(rerun, policy(POLICY.replace("cost: 0", f"cost: {cost}")))
        [section] = valuation.what_if(portfolio, chooser).sections
        switches, realised, _ = section.tables
        [swept] = valuation.sweep(portfolio, "cost", {cost: chooser}).sections[0].tables[0].rows
        found = {
            **section.metrics,
            **{each["figure"]: each["value"] for each in realised.rows},
            **{f"swept {key}": value for key, value in swept.items()},
            "switched": switches.rows[0].get("share"),
        }
        del found["mature cases"], found["effective sample size"]  # these describe the sample itself
        return {key: getattr(value, "value", value) for key, value in found.items()}

    return figures


def test_weighted_cases_give_the_figures_of_repeated_ones(replayed):
    weighted = replayed("weighted.db", CASES, cost=20)
    repeated = [(gain, profit, 1) for gain, profit, weight in CASES for _ in range(weight)]
    assert weighted == pytest.approx(replayed("repeated.db", repeated, cost=20))
    assert weighted["expected as logged"] == pytest.approx((10 + 6 * 30 + 4 * 50 + 2 * 70) / 20)
    assert weighted["swept expected"] == pytest.approx((6 * 10 + 4 * 30 + 2 * 50) / 20)
    assert weighted["swept volume"] == pytest.approx(12 / 20)
    assert weighted["switched"] == weighted["share it cannot judge"] == pytest.approx(1 / 20)

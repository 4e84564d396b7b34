import json
from contextlib import closing

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from decision.journal.journal import Journal
from decision.runtime.decider import Decider, Request
from decision.runtime.outcomes import Report, record_outcomes
from decision.times import DAY, now

POLICY = """
currency: <b>EUR</b>
inputs: {p: {type: number}}
chance: {bad: {probability: p}}
decisions:
  first: {options: [approve, review]}
  then: {when: first == "review", observes: [bad], options: [approve, block]}
utilities:
  gain: 0 if then == "block" else -100 if bad else 20
  cost: -30 if first == "review" else 0
outcomes:
  defaulted: {type: boolean, tests: p, after_days: 365}
  profit: {type: number, reward: true, after_days: 365}
"""


def test_a_backtest_judges_mature_cases_once_each(policy, cli, tmp_path):
    rng, store = np.random.default_rng(0), tmp_path / "j.db"
    p = rng.random(400) * 0.6
    bad, mature = rng.random(400) < p, np.arange(400) < 300
    profit = np.where(p > 0.3, np.where(bad, -30, -10), np.where(bad, -100, 20))
    with closing(Journal(store)) as journal:
        decider = Decider([policy(POLICY)], journal)
        made = decider.decide(
            [
                Request("test", {"p": each}, as_of=now() - DAY * (400 if old else 9))
                for each, old in zip(p.tolist(), mature, strict=True)
            ]
        )
        for index in np.flatnonzero(p > 0.3):
            (made[index],) = decider.decide(
                [
                    Request(
                        "test",
                        {},
                        {"bad": bool(bad[index])},
                        previous_decision_id=made[index].id,
                        as_of=made[index].as_of,
                    )
                ]
            )
        reports = [
            Report(each.id, {"defaulted": bad[i], "profit": profit[i]}) for i, each in enumerate(made) if i >= 10
        ]
        assert set(record_outcomes(decider, reports)) == {2}

    result = json.loads(cli("backtest", "test", "--store", store, "--json", "--output", tmp_path / "report.html"))
    judged, (scores,) = slice(10, 300), result["scores"]
    assert (scores["rows"], scores["immature"], scores["unreported"]) == (290, 100, 10)
    assert scores["auc"]["value"] == pytest.approx(roc_auc_score(bad[judged], p[judged]))
    assert scores["overall"]["predicted"] == pytest.approx(p[judged].mean())
    assert result["overall"]["realised"]["value"] == pytest.approx(profit[judged].mean())
    assert result["overall"]["expected"] == pytest.approx(np.maximum(20 - 120 * p, -10 - 20 * p)[judged].mean())
    assert "&lt;b&gt;EUR" in (tmp_path / "report.html").read_text()
    assert "did you mean 'test'" in cli("backtest", "tset", "--store", store, status=1)


def test_a_backtest_of_nothing_says_so(policy, cli, tmp_path):
    with closing(Journal(tmp_path / "j.db")) as journal:
        Decider([policy(POLICY)], journal)
    assert "0 cases judged" in cli("backtest", "test", "--store", tmp_path / "j.db")

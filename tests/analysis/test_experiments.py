import json
import shutil
from collections import Counter

import msgspec
import numpy as np
import pytest

import decision
from benchmarks.backtests import off_policy_run
from decision.analysis.backtest.run import backtest
from decision.analysis.portfolio import load_portfolio
from decision.authoring.templates import shipped
from decision.cases.overrides import OverrideRequest, record_override
from decision.demo.books import AS_OF, BOOKS
from decision.pipeline.requests import Request
from decision.times import DAY, from_datetime, now

POLICY = """
inputs: {gain: {type: number}, barred: {type: boolean, default: false}}
parameters: {cost: 1}
decisions:
  d: {options: {wait: {action: no_action}, ask: {action: contact}, pay: {action: contact}, shut: {action: block}}}
utilities:
  u: gain - cost if d == "ask" else gain - 3 if d == "pay" else 0
rules: {bar: {when: barred, forbid: [pay]}}
outcomes: {earned: {type: number, reward: true}}
"""
EXPERIMENT = """
experiment:
  name: one
  challengers: {dear: {share: 0.3, parameters: {cost: 9}}}
  shadows: {free: {file: free.yaml}}
  holdout: {share: 0.1, option: wait}
  explore: {share: 0.2, within: 2}
"""


def test_arms_are_stable_and_propensities_are_the_real_frequencies(policy, log, tmp_path):
    (tmp_path / "free.yaml").write_text("policy: test" + POLICY.replace("gain - 3", "gain"))
    book = log(policy(POLICY + EXPERIMENT))
    made = book.decide([{"gain": 5}] * 4000)
    chances = {"ask": 0.6 * 0.9, "pay": 0.6 * 0.1 + 0.3 * 0.9, "wait": 0.1 + 0.3 * 0.1}
    assert {each.option: each.propensity for each in made} == pytest.approx(chances)
    assert {name: count / 4000 for name, count in Counter(each.option for each in made).items()} == pytest.approx(
        chances, abs=0.04
    )
    barred = book.decide([{"gain": 5, "barred": True}] * 4000)
    assert [each.payload.trial.arm for each in barred] == [each.payload.trial.arm for each in made]
    assert {each.option: each.propensity for each in barred} == pytest.approx({"ask": 0.6, "wait": 0.4})
    assert {each.payload.trial.shadows["free"] for each in made} == {"pay"}
    assert len({each.policy_version for each in made}) == 2
    assert "subject_id is required" in str(book.decider.decide([Request("test", {"gain": 1})])[0])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("share: 0.3", "share: 0.95", "more than 1"),
        ("option: wait", "option: wiat", "did you mean 'wait'"),
        ("{cost: 9}", "{cots: 9}", "did you mean 'cost'"),
    ],
)
def test_check_finds_a_broken_experiment(cli, tmp_path, old, new, cause):
    (tmp_path / "free.yaml").write_text("policy: test" + POLICY)
    (tmp_path / "policy.yaml").write_text("policy: test" + POLICY + EXPERIMENT.replace(old, new))
    assert cause in cli("check", tmp_path / "policy.yaml", status=1)


def test_replay_reproduces_everything_after_the_files_are_gone_and_notices_a_change(log, cli, tmp_path, store):
    folder = shutil.copytree(shipped("collections"), tmp_path / "p")
    with (folder / "policy.yaml").open("a") as file:
        file.write(
            "experiment: {name: x, challengers: {c: {share: 0.3, parameters: {call_cost: 1}}}, explore: {share: 0.5, within: 99}}"
        )
    book = log(decision.load(folder), store)
    accounts = [each["inputs"] for each in BOOKS["collections"].requests(150, 0)]
    ago = (book.start - from_datetime(AS_OF)) / DAY
    made = book.decide(accounts * 3, ago, [f"s{index % 150}" for index in range(450)])
    reviews = [each for each in made if each.option == "specialist"]
    call = next(each for each in made if each.option == "call")
    book.decider.decide(
        [
            Request("collections", {}, {"found_hardship": True}, previous_decision_id=each.id, as_of=each.entry.as_of)
            for each in reviews
        ]
    )
    record_override(book.decider, OverrideRequest(call.id, "wait", "who", "why", as_of=call.entry.as_of))
    shutil.rmtree(folder)
    total = 450 + len(reviews) + 1
    assert f"Replayed {total}, reproduced {total}." in cli("replay", "collections", "--store", book.store)

    numbers = [*made[0].payload.numbers[:5], 1e6, *made[0].payload.numbers[6:]]
    payload = msgspec.msgpack.encode(msgspec.structs.replace(made[0].payload, numbers=numbers))
    book.journal.store.execute("UPDATE decisions SET payload = ? WHERE id = ?", [payload, made[0].id])
    assert made[0].id in cli("replay", "collections", "--store", book.store, status=1)


def test_what_the_log_never_tried_is_not_judged(policy, log, cli, tmp_path):
    book = log(policy(POLICY))
    gains = np.arange(400) / 100 + 0.005
    made = book.decide([{"gain": each} for each in gains.tolist()])
    book.report(made, [{"earned": each.expected_value} for each in made])
    (section,) = json.loads(cli("replay", "test", "--store", book.store, "--set", "cost=2", "--json"))["sections"]
    switches, value = (each["rows"] for each in section["tables"][:2])
    value = {each["figure"]: each["value"] for each in value}
    assert switches == [{"logged": "ask", "candidate": "wait", "cases": 100, "share": 0.25}]
    assert (value["share it cannot judge"], value["effective sample size"]) == (0.25, 300)
    assert value["doubly robust"]["value"] == pytest.approx((gains[200:] - 1).sum() / 300)
    assert "could never have chosen" in section["notes"][0]
    (swept,) = json.loads(
        cli("replay", "test", "--store", book.store, "--sweep", "cost=0:2:3", "--json", "--output", tmp_path / "s.html")
    )["sections"]
    assert [each["volume"] for each in swept["tables"][0]["rows"]] == [1, 0.75, 0.5]


def test_off_policy_intervals_cover_the_truth(tmp_path):
    runs = [off_policy_run(seed, tmp_path / str(seed)) for seed in range(10)]
    for name in ("IPS", "self-normalised", "doubly robust"):
        assert sum(found[name].low <= truth <= found[name].high for truth, found in runs) >= 7


def test_a_holdout_tests_an_uplift_model(log, tmp_path):
    folder = shutil.copytree(shipped("retention"), tmp_path / "p")
    with (folder / "policy.yaml").open("a") as file:
        file.write("experiment: {name: x, holdout: {share: 0.4, option: nothing}}")
    book = log(decision.load(folder))
    rng = np.random.default_rng(0)
    made = book.decide(
        [each["inputs"] for each in BOOKS["retention"].requests(8000, 0)],
        (book.start - from_datetime(AS_OF)) / DAY + 365,
    )
    book.report(made, [{"stayed": rng.random() < each.scores["stay"]} for each in made])
    own = backtest(load_portfolio(book.journal, "retention", now())).sections[-1]
    rows = next(each.rows for each in own.tables if each.title == "Uplift")
    assert [row["option"] for row in rows] == ["bonus", "fee_waiver"]
    assert all(0 < row["actual effect"].low < row["predicted effect"] < row["actual effect"].high for row in rows)

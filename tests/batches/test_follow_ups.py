import json
from contextlib import closing
from datetime import UTC, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request

POLICY = """
inputs: {gain: {type: number}}
parameters: {room: 3}
chance: {bad: {probability: 0.5}}
decisions:
  first:
    options: {approve: {action: approve, cost: 10}, review: {action: review, cost: 1}, block: {action: block, cost: 0}}
  then:
    when: first == "review"
    observes: [bad]
    options: {approve: {action: approve, cost: 10}, decline: {action: block, cost: 0}}
utilities:
  u: (-100 if bad else gain) * (first == "approve" or then == "approve") - (first == "review")
"""


@pytest.fixture
def reviews(policy, run, store):
    """Six cases that wait for their findings, as a file that gives them."""
    frame = pl.DataFrame({"subject_id": list("abcdef"), "gain": [10, 20, 30, 40, 50, 60]})
    results, _ = run(policy(POLICY), frame, store=store)
    assert set(results["option"]) == {"review"}
    return pl.DataFrame({"previous_decision_id": results["decision_id"], "bad": ["no"] * 5 + ["yes"]})


def test_a_file_of_findings_advances_its_cases_once(reviews, policy, run, store, cli):
    frame = reviews.with_columns(gain=pl.Series([-5, *[None] * 5]), as_of=datetime.now(UTC))
    dry, _ = run(policy(POLICY), frame, store=store, dry_run=True)
    results, _ = run(policy(POLICY), frame, store=store, run="findings")
    assert results["option"].to_list() == ["decline", *["approve"] * 4, "decline"] == dry["option"].to_list()
    assert (set(results["stage"]), results["ev_approve"][1]) == ({"then"}, 19)
    again, summary = run(policy(POLICY), frame, store=store, run="findings")
    assert_frame_equal(again, results)
    assert summary.resumed == 6
    refused, _ = run(policy(POLICY), frame, store=store)
    assert all(key in error for key, error in zip(results["decision_id"], refused["error"], strict=True))
    steps = json.loads(cli("explain", results["decision_id"][0], "--store", store, "--json"))["steps"]
    assert [(each["subject_id"], each["amended_from"]) for each in steps] == [("a", {}), ("a", {"gain": 10})]
    assert cli("verify", "--store", store).startswith("ok: 12 decisions")
    assert "Replayed 12, reproduced 12" in cli("replay", "test", "--store", store)


@pytest.mark.parametrize(
    "limit", ["count: approve, at_most: room", "sum: option.cost, at_most: 30", "share: approve, at_most: 0.45"]
)
def test_follow_ups_and_first_decisions_share_the_runs_limits(limit, reviews, policy, run, store, cli):
    limited = policy(f"{POLICY}limits: {{few: {{{limit}}}}}")  # a later version than that of the cases
    frame = pl.concat([reviews, pl.DataFrame({"subject_id": ["new"], "gain": [9000]})], how="diagonal")
    results, summary = run(limited, frame, store=store)
    approved = results.filter(option="approve")
    if "sum" in limit:  # the new case's review costs 1, which leaves room for two loans
        assert (results["option"].to_list()[3:], len(approved)) == (["approve", "approve", "decline", "review"], 2)
    else:
        assert results["option"].to_list() == ["decline", "decline", *["approve"] * 3, "decline", "review"]
    assert results["limited_by"][0] == "few"
    assert results["policy_version"][0] != results["policy_version"][6] == limited.version
    assert summary.is_clean
    assert "Replayed 13, reproduced 13" in cli("replay", "test", "--store", store)
    assert cli("verify", "--store", store).startswith("ok")
    assert "Step 2: decline" in cli("explain", results["decision_id"][0], "--store", store)


def test_a_live_follow_up_pays_no_price(policy, store):
    with closing(Journal(store)) as journal:
        decider = Decider([policy(f"{POLICY}limits: {{few: {{count: approve, at_most: 1, price: 99}}}}")], journal)
        (first,) = decider.decide([Request("test", {"gain": 10})])
        (then,) = decider.decide([Request("test", {}, {"bad": False}, previous_decision_id=first.id)])
    assert then.option == "approve"


def test_rows_that_cannot_go_on_say_why(reviews, policy, run, store):
    first, second = reviews["previous_decision_id"][:2]
    frame = pl.DataFrame(
        {
            "previous_decision_id": [first, first, second, "nonsense", None, None, second],
            "bad": ["no", "yes", None, "no", "no", None, "perhaps"],
        }
    )
    results, _ = run(policy(POLICY), frame, store=store)
    causes = ["follows up", "needs 'bad'", "no decision has", "needs the previous", "no column 'gain'", "true or false"]
    assert results["option"][0] == "approve"
    for error, cause in zip(results["error"][1:], causes, strict=True):
        assert cause in error
    assert "needs the store" in run(policy(POLICY), frame)[0]["error"][0]

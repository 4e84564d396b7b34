"""Nobody gets an adverse decision for using a right, for the time of day, or for a shortage of agents."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import decision
from decision.authoring.templates import TEMPLATES, copy_template, shipped
from decision.demo.books import AS_OF, BOOKS

NIGHT = datetime(2026, 12, 2, 8, tzinfo=UTC)
COUNT = 20_000


def book(name, policy):
    """Simulated accounts against which no contact rule stands."""
    frame = BOOKS[name].table(COUNT, seed=13)
    history = {each.name: each.if_never for each in policy.definition.history if each.measure != "last"}
    history = {name: value for name, value in history.items() if name not in frame}
    frame = frame.with_columns(**history, last_conversation=pl.lit("2000-01-01T00:00:00Z"))
    frame = frame.with_columns(registry_checked=AS_OF.date(), last_purchase=None, last_inquiry=None)
    return frame.with_columns(bankrupt=False, has_attorney=False, dispute_open=False, reachable=True)


def closures(policy):
    """Each history value that a rule reads, and each input that stands for a right."""
    read = {name for rule in policy.definition.choices[0].rules if rule.opens is None for name in rule.removes.inputs}
    changes = [{each.name: 7} for each in policy.definition.history if each.name in read and each.measure == "count"]
    changes += [{name: True} for name in ("bankrupt", "has_attorney", "dispute_open") if name in read]
    changes += [{name: False} for name in ("reachable", "written_consent") if name in read]
    return [*changes, {"last_conversation": pl.lit(AS_OF.isoformat())}]


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_contact_rule_causes_an_adverse_decision(name):
    policy = decision.load(shipped(name))
    accounts = book(name, policy)
    if_open = policy.decide_table(accounts, as_of=AS_OF)
    closed = [policy.decide_table(accounts.with_columns(**change), as_of=AS_OF) for change in closures(policy)]
    closed.append(policy.decide_table(accounts, as_of=NIGHT))
    for results in closed:
        assert results["error"].null_count() == COUNT
        assert not (results["adverse"] & (results["option"] != if_open["option"])).any()
    if name != "origination":  # which has no contact rule
        assert max((results["option"] != if_open["option"]).sum() for results in closed) > 500


def test_a_limit_on_agents_causes_no_adverse_decision(tmp_path):
    copy_template("collections", tmp_path / "policy")
    BOOKS["collections"].draw(3000, seed=13).with_row_index("subject_id").write_parquet(tmp_path / "in.parquet")

    def run():
        decision.batch(
            decision.load(tmp_path / "policy"), tmp_path / "in.parquet", tmp_path / "out.parquet", as_of=AS_OF
        )
        return pl.read_parquet(tmp_path / "out.parquet")

    free = run()
    with (tmp_path / "policy" / "policy.yaml").open("a") as file:
        file.write("limits:\n  agents: {count: [call], at_most: 20}\n  post: {count: [letter], at_most: 5}\n")
    limited = run()
    assert limited["limited_by"].count() > 500
    assert not (limited["adverse"] & (limited["option"] != free["option"])).any()


STAGES = """
inputs:
  closed: {type: boolean}
  p: {type: number}
  call: {type: number}
  if_good: {type: number}
  if_bad: {type: number}
chance: {bad: {probability: p}}
decisions:
  first: {options: [no_action, review]}
  then: {when: first == "review", observes: [bad], options: [no_action, contact, block]}
utilities:
  u: (call if then == "contact" else (if_bad if bad else if_good) if then == "block" else 0) - 0.1 * (first == "review")
rules:
  closed: {when: closed, forbid: [contact]}
  fair: {adverse_only_if_best_with: [contact]}
"""


def test_a_later_decision_is_held_to_the_same_rule_when_an_earlier_one_is_valued(policy):
    loaded = policy(STAGES)
    rng = np.random.default_rng(0)
    for _ in range(200):
        p = rng.random()
        call, if_good, if_bad = rng.normal(size=3)
        account = {"closed": True, "p": p, "call": call, "if_good": if_good, "if_bad": if_bad}
        worth = [block if block > max(call, 0) else 0 for block in (if_bad, if_good)]
        review = loaded.decide(account).alternatives[1]
        assert review.expected_value == pytest.approx(p * worth[0] + (1 - p) * worth[1] - 0.1)
        then = loaded.decide(account, {"first": "review", "bad": True})
        assert then.adverse == (worth[0] > 0)

"""Ids, named values and lists in a policy's own text, tried with stated events."""

import random

import numpy as np
import polars as pl
import pytest

import decision
from decision.engine.history.columns import word_code
from decision.engine.history.event_set import split_settled
from decision.engine.history.needs import Needs
from decision.engine.history.source import HistorySource, KnownEvents, Requesters
from decision.policy.history.feature import HistoryFeature, Selection
from decision.policy.history.kinds import ACCOUNT, SUBJECT

BASE = """
inputs: {amount: {type: number, default: 0}, kind: {type: category, default: a}, card: {type: id, optional: true}}
events: {transaction: {amount: amount, values: [kind]}, spend: {options: [approve]}}
reported_events: {promise: {due: date, firm: boolean}}
outcomes: {was_fraud: {type: boolean}, loss: {type: number}}
decisions: {screen: {options: [approve, block]}}
"""
NOW = "2026-03-10T12:00:00Z"


def history(policy, text, events, **inputs):
    return policy(f"{BASE}history: {{value: {text}}}").decide(inputs, as_of=NOW, events=events).history["value"]


def test_the_latest_promise_gives_its_amount_and_its_due_date(policy):
    promises = [
        {"kind": "promise", "days_ago": 9, "amount": 300, "values": {"due": "2026-03-20", "firm": True}},
        {"kind": "promise", "days_ago": 2, "amount": 120, "values": {"due": "2026-03-15", "firm": False}},
        {"kind": "promise", "days_ago": -1, "amount": 1, "values": {"due": "2026-04-01"}},
    ]
    assert history(policy, "{latest: due, of: promise}", promises) == "2026-03-15"
    assert history(policy, "{latest: amount, of: promise}", promises) == 120
    assert history(policy, "{latest: amount, of: promise, where: firm}", promises) == 300
    assert history(policy, "{max: due, of: promise}", promises) == "2026-03-20"
    assert history(policy, "{latest: due, of: promise, days: 1}", promises) is None


def test_a_stated_event_has_the_requests_ids_unless_it_names_others(policy):
    events = [{"kind": "transaction", "subject": "other"}, {"kind": "transaction", "ids": {"card": 8}}]
    assert history(policy, "{count: transaction, per: card}", events, card=7) == 1
    assert history(policy, "{count: transaction, per: card}", events, card="8.0") == 2
    assert history(policy, "{count: transaction, per: card}", events) == 0
    events.append({"kind": "was_fraud", "subject": "other", "ids": {"card": None}})
    assert history(policy, "{linked: was_fraud, through: card}", events, card=7) == 1


def test_a_list_holds_an_id_from_its_addition_until_its_removal(policy):
    changes = [{"kind": "stolen_added", "days_ago": 5}, {"kind": "stolen_removed", "days_ago": 3}]
    listed = "{listed: stolen, per: card}"
    assert history(policy, listed, changes[:1] * 2, card=1) is True
    assert history(policy, listed, changes, card=1) is False
    assert history(policy, listed, [*changes, {"kind": "stolen_added", "days_ago": 1}], card=1) is True
    assert history(policy, "{listed: stolen, per: card, days: 4}", changes[:1], card=1) is False


def test_huge_amounts_leave_the_sum_of_the_others_exact(policy):
    events = [{"kind": "transaction", "amount": amount} for amount in (1.7e308, 0.1, -1.7e308, 0.2, 1e-9)]
    assert history(policy, "{sum: transaction}", events) == pytest.approx(0.300000001, rel=1e-15)
    assert history(policy, "{sum: transaction}", events[:1] * 2) == 2e18


def test_later_contacts_count_only_where_a_rule_reads_them(policy):
    text = f"{BASE}history: {{limited: {{count: call, days: 7}}, scored: {{count: call, days: 7}}}}\n"
    loaded = policy(text + "rules: {few: {when: limited > 5, forbid: [block]}}")
    calls = [{"kind": "call", "days_ago": 1}, {"kind": "call", "days_ago": -1}]
    assert loaded.decide({}, as_of=NOW, events=calls).history == {"limited": 2, "scored": 1}


def test_a_limit_on_an_id_says_when_it_opens(policy):
    text = f"{BASE}history: {{used: {{count: transaction, per: card, hours: 3}}}}\n"
    loaded = policy(text + "rules: {few: {when: used >= 2, forbid: [approve]}}")
    events = [{"kind": "transaction", "hours_ago": hours, "subject": "other"} for hours in (2.5, 2, 1)]
    made = loaded.decide({"card": 1}, as_of=NOW, events=events)
    assert made.opens_at["approve"].isoformat() == "2026-03-10T13:00:00+00:00"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("history: {x: {count: transaction, per: crad}}", "not an input of `type: id`.*card"),
        ("history: {x: {count: transaction, per: amount}}", "not an input of `type: id`"),
        ("history: {x: {count: loss}}", "only a boolean outcome"),
        ("history: {x: {distinct: card}}", "needs `of`"),
        ("history: {x: {sum: kind, of: transaction}}", "cannot read 'kind', which is text"),
        ("history: {x: {latest: due, of: transaction}}", "a value that these events carry"),
        ("history: {x: {count: transaction, where: due > now}}", "'due' is neither"),
        ("history: {x: {count: transaction, where: amount}}", "true or false is needed"),
        ("history: {x: {count: transaction, hops: 2}}", "`hops` cannot be used with `count`"),
        ("history: {x: {linked: was_fraud}}", "which ids link"),
        ("history: {x: {mean: was_fraud, of: spend}}", "one event that every decision adds"),
        ("values: {x: card + 1}", "a number is needed here, not an id"),
        ("values: {x: card == card}", "cannot compare an id"),
    ],
)
def test_a_mistake_is_named(policy, text, cause):
    with pytest.raises(decision.PolicyError, match=cause):
        policy(BASE + text)


def test_an_id_never_reaches_a_model(policy, tmp_path):
    rows = pl.DataFrame({"card": np.arange(200.0), "bad": np.arange(200) % 3 == 0})
    decision.train(rows, "bad", "boosted").save(tmp_path / "model.json")
    with pytest.raises(decision.PolicyError, match="not an id"):
        policy(BASE + "models: {score: {file: model.json}}")


@pytest.mark.parametrize("value", [1.5, True, 2**60, " 7", "1.23457E+15", ["a"]])
def test_a_value_that_is_no_exact_id_is_refused(policy, value):
    with pytest.raises(decision.InputError, match="card"):
        policy(BASE).decide({"card": value})


@pytest.mark.parametrize("seed", range(3))
def test_a_count_of_contacts_is_that_of_the_fullest_window_and_holds_until_its_next_jump(seed):
    rng = random.Random(seed)
    window = 10
    calls = HistoryFeature("calls", "count", "integer", Selection(("call",)), window, counts_later=True)
    columns = Needs([calls]).columns
    one = np.ones(1, np.int64)

    def plain_count(times, now, clock):
        starts = range(now - window + 1, max(now, clock) + 1)
        return max(sum(start <= time < start + window for time in times) for start in starts)

    for _ in range(200):
        times = [rng.randrange(50) for _ in range(rng.randrange(1, 30))]
        cut = rng.randrange(len(times) + 1)
        old, new = (
            columns.matrix(len(some), {"time": some, "kind": word_code("call"), SUBJECT: 1})
            for some in (times[:cut], times[cut:])
        )
        known = {SUBJECT: KnownEvents(new, split_settled(columns, old)[0])}
        source = HistorySource(columns, known, Requesters.of({SUBJECT: one, ACCOUNT: one}, one))
        now = rng.randrange(50)
        clock = rng.randrange(50)
        assert source.values([calls], one - 1, one * now, one * clock)[0, 0, 0] == plain_count(times, now, clock)
        count, jump = source.values([calls], one - 1, one * now, one * now, {"calls": 2})[0, :, 0]
        for later in range(now, int(min(jump, 70))):
            assert min(plain_count(times, later, later), 3) == min(count, 3)

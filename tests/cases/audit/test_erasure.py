import json
import struct
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

import decision
from decision.analysis.portfolio import load_portfolio
from decision.authoring.templates import shipped
from decision.cases.audit.erasure import erase, prune
from decision.cases.audit.retention import Retention, set_hold
from decision.cases.audit.verify import verify
from decision.cases.overrides import OverrideRequest, record_override
from decision.cases.reports.events import EventReport, record_events
from decision.cases.reports.outcomes import OutcomeReport, record_outcomes
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.times import DAY, now
from tests.postgres import query


def subjects(store):
    return sorted(row[0] for row in query(store, "SELECT DISTINCT subject_id FROM decisions WHERE payload IS NOT NULL"))


def test_erasure_leaves_nothing_of_the_person_and_a_chain_that_verifies(decide, journal, store, cli):
    old, (recent, other) = decide("Marmalade", days_ago=30), decide("Marmalade", "Other")
    assert "Would erase 2 decisions and 1 event\n" in cli("erase", "Marmalade", "--store", store, "--dry-run")
    assert subjects(store) == ["Marmalade", "Other"]
    assert "Erased 2 decisions and 1 event\n" in cli("erase", "Marmalade", "--store", store)
    everything = repr([query(store, f"SELECT * FROM {table}") for table in ("decisions", "events", "outcomes", "acts")])
    assert "Marmalade" not in everything
    assert everything.count("12345.678") == 1
    if "://" not in store:
        on_disk = b"".join(path.read_bytes() for path in Path(store).parent.iterdir())
        assert (b"Marmalade" in on_disk, on_disk.count(struct.pack(">d", 12345.678))) == (False, 1)
    decider = Decider([], journal)
    with pytest.raises(decision.NotFoundError, match="erased"):
        decider.archive.get(recent.id)
    assert isinstance(record_outcomes(decider, [OutcomeReport(old[0].id, {"paid": 1})])[0], decision.NotFoundError)
    assert decider.archive.get(other.id).inputs == {"street": "Other Street"}
    assert len(load_portfolio(journal, "test", now()).cases) == 1
    assert "ok: 3 decisions (2 erased)" in cli("verify", "--store", store)
    assert [(act["kind"], act["decisions"]) for act in map(json.loads, cli("acts", "--store", store).splitlines())] == [
        ("erase", 2)
    ]


def test_erasure_lifts_no_contact_limit_and_no_opt_out(decide, journal):
    decide("called")
    record_events(Decider([], journal), [EventReport("cease", "ceased", time=now() - 900 * DAY)])
    assert [erase(journal, each, "tester").pseudonymised for each in ("called", "ceased")] == [1, 1]
    prune(journal, 0, "tester")
    assert [each.option for each in decide("called", "ceased", "new")] == ["wait", "wait", "call"]
    assert decide("called", account="2")[0].option == "call"


def test_a_hold_keeps_everything_until_it_is_released(decide, journal, store, cli):
    decide("a", "b", days_ago=100)
    cli("hold", "a", "--why", "case 17", "--store", store)
    assert not set_hold(journal, "a", "tester", "again")
    assert "Kept 2: under a legal hold" in cli("erase", "a", "--store", store, status=1)
    assert "Erased 1 decision and 1 event\n" in cli("prune", "--older-than", 10, "--store", store)
    assert (subjects(store), query(store, "SELECT subject_id FROM events")) == (["a"], [("a",)])
    cli("hold", "a", "--release", "--why", "closed", "--store", store)
    assert erase(journal, "a", "tester").decisions == 1
    assert verify(journal, {}).faults == []


@pytest.mark.parametrize(("since", "left"), [("decision", 3), ("last_decision", 4)])
def test_a_retention_period_outlasts_erase_and_prune(since, left, decide, journal, store):
    retention = f"retention: {{days: 365, since: {since}, source: a statute}}"
    decide("gone", "active", days_ago=400)  # before the policy had the period
    decide("young", days_ago=300)
    decide("active", "new", days_ago=1, more=retention)
    kept = erase(journal, "young", "tester").kept
    assert any("retained by 'test' until" in why and "a statute" in why for why in kept)
    prune(journal, 100, "tester")
    assert subjects(store) == ["active", "new", "young"]
    assert query(store, "SELECT count(payload) FROM decisions") == [(left,)]
    assert ("young",) in query(store, "SELECT subject_id FROM events")
    assert verify(journal, {}).faults == []


def test_an_as_of_that_cannot_be_right_does_not_put_erasure_off(policy, journal, real_clock, monkeypatch):
    loaded = policy("retention: {days: 30}\ndecisions: {d: {options: [approve]}}")
    monkeypatch.setattr("decision.pipeline.decider.require_plausible", lambda *_: None)  # as schema 2 let it through
    Decider([loaded], journal).decide([Request("test", {}, subject_id="a", as_of=now() + 60_000 * DAY)])
    assert erase(journal, "a", "tester").decisions == 0
    real_clock.time += timedelta(days=31)
    assert erase(journal, "a", "tester").decisions == 1


@pytest.mark.parametrize("successor", ["override", "follow-up"])
def test_a_successor_that_loses_a_race_with_erasure_writes_nothing(successor, policy, journal, store, monkeypatch):
    decider = Decider([policy("decisions: {first: {options: [review, approve]}, then: {options: [approve]}}")], journal)
    (first,) = decider.decide([Request("test", {}, subject_id="a")])
    begin = journal.transaction

    def erase_first(locks=()):
        with closing(Journal(store)) as other:
            erase(other, "a", "tester")
        return begin(locks)

    monkeypatch.setattr(journal, "transaction", erase_first)
    with pytest.raises(decision.NotFoundError, match="erased"):
        if successor == "override":
            record_override(decider, OverrideRequest(first.id, "approve", "who", "why"))
        else:
            raise decider.decide([Request("test", {}, previous_decision_id=first.id)])[0]
    assert subjects(store) == []


def test_old_events_stay_while_any_decision_of_their_subject_is_retained(decide, journal, store):
    decide("kept", more="retention: {days: 365}")
    record_events(Decider([], journal), [EventReport("call", each, time=now() - 90 * DAY) for each in ("kept", "gone")])
    assert prune(journal, 30, "tester").events == 1
    assert query(store, "SELECT subject_id FROM events") == [("kept",)] * 2


def test_an_event_that_is_kept_under_a_pseudonym_is_still_a_repeat(journal):
    decider, reports = Decider([], journal), [EventReport("cease", "a", "1", now(), event_id="e1")]
    record_events(decider, reports)
    erase(journal, "a", "tester")
    assert record_events(decider, reports) == [False]


def test_a_prune_of_many_commits_takes_only_the_old(decide, journal, store):
    decide(*map(str, range(2500)), days_ago=50)
    decide("recent", days_ago=39)
    result = prune(journal, 40, "tester")
    assert (result.decisions, result.events, subjects(store)) == (2500, 2500, ["recent"])
    assert verify(journal, {}).faults == []


def test_the_us_packs_bring_their_retention_periods(journal):
    policies = [decision.load(shipped(name)) for name in ("origination", "collections")]
    Decider(policies, journal)
    days = [Retention(journal).kept_until(each.version, 0, 10 * DAY)[0] / DAY for each in policies]
    assert days[0] >= 25 * 30.44 + 90
    assert days[1] >= 10 + 3 * 365.25

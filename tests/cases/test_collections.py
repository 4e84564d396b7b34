"""The collections template where cases, contacts and versions meet."""

import json
from contextlib import closing
from datetime import UTC, datetime

import pytest

import decision
from decision.authoring.templates import shipped
from decision.cases.contacts import check_contact
from decision.cases.overrides import OverrideRequest, record_override
from decision.cases.reports.events import EventReport, record_events
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.pipeline.selection.active import ActivePolicies

DEBT = json.loads((shipped("collections") / "account.json").read_text())["inputs"]


@pytest.fixture
def decider(tmp_path, real_clock):
    real_clock.time = datetime(2027, 1, 4, 17, tzinfo=UTC)
    with closing(Journal(tmp_path / "j.db")) as journal:
        yield Decider([decision.load(shipped("collections"))], journal)


def decide(decider, **change):
    return decider.decide([Request("collections", DEBT | change, subject_id="a", account_id="1")])[0]


def test_a_specialists_findings_start_the_week_without_calls(decider):
    first = decide(decider, deposits_change=-0.2)
    assert (first.option, first.channel) == ("specialist", "call")
    decider.decide([Request("", {}, {"found_hardship": False}, previous_decision_id=first.id)])
    assert [each.code for each in check_contact(decider, first.id).against] == ["week-after-conversation"]
    assert decide(decider).channel != "call"


def test_a_person_may_suspend_only_while_contact_is_open(decider):
    first, second = decide(decider), decide(decider)
    assert record_override(decider, OverrideRequest(first.id, "suspend", "who", "why", "because")).adverse
    for older in (second, decide(decider, dispute_open=True)):
        with pytest.raises(decision.ForbiddenError, match="no-penalty-for-closed-contact"):
            record_override(decider, OverrideRequest(older.id, "suspend", "who", "why", "because"))


def test_a_case_from_an_older_version_is_held_to_the_law_that_is_served(decider, policy):
    options = (
        "decisions: {d: {options: {call: {action: contact, channel: call}, sms: {action: contact, channel: text}}}}"
    )
    decider.use(ActivePolicies.of([old := policy(f"inputs: {{bankrupt: {{type: boolean}}}}\n{options}")]))
    decider.active.store_versions(decider.journal)
    (made,) = decider.decide([Request(old.name, {"bankrupt": False}, subject_id="a")])
    decider.use(ActivePolicies.of([policy(f"include: [us-collections]\n{options}")]))
    assert check_contact(decider, made.id).against == []
    record_events(decider, [EventReport("bankruptcy", "a")])
    assert [each.code for each in check_contact(decider, made.id).against] == ["bankruptcy-stay"]
    with pytest.raises(decision.ForbiddenError, match="bankruptcy-stay"):
        record_override(decider, OverrideRequest(made.id, "sms", "who", "why"))

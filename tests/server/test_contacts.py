import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest

import decision
from decision.authoring.templates import shipped
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.server.lifecycle.child import running_server
from tests.server.calls import zone_where

POLICY = """
policy: dial
include: [us-collections]
inputs: {prefer: {type: category, default: call}}
decisions:
  step:
    options:
      wait: {action: no_action}
      call: {action: contact, channel: call}
      text: {action: contact, channel: text}
utilities: {u: step == prefer}
"""
HOUR = timedelta(hours=1)
# The servers go by the real clock, so the debtor lives where it is now between nine and ten in the morning.
TEN = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + HOUR
ZONE = zone_where(TEN, hour=10)
DEBT = {
    "time_zones": [ZONE],
    "state": "NY",
    "bankrupt": False,
    "has_attorney": False,
    "dispute_open": False,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("contacts")
    (path / "policy.yaml").write_text(POLICY)
    return path


@pytest.fixture(scope="module")
def journal(new_store):
    return new_store()


@pytest.fixture(scope="module")
def clients(folder, journal):
    """Of three server processes on one journal."""
    with ExitStack() as stack:
        servers = [stack.enter_context(running_server([folder, shipped("fraud")], journal)) for _ in range(3)]
        yield [stack.enter_context(decision.Client(server.address, timeout=30)) for server in servers]


@pytest.fixture
def client(clients):
    return clients[0]


@pytest.fixture
def debt(request):
    return {"policy": "dial", "inputs": DEBT, "subject_id": request.node.name, "account_id": "a", "as_of": TEN}


def calls(results):
    return sum(each.option == "call" for each in results)


def test_fifty_requests_from_several_processes_yield_seven_calls(clients, debt):
    with ThreadPoolExecutor(50) as pool:
        assert calls(pool.map(lambda i: clients[i % 3].decide(**debt), range(50))) == 7


def test_fifty_in_one_batch_yield_seven_and_retries_and_dry_runs_reserve_nothing(client, debt):
    assert calls(client.decide_batch([debt | {"dry_run": True}] * 9 + [debt | {"request_id": "once"}] * 9)) == 18
    results = client.decide_batch([debt] * 50)
    assert [each.option for each in results] == ["call"] * 6 + ["wait"] * 44
    assert client.get_decision(results[-1].id).history["calls_in_7_days"] == 7
    assert TEN <= results[-1].alternatives[1].opens_at - timedelta(days=7) <= max(TEN, datetime.now(UTC))
    assert calls(client.decide_batch([debt | {"as_of": TEN - timedelta(days=30)}, debt | {"account_id": ""}])) == 0
    assert client.decide(**debt | {"account_id": "b"}).valid_until == TEN + 11 * HOUR


def test_a_reservation_counts_until_it_is_released(client, debt):
    first, second, *_ = client.decide_batch([debt] * 7)
    assert [client.record_event("release", decision_id=first.id) for _ in range(2)] == [True, False]
    assert client.check_contact(first.id, TEN).reasons[-1].code == "released"
    assert calls(client.decide_batch([debt] * 2)) == 1
    assert client.record_event("confirm", decision_id=second.id)
    assert client.check_contact(second.id, TEN).reasons[-1].code == "already_made"
    with pytest.raises(decision.ForbiddenError, match="confirmed"):
        client.record_event("release", decision_id=second.id)


def test_a_list_made_at_two_does_not_call_someone_who_said_stop_at_nine(client, debt):
    listed = client.decide(**debt)
    early = client.check_contact(listed.id, TEN - 3 * HOUR)
    assert (early.allowed, early.reasons[0].code, early.opens_at) == (False, "collection-hours", TEN - 2 * HOUR)
    assert client.check_contact(listed.id, TEN).valid_until == TEN + 11 * HOUR
    assert [each.code for each in client.check_contact(listed.id, TEN + 24 * HOUR).reasons] == ["expired"]
    client.record_event("cease", subject_id=debt["subject_id"], time=TEN - 2 * HOUR)
    refused = client.check_contact(listed.id, TEN)
    assert (refused.allowed, [each.code for each in refused.reasons], refused.opens_at) == (
        False,
        ["cease-request"],
        None,
    )


def test_an_override_is_no_way_round_the_limit(client, debt):
    waiting = client.decide(**debt | {"inputs": DEBT | {"prefer": "wait"}})
    reserved = client.decide_batch([debt] * 7)
    with pytest.raises(decision.ForbiddenError, match="seven-calls"):
        client.record_override(waiting.id, "call", "who", "why", as_of=TEN)
    client.record_override(reserved[0].id, "wait", "who", "why", as_of=TEN)
    assert not client.check_contact(reserved[0].id, TEN).allowed
    assert client.record_override(waiting.id, "call", "who", "why", as_of=TEN).valid_until == TEN + 11 * HOUR
    assert client.decide(**debt).option == "wait"


def test_a_follow_up_counts_the_contact_that_it_follows(policy, tmp_path):
    loaded = policy(
        """
        history: {calls: {count: call}}
        decisions:
          first: {options: &options {call: {action: contact, channel: call}, wait: {action: no_action}}}
          again: {options: *options}
        rules: {once: {when: calls > 0, forbid: [call]}}
        """
    )
    with closing(Journal(tmp_path / "j.db")) as journal:
        decider = Decider([loaded], journal)
        (first,) = decider.decide([Request("test", {}, subject_id="s")])
        (second,) = decider.decide([Request("test", {}, previous_decision_id=first.id)])
    assert (first.option, second.option) == ("call", "wait")


def test_bad_events_and_requests_are_named(client, debt):
    event = {"kind": "call", "subject_id": debt["subject_id"], "event_id": "e1"}
    results = client.record_events(
        [
            event,
            event,
            event | {"kind": "text"},
            {"kind": "ceese", "subject_id": "s"},
            {"kind": "cease"},
            {"kind": "confirm", "decision_id": "x"},
        ]
    )
    assert results[:2] == [True, False]
    for error, cause in zip(
        results[2:], ("other content", "did you mean 'cease'", "subject_id", "no decision"), strict=True
    ):
        assert cause in str(error)
    for change, cause in (
        ({"subject_id": ""}, "subject_id is required"),
        ({"subject_id": "s "}, "white space"),
        ({"inputs": DEBT | {"calls_in_7_days": 0}}, "unknown input"),
    ):
        with pytest.raises(decision.InputError, match=cause):
            client.decide(**debt | change)


def test_a_policys_own_decisions_are_its_history(client):
    inputs = json.loads((shipped("fraud") / "account.json").read_text())["inputs"]
    made = client.decide_batch(
        {"policy": "fraud", "inputs": inputs, "subject_id": "card", "as_of": TEN + minutes * HOUR / 60}
        for minutes in (0, 10, 20, 75)
    )
    assert [client.get_decision(each.id).history["in_last_hour"] for each in made] == [0, 1, 2, 1]
    then = client.decide("fraud", previous_decision_id=made[3].id, observed={"cleared": True}, as_of=made[3].as_of)
    assert client.get_decision(then.id).history["in_last_hour"] == 1
    assert client.explain(made[2].id).break_evens[0].score == made[2].scores["fraud"]


def test_history_is_loaded_in_bulk_whole_and_once(client, cli, journal, debt, tmp_path):
    rows = ["Subject ID;Kind;Time", *[f"{debt['subject_id']};Call;{TEN - 20 * HOUR}"] * 6]
    (tmp_path / "bad.csv").write_text("\n".join([*rows, "someone;call;2027-01-03 12:00"]))
    assert "data row 7: Time must be a time with its offset" in cli(
        "events", tmp_path / "bad.csv", "--store", journal, status=1
    )
    (tmp_path / "good.csv").write_text("\n".join(rows))
    assert [cli("events", tmp_path / "good.csv", "--store", journal).split()[1] for _ in range(2)] == ["6", "0"]
    assert calls(client.decide_batch([debt] * 3)) == 1


def test_neither_an_old_as_of_nor_an_old_confirmation_moves_a_call_out_of_the_week(client, debt):
    made = []
    for days in (60, 50, 40, 30, 20, 10, 9, 8, 0):
        result = client.decide(**debt | {"as_of": TEN - timedelta(days=days)})
        made.append(result.option)
        if result.option == "call":
            client.record_event("confirm", decision_id=result.id, time=TEN - timedelta(days=100))
    assert made == ["call"] * 7 + ["wait"] * 2


def test_the_law_binds_whatever_as_of_says(client, debt):
    long_ago = TEN.replace(year=1972)
    waiting = client.decide(**debt | {"inputs": DEBT | {"bankrupt": True}, "as_of": long_ago})
    assert waiting.option == "wait"
    with pytest.raises(decision.ForbiddenError, match="bankruptcy-stay"):
        client.record_override(waiting.id, "call", "who", "why", as_of=long_ago)


def test_a_contact_is_checked_on_the_real_clock(client, debt):
    at_night = DEBT | {"time_zones": [zone_where(TEN, hour=2)]}
    planned = client.decide(**debt | {"inputs": at_night, "as_of": TEN + 10 * HOUR})
    assert planned.option == "call"
    assert [each.code for each in client.check_contact(planned.id, planned.as_of).reasons] == ["collection-hours"]


def test_times_that_cannot_be_right_are_refused(client, debt):
    subject = {"subject_id": debt["subject_id"]}
    with pytest.raises(decision.InputError, match="as_of is more than 93 days in the future"):
        client.decide(**debt | {"as_of": TEN.replace(year=2196)})
    with pytest.raises(decision.InputError, match="time is more than 93 days in the future"):
        client.record_event("call", **subject, time=TEN + timedelta(days=3650))
    with pytest.raises(decision.InputError, match="cannot be dated in the future"):
        client.record_event("cease_lifted", **subject, time=TEN + HOUR)
    assert client.decide(**debt | {"as_of": TEN + timedelta(days=31)}).option == "call"
    assert client.record_event("call", **subject, time=TEN - timedelta(days=3650))
    # A clock that is a little fast is let through, but its lifting is not left waiting for the next request.
    lifted = {"kind": "cease_lifted", **subject, "time": datetime.now(UTC) + HOUR / 20, "event_id": "fast"}
    assert client.record_events([lifted, lifted]) == [True, False]
    client.record_event("cease", **subject)
    assert client.decide(**debt | {"as_of": TEN + HOUR}).option == "wait"


def test_the_pack_says_which_results_of_a_call_count(client, debt):
    made = client.decide_batch([debt] * 7)
    for each, result in zip(made, ("unanswered", "voicemail", "busy", "out_of_service"), strict=False):
        assert [client.record_event("confirm", decision_id=each.id, result=result) for _ in range(2)] == [True, False]
    assert calls(client.decide_batch([debt | {"dry_run": True}, *[debt] * 3])[1:]) == 2
    with pytest.raises(decision.ForbiddenError, match="was 'unanswered'"):
        client.record_event("confirm", decision_id=made[0].id, result="busy")
    with pytest.raises(decision.InputError, match="did you mean 'voicemail'"):
        client.record_event("confirm", decision_id=made[4].id, result="voice mail")
    client.record_event("confirm", decision_id=made[4].id, result="talked")
    assert "week-after-conversation" in [each.code for each in client.check_contact(made[5].id).reasons]


@pytest.mark.parametrize(
    ("fact", "kind", "rule", "whole_subject"),
    [
        ("bankrupt", "bankruptcy", "bankruptcy-stay", True),
        ("has_attorney", "attorney", "attorney", False),
        ("dispute_open", "dispute", "dispute", False),
    ],
)
@pytest.mark.parametrize("shown_by", ["decision", "event"])
def test_what_is_learnt_later_stops_a_call(client, debt, fact, kind, rule, whole_subject, shown_by):
    same, other = client.decide_batch([debt, debt | {"account_id": "b"}])
    waiting = client.decide(**debt | {"inputs": DEBT | {"prefer": "wait"}})
    if shown_by == "decision":
        client.decide(**debt | {"inputs": DEBT | {fact: True}})
    else:
        client.record_event(kind, subject_id=debt["subject_id"], account_id="a")
    refused = client.check_contact(same.id)
    assert ([each.code for each in refused.reasons], refused.opens_at) == ([rule], None)
    assert client.check_contact(other.id).allowed != whole_subject
    with pytest.raises(decision.ForbiddenError, match=rule):
        client.record_override(waiting.id, "call", "who", "why")


def test_lifting_a_cease_on_one_debt_lifts_it_on_no_other(client, debt):
    client.record_event("cease", subject_id=debt["subject_id"], account_id="a", time=TEN - 3 * HOUR)
    client.record_event("cease_lifted", subject_id=debt["subject_id"], account_id="b")
    assert [client.decide(**debt | {"account_id": each}).option for each in ("a", "", "b")] == ["wait", "wait", "call"]


def test_a_call_that_may_be_under_way_keeps_its_slot_when_it_is_overridden(client, debt):
    first, *_ = client.decide_batch([debt] * 7)
    assert client.check_contact(first.id).allowed
    client.record_override(first.id, "wait", "who", "why")
    assert client.decide(**debt).option == "wait"
    client.record_event("release", decision_id=first.id)
    assert client.decide(**debt).option == "call"


def test_a_month_of_planned_calls_leaves_todays_open_and_no_week_gets_eight(client, debt):
    planned = client.decide_batch([debt | {"as_of": TEN + timedelta(days=day)} for day in range(0, 33, 3)])
    assert calls(planned) == 11
    assert client.check_contact(planned[0].id).allowed
    crowded = client.decide_batch([debt | {"as_of": TEN + timedelta(days=16)}] * 7)
    assert calls(crowded) == 4  # the week from day 12 holds three already


def test_a_confirmation_cannot_be_dated_ahead_or_name_another_subject(client, debt):
    made = client.decide(**debt)
    with pytest.raises(decision.InputError, match="subject_id differs"):
        client.record_event("confirm", decision_id=made.id, subject_id="someone else")
    client.record_event("confirm", decision_id=made.id, time=TEN + timedelta(days=80))
    assert client.explain(made.id).events[0].time <= datetime.now(UTC)

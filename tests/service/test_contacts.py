import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import decision
from decision.journal.journal import Journal
from decision.policy.templates import shipped
from decision.runtime.decider import Decider
from decision.runtime.requests import Request
from decision.service.process import running_server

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
DEBT = {
    "time_zones": ["America/New_York"],
    "state": "NY",
    "bankrupt": False,
    "has_attorney": False,
    "dispute_open": False,
}
TEN = datetime(2027, 1, 4, 10, tzinfo=ZoneInfo("America/New_York"))
HOUR = timedelta(hours=1)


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
    assert results[-1].alternatives[1].opens_at == TEN + timedelta(days=7)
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
    client.record_event("cease", subject_id=debt["subject_id"], time=TEN - HOUR)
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
    assert (first.decision.option, second.decision.option) == ("call", "wait")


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
    rows = ["Subject ID;Kind;Time", *[f"{debt['subject_id']};Call;2027-01-03 12:00:00-05:00"] * 6]
    (tmp_path / "bad.csv").write_text("\n".join([*rows, "someone;call;2027-01-03 12:00"]))
    assert "data row 7: time must be a time with its offset" in cli(
        "events", tmp_path / "bad.csv", "--store", journal, status=1
    )
    (tmp_path / "good.csv").write_text("\n".join(rows))
    assert [cli("events", tmp_path / "good.csv", "--store", journal).split()[1] for _ in range(2)] == ["6", "0"]
    assert calls(client.decide_batch([debt] * 3)) == 1


def breaches(made, told):
    """A plain reading of the rules, on what the dialer really did and was told. It shares no code with the product."""
    for (subject, account), contacts in made.items():
        facts = [(kind, time) for kind, time, scope in told[subject] if scope in ("", account)]
        for channel, time, inputs in contacts:
            clocks = [time.astimezone(ZoneInfo(zone)) for zone in inputs["time_zones"]]
            week = [
                kind
                for kind, when in [*facts, *(each[:2] for each in contacts)]
                if time - timedelta(days=7) < when <= time
            ]
            before = [(kind, when) for kind, when in facts if when <= time]
            stops = [kind for kind, _ in sorted(before, key=lambda fact: fact[1]) if kind in ("cease", "cease_lifted")]
            talks = [
                (clock.date() - when.astimezone(clock.tzinfo).date()).days
                for clock in clocks
                for kind, when in before
                if kind == "conversation"
            ]
            found = {
                "hours": not all(8 <= clock.hour < 21 for clock in clocks),
                "eighth call": channel == "call" and week.count("call") > 7,
                "massachusetts": inputs["state"] == "MA" and week.count("call") + week.count("text") > 2,
                "conversation": channel == "call" and min(talks, default=7) < 7,
                "cease": stops[-1:] == ["cease"],
                "medium": any(kind == f"stop_{channel}" for kind, _ in before),
            }
            yield from ((rule, subject, time) for rule, broken in found.items() if broken)


@pytest.mark.parametrize("seed", range(3))
def test_random_requests_events_and_clocks_breach_no_rule(clients, seed):
    rng, clock = np.random.default_rng(seed), datetime(2027, 3, 4, tzinfo=UTC)  # the clocks change on the 14th
    homes = [
        ("NY", ["America/New_York"]),
        ("MA", ["America/New_York"]),
        ("AZ", ["America/Phoenix", "America/Denver", "Pacific/Honolulu"]),
    ]
    made, told, waiting, refused = defaultdict(list), defaultdict(list), [], set()
    for _ in range(700):
        clock += timedelta(minutes=int(rng.integers(1, 90)))
        client, person, account, draw = (
            clients[rng.integers(3)],
            int(rng.integers(3)),
            str(rng.choice(["a", "b"])),
            rng.random(),
        )
        subject = f"random-{seed}-{person}"
        if draw < 0.4:
            inputs = DEBT | {
                "state": homes[person][0],
                "time_zones": homes[person][1],
                "prefer": str(rng.choice(["call", "call", "text"])),
            }
            skew = timedelta(hours=float(rng.choice([0, 0, 0, 0, -3, 8, -200, 30])))
            request = {
                "policy": "dial",
                "inputs": inputs,
                "subject_id": subject,
                "account_id": account,
                "as_of": clock + skew,
            }
            for result in client.decide_batch([request] * int(rng.integers(1, 4))):
                waiting += [(result, subject, account, inputs)] * bool(result.channel)
                refused.update(rule for each in result.alternatives for rule in each.rules)
        elif draw < 0.94 and waiting:
            result, subject, account, inputs = waiting.pop(rng.integers(len(waiting)))
            dialled = client.check_contact(result.id, clock).allowed
            made[subject, account] += [(result.channel, clock, inputs)] * dialled
            if not dialled or rng.random() < 0.7:  # a dialer may forget to confirm
                client.record_event("confirm" if dialled else "release", decision_id=result.id, time=clock)
        elif draw >= 0.94:
            kind = str(
                rng.choice(
                    ["call", "conversation", "cease", "cease_lifted", "stop_text"], p=[0.45, 0.1, 0.1, 0.3, 0.05]
                )
            )
            scope = str(rng.choice([account, ""]))
            client.record_event(kind, subject_id=subject, account_id=scope, time=clock)
            told[subject].append((kind, clock, scope))
    assert list(breaches(made, told)) == []
    assert sum(map(len, made.values())) > 30
    assert refused >= {"seven-calls", "collection-hours", "massachusetts-two-a-week"}

"""History by id where it meets replicas, experiments, follow-ups, limits, lists and erasure."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib import request

import polars as pl
import pytest

import decision
from decision.analysis import replay
from decision.analysis.export import export
from decision.analysis.portfolio import load_portfolio
from decision.cases.audit.erasure import erase, erase_id, prune
from decision.cases.audit.verify import verify
from decision.cases.overrides import OverrideRequest, record_override
from decision.cases.reports.events import EventReport, record_events
from decision.cases.reports.outcome_file import load_outcomes
from decision.cases.reports.outcomes import OutcomeReport, find_decisions, record_outcomes
from decision.journal.history import event_keys
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.history.reader import Background, HistoryNotReadyError
from decision.pipeline.requests import Request
from decision.server.lifecycle.child import running_server
from decision.tables.table import Table
from decision.times import DAY, now, to_datetime
from tests.postgres import query

POLICY = """
inputs: {amount: {type: number, default: 10}, card: {type: id}, device: {type: id, optional: true}}
events: {transaction: {amount: amount}}
reported_events: {promise: {due: date}}
outcomes:
  was_fraud: {type: boolean, after_days: 30, if_unreported: false}
  paid: {type: number, adds_up: true}
history:
  card_today: {count: transaction, per: card, hours: 24}
  device_month: {count: transaction, per: device, days: 30}
  device_frauds: {count: was_fraud, per: device, days: 30}
  fraud_neighbours: {linked: was_fraud, through: device, days: 30}
  is_stolen: {listed: stolen, per: card}
  promised_by: {latest: due, of: promise}
decisions:
  screen: {options: [approve, review, block]}
  verdict: {when: screen == "review", options: [approve, block]}
utilities: {gain: amount if screen == "approve" else 0.5 if screen == "review" else 0}
rules:
  three-a-day: {when: card_today >= 3, require: [block], legal: false}
  stolen: {when: is_stolen, require: [block]}
"""


@pytest.fixture
def decider(policy, store):
    with closing(Journal(store)) as journal:
        yield Decider([policy(POLICY)], journal)


def decide(decider, subject, card, device=None, amount=10, **fields):
    (answer,) = decider.decide(
        [Request("test", {"card": card, "device": device, "amount": amount}, subject_id=subject, **fields)]
    )
    assert isinstance(answer, decision.Decision), answer
    return answer


def test_a_limit_on_a_card_holds_across_replicas(policy, store):
    loaded = policy(POLICY)
    Journal(store).close()
    start = threading.Barrier(4, timeout=60)

    def replica(number):
        with closing(Journal(store)) as journal:
            own = Decider([loaded], journal)
            start.wait()
            return [(card, decide(own, f"s{number}-{turn}", card).option) for card in "abcdefgh" for turn in range(3)]

    with ThreadPoolExecutor(4) as pool:
        made = [each for some in pool.map(replica, range(4)) for each in some]
    assert sorted(card for card, option in made if option == "approve") == sorted("abcdefgh" * 3)


def test_a_challenger_may_read_history_that_the_champion_lacks(policy, store, tmp_path):
    challenger = POLICY.replace(
        "history:\n", "history:\n  device_cards: {distinct: card, of: transaction, per: device}\n"
    )
    (tmp_path / "strict.yaml").write_text(
        f"policy: test\n{challenger}  shared: {{when: device_cards >= 2, require: [block]}}"
    )
    loaded = policy(POLICY + "experiment: {name: e, challengers: {strict: {file: strict.yaml, share: 0.5}}}")
    requests = [Request("test", {"card": number, "device": "d"}, subject_id=f"s{number}") for number in range(40)]
    with closing(Journal(store)) as journal:
        made = Decider([loaded], journal).decide(requests)
        assert replay.check(journal, "test").light == "green"
    for number, each in enumerate(made):
        is_challenger = each.payload.trial.arm == "strict"
        assert each.history.get("device_cards") == (number if is_challenger else None)
        assert each.option == ("block" if is_challenger and number >= 2 else "approve")
        assert each.propensity == (0.5 if number >= 2 else 1)


def test_a_case_counts_once_however_many_steps_and_reports_it_has(decider):
    first = decide(decider, "ann", "c", "d", amount=0.1)
    assert first.option == "review"
    (second,) = decider.decide([Request("", {}, previous_decision_id=first.id)])
    other = "block" if second.option == "approve" else "approve"
    third = record_override(decider, OverrideRequest(second.id, other, "who", "why", "because"))
    assert [each.history["card_today"] for each in (first, second, third)] == [0, 0, 0]
    record_outcomes(decider, [OutcomeReport(each.id, {"was_fraud": True}) for each in (first, third)])
    seen = decide(decider, "bo", "other", "d").history
    assert (seen["device_month"], seen["device_frauds"], seen["fraud_neighbours"]) == (1, 1, 1)
    record_outcomes(decider, [OutcomeReport(second.id, {"was_fraud": False})])
    assert decide(decider, "bo", "other", "d").history["device_frauds"] == 0
    assert not verify(decider.journal, {}).faults


def test_a_late_follow_up_on_a_busy_device_leaves_out_its_own_transaction(decider):
    first = decide(decider, "ann", "c", "d", amount=0.1)
    record_events(decider, [EventReport("transaction", "bo", ids={"device": "d"})] * 1500)
    (second,) = decider.decide([Request("", {}, previous_decision_id=first.id)])
    assert decider.journal.store.execute("SELECT 1 FROM busy_entities")
    assert second.history["device_month"] == 1500


def test_an_id_that_many_share_links_nobody_and_its_events_are_not_read(policy, store, monkeypatch):
    only_links = POLICY.replace("per: device", "per: card")
    with closing(Journal(store)) as journal:
        decider = Decider([policy(only_links)], journal)
        crowd = [EventReport("transaction", f"s{number}", ids={"device": "gateway"}) for number in range(3000)]
        record_events(decider, crowd)
        record_outcomes(decider, [OutcomeReport(decide(decider, "s1", "k", "own").id, {"was_fraud": True})])
        sizes = []
        joined = event_keys._joined
        monkeypatch.setattr(event_keys, "_joined", lambda rows: sizes.append(len(found := joined(rows))) or found)
        assert decide(decider, "ann", "c", "gateway").history["fraud_neighbours"] == 0
        assert 0 < sum(sizes) < 300 * 100
        assert decide(decider, "ann", "c", "own").history["fraud_neighbours"] == 1


def test_a_budget_is_shared_out_among_the_rows_that_history_allows(policy, store, tmp_path):
    loaded = policy(POLICY + "limits: {approvals: {count: approve, at_most: 4}}")
    times = [f"2026-01-01T0{hour}:00:00Z" for hour in (5, 4, 3, 2, 1, 6, 7)]
    rows = {"subject_id": list("abcdefg"), "card": list("xxxxxyz"), "amount": [90, 80, 7, 6, 2, 5, 4], "as_of": times}
    pl.DataFrame(rows | {"device": None}).write_csv(tmp_path / "in.csv")
    for options in ({}, {"store": store}):
        decision.batch(loaded, tmp_path / "in.csv", tmp_path / "out.parquet", **options)
        options = pl.read_parquet(tmp_path / "out.parquet")["option"].to_list()
        assert options == ["block", "block", "approve", "approve", "review", "approve", "approve"]


def test_erase_and_prune_reach_ids(decider, store, real_clock):
    def stored_text():
        return repr([query(store, f"SELECT * FROM {table}") for table in ("events", "event_keys", "decisions", "acts")])

    made = decide(decider, "ann", "card-of-ann", "shared-device")
    decide(decider, "bo", "card-of-bo", "shared-device")
    record_outcomes(decider, [OutcomeReport(made.id, {"was_fraud": True})])
    record_events(decider, [EventReport("stolen_added", ids={"card": "card-of-ann"})])
    assert not erase(decider.journal, "ann", "test").kept
    assert "card-of-ann" not in stored_text()
    later = decide(decider, "cy", "card-of-ann", "shared-device", dry_run=True).history
    assert (later["card_today"], later["device_month"], later["device_frauds"], later["is_stolen"]) == (0, 1, 0, True)
    assert erase_id(decider.journal, "card", "card-of-ann", "test").events == 1
    assert decide(decider, "cy", "card-of-ann", dry_run=True).option == "approve"

    real_clock.time += timedelta(days=10)
    prune(decider.journal, 5, "test")
    assert decide(decider, "cy", "c", "shared-device", dry_run=True).history["device_month"] == 1, "it is in a window"
    real_clock.time += timedelta(days=30)
    prune(decider.journal, 5, "test")
    assert "card-of-bo" not in stored_text()
    assert "shared-device" not in stored_text()
    assert not verify(decider.journal, {}).faults


@pytest.mark.parametrize("change", ["DELETE FROM event_keys", "UPDATE event_keys SET time = time - 1"])
def test_verify_finds_a_change_to_the_index_that_history_is_read_from(decider, store, change):
    decide(decider, "ann", "c")
    query(store, change)
    assert "index of events" in "".join(verify(decider.journal, {}).faults)


def test_a_request_id_is_found_whoever_sent_it_and_is_never_guessed(decider):
    one = decide(decider, "ann", "c", request_id="t1", caller="gateway")
    for caller in ("gateway", "shop"):
        decide(decider, "bo", "d", request_id="t2", caller=caller)
    reports = [OutcomeReport("", {}, request_id=each, caller="chargebacks") for each in ("t1", "t2", "t3")]
    found, shared, unknown = find_decisions(decider.journal, reports)
    assert found == one.id
    assert "fits 2 decisions" in str(shared)
    assert isinstance(unknown, decision.NotFoundError)
    assert isinstance(find_decisions(decider.journal, reports, lambda policy: False)[0], decision.NotFoundError)


def test_a_row_of_outcomes_that_fits_several_decisions_is_listed(decider):
    def at(day, hour=12):
        return int(datetime(2026, 1, day, hour, tzinfo=UTC).timestamp()) * 10**6

    made = [decide(decider, "ann", "c", as_of=time) for time in (at(1), at(5, 9), at(5, 15))]
    alone = decide(decider, "bo", "d", as_of=at(1))
    rows = [
        ("ann", "2026-01-20", None, True, None),
        ("ann", "2026-01-20", "2026-01-05", True, None),
        ("ann", "2026-01-20", "2026-01-01", True, None),
        ("ann", "2026-01-20", "2026-01-02", True, None),
        ("ann", "2026-01-20", None, None, 50),
        ("bo", "2026-01-20", None, True, None),
    ]
    frame = pl.DataFrame(rows, ["subject_id", "date", "decided_on", "was_fraud", "paid"], orient="row")
    added, problems = load_outcomes(decider, Table(frame), "test")
    assert (added, list(problems)) == (3, [1, 2, 4])
    assert "fits 3 decisions" in problems[1]
    stored = decider.journal.outcomes([each.id for each in (*made, alone)])
    assert {key: [each.name for each in some] for key, some in stored.items()} == {
        made[0].id: ["was_fraud"],
        made[2].id: ["paid"],
        alone.id: ["was_fraud"],
    }


def test_silence_at_maturity_means_genuine_unless_the_case_was_blocked(decider):
    old = [decide(decider, "ann", "c", as_of=now() - 40 * DAY + turn) for turn in range(4)]
    decide(decider, "bo", "d", as_of=now() - DAY)
    record_outcomes(decider, [OutcomeReport(old[1].id, {"was_fraud": True})])
    cases = export(load_portfolio(decider.journal, "test", now(), all_inputs=True))
    assert cases["was_fraud"].to_list() == [False, True, False, None, None]
    assert cases["card"].to_list() == list("ccccd")


def test_lists_values_and_chargebacks_through_a_server_and_the_commands(policy, store, tmp_path, cli):
    policy(POLICY)
    pl.DataFrame({"Card": [7, 8, 8]}).write_csv(tmp_path / "stolen.csv")
    pl.DataFrame({"card": ["8.0", "88"]}).write_csv(tmp_path / "found.csv")
    assert "no policy reads a list" in cli(
        "list", "stolen", "--add", tmp_path / "stolen.csv", "--store", store, status=1
    )
    with (
        running_server([tmp_path], store, "--http", "127.0.0.1:0") as server,
        decision.Client(server.address) as client,
    ):
        assert "Added 2 ids" in cli("list", "stolen", "--add", tmp_path / "stolen.csv", "--store", store)
        assert client.decide("test", {"card": 8}, subject_id="ann").option == "block"
        said = cli(
            "list", "stolen", "--remove", tmp_path / "found.csv", "--store", store, "--output", tmp_path / "all.csv"
        )
        assert "Removed 1 id\n1 id was not on the list: 88" in said
        made = client.decide("test", {"card": 8, "device": "d"}, subject_id="ann", request_id="t1")
        assert made.option == "approve"
        assert client.record_event("stolen_added", ids={"card": 9})
        assert client.record_event("promise", subject_id="bo", values={"due": "2027-02-01"})
        for kind, fields, cause in (
            ("stolen_added", {"subject_id": "bo"}, "needs the card"),
            ("stolen_added", {"ids": {"crad": 9}}, "card"),
            ("promise", {"subject_id": "bo", "values": {"due": "soon"}}, "must be a date"),
            ("promise", {"subject_id": "bo", "values": {"dew": 1}}, "due"),
        ):
            with pytest.raises(decision.InputError, match=cause):
                client.record_event(kind, **fields)
        body = {"outcomes": [{"request_id": "t1", "values": {"was_fraud": True}}]}
        address = f"http://{server.also['http']}/v1/record-outcomes"
        with request.urlopen(
            request.Request(address, json.dumps(body).encode(), {"Content-Type": "application/json"})
        ) as reply:
            (result,) = json.load(reply)["results"]
        assert (result["decision_id"], result["recorded"]) == (made.id, 1)
        assert client.record_outcome(request_id="t1", values={"was_fraud": True}) == 0
        seen = client.get_decision(client.decide("test", {"card": 9, "device": "d"}, subject_id="bo").id).history
    assert (seen["is_stolen"], seen["promised_by"], seen["fraud_neighbours"]) == (True, "2027-02-01", 1)
    assert pl.read_csv(tmp_path / "all.csv")["id"].to_list() == [7]
    changes = cli("list", "stolen", "--find", "8", "--store", store).splitlines()
    assert ["added by" in changes[0], "removed by" in changes[1]] == [True, True]


def test_a_file_of_events_gives_features_what_it_gives_the_service(decider, tmp_path, store, cli):
    events = pl.DataFrame(
        [
            ("ann", "transaction", "2026-01-01T10:00:00Z", "c", "d", None),
            (None, "stolen_added", "2026-01-04T10:00:00Z", "e", None, None),
            ("bo", "promise", "2026-01-02T10:00:00Z", None, None, "2026-02-01"),
        ],
        ["subject_id", "kind", "time", "card", "device", "due"],
        orient="row",
    )
    events.with_columns(note=1).write_csv(tmp_path / "events.csv")
    assert "not stored: note" in cli("events", tmp_path / "events.csv", "--store", store)
    assert "Added 0 events" in cli("events", tmp_path / "events.csv", "--store", store)
    times = [datetime(2026, 1, day, 12, tzinfo=UTC) for day in (1, 2, 3, 4)]
    live = [decide(decider, "bo", "e", "d", as_of=int(time.timestamp()) * 10**6).history for time in times]
    rows = {"subject_id": "bo", "as_of": times, "card": "e", "device": "d", "was_fraud": None, "was_fraud_at": None}
    pl.DataFrame(rows).write_csv(tmp_path / "past.csv")
    cli(
        "features",
        tmp_path,
        tmp_path / "past.csv",
        "--events",
        tmp_path / "events.csv",
        "--output",
        tmp_path / "out.csv",
    )
    assert pl.read_csv(tmp_path / "out.csv").select(list(live[0])).to_dicts() == live
    assert [(each["device_month"], each["is_stolen"]) for each in live] == [
        (1, False),
        (2, False),
        (3, False),
        (4, True),
    ]


def test_a_request_that_waits_for_a_long_history_keeps_its_place_before_later_ones_on_its_card(decider, store):
    record_events(decider, [EventReport("transaction", f"s{number}", ids={"device": "busy"}) for number in range(6000)])
    sent = [("ann", "c", "busy"), ("cy", "c", None), ("di", "other", None)]
    requests = [Request("test", {"card": card, "device": device}, subject_id=subject) for subject, card, device in sent]
    with ThreadPoolExecutor(1) as executor:
        decider.archive.events.background = Background(executor, lambda: Journal(store))
        answers = decider.decide(requests)
    assert [isinstance(each, HistoryNotReadyError) for each in answers] == [True, True, False]


def test_a_case_is_exported_and_judged_on_the_history_that_it_began_with(policy, store, tmp_path):
    rows = pl.DataFrame(
        {"device_frauds": [0.0, 1.0] * 200, "bad": [False, True, False, True, True, False, False, True] * 50}
    )
    decision.train(rows, "bad", "scorecard").save(tmp_path / "model.json")
    with closing(Journal(store)) as journal:
        decider = Decider([policy(POLICY + "models: {fraud: {file: model.json}}")], journal)
        start = now() - 40 * DAY
        first = decide(decider, "ann", "c", "d", amount=0.1, as_of=start, request_id="t1")
        record_outcomes(decider, [OutcomeReport(first.id, {"was_fraud": True}, start + 10)])
        (second,) = decider.decide([Request("", {"amount": 0.2}, previous_decision_id=first.id, as_of=start + 20)])
        (case,) = export(load_portfolio(journal, "test", now(), all_inputs=True)).to_dicts()
    assert second.scores["fraud"] > first.scores["fraud"] == case["score_fraud"]
    assert (case["device_frauds"], case["amount"], case["request_id"]) == (0, 0.2, "t1")


def test_an_override_undoes_what_the_overridden_option_added(policy, store):
    text = POLICY.replace("{amount: amount}}", "{amount: amount}, spend: {amount: amount, options: [approve]}}")
    with closing(Journal(store)) as journal:
        decider = Decider([policy(text.replace("history:\n", "history:\n  spent: {sum: spend, per: card}\n"))], journal)
        latest = decide(decider, "ann", "c", amount=50)
        for option, spent in (("block", 0), ("approve", 50)):
            latest = record_override(decider, OverrideRequest(latest.id, option, "who", "why", "because"))
            assert decide(decider, "bo", "c", dry_run=True).history["spent"] == spent
        assert not verify(journal, {}).faults


def test_a_past_request_takes_chargebacks_and_corrections_and_is_not_logged_again(decider, store, tmp_path, cli):
    def frauds():
        return decide(decider, "bo", "k", "d", dry_run=True).history["device_frauds"]

    def report(value, **more):
        frame = pl.DataFrame({"request_id": ["old"], "was_fraud": [value], **more})
        return load_outcomes(decider, Table(frame), "test")

    rows = {"request_id": ["old"], "subject_id": "ann", "as_of": to_datetime(now() - DAY), "card": "c", "device": "d"}
    pl.DataFrame(rows).write_csv(past := tmp_path / "past.csv")
    assert "Added 1 past request" in cli("events", past, "--policy", tmp_path, "--store", store)
    assert (report(True, was_fraud_at=f"{to_datetime(now()):%Y-%m-%d}"), frauds()) == ((1, {}), 1)
    assert (report(True), frauds()) == ((0, {}), 1)
    assert (report(False), frauds()) == ((1, {}), 0)
    assert "Added 0 past requests" in cli("events", past, "--policy", tmp_path, "--store", store)
    decision.batch(tmp_path, past, tmp_path / "out.csv", store=store)
    assert "count it twice" in pl.read_csv(tmp_path / "out.csv")["error"].item()
    assert not verify(decider.journal, {}).faults


@pytest.mark.parametrize("window", [", days: 30", ""])
def test_pruning_has_a_busy_history_read_again_only_if_its_values_change(policy, store, window):
    loaded = policy(
        POLICY.replace("{count: transaction, per: device, days: 30}", f"{{count: transaction, per: device{window}}}")
    )
    with closing(Journal(store)) as journal:
        decider = Decider([loaded], journal)
        for days, device in ((60, "busy"), (1, "busy"), (60, "gone")):
            old = {"time": now() - days * DAY, "ids": {"device": device}}
            record_events(decider, [EventReport("transaction", f"s{number}", **old) for number in range(1200)])
        assert decide(decider, "ann", "c", "busy", dry_run=True).history["device_month"] == (1200 if window else 2400)
        before = set(query(store, "SELECT entity, generation FROM busy_entities"))
        prune(journal, 40, "test")
        after = set(query(store, "SELECT entity, generation FROM busy_entities"))
        assert (len(before), len(after), after < before) == (2, 1, bool(window))
        assert decide(decider, "ann", "c", "busy", dry_run=True).history["device_month"] == 1200
        assert not verify(journal, {}).faults

"""Every way of working out history gives what was known at `as_of`, as a plain count and networkx find it."""

import random
from contextlib import closing
from dataclasses import replace

import polars as pl
import pytest

import decision
from decision.analysis import replay
from decision.analysis.export import export
from decision.analysis.portfolio import load_portfolio
from decision.batches import files
from decision.batches.past_events import load_past_requests
from decision.cases.audit.verify import verify
from decision.cases.reports.outcomes import OutcomeReport, record_outcomes
from decision.journal.history import busy_entities, event_keys, events
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.history import kept_events, reader
from decision.pipeline.requests import Request
from decision.policy.names import Namespace
from decision.tables.table import Table
from decision.times import now, parse_date
from tests.history.streams import POLICY, as_frame, expected_values, simulated_stream


@pytest.fixture(params=["short", "long"])
def histories(request, monkeypatch):
    """With `long`, a few events are enough for an entity to be kept in memory with running totals."""
    if request.param == "long":
        monkeypatch.setattr(busy_entities, "MANY_EVENTS", 6)
        monkeypatch.setattr(events, "_SAMPLED_OF_256", 128)
        monkeypatch.setattr(kept_events, "_LEAST_RECENT", 2)
        monkeypatch.setattr(reader, "_LONG_HISTORY", 20)
        monkeypatch.setattr(event_keys, "_PAGE", 7)


def as_request(each, **more):
    ids = {"request_id": each.request_id, "subject_id": each.subject_id, "account_id": each.account_id}
    return Request("test", each.inputs(), as_of=each.as_of, **ids, **more)


def assert_close(found, expected):
    assert len(found) == len(expected)
    for place, (one, other) in enumerate(zip(found, expected, strict=True)):
        for name, value in other.items():
            assert one[name] == (value and pytest.approx(value, rel=1e-14, abs=1e-12)), f"{name} in row {place}"


def serve(replicas, stream, rng):
    """Sends the stream in blocks, each to either replica. A label is reported before it is due, or at the last moment."""
    waiting = []
    answers = []
    while len(answers) < len(stream):
        block = [stream[len(answers)]]
        for each in stream[len(answers) + 1 :][: rng.choice([0, 3, 40])]:
            if any(earlier.was_fraud_at is not None and earlier.was_fraud_at <= each.as_of for earlier in block):
                break  # its label must be reported first
            block.append(each)
        due = block[-1].as_of + rng.choice([0, 0, 10**11])
        reports = [report for report in waiting if report.observed_at <= due]
        waiting = [report for report in waiting if report.observed_at > due]
        rng.shuffle(reports)
        assert set(record_outcomes(rng.choice(replicas), reports)) <= {1}
        made = rng.choice(replicas).decide(list(map(as_request, block)))
        for each, answer in zip(block, made, strict=True):
            waiting += [OutcomeReport(answer.id, {"was_fraud": value}, time) for time, value in each.reports()]
        answers += made
    record_outcomes(replicas[0], waiting)
    return answers


@pytest.mark.parametrize("seed", range(2))
def test_features_equal_the_live_service_with_late_and_corrected_labels(policy, tmp_path, store, histories, seed):
    loaded = policy(POLICY)
    stream = simulated_stream(seed, 300)
    expected = expected_values(stream)
    assert all(any(row[name] for row in expected) for name in expected[0]), "each value must come up"
    with closing(Journal(store)) as first, closing(Journal(store)) as second:
        live = serve([Decider([loaded], first), Decider([loaded], second)], stream, random.Random(seed))
        assert not verify(first, {}).faults
        assert replay.check(first, "test").light == "green"
        exported = export(load_portfolio(first, "test", now(), all_inputs=True), "was_fraud")
    assert [each.option for each in live] == [each.option for each in stream]
    assert_close([each.history for each in live], expected)
    from_file = decision.features(tmp_path, as_frame(stream)).select(list(expected[0]))
    assert from_file.to_dicts() == [each.history for each in live], "they must agree to the last bit"
    approved = [row for row, each in zip(expected, stream, strict=True) if each.option == "approve"]
    assert sorted(exported["shop_frauds"]) == sorted(row["shop_frauds"] for row in approved)
    assert not {"card", "device", "shop"} & set(exported.columns)


@pytest.mark.parametrize("seed", range(3))
def test_features_do_not_depend_on_the_order_of_the_rows(policy, tmp_path, seed):
    policy(POLICY)
    stream = simulated_stream(seed + 10, 500)
    random.Random(seed).shuffle(stream)
    in_order = sorted(stream, key=lambda each: each.as_of)  # rows of one instant stay in the file's order
    expected = dict(zip((each.request_id for each in in_order), expected_values(in_order), strict=True))
    found = decision.features(tmp_path, as_frame(stream))
    assert_close(found.to_dicts(), [expected[each.request_id] for each in stream])


def test_a_backdated_request_sees_nothing_that_came_later(policy, tmp_path, histories):
    loaded = policy(POLICY)
    stream = simulated_stream(20, 300)
    expected_values(stream)
    with closing(Journal(tmp_path / "journal.db")) as journal:
        decider = Decider([loaded], journal)
        serve([decider], stream, random.Random(0))
        for asked in stream[::15]:
            asked = replace(asked, as_of=asked.as_of + 1, request_id="")
            known = [each for each in stream if each.as_of < asked.as_of]
            (answer,) = decider.decide([as_request(asked, dry_run=True)])
            assert_close([answer.history], expected_values([*known, asked])[-1:])


def test_a_batch_and_its_dry_runs_agree_in_any_row_order(policy, tmp_path, store, histories, monkeypatch):
    monkeypatch.setattr(files, "_ROWS_AS_REQUESTS", 70)
    loaded = policy(POLICY)
    stream = [replace(each, was_fraud_at=None, was_fraud_corrected_at=None) for each in simulated_stream(30, 400)]
    random.Random(0).shuffle(stream)
    in_order = sorted(stream, key=lambda each: each.as_of)
    expected = dict(zip((each.request_id for each in in_order), expected_values(in_order), strict=True))
    as_frame(stream).drop("option").write_parquet(tmp_path / "in.parquet")

    def run(**options):
        decision.batch(loaded, tmp_path / "in.parquet", tmp_path / "out.parquet", **options)
        decided = pl.read_parquet(tmp_path / "out.parquet")
        assert decided.select("request_id", "option").rows() == [(each.request_id, each.option) for each in stream]
        return decided

    run()
    logged = run(store=store, run="first")
    run(store=store, dry_run=True)  # the journal now holds these very rows, and later ones
    assert run(store=store, run="first")["decision_id"].equals(logged["decision_id"])
    with closing(Journal(store)) as journal:
        archive = Decider([], journal).archive
        found = [archive.get(each).history for each in logged["decision_id"]]
    assert_close(found, [expected[each.request_id] for each in stream])


def test_a_loaded_past_gives_the_history_that_deciding_it_would_have(policy, tmp_path, store):
    loaded = policy(POLICY)
    stream = simulated_stream(40, 300)
    expected_values(stream)
    names = Namespace.of(loaded.definition.bundle)
    with closing(Journal(store)) as journal:
        added, outcomes = load_past_requests(journal, names, Table(as_frame(stream)), "test")
        assert (added, outcomes > 50) == (300, True)
        assert load_past_requests(journal, names, Table(as_frame(stream)), "test") == (0, 0)
        for asked in stream[::20]:
            asked = replace(asked, as_of=asked.as_of + 1, request_id="")
            (answer,) = Decider([loaded], journal).decide([as_request(asked, dry_run=True)])
            known = [each for each in stream if each.as_of < asked.as_of]
            assert_close([answer.history], expected_values([*known, asked])[-1:])
        assert not verify(journal, {}).faults


def test_replay_works_out_the_history_that_a_candidate_adds_or_changes(policy, tmp_path, histories):
    stream = simulated_stream(50, 300)
    expected = expected_values(stream)
    without_links = "\n".join(
        line for line in POLICY.splitlines() if "through" not in line and "shop_cards" not in line
    )
    with closing(Journal(tmp_path / "journal.db")) as journal:
        decider = Decider([policy(without_links, parameters={"large": 90})], journal)
        logged = serve([decider], stream, random.Random(0))
        again = replay.rerun_candidate(decider.archive, policy(POLICY), logged)
    assert_close([each.history for each in again], expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"request_id": pl.lit("same")}, "row 2: an earlier row has the request_id"),
        ({"was_fraud": True, "was_fraud_at": None}, "row 1: was_fraud is true"),
        ({"was_fraud_at": pl.col("as_of") - pl.duration(days=1)}, "before the time of the request"),
        ({"was_fraud_at": pl.col("as_of").max(), "was_fraud_corrected_at": "as_of"}, "must come after"),
        ({"as_of": pl.col("as_of").dt.replace_time_zone(None)}, "with its offset"),
        ({"card": pl.lit(" 7")}, "white space"),
        ({"option": pl.lit("aprove")}, "approve"),
    ],
)
def test_features_refuse_a_file_that_the_service_could_not_have_seen(policy, tmp_path, change, cause):
    policy(POLICY)
    stream = simulated_stream(0, 20)
    expected_values(stream)
    frame = as_frame(stream).with_columns(was_fraud_corrected_at=None).with_columns(**change)
    with pytest.raises(decision.DataError, match=cause):
        decision.features(tmp_path, frame)


def test_a_training_table_has_the_period_asked_for_and_nothing_that_was_known_only_afterwards(policy, tmp_path):
    policy(POLICY + "values: {times_usual: 'amount / coalesce(card_mean, amount)'}")
    stream = simulated_stream(60, 200)
    expected = expected_values(stream)
    frame = as_frame(stream).with_columns(was_fraud=pl.when(pl.col("was_fraud_at").is_not_null()).then("was_fraud"))
    table = decision.features(tmp_path, frame, outcome="was_fraud", values=["times_usual"], since="2025-06-20")
    start = parse_date("2025-06-20", "since")
    # Silence says nothing of a transaction that was blocked.
    kept = [
        (each, row)
        for each, row in zip(stream, expected, strict=True)
        if each.as_of >= start and (each.option == "approve" or each.was_fraud_at)
    ]
    assert 0 < len(kept) < len(stream)
    assert table.columns == ["as_of", "amount", "shop_type", "abroad", *expected[0], "times_usual", "was_fraud"]
    assert table["was_fraud"].to_list() == [each.was_fraud for each, _ in kept]
    assert table["times_usual"].to_list() == pytest.approx(
        [each.amount / (row["card_mean"] or each.amount) for each, row in kept]
    )
    with pytest.raises(decision.InputError, match="until must be"):
        decision.features(tmp_path, frame, until="soon")

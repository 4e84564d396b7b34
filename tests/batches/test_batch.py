import gzip
import json
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

import decision
from decision.authoring.templates import shipped
from decision.demo.books import AS_OF, BOOKS
from decision.files import remove_drafts, replacing
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.times import parse_timestamp
from tests.postgres import query


@pytest.mark.parametrize("name", ["origination", "collections", "fraud"])
def test_a_file_gets_what_the_service_would_answer_and_log(name, run, store, tmp_path, real_clock):
    real_clock.time = AS_OF
    policy, inputs = decision.load(shipped(name)), BOOKS[name].draw(400, 1).select(pl.exclude("^.*:.*$"))
    subjects = [f"s{number % 150}" for number in range(len(inputs))]
    results, summary = run(policy, inputs.with_columns(subject_id=pl.Series(subjects)), store=store, as_of=AS_OF)
    as_of = parse_timestamp(AS_OF, "")
    with closing(Journal(tmp_path / "live.db")) as live, closing(Journal(store)) as batched:
        decider, archive = Decider([policy], live), Decider([], batched).archive
        for row, subject, result in zip(inputs.to_dicts(), subjects, results.to_dicts(), strict=True):
            (expected,) = decider.decide([Request(name, row, subject_id=subject, as_of=as_of)])
            logged = archive.get(result["decision_id"])
            assert (result["option"], result["subject_id"]) == (expected.option, subject)
            assert result["reasons"] == [each.text for each in expected.payload.reasons]
            assert all(result[f"term_{term}"] == value for term, value in expected.terms.items())
            np.testing.assert_array_equal(logged.payload.numbers, expected.payload.numbers)
            for field in ("history", "plan", "reasons", "timing"):
                np.testing.assert_equal(getattr(logged.payload, field), getattr(expected.payload, field))
            assert decider.archive.rebuild_decision(logged).option == result["option"]
    assert (summary.rows, summary.failed, summary.is_clean) == (400, 0, True)


def test_every_format_gives_the_same_decisions(treatment, accounts, tmp_path):
    policy, frame = treatment(), accounts(300)
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_ndjson(tmp_path / "a.jsonl")
    frame.write_excel(tmp_path / "a.xlsx", position="A3")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(frame.write_csv().encode()))
    saved = frame.with_columns(pl.col("bankrupt").replace_strict({True: "Yes", False: "No"}))
    saved = saved.rename(lambda name: name if name == "account_id" else f" {name.replace('_', ' ').upper()}")
    text = saved.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    (tmp_path / "a.csv").write_text(f"Accounts in January\r\n\r\n{text}\r\n", encoding="utf-8-sig")
    expected = policy.decide_table(frame)
    for name in ("a.parquet", "a.jsonl", "a.xlsx", "a.csv.gz", "a.csv"):
        decision.batch(policy, tmp_path / name, tmp_path / "out.parquet")
        results = pl.read_parquet(tmp_path / "out.parquet")
        assert_frame_equal(results[expected.columns], expected)
        assert results["account_id"].to_list() == frame["account_id"].to_list()
    for name, read in (("out.csv", pl.read_csv), ("out.jsonl", pl.read_ndjson)):
        decision.batch(policy, tmp_path / "a.csv", tmp_path / name)
        assert_frame_equal(read(tmp_path / name)["option", "expected_value"], expected["option", "expected_value"])


def test_bad_rows_keep_their_place_and_set_the_exit_status(dial, tmp_path, cli):
    dial()
    rows = ["a,5,=1+1", "b,lots,x", "c,1,x,extra", ",3,x", "e,,x", f"{'f' * 300},1,x", "g,-1,x"]
    (tmp_path / "in.csv").write_text("\n".join(["customer,gain,option", *rows]))
    files = tmp_path / "dial.yaml", tmp_path / "in.csv", "--output", tmp_path / "out.csv", "--store", tmp_path / "j.db"
    said = cli("batch", *files, "--subject", "customer", status=1)
    results = pl.read_csv(tmp_path / "out.csv")
    assert results["option"].to_list() == ["call", *[None] * 5, "wait"]
    assert results["input_option"][0] == "'=1+1"
    for error, cause in zip(
        results["error"][1:6], ["'lots'", "cells", "subject_id is required", "gain is required", "256"], strict=True
    ):
        assert cause in error
    assert "decided 2 of 7 rows" in said
    assert "data row 2: gain must be a number" in said
    assert query(tmp_path / "j.db", "SELECT subject_id FROM decisions ORDER BY 1") == [("a",), ("g",)]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"subject_id": ["a"], "gian": [1]}, "no column 'gain' .did you mean 'gian'"),
        ({"gain": [1]}, "subject_id is required"),
        ({"subject_id": ["a"], "gain": [1], "Calls": [0]}, "read from the journal"),
    ],
)
def test_a_file_that_cannot_be_decided_is_refused_before_anything_is_written(columns, cause, dial, run, tmp_path):
    with pytest.raises(decision.DataError, match=cause):
        run(dial(), pl.DataFrame(columns), store=tmp_path / "j.db")
    assert {path.name for path in tmp_path.iterdir()} == {"dial.yaml", "in.parquet"}


def test_the_output_cannot_replace_the_input(treatment, accounts, tmp_path):
    accounts(3).write_csv(tmp_path / "a.csv")
    with pytest.raises(decision.DataError, match="would replace"):
        decision.batch(treatment(), tmp_path / "a.csv", tmp_path / "a.csv")


def test_no_rows_and_only_bad_rows_give_the_usual_columns(treatment, accounts, run, store):
    policy = treatment("limits: {reviews: {count: review, at_most: 5}}")
    usual = run(policy, accounts(5))[0].schema
    for frame in (
        accounts(3).clear(),
        accounts(3).with_columns(p_bad=2.0),
        accounts(3).with_columns(p_bad=pl.lit("x")),
    ):
        results, summary = run(policy, frame, store=store)
        assert (results.schema, summary.failed) == (usual, len(frame))
        assert summary.sheets()


def test_a_dry_run_reads_history_and_changes_nothing(dial, run, store):
    frame = pl.DataFrame({"subject_id": ["a", "a", "a", "b"], "gain": 1})
    assert run(dial(), frame, store=store)[0]["option"].to_list() == ["call", "call", "wait", "call"]
    results, _ = run(dial(), frame, store=store, dry_run=True)
    assert results["option"].to_list() == ["wait", "wait", "wait", "call"]
    assert results["decision_id"].count() == 0
    assert query(store, "SELECT (SELECT count(*) FROM decisions), count(*) FROM events") == [(4, 3)]


def test_a_named_run_or_a_request_id_decides_a_row_once(dial, run, store):
    policy, frame = dial(), pl.DataFrame({"subject_id": ["a", "b"], "gain": 1.0})
    first, _ = run(policy, frame, store=store, run="monday")
    again, summary = run(policy, frame, store=store, run="monday")
    assert_frame_equal(first, again)
    assert summary.resumed == 2
    with pytest.raises(decision.ConflictError, match="monday"):
        run(policy, frame.reverse(), store=store, run="monday")
    with closing(Journal(store)) as journal:
        (live,) = Decider([policy], journal).decide([Request("dial", {"gain": 1.0}, request_id="r1", subject_id="a")])
    results, _ = run(policy, frame.with_columns(request_id=pl.lit("r1")), store=store)
    assert results["decision_id"].to_list() == [live.id, None]
    assert "already used for other content" in results["error"][1]


def test_a_rerun_does_not_bring_back_an_erased_person(dial, run, store, cli):
    policy, frame = (
        dial("limits: {n: {count: call, at_most: 1}}"),
        pl.DataFrame({"subject_id": ["a", "b"], "gain": [2, 1]}),
    )
    run(policy, frame, store=store, run="r")
    cli("erase", "a", "--store", store)
    results, _ = run(policy, frame, store=store, run="r")
    assert (results["option"].to_list(), "erased" in results["error"][0]) == ([None, "wait"], True)
    assert "ok: 2 decisions (1 erased)" in cli("verify", "--store", store)


def test_only_the_drafts_of_dead_runs_are_cleared(tmp_path):
    (tmp_path / ".out.csv.0123abcd.partial").touch()
    with replacing(tmp_path / "out.csv") as living:
        remove_drafts(tmp_path / "out.csv")
        assert list(tmp_path.iterdir()) == [living]


def test_a_script_needs_no_main_guard(dial, tmp_path):
    dial()
    pl.DataFrame({"subject_id": range(21_000), "gain": 1}).write_parquet(tmp_path / "in.parquet")
    call = "decision.batch(decision.load('dial.yaml'), 'in.parquet', 'out.csv', workers=2)"
    (tmp_path / "job.py").write_text(f"import decision\nprint({call}.rows)")
    done = subprocess.run(
        [sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120, check=True
    )
    assert done.stdout == "21000\n"


def test_each_row_may_have_its_own_time(dial, run, store, real_clock):
    real_clock.time = datetime(2026, 1, 1, tzinfo=UTC)
    times = ["2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z", "2026-01-03T00:00:00Z", "2026-02-01T00:00:00Z", "soon"]
    times += ["2199-01-01T00:00:00Z", "2025-01-01T00:00:00Z"]
    results, _ = run(dial(), pl.DataFrame({"subject_id": "a", "gain": 1, "as_of": times}), store=store)
    # The last row is the earliest, so it is decided first. Its call counts on the real clock, beside the first row's.
    assert results["option"].to_list() == ["call", "wait", "wait", "call", None, None, "call"]
    assert "93 days in the future" in results["error"][5]
    with pytest.raises(decision.InputError, match="93 days in the future"):
        run(dial(), pl.DataFrame({"subject_id": ["a"], "gain": 1}), store=store, as_of=times[5])


def test_an_experiment_gives_each_subject_the_arm_that_the_service_would(dial, run, store):
    policy = dial("experiment: {name: e, holdout: {share: 0.3, option: wait}}")
    subjects = [f"s{number}" for number in range(200)]
    results, _ = run(policy, pl.DataFrame({"subject_id": subjects, "gain": 1}), store=store)
    with closing(Journal(store)) as journal:
        live = Decider([policy], journal).decide([Request("dial", {"gain": 1}, subject_id=each) for each in subjects])
    assert results["arm"].to_list() == [each.payload.trial.arm for each in live]
    assert set(results["arm", "option"].rows()) == {("holdout", "wait"), ("champion", "call")}
    limited = dial("experiment: {name: e, holdout: {share: 0.3, option: wait}}\nlimits: {n: {count: call, at_most: 5}}")
    results, _ = run(limited, pl.DataFrame({"subject_id": subjects, "gain": range(1, 201)}))
    assert results.filter(arm="holdout")["limited_by"].count() == 0 < results["limited_by"].count()


def test_a_killed_run_resumes_without_deciding_or_reserving_twice(dial, store, tmp_path, cli):
    dial("limits: {agents: {count: call, at_most: 30000}}")
    rng, count, output = np.random.default_rng(0), 90_000, tmp_path / "out.csv"
    frame = pl.DataFrame({"subject_id": rng.integers(20_000, size=count).astype(str), "gain": rng.normal(size=count)})
    frame.write_parquet(tmp_path / "in.parquet")
    Journal(store).close()
    command = [
        "batch",
        tmp_path / "dial.yaml",
        tmp_path / "in.parquet",
        "--output",
        output,
        "--store",
        store,
        "--workers",
        "2",
    ]
    with subprocess.Popen([sys.executable, "-m", "decision", *command]) as process:
        while not query(store, "SELECT 1 FROM decisions LIMIT 1") and process.poll() is None:
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        process.kill()
    _, alive = psutil.wait_procs(workers, timeout=10)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
    before = {row[0] for row in query(store, "SELECT id FROM decisions")}
    assert 0 < len(before) < count
    assert not output.exists()

    summary = json.loads(cli(*command, "--json"))
    results = pl.read_csv(output, schema_overrides={"subject_id": pl.String})
    assert summary["resumed"] == len(before)
    assert results["subject_id"].to_list() == frame["subject_id"].to_list()
    assert before < set(results["decision_id"]) == {row[0] for row in query(store, "SELECT id FROM decisions")}
    calls = results.filter(option="call")
    assert len(calls) == query(store, "SELECT count(*) FROM events")[0][0] == summary["limits"][0]["used"] <= 30_000
    assert calls["subject_id"].value_counts()["count"].max() == 2
    assert not list(tmp_path.glob("*.partial"))


def test_many_workers_give_what_one_gives(dial, run, tmp_path):
    rng, count = np.random.default_rng(1), 45_000
    frame = pl.DataFrame({"subject_id": rng.integers(9000, size=count), "gain": rng.normal(size=count)})
    frame = frame.with_columns(frame["gain"].scatter(range(0, count, 999), None))
    one, three = (run(dial(), frame, store=tmp_path / f"{n}.db", workers=n, as_of=AS_OF)[0] for n in (1, 3))
    assert_frame_equal(one.drop("decision_id"), three.drop("decision_id"))


def test_a_model_may_be_called_stage(policy, run, tmp_path, simulated_loans):
    loans = simulated_loans(300, 0).select("tenure", "bad")
    model = decision.train(loans, "bad", "scorecard")
    model.save(tmp_path / "stage.json")
    loaded = policy("""
    inputs: {tenure: {type: integer}}
    models: {stage: {file: stage.json}}
    decisions: {verdict: {options: [approve, block]}}
    utilities: {u: '1 - 3 * stage if verdict == "approve" else 0'}
    """)
    assert run(loaded, loans)[0]["stage"].to_list() == loaded.decide_table(loans)["stage"].to_list()

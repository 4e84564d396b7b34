"""On a real Spark, with two executors that are processes of their own, and through its Connect server."""

import os
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pyspark
import pytest
from polars.testing import assert_frame_equal
from pyspark.sql import SparkSession
from pyspark.sql.connect.session import SparkSession as ConnectSession

import decision
import decision.spark
from decision.authoring.templates import shipped
from decision.demo.books import AS_OF, BOOKS
from tests.batches.test_follow_ups import POLICY as REVIEWS
from tests.examples import run_example
from tests.history import streams
from tests.postgres import free_port, query


@pytest.fixture(scope="module")
def cluster(programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    with pytest.MonkeyPatch.context() as patch:
        environment = {
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_HOME": pyspark.__path__[0],
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_WORKER_DIR": str(folder),
        }
        for name, value in environment.items():
            patch.setenv(name, value)
        settings = {
            "ui.enabled": False,
            "sql.shuffle.partitions": 4,
            "sql.adaptive.enabled": False,
            "driver.host": "127.0.0.1",
            "plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
            "connect.grpc.binding.address": "127.0.0.1",
            "connect.grpc.binding.port": free_port(),
        }
        builder = SparkSession.builder.master("local-cluster[2,1,1024]")
        session = builder.config(map={f"spark.{name}": value for name, value in settings.items()}).getOrCreate()
        yield session
        session.stop()


@pytest.fixture(scope="module")
def connect(cluster):
    port = cluster.conf.get("spark.connect.grpc.binding.port")
    session = ConnectSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def spark(request):
    return request.getfixturevalue(getattr(request, "param", "cluster"))


@pytest.fixture
def spread(spark):
    def frame_of(local):
        return (
            spark.createDataFrame(local.with_row_index("place").cast({"place": pl.Int64}).to_arrow())
            .repartitionByRange(4, "place")
            .sortWithinPartitions("place")
            .drop("place")
        )

    return frame_of


def test_the_output_is_the_local_one_row_for_row(spark, spread, run):
    policy, frame = decision.load(shipped("origination")), BOOKS["origination"].draw(5000, 3)
    frame = frame.with_columns(frame["amount"].scatter(7, -1), subject_id=pl.int_range(5000))
    results = pl.DataFrame(decision.spark.decide(spread(frame), policy, as_of=AS_OF).toArrow())
    assert_frame_equal(results, run(policy, frame, as_of=AS_OF)[0], check_exact=True)
    assert results["error"].count() == 1
    assert spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() == 3  # the driver too


def test_the_example_runs(spark):
    run_example(decision.spark.decide, spark=spark)


def test_limits_hold_over_all_partitions(spread, run, treatment, accounts):
    policy, frame, rations = (
        treatment("limits: {reviews: {count: review, per: region, at_most: 40}}"),
        accounts(3000),
        [],
    )
    results = decision.spark.decide(spread(frame), policy, as_of=AS_OF, on_ration=rations.append)
    local, summary = run(policy, frame, as_of=AS_OF)
    assert_frame_equal(pl.DataFrame(results.toArrow()), local, check_exact=True)
    assert rations[0].prices["reviews"] == {each.segment: each.price for each in summary.limits}


def test_a_subjects_rows_share_its_contacts_as_they_do_locally(spread, run, dial):
    rng, policy = np.random.default_rng(1), dial("limits: {agents: {count: call, at_most: 150}}")
    frame = pl.DataFrame(
        {"subject_id": rng.integers(100, size=600), "account_id": np.arange(600), "gain": rng.normal(size=600)}
    )
    results = pl.DataFrame(decision.spark.decide(spread(frame), policy, as_of=AS_OF).toArrow())
    assert_frame_equal(results, run(policy, frame, as_of=AS_OF)[0], check_exact=True)


def test_history_by_an_id_follows_the_order_of_time_across_partitions(spread, policy):
    stream = [
        replace(each, was_fraud_at=None, was_fraud_corrected_at=None) for each in streams.simulated_stream(0, 300)
    ]
    streams.expected_values(stream)
    # The latest rows come first, but those of one instant keep their order.
    frame = streams.as_frame(stream).sort("as_of", descending=True, maintain_order=True)
    rows = spread(frame.select("subject_id", "account_id", "as_of", *streams.INPUTS))
    results = pl.DataFrame(decision.spark.decide(rows, policy(streams.POLICY)).toArrow())
    assert results["option"].to_list() == frame["option"].to_list()


def test_exploration_draws_as_it_does_locally(spread, run, dial):
    policy = dial("experiment: {name: e, explore: {share: 0.5, within: 9}}")
    frame = pl.DataFrame({"subject_id": range(200), "gain": 1})
    results = pl.DataFrame(decision.spark.decide(spread(frame), policy, run="r", as_of=AS_OF).toArrow())
    assert_frame_equal(results, run(policy, frame, run="r", as_of=AS_OF)[0], check_exact=True)
    assert results["option"].n_unique() == 2


def test_a_task_that_fails_after_logging_is_retried_without_harm(spread, run, dial, postgres, tmp_path, monkeypatch):
    rng, store, policy = np.random.default_rng(0), postgres.new_database(), dial()
    frame = pl.DataFrame(
        {"subject_id": rng.integers(500, size=2000), "account_id": np.arange(2000), "gain": rng.normal(size=2000)}
    )
    usual, marks = decision.spark._work, str(tmp_path)

    def failing_once(*arguments):
        yield from usual(*arguments)
        if pyspark.TaskContext.get().attemptNumber() == 0:
            os.mkdir(f"{marks}/failed-{pyspark.TaskContext.get().taskAttemptId()}")  # noqa: PTH102
            raise RuntimeError("planted")

    with monkeypatch.context() as patch:
        patch.setattr(decision.spark, "_work", failing_once)
        first = pl.DataFrame(decision.spark.decide(spread(frame), policy, store=store, run="n1", as_of=AS_OF).toArrow())
    again = pl.DataFrame(decision.spark.decide(spread(frame), policy, store=store, run="n1", as_of=AS_OF).toArrow())
    assert list(tmp_path.glob("failed-*"))
    assert_frame_equal(first, again)
    assert_frame_equal(
        first.drop("decision_id"), run(policy, frame, store=tmp_path / "j.db", as_of=AS_OF)[0].drop("decision_id")
    )
    assert query(store, "SELECT (SELECT count(*) FROM decisions), count(*) FROM events") == [
        (2000, (first["option"] == "call").sum())
    ]


def test_what_could_not_be_logged_safely_is_refused(spread, treatment, accounts, postgres):
    with pytest.raises(decision.JournalError, match="SQLite"):
        decision.spark.decide(spread(accounts(5)), treatment(), store="journal.db")
    with pytest.raises(decision.DataError, match="same ids"):
        decision.spark.decide(
            spread(accounts(5).with_columns(account_id=1)), treatment(), store=postgres.new_database()
        )
    with pytest.raises(decision.DataError, match="request_id"):
        decision.spark.decide(spread(accounts(5).drop("account_id")), treatment(), store=postgres.new_database())


@pytest.mark.parametrize(
    ("spark", "zone"), [("cluster", "GMT+05:30"), ("connect", "America/New_York")], indirect=["spark"]
)
def test_times_are_read_as_instants_and_other_columns_keep_their_types(spark, run, policy, zone):
    loaded = policy(
        """
inputs: {due: {type: timestamp}}
decisions: {step: {options: [no_action, review]}}
utilities: {u: (1 if now > due else -1) if step == "review" else 0}
"""
    )
    noon = datetime(2026, 3, 8, 12, tzinfo=UTC)
    local = pl.DataFrame(
        {
            "due": [noon - timedelta(hours=6), noon + timedelta(hours=1), None],
            "as_of": noon,
            "wall_clock": noon.replace(tzinfo=None),
            "opened": date(2020, 2, 29),
            "payments": [[noon], [], None],
        }
    )
    schema = "due timestamp, as_of timestamp, wall_clock timestamp_ntz, opened date, payments array<timestamp>"
    frame = spark.createDataFrame(local.rows(), schema).coalesce(1)
    usual = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", zone)
    try:
        results = decision.spark.decide(frame, loaded, with_inputs=True)
        table = pl.DataFrame(results.toArrow())
    finally:
        spark.conf.set("spark.sql.session.timeZone", usual)
    assert results.dtypes[:5] == frame.dtypes
    assert table["option"].to_list() == ["review", "no_action", None]
    assert_frame_equal(table, run(loaded, local, with_inputs=True)[0], check_exact=True)


@pytest.mark.parametrize("spark", ["connect"], indirect=True)
def test_follow_ups_advance_their_cases_once_and_within_limits(spark, run, policy, postgres, cli):
    store = postgres.new_database()
    limited = policy(f"{REVIEWS}limits: {{few: {{count: approve, at_most: 3}}}}")
    cases = pl.DataFrame({"subject_id": list("abcdef"), "gain": [10, 20, 30, 40, 50, 60]})
    first, _ = run(limited, cases, store=store)
    findings = pl.DataFrame({"previous_decision_id": first["decision_id"], "bad": [False] * 5 + [True]})
    frame = spark.createDataFrame(findings.to_arrow()).coalesce(2)
    then, again = (
        pl.DataFrame(decision.spark.decide(frame, limited, store=store, run="findings").toArrow()) for _ in range(2)
    )
    assert then["option"].to_list() == ["decline", "decline", "approve", "approve", "approve", "decline"]
    assert then["ev_approve"].to_list() == [9, 19, 29, 39, 49, -101]
    assert_frame_equal(again, then)
    assert "Replayed 12, reproduced 12" in cli("replay", "test", "--store", store)

"""Decides a Spark DataFrame, with the same decider as a local batch."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from decision.authoring.policy_tests import require_met
from decision.batches.allocation import survey
from decision.batches.chunks import ChunkDecider, Task, open_chunk_decider
from decision.batches.job import PREVIOUS_ID, REQUEST_ID, Job, run_name
from decision.circuit.kernel import Ints
from decision.engine.run.allocation import Allocation
from decision.errors import ConflictError, DataError, JournalError, shown
from decision.extras import need
from decision.journal.journal import Journal, is_url
from decision.pipeline.policy import Policy
from decision.pipeline.table.inputs import AS_OF
from decision.tables import cells
from decision.tables.table import Table
from decision.times import as_of_or_now, to_datetime

_ROW = " row"
_SOURCE = "spark"
Batches = Iterator[pa.RecordBatch]


def decide(
    frame: Any,
    policy: Policy,
    *,
    store: str | None = None,
    dry_run: bool = False,
    run: str | None = None,
    as_of: datetime | str | None = None,
    subject: str | None = None,
    account: str | None = None,
    with_inputs: bool = False,
    on_ration: Callable[[survey.AllocationResult], None] = lambda allocated: None,
) -> Any:
    """Decides each row of a Spark DataFrame, within the policy's limits.

    Args:
        frame: A DataFrame with a column for each of the policy's inputs, from a classic or a Spark Connect session.
        policy: A loaded policy.
        store: The URL of a PostgreSQL journal. With one, every row is logged before this returns. Without one, this
            is a dry run, and Spark does the work only when the result is used.
        dry_run: Read histories from the store, but log nothing.
        run: A name for the run. A run that is started again under its name logs no row twice.
        as_of: The time to decide for, where a row has no `as_of` of its own. By default, now.
        subject: The column that identifies the customer, if it is not `subject_id`.
        account: The column that identifies the account, if it is not `account_id`.
        with_inputs: Keep the input columns in the result.
        on_ration: If the policy has limits, this is called once with their shadow prices and the optimality gap.

    Returns:
        A DataFrame with the columns that `decision batch` writes.

    Example:
        >>> import decision, decision.spark
        >>> loans = spark.read.csv("policies/german-credit/loans.csv", header=True, inferSchema=True)
        >>> decision.spark.decide(loans, decision.load("policies/german-credit")).where("error is null").count()
        1000
    """
    types = need("pyspark.sql.pandas.types", "spark")
    if store is not None and not is_url(store):
        raise JournalError("executors cannot share a SQLite file: give the URL of a PostgreSQL database")
    job = Job(policy, as_of_or_now(as_of), run_name(run), store, dry_run or not store, subject, account)
    head = Table(pl.DataFrame(types.to_arrow_schema(frame.schema, timezone="UTC").empty_table()), "the DataFrame")
    job = replace(job.fitted_to(head), is_for_the_present=as_of is None)
    planner = ChunkDecider(replace(job, dry_run=True))
    carried = planner.carried(head, with_inputs)
    subjects = job.subjects(head)
    if store and not job.dry_run:
        require_met(policy)
        _begin(job, store, head, frame)
    limits = policy.definition.limits
    takes_turns = bool(job.needs.features) and subjects is not None
    if limits or takes_turns:  # the numbers must be the same in each pass, and in a task that is run again
        frame = frame.selectExpr("*", f"monotonically_increasing_id() AS `{_ROW}`").localCheckpoint()
    if takes_turns and subjects is not None:  # so that each row sees what the earlier ones add
        times = [] if (column := head.find(AS_OF)) is None else [_time_of(frame, column.name, job.as_of)]
        frame = frame.repartition(1 if job.needs.crosses_subjects else frame[f"`{subjects.name}`"])
        frame = frame.sortWithinPartitions(*times, _ROW)
        carried[_ROW] = _ROW
    # Batches arrive in the session's time zone, which may have a name that only Java knows, so they are cast to UTC.
    given = types.to_arrow_schema(frame.schema, timezone="UTC")
    numbers = np.empty(0, np.int64)

    def mapped(task: Task, kept: Mapping[str, str], columns: Mapping[str, Any], allocation: Allocation | None) -> Any:
        schema = pa.schema([*(given.field(old).with_name(new) for old, new in kept.items()), *_arrow(columns)])
        assigned = (numbers, allocation) if allocation else None
        # Spark Connect has no broadcast variables, so the function carries all that the tasks need.
        return frame.mapInArrow(
            lambda batches: _work(job, task, (each.cast(given) for each in batches), list(kept), schema, assigned),
            types.from_arrow_schema(schema, prefer_timestamp_ntz=True),
        )

    def collected(task: Task, columns: Mapping[str, Any], allocation: Allocation | None = None) -> pl.DataFrame:
        return pl.DataFrame(mapped(task, {_ROW: _ROW}, columns, allocation).toArrow()).sort(_ROW)

    allocated = None
    if limits:
        surveyed = collected(ChunkDecider.survey, planner.survey_schema)
        numbers = surveyed.drop_in_place(_ROW).to_numpy()
        allocated = survey.allocate_run(
            limits,
            [surveyed],
            lambda tried: collected(ChunkDecider.simulate_contacts, {"refused": pl.Boolean}, tried)["refused"],
        )
        on_ration(allocated)
    results = mapped(ChunkDecider.decide, carried, planner.schema, allocated.allocation if allocated else None)
    if not job.dry_run:
        results.persist().count()
    return results.orderBy(_ROW).drop(_ROW) if takes_turns else results


def _time_of(frame: Any, name: str, usual_as_of: int) -> Any:
    functions = need("pyspark.sql.functions", "spark")
    return functions.coalesce(functions.try_to_timestamp(frame[f"`{name}`"]), functions.lit(to_datetime(usual_as_of)))


def _begin(job: Job, store: str, head: Table, frame: Any) -> None:
    ids = [
        frame[f"`{each.name}`"]
        for each in (head.find(REQUEST_ID), job.subjects(head), job.accounts(head), head.find(PREVIOUS_ID))
        if each is not None
    ]
    if not ids:
        raise DataError("to be logged once only, each row needs a request_id, a subject_id or an account_id")
    if frame.groupBy(*ids).count().toDF(*"abcd"[: len(ids)], "rows").filter("rows > 1").dropna(thresh=2).head():
        raise DataError(
            "two rows have the same ids, so a retried task could not tell them apart: add an account_id or a request_id"
        )
    with closing(Journal(store)) as journal:
        if journal.start_run(job.run, job.policy.name, _SOURCE) != (job.policy.name, _SOURCE):
            raise ConflictError(f"the run {shown(job.run)} was begun with another policy or a file: use a new name")


def _arrow(schema: Mapping[str, Any]) -> pa.Schema:
    """In the plain types that Spark reads."""
    plain = {pa.large_string(): pa.string(), pa.large_list(pa.large_string()): pa.list_(pa.string())}
    fields = pl.DataFrame(schema=schema).to_arrow(compat_level=pl.CompatLevel.oldest()).schema
    return pa.schema([(each.name, plain.get(each.type, each.type)) for each in fields])


def _table(job: Job, batch: pa.RecordBatch) -> Table:
    """A retried task may get its rows in another order, so a row is known by its ids and not by its place."""
    table = Table(pl.DataFrame(batch).drop(_ROW, strict=False), "the DataFrame")
    if job.dry_run:
        return table
    own = table.find(REQUEST_ID)
    ids = [
        [None] * len(batch) if column is None else cells.ids(column, table.decimal_mark).values.to_list()
        for column in (own, job.subjects(table), job.accounts(table), table.find(PREVIOUS_ID))
    ]
    named = [
        request or (_row_name(job.run, previous) if previous else _row_name(job.run, subject, account))
        for request, subject, account, previous in zip(*ids, strict=True)
    ]
    problems = {row: "a request_id, subject_id or account_id is required" for row, name in enumerate(named) if not name}
    column = pl.Series(REQUEST_ID if own is None else own.name, named, pl.String)
    return replace(table, frame=table.frame.with_columns(column), problems=problems)


def _row_name(run: str, *ids: str | None) -> str | None:
    return hashlib.sha256(json.dumps([run, *ids]).encode()).hexdigest() if any(ids) else None


def _work(
    job: Job, task: Task, batches: Batches, kept: list[str], schema: pa.Schema, assigned: tuple[Ints, Allocation] | None
) -> Batches:
    """Each batch gets the columns that are `kept`, then the task's."""
    with open_chunk_decider(job) as decider:
        done = 0
        for batch in batches:
            allocation = [assigned[1][assigned[0].searchsorted(batch[_ROW].to_numpy())]] if assigned else []
            results = task(decider, _table(job, batch), done + np.arange(len(batch)), *allocation)
            done += len(batch)
            added = results[schema.names[len(kept) :]].rechunk()
            columns = [
                *map(batch.column, kept),
                *(each.to_arrow(compat_level=pl.CompatLevel.oldest()) for each in added),
            ]
            yield pa.record_batch([each.cast(field.type) for each, field in zip(columns, schema, strict=True)], schema)

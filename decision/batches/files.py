"""Decides a whole file, part by part."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path

import polars as pl

from decision.authoring.policy_tests import require_met
from decision.batches.allocation import survey, usage
from decision.batches.chunks import ChunkDecider, open_chunk_decider
from decision.batches.job import Job, run_name
from decision.batches.summary import Summary
from decision.batches.time_order import in_file_order, order_by_time, reordered
from decision.batches.workers import WorkerPool
from decision.errors import ConflictError, DataError, shown
from decision.files import remove_drafts
from decision.journal.journal import Address, Journal, is_url
from decision.pipeline.policy import Policy, load
from decision.pipeline.table.inputs import AS_OF
from decision.tables.header import without_empty_unnamed
from decision.tables.read import read_parts
from decision.tables.table import Table
from decision.tables.write import table_writer
from decision.times import as_of_or_now

_ROWS_IN_COLUMNS = 50_000
_ROWS_AS_REQUESTS = 20_000
_MOST_SQLITE_WRITERS = 4  # more would only queue for its one lock, and some would wait too long


def batch(
    policy: Policy | str | PathLike[str],
    data: str | PathLike[str],
    output: str | PathLike[str],
    *,
    store: Address | None = None,
    dry_run: bool = False,
    run: str | None = None,
    as_of: datetime | str | None = None,
    subject: str | None = None,
    account: str | None = None,
    with_inputs: bool = False,
    workers: int | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Summary:
    """Decides each row of a file, within the policy's limits, and writes the decisions to another file.

    Args:
        policy: A loaded policy, or the path of one.
        data: A CSV, Parquet or Excel file with a column for each of the policy's inputs.
        output: The file to write. Its ending chooses the format.
        store: The journal: a SQLite file or a PostgreSQL URL. Without one, this is a dry run, and the only history
            is that of the file's own rows.
        dry_run: Read histories from the store, but log nothing.
        run: A name for the run. A run that is started again under its name logs no row twice.
        as_of: The time to decide for, where a row has no `as_of` of its own. By default, now.
        subject: The column that identifies the customer, if it is not `subject_id`.
        account: The column that identifies the account, if it is not `account_id`.
        with_inputs: Copy the input columns to the output too.
        workers: The most cores to use. By default, all.
        on_progress: Called from time to time with the share of the work that is done.

    Returns:
        The counts by option, the total expected value, the first errors and each limit's shadow price.

    Raises:
        DataError: A file cannot be read or written, or a column is missing.
        LimitError: The policy's limits cannot be met.

    Example:
        >>> import pathlib, tempfile, decision
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     output = pathlib.Path(folder, "decisions.csv")
        ...     summary = decision.batch("policies/german-credit", "policies/german-credit/loans.csv", output)
        >>> summary.rows, summary.failed
        (1000, 0)
    """
    start = time.perf_counter()
    if not isinstance(policy, Policy):
        policy = load(policy)
    data = Path(data)
    output = Path(output)
    limits = policy.definition.limits
    if output.resolve() in (data.resolve(), store and Path(store).resolve()):
        raise DataError(f"the output would replace {output}, which this run reads: give it another name")
    address = None if store is None else os.fspath(store)
    job = Job(policy, as_of_or_now(as_of), run_name(run), address, dry_run or store is None, subject, account)
    if not job.dry_run:
        require_met(policy)
    stamp = _stamp(data)
    with closing(read_parts(data, _ROWS_AS_REQUESTS)) as reader:  # type: ignore[type-var]
        first = next(reader)
    job = replace(job.fitted_to(first), is_for_the_present=as_of is None)
    size = _ROWS_AS_REQUESTS if job.needs_details else _ROWS_IN_COLUMNS
    passes = 2 if limits else 1

    has_times = job.needs.features and AS_OF not in policy.definition.inputs and first.find(AS_OF) is not None
    order = order_by_time(read_parts(data, size), job.as_of) if has_times else None

    def parts(done: int) -> Iterator[Table]:
        as_in_the_file = read_parts(data, size)
        for part in as_in_the_file if order is None else reordered(as_in_the_file, order, size):
            if _stamp(data) != stamp:
                raise DataError(f"{data} changed while it was being read")
            yield part
            on_progress((done + part.progress) / passes)

    planner = ChunkDecider(replace(job, dry_run=True))
    carried = planner.carried(replace(first, frame=without_empty_unnamed(first.frame)), with_inputs)
    columns = list(planner.schema)
    is_small = len(first.frame) < _ROWS_AS_REQUESTS and first.progress >= 1
    remove_drafts(output)
    with ExitStack() as stack:
        journal = None if job.dry_run or store is None else stack.enter_context(closing(Journal(store)))
        with table_writer(output) as append, ExitStack() as working:
            if journal:
                job = replace(job, run=_begin_or_resume(journal, job, run is not None, _source(job, data, as_of)))
            summary = Summary(policy.name, policy.version, "" if job.dry_run else job.run)
            decider = working.enter_context(open_chunk_decider(job))
            # History by an id joins the rows of different subjects, so one worker must see them all.
            workers = 1 if is_small or job.needs.crosses_subjects else workers or _cores(job)
            pool = working.enter_context(closing(WorkerPool(decider, workers)))
            allocated = _allocate(pool, limits, lambda: parts(0)) if limits else None
            totals: dict[str, list[pl.DataFrame]] = {name: [] for name in limits}
            allocation = allocated.allocation if allocated else None
            decided = pool.map(ChunkDecider.decide, parts(passes - 1), allocation)
            for part, results in decided if order is None else in_file_order(decided):
                append(pl.DataFrame([*(part.frame[old].alias(new) for old, new in carried.items()), *results[columns]]))
                summary.add(results)
                for name in limits:
                    totals[name].append(usage.totals(name, results))
        if journal:
            journal.finish_run(job.run)
    if allocated:
        allocated = replace(allocated, value=summary.expected_value)  # live calls may have taken a contact meanwhile
        summary.bound = allocated.bound
        summary.gap = allocated.gap
        summary.unlimited_value = allocated.unlimited
        for name, limit in limits.items():
            summary.limits += usage.usages(limit, totals[name], allocated.prices[name])
    summary.seconds = time.perf_counter() - start
    return summary


def _allocate(pool: WorkerPool, limits: survey.Limits, parts: Callable[[], Iterator[Table]]) -> survey.AllocationResult:
    return survey.allocate_run(
        limits,
        (each for _, each in pool.map(ChunkDecider.survey, parts())),
        lambda given: pl.concat(
            [each for _, each in pool.map(ChunkDecider.simulate_contacts, parts(), given)]
        ).to_series(),
    )


def _cores(job: Job) -> int:
    cores = pl.thread_pool_size()  # which, unlike os.cpu_count, heeds a container's quota
    return cores if job.dry_run or is_url(job.store or "") else min(cores, _MOST_SQLITE_WRITERS)


def _stamp(data: Path) -> tuple[int, int] | None:
    status = data.stat() if data.exists() else None
    return status and (status.st_size, status.st_mtime_ns)


def _source(job: Job, data: Path, as_of: datetime | str | None) -> str:
    """A row is known by its number, so a run can go on only with the same file, read the same way."""
    with data.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps([job.subject, job.account, as_of and job.as_of]).encode())
    return digest.hexdigest()


def _begin_or_resume(journal: Journal, job: Job, is_named: bool, source: str) -> str:
    with journal.transaction([source]):
        run = job.run if is_named else journal.unfinished_run(job.policy.name, source) or job.run
        if journal.start_run(run, job.policy.name, source) != (job.policy.name, source):
            raise ConflictError(f"the run {shown(run)} was begun with another policy, file or settings: use a new name")
    return run

"""Spreads the parts of a run over the cores, and hands their results back in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from itertools import cycle
from typing import Any

import numpy as np
import polars as pl

from decision.batches.chunks import ChunkDecider, Task, open_chunk_decider
from decision.batches.job import Job
from decision.circuit.kernel import Ints
from decision.engine.run.allocation import Allocation
from decision.errors import ServiceError
from decision.garbage import rarely_collected
from decision.processes import worker_process
from decision.tables import cells
from decision.tables.table import Table

_Shares = list[tuple[Ints, "Future[pl.DataFrame]"]]
_own_decider: Callable[[], ChunkDecider]  # in a worker process


class WorkerPool:
    """Work on columns lets go of the GIL, so threads will do. Work on requests needs processes."""

    def __init__(self, decider: ChunkDecider, workers: int) -> None:
        self._job = decider.job
        self._workers = workers
        self._executors: list[Executor]
        self._run: Task
        if workers > 1 and decider.job.needs_details:
            self._executors = [worker_process() for _ in range(workers)]
            for executor in self._executors:
                executor.submit(_begin, decider.job)
            self._run = _with_own_decider
        else:
            self._executors = [ThreadPoolExecutor(workers)]
            self._run = partial(_with_decider, decider)
        self._turns = cycle(self._executors)

    def map(
        self, task: Task, parts: Iterable[Table], allocation: Allocation | None = None
    ) -> Iterator[tuple[Table, pl.DataFrame]]:
        """Only a few parts are in memory at a time."""
        pending: deque[tuple[Table, _Shares]] = deque()
        first = 0
        try:
            for part in parts:
                shares = []
                for executor, places, share in self._shares(part):
                    numbers = first + places
                    more = [allocation[numbers]] if allocation else []
                    shares.append((places, executor.submit(self._run, task, share, numbers, *more)))
                pending.append((part, shares))
                first += len(part.frame)
                if len(pending) > self._workers + 1:
                    yield _gathered(*pending.popleft())
            while pending:
                yield _gathered(*pending.popleft())
        except BrokenExecutor:
            raise ServiceError(
                "a worker was killed, perhaps for lack of memory; run the batch again to resume"
            ) from None

    def close(self) -> None:
        for executor in self._executors:
            executor.shutdown(cancel_futures=True)

    def _shares(self, part: Table) -> Iterator[tuple[Executor, Ints, Table]]:
        """One worker sees all of a subject's rows, so the earlier row always has first call on a contact."""
        subjects = self._job.subjects(part) if len(self._executors) > 1 and self._job.needs.features else None
        if subjects is None or subjects.is_empty():
            yield next(self._turns), np.arange(len(part.frame)), part
            return
        shards = cells.ids(subjects, part.decimal_mark).values.hash().to_numpy() % len(self._executors)
        for shard, executor in enumerate(self._executors):
            places = np.flatnonzero(shards == shard)
            yield executor, places, part.rows_at(places.tolist())


def _gathered(part: Table, shares: _Shares) -> tuple[Table, pl.DataFrame]:
    results = pl.concat([future.result() for _, future in shares])
    return part, results if len(shares) == 1 else results[np.argsort(np.concatenate([places for places, _ in shares]))]


def _with_decider(decider: ChunkDecider, task: Task, *arguments: Any) -> pl.DataFrame:
    return task(decider, *arguments)


@rarely_collected()
def _with_own_decider(task: Task, *arguments: Any) -> pl.DataFrame:
    return task(_own_decider(), *arguments)


def _begin(job: Job) -> None:
    global _own_decider
    kept_open = ExitStack()
    # It is opened on first use, so that errors reach the user.
    _own_decider = cache(lambda: kept_open.enter_context(open_chunk_decider(job)))

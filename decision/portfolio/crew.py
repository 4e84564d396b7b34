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

from decision.circuit.kernel import Ints
from decision.engine.allotment import Allotment
from decision.errors import ServiceError
from decision.garbage import rarely_collected
from decision.portfolio.desk import Desk, Task, open_desk
from decision.portfolio.job import Job
from decision.processes import worker_process
from decision.tables import cells
from decision.tables.table import Table

_Shares = list[tuple[Ints, "Future[pl.DataFrame]"]]
_own_desk: Callable[[], Desk]  # in a worker process


class Crew:
    """Work on columns lets go of the GIL, so threads will do. Work on requests needs processes."""

    def __init__(self, desk: Desk, workers: int) -> None:
        self._job, self._workers = desk.job, workers
        self._hands: list[Executor]
        self._run: Task
        if workers > 1 and desk.job.needs_requests:
            self._hands = [worker_process() for _ in range(workers)]
            for hand in self._hands:
                hand.submit(_begin, desk.job)
            self._run = _at_own_desk
        else:
            self._hands, self._run = [ThreadPoolExecutor(workers)], partial(_at_desk, desk)
        self._turns = cycle(self._hands)

    def map(
        self, task: Task, parts: Iterable[Table], allotment: Allotment | None = None
    ) -> Iterator[tuple[Table, pl.DataFrame]]:
        """Only a few parts are in memory at a time."""
        pending: deque[tuple[Table, _Shares]] = deque()
        first = 0
        try:
            for part in parts:
                shares = []
                for hand, places, share in self._shares(part):
                    numbers = first + places
                    more = [allotment[numbers]] if allotment else []
                    shares.append((places, hand.submit(self._run, task, share, numbers, *more)))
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
        for hand in self._hands:
            hand.shutdown(cancel_futures=True)

    def _shares(self, part: Table) -> Iterator[tuple[Executor, Ints, Table]]:
        """One worker sees all of a subject's rows, so the earlier row always has first call on a contact."""
        subjects = self._job.subjects(part) if len(self._hands) > 1 and self._job.policy.horizons else None
        if subjects is None or subjects.is_empty():
            yield next(self._turns), np.arange(len(part.frame)), part
            return
        shards = cells.ids(subjects, part.decimal_mark).values.hash().to_numpy() % len(self._hands)
        for shard, hand in enumerate(self._hands):
            places = np.flatnonzero(shards == shard)
            yield hand, places, part.rows_at(places.tolist())


def _gathered(part: Table, shares: _Shares) -> tuple[Table, pl.DataFrame]:
    results = pl.concat([future.result() for _, future in shares])
    return part, results if len(shares) == 1 else results[np.argsort(np.concatenate([places for places, _ in shares]))]


def _at_desk(desk: Desk, task: Task, *arguments: Any) -> pl.DataFrame:
    return task(desk, *arguments)


@rarely_collected()
def _at_own_desk(task: Task, *arguments: Any) -> pl.DataFrame:
    return task(_own_desk(), *arguments)


def _begin(job: Job) -> None:
    global _own_desk
    kept_open = ExitStack()
    _own_desk = cache(lambda: kept_open.enter_context(open_desk(job)))  # on first use, so that errors reach the user

"""The one thread that decides and commits. Requests that wait together share a kernel call and a commit."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from decision import times
from decision.errors import DeadlineError, JournalError
from decision.runtime.archive import Logged
from decision.runtime.blocks import Answer
from decision.runtime.decider import Decider
from decision.runtime.requests import Request

_BLOCK_REQUESTS = 2000  # a block takes no further calls once it has this many
# Each call that was under way takes a while to answer and to come back, so a busier server waits longer.
_LULL_SECONDS_A_CALL, _LONGEST_LULL_SECONDS = 0.00003, 0.0012
_MOST_LULLS = 10
_Result = TypeVar("_Result")


class _Waiting(NamedTuple):
    requests: Sequence[Request]
    future: "asyncio.Future[list[Answer]]"
    arrived: float
    deadline: float


class Worker:
    """A lone request starts at once. While calls overlap, a block gathers until there is a lull.

    gRPC hands over one call at a time, so without gathering a busy server would pay for many small commits.
    """

    def __init__(self, decider: Decider, reader: Decider) -> None:
        """The reader has a thread and a connection of its own, so that no search holds up a decision."""
        self.decider, self.reader = decider, reader
        self.failed, self.failure = asyncio.Event(), ""  # set when the journal could not commit
        self.on_commit: Callable[[list[Logged], float], None] | None = None
        self._loop = asyncio.get_running_loop()
        self._thread, self._reading = ThreadPoolExecutor(1, "decide"), ThreadPoolExecutor(1, "read")
        self._waiting: list[_Waiting] = []
        self._busy = False
        self._lull = 0.0
        self._last_arrival = 0.0

    def decide(self, requests: Sequence[Request], deadline: float = math.inf) -> "asyncio.Future[list[Answer]]":
        """A caller who gives up does not stop a commit that has begun."""
        future, self._last_arrival = self._loop.create_future(), time.monotonic()
        self._waiting.append(_Waiting(requests, future, self._last_arrival, deadline))
        if not self._busy:
            self._busy = True
            self._gather(self._last_arrival)
        return future

    async def call(self, work: Callable[[], _Result], deadline: float = math.inf) -> _Result:
        """Other writing takes its turn between blocks."""
        try:
            return await self._loop.run_in_executor(self._thread, _in_time, work, deadline)
        except JournalError as error:
            self._fail(error)
            raise

    async def read(self, work: Callable[[], _Result], deadline: float) -> _Result:
        try:
            return await self._loop.run_in_executor(self._reading, _in_time, work, deadline)
        except JournalError as error:
            self._fail(error)
            raise

    async def close(self) -> None:
        while self._busy:
            await self.call(lambda: None)
        self._thread.shutdown()
        self._reading.shutdown()

    def _fail(self, error: JournalError) -> None:
        self.failure = str(error)
        self.failed.set()

    def _gather(self, since: float) -> None:
        now = time.monotonic()
        if now - self._last_arrival < self._lull and now - since < _MOST_LULLS * self._lull:
            self._loop.call_soon(self._gather, since)  # the loop's timers are too coarse for this
        else:
            self._next_block()

    def _next_block(self) -> None:
        waiting = [each for each in self._waiting if not each.future.cancelled()]
        size = taken = 0
        while taken < len(waiting) and size < _BLOCK_REQUESTS:
            size, taken = size + len(waiting[taken].requests), taken + 1
        self._waiting, self._busy = waiting[taken:], bool(waiting)
        if waiting:
            self._thread.submit(self._work, waiting[:taken])

    def _work(self, block: list[_Waiting]) -> None:
        start, started_at = time.monotonic(), times.now()
        answers = iter(done := self._answer([each.requests for each in block if each.deadline > start]))
        results = [next(answers) if each.deadline > start else DeadlineError() for each in block]
        self._loop.call_soon_threadsafe(self._reply, block, results)
        if self.on_commit:
            given = (each for result in done if isinstance(result, list) for each in result)
            fresh = {
                each.id: each for each in given if isinstance(each, Logged) and each.id and each.time >= started_at
            }
            if fresh:
                self.on_commit(list(fresh.values()), time.monotonic() - block[0].arrived)

    def _answer(self, calls: list[Sequence[Request]]) -> list[list[Answer] | Exception]:
        try:
            answers = iter(self.decider.decide([request for requests in calls for request in requests]))
        except Exception as error:
            if len(calls) <= 1 or isinstance(error, JournalError):
                return [error] * len(calls)
            # A fault of ours that one call brings out must not fail the calls that shared its block.
            return [self._answer([requests])[0] for requests in calls]
        return [[next(answers) for _ in requests] for requests in calls]

    def _reply(self, block: list[_Waiting], results: list[list[Answer] | Exception]) -> None:
        for (_, future, _, _), result in zip(block, results, strict=True):
            if isinstance(result, JournalError):
                self._fail(result)
            if future.cancelled():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
        under_way = len(block) + len(self._waiting)
        self._lull = min((under_way + 8) * _LULL_SECONDS_A_CALL, _LONGEST_LULL_SECONDS) if under_way > 1 else 0.0
        self._busy = bool(self._waiting)
        if self._busy:
            self._last_arrival = time.monotonic()
            self._loop.call_soon(self._gather, self._last_arrival)


def _in_time(work: Callable[[], _Result], deadline: float) -> _Result:
    if time.monotonic() > deadline:
        raise DeadlineError
    return work()

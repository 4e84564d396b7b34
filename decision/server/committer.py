"""The one thread that decides and commits. Requests that wait together share a kernel call and a commit."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from decision import times
from decision.errors import DeadlineError, JournalError
from decision.pipeline.decide import Answer
from decision.pipeline.decider import Decider
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Request

_BLOCK_REQUESTS = 1000  # a block takes no further calls once it has this many
_MOST_TICKS, _MANY_CALLS = 6, 12
_STREAM_GAP_SECONDS = 0.00025  # calls that come closer together than this were waiting to be read
_Result = TypeVar("_Result")


class _Waiting(NamedTuple):
    requests: Sequence[Request]
    future: "asyncio.Future[list[Answer]]"
    arrived: float
    deadline: float


class Committer:
    """A lone request starts at once. While calls overlap, a block gathers until all are in or there is a lull.

    gRPC hands over one call at a time, so without gathering a busy server would pay for many small commits. Reading
    calls while a block is decided gains nothing either: the two threads would only pass the GIL to and fro.
    """

    def __init__(self, decider: Decider, reader: Decider) -> None:
        """The reader has a thread and a connection of its own, so that no search holds up a decision."""
        self.decider, self.reader = decider, reader
        self.failed, self.failure = asyncio.Event(), ""  # set when the journal could not commit
        self.is_hung = False  # and has not answered at all
        self.on_commit: Callable[[list[Decision], float], None] | None = None
        self._loop = asyncio.get_running_loop()
        self._thread, self._reading = ThreadPoolExecutor(1, "decide"), ThreadPoolExecutor(1, "read")
        self._waiting: list[_Waiting] = []
        self._busy = False
        self._enough, self._requests = 1, 0
        self._timer: asyncio.TimerHandle | None = None

    def decide(self, requests: Sequence[Request], deadline: float = math.inf) -> "asyncio.Future[list[Answer]]":
        """A caller who gives up does not stop a commit that has begun."""
        if self.is_hung:
            raise JournalError(self.failure)
        future = self._loop.create_future()
        self._waiting.append(_Waiting(requests, future, time.monotonic(), deadline))
        self._requests += len(requests)
        if not self._busy:
            self._gather()
        return future

    def call(self, work: Callable[[], _Result], deadline: float = math.inf) -> Awaitable[_Result]:
        """Other writing takes its turn between blocks."""
        return self._run(self._thread, work, deadline)

    def read(self, work: Callable[[], _Result], deadline: float) -> Awaitable[_Result]:
        return self._run(self._reading, work, deadline)

    async def close(self) -> None:
        while self._busy or self._waiting:
            await asyncio.sleep(0.01)
        self._thread.shutdown()
        self._reading.shutdown()

    async def _run(self, thread: ThreadPoolExecutor, work: Callable[[], _Result], deadline: float) -> _Result:
        if self.is_hung:
            raise JournalError(self.failure)
        try:
            return await self._loop.run_in_executor(thread, _in_time, work, deadline)
        except JournalError as error:
            self._fail(error)
            raise

    def _fail(self, error: JournalError) -> None:
        self.failure = str(error)
        self.failed.set()

    def _gather(self) -> None:
        if len(self._waiting) >= self._enough or self._requests >= _BLOCK_REQUESTS:
            self._next_block()
        elif self._waiting and not self._timer:
            self._wait(0)

    def _wait(self, ticks: int) -> None:
        def look(since: float, before: int) -> None:
            is_streaming = (len(self._waiting) - before) * _STREAM_GAP_SECONDS >= time.monotonic() - since
            if is_streaming and ticks < _MOST_TICKS:
                self._wait(ticks + 1)
            else:
                self._next_block()

        tick = 0.002 if self._enough > _MANY_CALLS else 0.001  # many replies take a while to bring their callers back
        self._timer = self._loop.call_later(tick, look, time.monotonic(), len(self._waiting))

    def _next_block(self) -> None:
        if self._timer:
            self._timer.cancel()
        waiting = [each for each in self._waiting if not each.future.cancelled()]
        size = taken = 0
        while taken < len(waiting) and size < _BLOCK_REQUESTS:
            size, taken = size + len(waiting[taken].requests), taken + 1
        self._waiting, self._busy, self._timer = waiting[taken:], bool(waiting), None
        self._requests = sum(len(each.requests) for each in self._waiting)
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
                each.id: each
                for each in given
                if isinstance(each, Decision) and each.id and each.entry.time >= started_at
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
        # The same callers will be back. If others came meanwhile, there may be more still, unread in gRPC's core.
        self._enough, self._busy = 2 * (len(block) + len(self._waiting)) if self._waiting else len(block), False
        self._gather()


def _in_time(work: Callable[[], _Result], deadline: float) -> _Result:
    if time.monotonic() > deadline:
        raise DeadlineError
    return work()

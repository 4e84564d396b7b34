"""The one thread that decides and commits. Requests that wait together share a kernel call and a commit."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from decision.errors import JournalError
from decision.runtime.blocks import Answer
from decision.runtime.decider import Decider
from decision.runtime.requests import Request

_BLOCK_REQUESTS = 2000  # a block takes no further calls once it has this many
# Each call that was under way takes a while to answer and to come back, so a busier server waits longer.
_LULL_SECONDS_A_CALL, _LONGEST_LULL_SECONDS = 0.00003, 0.0012
_MOST_LULLS = 10
_Result = TypeVar("_Result")
_Waiting = tuple[Sequence[Request], "asyncio.Future[list[Answer]]"]


class Worker:
    """A lone request starts at once. While calls overlap, a block gathers until there is a lull.

    gRPC hands over one call at a time, so without gathering a busy server would pay for many small commits.
    """

    def __init__(self, decider: Decider) -> None:
        self.decider = decider
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "decide")
        self._waiting: list[_Waiting] = []
        self._busy = False
        self._lull = 0.0
        self._last_arrival = 0.0

    def decide(self, requests: Sequence[Request]) -> "asyncio.Future[list[Answer]]":
        """A caller who gives up does not stop a commit that has begun."""
        future = self._loop.create_future()
        self._waiting.append((requests, future))
        self._last_arrival = time.perf_counter()
        if not self._busy:
            self._busy = True
            self._gather(self._last_arrival)
        return future

    async def call(self, work: Callable[[], _Result]) -> _Result:
        """Other work on the journal takes its turn between blocks."""
        return await self._loop.run_in_executor(self._thread, work)

    async def close(self) -> None:
        while self._busy:
            await self.call(lambda: None)
        self._thread.shutdown()

    def _gather(self, since: float) -> None:
        now = time.perf_counter()
        if now - self._last_arrival < self._lull and now - since < _MOST_LULLS * self._lull:
            self._loop.call_soon(self._gather, since)  # the loop's timers are too coarse for this
        else:
            self._next_block()

    def _next_block(self) -> None:
        waiting = [each for each in self._waiting if not each[1].cancelled()]
        size = taken = 0
        while taken < len(waiting) and size < _BLOCK_REQUESTS:
            size, taken = size + len(waiting[taken][0]), taken + 1
        self._waiting, self._busy = waiting[taken:], bool(waiting)
        if waiting:
            self._thread.submit(self._work, waiting[:taken])

    def _work(self, block: list[_Waiting]) -> None:
        self._loop.call_soon_threadsafe(self._reply, block, self._answer([requests for requests, _ in block]))

    def _answer(self, calls: list[Sequence[Request]]) -> list[list[Answer] | Exception]:
        try:
            answers = iter(self.decider.decide([request for requests in calls for request in requests]))
        except Exception as error:
            if len(calls) == 1 or isinstance(error, JournalError):
                return [error] * len(calls)
            # A fault of ours that one call brings out must not fail the calls that shared its block.
            return [self._answer([requests])[0] for requests in calls]
        return [[next(answers) for _ in requests] for requests in calls]

    def _reply(self, block: list[_Waiting], results: list[list[Answer] | Exception]) -> None:
        for (_, future), result in zip(block, results, strict=True):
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
            self._last_arrival = time.perf_counter()
            self._loop.call_soon(self._gather, self._last_arrival)

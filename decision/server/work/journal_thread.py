"""A thread with its own connection to the journal. Requests that wait together share a kernel call and a commit."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from decision import times
from decision.errors import DeadlineError, JournalError
from decision.journal.stores.statement_limit import limit_statements_for_a_server
from decision.pipeline.decide import Answer
from decision.pipeline.decider import Decider
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Request
from decision.pipeline.selection.active import ActivePolicies

_BLOCK_REQUESTS = 1000  # a block takes no further calls once it has this many
_MOST_WAITS = 6  # how often a block may wait for more calls
_MANY_CALLS = 12
_BACKLOG_GAP_SECONDS = 0.00025  # calls that come closer together than this were waiting to be read
_Result = TypeVar("_Result")
OnCommit = Callable[[list[Decision], float], None]
_CallResult = list[Answer] | Exception


@dataclass
class SharedState:
    """What all the threads of a server go by, and what they report."""

    active: ActivePolicies = field(default_factory=lambda: ActivePolicies.of(()))
    on_commit: OnCommit | None = None  # it is told the new decisions, and the seconds that the first waited
    last_small_call: float = -math.inf  # on the monotonic clock
    failed: asyncio.Event = field(default_factory=asyncio.Event)  # set when the journal could not commit
    failure: str = ""  # why it could not
    is_hung: bool = False  # the journal has not answered at all

    def fail(self, cause: str) -> None:
        self.failure = cause
        self.failed.set()


class _WaitingCall(NamedTuple):
    requests: Sequence[Request]
    future: "asyncio.Future[list[Answer]]"
    arrived: float
    deadline: float


class JournalThread:
    """A lone request starts at once. While calls overlap, a block gathers until all are in or they stop coming.

    gRPC hands over one call at a time, so without gathering a busy server would pay for many small commits.
    """

    def __init__(self, name: str, connect: Callable[[], Decider], state: SharedState) -> None:
        """It connects when it is first used."""
        self._executor = ThreadPoolExecutor(1, name, limit_statements_for_a_server)
        self._connect = connect
        self._state = state
        self._decider: Decider | None = None
        self._loop = asyncio.get_running_loop()
        self._waiting: list[_WaitingCall] = []
        self._waiting_requests = 0
        self._expected_calls = 1
        self._is_busy = False
        self._timer: asyncio.TimerHandle | None = None

    def decide_one(self, request: Request, deadline: float) -> "asyncio.Future[list[Answer]]":
        self._state.last_small_call = time.monotonic()
        return self.decide([request], deadline)

    def decide(self, requests: Sequence[Request], deadline: float = math.inf) -> "asyncio.Future[list[Answer]]":
        """A caller who gives up does not stop a commit that has begun."""
        if self._state.is_hung:
            raise JournalError(self._state.failure)
        future = self._loop.create_future()
        self._waiting.append(_WaitingCall(requests, future, time.monotonic(), deadline))
        self._waiting_requests += len(requests)
        if not self._is_busy:
            self._gather()
        return future

    def run(self, work: Callable[[Decider], _Result], deadline: float) -> "asyncio.Future[_Result]":
        """Work that has not begun is dropped if its caller goes, or if its deadline passes."""

        def unless_late() -> _Result:
            if time.monotonic() > deadline:
                raise DeadlineError
            return work(self._own_decider())

        return self._loop.run_in_executor(self._executor, unless_late)

    async def close(self) -> None:
        def disconnect() -> None:
            if self._decider:
                self._decider.journal.close()

        while self._is_busy or self._waiting:
            await asyncio.sleep(0.01)
        await self._loop.run_in_executor(self._executor, disconnect)
        self._executor.shutdown()

    def _own_decider(self) -> Decider:
        """Only the thread itself may call this."""
        if self._decider is None:
            self._decider = self._connect()
        if self._decider.active is not (active := self._state.active):
            self._decider.use(active)
        return self._decider

    def _gather(self) -> None:
        if len(self._waiting) >= self._expected_calls or self._waiting_requests >= _BLOCK_REQUESTS:
            self._start_block()
        elif self._waiting and not self._timer:
            self._wait_for_more(0)

    def _wait_for_more(self, waits: int) -> None:
        def look(since: float, calls_before: int) -> None:
            has_backlog = (len(self._waiting) - calls_before) * _BACKLOG_GAP_SECONDS >= time.monotonic() - since
            if has_backlog and waits < _MOST_WAITS:
                self._wait_for_more(waits + 1)
            else:
                self._start_block()

        # Many replies take a while to bring their callers back.
        seconds = 0.002 if self._expected_calls > _MANY_CALLS else 0.001
        self._timer = self._loop.call_later(seconds, look, time.monotonic(), len(self._waiting))

    def _start_block(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        block: list[_WaitingCall] = []
        taken = 0
        size = 0
        for call in self._waiting:
            if size >= _BLOCK_REQUESTS:
                break
            taken += 1
            self._waiting_requests -= len(call.requests)
            if not call.future.cancelled():
                block.append(call)
                size += len(call.requests)
        del self._waiting[:taken]
        if block:
            self._is_busy = True
            self._executor.submit(self._decide_block, block)

    def _decide_block(self, block: list[_WaitingCall]) -> None:
        """This method and the next run on the thread."""
        start = time.monotonic()
        started_at = times.now()
        decided = self._decide_calls([call.requests for call in block if call.deadline > start])
        remaining = iter(decided)
        results = [next(remaining) if call.deadline > start else DeadlineError() for call in block]
        self._loop.call_soon_threadsafe(self._reply, block, results)
        if self._state.on_commit and (fresh := _logged_since(started_at, decided)):
            self._state.on_commit(fresh, time.monotonic() - block[0].arrived)

    def _decide_calls(self, calls: list[Sequence[Request]]) -> list[_CallResult]:
        try:
            answers = self._own_decider().decide([request for requests in calls for request in requests])
        except Exception as error:
            if len(calls) <= 1 or isinstance(error, JournalError):
                return [error] * len(calls)
            # A fault of ours that one call brings out must not fail the calls that shared its block.
            return [self._decide_calls([requests])[0] for requests in calls]
        results: list[_CallResult] = []
        first = 0
        for requests in calls:
            results.append(answers[first : first + len(requests)])
            first += len(requests)
        return results

    def _reply(self, block: list[_WaitingCall], results: list[_CallResult]) -> None:
        for call, result in zip(block, results, strict=True):
            if isinstance(result, JournalError):
                self._state.fail(str(result))
            if call.future.cancelled():
                continue
            if isinstance(result, Exception):
                call.future.set_exception(result)
            else:
                call.future.set_result(result)
        # The same callers will be back. If others came meanwhile, there may be more still, unread in gRPC's core.
        self._expected_calls = 2 * (len(block) + len(self._waiting)) if self._waiting else len(block)
        self._is_busy = False
        self._gather()


def _logged_since(start: int, results: list[_CallResult]) -> list[Decision]:
    """Leaves out dry runs, and the decisions that answered retries."""
    answers = (answer for result in results if isinstance(result, list) for answer in result)
    fresh = {each.id: each for each in answers if isinstance(each, Decision) and each.id and each.entry.time >= start}
    return list(fresh.values())

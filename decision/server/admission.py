"""Admits calls: who is calling, whether they may, and whether there is room."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from grpc import StatusCode, aio

from decision.client.requests import MOST_ITEM_BYTES
from decision.client.status import code_of
from decision.errors import DeadlineError, OverloadError, TooLargeError
from decision.server.access import ANYONE, Caller, Callers
from decision.server.limits.quota import Quota
from decision.server.limits.slow_lane import SlowLane
from decision.server.settings import UPLOAD_SECONDS, slow_upload

if TYPE_CHECKING:
    from decision.server.telemetry.telemetry import Telemetry

MOST_MESSAGE_BYTES = 32 * 2**20
SMALL_MESSAGE_BYTES = 64 * 2**10
_BYTES_PER_CALLER = 16 * 2**20
_UNREAD_BYTES_PER_CALLER = 64 * 2**20
_UPLOADS_PER_CALLER = 4
_SHARES_OF_THE_QUEUE = 10
# An upload's age is counted in ticks of the event loop, so that a pause of our own does not count against a sender.
_TICK_SECONDS = 0.1
_TICKS_WHILE_OTHERS_WAIT = 3
_MOST_TICKS = round(UPLOAD_SECONDS / _TICK_SECONDS)


@dataclass(slots=True)
class ApiCall:
    """Who is calling, and until when they will wait. The deadline is on the monotonic clock."""

    caller: Caller = ANYONE
    deadline: float = math.inf
    bytes_read: int = 0
    bytes_held: int = 0  # of the quota, which a small message does not use
    is_queued: bool = False


class _Uploads:
    """The gRPC messages that one caller is sending.

    It starts with one turn, because large messages that began together would end together, and their copies would make
    one long pause. It gains a turn with each small message, and with each tick that calls wait behind slow ones.
    """

    def __init__(self) -> None:
        self.turns = asyncio.Semaphore(1)
        self._turn_count = 1
        self.calls = 0  # those that are being read, and those that wait for a turn
        self.started: dict[asyncio.Timeout, int] = {}  # the tick at which each read began, oldest first

    def __enter__(self) -> Self:
        """Counts a call."""
        self.calls += 1
        return self

    def __exit__(self, *_: object) -> None:
        self.calls -= 1

    def add_turn(self) -> None:
        if self._turn_count < _UPLOADS_PER_CALLER:
            self._turn_count += 1
            self.turns.release()

    def make_way(self, tick: int) -> None:
        """Ends the reads that have taken too long, and adds a turn if all of them are slow."""
        if self.calls > self._turn_count and self.started and tick - max(self.started.values()) > 1:
            self.add_turn()
        for place, (limit, start) in enumerate(list(self.started.items())):
            # The oldest read keeps its turn, so that a caller on a slow line still gets its messages through.
            must_make_way = place > 0 and self.calls > _UPLOADS_PER_CALLER
            if tick - start >= (_TICKS_WHILE_OTHERS_WAIT if must_make_way else _MOST_TICKS):
                del self.started[limit]
                limit.reschedule(0)


class Admission:
    """Checks each call's identity, permission and deadline, limits the work under way, and records telemetry.

    A transport calls `admit` before it reads a message, `hold_bytes` as the message arrives, and `enqueue` once it
    has all of it. So a slow upload holds only the bytes that it has really sent, and no place in the queue.
    """

    def __init__(self, most_calls: int, callers: Callers | None, telemetry: "Telemetry | None") -> None:
        self.callers = callers
        self.calls = 0
        self.reads_headers = bool(callers or (telemetry and telemetry.tracing))
        self._bytes = Quota(_BYTES_PER_CALLER)
        self._unread_bytes = Counter[str]()  # of large replies, by caller
        self._uploads = defaultdict[str, _Uploads](_Uploads)  # by caller
        self._slow_lanes = defaultdict[str, SlowLane](SlowLane)  # by sender
        self._tick = 0
        self._most_calls = most_calls
        self._share = math.ceil(most_calls / _SHARES_OF_THE_QUEUE)
        self._calls_by_caller = Counter[str]()
        self._telemetry = telemetry

    @contextmanager
    def admit(
        self, operation: str, headers: Mapping[str, Any], certified_as: Sequence[str], seconds: float | None
    ) -> Iterator[ApiCall]:
        """`certified_as` holds the names in the client's certificate, and `seconds` is the time until its deadline."""
        start = time.monotonic()
        telemetry = self._telemetry
        span = telemetry.tracing.start(operation, headers) if telemetry and telemetry.tracing else None
        call = ApiCall(ANYONE, math.inf if seconds is None else start + seconds)
        code = StatusCode.CANCELLED
        try:
            if self.callers:
                call.caller = self.callers.identify(headers.get("authorization", ""), certified_as)
                call.caller.require_operation(operation)
            elif certified_as:
                call.caller = Caller(certified_as[0])
            if call.deadline <= start:
                raise DeadlineError
            yield call
            code = StatusCode.OK
        except Exception as error:
            code = code_of(error)
            raise
        finally:
            if call.bytes_held:
                self._bytes.give_back(call.caller.name, call.bytes_held)
            if call.is_queued:
                self.calls -= 1
                self._calls_by_caller[call.caller.name] -= 1
            if telemetry:
                telemetry.record_call(span, operation, call.caller.name, code, time.monotonic() - start)

    async def read_grpc(self, caller: str, context: Any, most_bytes: int) -> bytes | None:
        """The call's next message, or None if it has no more.

        gRPC shows a message only when all of it has arrived, so its size cannot be known beforehand. Until a message is
        asked for, flow control keeps all but its start with the sender. So each caller has a few turns to be asked. A
        small message has come with its headers, and gives its turn back at once.
        """
        with self._uploads[caller] as uploads:
            async with uploads.turns:
                lane = self._slow_lanes.get(_sender(caller, context)) if self._slow_lanes else None
                if not lane:
                    return await self._read_in_time(uploads, caller, context, most_bytes)
        async with lane.turn():
            with self._uploads[caller] as uploads:
                async with uploads.turns:
                    return await self._read_in_time(uploads, caller, context, most_bytes)

    def slow_down(self, caller: str, context: Any, refused_bytes: int) -> None:
        """For a gRPC message that was received and then refused. A small one has cost too little to matter."""
        if refused_bytes > MOST_ITEM_BYTES:
            self._slow_lanes[_sender(caller, context)].pause_for(refused_bytes)

    async def wait_if_slowed(self, caller: str, context: Any) -> None:
        """For a new stream, which takes no turns because it may wait for ever for its next message."""
        if lane := self._slow_lanes.get(_sender(caller, context)):
            async with lane.turn():
                pass

    async def watch_uploads(self) -> None:
        """Ends the reads that take too long. One timer for all costs less than a timer for each call."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._tick += 1
            for caller, uploads in list(self._uploads.items()):
                uploads.make_way(self._tick)
                if not uploads.calls:
                    del self._uploads[caller]
            for sender in [sender for sender, lane in self._slow_lanes.items() if lane.is_over()]:
                del self._slow_lanes[sender]

    def hold_bytes(self, call: ApiCall, size: int) -> None:
        call.bytes_read += size
        if call.bytes_read > SMALL_MESSAGE_BYTES:
            self._bytes.take(call.caller.name, call.bytes_read - call.bytes_held, call.bytes_held)
            call.bytes_held = call.bytes_read

    def enqueue(self, call: ApiCall) -> None:
        """One caller may fill the whole queue. Each of the others still gets its share, on top of that."""
        if self.calls >= self._most_calls and self._calls_by_caller[call.caller.name] >= self._share:
            raise OverloadError
        call.is_queued = True
        self.calls += 1
        self._calls_by_caller[call.caller.name] += 1

    def require_replies_read(self, caller: str) -> None:
        """Refuses another large reply to a caller who has left too many unread."""
        if self._unread_bytes[caller] >= _UNREAD_BYTES_PER_CALLER:
            raise OverloadError

    def hold_reply(self, caller: str, size: int) -> Callable[..., None]:
        """Counts a large reply against its caller, until the function that is returned is called."""

        def release(*_: object) -> None:
            self._unread_bytes[caller] -= size

        self._unread_bytes[caller] += size
        return release

    async def _read_in_time(self, uploads: _Uploads, caller: str, context: Any, most_bytes: int) -> bytes | None:
        start = self._tick
        try:
            async with asyncio.timeout(None) as limit:
                uploads.started[limit] = start
                try:
                    body: bytes | Any = await context.read()
                finally:
                    uploads.started.pop(limit, None)
        except TimeoutError:
            raise slow_upload() if self._tick - start >= _MOST_TICKS else OverloadError() from None
        if body is aio.EOF:
            return None
        if len(body) > most_bytes:
            self.slow_down(caller, context, len(body))
            raise TooLargeError(most_bytes)
        if len(body) <= SMALL_MESSAGE_BYTES:
            uploads.add_turn()
        return body


def _sender(caller: str, context: Any) -> str:
    """Clients without a name of their own are told apart by connection, so that one cannot slow the others down."""
    return caller if caller and not caller.startswith("/") else context.peer()

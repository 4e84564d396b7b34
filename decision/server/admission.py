"""Admits calls: who is calling, whether they may, and whether there is room."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from grpc import StatusCode

from decision.client.status import code_of
from decision.errors import DeadlineError, OverloadError
from decision.server.access import ANYONE, Caller, Callers
from decision.server.limits.quota import Quota

if TYPE_CHECKING:
    from decision.server.telemetry.telemetry import Telemetry

MOST_MESSAGE_BYTES = 32 * 2**20
_SMALL_MESSAGE_BYTES = 64 * 2**10
_BYTES_PER_CALLER = 16 * 2**20


@dataclass(slots=True)
class ApiCall:
    """Who is calling, and until when they will wait. The deadline is on the monotonic clock."""

    caller: Caller = ANYONE
    deadline: float = math.inf
    bytes_read: int = 0
    bytes_held: int = 0  # of the quota, which a small message does not use
    is_queued: bool = False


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
        self._most_calls = most_calls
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
            if telemetry:
                telemetry.record_call(span, operation, call.caller.name, code, time.monotonic() - start)

    def hold_bytes(self, call: ApiCall, size: int) -> None:
        call.bytes_read += size
        if call.bytes_read > _SMALL_MESSAGE_BYTES:
            self._bytes.take(call.caller.name, call.bytes_read - call.bytes_held, call.bytes_held)
            call.bytes_held = call.bytes_read

    def enqueue(self, call: ApiCall) -> None:
        if self.calls >= self._most_calls:
            raise OverloadError
        call.is_queued = True
        self.calls += 1

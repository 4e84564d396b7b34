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

if TYPE_CHECKING:
    from decision.server.telemetry.telemetry import Telemetry

MOST_MESSAGE_BYTES = 32 * 2**20
_MOST_BYTES_UNDER_WAY = 16 * 2**20  # one more message is let in while there is less


@dataclass(slots=True)
class ApiCall:
    """Who is calling, and until when they will wait. The deadline is on the monotonic clock."""

    caller: Caller = ANYONE
    deadline: float = math.inf
    bytes_held: int = 0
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
        self._bytes = 0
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
            self._bytes -= call.bytes_held
            if call.is_queued:
                self.calls -= 1
            if telemetry:
                telemetry.record_call(span, operation, call.caller.name, code, time.monotonic() - start)

    def hold_bytes(self, call: ApiCall, size: int) -> None:
        if self._bytes - call.bytes_held >= _MOST_BYTES_UNDER_WAY:
            raise OverloadError
        call.bytes_held += size
        self._bytes += size

    def enqueue(self, call: ApiCall) -> None:
        if self.calls >= self._most_calls:
            raise OverloadError
        call.is_queued = True
        self.calls += 1

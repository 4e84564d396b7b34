"""What every call passes through, by gRPC or HTTP: identity, permission, its deadline, room in the queue, telemetry."""

import math
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from google.protobuf.message import DecodeError

from decision.client import status
from decision.errors import AccessError, DeadlineError, InputError, OverloadError, shown
from decision.server.access import ANYONE, OPERATIONS, Caller, Callers
from decision.server.handlers import Api, Call
from decision.v1 import decision_pb2 as pb

if TYPE_CHECKING:
    from decision.server.telemetry.telemetry import Telemetry

MOST_MESSAGE_BYTES = 32 * 2**20
_MOST_BYTES_UNDER_WAY = 16 * 2**20  # one more message is let in while there is less
_OK, _CANCELLED = 0, 1


class FailedError(Exception):
    def __init__(self, message: pb.Error) -> None:
        self.message = message


class Upload(NamedTuple):
    """A message that is read only if the call is let in."""

    size: int
    read: Callable[[], Awaitable[bytes]]


def words_of(operation: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z][a-z]*", operation)]


class Admission:
    def __init__(self, api: Api, most_calls: int, callers: Callers | None, telemetry: "Telemetry | None") -> None:
        self.callers, self.calls, self._bytes = callers, 0, 0
        self._most_calls, self._telemetry = most_calls, telemetry
        self._methods: dict[str, Any] = {name: getattr(api, "_".join(words_of(name))) for name in OPERATIONS}
        self.reads_headers = bool(callers or (telemetry and telemetry.tracing))

    async def call(
        self,
        operation: str,
        body: bytes | Upload,
        headers: Mapping[str, Any],
        certified_as: Sequence[str],
        seconds: float | None,
    ) -> bytes:
        """From the request's bytes to the response's. Raises FailedError."""
        start, telemetry, caller, code, size = time.monotonic(), self._telemetry, ANYONE, _CANCELLED, 0
        span = telemetry.tracing.start(operation, headers) if telemetry and telemetry.tracing else None
        try:
            if self.callers:
                caller = self.callers.identify(headers.get("authorization", ""), certified_as)
                if operation not in caller.operations:
                    raise AccessError(f"{shown(caller.name)} may not call {operation}")
            elif certified_as:
                caller = Caller(certified_as[0])
            if seconds is not None and seconds <= 0:
                raise DeadlineError
            if self.calls >= self._most_calls or self._bytes >= _MOST_BYTES_UNDER_WAY:
                raise OverloadError
            size = 1 + (body.size if isinstance(body, Upload) else len(body))
            self.calls, self._bytes = self.calls + 1, self._bytes + size
            call = Call(caller, math.inf if seconds is None else start + seconds)
            response: bytes = await self._methods[operation](
                await body.read() if isinstance(body, Upload) else body, call
            )
            code = _OK
            return response
        except Exception as error:
            malformed = InputError.on("", "the message is malformed, or nested more than 100 deep")
            message = status.to_message(malformed if isinstance(error, DecodeError) else error)
            code = message.code
        finally:
            self.calls, self._bytes = self.calls - bool(size), self._bytes - size
            if telemetry:
                telemetry.finish(span, operation, caller.name, code, time.monotonic() - start)
        raise FailedError(message)

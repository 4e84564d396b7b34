"""Limits how many gRPC messages are being received at once.

gRPC shows a message only when all of it has arrived, so its size cannot be known beforehand. Until a message is asked
for, flow control keeps all but its start with the sender.
"""

import asyncio
from collections import defaultdict
from typing import Any

import grpc

from decision.errors import OverloadError
from decision.server.settings import UPLOAD_SECONDS, slow_upload

_MOST_AT_ONCE = 4
# Age is counted in ticks of the event loop, so that a pause of our own does not count against a sender.
_TICK_SECONDS = 0.1
_TICKS_WHILE_OTHERS_WAIT = 3
_MOST_TICKS = round(UPLOAD_SECONDS / _TICK_SECONDS)


class _CallersUploads:
    def __init__(self) -> None:
        self.turns = asyncio.Semaphore(_MOST_AT_ONCE)
        self.calls = 0  # those that are being read, and those that wait for a turn
        self.started: dict[asyncio.Timeout, int] = {}  # the tick at which each read began, oldest first


class GrpcUploads:
    """Each caller has a few turns. A small message has come with its headers, so it gives its turn back at once."""

    def __init__(self) -> None:
        self._by_caller = defaultdict[str, _CallersUploads](_CallersUploads)
        self._tick = 0

    async def read(self, caller: str, context: Any) -> bytes | None:
        """The call's next message, or None if it has no more."""
        uploads = self._by_caller[caller]
        uploads.calls += 1
        try:
            async with uploads.turns, asyncio.timeout(None) as limit:
                start = uploads.started[limit] = self._tick
                try:
                    body = await context.read()
                finally:
                    uploads.started.pop(limit, None)
        except TimeoutError:
            raise slow_upload() if self._tick - start >= _MOST_TICKS else OverloadError() from None
        finally:
            uploads.calls -= 1
        return None if body is grpc.aio.EOF else body

    async def watch(self) -> None:
        """Ends the reads that take too long. One timer for all costs less than a timer for each call."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._tick += 1
            for caller, uploads in list(self._by_caller.items()):
                self._end_slow_reads(uploads)
                if not uploads.calls:
                    del self._by_caller[caller]

    def _end_slow_reads(self, uploads: _CallersUploads) -> None:
        for place, (limit, start) in enumerate(list(uploads.started.items())):
            # The oldest read keeps its turn, so that a caller on a slow line still gets its messages through.
            must_make_way = place > 0 and uploads.calls > _MOST_AT_ONCE
            if self._tick - start >= (_TICKS_WHILE_OTHERS_WAIT if must_make_way else _MOST_TICKS):
                del uploads.started[limit]
                limit.reschedule(0)

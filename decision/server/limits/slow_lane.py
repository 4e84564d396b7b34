"""Slows down a sender whose large gRPC message was received only to be refused.

gRPC copies each message on the event loop, which takes some tens of milliseconds for the largest, and it tells a message's
size only after that. So the one way to keep such messages from holding up other callers is to ask for fewer of them.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_BYTES_PER_SECOND = 32 * 2**20
_PROBATION_SECONDS = 10


class SlowLane:
    """One sender's messages are read one at a time, with a pause after each large one that is refused."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._pause_end = 0.0

    def pause_for(self, refused_bytes: int) -> None:
        self._pause_end = time.monotonic() + refused_bytes / _BYTES_PER_SECOND

    def is_over(self) -> bool:
        return time.monotonic() > self._pause_end + _PROBATION_SECONDS and not self._turn.locked()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._turn:
            while (seconds := self._pause_end - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
            yield

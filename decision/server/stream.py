"""DecideStream. The requests that have arrived are admitted and decided together, like a small batch."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import grpc

from decision.client.requests import MOST_ITEM_BYTES
from decision.errors import InputError, OverloadError, ServiceError, TooLargeError
from decision.pipeline.decide import Answer
from decision.pipeline.requests import Request
from decision.server.admission import Admission, ApiCall
from decision.server.api import Api
from decision.server.formats import fast_protobuf
from decision.server.limits.quota import Quota

# A stream reads no further ahead than this. gRPC's flow control then makes its sender wait.
_MOST_REQUESTS_AHEAD = 500
_MOST_BYTES_AHEAD = 2**20
_OVERLOAD_PAUSE_SECONDS = 0.05
Admit = Callable[[], AbstractContextManager[ApiCall]]


class _ReadAhead:
    """The messages of one stream that have been read, and not yet taken to be decided."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._bodies: list[bytes] = []
        self._bytes = 0
        self.refused_bytes = 0  # the size of a message that was too large, and so ended the reading
        self._has_news = asyncio.Event()
        self._has_room = asyncio.Event()
        self.reading = asyncio.create_task(self._read())
        self.reading.add_done_callback(lambda _: self._has_news.set())

    async def take(self) -> list[bytes]:
        """Waits for at least one message. The list is empty once there will be no more."""
        while not self._bodies and not self.reading.done():
            self._has_news.clear()
            await self._has_news.wait()
        bodies = self._bodies
        self._bodies = []
        self._bytes = 0
        self._has_room.set()
        return bodies

    async def _read(self) -> None:
        while (body := await self._context.read()) is not grpc.aio.EOF:
            if len(body) > MOST_ITEM_BYTES:
                self.refused_bytes = len(body)
                return
            self._bodies.append(body)
            self._bytes += len(body)
            self._has_news.set()
            if len(self._bodies) >= _MOST_REQUESTS_AHEAD or self._bytes >= _MOST_BYTES_AHEAD:
                self._has_room.clear()
                await self._has_room.wait()


class DecideStreams:
    """The open streams of one server. A stream holds a place in the queue only while its requests are being decided."""

    def __init__(self, api: Api, admission: Admission, streams_per_caller: int) -> None:
        self._api = api
        self._admission = admission
        self._streams = Quota(streams_per_caller)  # each open stream may be receiving a message of the largest size
        self._open: set[_ReadAhead] = set()
        self._is_draining = False

    async def serve(self, context: Any, admit: Admit) -> None:
        with admit() as call:  # nothing is read from a caller who may not stream
            caller = call.caller.name
            await self._admission.wait_if_slowed(caller, context)
            if self._is_draining:
                raise _shutting_down()
            self._streams.take(caller, 1)
        ahead = _ReadAhead(context)
        self._open.add(ahead)
        try:
            while bodies := await ahead.take():
                for answer in await self._decide_when_there_is_room(bodies, admit):
                    await context.write(fast_protobuf.write_decide_result(answer))
            if ahead.reading.cancelled():
                raise _shutting_down()
            ahead.reading.result()
            if ahead.refused_bytes:
                self._admission.slow_down(caller, context, ahead.refused_bytes)
                raise TooLargeError(MOST_ITEM_BYTES)
        finally:
            ahead.reading.cancel()
            self._open.remove(ahead)
            self._streams.give_back(caller, 1)

    def drain(self) -> None:
        """Each stream answers what it has read, and then ends with UNAVAILABLE, so that its caller goes elsewhere."""
        self._is_draining = True
        for ahead in self._open:
            ahead.reading.cancel()

    async def _decide_when_there_is_room(self, bodies: list[bytes], admit: Admit) -> list[Answer]:
        """A refusal would let later requests overtake these, so an overloaded server makes the stream wait."""
        while True:
            try:
                with admit() as call:  # each time, so that a revoked token or a narrowed permission takes effect
                    self._admission.enqueue(call)
                    self._admission.hold_bytes(call, sum(map(len, bodies)))
                    return await self._decide(call, bodies)
            except OverloadError:
                await asyncio.sleep(_OVERLOAD_PAUSE_SECONDS)

    async def _decide(self, call: ApiCall, bodies: list[bytes]) -> list[Answer]:
        requests: list[Request] = []
        malformed: dict[int, InputError] = {}
        for place, body in enumerate(bodies):
            try:
                requests.append(fast_protobuf.read_decide(body))
            except InputError as error:
                malformed[place] = error
        answers = iter(await self._api.decide_streamed(call, requests))
        return [malformed[place] if place in malformed else next(answers) for place in range(len(bodies))]


def _shutting_down() -> ServiceError:
    return ServiceError("the server is shutting down; send the unanswered requests again")

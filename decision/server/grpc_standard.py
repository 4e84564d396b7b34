"""gRPC's standard health and reflection services. They need no token, so what they read is limited."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from decision.errors import DecisionError, OverloadError, ServiceError
from decision.server.admission import Admission
from decision.server.formats import protobuf
from decision.server.lifecycle.readiness import SERVICE

MOST_REQUEST_BYTES = 4096
_MOST_WATCHES = 4000
_LAST_STATUS_SECONDS = 0.1  # for each Watch to send NOT_SERVING before it is ended
# The two versions have the same messages. The library has a descriptor only for the older, so only that one is listed.
_REFLECTION_SERVICES = ("grpc.reflection.v1.ServerReflection", reflection.SERVICE_NAME)
_Message = TypeVar("_Message", bound=Message)


class StandardServices:
    def __init__(self, checks: health.aio.HealthServicer, admission: Admission) -> None:
        self._checks = checks
        self._admission = admission
        # The type stubs take its method for a coroutine, but it is an asynchronous generator.
        self._reflection: Any = reflection.aio.ReflectionServicer(
            [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
        )
        self._watches: set[asyncio.Task[None]] = set()

    def add_to(self, server: grpc.aio.Server) -> None:
        write_health = health_pb2.HealthCheckResponse.SerializeToString
        write_reflection = reflection_pb2.ServerReflectionResponse.SerializeToString
        checks: dict[str, Any] = {
            "Check": grpc.stream_unary_rpc_method_handler(self._check, None, write_health),
            "Watch": grpc.stream_stream_rpc_method_handler(self._watch, None, write_health),
        }
        server.add_registered_method_handlers(health.SERVICE_NAME, checks)
        reflect: Any = grpc.stream_stream_rpc_method_handler(self._reflect, None, write_reflection)
        for name in _REFLECTION_SERVICES:
            server.add_registered_method_handlers(name, {"ServerReflectionInfo": reflect})

    async def drain(self) -> None:
        """A Watch never ends by itself, so the server would wait for it as for a call under way."""
        if self._watches:
            await asyncio.sleep(_LAST_STATUS_SECONDS)
        for watch in self._watches:
            watch.cancel()

    async def _check(self, _: object, context: Any) -> Any:
        request = await self._read(health_pb2.HealthCheckRequest, context)
        return await self._checks.Check(request or health_pb2.HealthCheckRequest(), context)

    async def _watch(self, _: object, context: Any) -> None:
        request = await self._read(health_pb2.HealthCheckRequest, context)
        if len(self._watches) >= _MOST_WATCHES:
            await context.abort_with_status(protobuf.write_status(OverloadError()))
        watch = asyncio.create_task(self._checks.Watch(request or health_pb2.HealthCheckRequest(), context))
        self._watches.add(watch)
        try:
            await asyncio.gather(watch, return_exceptions=True)
        finally:
            self._watches.remove(watch)
        await context.abort_with_status(protobuf.write_status(ServiceError("the server is shutting down")))

    async def _reflect(self, _: object, context: Any) -> None:
        async def requests() -> AsyncIterator[reflection_pb2.ServerReflectionRequest]:
            while (request := await self._read(reflection_pb2.ServerReflectionRequest, context)) is not None:
                yield request

        async for reply in self._reflection.ServerReflectionInfo(requests(), context):
            await context.write(reply)

    async def _read(self, kind: type[_Message], context: Any) -> _Message | None:
        try:
            # Each service has turns of its own, under a name that no caller can have.
            body = await self._admission.read_grpc(f"/{kind.__name__}", context, MOST_REQUEST_BYTES)
            return None if body is None else protobuf.parse(kind, body)
        except DecisionError as error:
            status = protobuf.write_status(error)
        await context.abort_with_status(status)
        return None

"""The API over gRPC."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from decision.client.requests import MOST_ITEM_BYTES
from decision.errors import InputError, ServiceError
from decision.pipeline.decide import Answer
from decision.pipeline.requests import Request
from decision.server.admission import MOST_MESSAGE_BYTES, SMALL_MESSAGE_BYTES, Admission, ApiCall
from decision.server.api import Api
from decision.server.formats import fast_protobuf as fast
from decision.server.formats import pieces, protobuf
from decision.server.grpc_standard import MOST_REQUEST_BYTES, StandardServices
from decision.server.lifecycle.readiness import SERVICE
from decision.server.limits.reply_size import require_recoverable
from decision.server.settings import DRAIN_SECONDS, GREETING_SECONDS, IDLE_SECONDS, Address, ServerSettings
from decision.server.stream import DecideStreams
from decision.server.tls import Tls
from decision.server.work.slices import SMALL_CALL_ITEMS

_LEAST_BACKLOG = 4000
_CONNECTION_OPTIONS = {
    "grpc.server_handshake_timeout_ms": 1000 * GREETING_SECONDS,
    "grpc.max_connection_idle_ms": 1000 * IDLE_SECONDS,
    "grpc.keepalive_time_ms": 1000 * IDLE_SECONDS,  # finds a client that has vanished with a stream open
    # By default, a client that pings more often than every five minutes is sent away with `too_many_pings`.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 500,
    # Probing would let every call send megabytes before its token is checked. Without it, a call may send 64 KB.
    "grpc.http2.bdp_probe": 0,
}
_Request = TypeVar("_Request")
_Reply = TypeVar("_Reply")


class GrpcServer:
    def __init__(
        self,
        settings: ServerSettings,
        api: Api,
        admission: Admission,
        checks: health.aio.HealthServicer,
        tls: Tls | None,
    ) -> None:
        self._api = api
        self._admission = admission
        self._is_mutual = bool(tls and tls.is_mutual)
        self._streams = DecideStreams(api, admission, settings.max_streams)
        self._standard = StandardServices(checks, admission)
        self._server = _server(settings, settings.listen, tls, _options(settings))
        self._handlers: dict[str, Any] = {"DecideStream": grpc.stream_stream_rpc_method_handler(self._decide_stream)}
        add = self._add_operation
        add("Decide", fast.read_decide, api.decide, fast.write_decide_result)
        add("RecordOverride", protobuf.read_record_override, api.record_override, protobuf.write_record_override)
        add("CheckContact", protobuf.read_check_contact, api.check_contact, protobuf.write_check_contact)
        add("GetDecision", protobuf.read_get_decision, api.get_decision, protobuf.write_get_decision)
        add("ListPolicies", protobuf.read_list_policies, api.list_policies, protobuf.write_list_policies)
        add_search = self._add_search_operation
        add_search("Explain", protobuf.read_explain, api.explain, protobuf.write_explain)
        add_search("ListDecisions", protobuf.read_list_decisions, api.list_decisions, protobuf.write_list_decisions)
        add_batch = self._add_batch_operation
        add_batch("DecideBatch", "requests", fast.read_decide_batch, self._decide_batch, fast.write_decide_batch)
        add_batch(
            "RecordOutcomes",
            "outcomes",
            protobuf.read_record_outcomes,
            api.record_outcomes,
            protobuf.write_record_outcomes,
        )
        add_batch(
            "RecordEvents", "events", protobuf.read_record_events, api.record_events, protobuf.write_record_events
        )
        self._server.add_registered_method_handlers(SERVICE, self._handlers)
        self._standard.add_to(self._server)
        fast.load_kernels()

    async def start(self) -> None:
        self._watching = asyncio.create_task(self._admission.watch_uploads())
        await self._server.start()

    async def stop(self) -> None:
        self._streams.drain()
        await asyncio.gather(self._server.stop(DRAIN_SECONDS), self._standard.drain())
        self._watching.cancel()

    def _add_operation(
        self,
        operation: str,
        read: Callable[[bytes], _Request],
        handle: Callable[[ApiCall, _Request], Awaitable[_Reply]],
        write: Callable[[_Reply], bytes],
    ) -> None:
        async def answer(call: ApiCall, body: bytes) -> bytes:
            return write(await handle(call, read(body)))

        self._add_unary(operation, answer, MOST_ITEM_BYTES)

    def _add_search_operation(
        self,
        operation: str,
        read: Callable[[bytes], _Request],
        handle: Callable[[ApiCall, _Request, Callable[[_Reply], bytes]], Awaitable[bytes]],
        write: Callable[[_Reply], bytes],
    ) -> None:
        async def answer(call: ApiCall, body: bytes) -> bytes:
            reply = await handle(call, read(body), write)
            if len(reply) > SMALL_MESSAGE_BYTES:  # nothing was logged, so the reply can still be dropped
                self._admission.require_replies_read(call.caller.name)
            return reply

        self._add_unary(operation, answer, MOST_ITEM_BYTES)

    def _add_batch_operation(
        self,
        operation: str,
        field: str,
        read: Callable[[bytes], list[_Request]],
        handle: Callable[[ApiCall, list[_Request]], Awaitable[list[_Reply]]],
        write: Callable[[Sequence[_Reply]], bytes],
    ) -> None:
        async def answer(call: ApiCall, body: bytes) -> bytes:
            items = await pieces.read_protobuf(self._api.slicer, field, read, body)
            if len(items) > SMALL_CALL_ITEMS:
                self._admission.require_replies_read(call.caller.name)
            return await pieces.write_protobuf(self._api.slicer, write, await handle(call, items), items)

        self._add_unary(operation, answer, MOST_MESSAGE_BYTES)

    def _add_unary(self, operation: str, answer: Callable[[ApiCall, bytes], Awaitable[bytes]], most_bytes: int) -> None:
        async def serve(_: object, context: Any) -> Any:
            try:
                with self._admit(operation, context) as call:
                    reply = await self._read_and_answer(call, context, answer, most_bytes)
                    if len(reply) > SMALL_MESSAGE_BYTES:
                        context.add_done_callback(self._admission.hold_reply(call.caller.name, len(reply)))
                    return reply
            except Exception as error:
                status = protobuf.write_status(error)
            return await context.abort_with_status(status)

        # On the wire, a unary call is a stream of one message. Only a stream's handler runs before that is read.
        self._handlers[operation] = grpc.stream_unary_rpc_method_handler(serve)

    async def _read_and_answer(
        self, call: ApiCall, context: Any, answer: Callable[[ApiCall, bytes], Awaitable[bytes]], most_bytes: int
    ) -> bytes:
        body = await self._admission.read_grpc(call.caller.name, context, most_bytes)
        if body is None:
            raise InputError.on("", "the call ended without a whole message")
        try:
            self._admission.enqueue(call)
            self._admission.hold_bytes(call, len(body))
            return await answer(call, body)
        except Exception:
            self._admission.slow_down(call.caller.name, context, len(body))
            raise

    async def _decide_batch(self, call: ApiCall, requests: list[Request]) -> list[Answer]:
        await require_recoverable(self._api, call, requests)
        return await self._api.decide_batch(call, requests)

    async def _decide_stream(self, _: object, context: Any) -> None:
        try:
            await self._streams.serve(context, partial(self._admit, "DecideStream", context))
            return
        except grpc.aio.InternalError:  # a result could not be sent, because the caller has gone
            return
        except Exception as error:
            status = protobuf.write_status(error)
        await context.abort_with_status(status)

    def _admit(self, operation: str, context: Any) -> AbstractContextManager[ApiCall]:
        headers = dict(context.invocation_metadata()) if self._admission.reads_headers else {}
        names = [name.decode(errors="replace") for name in context.peer_identities() or ()] if self._is_mutual else ()
        return self._admission.admit(operation, headers, names, context.time_remaining())


def probe_server(settings: ServerSettings, address: Address, checks: health.aio.HealthServicer) -> grpc.aio.Server:
    """Health alone, without TLS: a kubelet has no client certificate."""
    options = {
        "grpc.max_receive_message_length": MOST_REQUEST_BYTES,
        "grpc.max_allowed_incoming_connections": settings.max_connections,
    }
    server = _server(settings, address, None, options)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    return server


def _options(settings: ServerSettings) -> dict[str, int]:
    backlog = max(_LEAST_BACKLOG, 2 * settings.max_queue)
    options = {
        "grpc.max_receive_message_length": MOST_MESSAGE_BYTES,
        # Refusing a call in Python costs a third of deciding it, so a flood backs up in gRPC's core, which cancels more.
        "grpc.server.max_pending_requests": backlog,
        "grpc.server.max_pending_requests_hard_limit": backlog + 1,
        # That backlog is shared by all callers, so one connection may fill only half. Its client holds back the rest.
        "grpc.max_concurrent_streams": backlog // 2,
        "grpc.http.overload_protection": 0,  # or calls that have ended, but that Python has yet to free, would count too
        "grpc.max_allowed_incoming_connections": settings.max_connections,
        "grpc.enable_channelz": 0,
    }
    if settings.max_connection_age:  # a client that has to connect again finds new replicas
        options["grpc.max_connection_age_ms"] = min(round(1000 * settings.max_connection_age), 2**31 - 1)
    return options


def _server(
    settings: ServerSettings,
    address: Address,
    tls: Tls | None,
    options: dict[str, int],
) -> grpc.aio.Server:
    # By default, any second server would quietly take a share of the calls.
    sharing = {"grpc.so_reuseport": int(settings.workers > 1)}
    server = grpc.aio.server(options=list((_CONNECTION_OPTIONS | sharing | options).items()))
    try:
        if tls:
            server.add_secure_port(str(address), tls.credentials())
        else:
            server.add_insecure_port(str(address))
    except RuntimeError as error:
        raise ServiceError(f"cannot listen on {address}: {error}") from None
    return server

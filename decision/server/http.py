"""The API as JSON over HTTP: each RPC, apart from the stream, is a POST of its request message.

This is a plain ASGI application. Starlette's routing, requests and responses would take a fifth off the rate.
"""

import asyncio
import ipaddress
import math
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
import uvicorn
from grpc import StatusCode

from decision.client.requests import MOST_ITEM_BYTES
from decision.errors import DeadlineError, InputError, TooLargeError
from decision.server.access import OPERATIONS
from decision.server.admission import MOST_MESSAGE_BYTES, SMALL_MESSAGE_BYTES, Admission, ApiCall
from decision.server.api import Api
from decision.server.formats import json_requests, pieces, replies
from decision.server.lifecycle.readiness import Readiness
from decision.server.limits.http_connections import HttpConnection, uvicorn_config
from decision.server.settings import DRAIN_SECONDS, UPLOAD_SECONDS, Address, ServerSettings, slow_upload
from decision.server.tls import Tls
from decision.server.work.slices import SMALL_CALL_ITEMS

PATHS = {"/v1/" + re.sub(r"\B(?=[A-Z])", "-", name).lower(): name for name in OPERATIONS if name != "DecideStream"}
STATUSES = {
    code.value[0]: status
    for code, status in {
        StatusCode.INVALID_ARGUMENT: 400,
        StatusCode.FAILED_PRECONDITION: 400,
        StatusCode.UNAUTHENTICATED: 401,
        StatusCode.PERMISSION_DENIED: 403,
        StatusCode.NOT_FOUND: 404,
        StatusCode.ALREADY_EXISTS: 409,
        StatusCode.RESOURCE_EXHAUSTED: 429,
        StatusCode.INTERNAL: 500,
        StatusCode.UNAVAILABLE: 503,
        StatusCode.DEADLINE_EXCEEDED: 504,
    }.items()
}
_HEADERS = [(b"content-type", b"application/json"), (b"cache-control", b"no-store")]
_MORE_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    405: [(b"allow", b"POST")],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}
_TIMEOUT = re.compile(r"(\d{1,8})([HMSmun])")
_SECONDS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
# Long messages are converted in a thread, so that other calls go on.
_LONG_BODY_BYTES = 100_000
_Request = TypeVar("_Request")
_Reply = TypeVar("_Reply")
_Answerer = Callable[[ApiCall, bytes], Awaitable[bytes]]
_Receive = Callable[[], Awaitable[Any]]
_Send = Callable[[Any], Awaitable[None]]
_Response = tuple[int, bytes]  # the status and the JSON


async def _converted(read: Callable[[bytes], _Request], body: bytes) -> _Request:
    return await asyncio.to_thread(read, body) if len(body) > _LONG_BODY_BYTES else read(body)


class _HttpApp:
    def __init__(self, api: Api, admission: Admission, readiness: Readiness, only_by_local_name: bool) -> None:
        self._admission = admission
        self._slicer = api.slicer
        self._readiness = readiness
        self._only_by_local_name = only_by_local_name
        self._answerers: dict[str, _Answerer] = {}
        self._most_bytes = dict.fromkeys(OPERATIONS, MOST_ITEM_BYTES)
        add = self._add_operation
        add_search = self._add_search_operation
        add_batch = self._add_batch_operation
        add("Decide", json_requests.read_decide, api.decide, replies.decide)
        add_batch("DecideBatch", json_requests.read_decide_batch, api.decide_batch, replies.decide_batch)
        add_batch("RecordOutcomes", json_requests.read_record_outcomes, api.record_outcomes, replies.record_outcomes)
        add_batch("RecordEvents", json_requests.read_record_events, api.record_events, replies.record_events)
        add("RecordOverride", json_requests.read_record_override, api.record_override, replies.decide)
        add("CheckContact", json_requests.read_check_contact, api.check_contact, replies.check_contact)
        add("GetDecision", json_requests.read_get_decision, api.get_decision, replies.get_decision)
        add_search("Explain", json_requests.read_explain, api.explain, replies.explain)
        add_search("ListDecisions", json_requests.read_list_decisions, api.list_decisions, replies.list_decisions)
        add("ListPolicies", json_requests.read_list_policies, api.list_policies, replies.list_policies)

    async def __call__(self, scope: Any, receive: _Receive, send: _Send) -> None:
        if operation := PATHS.get(scope["path"]):
            headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
            refusal = self._refusal(scope["method"], headers, self._most_bytes[operation])
            status, body = refusal or await self._call(scope, headers, receive)
        else:
            status, body = self._page(scope["path"])
        reply_headers = [(b"content-length", b"%d" % len(body)), *_HEADERS, *_MORE_HEADERS.get(status, ())]
        start = {"type": "http.response.start", "status": status, "headers": reply_headers}
        if len(body) > SMALL_MESSAGE_BYTES and "caller" in scope["state"]:
            await self._send_large(scope["state"]["caller"], start, body, send)
        else:
            await send(start)
            await send({"type": "http.response.body", "body": body})

    async def _send_large(self, caller: str, start: dict[str, Any], body: bytes, send: _Send) -> None:
        release = self._admission.hold_reply(caller, len(body))
        try:
            await send(start)
            await send({"type": "http.response.body", "body": body, "more_body": True})
            await send({"type": "http.response.body"})  # this waits until the client has read the rest, or has gone
        finally:
            release()

    def _add_operation(
        self,
        operation: str,
        read: Callable[[bytes], _Request],
        handle: Callable[[ApiCall, _Request], Awaitable[_Reply]],
        describe: Callable[[_Reply], replies.Fields],
    ) -> None:
        async def answer(call: ApiCall, body: bytes) -> bytes:
            request = await _converted(read, body)
            return replies.as_json(describe, await handle(call, request))

        self._answerers[operation] = answer

    def _add_search_operation(
        self,
        operation: str,
        read: Callable[[bytes], _Request],
        handle: Callable[[ApiCall, _Request, Callable[[_Reply], bytes]], Awaitable[bytes]],
        describe: Callable[[_Reply], replies.Fields],
    ) -> None:
        async def answer(call: ApiCall, body: bytes) -> bytes:
            request = await _converted(read, body)
            reply = await handle(call, request, partial(replies.as_json, describe))
            if len(reply) > SMALL_MESSAGE_BYTES:  # nothing was logged, so the reply can still be dropped
                self._admission.require_replies_read(call.caller.name)
            return reply

        self._answerers[operation] = answer

    def _add_batch_operation(
        self,
        operation: str,
        read: Callable[[bytes], list[_Request]],
        handle: Callable[[ApiCall, list[_Request]], Awaitable[list[_Reply]]],
        describe: Callable[[Sequence[_Reply]], replies.Fields],
    ) -> None:
        async def answer(call: ApiCall, body: bytes) -> bytes:
            items = await _converted(read, body)
            if len(items) > SMALL_CALL_ITEMS:
                self._admission.require_replies_read(call.caller.name)
            return await pieces.write_json(self._slicer, describe, await handle(call, items), items)

        self._answerers[operation] = answer
        self._most_bytes[operation] = MOST_MESSAGE_BYTES

    def _page(self, path: str) -> _Response:
        if path == "/livez" or (path == "/readyz" and self._readiness.is_ready):
            return 200, b'{"ok":true}'
        if path == "/readyz":
            return 503, b'{"ok":false}'
        if path == "/openapi.json":
            return 200, (files("decision.v1") / "openapi.json").read_bytes()
        cause = f"there is no such path; the paths are {', '.join(PATHS)} and /openapi.json"
        return _error(404, StatusCode.NOT_FOUND, cause)

    def _refusal(self, method: str, headers: dict[str, str], most_bytes: int) -> _Response | None:
        if method != "POST":
            return _error(405, StatusCode.UNIMPLEMENTED, "this path must be called with POST")
        # A web page can reach a loopback port too, but neither with this type nor under a local name.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return _error(415, StatusCode.INVALID_ARGUMENT, "send the header `content-type: application/json`")
        if self._only_by_local_name and not _is_local(headers.get("host", "")[:300]):
            cause = "this server has no authentication, so it must be called as localhost or by its IP address"
            return _error(403, StatusCode.PERMISSION_DENIED, cause)
        if headers.get("grpc-timeout") and not _TIMEOUT.fullmatch(headers["grpc-timeout"]):
            return _error(400, StatusCode.INVALID_ARGUMENT, "write grpc-timeout as in gRPC, such as 500m or 2S")
        if int(headers.get("content-length", 0)) > most_bytes:
            return _error(413, StatusCode.RESOURCE_EXHAUSTED, str(TooLargeError(most_bytes)))
        return None

    async def _call(self, scope: Any, headers: dict[str, str], receive: _Receive) -> _Response:
        operation = PATHS[scope["path"]]
        connection: HttpConnection = scope["state"]["connection"]
        # Most bodies arrive with their headers, and those need no timer.
        read_body = self._read_body if "has_whole_body" in scope["state"] else self._read_body_in_time
        timeout = headers.get("grpc-timeout")
        seconds = int(timeout[:-1]) * _SECONDS[timeout[-1]] if timeout else None
        connection.waiting = asyncio.current_task()
        try:
            with self._admission.admit(operation, headers, connection.certified_as, seconds) as call:
                scope["state"]["caller"] = call.caller.name
                body = await _by_deadline(call, read_body(call, receive, self._most_bytes[operation]))
                self._admission.enqueue(call)
                return 200, await _by_deadline(call, self._answerers[operation](call, body))
        except asyncio.CancelledError:
            if not connection.is_lost:
                raise
            return _error(499, StatusCode.CANCELLED, "the caller has gone")
        except Exception as error:
            fields = replies.error_fields(error)
            return STATUSES[fields["code"]], msgspec.json.encode(fields)
        finally:
            connection.waiting = None

    async def _read_body(self, call: ApiCall, receive: _Receive, most_bytes: int) -> bytes:
        chunks = []
        while True:
            event = await receive()
            if event["type"] != "http.request":
                raise InputError.on("", "the connection closed before the whole body had arrived")
            self._admission.hold_bytes(call, len(event["body"]))
            if call.bytes_read > most_bytes:
                raise TooLargeError(most_bytes)
            chunks.append(event["body"])
            if not event["more_body"]:
                return b"".join(chunks)

    async def _read_body_in_time(self, call: ApiCall, receive: _Receive, most_bytes: int) -> bytes:
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                return await self._read_body(call, receive, most_bytes)
        except TimeoutError:
            raise slow_upload() from None


def _by_deadline(call: ApiCall, work: Awaitable[bytes]) -> Awaitable[bytes]:
    return work if call.deadline == math.inf else _within(call.deadline - time.monotonic(), work)


async def _within(seconds: float, work: Awaitable[bytes]) -> bytes:
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError:
        raise DeadlineError from None


def _error(status: int, code: StatusCode, message: str) -> _Response:
    return status, msgspec.json.encode({"code": code.value[0], "message": message, "field_violations": []})


@lru_cache(64)
def _is_local(host: str) -> bool:
    name = re.sub(r":\d+$", "", host).strip("[]").lower()
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return name == "localhost"


class HttpServer(uvicorn.Server):
    def __init__(
        self,
        settings: ServerSettings,
        address: Address,
        api: Api,
        admission: Admission,
        readiness: Readiness,
        tls: Tls | None,
    ) -> None:
        is_open = not (settings.callers or settings.client_ca or settings.allow_insecure)
        config = uvicorn_config(
            _HttpApp(api, admission, readiness, only_by_local_name=is_open),
            settings.max_connections,
            timeout_graceful_shutdown=DRAIN_SECONDS,
            ssl_context_factory=(lambda *_: tls.context) if tls else None,
        )
        super().__init__(config)
        self._sockets = address.sockets(shared=settings.workers > 1)

    async def start(self) -> None:
        self._serving = asyncio.create_task(self.serve(self._sockets))

    async def stop(self) -> None:
        self.should_exit = True
        await self._serving

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the signals belong to the whole server, not to its HTTP side

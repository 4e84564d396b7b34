"""The same API as JSON over HTTP: each RPC is a POST of its request message."""

import asyncio
import ipaddress
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any, TypeVar

import grpc
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from decision.errors import InputError, TooLargeError
from decision.server import json_messages
from decision.server.access import OPERATIONS
from decision.server.admission import MOST_MESSAGE_BYTES, Admission, FailedError, Upload, words_of
from decision.server.lifecycle.readiness import Readiness
from decision.server.settings import DRAIN_SECONDS, Address, Settings
from decision.server.tls import Tls
from decision.v1 import decision_pb2 as pb

PATHS = {f"/v1/{'-'.join(words_of(name))}": name for name in OPERATIONS}
Code = grpc.StatusCode
STATUSES = {
    code.value[0]: status
    for code, status in {
        Code.INVALID_ARGUMENT: 400,
        Code.FAILED_PRECONDITION: 400,
        Code.UNAUTHENTICATED: 401,
        Code.PERMISSION_DENIED: 403,
        Code.NOT_FOUND: 404,
        Code.ALREADY_EXISTS: 409,
        Code.RESOURCE_EXHAUSTED: 429,
        Code.INTERNAL: 500,
        Code.UNAVAILABLE: 503,
        Code.DEADLINE_EXCEEDED: 504,
    }.items()
}
_MORE_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    405: [(b"allow", b"POST")],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}
_SECONDS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_UPLOAD_SECONDS = 30
_SLOW_BYTES = 100_000  # converted in a thread, so that other calls go on
_Result = TypeVar("_Result")
Receive = Callable[[], Awaitable[Any]]


class _App:
    def __init__(self, admission: Admission, readiness: Readiness, only_by_local_name: bool) -> None:
        self._gate, self._readiness, self._only_by_local_name = admission, readiness, only_by_local_name

    async def __call__(self, scope: Any, receive: Receive, send: Callable[[Any], Awaitable[None]]) -> None:
        status, body = await self._answer(scope, receive)
        headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"cache-control", b"no-store"),
        ]
        await send(
            {"type": "http.response.start", "status": status, "headers": headers + _MORE_HEADERS.get(status, [])}
        )
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, scope: Any, receive: Receive) -> tuple[int, bytes]:
        path, headers = (
            scope["path"],
            {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]},
        )
        if path in ("/livez", "/readyz"):
            return (200, b'{"ok":true}') if path == "/livez" or self._readiness.is_ready else (503, b'{"ok":false}')
        if path == "/openapi.json":
            return 200, (files("decision.v1") / "openapi.json").read_bytes()
        if path not in PATHS:
            return _error(404, Code.NOT_FOUND, f"no such path; there are {', '.join(PATHS)} and /openapi.json")
        if scope["method"] != "POST":
            return _error(405, Code.UNIMPLEMENTED, "use POST")
        # A web page can reach a loopback port too, but neither with this type nor under a local name.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return _error(415, Code.INVALID_ARGUMENT, "send `content-type: application/json`")
        if self._only_by_local_name and not _is_local(headers.get("host", "")):
            return _error(
                403, Code.PERMISSION_DENIED, "without authentication, call this server as localhost or by its address"
            )
        timeout = re.fullmatch(r"(\d{1,8})([HMSmun])|", headers.get("grpc-timeout", ""))
        if timeout is None:
            return _error(400, Code.INVALID_ARGUMENT, "write grpc-timeout as in gRPC, such as 500m or 2S")
        if int(headers.get("content-length", 0)) > MOST_MESSAGE_BYTES:
            return _error(413, Code.RESOURCE_EXHAUSTED, str(TooLargeError(MOST_MESSAGE_BYTES)))
        seconds = int(timeout[1]) * _SECONDS[timeout[2]] if timeout[0] else None
        try:
            async with asyncio.timeout(seconds or None) as limit:
                return 200, await self._call(PATHS[path], headers, scope["state"]["names"], seconds, receive, limit)
        except FailedError as failed:
            return STATUSES[failed.message.code], json_messages.to_json(failed.message)
        except TimeoutError:
            return _error(504, Code.DEADLINE_EXCEEDED, "the deadline passed")

    async def _call(
        self,
        operation: str,
        headers: Mapping[str, str],
        names: list[str],
        seconds: float | None,
        receive: Receive,
        limit: asyncio.Timeout,
    ) -> bytes:
        watchers: list[asyncio.Task[None]] = []

        async def give_up_with_the_caller() -> None:
            await receive()
            with suppress(RuntimeError):  # the limit has just run out
                limit.reschedule(0)

        async def read() -> bytes:
            text = await _body(receive)
            watchers.append(asyncio.create_task(give_up_with_the_caller()))
            return await _converted(json_messages.read_request, operation, text)

        size = int(headers.get("content-length", _SLOW_BYTES))
        try:
            response = await self._gate.call(operation, Upload(size, read), headers, names, seconds)
        finally:
            for watcher in watchers:
                watcher.cancel()
        return await _converted(json_messages.write_response, operation, response)


async def _body(receive: Receive) -> bytes:
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            while more:
                event = await receive()
                if event["type"] != "http.request":
                    raise TimeoutError
                body, more = body.__iadd__(event["body"]), event["more_body"]
                if len(body) > MOST_MESSAGE_BYTES:
                    raise TooLargeError(MOST_MESSAGE_BYTES)
    except TimeoutError:
        raise InputError.on("", f"the whole body did not arrive within {_UPLOAD_SECONDS} seconds") from None
    return bytes(body)


async def _converted(convert: Callable[[str, bytes], _Result], operation: str, content: bytes) -> _Result:
    return (
        await asyncio.to_thread(convert, operation, content)
        if len(content) > _SLOW_BYTES
        else convert(operation, content)
    )


def _error(status: int, code: grpc.StatusCode, message: str) -> tuple[int, bytes]:
    return status, json_messages.to_json(pb.Error(code=code.value[0], message=message))


def _is_local(host: str) -> bool:
    name = re.sub(r":\d+$", "", host).strip("[]").lower()
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return name == "localhost"


class _Protocol(HttpToolsProtocol):
    def connection_made(self, transport: Any) -> None:
        """ASGI servers do not pass the client's certificate on. As in gRPC, its common name counts if it has no others."""
        super().connection_made(transport)
        certificate = transport.get_extra_info("peercert") or {}
        common = [value for part in certificate.get("subject", ()) for key, value in part if key == "commonName"]
        others = [name for _, name in certificate.get("subjectAltName", ()) if isinstance(name, str)]
        self.app_state = {"names": others or common}


class HttpServer(uvicorn.Server):
    def __init__(
        self, settings: Settings, address: Address, admission: Admission, readiness: Readiness, tls: Tls | None
    ) -> None:
        is_open = not (settings.callers or settings.client_ca or settings.allow_insecure)
        config = uvicorn.Config(
            _App(admission, readiness, only_by_local_name=is_open),
            http=_Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,  # longer than load balancers usually keep theirs
            timeout_graceful_shutdown=DRAIN_SECONDS,
            ssl_context_factory=(lambda *_: tls.context) if tls else None,
        )
        super().__init__(config)
        self._sockets = address.sockets(shared=settings.workers > 1)

    async def start(self) -> None:
        self._serving = asyncio.create_task(self.serve(self._sockets))

    async def stop(self, _: float) -> None:
        self.should_exit = True
        await self._serving

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the whole server's

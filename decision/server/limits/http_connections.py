"""An HTTP connection that cannot hold much memory, or stay open without being used."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from decision.server.settings import GREETING_SECONDS, IDLE_SECONDS

MOST_HEADER_BYTES = 32 * 2**10
_MOST_HEADERS = 100
_MOST_PIPELINED = 32
_FEED_BYTES = 16 * 2**10


@dataclass(slots=True)
class HttpConnection:
    certified_as: list[str]
    waiting: "asyncio.Task[Any] | None" = None  # the task of the call that is under way
    is_lost: bool = False


class _Config(uvicorn.Config):
    """Uvicorn's own `limit_concurrency` refuses requests, but leaves their connections open."""

    def __init__(self, app: Any, most_connections: int, **more: Any) -> None:
        super().__init__(app, **more)
        self.most_connections = most_connections


class HttpProtocol(HttpToolsProtocol):
    """Also tells a call what ASGI does not, or not cheaply: who the certificate names, and when the client goes."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._last_reply = time.monotonic()  # the loop's own clock counts whole milliseconds, which would give ties
        certificate = transport.get_extra_info("peercert") or {}
        common = [value for part in certificate.get("subject", ()) for key, value in part if key == "commonName"]
        others = [name for _, name in certificate.get("subjectAltName", ()) if isinstance(name, str)]
        # As in gRPC, the common name counts only if the certificate has no other names.
        self._connection = HttpConnection(others or common)
        self.app_state = {"connection": self._connection}
        self._header_bytes = 0  # since the last byte of a body, so that trailers count too
        self._has_replied = False
        self._timer = self.loop.call_later(GREETING_SECONDS, self._close_if_unused)
        if len(self.connections) > cast(_Config, self.config).most_connections:
            self._close_least_used()

    def data_received(self, data: bytes) -> None:
        """The parser gathers a header without limit, so it is fed in parts and checked after each."""
        for start in range(0, len(data), _FEED_BYTES):
            part = data[start : start + _FEED_BYTES]
            self._header_bytes += len(part)
            super().data_received(part)
            if self.transport.is_closing():
                return
            if self._header_bytes > MOST_HEADER_BYTES or len(self.headers or ()) > _MOST_HEADERS:
                self.send_400_response(f"A request may have {_MOST_HEADERS} headers, of {MOST_HEADER_BYTES:,} bytes.")
                return
            if len(self.pipeline) > _MOST_PIPELINED:
                self.pipeline.clear()
                self.transport.abort()
                return

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()
        self.scope["state"]["has_whole_body"] = True

    def on_response_complete(self) -> None:
        self._has_replied = True
        self._last_reply = time.monotonic()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._timer.cancel()
        self._connection.is_lost = True
        if self._connection.waiting:
            self._connection.waiting.cancel()

    def _close_least_used(self) -> None:
        """Refusing the new connection would let a stranger's idle ones lock everybody out."""
        idle = (each for each in cast(set[HttpProtocol], self.connections) if not each._connection.waiting)
        least_used = min(idle, key=lambda each: each._last_reply)  # the new one is idle, so there is at least one
        self.connections.discard(least_used)
        least_used.transport.abort()

    def _close_if_unused(self) -> None:
        """Uvicorn's own timer starts only after a reply, and any byte stops it."""
        if self._has_replied or self._connection.waiting:
            self._has_replied = False
            self._timer = self.loop.call_later(IDLE_SECONDS, self._close_if_unused)
        else:
            self.transport.abort()  # `close` would wait for a client that does not read its replies


def uvicorn_config(app: Any, most_connections: int, **more: Any) -> uvicorn.Config:
    return _Config(
        app,
        most_connections,
        http=HttpProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=IDLE_SECONDS,
        **more,
    )

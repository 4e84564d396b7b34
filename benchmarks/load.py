"""Drives a server on loopback. A real Python client saturates before the server does, so this speaks raw HTTP."""

import re
import select
import selectors
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import NamedTuple

import grpc
import hpack
import numpy as np

# The types of HTTP/2's frames.
DATA = 0
HEADERS = 1
RESET = 3
SETTINGS = 4
PING = 6
WINDOW = 8
END_STREAM = ACK = 1
END_HEADERS = 4
LARGEST_FRAME = 16_384
LARGEST_WINDOW = 2**31 - 1
CODES = {str(code.value[0]): code.name for code in grpc.StatusCode}
DECISION = "/decision.v1.DecisionService/"


class LoadResult(NamedTuple):
    seconds: float
    waits: np.ndarray  # of the calls that were answered with a message, in ms
    others: Counter  # the other calls, by how they ended

    @property
    def rate(self) -> float:
        return len(self.waits) / self.seconds


def _frame(kind: int, flags: int, stream: int, content: bytes) -> bytes:
    return len(content).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + content


class _Http2Connection:
    def __init__(self, address: str, path: str, reads_status: bool, token: str = "") -> None:
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": address}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        if token:
            fields["authorization"] = f"Bearer {token}"
        self._opening = b"".join(
            bytes([0, len(name), *name.encode(), len(value), *value.encode()]) for name, value in fields.items()
        )
        self._decode = hpack.Decoder().decode if reads_status else lambda _: ()  # it is slow
        self.data: list[bytes] | None = None  # if it is a list, the content of the replies is kept in it
        self._stream = -1
        self._unread = b""
        self._owed = 0
        self._room = self._stream_room = 65_535
        self._more_room = {}
        self._started = {}
        self._answered = set()
        self._unsent = []
        self._out = []
        window = _frame(SETTINGS, 0, 0, b"\0\4" + LARGEST_WINDOW.to_bytes(4)) + _frame(
            WINDOW, 0, 0, (2**30).to_bytes(4)
        )
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + window)

    def fileno(self) -> int:
        return self.socket.fileno()

    def call(self, bodies: Sequence[bytes], start: float) -> None:
        self._stream += 2
        self._started[self._stream] = start
        self._out.append(_frame(HEADERS, END_HEADERS, self._stream, self._opening))
        self._unsent.append([self._stream, b"".join([b"\0" + len(body).to_bytes(4) + body for body in bodies]), 0])

    def flush(self) -> None:
        """As much as the server's flow control allows."""
        for entry in self._unsent:
            stream, body, sent = entry
            end = min(len(body), sent + self._room, self._stream_room + self._more_room.get(stream, 0))
            for at in range(sent, end if stream in self._started else sent, LARGEST_FRAME):
                piece = body[at : min(at + LARGEST_FRAME, end)]
                self._out.append(_frame(DATA, at + len(piece) == len(body), stream, piece))
                self._room -= len(piece)
                entry[2] = at + len(piece)
        self._unsent = [each for each in self._unsent if each[2] < len(each[1]) and each[0] in self._started]
        if self._out:
            self.socket.sendall(b"".join(self._out))
            self._out.clear()

    def ended(self) -> Iterator[tuple[float, str]]:
        """When each call that has just ended began, and how it ended."""
        received = self.socket.recv(1 << 20)
        assert received, "the server closed the connection"
        unread = self._unread + received
        self._owed += len(received)
        at = 0
        while len(unread) - at >= 9 + (size := int.from_bytes(unread[at : at + 3])):
            kind, flags = unread[at + 3 : at + 5]
            stream = int.from_bytes(unread[at + 5 : at + 9])
            if kind == DATA:
                self._answered.add(stream)
                if self.data is not None:
                    self.data.append(unread[at + 9 : at + 9 + size])
            elif kind in (HEADERS, RESET):
                status = (
                    dict(self._decode(unread[at + 9 : at + 9 + size])).get("grpc-status") if kind == HEADERS else None
                )
                if (kind == RESET or flags & END_STREAM) and stream in self._started:
                    yield self._started.pop(stream), "ok" if stream in self._answered else CODES.get(status, "reset")
                    self._answered.discard(stream)
            else:
                self._control(kind, flags, stream, unread[at + 9 : at + 9 + size])
            at += 9 + size
        self._unread = unread[at:]
        if self._owed > 2**28:
            self._out.append(_frame(WINDOW, 0, 0, self._owed.to_bytes(4)))
            self._owed = 0

    def _control(self, kind: int, flags: int, stream: int, content: bytes) -> None:
        if kind == WINDOW and stream:
            self._more_room[stream] = self._more_room.get(stream, 0) + int.from_bytes(content)
        elif kind == WINDOW:
            self._room += int.from_bytes(content)
        elif kind in (SETTINGS, PING) and not flags & ACK:
            self._out.append(_frame(kind, ACK, 0, content if kind == PING else b""))
            for at in range(0, len(content) if kind == SETTINGS else 0, 6):
                if content[at : at + 2] == b"\0\4":
                    self._stream_room = int.from_bytes(content[at + 2 : at + 6])


def drive(
    address: str,
    path: str,
    bodies: Sequence[bytes],
    count: int = 0,
    callers: int = 0,
    rate: float = 0,
    meanwhile=lambda: None,
    token: str = "",
) -> LoadResult:
    """Either each caller waits for its answer, or calls come at a fixed rate and are timed from when they were due."""
    count = count or len(bodies)
    supply = cycle(bodies)
    waits = []
    ends = Counter()
    with ExitStack() as stack:
        connections = [_Http2Connection(address, path, bool(rate), token) for _ in range(min(callers or 8, 8))]
        for each in connections:
            stack.callback(each.socket.close)
        turns = cycle(connections)
        start = time.perf_counter()
        sent = done = 0
        while done < count:
            due = min(count, callers or int((time.perf_counter() - start) * rate) + 1)
            for number in range(sent, due):
                next(turns).call([next(supply)], start + number / rate if rate else start)
            sent = max(sent, due)
            for each in connections:
                each.flush()
            until_next_call = max(0, start + sent / rate - time.perf_counter()) if rate and sent < count else 1
            ready = select.select(connections, [], [], until_next_call if rate else 120)[0]
            assert ready or rate, "the server does not answer"
            for each in ready:
                for began, how in each.ended():
                    done += 1
                    now = time.perf_counter()
                    if how == "ok":
                        waits.append(now - began)
                    else:
                        ends[how] += 1
                    if callers and sent < count:
                        each.call([next(supply)], now)
                        sent += 1
            meanwhile()
        assert rate or len(waits) == count, ends
        return LoadResult(time.perf_counter() - start, 1000 * np.array(waits), ends)


def drive_stream(address: str, path: str, bodies: Sequence[bytes]) -> float:
    """Sends all the messages on one stream, as fast as its flow control allows. Returns the replies a second."""
    connection = _Http2Connection(address, path, reads_status=False)
    connection.data = []
    with connection.socket:
        connection.call(bodies, 0)
        start = time.perf_counter()
        connection.flush()
        while not list(connection.ended()):
            connection.flush()
        seconds = time.perf_counter() - start
    data = b"".join(connection.data)
    at = replies = 0
    while at < len(data):
        at += 5 + int.from_bytes(data[at + 1 : at + 5])
        replies += 1
    assert replies == len(bodies)
    return replies / seconds


def drive_http(address: str, path: str, bodies: Sequence[bytes], callers: int) -> LoadResult:
    """Each caller has an HTTP/1.1 connection of its own, and waits for its answer."""
    host, port = address.split(":")
    head = f"POST {path} HTTP/1.1\r\nhost: {address}\r\ncontent-type: application/json\r\ncontent-length: ".encode()
    unsent = [b"%b%d\r\n\r\n%b" % (head, len(body), body) for body in reversed(bodies)]
    complete_head = re.compile(rb"HTTP/1.1 (\d+) .*?content-length: (\d+).*?\r\n\r\n", re.DOTALL)
    waits = []
    started = {}
    received = {}

    def send_next(connection: socket.socket) -> None:
        if unsent:
            started[connection] = time.perf_counter()
            received[connection] = b""
            connection.sendall(unsent.pop())

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        connections = [stack.enter_context(socket.create_connection((host, int(port)))) for _ in range(callers)]
        start = time.perf_counter()
        for connection in connections:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, selectors.EVENT_READ)
            send_next(connection)
        while len(waits) < len(bodies):
            ready = selector.select(120)
            assert ready, "the server does not answer"
            for key, _ in ready:
                connection = key.fileobj
                more = connection.recv(1 << 16)
                assert more, "the server closed the connection"
                reply = received[connection] = received[connection] + more
                if (found := complete_head.match(reply)) and len(reply) == found.end() + int(found[2]):
                    assert found[1] == b"200", reply
                    waits.append(time.perf_counter() - started[connection])
                    send_next(connection)
        return LoadResult(time.perf_counter() - start, 1000 * np.array(waits), Counter())


@contextmanager
def peer_server(module: str, *arguments: object) -> Iterator[str]:
    """It prints its address once it is ready."""
    with subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()

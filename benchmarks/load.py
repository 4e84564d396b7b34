"""Drives a gRPC server on loopback with h2load, since a Python client saturates before the server does."""

import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def drive(address: str, method: str, messages: Sequence, callers: int, calls: int, folder: Path) -> float:
    """Calls a second, from one h2load for each message. `calls` is the total."""
    if not shutil.which("h2load"):
        sys.exit("h2load is needed: it is in Debian's nghttp2-client and Homebrew's nghttp2")
    commands = []
    for index, message in enumerate(messages):
        body, path = message.SerializeToString(), folder / f"body-{index}"
        path.write_bytes(b"\0" + len(body).to_bytes(4, "big") + body)
        commands.append(
            [
                *(
                    "h2load",
                    "-c1",
                    f"-m{callers // len(messages)}",
                    f"-n{calls // len(messages)}",
                    f"-d{path}",
                ),
                *("-Hcontent-type: application/grpc", "-Hte: trailers"),
                f"http://{address}/decision.v1.DecisionService/{method}",
            ]
        )
    start = time.perf_counter()
    clients = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    outputs = [client.communicate(timeout=300)[0] for client in clients]
    seconds = time.perf_counter() - start
    assert sum(int(re.search(r"(\d+) succeeded", output)[1]) for output in outputs) == calls, outputs[0]
    return calls / seconds


def _frame(kind: int, flags: int, stream: int, content: bytes) -> bytes:
    return len(content).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + content


def drive_varied(address: str, method: str, bodies: Sequence[bytes], callers: int) -> float:
    """Calls a second, each with its own body, which h2load cannot do. It speaks just enough HTTP/2."""
    data, headers, settings, ping, window = 0, 1, 4, 6, 8
    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"/decision.v1.DecisionService/{method}",
        ":authority": address,
        "content-type": "application/grpc",
        "te": "trailers",
    }
    opening = b"".join(
        bytes([0, len(name)]) + name.encode() + bytes([len(value)]) + value.encode() for name, value in fields.items()
    )
    calls = [
        _frame(headers, 4, 2 * index + 1, opening)
        + _frame(data, 1, 2 * index + 1, b"\0" + len(body).to_bytes(4, "big") + body)
        for index, body in enumerate(bodies)
    ]
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        hello = (
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + _frame(settings, 0, 0, b"")
            + _frame(window, 0, 0, (2**30).to_bytes(4, "big"))
        )
        start, sent, done, unread = time.perf_counter(), callers, 0, b""
        connection.sendall(hello + b"".join(calls[:callers]))
        while done < len(calls):
            received, replies, at = connection.recv(1 << 20), [], 0
            assert received, "the server closed the connection"
            unread += received
            while len(unread) - at >= 9 + (size := int.from_bytes(unread[at : at + 3], "big")):
                kind, flags = unread[at + 3 : at + 5]
                if kind == headers and flags & 1:
                    done, replies, sent = done + 1, replies + calls[sent : sent + 1], sent + 1
                elif kind in (settings, ping) and not flags & 1:
                    replies.append(_frame(kind, 1, 0, unread[at + 9 : at + 9 + size] if kind == ping else b""))
                at += 9 + size
            unread = unread[at:]
            connection.sendall(b"".join(replies))
        return len(calls) / (time.perf_counter() - start)


@contextmanager
def echo_server() -> Iterator[str]:
    with subprocess.Popen([sys.executable, "-m", "benchmarks.echo"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()

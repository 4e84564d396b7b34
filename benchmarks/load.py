"""Drives a gRPC server on loopback with h2load, since a Python client saturates before the server does."""

import re
import shutil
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


@contextmanager
def echo_server() -> Iterator[str]:
    with subprocess.Popen([sys.executable, "-m", "benchmarks.echo"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()

"""Runs `decision serve` as a child process on a free loopback port."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from decision.errors import ServiceError


class Running(NamedTuple):
    address: str
    process: "subprocess.Popen[str]"


@contextmanager
def running_server(policies: Sequence[Path], store: Path | str, listen: str = "127.0.0.1:0") -> Iterator[Running]:
    command = [
        sys.executable,
        "-P",
        "-m",
        "decision",
        "serve",
        *policies,
        "--store",
        store,
        "--listen",
        listen,
    ]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            ready = process.stdout.readline()
            if not ready:
                raise ServiceError("the server did not start")
            yield Running(ready.split()[-1], process)
        finally:
            process.terminate()

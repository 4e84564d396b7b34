"""Runs `decision serve` as a child process on a free loopback port."""

import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from decision.errors import ServiceError


class Running(NamedTuple):
    address: str
    process: "subprocess.Popen[str]"
    also: dict[str, str]  # the addresses of http, metrics and probes


@contextmanager
def running_server(policies: Sequence[Path], store: Path | str, *options: object, **popen: Any) -> Iterator[Running]:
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
        "127.0.0.1:0",
        *options,
    ]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **popen) as process:
        try:
            assert process.stdout is not None
            if not (ready := re.findall(r"(\S+) on (\S+:\d+)", process.stdout.readline())):
                raise ServiceError("the server did not start")
            yield Running(ready[0][1], process, dict(ready[1:]))
        finally:
            process.terminate()

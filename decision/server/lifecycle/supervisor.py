"""Several serving processes on one port. The kernel spreads connections over them."""

import logging
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from decision.errors import DecisionError, ServiceError
from decision.processes import end_with_parent
from decision.server.lifecycle.logs import log_as_json
from decision.server.lifecycle.startup import serve
from decision.server.settings import Address, ServerSettings

_RESTART_SECONDS = 1
_log = logging.getLogger("decision.service")


def supervise(settings: ServerSettings, on_ready: Callable[[list[str]], None]) -> None:
    """A worker that dies is started again. Signals are passed on to all of them."""
    own = [
        replace(settings, metrics=settings.metrics and Address("127.0.0.1", 0).free()) for _ in range(settings.workers)
    ]
    workers: list[BaseProcess] = []

    def pass_on(number: int, _: object) -> None:
        for worker in workers:
            with suppress(ProcessLookupError):
                if worker.pid and worker.is_alive():
                    os.kill(worker.pid, number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, pass_on)
    try:
        started = [_start(each) for each in own]
        workers += [worker for worker, _ in started]
        names, *_ = (_await_ready(pipe) for _, pipe in started)
        if settings.metrics:
            from decision.server.telemetry.scraping import serve_merged

            serve_merged(settings.metrics, [each.metrics for each in own if each.metrics])
        on_ready(names)
        while True:
            wait([worker.sentinel for worker in workers])
            time.sleep(_RESTART_SECONDS)
            for index, worker in enumerate(workers):
                if not worker.is_alive():
                    _log.error(
                        "a worker process ended, and is being started again",
                        extra={"worker": index, "status": worker.exitcode},
                    )
                    workers[index], pipe = _start(own[index])
                    try:
                        _await_ready(pipe)
                    except DecisionError as error:
                        _log.error("a worker cannot start", extra={"worker": index, "cause": str(error)})
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        pass_on(signal.SIGTERM, None)
        for worker in workers:
            worker.join()


def _start(settings: ServerSettings) -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(settings, theirs))
    worker.start()
    theirs.close()
    return worker, ours


def _await_ready(pipe: Connection) -> list[str]:
    try:
        with pipe:
            report: list[str] | str = pipe.recv()
    except EOFError:
        report = "a worker ended before it could serve"
    if isinstance(report, str):
        raise ServiceError(report)
    return report


def _work(settings: ServerSettings, pipe: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGHUP):  # until it serves
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
    log_as_json()
    try:
        serve(settings, pipe.send)
    except DecisionError as error:
        pipe.send(str(error))
        sys.exit(1)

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
from decision.server.settings import Address, Settings

_RESTART_SECONDS = 1
_log = logging.getLogger("decision.service")


def supervise(settings: Settings, on_ready: Callable[[list[str]], None]) -> None:
    """One that dies is started again. Signals are passed on."""
    own = [
        replace(settings, metrics=settings.metrics and Address("127.0.0.1", 0).free()) for _ in range(settings.workers)
    ]
    workers: list[BaseProcess] = []

    def pass_on(number: int, _: object) -> None:
        for worker in workers:
            with suppress(ProcessLookupError):
                os.kill(worker.pid or 0, number) if worker.is_alive() else None

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, pass_on)
    try:
        started = [_start(each) for each in own]
        workers += [worker for worker, _ in started]
        names, *_ = (_ready(news) for _, news in started)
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
                        "a worker ended, and is started again", extra={"worker": index, "status": worker.exitcode}
                    )
                    workers[index], news = _start(own[index])
                    try:
                        _ready(news)
                    except DecisionError as error:
                        _log.error("a worker cannot start", extra={"worker": index, "cause": str(error)})
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        pass_on(signal.SIGTERM, None)
        for worker in workers:
            worker.join()


def _start(settings: Settings) -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(settings, theirs))
    worker.start()
    theirs.close()
    return worker, ours


def _ready(news: Connection) -> list[str]:
    try:
        with news:
            report: list[str] | str = news.recv()
    except EOFError:
        report = "a worker ended before it could serve"
    if isinstance(report, str):
        raise ServiceError(report)
    return report


def _work(settings: Settings, news: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGHUP):  # until it serves
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
    log_as_json()
    try:
        serve(settings, news.send)
    except DecisionError as error:
        news.send(str(error))
        sys.exit(1)

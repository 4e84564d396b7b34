"""Several serving processes on one port. The kernel spreads connections over them."""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import NamedTuple

from decision.errors import DecisionError, ServiceError
from decision.processes import end_with_parent
from decision.server.lifecycle.handover import Handover
from decision.server.lifecycle.logs import log_as_json
from decision.server.lifecycle.startup import serve
from decision.server.settings import STOP_SECONDS, Address, ServerSettings

_CHECK_SECONDS = 1
_MOST_MISSED_HEARTBEATS = 10
_MOST_MISSED_BEFORE_THE_FIRST = 20  # Python must start first, perhaps on a busy machine
_log = logging.getLogger("decision.service")


class _TakenUp(NamedTuple):
    """A worker's report of the callers file or the certificates that it now uses."""

    name: str
    time: float  # on the monotonic clock, which all processes share
    texts: list[str]


class _Worker:
    """A serving process. It counts up a heartbeat in shared memory: from a thread while it starts, and then from its loop."""

    def __init__(self, settings: ServerSettings, in_force: dict[str, _TakenUp]) -> None:
        """All workers share `in_force`, which holds the latest report of each name."""
        self._in_force = in_force
        context = multiprocessing.get_context("spawn")
        self._heartbeat = context.RawValue(ctypes.c_uint64)
        self._last_heartbeat = 0
        self._missed = 0
        self._reports, theirs = context.Pipe(duplex=False)
        self._changes, their_changes = context.Pipe(duplex=False)
        texts = {name: each.texts for name, each in in_force.items()}
        self.process = context.Process(target=_work, args=(settings, theirs, self._heartbeat, texts, their_changes))
        self.process.start()
        theirs.close()
        their_changes.close()

    def note_changes(self) -> None:
        with suppress(EOFError, OSError):  # the worker has ended
            while self._changes.poll():
                change: _TakenUp = self._changes.recv()
                if change.time >= self._in_force.get(change.name, change).time:
                    self._in_force[change.name] = change

    def await_ready(self) -> list[str]:
        try:
            with self._reports:
                report: list[str] | str = self._reports.recv()
        except EOFError:
            report = "a worker ended before it could serve"
        if isinstance(report, str):
            raise ServiceError(report)
        return report

    def has_report(self, wait_seconds: float = 0) -> bool:
        return not self._reports.closed and self._reports.poll(wait_seconds)

    def check_frozen(self) -> bool:
        """Checks are counted, and not seconds, so that a pause of the whole machine does not count against it."""
        heartbeat = self._heartbeat.value
        self._missed = self._missed + 1 if heartbeat == self._last_heartbeat else 0
        self._last_heartbeat = heartbeat
        return self._missed >= (_MOST_MISSED_HEARTBEATS if heartbeat else _MOST_MISSED_BEFORE_THE_FIRST)


def supervise(settings: ServerSettings, on_ready: Callable[[list[str]], None]) -> None:
    """A worker that dies or freezes is replaced. Signals are passed on to all of them."""
    own = [
        replace(settings, metrics=settings.metrics and Address("127.0.0.1", 0).free()) for _ in range(settings.workers)
    ]
    workers: list[_Worker] = []
    in_force: dict[str, _TakenUp] = {}

    def pass_on(number: int, _: object) -> None:
        for worker in workers:
            with suppress(ProcessLookupError):
                if worker.process.pid and worker.process.is_alive():
                    os.kill(worker.process.pid, number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, pass_on)
    try:
        workers.extend(_Worker(each, in_force) for each in own)
        for index in range(len(workers)):
            while not workers[index].has_report(_CHECK_SECONDS):
                workers[index].note_changes()
                if workers[index].check_frozen():
                    _kill_frozen(index, workers[index])
                    workers[index] = _Worker(own[index], in_force)
            names = workers[index].await_ready()
        if settings.metrics:
            from decision.server.telemetry.scraping import serve_merged

            serve_merged(settings.metrics, [each.metrics for each in own if each.metrics])
        on_ready(names)
        while True:
            time.sleep(_CHECK_SECONDS)
            for worker in workers:
                worker.note_changes()
            for index, worker in enumerate(workers):
                if _needs_replacing(index, worker):
                    workers[index] = _Worker(own[index], in_force)
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        pass_on(signal.SIGTERM, None)
        deadline = time.monotonic() + STOP_SECONDS + _CHECK_SECONDS
        for worker in workers:
            worker.process.join(max(0, deadline - time.monotonic()))
            worker.process.kill()


def _needs_replacing(index: int, worker: _Worker) -> bool:
    is_alive = worker.process.is_alive()
    if worker.has_report():
        try:
            worker.await_ready()
        except DecisionError as error:
            _log.error("a worker cannot start", extra={"worker": index, "cause": str(error)})
    if not is_alive:
        details = {"worker": index, "status": worker.process.exitcode}
        _log.error("a worker process ended, and is being started again", extra=details)
    elif worker.check_frozen():
        _kill_frozen(index, worker)
    return not is_alive


def _kill_frozen(index: int, worker: _Worker) -> None:
    _log.error("a worker process has frozen, and is being killed", extra={"worker": index})
    worker.process.kill()


def _work(
    settings: ServerSettings,
    pipe: Connection,
    heartbeat: ctypes.c_uint64,
    handed_over: dict[str, list[str]],
    changes: Connection,
) -> None:
    is_serving = threading.Event()
    sending = threading.Lock()

    def report(name: str, texts: list[str]) -> None:
        with sending:
            changes.send(_TakenUp(name, time.monotonic(), texts))

    def beat_while_starting() -> None:
        while not is_serving.is_set():
            heartbeat.value += 1
            is_serving.wait(_CHECK_SECONDS / 2)

    def beat() -> None:
        heartbeat.value += 1
        asyncio.get_running_loop().call_later(_CHECK_SECONDS / 2, beat)

    def on_ready(names: list[str]) -> None:
        is_serving.set()
        beat()
        pipe.send(names)

    for number in (signal.SIGINT, signal.SIGHUP):  # until it serves
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
    threading.Thread(target=beat_while_starting, daemon=True).start()
    log_as_json()
    try:
        serve(settings, on_ready, Handover(handed_over, report))
    except DecisionError as error:
        pipe.send(str(error))
        sys.exit(1)

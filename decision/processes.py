"""Child processes."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

from decision.errors import DecisionError, ServiceError

_NICENESS = 10  # about a tenth of a core that others want, so that it still gets on when the machine is busy
_MOST_WORK_SECONDS = 60
_log = logging.getLogger("decision.service")


def worker_process() -> ProcessPoolExecutor:
    """Spawned, as Polars and database connections do not survive a fork."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _serve_the_parent)
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")  # or it would begin by running the user's script again
    try:
        pool.submit(int)
    finally:
        sys.modules["__main__"] = main
    return pool


def _serve_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent winds the work down
    end_with_parent()


def end_with_parent() -> None:
    """Even if that is killed. What was committed is safe, and nothing else was promised."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


class BackgroundProcess(Executor):
    """Runs functions one at a time in a process of low priority, which starts when it is first needed.

    A process that dies or hangs fails only the work that it had begun, and the next work starts another. A
    ProcessPoolExecutor would be broken for good, and it cannot drop the cancelled work that is next in its queue.
    """

    def __init__(self, prepare: Callable[[], None]) -> None:
        """Each new process calls `prepare` before it lowers its priority."""
        self._prepare = prepare
        self._thread = ThreadPoolExecutor(1, "background")
        self._lock = threading.Lock()
        self._is_shut_down = False
        self._running: tuple[BaseProcess, Connection] | None = None

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> "Future[Any]":
        return self._thread.submit(self._call, partial(function, *arguments, **keywords))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Work that is under way is not finished."""
        with self._lock:
            self._is_shut_down = True
            if self._running:
                self._running[0].kill()
        self._thread.shutdown(wait, cancel_futures=cancel_futures)

    def _call(self, work: Callable[[], Any]) -> Any:
        process, pipe = self._live_process()
        try:
            pipe.send(work)
            # Seconds are counted one by one, so that a pause of the whole machine does not count against the work.
            if not any(pipe.poll(1) for _ in range(_MOST_WORK_SECONDS)):
                raise TimeoutError
            result, error = pipe.recv()
        except (EOFError, OSError):
            process.kill()
            process.join()
            if not self._is_shut_down:
                _log.error("the background process ended or hung, and will be started again")
            raise ServiceError("the server's background process ended or took too long; try again") from None
        if error:
            raise error
        return result

    def _live_process(self) -> tuple[BaseProcess, Connection]:
        with self._lock:
            if self._is_shut_down:
                raise ServiceError("the server is shutting down")
            if not self._running or not self._running[0].is_alive():
                context = multiprocessing.get_context("spawn")
                ours, theirs = context.Pipe()
                process = context.Process(target=_work_in_background, args=(self._prepare, theirs))
                with theirs:
                    process.start()
                self._running = process, ours
            return self._running


def _work_in_background(prepare: Callable[[], None], pipe: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the parent finishes its calls, and then ends this
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
    prepare()
    os.nice(_NICENESS)
    with suppress(EOFError, OSError):
        while True:
            pipe.send(_result_and_error(pipe.recv()))


def _result_and_error(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except DecisionError as error:
        return None, error
    except Exception:
        _log.exception("background work failed with an internal error")  # its stack cannot be sent to the parent
        return None, RuntimeError("background work failed")

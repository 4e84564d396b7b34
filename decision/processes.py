"""Child processes."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from types import ModuleType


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

"""Child processes."""

import multiprocessing
import os
import threading


def end_with_parent() -> None:
    """Even if that is killed. What was committed is safe, and nothing else was promised."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()

"""What runs in the server's background process: listings and explanations, and the writing of their replies.

This is seconds of Python. On a thread, it would hold the interpreter lock that each small call needs dozens of times.
"""

import gc
import time
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from decision.errors import DeadlineError
from decision.journal.journal import Journal
from decision.journal.stores.statement_limit import limit_statements_for_a_server
from decision.pipeline.archive import Archive
from decision.server.lifecycle.logs import log_as_json

_Found = TypeVar("_Found")


def prepare() -> None:
    log_as_json()
    limit_statements_for_a_server()
    gc.freeze()  # or each full collection would walk all of Numba again


def search(store: str, find: Callable[[Archive], _Found], write: Callable[[_Found], bytes], deadline: float) -> bytes:
    """All the processes of a machine share the monotonic clock, so the deadline holds here too."""
    if time.monotonic() > deadline:
        raise DeadlineError
    found = find(_archive(store))
    if time.monotonic() > deadline:
        raise DeadlineError
    return write(found)


@cache
def _archive(store: str) -> Archive:
    return Archive(Journal(store))

"""Keeps Python's collector out of long passes over the journal, where it would take half of the time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rarely_collected() -> Iterator[None]:
    """A chunk's objects die with it, so collecting in mid-chunk frees nothing."""
    usual = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)

"""Reads a text file some megabytes at a time."""

import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from decision.errors import DataError

_BLOCK_CHARACTERS = 2**24


class Block(NamedTuple):
    text: str  # whole lines, without the last one's line break
    progress: float  # 1 in the last block only


def blocks(path: Path) -> Iterator[Block]:
    """One or more."""
    with path.open("rb") as raw:
        if not raw.seekable():  # some files take two passes
            raise DataError(f"cannot read {path}: it is a pipe; save it to a file first")
        zipped = path.suffix.lower() == ".gz"
        with io.TextIOWrapper(gzip.GzipFile(fileobj=raw) if zipped else raw, encoding="utf-8-sig") as file:
            ahead = ""
            while True:
                text = (ahead + file.read(_BLOCK_CHARACTERS) + file.readline()).removesuffix("\n")
                ahead = file.read(1)
                # A buffer may reach the file's end before the text does.
                yield Block(text, raw.tell() / (path.stat().st_size + 1) if ahead else 1.0)
                if not ahead:
                    return

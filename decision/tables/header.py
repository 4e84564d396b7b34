"""Finds the header under a sheet's title, and names the columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from decision.errors import DataError

SAMPLE_ROWS = 200
_UNNAMED = "unnamed_"


def find_header(rows: Mapping[int, Sequence[str | None]], path: Path) -> tuple[int, list[str]]:
    """The key of the first row that is about full, and the names in it."""
    filled = {key: sum(map(bool, row)) for key, row in rows.items()}
    fullest = max(filled.values(), default=0)
    if not fullest:
        raise DataError(f"{path} is empty")
    key = next(key for key, count in filled.items() if count > max(fullest / 2, fullest - 3))
    names = [name or f"{_UNNAMED}{index + 1}" for index, name in enumerate(rows[key])]
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"{path} has {count} columns named '{name}'")
    return key, names


def without_empty_unnamed(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.drop(name for name in frame.columns if name.startswith(_UNNAMED) and frame[name].count() == 0)

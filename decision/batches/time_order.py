"""Puts a file's rows in order of time, so that each is decided on the history that the earlier ones leave."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from decision.batches.job import FILE_ROW
from decision.pipeline.table.inputs import AS_OF
from decision.tables import cells
from decision.tables.table import Table


def order_by_time(parts: Iterable[Table], usual_as_of: int) -> pl.Series | None:
    """The rows' numbers in order of `as_of`, with ties as in the file. It is None if the file is in that order."""
    times = pl.concat([cells.timestamps(part.column(AS_OF)).values for part in parts]).fill_null(usual_as_of)
    if times.is_sorted():
        return None
    return times.to_frame("time").with_row_index().sort("time", maintain_order=True)["index"]


def reordered(parts: Iterable[Table], order: pl.Series, size: int) -> Iterator[Table]:
    """It holds the whole file in memory."""
    whole = _joined(list(parts))
    whole = replace(whole, frame=whole.frame.with_row_index(FILE_ROW))
    for first in range(0, len(order), size):
        yield replace(
            whole.rows_at(order[first : first + size].to_list()), progress=min((first + size) / len(order), 1)
        )


def in_file_order(decided: Iterable[tuple[Table, pl.DataFrame]]) -> Iterator[tuple[Table, pl.DataFrame]]:
    parts, results = zip(*decided, strict=True)
    whole = _joined(list(parts))
    order = whole.frame[FILE_ROW].arg_sort()
    yield replace(whole, frame=whole.frame[order]), pl.concat(results)[order]


def _joined(parts: list[Table]) -> Table:
    problems: dict[int, str] = {}
    first = 0
    for part in parts:
        problems |= {first + row: problem for row, problem in part.problems.items()}
        first += len(part.frame)
    return replace(
        parts[-1], frame=pl.concat([part.frame for part in parts], how="diagonal_relaxed"), problems=problems
    )

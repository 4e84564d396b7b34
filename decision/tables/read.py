"""Opens a table from a file, whole or in parts."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from decision.errors import DataError
from decision.tables.formats import cause_of, format_of
from decision.tables.from_csv import csv_pieces
from decision.tables.from_jsonl import jsonl_pieces
from decision.tables.from_parquet import parquet_pieces
from decision.tables.from_xlsx import xlsx_sheet
from decision.tables.header import without_empty_unnamed
from decision.tables.table import Table

_ROWS_AT_ONCE = 250_000


def as_table(data: Any, compact: bool = False) -> Table:
    """From a path, or a Polars, Arrow or pandas table."""
    if isinstance(data, Table):
        return data
    return read_table(Path(data), compact) if isinstance(data, str | PathLike) else Table.of(data)


def read_parts(path: Path, rows: int) -> Iterator[Table]:
    """The file in order, at most `rows` rows at a time, all with the same columns, types and decimal mark.

    CSV and Excel cells stay text until it is known what they should be, so that ids keep their leading zeros.
    """
    before = 0.0
    any_rows = False
    for piece in _pieces(path, rows):
        count = len(piece.frame)
        for first in range(0, count, rows):
            end = min(first + rows, count)
            problems = {row - first: piece.problems[row] for row in piece.problems if first <= row < end}
            progress = piece.progress - (piece.progress - before) * (count - end) / count
            yield replace(piece, frame=piece.frame[first:end], problems=problems, progress=progress)
        before = piece.progress
        any_rows = any_rows or count > 0
    if not any_rows:
        yield piece


def read_table(path: Path, compact: bool = False) -> Table:
    """`compact` saves memory by turning text into categories, or plain numbers, as it is read."""
    return _whole(path, compact, frozenset())


def _pieces(path: Path, rows: int) -> Iterator[Table]:
    """One or more, of whatever size suits the format."""
    try:
        match format_of(path):
            case ".parquet":
                yield from parquet_pieces(path, rows)
            case ".jsonl" | ".jsonl.gz":
                yield from jsonl_pieces(path)
            case ".xlsx" | ".xlsm":
                yield xlsx_sheet(path)
            case ".xls" | ".json" | ".json.gz" | ".parquet.gz" | ".xlsx.gz":
                raise DataError(f"cannot read {path}: save it as CSV, Parquet, JSON Lines or .xlsx")
            case _:
                yield from csv_pieces(path)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        raise DataError(f"cannot read {path}: {cause_of(error)}") from None


def _whole(path: Path, compact: bool, text_columns: frozenset[str]) -> Table:
    typed = format_of(path) in (".parquet", ".jsonl", ".jsonl.gz")
    frames: list[pl.DataFrame] = []
    for part in read_parts(path, _ROWS_AT_ONCE):
        for problem in part.problems.values():
            raise DataError(f"{path}, {problem}")
        frame = part.frame
        if compact and typed:
            frame = frame.cast({pl.String: pl.Categorical})
        elif compact and part.decimal_mark == ".":
            frame = _narrowed(frame, text_columns)
            text_columns |= {name for name in frame.columns if frame[name].dtype != pl.Float64}
            if frames and frame.schema != frames[0].schema:  # text has turned up among numbers
                frames.clear()
                return _whole(path, compact, text_columns)
        frames.append(frame)
    return replace(part, frame=without_empty_unnamed(pl.concat(frames)), progress=1.0)


def _narrowed(part: pl.DataFrame, text_columns: frozenset[str]) -> pl.DataFrame:
    text = part.drop(text_columns)
    numbers = text.select(pl.all().cast(pl.Float64, strict=False))
    are_codes = text.select(pl.all().str.contains(r"^(0[0-9]|[0-9]{16})").any())
    plain = {
        each.name
        for each in numbers
        if each.null_count() == text[each.name].null_count() and not are_codes[each.name].item()
    }
    return part.select(
        pl.lit(numbers[name]) if name in plain else pl.col(name).cast(pl.Categorical) for name in part.columns
    )

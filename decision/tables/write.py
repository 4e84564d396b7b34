"""Saves a table, whole or not at all."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from decision.errors import DataError
from decision.files import replacing
from decision.tables.formats import cause_of, format_of

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
# A spreadsheet that splits at semicolons or tabs ignores our quotes, so a cell may start inside one of ours.
_INNER_FORMULA = r'([;\t\r\n])([ "]*[=+\-@])'
_SIGNED_NUMBER = r"^[-+][\d.,]+(?:[eE][-+]?\d+)?%?$"
_TEXT = (pl.String, pl.Categorical, pl.Enum)
_ROWS_PER_GROUP = 250_000
Append = Callable[[pl.DataFrame], None]


def write_table(frame: pl.DataFrame, path: Path) -> None:
    with table_writer(path) as append:
        append(frame)


@contextmanager
def table_writer(path: Path) -> Iterator[Append]:
    """Gives a function that takes one frame after another, all with the same schema."""
    ending = format_of(path)
    if ending not in (".csv", ".csv.gz", ".parquet", ".jsonl", ".jsonl.gz"):
        raise DataError(f"cannot write {path}: its name must end in .csv, .csv.gz, .parquet, .jsonl or .jsonl.gz")
    with replacing(path) as draft, ExitStack() as stack:
        file: Any = stack.enter_context(draft.open("wb"))
        if ending.endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=file))
        schema: pl.Schema | None = None
        parquet: Any = None

        def append(frame: pl.DataFrame) -> None:
            nonlocal schema, parquet
            if schema is not None and frame.schema != schema:
                raise ValueError(f"the schema changed from {schema} to {frame.schema}")
            is_first = schema is None
            schema = frame.schema
            try:
                if ending == ".parquet":
                    rows = frame.to_arrow()
                    parquet = parquet or stack.enter_context(_parquet_writer(file, rows))
                    parquet.write_table(rows, row_group_size=_ROWS_PER_GROUP)
                elif ending.startswith(".csv"):
                    _without_formulas(_flat(_with_iso_times(frame), path)).write_csv(file, include_header=is_first)
                else:
                    _with_iso_times(frame).write_ndjson(file)
            except pl.exceptions.PolarsError as error:
                raise DataError(f"cannot write {path}: {cause_of(error)}") from None

        yield append
        if schema is None and ending == ".parquet":  # an empty file would not be Parquet
            append(pl.DataFrame())


def _parquet_writer(file: Any, rows: Any) -> Any:
    from pyarrow import parquet, types

    # Trying a dictionary on numbers takes most of the time, and seldom pays.
    repetitive = [field.name for field in rows.schema if not types.is_primitive(field.type)]
    return parquet.ParquetWriter(file, rows.schema, use_dictionary=repetitive, compression="zstd")


def _with_iso_times(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if column.dtype.time_zone else ""))
        for column in frame
        if isinstance(column.dtype, pl.Datetime)
    )


def _flat(frame: pl.DataFrame, path: Path) -> pl.DataFrame:
    nested = [column for column in frame if column.dtype.is_nested()]
    for column in nested:
        if not isinstance(column.dtype, pl.List) or column.dtype.inner not in (*_TEXT, pl.Null):
            raise DataError(f"cannot write {path}: CSV cannot hold the nested column '{column.name}'")
    return frame.with_columns(column.cast(pl.List(pl.String)).list.join("|") for column in nested)


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""

    def as_text(cells: pl.Expr) -> pl.Expr:
        risky = cells.str.contains(_FORMULA) & ~cells.str.contains(_SIGNED_NUMBER)
        return pl.when(risky).then("'" + cells).otherwise(cells).str.replace_all(_INNER_FORMULA, "${1}'${2}")

    safe = [
        column.cast(pl.String).to_frame("cell").select(as_text(pl.first())).to_series()
        if column.dtype in _TEXT
        else column
        for column in frame
    ]
    names = pl.select(as_text(pl.lit(pl.Series(frame.columns, dtype=pl.String)))).to_series()
    return pl.DataFrame([column.alias(name) for column, name in zip(safe, names, strict=True)])

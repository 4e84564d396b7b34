"""Saves a table, whole or not at all."""

import gzip
from pathlib import Path

import polars as pl

from decision.errors import DataError
from decision.files import replacing

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[-+][\d.,]+(?:[eE][-+]?\d+)?%?$"


def write_table(frame: pl.DataFrame, path: Path) -> None:
    nested = [column.name for column in frame if column.dtype.is_nested()]
    if nested and path.suffix.lower() in (".csv", ".gz"):
        raise DataError(f"cannot write {path}: CSV cannot hold the nested column '{nested[0]}'")
    with replacing(path) as draft:
        match path.suffix.lower():
            case ".parquet":
                frame.write_parquet(draft)
            case ".jsonl" | ".ndjson":
                frame.write_ndjson(draft)
            case ".csv":
                _without_formulas(frame).write_csv(draft)
            case ".gz":
                draft.write_bytes(gzip.compress(_without_formulas(frame).write_csv().encode()))
            case _:
                raise DataError(f"cannot write {path}: its name must end in .csv, .csv.gz, .parquet or .jsonl")


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""

    def as_text(cells: pl.Expr) -> pl.Expr:
        risky = cells.str.contains(_FORMULA) & ~cells.str.contains(_SIGNED_NUMBER)
        return pl.when(risky).then("'" + cells).otherwise(cells)

    textual = (pl.String, pl.Categorical, pl.Enum)
    safe = [
        column.cast(pl.String).to_frame("cell").select(as_text(pl.first())).to_series()
        if column.dtype in textual
        else column
        for column in frame
    ]
    names = pl.select(as_text(pl.lit(pl.Series(frame.columns, dtype=pl.String)))).to_series()
    return pl.DataFrame([column.alias(name) for column, name in zip(safe, names, strict=True)])

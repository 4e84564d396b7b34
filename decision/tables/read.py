"""Opens a table from a file, as people really save them."""

import csv
import gzip
import io
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from decision.errors import DataError
from decision.tables.cells import shown_mark
from decision.tables.table import Table

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 200


def as_table(data: Any) -> Table:
    """From a path, or a Polars, Arrow or pandas table."""
    if isinstance(data, Table):
        return data
    return read_table(Path(data)) if isinstance(data, str | PathLike) else Table.of(data)


def read_table(path: Path) -> Table:
    """CSV cells stay text until it is known what they should be, so that ids keep their leading zeros."""
    try:
        match path.suffix.lower():
            case ".parquet":
                return Table(pl.read_parquet(path, glob=False), str(path))
            case ".jsonl" | ".ndjson":
                return Table(pl.read_ndjson(path, infer_schema_length=None), str(path))
            case ".xlsx" | ".xls" | ".json":
                raise DataError(f"cannot read {path}: save it as CSV, Parquet or JSON Lines")
        return _read_csv(path)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (OSError, EOFError, csv.Error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise DataError(f"cannot read {path}: {cause}") from None


def _read_csv(path: Path) -> Table:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        text = file.read()
    separator, title_lines, header = _find_header(text[:1_000_000], path)
    body = text.split("\n", title_lines + 1)[-1] if text.count("\n") > title_lines else ""
    _check_widths(body, separator, len(header), title_lines + 1, path)
    names = [name or f"column_{index + 1}" for index, name in enumerate(header)]
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"{path} has {count} columns named '{name}'")
    frame = pl.read_csv(
        (separator * (len(names) - 1) + "\n" + body).encode(),
        has_header=False,
        separator=separator,
        schema=dict.fromkeys(names, pl.String),
        truncate_ragged_lines=True,  # only empty cells, as the widths were checked
    )
    frame = frame.select(pl.all().str.strip_chars().replace("", None))
    frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
    frame = frame.drop(
        name for name, given in zip(names, header, strict=True) if not given and frame[name].count() == 0
    )
    mark = shown_mark(pl.concat(frame.head(2000).get_columns()))
    return Table(frame, str(path), mark or (None if separator == ";" else "."))


def _find_header(sample: str, path: Path) -> tuple[str, int, list[str]]:
    """The separator, the lines up to the header's last, and the header: the first row that is about full."""

    def rows(separator: str) -> list[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(sample), delimiter=separator)
        numbered = [(reader.line_num, row) for row, _ in zip(reader, range(_SAMPLE_ROWS), strict=False)]
        return [(line, [cell.strip() for cell in row]) for line, row in numbered if "".join(row).strip()]

    def usual_width(separator: str) -> tuple[int, int]:
        widths = Counter(len(row) for _, row in rows(separator) if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 1))

    separator = max(_SEPARATORS, key=usual_width)
    candidates = rows(separator)
    fullest = max((sum(map(bool, row)) for _, row in candidates), default=0)
    for line, row in candidates:
        if sum(map(bool, row)) > max(fullest / 2, fullest - 3) or row is candidates[-1][1]:
            return separator, line - 1, row
    raise DataError(f"{path} is empty")


def _check_widths(body: str, separator: str, width: int, first_line: int, path: Path) -> None:
    """A row that is short or long has lost or gained a separator, and its cells would land in the wrong columns."""
    reader = csv.reader(io.StringIO(body), delimiter=separator, strict=True)
    for row in reader:
        if len(row) != width and "".join(row if len(row) < width else row[width:]).strip():
            raise DataError(f"{path}, line {first_line + reader.line_num}: {len(row)} cells under a header of {width}")

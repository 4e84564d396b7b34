"""Opens a table from a file, as people really save them."""

import csv
import gzip
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import IO, Any

import polars as pl

from decision.errors import DataError
from decision.tables.cells import shown_mark
from decision.tables.table import DecimalMark, Table

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 200
_UNNAMED = "unnamed_"
_CHUNK_CHARACTERS = 2**24


def as_table(data: Any, compact: bool = False) -> Table:
    """From a path, or a Polars, Arrow or pandas table."""
    if isinstance(data, Table):
        return data
    return read_table(Path(data), compact) if isinstance(data, str | PathLike) else Table.of(data)


def read_table(path: Path, compact: bool = False) -> Table:
    """CSV cells stay text until it is known what they should be, so that ids keep their leading zeros.

    `compact` saves memory by turning columns of plain numbers into numbers as they are read.
    """
    try:
        match path.suffix.lower():
            case ".parquet":
                rows = pl.scan_parquet(path, glob=False)
                return Table(
                    (rows.cast({pl.String: pl.Categorical}) if compact else rows).collect(engine="streaming"), str(path)
                )
            case ".jsonl" | ".ndjson":
                return Table(pl.read_ndjson(path, infer_schema_length=None), str(path))
            case ".xlsx" | ".xls" | ".json":
                raise DataError(f"cannot read {path}: save it as CSV, Parquet or JSON Lines")
        return _read_csv(path, compact)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (OSError, EOFError, csv.Error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise DataError(f"cannot read {path}: {cause}") from None


def _read_csv(path: Path, compact: bool, text_columns: frozenset[str] = frozenset()) -> Table:
    parts: list[pl.DataFrame] = []
    mark: DecimalMark | None = None
    for part, separator in _csv_parts(path):
        if not parts:
            mark = shown_mark(pl.concat(part.head(2000).get_columns())) or (None if separator == ";" else ".")
        if compact and mark == ".":
            part = _narrowed(part, text_columns)
            text_columns |= {name for name in part.columns if part[name].dtype != pl.Float64}
            if changed := {name for name in part.columns if parts and part[name].dtype != parts[0][name].dtype}:
                return _read_csv(path, compact, text_columns | changed)
        parts.append(part)
    frame = pl.concat(parts)
    unnamed = [name for name in frame.columns if name.startswith(_UNNAMED) and frame[name].count() == 0]
    return Table(frame.drop(unnamed), str(path), mark)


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


def _csv_parts(path: Path) -> Iterator[tuple[pl.DataFrame, str]]:
    """The file's rows as text, some megabytes at a time, and its separator."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        text = _whole_rows(file)
        separator, lines_read, header = _find_header(text[:1_000_000], path)
        names = [name or f"{_UNNAMED}{index + 1}" for index, name in enumerate(header)]
        for name, count in Counter(names).items():
            if count > 1:
                raise DataError(f"{path} has {count} columns named '{name}'")
        text = "".join(text.split("\n", lines_read)[lines_read:])
        while True:
            frame = _parse(text, separator, names, lines_read, path).select(
                pl.all().str.strip_chars().replace("", None)
            )
            yield frame.filter(pl.any_horizontal(pl.all().is_not_null())), separator
            lines_read += text.count("\n")
            if not (text := _whole_rows(file)):
                return


def _whole_rows(file: IO[str]) -> str:
    lines = [file.read(_CHUNK_CHARACTERS) + file.readline()]
    quotes = lines[0].count('"')
    while quotes % 2 and (line := file.readline()):  # a quoted cell may hold line breaks
        lines.append(line)
        quotes += line.count('"')
    return "".join(lines)


def _parse(text: str, separator: str, names: list[str], lines_before: int, path: Path) -> pl.DataFrame:
    content = (separator * (len(names) - 1) + "\n" + text).encode()  # a first row sets the width
    schema = dict.fromkeys(names, pl.String)
    with suppress(pl.exceptions.PolarsError):
        # Polars refuses a long row but pads a short one. A full last column, or this count, rules those out.
        frame = pl.read_csv(content, has_header=False, separator=separator, schema=schema)
        if frame[1:, -1].null_count() == 0 or (
            '"' not in text and content.count(separator.encode()) == len(frame) * (len(names) - 1)
        ):
            return frame
    _check_widths(text, separator, len(names), lines_before, path)
    return pl.read_csv(content, has_header=False, separator=separator, schema=schema, truncate_ragged_lines=True)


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
            return separator, line, row
    raise DataError(f"{path} is empty")


def _check_widths(body: str, separator: str, width: int, first_line: int, path: Path) -> None:
    """A row that is short or long has lost or gained a separator, and its cells would land in the wrong columns."""
    reader = csv.reader(io.StringIO(body), delimiter=separator, strict=True)
    for row in reader:
        if len(row) != width and "".join(row if len(row) < width else row[width:]).strip():
            raise DataError(f"{path}, line {first_line + reader.line_num}: {len(row)} cells under a header of {width}")

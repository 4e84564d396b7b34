"""Reads a column as numbers, truths or words, and says which cells are none of that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from decision.errors import DataError, shown
from decision.ids import MAY_BE_A_NUMBER, MISSING_IDS, canonical_id
from decision.models.features import TRUTH_WORDS
from decision.tables.table import DecimalMark, Table
from decision.times import EARLIEST, LATEST, parse_timestamp

_NO_VALUE = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "\\n"]
_GROUPED = r"[1-9]\d{{0,2}}(?:\{0}\d{{2,3}})*\{0}\d{{3}}"
_NUMBER = {
    mark: rf"^[-+]?(?:(?:{_GROUPED.format(other)}|\d+)(?:\{mark}\d*)?|\{mark}\d+)(?:[eE][-+]?\d+)?$"
    for mark, other in ((".", ","), (",", "."))
}
_USUAL_TIMESTAMP = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d(\.\d+)?(Z|[+-]\d\d:?\d\d)$"
_MARK_NEEDED = {
    ".": "a number with a decimal point, the mark this table is read with",
    ",": "a number with a decimal comma, the mark this table is read with",
    None: "a number whose decimal mark is clear (save it without thousands separators)",
}
# By the names that the Excel reader has for them. A typed #N/A is a missing value, so the error is spelt apart.
SPREADSHEET_ERRORS = {
    "Div0": "#DIV/0!",
    "NA": "#N/A!",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
    "Value": "#VALUE!",
}


@dataclass(frozen=True)
class Cells:
    values: pl.Series  # null where a cell is empty or bad
    problems: dict[int, str] = field(default_factory=dict)  # by row

    def or_raise(self, table: Table, advice: str = "") -> pl.Series:
        for row, problem in self.problems.items():
            more = f" ({len(self.problems) - 1:,} more rows are like it)" if len(self.problems) > 1 else ""
            raise table.row_error(row, f"{problem}{more}{advice and f'; {advice}'}")
        return self.values


def read(column: pl.Series, kind: str, decimal_mark: DecimalMark | None) -> Cells:
    if kind == "category":
        return words(column)
    if kind == "boolean":
        return truths(column)
    if kind == "id":
        return ids(column, decimal_mark)
    return numbers(column, decimal_mark)


def coded(text: pl.Series, codes: Mapping[str, int], other: float = math.nan) -> NDArray[np.float64]:
    """Each word's code, `other` for a word without one, and NaN for none."""
    indices = text.cast(pl.Enum(list(codes)), strict=False).to_physical().cast(pl.UInt32)
    if indices.has_nulls():
        indices = indices.fill_null(len(codes))
    numbers = np.array([*codes.values(), other], np.float64)[indices.to_numpy()]
    return np.where(text.is_null().to_numpy(), np.nan, numbers) if text.has_nulls() else numbers


def numbers(column: pl.Series, decimal_mark: DecimalMark | None) -> Cells:
    """No cell's value depends on its neighbours, so a file gives the same whole as in parts."""
    if column.dtype.is_numeric() or column.dtype == pl.Null:
        values = column.cast(pl.Float64)
        # Filling is slow even when there is nothing to fill, and a sum is the quickest way to find a NaN.
        return Cells(values.fill_nan(None) if math.isnan(values.sum()) else values)
    text = _text(column, "numbers")
    plain = text.cast(pl.Float64, strict=False)
    if decimal_mark != ".":
        plain = plain.set(text.str.contains(".", literal=True).fill_null(False), None)
    if plain.null_count() == text.null_count():
        return Cells(plain.fill_nan(None))
    rows = (plain.is_null() & text.is_not_null()).arg_true()
    rest = _written_numbers(_without_blanks(text.gather(rows)), decimal_mark)
    problems = dict(zip(rows.gather(list(rest.problems)).to_list(), rest.problems.values(), strict=True))
    return Cells(plain.scatter(rows, rest.values).fill_nan(None), problems)


def _written_numbers(text: pl.Series, mark: DecimalMark | None) -> Cells:
    digits = _digits(text)
    values = _parse(digits, mark or ".")
    if mark is None:
        other = _parse(digits, ",")
        values = values.fill_null(other).set((values != other).fill_null(False), None)  # such as 1.234 or 1,234
    values = values.zip_with(~text.str.ends_with("%").fill_null(False), values / 100)
    problems = _checked(text, values, "a number").problems
    if problems:
        of_either_mark = text.set(~digits.str.contains("|".join(_NUMBER.values())).fill_null(False), None)
        problems |= _checked(of_either_mark, values, _MARK_NEEDED[mark]).problems
    return Cells(values, problems)


def truths(column: pl.Series) -> Cells:
    if column.dtype == pl.Boolean:
        return Cells(column)
    text = _without_blanks(
        _text(column.cast(pl.Float64).fill_nan(None) if column.dtype.is_numeric() else column, "true or false")
    )
    values = text.str.to_lowercase().replace_strict(TRUTH_WORDS, default=None, return_dtype=pl.Boolean)
    return _checked(text, values, "true or false")


def words(column: pl.Series) -> Cells:
    if column.dtype.is_float():  # pandas turns whole codes into floats when one is missing
        column = column.fill_nan(None)
        whole = column.cast(pl.Int64, strict=False)
        return _checked(column, whole.set((whole != column).fill_null(False), None).cast(pl.String), "text")
    text = _text(column, "text")
    if str(text.min()) >= "$":  # an empty cell and a spreadsheet's errors sort before this, so there are none
        return Cells(text)
    text = text.replace("", None)
    return _checked(text, text.set(text.is_in(list(SPREADSHEET_ERRORS.values())).fill_null(False), None), "text")


def ids(column: pl.Series, decimal_mark: DecimalMark | None) -> Cells:
    """Each id in its one spelling, whatever the column's type."""
    if column.dtype.is_integer():
        return Cells(column.cast(pl.String))
    if column.dtype.is_float():
        column = column.fill_nan(None)
        largest = 2**24 if column.dtype == pl.Float32 else 2**53
        exact = words(column.set((column.abs() >= largest).fill_null(False), None)).values
        return _checked(column, exact, "text, or a whole number that its column holds exactly")
    read = words(column)
    if not column.dtype.is_numeric():
        is_missing = read.values.str.to_lowercase().is_in(MISSING_IDS).fill_null(False)
        read = Cells(read.values.set(is_missing, None), read.problems)
    rows = read.values.str.contains(MAY_BE_A_NUMBER).arg_true()
    if rows.is_empty():
        return read
    mark = "." if column.dtype.is_numeric() else decimal_mark or "."
    problems = dict(read.problems)
    canonical: list[str | None] = []
    for row, text in zip(rows, read.values.gather(rows), strict=True):
        try:
            canonical.append(canonical_id(text, mark))
        except ValueError as error:
            canonical.append(None)
            problems[row] = f"{column.name} {error}"
    return Cells(read.values.clone().scatter(rows, pl.Series(canonical, dtype=pl.String)), problems)


def timestamps(column: pl.Series) -> Cells:
    """Microseconds since 1970, from times that have their offset."""
    times = pl.repeat(None, len(column), dtype=pl.Int64, eager=True)
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        times = column.dt.epoch("us")
    elif column.dtype in (pl.String, pl.Categorical):
        column = column.cast(pl.String).replace("", None)
        usual = column.set(~column.str.contains(_USUAL_TIMESTAMP).fill_null(False), None).str.replace(" ", "T")
        times = usual.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False).dt.epoch("us")
    times = times.set(~times.is_between(EARLIEST, LATEST, "left").fill_null(False), None)
    rows = (times.is_null() & column.is_not_null()).arg_true()
    problems = {}
    others: list[int | None] = []
    for row, cell in zip(rows, column.gather(rows).to_list(), strict=True):
        try:
            others.append(None if cell != cell else parse_timestamp(cell, column.name))
        except ValueError as error:
            others.append(None)
            problems[row] = str(error)
    return Cells(times.scatter(rows, pl.Series(others, dtype=pl.Int64)).alias(column.name), problems)


def moments(column: pl.Series, decimal_mark: DecimalMark | None) -> Cells:
    """Numbers that put rows in order of time, from dates, ISO 8601 text or plain numbers such as years."""
    if column.dtype.is_temporal():
        return Cells(column.cast(pl.Datetime("us")).dt.epoch("us").cast(pl.Float64))
    if not (plain := numbers(column, decimal_mark)).problems:
        return plain
    text = _without_blanks(_text(column, "dates"))
    iso = text.str.replace(r"^(\d{4})[-/](\d\d)$", "${1}-${2}-01").str.replace_all("/", "-").str.replace(" ", "T")
    forms = ("%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S%.f", "%+")
    parsed = pl.select(
        pl.coalesce(iso.str.to_datetime(form, time_unit="us", strict=False).dt.epoch("us") for form in forms)
    )
    values = parsed.to_series().cast(pl.Float64).set(~iso.str.contains(r"^\d{4}-").fill_null(False), None)
    return _checked(text, values, "a date written year first, such as 2026-01-31")


def shown_marks(frame: pl.DataFrame) -> set[DecimalMark]:
    """For each column of text, the decimal mark that more of its first cells need."""
    marks: set[DecimalMark] = set()
    for column in frame.select(pl.col(pl.String)):
        digits = _digits(column.filter(column.str.contains(r"[.,][0-9]")).head(2000))
        if lead := int(digits.str.contains(_NUMBER["."]).sum()) - int(digits.str.contains(_NUMBER[","]).sum()):
            marks.add("." if lead > 0 else ",")
    return marks


def _text(column: pl.Series, wanted: str) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        raise DataError(f"the column '{column.name}' holds {column.dtype}, not {wanted}")
    return column.cast(pl.String)


def _without_blanks(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    return text.set(text.str.to_lowercase().is_in(_NO_VALUE).fill_null(False), None)


def _digits(text: pl.Series) -> pl.Series:
    """Without currency signs, the percent sign, and spaces or apostrophes between thousands."""
    text = text.str.replace_all(r"\s*\p{Sc}\s*|\s*%$", "").str.replace_all(r"[\s'\u2019](\d{3})", "$1")
    return text.str.replace("\u2212", "-").str.replace(r"^\((.*)\)$", "-$1")


def _parse(digits: pl.Series, mark: DecimalMark) -> pl.Series:
    bare = digits.str.replace_all("," if mark == "." else ".", "", literal=True).str.replace(",", ".")
    return bare.cast(pl.Float64, strict=False).set(~digits.str.contains(_NUMBER[mark]).fill_null(False), None)


def _checked(cells: pl.Series, values: pl.Series, need: str) -> Cells:
    rows = (values.is_null() & cells.is_not_null()).arg_true()
    bad = zip(rows.to_list(), cells.gather(rows).to_list(), strict=True)
    return Cells(values, {row: f"{cells.name} must be {need}, not {shown(cell)}" for row, cell in bad})

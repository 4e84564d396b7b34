"""Works out what each column of a user's table is."""

from collections.abc import Sequence

import polars as pl

from decision.errors import DataError, shown, suggest
from decision.models.features import Feature
from decision.tables import cells
from decision.tables.table import Table

# A rarer word teaches nothing, and may be someone's name, which must not end up in a model file.
LEAST_ROWS_PER_LEVEL = 5
_DATE = r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})\b|^\d{4}-\d\d-\d\dT"


def infer_features(
    table: Table, names: Sequence[str], categories: Sequence[str], notes: list[str], rows: int
) -> list[Feature]:
    """Returns a feature for each usable column, and adds a line to `notes` for each column that is left out."""
    features = []
    for name in names:
        found = _infer(table, table.frame[name], name in categories, rows)
        if isinstance(found, Feature):
            features.append(found)
        else:
            notes.append(f"'{name}' was left out: {found}")
    if not features:
        raise DataError(f"{table.name} has no column to learn from. {' '.join(f'{note}.' for note in notes)}")
    return features


def _infer(table: Table, column: pl.Series, is_category: bool, rows: int) -> Feature | str:
    sample = column.drop_nulls().head(1000)
    is_text = not column.dtype.is_numeric() and column.dtype != pl.Boolean and not column.dtype.is_temporal()
    if column.dtype.is_temporal() or (is_text and not is_category and _all_match(sample, _DATE)):
        return "it holds dates or times; turn them into ages or counts first"
    # Text is slow to try as numbers, so a sample rules most of it out.
    if (
        not is_category
        and column.dtype != pl.Boolean
        and len(cells.numbers(sample, table.decimal_mark).problems) <= len(sample) / 2
    ):
        numbers = cells.numbers(column, table.decimal_mark)
        is_code = is_text and cells.words(column).values.str.contains(r"^0\d+$").any()
        # A few bad cells among numbers are mistakes, and must not turn the column into a category.
        if not is_code and len(numbers.problems) <= numbers.values.count() / 4:
            if numbers.problems:
                numbers.or_raise(table, "correct it, or list the column under --categories")
            return _if_it_varies(Feature(column.name, "number"), numbers.values.fill_nan(None), rows)
    if not is_category and not cells.truths(sample).problems and not (truths := cells.truths(column)).problems:
        return _if_it_varies(Feature(column.name, "boolean"), truths.values, rows)
    words = cells.words(column).or_raise(table)
    counts = words.drop_nulls().alias("word").value_counts().filter(pl.col("count") >= LEAST_ROWS_PER_LEVEL)
    if counts.is_empty() and words.count():
        return f"no value occurs {LEAST_ROWS_PER_LEVEL} times, so it looks like an identifier or free text"
    levels = counts.sort("count", "word", descending=[True, False])["word"].to_list()
    return _if_it_varies(Feature(column.name, "category", levels), words, rows)


def _all_match(sample: pl.Series, pattern: str) -> bool:
    return len(sample) > 0 and cells.words(sample).values.str.contains(pattern).all()


def _if_it_varies(feature: Feature, values: pl.Series, rows: int) -> Feature | str:
    if values.count() == 0:
        return "it is empty"
    return feature if values.count() < rows or values.min() != values.max() else "it has one value only"


def event_column(table: Table, name: str, positive: str | None) -> pl.Series:
    """1 for the event, 0 for the rest and null where the outcome is not known."""
    column = table.column(name)
    if not cells.truths(column.head(1000)).problems and not (truths := cells.truths(column)).problems:
        wanted = cells.truths(pl.Series([str(positive or "true")])).values[0]
        if wanted is None:
            raise DataError(f"'{name}' holds true and false, or 1 and 0, so --positive cannot be {shown(positive)}")
        return truths.values.eq(bool(wanted)).cast(pl.Float64)
    words = cells.words(column).or_raise(table, "for an amount, use --kind regression")
    seen = words.drop_nulls().unique().sort().to_list()
    if positive is None:
        raise DataError(
            f"'{name}' holds {', '.join(map(shown, seen[:6]))}{', ...' if len(seen) > 6 else ''}: "
            "say which is the event with --positive" + (", or use --kind regression" if len(seen) > 6 else "")
        )
    events = words.str.to_lowercase() == str(positive).lower()
    if not events.any():
        raise DataError(f"'{name}' is never {shown(positive)}{suggest(str(positive), seen)}")
    return events.cast(pl.Float64)

"""A user's table as numbers to learn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from decision.circuit.kernel import Reals
from decision.errors import DataError, shown, suggest
from decision.models.features import Feature
from decision.models.model import Model, Predictor
from decision.runtime.scoring import scorer
from decision.tables import cells
from decision.tables.table import Table

Rows = NDArray[Any]  # a mask, or indices
# A rarer word teaches nothing, and may be someone's name, which must not end up in a model file.
LEAST_ROWS_PER_LEVEL = 5
LEAST_PER_CLASS = 10


@dataclass(frozen=True)
class Dataset:
    features: list[Feature]
    matrix: Reals  # as `feature_matrix` gives it
    target: Reals
    weights: Reals

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, rows: Rows) -> "Dataset":
        return replace(self, matrix=self.matrix[rows], target=self.target[rows], weights=self.weights[rows])

    def output_of(self, predictor: Predictor) -> Reals:
        model = Model(kind="", features=self.features, predictor=predictor, link="identity")
        return scorer(model).run(self.matrix, threads=None)[:, 0]

    def folds(self, count: int, seed: int) -> Iterator[tuple["Dataset", Rows]]:
        """The rows to fit on, and a mask of those held out. Each fold gets its share of every outcome."""
        shuffled = np.random.default_rng(seed).permutation(len(self))
        fold = np.empty(len(self), np.int64)
        fold[shuffled[np.argsort(self.target[shuffled], kind="stable")]] = np.arange(len(self)) % count
        return ((self[fold != index], fold == index) for index in range(count))


def infer_features(table: Table, names: Sequence[str], categories: Sequence[str], notes: list[str]) -> list[Feature]:
    """A feature for each column that has something to teach. `notes` gains a line for each that has not."""
    features = []
    for name in names:
        found = _infer(table, table.frame[name], name in categories)
        if isinstance(found, Feature):
            features.append(found)
        else:
            notes.append(f"'{name}' was left out: {found}")
    if not features:
        raise DataError(f"{table.name} has no column to learn from. {' '.join(f'{note}.' for note in notes)}")
    return features


def _infer(table: Table, column: pl.Series, is_category: bool) -> Feature | str:
    if column.dtype.is_temporal():
        return "it holds dates or times; turn them into ages or counts first"
    if not is_category and column.dtype != pl.Boolean:
        numbers = cells.numbers(column, table.decimal_mark)
        is_code = not column.dtype.is_numeric() and cells.words(column).values.str.contains(r"^0\d+$").any()
        # A few bad cells among numbers are mistakes, and must not turn the column into a category.
        if not is_code and len(numbers.problems) <= numbers.values.count() / 4:
            if numbers.problems:
                numbers.or_raise(table, "mend it, or list the column under --categories")
            return _if_it_varies(Feature(column.name, "number"), numbers.values.fill_nan(None))
    if not is_category and not (truths := cells.truths(column)).problems:
        return _if_it_varies(Feature(column.name, "boolean"), truths.values)
    words = cells.words(column).or_raise(table)
    counts = words.drop_nulls().alias("word").value_counts().filter(pl.col("count") >= LEAST_ROWS_PER_LEVEL)
    if counts.is_empty() and words.count():
        return f"no value comes {LEAST_ROWS_PER_LEVEL} times, so it looks like an identifier or free text"
    levels = counts.sort("count", "word", descending=[True, False])["word"].to_list()
    return _if_it_varies(Feature(column.name, "category", levels), words)


def _if_it_varies(feature: Feature, values: pl.Series) -> Feature | str:
    if values.count() == 0:
        return "it is empty"
    return feature if values.n_unique() > 1 else "it has one value only"


def event_column(table: Table, name: str, positive: str | None) -> pl.Series:
    """1 for the event, 0 for the rest and null where the outcome is not known."""
    column = table.column(name)
    truths = cells.truths(column)
    if not truths.problems:
        wanted = cells.truths(pl.Series([str(positive or "true")])).values[0]
        if wanted is None:
            raise DataError(f"'{name}' holds true and false, or 1 and 0, so --positive cannot be {shown(positive)}")
        return truths.values.eq(bool(wanted)).cast(pl.Float64)
    words = cells.words(column).values
    seen = words.drop_nulls().unique().sort().to_list()
    if positive is None:
        raise DataError(
            f"'{name}' holds {', '.join(map(shown, seen[:6]))}{', ...' if len(seen) > 6 else ''}: "
            "say which is the event with --positive"
        )
    events = words.str.to_lowercase() == str(positive).lower()
    if not events.any():
        raise DataError(f"'{name}' is never {shown(positive)}{suggest(str(positive), seen)}")
    return events.cast(pl.Float64)


def require_both_classes(target: Reals, name: str, rows: str = "rows") -> None:
    events = int(target.sum())
    if min(events, len(target) - events) < LEAST_PER_CLASS:
        one_class = "has a single class: " if events in (0, len(target)) and len(target) else "has too few rows: "
        raise DataError(
            f"'{name}' {one_class}{events} events and {len(target) - events} others among the {rows}; "
            f"at least {LEAST_PER_CLASS} of each are needed"
        )

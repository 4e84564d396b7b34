"""A user's table, with its columns as they came."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, SupportsIndex

import polars as pl

from decision.errors import DataError, suggest

DecimalMark = Literal[".", ","]


@lru_cache(4096)
def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    name: str = "the table"
    decimal_mark: DecimalMark | None = "."  # None where the file does not show which it uses
    problems: Mapping[int, str] = field(default_factory=dict)  # by row, why it could not be read; its cells are null
    progress: float = 1.0  # the share of the file that has been read where this part ends

    @classmethod
    def of(cls, frame: Any) -> "Table":
        """From Polars, Arrow or pandas."""
        if isinstance(frame, pl.LazyFrame):
            return cls(frame.collect())
        try:
            return cls(frame if isinstance(frame, pl.DataFrame) else pl.DataFrame(frame, strict=False))
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise DataError(f"cannot read this {type(frame).__name__} as a table: {error}") from None

    def rows_at(self, places: Sequence[int]) -> "Table":
        new_place = {place: index for index, place in enumerate(places)} if self.problems else {}
        problems = {new_place[place]: problem for place, problem in self.problems.items() if place in new_place}
        return replace(self, frame=self.frame[places], problems=problems)

    def row_error(self, row: SupportsIndex, cause: str) -> DataError:
        """`row` counts from 0, and the message counts from 1."""
        return DataError(f"{self.name}, data row {int(row) + 1}: {cause}")

    def find(self, name: str) -> pl.Series | None:
        """The column of this name, if need be ignoring case, spaces, hyphens and underscores."""
        exact: pl.Series | None = self.frame.get_column(name, default=None)
        if exact is not None:
            return exact
        alike = [column for column in self.frame.columns if _plain(column) == _plain(name)]
        if len(alike) > 1:
            raise DataError(f"in {self.name}, both '{alike[0]}' and '{alike[1]}' could be '{name}'")
        return self.frame[alike[0]] if alike else None

    def column(self, name: str) -> pl.Series:
        column = self.find(name)
        if column is None:
            raise DataError(f"{self.name} has no column '{name}'{suggest(name, self.frame.columns)}")
        return column

"""From a user's table to a policy's cases."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from decision.circuit.kernel import Reals
from decision.engine.cases import Cases, objects, repeated
from decision.engine.engine import Engine
from decision.engine.layout import FIRST_NEW_WORD
from decision.errors import InputError, suggest
from decision.policy.definition import CLOCKS
from decision.policy.expression import TIMES
from decision.policy.fields import LONGEST_WORD, Field
from decision.tables import cells
from decision.tables.table import Table


class TableCases:
    """`cases` has every row. Those in `errors` have a cell of the wrong type, and must not be decided."""

    def __init__(self, engine: Engine, table: Table, observed: Sequence[str], now: int, partial: bool = False) -> None:
        """If the table is `partial`, any column may be absent."""
        definition, nodes, count = engine.definition, tuple(sorted(observed)), len(table.frame)
        for name in set(nodes) - definition.nodes.keys():
            raise InputError.on("observed", f"unknown node '{name}'{suggest(name, definition.nodes)}")
        self._words, self._new_words = engine.words, dict[str, int]()
        self.errors: dict[int, str] = dict(table.problems)
        self.values: dict[str, pl.Series] = {}  # of the columns that were read, as a caller would send them
        self.columns_read: set[str] = set()
        fields = [*definition.inputs.values(), *(definition.nodes[name] for name in nodes)]
        rows = np.empty((count, len(fields)), order="F")
        for index, field in enumerate(fields):
            may_be_absent = partial or field.default is not None or field.name in definition.spec.history
            column = None if field.name in CLOCKS else (table.find if may_be_absent else table.column)(field.name)
            if column is None:
                rows[:, index] = now if field.name in CLOCKS else np.nan
            else:
                rows[:, index] = self._numbers(field, column, table)
                self.columns_read.add(column.name)
        is_remote = any(score.model is None for score in definition.scores.values())
        scores = objects({} for _ in range(count)) if is_remote else repeated({}, count)
        words = repeated(list(self._new_words), count)
        self.cases = Cases(rows, nodes, words, scores, np.full(count, now), repeated(None, count), np.full(count, now))

    def date_by(self, column: pl.Series) -> None:
        """Rows with a time in this column are decided as of then."""
        times = self._converted(Field(column.name, "timestamp"), column)
        np.copyto(self.cases.now, times, casting="unsafe", where=~np.isnan(times))
        self.cases.clock[:] = self.cases.now

    def _numbers(self, field: Field, column: pl.Series, table: Table) -> Reals:
        if field.kind in (*TIMES, "time_zones"):
            return self._converted(field, column)
        read = cells.read(column, field.kind, table.decimal_mark)
        self.errors, self.values[field.name] = read.problems | self.errors, read.values
        if field.kind != "category":
            return read.values.cast(pl.Float64).to_numpy()
        words = read.values.drop_nulls().unique().to_list()
        if too_long := [word for word in words if len(word) > LONGEST_WORD]:
            cause = f"{field.name} may hold {LONGEST_WORD:,} characters at most"
            self.errors = dict.fromkeys(read.values.is_in(too_long).arg_true(), cause) | self.errors
        return cells.coded(read.values, {word: self._code(word) for word in words})

    def _converted(self, field: Field, column: pl.Series) -> Reals:
        """Each distinct cell is converted once."""
        if column.dtype == pl.List:
            column = column.cast(pl.List(pl.String)).list.join("|")
        if column.dtype.is_nested() or column.dtype == pl.Null:
            column = pl.Series(column.name, [None if each is None else str(each) for each in column], pl.String)
        distinct = column.unique(maintain_order=True).to_frame("cell").with_row_index()
        indices = column.to_frame("cell").join(distinct, "cell", nulls_equal=True, maintain_order="left")["index"]
        numbers, sent = np.full(len(distinct), np.nan), list[Any]()
        problems: dict[int, str] = {}
        for index, cell in enumerate(distinct["cell"].to_list()):
            try:
                numbers[index] = field.convert(cell)
            except ValueError as error:
                problems[index] = str(error)
            text = cell.isoformat()[: 10 if field.kind == "date" else None] if isinstance(cell, date) else cell
            sent.append(None if np.isnan(numbers[index]) else text)
        self.errors = {row: problems[indices[row]] for row in indices.is_in(list(problems)).arg_true()} | self.errors
        self.values[field.name] = pl.Series(sent, dtype=pl.String).gather(indices)
        return numbers.take(indices.to_numpy())

    def _code(self, word: str) -> int:
        if word in self._words:
            return self._words[word]
        return self._new_words.setdefault(word, FIRST_NEW_WORD + len(self._new_words))

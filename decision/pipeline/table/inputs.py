"""From a user's table to a policy's inputs."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from decision.circuit.kernel import Reals
from decision.engine.compile.layout import FIRST_NEW_WORD
from decision.engine.run.inputs import InputRows, objects, repeated
from decision.errors import InputError, suggest
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.requests import NO_DETAILS, RequestDetails, Requests
from decision.policy.definition import CLOCKS
from decision.policy.expressions.expression import TIMES
from decision.policy.fields import LONGEST_WORD, Field
from decision.tables import cells
from decision.tables.table import Table

AS_OF = "as_of"


class TableInputs:
    """`inputs` has every row. Those in `errors` have a cell of the wrong type, and must not be decided."""

    def __init__(
        self, policy: CompiledPolicy, table: Table, observed: Sequence[str], now: int, partial: bool = False
    ) -> None:
        """A row with a time in the column `as_of` is decided as of then. If `partial`, any column may be absent."""
        self._policy = policy
        definition = policy.definition
        nodes = tuple(sorted(observed))
        count = len(table.frame)
        for name in set(nodes) - definition.nodes.keys():
            raise InputError.on("observed", f"unknown node '{name}'{suggest(name, definition.nodes)}")
        self._words = policy.engine.words
        self._new_words: dict[str, int] = {}
        self.errors: dict[int, str] = dict(table.problems)
        self.values: dict[str, pl.Series] = {}  # of the columns that were read, as a caller would send them
        self.columns_read: set[str] = set()
        fields = [*definition.inputs.values(), *(definition.nodes[name] for name in nodes)]
        times = np.full(count, now)
        if AS_OF not in definition.inputs and (column := table.find(AS_OF)) is not None:
            given = cells.timestamps(column.alias(AS_OF))
            self.errors = given.problems | self.errors
            times = given.values.fill_null(now).to_numpy(writable=True)
        rows = np.empty((count, len(fields)), order="F")
        for index, field in enumerate(fields):
            may_be_absent = partial or field.default is not None or field.name in definition.spec.history
            column = None if field.name in CLOCKS else (table.find if may_be_absent else table.column)(field.name)
            if column is None:
                rows[:, index] = times if field.name in CLOCKS else np.nan
            else:
                rows[:, index] = self._numbers(field, column, table)
                self.columns_read.add(column.name)
        scores = objects({} for _ in range(count)) if definition.is_remote else repeated({}, count)
        words = repeated(list(self._new_words), count)
        self.inputs = InputRows(rows, nodes, words, scores, times, repeated(None, count), times.copy())

    def requests(self, details: RequestDetails = NO_DETAILS) -> Requests:
        """Of the rows without an error."""
        everything = Requests(self._policy, self.inputs, np.arange(len(self.inputs)), details)
        return everything[np.delete(everything.places, list(self.errors))] if self.errors else everything

    def _numbers(self, field: Field, column: pl.Series, table: Table) -> Reals:
        if field.kind in (*TIMES, "time_zones"):
            return self._converted(field, column)
        read = cells.read(column, field.kind, table.decimal_mark)
        self.errors = read.problems | self.errors
        self.values[field.name] = read.values
        if field.kind == "id":
            return np.where(read.values.is_null().to_numpy(), np.nan, 1.0)
        if field.kind != "category":
            return read.values.cast(pl.Float64).to_numpy()
        words = [word for word in read.values.unique().to_list() if word is not None]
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
        numbers = np.full(len(distinct), np.nan)
        sent: list[Any] = []
        problems: dict[int, str] = {}
        for index, cell in enumerate(distinct["cell"].to_list()):
            try:
                numbers[index] = field.convert(cell)
            except ValueError as error:
                problems[index] = str(error)
            text = cell.isoformat()[: 10 if field.kind == "date" else None] if isinstance(cell, date) else cell
            sent.append(None if np.isnan(numbers[index]) else text)
        if problems:
            bad_rows = indices.is_in(list(problems)).arg_true()
            self.errors = {row: problems[indices[row]] for row in bad_rows} | self.errors
        self.values[field.name] = pl.Series(sent, dtype=pl.String)[indices]
        return numbers.take(indices.to_numpy())

    def _code(self, word: str) -> int:
        if word in self._words:
            return self._words[word]
        return self._new_words.setdefault(word, FIRST_NEW_WORD + len(self._new_words))

"""A table of past requests, as the events that they added and the outcomes that followed."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from decision.batches.job import REQUEST_ID, refused_ids
from decision.circuit.kernel import Ints, Mask, Reals
from decision.engine.history.columns import FOREVER, Columns, word_code
from decision.errors import DataError, shown, suggest
from decision.ids import id_code
from decision.pipeline.history.new_events import amounts
from decision.pipeline.table.inputs import AS_OF
from decision.policy.checker import generated_events
from decision.policy.expressions.expression import TIMES
from decision.policy.fields import Field
from decision.policy.history.kinds import (
    ACCOUNT,
    AMOUNT,
    CONTACT_EVENTS,
    SUBJECT,
    GeneratedEvent,
    id_column,
    outcome_kind,
    value_column,
)
from decision.policy.names import Namespace
from decision.tables import cells
from decision.tables.table import Table

_OPTION = "option"
_Part = tuple[int, dict[str, Any]]  # a number of events, and their cells


class PastRequests:
    """Every array has the table's rows in their order. A row's turn is its place in order of time."""

    def __init__(
        self, names: Namespace, table: Table, subject: str | None, account: str | None, time: str | None
    ) -> None:
        self._names = names
        self._table = table
        self._subjects = table.column(subject or "subject_id")
        self._accounts = table.column(account) if account else table.find("account_id")
        self.times: Ints = self._required(cells.timestamps(table.column(time or AS_OF)).or_raise(table)).to_numpy()
        self.request_ids = self._request_ids()
        self.turns = np.empty(len(self.times), np.int64)
        self.turns[np.argsort(self.times, kind="stable")] = np.arange(len(self.times))

    def texts(self) -> dict[str, pl.Series]:
        """By column, each row's subject, account and ids, which are null where they are missing."""
        texts = {SUBJECT: self._ids(self._subjects, is_required=True), ACCOUNT: self._ids(self._accounts)}
        for name in self._names.spec.ids:
            texts[id_column(name)] = self._ids(self._table.column(name), self._names.inputs[name].required)
        return texts

    def codes(self, columns: Columns) -> dict[str, Ints]:
        """By column, each row's subject, account, and those ids that are read."""
        codes = {SUBJECT: self._codes(self._subjects, is_required=True), ACCOUNT: self._codes(self._accounts)}
        for name in self._names.spec.ids:
            if id_column(name) in columns.index:
                codes[id_column(name)] = self._codes(self._table.column(name), self._names.inputs[name].required)
        return codes

    def events(self, columns: Columns, kinds: frozenset[str], codes: dict[str, Ints]) -> Iterator[_Part]:
        """Those of these kinds that the rows hold."""
        shared = codes | {"time": self.times, "turn": self.turns}
        own: dict[str, Any]
        for event in (*generated_events(self._names), *CONTACT_EVENTS.values()):
            if event.kind in kinds and (rows := self.rows_that_add(event)) is not None:
                own = {
                    "kind": word_code(event.kind),
                    AMOUNT: amounts(self.numbers(event.amount)) if event.amount else 0,
                }
                for field in event.values:
                    name = value_column(field.name, field.kind == "category")
                    if name in columns.index:
                        own[name] = self._word_codes(field) if field.kind == "category" else self.numbers(field)
                yield _part(shared | own, rows)
        amount = self._names.spec.outcome_amount()
        for name in self._names.spec.outcomes:
            if outcome_kind(name) in kinds:
                start, until = self.spell(name)
                own = {"kind": word_code(outcome_kind(name)), "time": np.maximum(start, self.times), "until": until}
                own[AMOUNT] = amounts(self.numbers(self._names.inputs[amount[0]])) if amount else 0
                yield _part(shared | own | {"decided_at": self.times}, start < until)

    def numbers(self, field: Field) -> Reals:
        """An input that is not text, with its default filled in."""
        column = self._column(field)
        if field.kind in (*TIMES, "time_zones", "id"):
            try:
                values = pl.Series([field.convert(cell) for cell in column], dtype=pl.Float64)
            except ValueError as error:
                raise DataError(f"in {self._table.name}, {error}") from None
        else:
            values = cells.read(column, field.kind, self._table.decimal_mark).or_raise(self._table).cast(pl.Float64)
        for row in values.is_infinite().arg_true():
            raise self._table.row_error(row, f"{field.name} must be finite")
        least = -np.inf if field.minimum is None else field.minimum
        for row in (~values.is_between(least, np.inf if field.maximum is None else field.maximum)).arg_true():
            cause = f"{field.name} cannot be {shown(values[row])}, which is outside the policy's `min` and `max`"
            raise self._table.row_error(row, cause)
        return values.fill_null(np.nan if field.default is None else float(field.default)).to_numpy()

    def words(self, field: Field) -> pl.Series:
        words = cells.words(self._column(field)).or_raise(self._table)
        return words if field.default is None else words.fill_null(str(field.default))

    def label(self, name: str) -> pl.Series:
        """An outcome as it finally stood."""
        column = self._table.column(name)
        return cells.read(column, self._names.spec.outcomes[name].type, self._table.decimal_mark).or_raise(self._table)

    def were_blocked(self) -> pl.Series:
        """None were, as far as is known, if the table does not say which option was taken."""
        if self._table.find(_OPTION) is None:
            return pl.repeat(False, len(self.times), eager=True)
        first_options = next(iter(self._names.options.values()))
        return self._options.is_in([each.name for each in first_options if each.action == "block"])

    def spell(self, name: str) -> tuple[Ints, Ints]:
        """From when until when each row's outcome was known to be true."""
        is_true = self.label(name).fill_null(False).to_numpy()
        reported = self._known_at(self._table.column(f"{name}_at"))
        column = self._table.find(f"{name}_corrected_at")
        corrected = np.full(len(is_true), FOREVER) if column is None else self._known_at(column)
        start = np.where(is_true, np.where(corrected == FOREVER, reported, corrected), reported)
        faults = {
            f"{name} is true, so {name}_at must say when that became known": is_true & (start == FOREVER),
            f"{name}_at is before the time of the request": reported < self.times,
            f"{name}_corrected_at must come after {name}_at": (corrected != FOREVER) & (corrected < reported),
        }
        for cause, is_wrong in faults.items():
            for row in np.flatnonzero(is_wrong)[:1]:
                raise self._table.row_error(row, cause)
        return start, np.where(is_true, FOREVER, np.where(corrected == FOREVER, start, corrected))

    def _known_at(self, column: pl.Series) -> Ints:
        """A bare date means the end of that day, so that nothing is seen before it was known."""
        if column.dtype == pl.Date:
            column = column.cast(pl.String)
        if column.dtype in (pl.String, pl.Categorical):
            column = column.cast(pl.String).str.replace(r"^(\d{4}-\d\d-\d\d)$", "${1}T23:59:59.999999Z")
        return cells.timestamps(column).or_raise(self._table).fill_null(FOREVER).to_numpy()

    def rows_that_add(self, event: GeneratedEvent) -> Mask | None:
        first, options = next(iter(self._names.options.items()))
        if event.kind in CONTACT_EVENTS:
            names = [each.name for each in options if each.channel == event.kind]
            if not names or self._table.find(_OPTION) is None:  # contacts may come as events instead
                return None
        elif event.options:
            names = [option for decision, option in event.options if decision == first]
            if self._table.find(_OPTION) is None:
                cause = f"the event '{event.kind}' depends on the option that was taken"
                raise DataError(f"{cause}, so {self._table.name} needs a column '{_OPTION}' that holds it")
        else:
            return np.ones(len(self.times), bool)
        return self._options.is_in(names).to_numpy()

    @cached_property
    def _options(self) -> pl.Series:
        taken = self._required(cells.words(self._table.column(_OPTION)).or_raise(self._table))
        known = [each.name for each in next(iter(self._names.options.values()))]
        for row in (~taken.is_in(known)).arg_true():
            cause = f"the policy's first decision has no option {shown(taken[row])}{suggest(taken[row], known)}"
            raise self._table.row_error(row, cause)
        return taken

    def _column(self, field: Field) -> pl.Series:
        column = self._table.column(field.name) if field.default is None else self._table.find(field.name)
        return pl.repeat(None, len(self.times), eager=True) if column is None else column

    def _word_codes(self, field: Field) -> Ints:
        words = self.words(field)
        codes = {word: word_code(word) for word in words.drop_nulls().unique()}
        return words.replace_strict(codes, default=0, return_dtype=pl.Int64).to_numpy()

    def _codes(self, column: pl.Series | None, is_required: bool = False) -> Ints:
        if column is None:
            return np.zeros(len(self.times), np.int64)
        # A whole number has one spelling, so only the distinct ones need be written out.
        ids = column if column.dtype.is_integer() and not column.has_nulls() else self._ids(column, is_required)
        codes = {each: id_code(str(each)) for each in ids.unique().drop_nulls()}
        return ids.replace_strict(codes, default=0, return_dtype=pl.Int64).to_numpy()

    def _ids(self, column: pl.Series | None, is_required: bool = False) -> pl.Series:
        if column is None:
            return pl.repeat(None, len(self.times), dtype=pl.String, eager=True)
        ids = cells.ids(column, self._table.decimal_mark).or_raise(self._table).alias(column.name)
        for row, cause in () if column.dtype.is_numeric() else refused_ids(column.name, ids).items():
            raise self._table.row_error(row, cause)
        return self._required(ids) if is_required else ids

    def _request_ids(self) -> pl.Series:
        ids = self._ids(self._table.find(REQUEST_ID))
        for row in () if ids.null_count() == len(ids) else (ids.is_not_null() & ~ids.is_first_distinct()).arg_true():
            cause = f"an earlier row has the {REQUEST_ID} {shown(ids[row])}, and the service decides a request once"
            raise self._table.row_error(row, cause)
        return ids

    def _required(self, values: pl.Series) -> pl.Series:
        for row in values.is_null().arg_true():
            raise self._table.row_error(row, f"{values.name} is missing")
        return values


def _part(cells_by_name: dict[str, Any], rows: Mask) -> _Part:
    if not rows.all():
        cells_by_name = {name: each[rows] if np.ndim(each) else each for name, each in cells_by_name.items()}
    return int(rows.sum()), cells_by_name

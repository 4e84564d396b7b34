"""Loads existing history from a table."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator

import polars as pl

from decision.errors import DataError, DecisionError, shown, suggest
from decision.garbage import rarely_collected
from decision.policy.history import BUILT_IN_KINDS
from decision.runtime.decider import Decider
from decision.runtime.events import EventReport, record_events
from decision.tables import cells
from decision.tables.table import Table
from decision.times import parse_timestamp

_ROWS_PER_COMMIT = 5000  # few enough that live calls are not held up


@rarely_collected()
def load_events(decider: Decider, table: Table, kinds: Collection[str]) -> int:
    """Returns how many were new. Every row is checked before any is stored, and loading again adds nothing."""
    reports, added = list(_reports(table, {*BUILT_IN_KINDS, *kinds})), 0
    for first in range(0, len(reports), _ROWS_PER_COMMIT):
        for row, result in enumerate(
            record_events(decider, reports[first : first + _ROWS_PER_COMMIT], kinds), first + 1
        ):
            if isinstance(result, DecisionError):
                raise DataError(f"{table.name}, data row {row}: {result}. Mend it and load the file again")
            added += result
    return added


def _reports(table: Table, known: Collection[str]) -> Iterator[EventReport]:
    def optional(name: str) -> pl.Series:
        return pl.repeat(None, len(table.frame), eager=True) if (column := table.find(name)) is None else column

    texts = [
        cells.words(each).or_raise(table).fill_null("")
        for each in (table.column("kind"), table.column("subject_id"), optional("account_id"), optional("event_id"))
    ]
    amounts = cells.numbers(optional("amount"), table.decimal_mark).or_raise(table).fill_null(0.0)
    seen: Counter[EventReport] = Counter()
    for row, (kind, subject, account, event_id, time, amount) in enumerate(
        zip(*texts, table.column("time"), amounts, strict=True), 1
    ):
        try:
            kind = kind if kind in known else kind.lower()
            if kind not in known:
                raise ValueError(
                    f"no policy reads the kind {shown(kind)}{suggest(kind, known)}; add it with --kinds if it is right"
                )
            if not subject:
                raise ValueError("subject_id is missing")
            report = EventReport(kind, subject, account, parse_timestamp(time, "time"), amount)
        except ValueError as error:
            raise DataError(f"{table.name}, data row {row}: {error}") from None
        seen[report] += 1  # two equal rows are two events, and keep their ids when the file is loaded again
        yield report._replace(event_id=event_id or hashlib.sha256(repr((report, seen[report])).encode()).hexdigest())

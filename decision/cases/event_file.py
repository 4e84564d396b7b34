"""Loads existing history from a table."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator

import polars as pl

from decision.cases.events import EventKinds, EventReport, checked, record_events
from decision.errors import DataError, DecisionError, InputError, shown, suggest
from decision.garbage import rarely_collected
from decision.pipeline.decider import Decider
from decision.tables import cells
from decision.tables.table import Table
from decision.times import now, parse_timestamp

_ROWS_PER_COMMIT = 5000  # few enough that live calls are not held up


@rarely_collected()
def load_events(decider: Decider, table: Table, kinds: Collection[str], loaded_by: str = "") -> int:
    """Returns how many events were new. Every row is checked before any is stored, and loading again adds nothing."""
    reports = list(_reports(table, EventKinds.of(decider, kinds)))
    added = 0
    for first in range(0, len(reports), _ROWS_PER_COMMIT):
        results = record_events(decider, reports[first : first + _ROWS_PER_COMMIT], kinds, loaded_by)
        for row, result in enumerate(results, first + 1):
            if isinstance(result, DecisionError):
                raise DataError(f"{table.name}, data row {row}: {result}. Correct it and load the file again")
            added += result
    return added


def _reports(table: Table, kinds: EventKinds) -> Iterator[EventReport]:
    def optional(name: str) -> pl.Series:
        return pl.repeat(None, len(table.frame), eager=True) if (column := table.find(name)) is None else column

    words = [cells.words(each).or_raise(table).fill_null("") for each in (table.column("kind"), optional("result"))]
    ids = [
        cells.ids(each, table.decimal_mark).or_raise(table).fill_null("")
        for each in (table.column("subject_id"), optional("account_id"), optional("event_id"))
    ]
    amounts = cells.numbers(optional("amount"), table.decimal_mark).or_raise(table).fill_null(0.0)
    rows = zip(*words, *ids, table.column("time"), amounts, strict=True)
    seen: Counter[EventReport] = Counter()
    by_id: dict[str, EventReport] = {}
    clock = now()
    for row, (kind, result, subject, account, event_id, time, amount) in enumerate(rows, 1):
        try:
            kind = kind if kind in kinds.known else kind.lower()
            if kind not in kinds.known:
                hint = suggest(kind, kinds.known)
                raise ValueError(f"no policy reads the kind {shown(kind)}{hint}; add it with --kinds if it is right")
            if not subject:
                raise ValueError("subject_id is missing")
            report = EventReport(kind, subject, account, parse_timestamp(time, "time"), amount)
            seen[report] += 1
            if event_id and by_id.setdefault(event_id, report) != report:
                raise ValueError(f"an earlier row has the event_id {shown(event_id)} and other content")
            result = result.lower().replace(" ", "_") if kind == "call" else ""
            yield checked(
                report._replace(event_id=event_id or _id_of(report, seen[report]), result=result), kinds, clock
            )
        except (ValueError, InputError) as error:
            raise DataError(f"{table.name}, data row {row}: {error}") from None


def _id_of(report: EventReport, repeat: int) -> str:
    """Two equal rows are two events, and keep their ids when the file is loaded again. Journals hold these hashes."""
    fields = ", ".join(f"{name}={getattr(report, name)!r}" for name in EventReport._fields[:7])
    return hashlib.sha256(f"(EventReport({fields}), {repeat})".encode()).hexdigest()

"""Loads existing history from a table."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import polars as pl

from decision.cases.reports.event_kinds import EventKinds
from decision.cases.reports.events import EventReport, as_event, checked, conversation_of, record_events
from decision.errors import DataError, DecisionError, InputError, shown, suggest
from decision.garbage import rarely_collected
from decision.journal.records import Event
from decision.pipeline.decider import Decider
from decision.policy.expressions.expression import TIMES
from decision.policy.history.binding import carried_values
from decision.tables import cells
from decision.tables.table import Table
from decision.times import now

_ROWS_PER_COMMIT = 2000  # few enough that live calls are not held up
_COLUMNS = ("subject_id", "kind", "time", "account_id", "amount", "event_id", "result")


@rarely_collected()
def load_events(decider: Decider, table: Table, kinds: EventKinds, loaded_by: str = "") -> int:
    """Returns how many events were new. Every row is checked before any is stored, and loading again adds nothing."""
    return record_all(decider, [report for report, _ in _read(table, kinds)], table.name, kinds, loaded_by)


def record_all(decider: Decider, reports: Iterable[EventReport], source: str, kinds: EventKinds, loaded_by: str) -> int:
    """Records the rows of a table in many commits, and returns how many were new."""
    remaining = iter(reports)
    added = 0
    done = 0
    while some := list(islice(remaining, _ROWS_PER_COMMIT)):
        for row, result in enumerate(record_events(decider, some, kinds, loaded_by), done + 1):
            if isinstance(result, DecisionError):
                raise DataError(f"{source}, data row {row}: {result}. Correct it and load the file again")
            added += result
        done += len(some)
    return added


def events_in(table: Table, kinds: EventKinds) -> Iterator[Event]:
    """What loading the table would store."""
    for event in {event.id: event for _, event in _read(table, kinds)}.values():
        yield from (event, *conversation_of(event))


def unused_columns(table: Table, kinds: EventKinds) -> list[str]:
    values = (name for kind in kinds.known for name in _value_types(kinds, kind))
    used = {column.name for name in (*_COLUMNS, *kinds.ids, *values) if (column := table.find(name)) is not None}
    return [name for name in table.frame.columns if name not in used]


def _read(table: Table, kinds: EventKinds) -> Iterator[tuple[EventReport, Event]]:
    def optional(name: str) -> pl.Series:
        return pl.repeat(None, len(table.frame), eager=True) if (column := table.find(name)) is None else column

    def ids(column: pl.Series) -> pl.Series:
        return cells.ids(column, table.decimal_mark).or_raise(table).fill_null("")

    id_columns = {name: ids(column).to_list() for name in kinds.ids if (column := table.find(name)) is not None}
    rows = zip(
        *(cells.words(each).or_raise(table).fill_null("") for each in (table.column("kind"), optional("result"))),
        ids(optional("subject_id") if id_columns else table.column("subject_id")),
        ids(optional("account_id")),
        ids(optional("event_id")),
        cells.timestamps(table.column("time")).or_raise(table),
        cells.numbers(optional("amount"), table.decimal_mark).or_raise(table).fill_null(0.0),
        strict=True,
    )
    value_columns: dict[str, dict[str, list[Any]]] = {}  # by kind
    seen: Counter[str] = Counter()
    by_id: dict[str, EventReport] = {}
    clock = now()
    for row, (kind, result, subject, account, event_id, time, amount) in enumerate(rows):
        try:
            kind = kind if kind in kinds.known else kind.lower()
            if kind not in kinds.known and not any(kind in spec.outcomes for spec in kinds.specs):
                hint = suggest(kind, kinds.known)
                advice = "if it is right, name a policy that reads it with --policy, or add it with --kinds"
                raise ValueError(f"no policy reads the kind {shown(kind)}{hint}; {advice}")
            own_ids = {name: each[row] for name, each in id_columns.items() if each[row]}
            if not subject and not own_ids:
                raise ValueError("subject_id is missing")
            if time is None:
                raise ValueError("time is missing")
            if kind not in value_columns:
                value_columns[kind] = _value_columns(table, kinds, kind)
            values = {name: each[row] for name, each in value_columns[kind].items() if each[row] is not None}
            report = EventReport(kind, subject, account, time, amount, ids=own_ids, values=values)
            content = _content(report)
            seen[content] += 1
            if event_id and by_id.setdefault(event_id, report) != report:
                raise ValueError(f"an earlier row has the event_id {shown(event_id)} and other content")
            # Two equal rows are two events, and keep their ids when the file is loaded again.
            report = report._replace(
                event_id=event_id or hashlib.sha256(f"({content}, {seen[content]})".encode()).hexdigest(),
                result=result.lower().replace(" ", "_") if kind == "call" else "",
            )
            yield report, as_event(checked(report, kinds, clock), report.event_id, kinds, clock)
        except (ValueError, InputError) as error:
            raise table.row_error(row, str(error)) from None


def _value_types(kinds: EventKinds, kind: str) -> dict[str, str]:
    carried = (carried_values(spec, kind).items() for spec in kinds.specs)
    return {name: type_.kind for each in carried for name, type_ in each if name != "amount"}


def _value_columns(table: Table, kinds: EventKinds, kind: str) -> dict[str, list[Any]]:
    """Dates and timestamps are left as they are, to be read one by one."""
    return {
        name: (column if type_ in TIMES else cells.read(column, type_, table.decimal_mark).or_raise(table)).to_list()
        for name, type_ in _value_types(kinds, kind).items()
        if (column := table.find(name)) is not None
    }


def _content(report: EventReport) -> str:
    """Journals hold hashes of this text, so it cannot change.

    It leaves out a subject's ids and values, so that a file whose columns were corrected is refused and not stored twice.
    """
    fields = ", ".join(f"{name}={getattr(report, name)!r}" for name in EventReport._fields[:7])
    return f"EventReport({fields})" if report.subject_id else f"EventReport({fields}, {sorted(report.ids.items())})"

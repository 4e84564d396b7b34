"""Block and allow lists. A list is changed by events, so each change says who made it and when."""

import polars as pl

from decision.cases.reports.event_file import record_all
from decision.cases.reports.event_kinds import EventKinds
from decision.cases.reports.events import EventReport
from decision.errors import DataError, NotFoundError, shown, suggest
from decision.garbage import rarely_collected
from decision.ids import id_code, is_pseudonym, stored_id
from decision.journal.journal import Journal
from decision.journal.records import Event
from decision.pipeline.decider import Decider
from decision.policy.history.kinds import ACCOUNT, SUBJECT, id_column, list_kinds
from decision.tables import cells
from decision.tables.table import Table
from decision.times import now

_SUBJECT_ID = "subject_id"


def held_by(name: str, kinds: EventKinds) -> list[str]:
    """The names of the ids that the list holds, or `subject_id`."""
    added, _ = list_kinds(name)
    if added not in kinds.listed:
        lists = [kind.removesuffix("_added") for kind in kinds.listed if kind.endswith("_added")]
        hint = suggest(name, lists) or "; name a policy that reads it with --policy"
        raise NotFoundError(f"no policy reads a list {shown(name)}{hint}")
    return sorted({_SUBJECT_ID if each in (SUBJECT, ACCOUNT) else each for each in kinds.listed[added]})


@rarely_collected()
def change_list(
    decider: Decider, name: str, table: Table, remove: bool, kinds: EventKinds, who: str
) -> tuple[int, list[str]]:
    """Adds the ids in a table to a list, or removes them. Returns how many, and those that were not there to remove."""
    wanted = held_by(name, kinds)
    columns = {each: column for each in wanted if (column := table.find(each)) is not None}
    if not columns:
        raise DataError(f"{table.name} needs a column named {' or '.join(wanted)}, with the ids for the list")
    ids = {
        each: cells.ids(column, table.decimal_mark).or_raise(table).drop_nulls().unique(maintain_order=True)
        for each, column in columns.items()
    }
    absent = []
    for each, texts in ids.items() if remove else ():
        is_listed = pl.Series([_is_listed(decider.journal, name, each, text) for text in texts], dtype=pl.Boolean)
        absent += texts.filter(~is_listed).to_list()
        ids[each] = texts.filter(is_listed)
    kind = list_kinds(name)[remove]
    reports = (
        EventReport(kind, subject_id=text) if each == _SUBJECT_ID else EventReport(kind, ids={each: text})
        for each, texts in ids.items()
        for text in texts
    )
    return record_all(decider, reports, table.name, kinds, who), absent


def changes_to(journal: Journal, name: str, kinds: EventKinds, text: str) -> list[Event]:
    """Each time that this id was added to the list or removed from it, oldest first."""
    text = stored_id(text)
    return sorted((event for each in held_by(name, kinds) for event in _changes(journal, name, each, text)), key=_order)


def _changes(journal: Journal, name: str, id_name: str, text: str) -> list[Event]:
    column = SUBJECT if id_name == _SUBJECT_ID else id_column(id_name)
    return [event for kind in list_kinds(name) for event in journal.events_of_kind(column, text, kind)]


def _is_listed(journal: Journal, name: str, id_name: str, text: str) -> bool:
    return max(map(_order, _changes(journal, name, id_name, text)), default=(0, False))[1]


def members(journal: Journal, name: str, kinds: EventKinds) -> pl.DataFrame:
    """The ids whose last change was to add them, with who did that and when."""
    wanted = held_by(name, kinds)
    time = now()
    latest: dict[tuple[str, int], tuple[tuple[int, bool], str, str]] = {}
    for event in journal.events_of_list(name):
        carried = event.unpacked_details().ids | {_SUBJECT_ID: event.subject_id}
        for each in wanted:
            if carried.get(each) and event.time <= time:
                key = (each, id_code(carried[each]))
                text = "(erased)" if is_pseudonym(carried[each]) else carried[each]
                entry = (_order(event), text, event.caller)
                latest[key] = max(entry, latest.get(key, entry))
    rows = [(each, text, who, at) for (each, _), ((at, is_added), text, who) in latest.items() if is_added]
    schema = pl.Schema({"id_name": pl.String, "id": pl.String, "added_by": pl.String, "added_at": pl.Int64})
    listed = pl.DataFrame(rows, schema, orient="row").sort("id_name", "id")
    return listed.with_columns(pl.col("added_at").cast(pl.Datetime("us", "UTC")))


def _order(event: Event) -> tuple[int, bool]:
    """Of an addition and a removal at one instant, the addition stands."""
    return event.time, event.kind.endswith("_added")

"""The index by which events are found: each one under its subject, and under each of its ids.

A row holds a record of all that history reads of the event. The records of many events come back in one piece, because
Python takes far longer over a row than the database does.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from decision.engine.history import columns
from decision.engine.history.columns import pack, word_code
from decision.ids import id_code
from decision.journal.records import CLEARED, CONFIRMED, RELEASED, RESERVED, Event
from decision.journal.store import Store, select_by_rows
from decision.policy.history.kinds import ACCOUNT, AMOUNT, SUBJECT, id_column, value_column
from decision.policy.text.schema import CHANNELS
from decision.times import LATEST

_FLAGS = {
    RESERVED: columns.IS_RESERVED,
    CLEARED: columns.IS_CLEARED,
    CONFIRMED: columns.IS_CONFIRMED_CONTACT,
    RELEASED: columns.IS_RELEASED,
}
_PAGE = 4000
KeyRow = tuple[int, str, int, str, bytes]


def entity_of(column: str, code: int) -> int:
    """A card and a device with the same number are different entities."""
    return code ^ id_code(column)


def rows_of(event: Event, is_a_change: bool = False) -> list[KeyRow]:
    details = event.unpacked_details()
    codes = {id_column(name): id_code(text) for name, text in details.ids.items()}
    if event.subject_id:
        codes[SUBJECT] = id_code(event.subject_id)
    cells: dict[str, Any] = {"time": event.time, "kind": word_code(event.kind), "event": id_code(event.id), **codes}
    flags = _FLAGS[event.state] if event.kind in CHANNELS or event.state == RELEASED else columns.IS_NOT_A_CONTACT
    if is_a_change or flags != columns.IS_NOT_A_CONTACT:
        cells["flags"] = flags | (columns.IS_A_CHANGE if is_a_change else 0)
    if event.account_id:
        cells[ACCOUNT] = id_code(event.account_id)
    if event.amount:
        cells[AMOUNT] = event.amount
    if event.result:
        cells["result"] = word_code(event.result)
    if details.decided_at is not None:
        cells["decided_at"] = details.decided_at
    if details.until is not None:
        cells["until"] = details.until
    for name, value in details.values.items():
        cells[value_column(name, isinstance(value, str))] = word_code(value) if isinstance(value, str) else value + 0.0
    record = pack(cells)
    return [(entity_of(name, code), event.kind, event.time, event.id, record) for name, code in codes.items()]


def delete(store: Store, rows: Iterable[KeyRow]) -> None:
    query = "DELETE FROM event_keys WHERE (entity, kind, time, id) IN (SELECT * FROM wanted)"
    select_by_rows(store, "a, b, c, d", query, [row[:4] for row in rows], (0, "", 0, ""))


def records(store: Store, entities: Collection[int], since: Mapping[str, int]) -> bytes:
    """The events of these entities, of each kind in `since` from the time given for it."""
    query = (
        f"WITH {_starts(since)} SELECT {store.joined_records} FROM starts CROSS JOIN event_keys "
        "WHERE event_keys.kind = starts.kind AND time > since AND entity"
    )
    return _joined(store.select(query, entities, *chain(*since.items())))


def records_at(store: Store, revisions: Mapping[int, int], since: Mapping[str, int]) -> bytes:
    """The same for busy entities, without what a writer has added since each one's revision was read."""
    query = (
        f", {_starts(since)} SELECT {store.joined_records} FROM wanted CROSS JOIN starts CROSS JOIN event_keys "
        "WHERE entity = busy AND event_keys.kind = starts.kind AND time > since AND coalesce(revision, 0) <= known"
    )
    return _joined(select_by_rows(store, "busy, known", query, revisions.items(), (0, 0), *chain(*since.items())))


def records_in_pages(store: Store, entity: int, revision: int, since: Mapping[str, int]) -> Iterator[bytes]:
    """The same for one very long history. A database limits the size of one value, and Python pauses over a large one."""
    own = "FROM event_keys WHERE entity = ? AND kind = ? AND time > ?"
    for kind, first in since.items():
        start = first
        while start < LATEST:
            ends = store.execute(f"SELECT time {own} ORDER BY time LIMIT 1 OFFSET {_PAGE}", [entity, kind, start])
            end = ends[0][0] if ends else LATEST
            query = f"SELECT {store.joined_records} {own} AND time <= ? AND coalesce(revision, 0) <= ?"
            yield _joined(store.execute(query, [entity, kind, start, end, revision]))
            start = end


def latest_records(store: Store, entity: int, kind: str, up_to: int, count: int) -> bytes:
    query = (
        f"SELECT {store.joined_records} FROM (SELECT record FROM event_keys "
        f"WHERE entity = ? AND kind = ? AND time <= ? ORDER BY time DESC LIMIT {count}) AS latest"
    )
    return _joined(store.execute(query, [entity, kind, up_to]))


def changed_records(store: Store, changes: Collection[tuple[int, int, int]]) -> bytes:
    """For each entity with an old and a new revision, the events that were added or changed between them."""
    query = (
        f"SELECT {store.joined_records} FROM wanted CROSS JOIN event_keys "
        "WHERE entity = busy AND revision > known AND revision <= latest"
    )
    return _joined(select_by_rows(store, "busy, known, latest", query, changes, (0, 0, 0)))


def old_pseudonyms(store: Store) -> frozenset[int]:
    return frozenset(code for (code,) in store.execute("SELECT code FROM old_pseudonyms"))


def _starts(since: Mapping[str, int]) -> str:
    return f"starts (kind, since) AS (VALUES {', '.join(['(?, CAST(? AS BIGINT))'] * len(since))})"


def _joined(rows: list[Any]) -> bytes:
    return b"".join(bytes.fromhex(text) for (text,) in rows if text)

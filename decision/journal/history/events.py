"""The events in the journal, which make up the histories of subjects and ids.

An event can change, as when a reserved call is confirmed. The digest of its old form then moves to `former_events`, so
that the commit which added it still matches its hash.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from decision.ids import id_code
from decision.journal.history import busy_entities, event_keys
from decision.journal.records import RELEASED, AddCommit, Event, new_salts, salted_digest
from decision.journal.store import Store

EVENT_COLUMNS = ", ".join(f"events.{name}" for name in Event._fields)
_SELECT_EVENTS = f"SELECT {EVENT_COLUMNS} FROM events"
_SAMPLED_OF_256 = 4  # counting an entity's events takes time, so it is done for a random few of the new ones


def add(store: Store, add_commit: AddCommit, events: Sequence[Event]) -> None:
    _insert(store, add_commit, [(event, b"") for event in events])


def replace(
    store: Store, add_commit: AddCommit, changes: Mapping[Event, Event | None], is_pruning: bool = False
) -> None:
    """A pruning leaves busy entities listed. Otherwise each of its many commits would have their histories read again."""
    new_forms = {(old.id, old.kind): new for old, new in changes.items()}
    query = f"SELECT {EVENT_COLUMNS}, salt, replaces, writer, commit_number FROM events WHERE id"
    former = []
    entries = []
    old_keys = []
    losing: set[int] = set()
    for *columns, salt, replaces, writer, number in store.select(query, [old.id for old in changes]):
        old = Event._make(columns)
        if (old.id, old.kind) in new_forms:
            new = new_forms[old.id, old.kind]
            digest = salted_digest(old, salt or b"")
            former.append((digest, replaces or b"", writer or "", number or 0))
            entries.append((new, digest))
            old_keys += (rows := event_keys.rows_of(old))
            losing |= {row[0] for row in rows} - {row[0] for row in (event_keys.rows_of(new) if new else ())}
    delete(store, changes)
    event_keys.delete(store, old_keys)
    store.insert("former_events", former)
    _insert(store, add_commit, entries, set() if is_pruning else busy_entities.unlist(store, losing))


def delete(store: Store, events: Collection[Event]) -> None:
    """Deletes events without a trace, so it is only for events that are about to be written again."""
    for kind in {event.kind for event in events}:
        ids = [event.id for event in events if event.kind == kind]
        store.select("DELETE FROM events WHERE kind = ? AND id", ids, kind)


def by_id(store: Store, ids: Collection[str]) -> list[Event]:
    return list(map(Event._make, store.select(f"{_SELECT_EVENTS} WHERE id", ids)))


def of_entity(store: Store, column: str, name: str, most: int | None = None, kind: str = "") -> list[Event]:
    """The events that are found under this subject or id, or under its pseudonym."""
    limit = "" if most is None else f"LIMIT {most}"
    of_kind = "AND event_keys.kind = ?" if kind else ""
    parameters = [event_keys.entity_of(column, id_code(name)), *filter(None, [kind])]
    query = (
        f"SELECT {EVENT_COLUMNS} FROM event_keys CROSS JOIN events "
        f"WHERE entity = ? AND events.id = event_keys.id AND events.kind = event_keys.kind {of_kind} {limit}"
    )
    return list(map(Event._make, store.execute(query, parameters)))


def of_kinds(store: Store, kinds: tuple[str, str]) -> Iterator[Event]:
    """It reads through all the events."""
    return map(Event._make, store.stream(f"{_SELECT_EVENTS} WHERE kind IN (?, ?)", kinds))


def in_pages(store: Store, size: int) -> Iterator[list[Event]]:
    query = f"{_SELECT_EVENTS} WHERE (id, kind) > (?, ?) ORDER BY id, kind LIMIT {size}"
    last = ("", "")
    while events := list(map(Event._make, store.execute(query, last))):
        yield events
        last = (events[-1].id, events[-1].kind)


def released_ids(store: Store) -> Iterator[str]:
    return (row[0] for row in store.stream(f"SELECT id FROM events WHERE state = '{RELEASED}'"))


def _insert(
    store: Store, add_commit: AddCommit, entries: Sequence[tuple[Event | None, bytes]], unlisted: Collection[int] = ()
) -> None:
    """Each entry is an event, or None for an erasure, and the digest of the event that it replaces."""
    if not entries:
        return
    rows = []
    keys: list[event_keys.KeyRow] = []
    digests = []
    sampled = set(unlisted)
    for (event, replaces), salt in zip(entries, new_salts(len(entries)), strict=True):
        digests.append((salted_digest(event, salt) if event else b"", replaces))
        if event:
            rows.append((*event, salt, replaces))
            keys += (own := event_keys.rows_of(event, bool(replaces)))
            if salt[0] < _SAMPLED_OF_256:
                sampled.update(key[0] for key in own)
    commit_key = add_commit(digests)
    keys.sort()  # so that neighbours in the index are written together
    revisions = busy_entities.advance(store, [key[0] for key in keys], commit_key)
    store.insert("events", [(*row, *commit_key) for row in rows])
    store.insert("event_keys", [(*key, revisions.get(key[0])) for key in keys])
    busy_entities.list_if_busy(store, sampled - revisions.keys(), commit_key)
    store.insert("former_events", [(digest, replaces, *commit_key) for digest, replaces in digests if not digest])

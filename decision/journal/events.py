"""The events in the journal, which make up the subjects' histories.

An event can change, as when a reserved call is confirmed. The digest of its old form then moves to `former_events`, so
that the commit which added it still matches its hash.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain

from decision.journal import busy_subjects
from decision.journal.records import RELEASED, AddCommit, Event, new_salts, pseudonyms, salted_digest
from decision.journal.store import Store, select_by_keys

EVENT_COLUMNS = ", ".join(f"events.{name}" for name in Event._fields)
_SELECT_EVENTS = f"SELECT {EVENT_COLUMNS} FROM events"
_SAMPLED_OF_256 = 4  # counting a subject's events takes a query, so it is done for a random few of the new ones


def add(store: Store, add_commit: AddCommit, events: Sequence[Event]) -> None:
    _insert(store, add_commit, [(event, b"") for event in events])


def replace(store: Store, add_commit: AddCommit, changes: Mapping[Event, Event | None]) -> None:
    new_forms = {(old.id, old.kind): new for old, new in changes.items()}
    query = f"SELECT {EVENT_COLUMNS}, salt, replaces, writer, commit_number FROM events WHERE id"
    former = []
    entries = []
    for *columns, salt, replaces, writer, number in select_by_keys(store, query, [old.id for old in changes]):
        old = Event._make(columns)
        if (old.id, old.kind) in new_forms:
            digest = salted_digest(old, salt or b"")
            former.append((digest, replaces or b"", writer or "", number or 0))
            entries.append((new_forms[old.id, old.kind], digest))
    delete(store, changes)
    store.insert("former_events", former)
    losing = {old.subject_id for old, new in changes.items() if new is None or new.subject_id != old.subject_id}
    _insert(store, add_commit, entries, busy_subjects.unlist(store, losing))


def delete(store: Store, events: Collection[Event]) -> None:
    """Deletes events without a trace, so it is only for events that are about to be written again."""
    for kind in {event.kind for event in events}:
        ids = [event.id for event in events if event.kind == kind]
        select_by_keys(store, "DELETE FROM events WHERE kind = ? AND id", ids, kind)


def by_id(store: Store, ids: Sequence[str]) -> list[Event]:
    return list(map(Event._make, select_by_keys(store, f"{_SELECT_EVENTS} WHERE id", ids)))


def of_subject(store: Store, subject: str) -> list[Event]:
    return list(map(Event._make, select_by_keys(store, f"{_SELECT_EVENTS} WHERE subject_id", [subject])))


def in_pages(store: Store, size: int) -> Iterator[list[Event]]:
    query = f"{_SELECT_EVENTS} WHERE (id, kind) > (?, ?) ORDER BY id, kind LIMIT {size}"
    last = ("", "")
    while events := list(map(Event._make, store.execute(query, last))):
        yield events
        last = (events[-1].id, events[-1].kind)


def released_ids(store: Store) -> Iterator[str]:
    return (row[0] for row in store.stream(f"SELECT id FROM events WHERE state = '{RELEASED}'"))


def unreleased(store: Store, subjects: Sequence[str], since: Mapping[str, int]) -> dict[str, list[Event]]:
    query = (
        f"WITH wanted (kind, since) AS (VALUES {', '.join(['(?, ?)'] * len(since))}) "
        f"SELECT {EVENT_COLUMNS} FROM wanted CROSS JOIN events "
        f"WHERE events.kind = wanted.kind AND time > since AND state != '{RELEASED}' AND subject_id"
    )
    found: dict[str, list[Event]] = defaultdict(list)
    for row in select_by_keys(store, query, subjects, *chain.from_iterable(since.items())):
        found[row[0]].append(Event._make(row))
    return found


def changed_after(store: Store, subject: str, revision: int) -> list[Event]:
    rows = store.execute(f"{_SELECT_EVENTS} WHERE subject_id = ? AND revision > ?", [subject, revision])
    return list(map(Event._make, rows))


def stored_pseudonyms(store: Store, subjects: Sequence[str]) -> dict[str, str]:
    if not store.execute("SELECT 1 FROM events WHERE subject_id >= ' ' AND subject_id < '!' LIMIT 1"):
        return {}
    names = {name: subject for subject in subjects for name in pseudonyms(subject)}
    stored = select_by_keys(store, "SELECT DISTINCT subject_id FROM events WHERE subject_id", names)
    return {name: names[name] for (name,) in stored}


def _insert(
    store: Store, add_commit: AddCommit, entries: Sequence[tuple[Event | None, bytes]], unlisted: Collection[str] = ()
) -> None:
    """Each entry is an event, or None for an erasure, and the digest of the event that it replaces."""
    if not entries:
        return
    rows = []
    digests = []
    sampled = set(unlisted)
    for (event, replaces), salt in zip(entries, new_salts(len(entries)), strict=True):
        digests.append((salted_digest(event, salt) if event else b"", replaces))
        if event:
            rows.append((*event, salt, replaces))
            if salt[0] < _SAMPLED_OF_256:
                sampled.add(event.subject_id)
    commit_key = add_commit(digests)
    revisions = busy_subjects.advance(store, [event.subject_id for event, _ in entries if event], commit_key)
    store.insert("events", [(*row, *commit_key, revisions.get(row[0])) for row in rows])
    busy_subjects.list_if_busy(store, sampled - revisions.keys(), commit_key)
    store.insert("former_events", [(digest, replaces, *commit_key) for digest, replaces in digests if not digest])

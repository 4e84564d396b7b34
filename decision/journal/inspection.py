"""Reads the journal's rows as they are stored, for `decision verify`.

The rows may have been tampered with, so a column may hold a value of any type.
"""

import struct
from collections.abc import Iterator
from hashlib import sha256
from heapq import merge
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from decision.journal.history import event_keys
from decision.journal.history.events import EVENT_COLUMNS
from decision.journal.journal import Journal
from decision.journal.records import ENVELOPE, AuditEvent, Event, Outcome, salted_digest
from decision.journal.seals import Seal

# By table, the columns that a commit's hash covers. Of an event, the hash covers a salted digest.
HASHED_COLUMNS = {
    "decisions": (*ENVELOPE, "request_key", "previous_id"),
    "outcomes": ("decision_id", "number", "digest"),
    "acts": AuditEvent._fields,
    "seals": Seal._fields,
}
EVENT_TABLES = ("events", "former_events")


class StoredCommit(NamedTuple):
    """All the rows that name one commit. `rows["commits"]` holds its count of decisions and its hash, if it exists."""

    writer: str
    number: int
    rows: dict[str, list[Any]]  # by table


class PayloadRow(NamedTuple):
    """A decision's payload, and the columns that must agree with it."""

    id: Any
    digest: Any
    payload: Any
    erased_by: Any
    subject_id: Any
    account_id: Any
    previous_id: Any
    request_key: Any
    caller: Any
    run: Any
    policy: Any


class OutcomeRow(NamedTuple):
    outcome: Outcome
    salt: Any
    digest: Any
    erased_by: Any  # the erasure of its decision, if there was one


_Entry = tuple[tuple[str, int], str, Any]  # a commit's writer and number, a table, and the hashed part of a row


def last_commits(journal: Journal) -> dict[str, int]:
    """The number of each writer's latest commit."""
    return dict(journal.store.execute("SELECT writer, max(number) FROM commits GROUP BY writer"))


def commits(journal: Journal) -> Iterator[StoredCommit]:
    """Every commit that exists or that some row names, in the order of writer and number."""
    streams = [_entries(journal, "commits", "number", ("records", "chain"))]
    streams += [_entries(journal, table, "commit_number", columns) for table, columns in HASHED_COLUMNS.items()]
    streams.append(_event_entries(journal))
    for (writer, number), entries in groupby(merge(*streams, key=_commit_of), _commit_of):
        rows: dict[str, list[Any]] = {table: [] for table in ("commits", *HASHED_COLUMNS, *EVENT_TABLES)}
        for _, table, row in entries:
            rows[table].append(row)
        yield StoredCommit(writer, number, rows)


def payloads(journal: Journal) -> Iterator[PayloadRow]:
    policy = "(SELECT policy FROM versions WHERE versions.version = decisions.version)"
    query = f"SELECT {', '.join(PayloadRow._fields[:-1])}, {policy} FROM decisions"
    return map(PayloadRow._make, journal.store.stream(query))


def outcomes(journal: Journal) -> Iterator[OutcomeRow]:
    columns = ", ".join(f"outcomes.{name}" for name in (*Outcome._fields, "salt", "digest"))
    query = f"SELECT {columns}, erased_by FROM outcomes LEFT JOIN decisions ON decisions.id = decision_id"
    for *outcome, salt, digest, erased_by in journal.store.stream(query):
        yield OutcomeRow(Outcome._make(outcome), salt, digest, erased_by)


def unreplaced_former_events(journal: Journal) -> Iterator[bytes]:
    """The digests of the events that have left their table, although no change or erasure names them."""
    query = (
        "SELECT digest FROM former_events WHERE length(digest) > 0 "
        "EXCEPT SELECT replaces FROM events EXCEPT SELECT replaces FROM former_events"
    )
    return (digest for (digest,) in journal.store.stream(query))


def is_event_index_whole(journal: Journal) -> bool:
    """Whether `event_keys` holds exactly what the events give. One query reads both, so writers cannot come between."""
    blanks = "'', 0.0, '', '', '', 0, ''"
    query = (
        f"SELECT CAST(NULL AS BIGINT), replaces, {EVENT_COLUMNS} FROM events UNION ALL "
        f"SELECT entity, record, '', kind, time, id, {blanks} FROM event_keys"
    )
    balance = 0
    try:
        for entity, blob, *columns in journal.store.stream(query):
            event = Event._make(columns)
            if entity is None:
                balance += sum(map(_checksum, event_keys.rows_of(event, is_a_change=bool(blob))))
            else:
                balance -= _checksum((entity, event.kind, event.time, event.id, blob))
    except (AttributeError, KeyError, TypeError, ValueError, struct.error):
        return False
    return balance == 0


def _checksum(row: event_keys.KeyRow) -> int:
    return int.from_bytes(sha256(msgspec.msgpack.encode(row)).digest())


def mismatched_successors(journal: Journal) -> Iterator[str]:
    """The ids of the decisions whose entry in `successors` disagrees with the decisions that follow them."""
    listed = "SELECT previous_id, id FROM successors"
    made = "SELECT previous_id, min(id) FROM decisions WHERE previous_id IS NOT NULL GROUP BY previous_id"
    for first, second in ((listed, made), (made, listed)):
        for previous_id, _ in journal.store.stream(f"{first} EXCEPT {second}"):
            yield previous_id


def versions_and_layouts_used(journal: Journal) -> set[tuple[str, str]]:
    return set(journal.store.execute("SELECT DISTINCT version, layout FROM decisions"))


def layouts(journal: Journal) -> list[tuple[Any, Any, Any]]:
    """The key, the version and the JSON text of each layout."""
    return journal.store.execute("SELECT layout, version, content FROM layouts")


def files(journal: Journal) -> Iterator[tuple[Any, Any]]:
    """The digest and the text of each file. They are read one at a time, because a model's can be large."""
    for (digest,) in journal.store.execute("SELECT digest FROM files"):
        yield from journal.store.execute("SELECT digest, content FROM files WHERE digest = ?", [digest])


def _entries(journal: Journal, table: str, number_column: str, columns: tuple[str, ...]) -> Iterator[_Entry]:
    query = (
        f"SELECT coalesce(writer, ''), coalesce({number_column}, 0), {', '.join(columns)} FROM {table} ORDER BY 1, 2"
    )
    return ((_commit_key(row[0], row[1]), table, row[2:]) for row in journal.store.stream(query))


def _event_entries(journal: Journal) -> Iterator[_Entry]:
    """One query reads both tables, because an event that changes meanwhile moves from one to the other."""
    shared = "coalesce(writer, ''), coalesce(commit_number, 0), replaces"
    query = (
        f"SELECT {shared}, NULL, salt, {EVENT_COLUMNS} FROM events UNION ALL "
        f"SELECT {shared}, digest, NULL{', NULL' * len(Event._fields)} FROM former_events ORDER BY 1, 2"
    )
    for writer, number, replaces, digest, salt, *event in journal.store.stream(query):
        table = "events" if digest is None else "former_events"
        if digest is None:
            digest = salted_digest(event, salt if type(salt) is bytes else b"")
        yield _commit_key(writer, number), table, (digest, replaces)


def _commit_key(writer: object, number: object) -> tuple[str, int]:
    return str(writer), number if type(number) is int else 0


def _commit_of(entry: _Entry) -> tuple[str, int]:
    return entry[0]

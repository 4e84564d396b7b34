"""What can be stored in the journal and asked of it."""

import hashlib
import json
import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from decision.engine.compile.layout import Layout
from decision.errors import JournalError
from decision.extras import need
from decision.journal.records import (
    ENVELOPE,
    RELEASED,
    AuditEvent,
    Event,
    Outcome,
    StoredDecision,
    new_ids,
    new_salts,
    next_link,
    pseudonyms,
    salted_digest,
)
from decision.journal.sqlite import SQLite
from decision.journal.store import Store, migrate
from decision.journal.upgrades import finish_migration
from decision.policy.text.bundle import Bundle
from decision.times import now

_LAYOUTS_KEPT = 1024
_ALL = f"SELECT {', '.join(StoredDecision._fields)} FROM decisions"
_RECORDS = f"{_ALL} WHERE payload IS NOT NULL"
_OUTCOMES = f"SELECT {', '.join(Outcome._fields)} FROM outcomes"
EVENT_COLUMNS = ", ".join(f"events.{name}" for name in Event._fields)
_OF_POLICY = "version IN (SELECT version FROM versions WHERE policy = ?)"
HEARTBEAT_SECONDS = 5
Address = str | PathLike[str]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def is_url(address: Address) -> bool:
    return isinstance(address, str) and "://" in address


def _open(address: Address, create: bool) -> Store:
    # A mistyped URL or libpq's other form would otherwise make a file of that name, password and all.
    if not is_url(address) and not re.search(r"^$|^postgres(ql)?:|(^|\s)(host|dbname|user)\s*=", str(address)):
        return SQLite(Path(address), create)
    if not str(address).startswith(("postgresql://", "postgres://")):
        raise JournalError("a store is the path of a SQLite file, or a URL that starts with postgresql://")
    need("psycopg", "postgres")
    from decision.journal.postgres import Postgres

    return Postgres(str(address))


class Journal:
    """For one thread at a time."""

    _writer: str
    _commits: int
    _chain: bytes

    def __init__(self, address: Address, create: bool = True) -> None:
        """A SQLite file or a PostgreSQL URL. An older schema is migrated."""
        self.store = _open(address, create)
        self.name, self.close = self.store.name, self.store.close
        self.layout = lru_cache(_LAYOUTS_KEPT)(self._read_layout)
        self._layout_keys: dict[Layout, str] = {}
        self._start_chain()
        try:
            migrate(self.store, create, partial(finish_migration, self))
        except JournalError:
            self.close()
            raise

    @contextmanager
    def transaction(self, locks: Collection[str] = ()) -> Iterator[None]:
        """Locks these subjects or decisions, and commits at its end. Inside another, it is part of that one."""
        before = self._writer, self._commits
        try:
            with self.store.transaction(locks):
                yield
        except BaseException:
            self._layout_keys.clear()  # a layout that was stored within it is gone again
            if (self._writer, self._commits) != before:
                self._start_chain()  # a commit that reports failure may still have reached the disk
            raise

    def add_version(self, version: str, policy: str, bundle: Bundle) -> None:
        digests = {name: _digest(text) for name, text in bundle.files.items()}
        manifest = json.dumps({"files": digests, "parameters": dict(bundle.parameters)})
        with self.transaction():
            for digest, name in sorted(zip(digests.values(), digests, strict=True)):  # in order, against deadlock
                self._ensure("files", digest, bundle.files[name])
            self._ensure("versions", version, policy, now(), manifest)

    def bundle(self, version: str) -> Bundle:
        [(policy, text)] = self.store.execute("SELECT policy, manifest FROM versions WHERE version = ?", [version])
        manifest = json.loads(text)
        contents = dict(self.select("SELECT digest, content FROM files WHERE digest", list(manifest["files"].values())))
        files = {name: contents[digest] for name, digest in manifest["files"].items()}
        return Bundle(f"{policy}@{version}", files, parameters=manifest["parameters"])

    def file(self, version: str, name: str) -> tuple[str, str]:
        """Its digest and its text."""
        text = self.bundle(version).files[name]
        return _digest(text), text

    def size(self) -> int:
        """The number of decisions, of all policies."""
        return int(self.store.execute("SELECT coalesce(sum(records), 0) FROM commits")[0][0])

    def subjects_of(self, policy: str) -> Iterator[tuple[str | None, str | None, int, str]]:
        return self.store.stream(
            f"SELECT subject_id, account_id, as_of, id FROM decisions WHERE payload IS NOT NULL AND {_OF_POLICY}",
            [policy],
        )

    def outcome_values(self) -> Iterator[tuple[str, int, str, float | None, int]]:
        return self.store.stream(
            "SELECT decision_id, number, name, value, observed_at FROM outcomes WHERE salt IS NOT NULL"
        )

    def released(self) -> Iterator[str]:
        """The ids of decisions whose contact was not made."""
        return (row[0] for row in self.store.stream(f"SELECT id FROM events WHERE state = '{RELEASED}'"))

    def versions(self) -> list[tuple[str, str]]:
        """Each policy's name and version, oldest first."""
        return self.store.execute("SELECT policy, version FROM versions ORDER BY time")

    def layout_key(self, layout: Layout) -> str:
        """Stores the layout if it is new."""
        if layout not in self._layout_keys:
            content = msgspec.json.encode(layout).decode()
            key = _digest(content)[:16]
            self._ensure("layouts", key, layout.version, content)
            if len(self._layout_keys) >= _LAYOUTS_KEPT:
                self._layout_keys.clear()
            self._layout_keys[layout] = key
        return self._layout_keys[layout]

    def layouts(self) -> dict[str, Layout]:
        return {key: self.layout(key) for (key,) in self.store.execute("SELECT layout FROM layouts")}

    def _read_layout(self, key: str) -> Layout:
        [(content,)] = self.store.execute("SELECT content FROM layouts WHERE layout = ?", [key])
        return msgspec.json.decode(content, type=Layout)

    def add_decisions(self, decisions: Sequence[tuple[Any, ...]], events: Sequence[Event]) -> None:
        """Within a transaction, adds rows with the fields of `StoredDecision`, and the events that they bring.

        Raises DuplicateError if a request key is taken, or if a decision would get a second successor.
        """
        if not decisions:
            return
        width = len(ENVELOPE)
        envelopes = [each[:width] for each in decisions]
        link = self._link(envelopes, len(decisions))
        rows = [(*envelope, *link, *each[width:], None) for envelope, each in zip(envelopes, decisions, strict=True)]
        self.store.insert("decisions", rows)
        self.store.insert("successors", [(each[-1], each[0]) for each in decisions if each[-1]])
        self.add_events(events)

    def by_id(self, ids: Sequence[str]) -> dict[str, StoredDecision]:
        return {record.id: record for record in map(StoredDecision._make, self.select(f"{_RECORDS} AND id", ids))}

    def by_request(self, keys: Sequence[bytes | None]) -> dict[bytes | None, StoredDecision]:
        """An erased record too, whose payload is None."""
        keys = list(filter(None, keys))
        return {
            record.request_key: record
            for record in map(StoredDecision._make, self.select(f"{_ALL} WHERE request_key", keys))
        }

    def decisions_of(self, policy: str) -> Iterator[StoredDecision]:
        return map(StoredDecision._make, self.store.stream(f"{_RECORDS} AND {_OF_POLICY}", [policy]))

    def versions_of(self, ids: Sequence[str]) -> dict[str, str]:
        return dict(self.select("SELECT id, version FROM decisions WHERE payload IS NOT NULL AND id", ids))

    def successors(self, ids: Sequence[str]) -> dict[str, str]:
        """The id of the follow-up or override of each of these decisions that has one."""
        return dict(self.select("SELECT previous_id, id FROM successors WHERE previous_id", ids))

    def following(self, ids: Sequence[str]) -> list[StoredDecision]:
        """The follow-ups and overrides of these decisions. A journal from schema 2 may hold several of one."""
        return list(map(StoredDecision._make, self.select(f"{_RECORDS} AND previous_id", ids)))

    def of_subject(self, subject: str, since: int) -> list[StoredDecision]:
        return list(
            map(
                StoredDecision._make,
                self.store.execute(f"{_RECORDS} AND subject_id = ? AND time >= ?", [subject, since]),
            )
        )

    def policies_of(self, ids: Sequence[str]) -> dict[str, str]:
        return dict(self.select("SELECT id, policy FROM decisions JOIN versions USING (version) WHERE id", ids))

    def search(
        self, ids: tuple[str, str], subject: str, options: Iterable[tuple[str, str]] | None, last_only: bool, count: int
    ) -> list[str]:
        """The first ids between these two: of the subject, or else with one of these layouts and options, or else all.

        With `last_only`, those that no other decision follows. Each search reads an index in its order.
        """
        unfollowed = (
            " AND NOT EXISTS (SELECT 1 FROM decisions AS later WHERE later.previous_id = decisions.id)" * last_only
        )
        query = f"SELECT id FROM decisions WHERE payload IS NOT NULL{unfollowed} AND "
        if subject:
            rows = self.store.execute(query + "subject_id = ?", [subject])
            return sorted(each for (each,) in rows if ids[0] < each < ids[1])[:count]
        query += "" if options is None else "layout = ? AND option = ? AND "
        query, found = f"{query}id > ? AND id < ? ORDER BY id LIMIT {count}", list[str]()
        for pair in [()] if options is None else options:
            before = found[-1] if len(found) == count else ids[1]
            found = sorted(found + [each for (each,) in self.store.execute(query, [*pair, ids[0], before])])[:count]
        return found

    def add_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        """Within a transaction that has read the outcomes so far."""
        if outcomes:
            rows = [
                (*each, salt, salted_digest(each, salt))
                for each, salt in zip(outcomes, new_salts(len(outcomes)), strict=True)
            ]
            link = self._link([(row[0], row[1], row[-1]) for row in rows])
            self.store.insert("outcomes", [(*row, *link) for row in rows])

    def add_audit_event(self, kind: str, who: str, **detail: object) -> str:
        time = now()
        act = AuditEvent(new_ids(1, time)[0], time, kind, who, json.dumps(detail))
        with self.transaction():
            self.store.insert("acts", [(*act, *self._link([act]))])
        return act.id

    def acts(self, *kinds: str) -> list[AuditEvent]:
        """Oldest first. With no kinds, all of them."""
        query = f"SELECT {', '.join(AuditEvent._fields)} FROM acts"
        return sorted(
            map(AuditEvent._make, self.select(f"{query} WHERE kind", kinds) if kinds else self.store.execute(query))
        )

    def outcomes(self, decision_ids: Sequence[str]) -> dict[str, list[Outcome]]:
        """All that was ever reported of each decision, in the order it arrived."""
        found = defaultdict(list)
        for row in sorted(self.select(f"{_OUTCOMES} WHERE salt IS NOT NULL AND decision_id", decision_ids)):
            found[row[0]].append(Outcome(*row))
        return found

    def add_events(self, events: Sequence[Event]) -> None:
        """One link of the chain, within a transaction."""
        self._link_events([(event, b"") for event in events])

    def replace_events(self, changes: Mapping[Event, Event | None]) -> None:
        """Changes each event, or with None erases it. The transaction must have locked their subjects."""
        new_forms = {(old.id, old.kind): new for old, new in changes.items()}
        query = f"SELECT {EVENT_COLUMNS}, salt, replaces, writer, commit_number FROM events WHERE id"
        former = []
        entries = []
        for *columns, salt, replaces, writer, number in self.select(query, [old.id for old in changes]):
            old = Event._make(columns)
            if (old.id, old.kind) in new_forms:
                digest = salted_digest(old, salt or b"")
                former.append((digest, replaces or b"", writer or "", number or 0))
                entries.append((new_forms[old.id, old.kind], digest))
        self.delete_events(changes)
        self.store.insert("former_events", former)
        self._link_events(entries)

    def delete_events(self, events: Collection[Event]) -> None:
        """Leaves no trace, so it is only for events that are being written anew."""
        for kind in {each.kind for each in events}:
            self.select("DELETE FROM events WHERE kind = ? AND id", [e.id for e in events if e.kind == kind], kind)

    def events_by_id(self, ids: Sequence[str]) -> list[Event]:
        return list(map(Event._make, self.select(f"SELECT {EVENT_COLUMNS} FROM events WHERE id", ids)))

    def events_of_subject(self, subject: str) -> list[Event]:
        return list(map(Event._make, self.select(f"SELECT {EVENT_COLUMNS} FROM events WHERE subject_id", [subject])))

    def events_in_pages(self, size: int) -> Iterator[list[Event]]:
        """All of them. Each page is a query of its own, so the caller may write between pages."""
        query = f"SELECT {EVENT_COLUMNS} FROM events WHERE (id, kind) > (?, ?) ORDER BY id, kind LIMIT {size}"
        last = ("", "")
        while events := list(map(Event._make, self.store.execute(query, last))):
            yield events
            last = (events[-1].id, events[-1].kind)

    def events(self, subjects: Sequence[str], since: Mapping[str, int]) -> dict[str, list[Event]]:
        """The events that count, by subject: those of each kind after its own time."""
        query = (
            f"WITH wanted (kind, since) AS (VALUES {', '.join(['(?, ?)'] * len(since))}) "
            f"SELECT {EVENT_COLUMNS} FROM wanted CROSS JOIN events "
            f"WHERE events.kind = wanted.kind AND time > since AND state != '{RELEASED}' AND subject_id"
        )
        erased = self._erased_among(subjects)
        found: dict[str, list[Event]] = defaultdict(list)
        for row in self.select(query, [*subjects, *erased], *chain.from_iterable(since.items())):
            found[erased.get(row[0], row[0])].append(Event._make(row))
        return found

    def _erased_among(self, subjects: Sequence[str]) -> dict[str, str]:
        """An erased subject's wish not to be called still counts, under a pseudonym. Gives the subject of each."""
        if not self.store.execute("SELECT 1 FROM events WHERE subject_id >= ' ' AND subject_id < '!' LIMIT 1"):
            return {}
        names = {name: subject for subject in subjects for name in pseudonyms(subject)}
        stored = self.select("SELECT DISTINCT subject_id FROM events WHERE subject_id", list(names))
        return {name: names[name] for (name,) in stored}

    def start_run(self, run: str, policy: str, source: str) -> tuple[str, str]:
        """The policy and the source that the run has: those given, unless it was started before."""
        self._ensure("runs", run, policy, source, now(), None)
        [found] = self.store.execute("SELECT policy, source FROM runs WHERE run = ?", [run])
        return found[0], found[1]

    def unfinished_run(self, policy: str, source: str) -> str | None:
        query = "SELECT run FROM runs WHERE policy = ? AND source = ? AND finished IS NULL ORDER BY time DESC"
        return next((str(run) for (run,) in self.store.execute(query, [policy, source])), None)

    def finish_run(self, run: str) -> None:
        self.store.execute("UPDATE runs SET finished = ? WHERE run = ? AND finished IS NULL", [now(), run])

    def write_heartbeat(self) -> None:
        """Shows that a server can commit. Batches that see a recent heartbeat use small commits."""
        self.store.execute(
            "INSERT INTO pulse VALUES (1, ?) ON CONFLICT (id) DO UPDATE SET time = excluded.time", [now()]
        )

    def has_recent_heartbeat(self) -> bool:
        return bool(self.store.execute("SELECT 1 FROM pulse WHERE time > ?", [now() - 3_000_000 * HEARTBEAT_SECONDS]))

    def _link(self, entries: Sequence[Sequence[Any]], decisions: int = 0) -> tuple[str, int]:
        """Adds a commit to this writer's chain, within a transaction, and returns its key."""
        self._commits, self._chain = self._commits + 1, next_link(self._chain, entries)
        self.store.insert("commits", [(self._writer, self._commits, decisions, self._chain)])
        return self._writer, self._commits

    def _link_events(self, entries: Sequence[tuple[Event | None, bytes]]) -> None:
        """Each entry is an event, or None for an erasure, and the digest of the event that it replaces."""
        if not entries:
            return
        rows = []
        pairs = []
        for (event, replaces), salt in zip(entries, new_salts(len(entries)), strict=True):
            pairs.append((salted_digest(event, salt) if event else b"", replaces))
            if event:
                rows.append((*event, salt, replaces))
        link = self._link(pairs)
        self.store.insert("events", [(*row, *link) for row in rows])
        self.store.insert("former_events", [(*pair, *link) for pair in pairs if not pair[0]])

    def _start_chain(self) -> None:
        self._writer, self._commits, self._chain = secrets.token_hex(8), 0, b""

    def _ensure(self, table: str, *row: Any) -> None:
        self.store.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))}) ON CONFLICT DO NOTHING", row)

    def select(self, query: str, keys: Sequence[Any], *parameters: Any) -> list[Any]:
        return self.store.select(query, list(dict.fromkeys(keys)), *parameters)

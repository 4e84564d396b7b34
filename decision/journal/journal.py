"""What can be stored in the journal and asked of it."""

import hashlib
import json
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from decision.errors import JournalError
from decision.extras import need
from decision.journal.records import RELEASED, Envelope, Event, Outcome, Record
from decision.journal.sqlite import SQLite
from decision.journal.store import Store, migrate
from decision.policy.bundle import Bundle
from decision.times import now

_ENVELOPE_WIDTH = len(Envelope._fields)
_RECORD_COLUMNS = ", ".join([*Envelope._fields, *Record._fields[1:]])
_OF_POLICY = "version IN (SELECT version FROM versions WHERE policy = ?)"
PULSE_SECONDS = 5
Address = str | PathLike[str]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _record(row: Sequence[Any]) -> Record:
    return Record(Envelope(*row[:_ENVELOPE_WIDTH]), *row[_ENVELOPE_WIDTH:])


def is_url(address: Address) -> bool:
    return isinstance(address, str) and "://" in address


def _open(address: Address, create: bool) -> Store:
    if not is_url(address):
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
        self._store = _open(address, create)
        self.name, self.close = self._store.name, self._store.close
        try:
            migrate(self._store, create)
        except JournalError:
            self.close()
            raise
        self._start_chain()

    @contextmanager
    def transaction(self, locks: Collection[str] = ()) -> Iterator[None]:
        """Locks these subjects or decisions, and commits at its end. Inside another, it is part of that one."""
        before = self._writer, self._commits
        try:
            with self._store.transaction(locks):
                yield
        except BaseException:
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
        [(policy, text)] = self._store.execute("SELECT policy, manifest FROM versions WHERE version = ?", [version])
        manifest = json.loads(text)
        contents = dict(
            self._select("SELECT digest, content FROM files WHERE digest", list(manifest["files"].values()))
        )
        files = {name: contents[digest] for name, digest in manifest["files"].items()}
        return Bundle(f"{policy}@{version}", files, parameters=manifest["parameters"])

    def file(self, version: str, name: str) -> tuple[str, str]:
        """Its digest and its text."""
        text = self.bundle(version).files[name]
        return _digest(text), text

    def size(self) -> int:
        """The number of decisions, of all policies."""
        return int(self._store.execute("SELECT coalesce(sum(records), 0) FROM commits")[0][0])

    def subjects_of(self, policy: str) -> Iterator[tuple[str | None, str | None, int, str]]:
        return self._store.stream(
            f"SELECT subject_id, account_id, as_of, id FROM decisions WHERE {_OF_POLICY}", [policy]
        )

    def outcome_values(self) -> Iterator[tuple[str, int, str, float | None, int]]:
        return self._store.stream("SELECT decision_id, number, name, value, observed_at FROM outcomes")

    def released(self) -> Iterator[str]:
        """The ids of decisions whose contact was not made."""
        return (row[0] for row in self._store.stream(f"SELECT id FROM events WHERE state = '{RELEASED}'"))

    def versions(self) -> list[tuple[str, str]]:
        """Each policy's name and version, oldest first."""
        return self._store.execute("SELECT policy, version FROM versions ORDER BY time")

    def add_layout(self, version: str, content: str) -> str:
        key = _digest(content)[:16]
        self._ensure("layouts", key, version, content)
        return key

    def layout(self, key: str) -> str:
        [(content,)] = self._store.execute("SELECT content FROM layouts WHERE layout = ?", [key])
        return str(content)

    def add_decisions(self, records: Sequence[Record]) -> None:
        """One link of the chain, within a transaction. Raises DuplicateError if a request key is taken."""
        number = self._commits + 1
        link = hashlib.sha256(self._chain + msgspec.msgpack.encode(sorted(each.envelope for each in records))).digest()
        self._store.insert("commits", [(self._writer, number, len(records), link)])
        self._store.insert("decisions", [(*each.envelope, self._writer, number, *each[1:]) for each in records])
        self._commits, self._chain = number, link

    def by_id(self, ids: Sequence[str]) -> dict[str, Record]:
        records = map(_record, self._select(f"SELECT {_RECORD_COLUMNS} FROM decisions WHERE id", ids))
        return {record.envelope.id: record for record in records}

    def by_request(self, keys: Sequence[bytes]) -> dict[bytes | None, Record]:
        records = map(_record, self._select(f"SELECT {_RECORD_COLUMNS} FROM decisions WHERE request_key", keys))
        return {record.request_key: record for record in records}

    def decisions_of(self, policy: str) -> Iterator[Record]:
        return map(
            _record,
            self._store.stream(f"SELECT {_RECORD_COLUMNS} FROM decisions WHERE {_OF_POLICY}", [policy]),
        )

    def add_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        """Within a transaction that has read the outcomes so far."""
        self._store.insert("outcomes", outcomes)

    def outcomes(self, decision_ids: Sequence[str]) -> dict[str, list[Outcome]]:
        """All that was ever reported of each decision, in the order it arrived."""
        found = defaultdict(list)
        for row in sorted(self._select("SELECT * FROM outcomes WHERE decision_id", decision_ids)):
            found[row[0]].append(Outcome(*row))
        return found

    def add_events(self, events: Sequence[Event]) -> None:
        self._store.insert("events", events)

    def update_event(self, event: Event) -> None:
        self._store.execute(
            "UPDATE events SET time = ?, state = ? WHERE id = ? AND kind = ?",
            [event.time, event.state, event.id, event.kind],
        )

    def events_by_id(self, ids: Sequence[str]) -> list[Event]:
        return list(map(Event._make, self._select("SELECT * FROM events WHERE id", ids)))

    def events(self, subjects: Sequence[str], since: Mapping[str, int]) -> dict[str, list[Event]]:
        """The events that count, by subject: those of each kind after its own time."""
        query = (
            f"WITH wanted (kind, since) AS (VALUES {', '.join(['(?, ?)'] * len(since))}) SELECT events.* FROM wanted "
            f"CROSS JOIN events WHERE events.kind = wanted.kind AND time > since AND state != '{RELEASED}' AND subject_id"
        )
        found: dict[str, list[Event]] = defaultdict(list)
        for row in self._select(query, subjects, *chain.from_iterable(since.items())):
            found[row[0]].append(Event._make(row))
        return found

    def start_run(self, run: str, policy: str, source: str) -> tuple[str, str]:
        """The policy and the source that the run has: those given, unless it was started before."""
        self._ensure("runs", run, policy, source, now(), None)
        [found] = self._store.execute("SELECT policy, source FROM runs WHERE run = ?", [run])
        return found[0], found[1]

    def unfinished_run(self, policy: str, source: str) -> str | None:
        query = "SELECT run FROM runs WHERE policy = ? AND source = ? AND finished IS NULL ORDER BY time DESC"
        return next((str(run) for (run,) in self._store.execute(query, [policy, source])), None)

    def finish_run(self, run: str) -> None:
        self._store.execute("UPDATE runs SET finished = ? WHERE run = ? AND finished IS NULL", [now(), run])

    def beat(self) -> None:
        """A server's proof that it can commit, and its notice to batches."""
        self._store.execute(
            "INSERT INTO pulse VALUES (1, ?) ON CONFLICT (id) DO UPDATE SET time = excluded.time", [now()]
        )

    def is_served(self) -> bool:
        return bool(self._store.execute("SELECT 1 FROM pulse WHERE time > ?", [now() - 3_000_000 * PULSE_SECONDS]))

    def _start_chain(self) -> None:
        self._writer, self._commits, self._chain = secrets.token_hex(8), 0, b""

    def _ensure(self, table: str, *row: Any) -> None:
        self._store.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))}) ON CONFLICT DO NOTHING", row)

    def _select(self, query: str, keys: Sequence[Any], *parameters: Any) -> list[Any]:
        return self._store.select(query, list(dict.fromkeys(keys)), *parameters)

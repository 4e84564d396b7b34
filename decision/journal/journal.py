"""The journal as other packages use it.

This file holds the transactions, the hash chain, the decisions and the batch runs. The SQL for policy versions, outcomes
and events is in the modules of those names.
"""

import json
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from decision.engine.compile.layout import Layout
from decision.errors import JournalError
from decision.extras import need
from decision.journal import outcomes, seals, versions
from decision.journal.history import busy_entities, events, outcome_events
from decision.journal.history.outcome_events import CaseStart
from decision.journal.records import (
    ENVELOPE,
    AuditEvent,
    Event,
    Outcome,
    StoredDecision,
    lasting_links,
    new_ids,
    next_link,
)
from decision.journal.store import DuplicateError, Store, insert_if_new, migrate
from decision.journal.stores.sqlite import SQLite
from decision.journal.upgrades import finish_migration
from decision.policy.history.kinds import SUBJECT, id_column, list_kinds
from decision.policy.text.bundle import Bundle
from decision.times import now

_LAYOUTS_KEPT = 1024
_CALLER = ENVELOPE.index("caller")
_ALL = f"SELECT {', '.join(StoredDecision._fields)} FROM decisions"
_RECORDS = f"{_ALL} WHERE payload IS NOT NULL"
_OF_POLICY = "version IN (SELECT version FROM versions WHERE policy = ?)"
# A mistyped URL or libpq's other form would otherwise create a file whose name holds the password.
_NOT_A_PATH = re.compile(
    r"^$|^postgres(ql)?[:+]|^[^/:]+:[^\\].*@|(^|\s)(host|hostaddr|dbname|user|service)\s*=|password\s*=", re.IGNORECASE
)
HEARTBEAT_SECONDS = 5
_Result = TypeVar("_Result")
Address = str | PathLike[str]


def is_url(address: Address) -> bool:
    return isinstance(address, str) and "://" in address


def _open(address: Address, create: bool) -> Store:
    if not is_url(address) and not _NOT_A_PATH.search(str(address)):
        return SQLite(Path(address), create)
    if not str(address).startswith(("postgresql://", "postgres://")):
        raise JournalError("a store is the path of a SQLite file, or a URL that starts with postgresql://")
    need("psycopg", "postgres")
    from decision.journal.stores.postgres import Postgres

    return Postgres(str(address), needs_primary=create)


class Journal:
    """One connection to the journal, which writes a hash chain of its own. One thread at a time may use it."""

    _writer: str
    _commits: int
    _chain: bytes

    def __init__(self, address: Address, create: bool = True, patience: float | None = None) -> None:
        """Opens a SQLite file or a PostgreSQL URL, and migrates the schema if it is an older one.

        `patience` is that of each transaction that is given none of its own.
        """
        self._patience = patience
        self.store = _open(address, create)
        self.name = self.store.name
        self.close = self.store.close
        self.layout = lru_cache(_LAYOUTS_KEPT)(partial(versions.read_layout, self.store))
        self._layout_keys: dict[Layout, str] = {}
        self._listed_callers: set[str] = set()
        self._start_chain()
        try:
            migrate(self.store, create, partial(finish_migration, self.store, self._link))
        except JournalError:
            self.close()
            raise

    @contextmanager
    def transaction(self, locks: Collection[str] = (), patience: float | None = None) -> Iterator[None]:
        """Locks these subjects or decisions, and commits at the end. A nested transaction joins the outer one.

        With a `patience` in seconds, PostgreSQL waits no longer for a lock, and LockedError names those that are held.
        """
        before = self._writer, self._commits
        try:
            with self.store.transaction(locks, self._patience if patience is None else patience):
                yield
        except BaseException:
            self._layout_keys.clear()  # a layout that was stored within it is gone again
            self._listed_callers.clear()
            if (self._writer, self._commits) != before:
                self._start_chain()  # a commit that reports failure may still have reached the disk
            raise

    def retry_on_duplicate(self, work: Callable[[], _Result], items: int) -> _Result:
        """Runs `work` again whenever another writer stored one of its items first. It then finds that item as a repeat."""
        for _ in range(items + 1):
            with suppress(DuplicateError):
                return work()
        return work()

    def lock(self, names: Collection[str]) -> None:
        """Locks more subjects or decisions for the transaction that is under way."""
        self.store.lock(names)

    def schema_version(self) -> int:
        return self.store.schema_version()

    def back_up(self, path: Path) -> None:
        """Copies a SQLite journal to a new file, even while it is in use."""
        self.store.copy_to(path)

    def add_version(self, version: str, policy: str, bundle: Bundle) -> None:
        with self.transaction():
            versions.add_version(self.store, self._link, version, policy, bundle)

    def bundle(self, version: str) -> Bundle:
        return versions.read_bundle(self.store, version)

    def file(self, version: str, name: str) -> tuple[str, str]:
        """The digest and the text of one file of a version."""
        text = self.bundle(version).files[name]
        return versions.text_digest(text), text

    def size(self) -> int:
        """The number of decisions, of all policies."""
        return int(self.store.execute("SELECT coalesce(sum(records), 0) FROM commits")[0][0])

    def subjects_of(self, policy: str) -> Iterator[tuple[str | None, str | None, int, str, str | None]]:
        columns = "subject_id, account_id, as_of, id, previous_id"
        return self.store.stream(
            f"SELECT {columns} FROM decisions WHERE payload IS NOT NULL AND {_OF_POLICY}", [policy]
        )

    def outcome_values(self) -> Iterator[tuple[str, int, str, float | None, int]]:
        """The decision id, number, name, value and time of observation of every outcome that is not erased."""
        return outcomes.stream_values(self.store)

    def released(self) -> Iterator[str]:
        """The ids of the decisions whose contact was not made."""
        return events.released_ids(self.store)

    def versions(self) -> list[tuple[str, str]]:
        """The policy name and the version of each stored version, oldest first."""
        return versions.list_versions(self.store)

    def layout_key(self, layout: Layout) -> str:
        """Returns the layout's key, and stores the layout if it is new."""
        if layout not in self._layout_keys:
            if len(self._layout_keys) >= _LAYOUTS_KEPT:
                self._layout_keys.clear()
            self._layout_keys[layout] = versions.add_layout(self.store, layout)
        return self._layout_keys[layout]

    def layouts(self) -> dict[str, Layout]:
        return {key: self.layout(key) for key in versions.layout_keys(self.store)}

    def add_decisions(self, decisions: Sequence[tuple[Any, ...]], events: Sequence[Event]) -> None:
        """Within a transaction, adds rows with the fields of `StoredDecision`, and the events that they bring.

        Raises DuplicateError if a request key is taken, or if a decision would get a second successor.
        """
        if not decisions:
            return
        width = len(ENVELOPE)
        entries = [each[:width] + lasting_links(each[width], each[-1]) for each in decisions]
        link = self._link(entries, len(decisions))
        rows = [(*each[:width], *link, *each[width:], None) for each in decisions]
        self.store.insert("decisions", rows)
        self.store.insert("successors", [(each[-1], each[0]) for each in decisions if each[-1]])
        for caller in sorted({each[_CALLER] for each in decisions} - self._listed_callers):
            insert_if_new(self.store, "callers", caller)
            self._listed_callers.add(caller)
        if events:
            self.add_events(events)

    def callers(self) -> list[str]:
        """All who have had a decision logged. The empty name is that of batches, and of a server without tokens."""
        return [caller for (caller,) in self.store.execute("SELECT caller FROM callers")]

    def by_id(self, ids: Sequence[str]) -> dict[str, StoredDecision]:
        return {record.id: record for record in map(StoredDecision._make, self.store.select(f"{_RECORDS} AND id", ids))}

    def by_request(self, keys: Sequence[bytes | None]) -> dict[bytes | None, StoredDecision]:
        """An erased record too, whose payload is None."""
        keys = list(filter(None, keys))
        return {
            record.request_key: record
            for record in map(StoredDecision._make, self.store.select(f"{_ALL} WHERE request_key", keys))
        }

    def decisions_of(self, policy: str) -> Iterator[StoredDecision]:
        return map(StoredDecision._make, self.store.stream(f"{_RECORDS} AND {_OF_POLICY}", [policy]))

    def versions_of(self, ids: Sequence[str]) -> dict[str, str]:
        return dict(self.store.select("SELECT id, version FROM decisions WHERE payload IS NOT NULL AND id", ids))

    def successors(self, ids: Sequence[str]) -> dict[str, str]:
        """The id of the follow-up or override of each of these decisions that has one."""
        return dict(self.store.select("SELECT previous_id, id FROM successors WHERE previous_id", ids))

    def following(self, ids: Sequence[str]) -> list[StoredDecision]:
        """The follow-ups and overrides of these decisions. A journal from schema 2 may hold several of one."""
        return list(map(StoredDecision._make, self.store.select(f"{_RECORDS} AND previous_id", ids)))

    def of_subject(self, subject: str, since: int) -> list[StoredDecision]:
        rows = self.store.execute(f"{_RECORDS} AND subject_id = ? AND time >= ?", [subject, since])
        return list(map(StoredDecision._make, rows))

    def policies_of(self, ids: Sequence[str]) -> dict[str, str]:
        return dict(self.store.select("SELECT id, policy FROM decisions JOIN versions USING (version) WHERE id", ids))

    def search(
        self, ids: tuple[str, str], subject: str, options: Iterable[tuple[str, str]] | None, last_only: bool, count: int
    ) -> list[str]:
        """Finds the first `count` decision ids that lie between the two `ids`.

        With a subject, only that subject's decisions are found. Otherwise `options`, if it is given, lists the pairs of a
        layout and an option to find. `last_only` leaves out the decisions that were followed up or overridden.
        """
        after, before = ids
        query = "SELECT id FROM decisions WHERE payload IS NOT NULL"
        if last_only:
            query += " AND NOT EXISTS (SELECT 1 FROM decisions AS later WHERE later.previous_id = decisions.id)"
        if subject:
            rows = self.store.execute(f"{query} AND subject_id = ?", [subject])
            return sorted(each for (each,) in rows if after < each < before)[:count]
        if options is not None:
            query += " AND layout = ? AND option = ?"
        query += f" AND id > ? AND id < ? ORDER BY id LIMIT {count}"
        found: list[str] = []
        # One query for each option reads the index in its own order, so the database never has to sort.
        for pair in [()] if options is None else options:
            if len(found) == count:
                before = found[-1]
            found += [each for (each,) in self.store.execute(query, [*pair, after, before])]
            found = sorted(found)[:count]
        return found

    def case_starts(self, decision_ids: Collection[str]) -> list[CaseStart]:
        return outcome_events.case_starts(self.store, self.layout, decision_ids)

    def add_outcomes(self, reported: Sequence[Outcome], cases: Collection[CaseStart]) -> None:
        """Adds outcomes, and brings the events of these cases' outcomes up to date.

        It must run within the transaction that read the decisions' earlier outcomes, with the cases locked.
        """
        outcomes.add(self.store, self._link, reported)
        outcome_events.refresh(self.store, self._link, cases)

    def add_past_outcomes(self, reports: Sequence[tuple[CaseStart, Outcome]]) -> list[bool]:
        return outcome_events.add_reports(self.store, self._link, reports)

    def add_audit_event(self, kind: str, who: str, **detail: object) -> str:
        """Logs something that was done to the journal or a server, such as an erasure, and returns its id."""
        time = now()
        event = AuditEvent(new_ids(1, time)[0], time, kind, who, json.dumps(detail))
        with self.transaction():
            self.store.insert("acts", [(*event, *self._link([event]))])
        return event.id

    def acts(self, *kinds: str) -> list[AuditEvent]:
        """The audit events of these kinds, or of all kinds if none is given, oldest first."""
        query = f"SELECT {', '.join(AuditEvent._fields)} FROM acts"
        rows = self.store.select(f"{query} WHERE kind", kinds) if kinds else self.store.execute(query)
        return sorted(map(AuditEvent._make, rows))

    def outcomes(self, decision_ids: Sequence[str]) -> dict[str, list[Outcome]]:
        """Every outcome that was ever reported for each decision, in the order of arrival."""
        return outcomes.of_decisions(self.store, decision_ids)

    def add_events(self, new_events: Sequence[Event]) -> None:
        """Adds events as one commit of the chain. It must run within a transaction."""
        events.add(self.store, self._link, new_events)

    def replace_events(self, changes: Mapping[Event, Event | None], is_pruning: bool = False) -> None:
        """Replaces each event, or erases it if its value is None. The transaction must hold their locks."""
        events.replace(self.store, self._link, changes, is_pruning)

    def finish_pruning(self, changes_histories: bool) -> None:
        """`changes_histories` says that a history value could count some of what was pruned."""
        with self.transaction():
            busy_entities.after_pruning(self.store, changes_histories)

    def events_by_id(self, ids: Sequence[str]) -> list[Event]:
        return events.by_id(self.store, ids)

    def events_of_subject(self, subject: str) -> list[Event]:
        return [each for each in events.of_entity(self.store, SUBJECT, subject) if each.subject_id == subject]

    def events_of_id(self, name: str, text: str, most: int | None = None) -> list[Event]:
        """The events that carry this id or its pseudonym, or the first few of them."""
        return events.of_entity(self.store, id_column(name), text, most)

    def events_of_kind(self, column: str, name: str, kind: str) -> list[Event]:
        """Those of one kind that are found under a subject or an id."""
        return events.of_entity(self.store, column, name, kind=kind)

    def events_of_list(self, name: str) -> Iterator[Event]:
        return events.of_kinds(self.store, list_kinds(name))

    def events_in_pages(self, size: int) -> Iterator[list[Event]]:
        """Yields all events. Each page is a query of its own, so the caller may write between pages."""
        return events.in_pages(self.store, size)

    def start_run(self, run: str, policy: str, source: str) -> tuple[str, str]:
        """Records a run if it is new. Returns the policy and the source with which it was first started."""
        row = (run, policy, source, now())
        with self.transaction():
            insert_if_new(self.store, "runs", *row, None)
            [found] = self.store.execute("SELECT run, policy, source, time FROM runs WHERE run = ?", [run])
            if found == row:
                seals.add(self.store, self._link, [seals.Seal.of(seals.RUN, row)])
        return found[1], found[2]

    def unfinished_run(self, policy: str, source: str) -> str | None:
        query = "SELECT run FROM runs WHERE policy = ? AND source = ? AND finished IS NULL ORDER BY time DESC"
        return next((str(run) for (run,) in self.store.execute(query, [policy, source])), None)

    def finish_run(self, run: str) -> None:
        time = now()
        with self.transaction():
            self.store.execute("UPDATE runs SET finished = ? WHERE run = ? AND finished IS NULL", [time, run])
            if self.store.execute("SELECT 1 FROM runs WHERE run = ? AND finished = ?", [run, time]):
                seals.add(self.store, self._link, [seals.Seal.of(seals.RUN_END, (run, time))])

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

    def _start_chain(self) -> None:
        self._writer = secrets.token_hex(8)
        self._commits = 0
        self._chain = b""

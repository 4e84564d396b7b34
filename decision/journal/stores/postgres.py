"""A PostgreSQL database that replicas share."""

import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg

from decision.errors import JournalError
from decision.journal.store import WAIT_SECONDS, DuplicateError, LockedError, Row
from decision.journal.stores.postgres_arrays import Array, ArrayDumper
from decision.journal.stores.postgres_url import connection_parameters
from decision.journal.stores.postgres_watchdog import Watchdog

_LOCK_ROWS = 2**20
_MIGRATION_LOCK = 0x44435331
_SPELLING = {r"\bBLOB\b": "BYTEA", r"\bTEXT\b": 'TEXT COLLATE "C"', r"\bWITHOUT ROWID\b": ""}
# A statement keeps its plan. One that was made while the tables were small would go on to scan them whole.
_SETTINGS = f"""
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET jit = off;
    SET lock_timeout = '{WAIT_SECONDS}s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
# A frozen replica loses its locks when it has sent nothing for this long, or has stopped reading a large result.
_BEGIN = f"""
    BEGIN;
    SET LOCAL idle_in_transaction_session_timeout = '{WAIT_SECONDS}s';
    SET LOCAL tcp_user_timeout = '{WAIT_SECONDS}s'
"""
_USE_UTF8 = "use a database that was made with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0"
_ROWS_PER_FETCH = 5000
_LOCK = "INSERT INTO locks SELECT unnest(?::bigint[]) ON CONFLICT (id) DO UPDATE SET id = 0 WHERE false"
# The same statement restores the usual timeout for the rest of the transaction, which saves a round trip.
_LOCK_AND_RESTORE_TIMEOUT = f"""
    WITH inserted AS ({_LOCK} RETURNING id)
    SELECT count(*), set_config('lock_timeout', '{WAIT_SECONDS}s', true) FROM inserted
"""
# SKIP LOCKED cannot see a row that its holder has inserted and not yet committed. Only inserting it again finds it.
_FIND_HELD = """
    SET LOCAL lock_timeout = '1ms';
    DO $$ DECLARE
        wanted bigint[] := ARRAY{ids};
        held bigint[];
        unseen bigint;
    BEGIN
        held := ARRAY(
            WITH free AS (SELECT id FROM locks WHERE id = ANY(wanted) FOR UPDATE SKIP LOCKED)
            SELECT id FROM locks WHERE id = ANY(wanted) EXCEPT SELECT id FROM free
        );
        FOR unseen IN SELECT unnest(wanted) EXCEPT SELECT id FROM locks WHERE id = ANY(wanted) LOOP
            BEGIN
                INSERT INTO locks VALUES (unseen) ON CONFLICT DO NOTHING;
            EXCEPTION WHEN lock_not_available OR query_canceled THEN
                held := held || unseen;
            END;
        END LOOP;
        PERFORM set_config('decision.held', held::text, true);
    END $$
"""


class _LockTimeoutError(JournalError):
    """A statement gave up waiting for a lock."""


class Postgres:
    """If the connection breaks, the work under way fails, and the next use connects again."""

    joined_records = "encode(string_agg(record, ''), 'hex')"

    def __init__(self, url: str, needs_primary: bool) -> None:
        self._parameters = connection_parameters(url)
        self._needs_primary = needs_primary
        self.name = f"postgresql://{self._parameters.get('host', '')}/{self._parameters.get('dbname', '')}"
        self._in_transaction = False
        self._inserts: dict[str, tuple[str, list[int]]] = {}
        with self._translating():
            self._connection, self._watchdog = self._connect()

    def execute(self, sql: str, parameters: Row = ()) -> list[Any]:
        query = sql.replace("?", "%s")
        values = _without_nul(parameters) or None
        with self._translating():
            self._reconnect_if_broken()
            try:
                cursor = self._run(query, values)
            except psycopg.errors.ConnectionTimeout:
                raise
            except psycopg.OperationalError:
                if self._in_transaction or not self._connection.closed:
                    raise
                self._reconnect_if_broken()  # it broke while idle, and a lone statement can be repeated
                cursor = self._run(query, values)
            return cursor.fetchall() if cursor.description else []

    def stream(self, sql: str, parameters: Row = ()) -> Iterator[Any]:
        # The stream has a connection of its own, so that other queries can run while it is read.
        with self._translating():
            connection, watchdog = self._connect()
            watchdog.allows_long_work = True
            with closing(connection), closing(watchdog):
                with watchdog:
                    connection.execute("BEGIN; SET LOCAL enable_seqscan = on; SET LOCAL cursor_tuple_fraction = 1")
                    declare = f"DECLARE stream NO SCROLL CURSOR FOR {sql.replace('?', '%s')}"
                    connection.execute(declare, _without_nul(parameters) or None)
                while True:
                    with watchdog:
                        cursor = connection.execute(f"FETCH {_ROWS_PER_FETCH} FROM stream", binary=True, prepare=False)
                    yield from cursor.fetchall()
                    if cursor.rowcount < _ROWS_PER_FETCH:
                        return

    def select(self, query: str, keys: Iterable[Any], *parameters: Any) -> list[Any]:
        keys = list(dict.fromkeys(keys))
        return self.execute(f"{query} = ANY(?)", [*parameters, _without_nul(keys)]) if keys else []

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:
            self.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows[0])
        elif rows:
            statement, types = self._insert_of_arrays(table)
            self.execute(statement, list(map(Array, types, zip(*rows, strict=True))))

    @contextmanager
    def transaction(self, locks: Collection[str] = (), patience: float | None = None) -> Iterator[None]:
        if self._in_transaction:
            yield
            return
        try:
            if locks and patience is not None:
                self._begin_within(patience, locks)
            else:
                self._begin(_BEGIN)
                self.lock(locks)
            yield
            self.execute("COMMIT")
        except BaseException:
            self._roll_back()
            raise
        finally:
            self._in_transaction = False

    def lock(self, names: Collection[str]) -> None:
        """Locks rows, because advisory locks run out after some thousands. A fixed order prevents deadlock."""
        if names:
            self.execute(_LOCK, [_lock_ids(names)])

    def scrub(self) -> None:
        """Autovacuum frees the old rows in its own time."""

    def copy_to(self, path: Path) -> None:
        raise JournalError("back PostgreSQL up with its own tools, such as pg_dump --format=custom")

    def close(self) -> None:
        self._watchdog.close()
        self._connection.close()

    def schema_version(self) -> int:
        tables = {name for (name,) in self.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema")}
        if "migrations" not in tables:
            return 0
        return int(self.execute("SELECT max(schema_version) FROM migrations")[0][0])

    @contextmanager
    def migrating(self) -> Iterator[None]:
        with self.transaction():
            self.execute("SET LOCAL lock_timeout = 0")  # another replica may be building a large index
            self._watchdog.allows_long_work = True
            try:
                self.execute("SELECT pg_advisory_xact_lock(?)", [_MIGRATION_LOCK])
                yield
            finally:
                self._watchdog.allows_long_work = False

    def apply(self, version: int, statements: list[str]) -> None:
        [(encoding,)] = self.execute("SHOW server_encoding")
        if version == 1 and encoding != "UTF8":  # a journal that exists already must still open
            raise JournalError(f"{self.name} has the encoding {encoding}, which cannot hold all text: {_USE_UTF8}")
        self.execute("CREATE TABLE IF NOT EXISTS migrations (schema_version BIGINT PRIMARY KEY)")
        for statement in statements:
            for ours, theirs in _SPELLING.items():
                statement = re.sub(ours, theirs, statement)
            self.execute(statement)
        self.execute("INSERT INTO migrations VALUES (?)", [version])

    def _begin(self, statements: str) -> None:
        self.execute(statements)
        self._in_transaction = True

    def _roll_back(self) -> None:
        if not self._connection.closed:
            with suppress(JournalError):
                self.execute("ROLLBACK")
        self._in_transaction = False

    def _begin_within(self, patience: float, names: Collection[str]) -> None:
        milliseconds = max(1, round(1000 * patience))  # 0 would mean no limit
        ids = _lock_ids(names)
        held: set[int] = set()
        while not held:  # if the holders have finished meanwhile, the locks are worth another try
            self._begin(f"{_BEGIN}; SET LOCAL lock_timeout = {milliseconds}")
            with suppress(_LockTimeoutError):
                self.execute(_LOCK_AND_RESTORE_TIMEOUT, [ids])
                return
            self._roll_back()
            held = self._held_among(ids)
        raise LockedError(name for name in names if _lock_id(name) in held)

    def _held_among(self, ids: list[int]) -> set[int]:
        try:
            self._begin(f"{_BEGIN}; {_FIND_HELD.format(ids=ids)}")
            return set(self.execute("SELECT current_setting('decision.held')::bigint[]")[0][0])
        except _LockTimeoutError:  # the whole table is locked
            return set(ids)
        finally:
            self._roll_back()

    def _insert_of_arrays(self, table: str) -> tuple[str, list[int]]:
        """The statement that inserts one array for each column of the table, and the types of the columns."""
        if table not in self._inserts:
            columns = self.execute(
                "SELECT atttypid, atttypid::regtype::text FROM pg_attribute "
                "WHERE attrelid = ?::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
                [table],
            )
            arrays = ", ".join(f"unnest(?::{name}[])" for _, name in columns)
            self._inserts[table] = f"INSERT INTO {table} SELECT {arrays}", [oid for oid, _ in columns]
        return self._inserts[table]

    def _run(self, query: str, values: list[Any] | None) -> psycopg.Cursor[Any]:
        # The idle timeout runs only until a statement's first message has arrived. If the statement is prepared, that
        # is the message with the values, which may be long enough for a client to freeze in the middle of it.
        prepare = True if values and self._in_transaction else None
        with self._watchdog:
            return self._connection.execute(query, values, prepare=prepare)

    def _connect(self) -> tuple[psycopg.Connection[Any], Watchdog]:
        connection = self._choose_server()
        connection.adapters.register_dumper(Array, ArrayDumper)
        watchdog = Watchdog(connection, self._parameters)
        with watchdog:
            connection.execute(_SETTINGS)
            # A pooler tells its clients a process id of its own making.
            [(watchdog.backend,)] = connection.execute("SELECT pg_backend_pid()")
        return connection, watchdog

    def _choose_server(self) -> psycopg.Connection[Any]:
        """Takes the primary unless the user has chosen otherwise. A reader makes do with a standby if it must."""
        if "target_session_attrs" not in self._parameters and not os.environ.get("PGTARGETSESSIONATTRS"):
            try:
                return psycopg.connect(autocommit=True, target_session_attrs="read-write", **self._parameters)
            except psycopg.OperationalError:
                if self._needs_primary:
                    raise
        return psycopg.connect(autocommit=True, **self._parameters)

    def _reconnect_if_broken(self) -> None:
        if self._connection.closed and not self._in_transaction:
            self.close()
            self._connection, self._watchdog = self._connect()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                self.close()  # so that the next use looks for the primary again
            raise _kind_of(error)(f"the journal {self.name} failed: {_cause_of(error)}") from None


def _cause_of(error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.UntranslatableCharacter):
        return f"its encoding cannot hold one of the characters: {_USE_UTF8}"
    if error.diag.message_primary:
        return error.diag.message_primary  # the details would quote the row
    lines = str(error).splitlines()
    return "; ".join(line.removeprefix("- ") for line in lines if line.startswith("- host")) or lines[0]


def _kind_of(error: psycopg.Error) -> type[JournalError]:
    # Two writers who insert the same keys in different orders deadlock, and the loser can try again.
    if isinstance(error, psycopg.errors.UniqueViolation | psycopg.errors.DeadlockDetected):
        return DuplicateError
    # A timeout that comes just as the lock is granted is reported as a cancellation.
    if isinstance(error, psycopg.errors.LockNotAvailable | psycopg.errors.QueryCanceled):
        return _LockTimeoutError
    return JournalError


def _lock_id(name: str) -> int:
    return zlib.crc32(name.encode()) % _LOCK_ROWS


def _lock_ids(names: Collection[str]) -> list[int]:
    return sorted(set(map(_lock_id, names)))


def _without_nul(values: Row) -> list[Any]:
    """PostgreSQL refuses text with a NUL. No such text is ever stored, so a search for it must find nothing."""
    return [None if type(value) is str and "\0" in value else value for value in values]

"""A PostgreSQL database that replicas share."""

import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from decision.errors import JournalError
from decision.journal.store import WAIT_SECONDS, DuplicateError, LockedError, Row

_LOCK_ROWS = 2**20
_MIGRATION_LOCK = 0x44435331
_SPELLING = {r"\bBLOB\b": "BYTEA", r"\bTEXT\b": 'TEXT COLLATE "C"', r"\bWITHOUT ROWID\b": ""}
# A server that has vanished, or a replica that has hung with its locks, must not be waited for without end.
_DEFAULTS = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "application_name": "decision"}
# A statement keeps its plan. One that was made while the tables were small would go on to scan them whole.
_SETTINGS = f"""
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET jit = off;
    SET lock_timeout = '{WAIT_SECONDS}s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '60s'"
_LOCK = "INSERT INTO locks SELECT unnest(?::bigint[]) ON CONFLICT (id) DO UPDATE SET id = 0 WHERE false"
# The same statement restores the usual timeout for the rest of the transaction, which saves a round trip.
_LOCK_AND_RESTORE_TIMEOUT = f"""
    WITH inserted AS ({_LOCK} RETURNING id)
    SELECT count(*), set_config('lock_timeout', '{WAIT_SECONDS}s', true) FROM inserted
"""
# SKIP LOCKED cannot see a row that its holder has inserted and not yet committed. Only inserting it again finds it.
_FIND_HELD = """
    BEGIN;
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

    def __init__(self, url: str) -> None:
        try:
            self._parameters: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:  # its message would quote the password
            raise JournalError("the store's URL is malformed: write postgresql://USER@HOST:PORT/DATABASE") from None
        self.name = f"postgresql://{self._parameters.get('host', '')}/{self._parameters.get('dbname', '')}"
        self._in_transaction = False
        self._column_types: dict[str, list[int]] = {}
        with self._translating():
            self._connection = self._connect()

    def execute(self, sql: str, parameters: Row = ()) -> list[Any]:
        query = sql.replace("?", "%s")
        values = _without_nul(parameters) or None
        with self._translating():
            connection = self._live()
            try:
                cursor = connection.execute(query, values)
            except psycopg.OperationalError:
                if self._in_transaction or not connection.closed:
                    raise
                cursor = self._live().execute(
                    query, values
                )  # it broke while idle, and a lone statement can be repeated
            return cursor.fetchall() if cursor.description else []

    def stream(self, sql: str, parameters: Row = ()) -> Iterator[Any]:
        # The stream has a connection of its own, so that other queries can run while it is read.
        with self._translating(), self._connect() as connection, connection.transaction():
            connection.execute("SET LOCAL enable_seqscan = on; SET LOCAL cursor_tuple_fraction = 1")
            cursor = connection.cursor("stream", binary=True)
            cursor.itersize = 5000
            with cursor:
                yield from cursor.execute(sql.replace("?", "%s"), _without_nul(parameters))

    def select(self, query: str, keys: Sequence[Any], *parameters: Any) -> list[Any]:
        return self.execute(f"{query} = ANY(?)", [*parameters, _without_nul(keys)]) if keys else []

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:  # one round trip, where COPY takes three
            self.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows[0])
        if len(rows) <= 1:
            return
        with self._translating(), self._live().cursor() as cursor:
            if table not in self._column_types:
                columns = cursor.execute(f"SELECT * FROM {table} LIMIT 0").description or ()
                self._column_types[table] = [column.type_code for column in columns]
            with cursor.copy(f"COPY {table} FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(self._column_types[table])
                for row in rows:
                    copy.write_row(row)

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
            self.execute("SELECT pg_advisory_xact_lock(?)", [_MIGRATION_LOCK])
            yield

    def apply(self, version: int, statements: list[str]) -> None:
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
            self._begin(_FIND_HELD.format(ids=ids))
            return set(self.execute("SELECT current_setting('decision.held')::bigint[]")[0][0])
        except _LockTimeoutError:  # the whole table is locked
            return set(ids)
        finally:
            self._roll_back()

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(autocommit=True, **self._parameters)
        connection.execute(_SETTINGS)
        return connection

    def _live(self) -> psycopg.Connection[Any]:
        if self._connection.closed and not self._in_transaction:
            self._connection = self._connect()
        return self._connection

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = error.diag.message_primary or str(error).splitlines()[0]  # the details would quote the row
            raise _kind_of(error)(f"the journal {self.name} failed: {cause}") from None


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

"""A SQLite file that is safe to log to.

Before 3.51.3, SQLite can lose commits if a writer restarts the write-ahead log just as a checkpoint begins. So its
automatic checkpoints are off, and each of ours runs while a second connection holds a transaction that rules this out.
"""

import os
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from decision.errors import JournalError
from decision.files import replacing
from decision.journal.store import WAIT_SECONDS, DuplicateError, Row

_APPLICATION_ID = 0x44435331  # "DCS1"
_POLL_SECONDS = 0.001  # SQLite's own waits grow to 100 ms, and a live call would miss every gap in a batch
_ROWS_PER_STATEMENT = 128  # each statement lets go of the GIL, and must then wait to get it back
_LOG_BYTES = 16 * 2**20  # a longer log is checkpointed, so that one copy serves several commits
_LOG_CHECK_SECONDS = 0.01  # looking at the log's size lets go of the GIL too
_LOG_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24
_SCRUB_RETRY_SECONDS = 0.02


class SQLite:
    joined_records = "group_concat(hex(record), '')"

    def __init__(self, path: Path, create: bool) -> None:
        self.name = str(path)
        try:
            if create:
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():  # it will hold personal data, so only its owner may read it
                    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._path = path.resolve(strict=True)
            address = f"{self._path.as_uri()}?mode=rw"
            self._connection = sqlite3.connect(
                address, _POLL_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
        except (OSError, sqlite3.Error) as error:
            raise JournalError(f"cannot open the journal {path}: {getattr(error, 'strerror', error)}") from None
        self._log = Path(f"{self._path}-wal")
        self._changes_checked = 0
        self._next_log_check = 0.0
        self.execute("PRAGMA synchronous = FULL")
        self.execute("PRAGMA cache_size = -32000")  # kilobytes, so that the indexes' upper pages stay in memory
        self.execute("PRAGMA wal_autocheckpoint = 0")
        self.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")  # so the file is longer only while the log is
        self.execute("PRAGMA secure_delete = ON")
        self.execute("PRAGMA fullfsync = ON")  # without it, macOS does not flush the drive's cache

    def execute(self, sql: str, parameters: Row = (), patience: float = WAIT_SECONDS) -> list[Any]:
        try:
            rows = self._start(sql, parameters, patience).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from None
        if not self._connection.in_transaction and self._connection.total_changes != self._changes_checked:
            self._checkpoint_if_due()
        return rows

    def stream(self, sql: str, parameters: Row = ()) -> Iterator[Any]:
        try:
            yield from self._start(sql, parameters, WAIT_SECONDS)
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def select(self, query: str, keys: Iterable[Any], *parameters: Any) -> list[Any]:
        keys = list(dict.fromkeys(keys))
        found = []
        for first in range(0, len(keys), _ROWS_PER_STATEMENT):
            some = keys[first : first + _ROWS_PER_STATEMENT]
            found += self.execute(f"{query} IN ({', '.join('?' * len(some))})", [*parameters, *some])
        return found

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        for first in range(0, len(rows), _ROWS_PER_STATEMENT):
            some = rows[first : first + _ROWS_PER_STATEMENT]
            values = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
            # OR ROLLBACK spares SQLite a copy of each page, by which it could undo this statement alone.
            self.execute(f"INSERT OR ROLLBACK INTO {table} VALUES {values}", list(chain.from_iterable(some)))

    def transaction(self, locks: Collection[str] = (), patience: float | None = None) -> AbstractContextManager[None]:
        """SQLite has one lock, which covers all names. No other work could go ahead, so `patience` is ignored."""
        return nullcontext() if self._connection.in_transaction else self._writing(WAIT_SECONDS)

    def lock(self, names: Collection[str]) -> None:
        """The transaction has them already."""

    def scrub(self) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        with closing(SQLite(self._path, create=False)) as guard:
            while not self._empty_log(guard):
                if time.monotonic() > deadline:
                    raise JournalError(
                        f"the erasure is not finished: another program is still reading {self.name}, so the erased "
                        "data cannot be cleared from its files. Run this command again when that program, such as a "
                        "backup or a backtest, has ended"
                    )
                time.sleep(_SCRUB_RETRY_SECONDS)

    def copy_to(self, path: Path) -> None:
        if path.exists():
            raise JournalError(f"{path} exists already, and a backup replaces nothing")
        with replacing(path) as draft:
            draft.chmod(0o600)
            try:
                with closing(sqlite3.connect(draft)) as copy:
                    self._connection.backup(copy)
            except sqlite3.Error as error:
                raise self._failure(error) from None

    def close(self) -> None:
        self._connection.close()

    def schema_version(self) -> int:
        [(tables, application, version)] = self.execute(
            "SELECT (SELECT count(*) FROM sqlite_schema), * FROM pragma_application_id, pragma_user_version"
        )
        if tables and application != _APPLICATION_ID:
            raise JournalError(f"{self.name} is not a decision journal")
        return int(version) if tables else 0

    def migrating(self) -> AbstractContextManager[None]:
        self.execute("PRAGMA journal_mode = WAL")
        return self._writing(patience=3600)  # another server may be building a large index

    def apply(self, version: int, statements: list[str]) -> None:
        for each in (*statements, f"PRAGMA application_id = {_APPLICATION_ID}", f"PRAGMA user_version = {version}"):
            self.execute(each)

    @contextmanager
    def _writing(self, patience: float) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE", patience=patience)
        try:
            yield
            self.execute("COMMIT")
        finally:
            if self._connection.in_transaction:
                self.execute("ROLLBACK")

    def _checkpoint_if_due(self) -> None:
        if time.monotonic() < self._next_log_check:
            return
        self._changes_checked = self._connection.total_changes
        # The commit has succeeded whatever happens here, and a later one will try again.
        with suppress(JournalError, OSError):
            if self._log_size() > _LOG_BYTES:
                self._checkpoint_beside_writers()
        self._next_log_check = time.monotonic() + _LOG_CHECK_SECONDS

    def _checkpoint_beside_writers(self) -> None:
        """Holds a read transaction meanwhile, which does not delay any writer.

        If that reader uses the log, no writer can restart the log. If it does not, the checkpoint can copy nothing.
        """
        with closing(SQLite(self._path, create=False)) as guard:
            guard.execute("BEGIN")
            guard.execute("PRAGMA user_version")  # the first read takes the lock
            self._checkpoint()

    def _checkpoint(self) -> bool:
        """Returns whether the whole log is now in the database file. The caller must keep the log from restarting."""
        [(busy, frames, copied)] = self.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return not busy and frames == copied

    def _empty_log(self, guard: "SQLite") -> bool:
        """Tries once to leave nothing in the log but a fresh copy of the database's first page.

        A TRUNCATE checkpoint is not safe for this, because it goes ahead without the write lock if that is taken.
        """
        [(page_bytes,)] = self.execute("PRAGMA page_size")
        with guard.transaction():
            if not self._checkpoint():
                return False
        # The first commit after a full checkpoint restarts the log, and cuts the file down to this limit.
        self.execute("PRAGMA journal_size_limit = 0")
        try:
            with self.transaction():
                self.execute(f"PRAGMA user_version = {self.schema_version()}")
            return self._log_size() <= _LOG_HEADER_BYTES + _FRAME_HEADER_BYTES + int(page_bytes)
        finally:
            self.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")

    def _log_size(self) -> int:
        try:
            return self._log.stat().st_size
        except FileNotFoundError:
            return 0

    def _start(self, sql: str, parameters: Row, patience: float) -> sqlite3.Cursor:
        deadline = time.monotonic() + patience
        while True:
            try:
                return self._connection.execute(sql, parameters)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise

    def _failure(self, error: sqlite3.Error) -> JournalError:
        kind = DuplicateError if isinstance(error, sqlite3.IntegrityError) else JournalError
        return kind(f"the journal {self.name} failed: {error}")

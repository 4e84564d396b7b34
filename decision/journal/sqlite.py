"""A SQLite file that is safe to log to."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from decision.errors import JournalError

SCHEMA_VERSION = 1
_APPLICATION_ID = 0x44435331  # "DCS1"
_BUSY_SECONDS = 10


class DuplicateError(JournalError):
    """Another writer stored the same key first."""


class SQLite:
    """For one thread at a time."""

    def __init__(self, path: Path, create: bool) -> None:
        self._path = path
        try:
            if create:
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():  # it will hold personal data, so only its owner may read it
                    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            address = f"{path.resolve(strict=True).as_uri()}?mode=rw"
            self._connection = sqlite3.connect(
                address, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
        except (OSError, sqlite3.Error) as error:
            raise JournalError(f"cannot open the journal {path}: {getattr(error, 'strerror', error)}") from None
        try:
            self._prepare(create)
        except JournalError:
            self.close()
            raise

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._translating():
            return self._connection.execute(sql, parameters).fetchall()

    def stream(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Any]:
        with self._translating():
            yield from self._connection.execute(sql, parameters)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Holds the write lock. When it ends without an error, what was written is on disk."""
        if self._connection.in_transaction:
            yield
            return
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.execute("COMMIT")
        finally:
            if self._connection.in_transaction:
                self.execute("ROLLBACK")

    def close(self) -> None:
        self._connection.close()

    def _prepare(self, create: bool) -> None:
        if create and self._is_blank():
            self.execute("PRAGMA journal_mode = WAL")
            with self.transaction():
                if self._is_blank():  # another server may have been first
                    for statement in (files(__package__) / "schema.sql").read_text().split(";\n"):
                        self.execute(statement)
                    self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                    self.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        if self.execute("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise JournalError(f"{self._path} is not a decision journal")
        [(version,)] = self.execute("PRAGMA user_version")
        if version > SCHEMA_VERSION:
            raise JournalError(
                f"{self._path} has schema version {version}, and this release reads up to {SCHEMA_VERSION}: "
                "upgrade decision"
            )
        self.execute("PRAGMA synchronous = FULL")
        self.execute("PRAGMA cache_size = -32000")  # kilobytes, so that the indexes' upper pages stay in memory
        self.execute("PRAGMA fullfsync = ON")  # without it, macOS does not flush the drive's cache

    def _is_blank(self) -> bool:
        return not self.execute("SELECT 1 FROM sqlite_schema LIMIT 1")

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError as error:
            raise DuplicateError(str(error)) from None
        except sqlite3.Error as error:
            raise JournalError(f"the journal {self._path} failed: {error}") from None

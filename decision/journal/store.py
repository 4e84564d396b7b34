"""What the journal needs of a database, and the numbered migrations that give it its tables."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from decision.errors import JournalError

WAIT_SECONDS = 10  # for a lock or a connection
_ROWS_PER_QUERY = 256
Row = Sequence[Any]


class DuplicateError(JournalError):
    """Another writer stored the same key first. Trying again will find it."""


class LockedError(JournalError):
    """Other writers hold some of the locks. The transaction did not start, and the connection is still usable."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__("another writer has locked the same subject or decision: try again")
        self.names = set(names)


class Store(Protocol):
    """A database connection for one thread at a time. Queries are written as for SQLite, with `?` for a parameter."""

    name: str  # safe to show, as it holds no password
    joined_records: str  # an aggregate that joins the column `record` end to end, as hexadecimal text

    def execute(self, sql: str, parameters: Row = ()) -> list[Any]: ...

    def stream(self, sql: str, parameters: Row = ()) -> Iterator[Any]: ...

    def select(self, query: str, keys: Iterable[Any], *parameters: Any) -> list[Any]:
        """Runs a query that ends with the column whose value must be among the keys. A key may be repeated."""

    def insert(self, table: str, rows: Sequence[Row]) -> None: ...

    def transaction(self, locks: Collection[str] = (), patience: float | None = None) -> AbstractContextManager[None]:
        """Blocks other writers who lock any of these names. Once it has committed, what was written is on disk.

        A nested transaction joins the outer one, which must already hold the locks. With a `patience`, a store that
        locks each name separately raises LockedError once it has waited that many seconds for one of them.
        """

    def lock(self, names: Collection[str]) -> None:
        """Takes more locks for the transaction that is under way."""

    def scrub(self) -> None:
        """Clears what it can of deleted data that still lies in its files. Raises JournalError if a reader prevents it."""

    def copy_to(self, path: Path) -> None: ...

    def close(self) -> None: ...

    def schema_version(self) -> int:
        """Returns 0 for a blank database. Raises JournalError for one that holds something else."""

    def migrating(self) -> AbstractContextManager[None]:
        """Starts a transaction during which no other connection can migrate."""

    def apply(self, version: int, statements: list[str]) -> None: ...


def select_by_rows(
    store: Store, columns: str, query: str, rows: Collection[Row], blank: Row, *parameters: Any
) -> list[Any]:
    """Runs a query that reads a table `wanted` of these rows.

    The table is padded with a row that matches nothing, so that the database has only a few statements to prepare.
    """
    listed = list(rows)
    found = []
    for first in range(0, len(listed), _ROWS_PER_QUERY):
        some = listed[first : first + _ROWS_PER_QUERY]
        some += [blank] * ((1 << (len(some) - 1).bit_length()) - len(some))
        row = ", ".join("CAST(? AS BIGINT)" if isinstance(each, int) else "?" for each in blank)
        values = ", ".join([f"({row})"] * len(some))
        found += store.execute(f"WITH wanted ({columns}) AS (VALUES {values}) {query}", [*chain(*some), *parameters])
    return found


def insert_if_new(store: Store, table: str, *row: Any) -> None:
    store.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))}) ON CONFLICT DO NOTHING", row)


def migrations() -> list[list[str]]:
    """The statements of each migration, from version 1 on."""
    scripts = sorted((files(__package__) / "migrations").iterdir(), key=lambda file: file.name)
    return [re.sub("--.*", "", file.read_text()).split(";")[:-1] for file in scripts if file.name.endswith(".sql")]


def migrate(store: Store, create: bool, then: Callable[[int], None]) -> None:
    """Brings the schema up to date. `then` is called with the old version, in the same transaction, for the rest."""
    steps = migrations()

    def checked_version() -> int:
        version = store.schema_version()
        if version > len(steps):
            raise JournalError(
                f"{store.name} has schema version {version}, and this release reads up to {len(steps)}: upgrade decision"
            )
        if version == 0 and not create:
            raise JournalError(f"{store.name} is not a decision journal")
        return version

    if checked_version() < len(steps):
        with store.migrating():
            first = checked_version()  # another replica may have been first
            for done in range(first, len(steps)):
                store.apply(done + 1, steps[done])
            then(first)

"""What the journal needs of a database, and the numbered migrations that give it its tables."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, Protocol, TypeVar

from decision.errors import JournalError

WAIT_SECONDS = 10  # for a lock or a connection
Row = Sequence[Any]
_Result = TypeVar("_Result")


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

    def execute(self, sql: str, parameters: Row = ()) -> list[Any]: ...

    def stream(self, sql: str, parameters: Row = ()) -> Iterator[Any]: ...

    def select(self, query: str, keys: Sequence[Any], *parameters: Any) -> list[Any]:
        """`query` ends with the column that must be among the keys, which are distinct."""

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


def select_by_keys(store: Store, query: str, keys: Iterable[Any], *parameters: Any) -> list[Any]:
    """Runs a query that ends with the column whose value must be among the keys. A key may be repeated."""
    return store.select(query, list(dict.fromkeys(keys)), *parameters)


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


def retry_on_duplicate(work: Callable[[], _Result], items: int) -> _Result:
    """Runs `work` again whenever another writer stored one of its items first. It then finds that item as a repeat."""
    for _ in range(items + 1):
        with suppress(DuplicateError):
            return work()
    return work()

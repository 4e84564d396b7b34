"""Puts the rows of small tables under the hash chain. A seal is a digest of such a row, and the chain covers the seal."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from decision.journal.records import AddCommit
from decision.journal.store import Store

# The kinds of seal, in the words that `verify` uses for them.
VERSION = "policy version"
RUN = "run"
RUN_END = "end of run"
OLD_KEYS = "request keys and links of writer"  # the commits of schema 2 did not cover them

# For each kind, the query for its rows. The first column is a row's name.
_QUERIES = {
    VERSION: "SELECT version, policy, time, manifest FROM versions",
    RUN: "SELECT run, policy, source, time FROM runs",
    RUN_END: "SELECT run, finished FROM runs WHERE finished IS NOT NULL",
}


class Seal(NamedTuple):
    kind: str
    name: str
    digest: bytes

    @classmethod
    def of(cls, kind: str, row: Sequence[Any]) -> "Seal":
        return cls(kind, row[0], sha256(msgspec.msgpack.encode(row)).digest())


def add(store: Store, add_commit: AddCommit, seals: Sequence[Seal]) -> None:
    """It must run within the transaction that wrote the rows."""
    if seals:
        commit_key = add_commit(seals)
        store.insert("seals", [(*seal, *commit_key) for seal in seals])


def stored(store: Store) -> set[Seal]:
    return set(map(Seal._make, store.execute("SELECT kind, name, digest FROM seals")))


def of_current_rows(store: Store) -> Iterator[Seal]:
    """The seals that the versions and runs would get as they are now."""
    for kind, query in _QUERIES.items():
        for row in store.execute(query):
            yield Seal.of(kind, row)

"""The rows of the journal."""

import os
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

# The states of an event. A released event does not count in a history, and the others do.
RESERVED = "reserved"
CLEARED = "cleared"  # it has passed CheckContact, so it may be under way
CONFIRMED = "confirmed"
RELEASED = "released"

OVERRIDE_KEY_BYTES = 32  # an override's request key has at least this many, and any other has fewer

# Adds a commit with these entries to the writer's hash chain, and returns the writer and the commit's number.
AddCommit = Callable[[Sequence[Sequence[Any]]], tuple[str, int]]


class StoredDecision(NamedTuple):
    # The envelope never changes, and holds nothing personal. The chain covers it, and the `lasting_links`.
    id: str
    time: int
    as_of: int
    caller: str
    version: str
    layout: str
    option: str
    arm: str
    propensity: float
    run: str
    digest: bytes
    # The rest can be erased.
    request_key: bytes | None
    subject_id: str | None
    account_id: str | None
    payload: bytes
    previous_id: str | None


ENVELOPE = StoredDecision._fields[: StoredDecision._fields.index("digest") + 1]


class Outcome(NamedTuple):
    decision_id: str
    number: int
    name: str
    kind: str
    value: float | None
    observed_at: int
    time: int
    caller: str

    @property
    def reported(self) -> float | bool | None:
        """The value in its declared type."""
        return bool(self.value) if self.kind == "boolean" and self.value is not None else self.value


class AuditEvent(NamedTuple):
    id: str
    time: int
    kind: str
    who: str
    detail: str


class Event(NamedTuple):
    subject_id: str
    kind: str
    time: int
    id: str  # of the decision that made it, or a hash of the caller's own
    account_id: str
    amount: float
    state: str
    result: str  # of a call
    caller: str  # who sent it, or last changed it
    recorded_at: int

    def pseudonymised(self) -> "Event":
        return self._replace(
            subject_id=pseudonym(self.subject_id), account_id=self.account_id and pseudonym(self.account_id)
        )


def next_link(chain: bytes, entries: Iterable[Sequence[Any]]) -> bytes:
    """The hash of the next commit. Its entries are decisions, seals, digests of outcomes or events, or an audit event."""
    return sha256(chain + msgspec.msgpack.encode(sorted(entries))).digest()


def lasting_links(request_key: bytes | None, previous_id: str | None) -> tuple[bytes | None, str | None]:
    """What an erasure leaves of these two columns. It removes the key of an override."""
    return request_key if request_key and len(request_key) < OVERRIDE_KEY_BYTES else None, previous_id


def salted_digest(row: Sequence[Any], salt: bytes) -> bytes:
    return sha256(salt + msgspec.msgpack.encode(row)).digest()[:16]


def override_key(decision_id: str) -> bytes:
    """An override's request key. It is longer than the hash of a request, so the two cannot clash."""
    return b"override " + decision_id.encode()


def pseudonym(name: str) -> str:
    """The text that replaces an erased id. It starts with a space, which no real id does."""
    return " " + sha256(name.encode()).hexdigest()[:32]


def pseudonyms(name: str) -> set[str]:
    """All the pseudonyms of an id. Schema 2 hashed an id as it was spelt, and pandas spells 9001 as 9001.0."""
    return {pseudonym(name), pseudonym(f"{name}.0")} if name.isdigit() else {pseudonym(name)}


def id_floor(at: int) -> str:
    """A text that sorts before the ids made at this time or later, and after those of earlier milliseconds."""
    clock = f"{max(at, 0) // 1000:012x}"
    return f"{clock[:8]}-{clock[8:]}"


def new_ids(count: int, at: int) -> list[str]:
    """Version 7 UUIDs in rising order, so that they land at the end of the index."""
    start = f"{id_floor(at)}-7{at % 1000 * 4:03x}-8"
    noise = os.urandom(8 * count).hex()
    return sorted(f"{start}{noise[i : i + 3]}-{noise[i + 3 : i + 15]}" for i in range(0, len(noise), 16))


def new_salts(count: int) -> list[bytes]:
    noise = os.urandom(16 * count)
    return [noise[i : i + 16] for i in range(0, len(noise), 16)]

"""The rows of the journal."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from decision.ids import pseudonym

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


class EventDetails(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    ids: dict[str, str] = {}
    values: dict[str, float | str] = {}  # true is 1, and a date or a timestamp is in microseconds
    decided_at: int | None = None  # for the event of an outcome, when its case began
    until: int | None = None  # when a correction or an override undid it

    def packed(self) -> str:
        text = _pack_details(self).decode()
        return "" if text == "{}" else text


_NO_DETAILS = EventDetails()
_pack_details = msgspec.json.Encoder(order="sorted").encode
_unpack_details = msgspec.json.Decoder(EventDetails).decode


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
    details: str = ""  # its `EventDetails`

    @property
    def origin(self) -> str:
        """The id of the decision that it comes from, if any. An outcome's event has a time after that id."""
        return self.id.partition(" ")[0]

    def unpacked_details(self) -> EventDetails:
        return _unpack_details(self.details) if self.details else _NO_DETAILS

    def locks(self) -> list[str]:
        return lock_names(self.subject_id, self.unpacked_details().ids)

    def undone_at(self, time: int) -> "Event":
        return self._replace(details=msgspec.structs.replace(self.unpacked_details(), until=time).packed())

    def without_ids(self) -> "Event":
        return self._replace(details=msgspec.structs.replace(self.unpacked_details(), ids={}).packed())

    def pseudonymised(self) -> "Event":
        """It still counts for its subject, or if it has none, for its ids."""
        if not self.subject_id:
            ids = {name: pseudonym(text) for name, text in self.unpacked_details().ids.items()}
            return self._replace(details=EventDetails(ids).packed())
        account = self.account_id and pseudonym(self.account_id)
        details = EventDetails(until=self.unpacked_details().until).packed()
        return self._replace(subject_id=pseudonym(self.subject_id), account_id=account, details=details)


def lock_names(subject: str, ids: Mapping[str, str]) -> list[str]:
    """What a writer must lock to add an event, or to rely on there being no other."""
    names = [f"{name} {text}" for name, text in ids.items()]
    return [subject, *names] if subject else names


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

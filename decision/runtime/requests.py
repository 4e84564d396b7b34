"""What callers ask, singly and gathered into blocks."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from decision.circuit.kernel import Ints
from decision.engine.allotment import Allotment
from decision.engine.cases import Cases
from decision.errors import InputError
from decision.ids import canonical_id
from decision.runtime.archive import Trial
from decision.runtime.policy import Policy

LONGEST_ID = 256
_canonical = msgspec.msgpack.Encoder(order="sorted").encode


class Request(msgspec.Struct, frozen=True):
    policy: str
    inputs: dict[str, Any]
    observed: dict[str, Any] = {}
    request_id: str = ""
    subject_id: str = ""
    account_id: str = ""
    as_of: int | None = None
    previous_decision_id: str = ""
    dry_run: bool = False
    caller: str = ""

    def key(self) -> bytes | None:
        if self.dry_run or not self.request_id:
            return None
        return hashlib.sha256(_canonical([self.caller, self.policy, self.request_id])).digest()[:16]

    def fingerprint(self) -> bytes:
        """Of what the caller sent, whatever the order of its keys."""
        return hashlib.sha256(_canonical(self)).digest()[:16]


class Entry(msgspec.Struct, gc=False):
    """What the journal keeps of a request. A follow-up's holds all that it inherits."""

    place: int  # among the requests that are answered together
    key: bytes | None
    subject_id: str
    account_id: str
    inputs: Sequence[Any]  # in the policy's order
    observed: dict[str, Any]
    request_id: str = ""
    fingerprint: bytes = b""
    caller: str = ""
    dry_run: bool = False
    previous_decision_id: str = ""
    amended: dict[str, Any] | None = None
    trial: Trial | None = None


@dataclass(frozen=True)
class Block:
    """Requests to one policy that have observed the same nodes. The cases have their time, but no history yet."""

    policy: Policy
    cases: Cases
    entries: list[Entry]
    run: str = ""
    allotment: Allotment | None = None

    def __getitem__(self, rows: Ints) -> "Block":
        entries = [self.entries[row] for row in rows.tolist()]
        return Block(self.policy, self.cases[rows], entries, self.run, self.allotment and self.allotment[rows])


def run_prefix(run: str) -> bytes:
    """A row's key is this and then its number, so that a run's keys land side by side in the journal's index."""
    return hashlib.sha256(run.encode()).digest()[:12]


def checked_id(name: str, text: str) -> str:
    """A subject's or an account's id in its one spelling."""
    check_id(name, text)
    try:
        return canonical_id(text)
    except ValueError as error:
        raise InputError.on(name, f"{name} {error}") from None


def check_id(name: str, text: str) -> None:
    check_text(name, text, LONGEST_ID)
    if text != text.strip():  # or "c-17 " would be another person, with a clean history
        raise InputError.on(name, f"{name} cannot start or end with white space")


def check_text(name: str, text: str, longest: int) -> None:
    if len(text) > longest:
        raise InputError.on(name, f"{name} may hold {longest:,} characters at most")
    if "\0" in text:
        raise InputError.on(name, f"{name} cannot hold a NUL character")

"""What callers ask: one request at a time, and a block of them in columns."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from decision.circuit.kernel import Ints
from decision.engine.run.allocation import Allocation
from decision.engine.run.inputs import InputRow, InputRows
from decision.journal.payload import Override, Trial
from decision.pipeline.compiled import CompiledPolicy

_canonical = msgspec.msgpack.Encoder(order="sorted").encode


class Request(msgspec.Struct, frozen=True, gc=False):
    """Journals hold hashes of this, so its fields cannot change."""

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
        """What a retry is found by."""
        if self.dry_run or not self.request_id:
            return None
        return hashlib.sha256(_canonical([self.caller, self.policy, self.request_id])).digest()[:16]

    def fingerprint(self) -> bytes:
        """A hash of what the caller sent, whatever the order of its keys."""
        return hashlib.sha256(_canonical(self)).digest()[:16]


class RequestDetails(NamedTuple):
    """The columns that history, experiments and the journal need. A follow-up's row holds all that it inherits."""

    subject_ids: Sequence[str]
    account_ids: Sequence[str]
    ids: Sequence[dict[str, str]]  # the inputs that are ids, without those that are missing
    inputs: Sequence[Sequence[Any]]  # as sent, in the policy's order
    observed: Sequence[dict[str, Any]]
    keys: Sequence[bytes | None]
    request_ids: Sequence[str]
    fingerprints: Sequence[bytes]
    callers: Sequence[str]
    previous_ids: Sequence[str]
    first_ids: Sequence[str]  # of the decision that began the case
    amended: Sequence[dict[str, Any]]
    trials: Sequence[Trial | None]
    overrides: Sequence[Override | None]


NO_DETAILS = RequestDetails(*[()] * len(RequestDetails._fields))


@dataclass(frozen=True)
class Requests:
    """Requests to one policy that have observed the same nodes."""

    policy: CompiledPolicy
    inputs: InputRows
    places: Ints  # where each stands among all that are answered together
    details: RequestDetails = NO_DETAILS
    dry_run: bool = True
    run: str = ""
    allocation: Allocation | None = None
    present: int | None = None  # the `as_of` of the requests that stated none, and are thus for the present

    @classmethod
    def of(
        cls,
        policy: CompiledPolicy,
        rows: Sequence[tuple[int, InputRow, tuple[Any, ...]]],
        dry_run: bool,
        run: str = "",
        present: int | None = None,
    ) -> "Requests":
        """From each request's place, inputs and details."""
        places, inputs, details = zip(*rows, strict=True)
        columns = RequestDetails(*zip(*details, strict=True))
        return cls(policy, InputRows.of(inputs), np.array(places), columns, dry_run, run, present=present)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Ints) -> "Requests":
        details = self.details
        if details is not NO_DETAILS:
            indices = rows.tolist()
            details = RequestDetails._make([column[index] for index in indices] for column in details)
        allocation = self.allocation and self.allocation[rows]
        return replace(self, inputs=self.inputs[rows], places=self.places[rows], details=details, allocation=allocation)


def run_prefix(run: str) -> bytes:
    """A row's key is this and then its number, so that a run's keys land side by side in the journal's index."""
    return hashlib.sha256(run.encode()).digest()[:12]

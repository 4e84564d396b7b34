"""Packs decisions into journal records, and unpacks them with the layout that they were stored under."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from decision.engine.layout import Layout
from decision.engine.plan import Step
from decision.engine.reasons import Reason
from decision.engine.recommendation import Recommendation
from decision.engine.timing import Timing
from decision.errors import ForbiddenError, NotFoundError, shown
from decision.journal.journal import Journal
from decision.journal.records import Envelope, Record
from decision.journal.upgrades import respelt
from decision.runtime.policy import Policy
from decision.times import DAY


class Override(msgspec.Struct, frozen=True, array_like=True):
    who: str
    why: str
    customer_reason: str


class Trial(msgspec.Struct, frozen=True, array_like=True):
    """A decision's place in an experiment. What follows it keeps only the arm."""

    arm: str
    chances: dict[str, float] = {}  # of each option, over all the arms and after the rules
    recommended: str = ""  # before a holdout or exploration
    shadows: dict[str, str | None] = {}
    by_chance: bool = False  # the holdout or exploration chose it

    @staticmethod
    def following(earlier: "Trial | None") -> "Trial | None":
        return earlier and Trial(earlier.arm)


class Payload(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Stored by position: a new field goes at the end, with a default."""

    salt: bytes
    fingerprint: bytes
    request_id: str
    subject_id: str
    account_id: str
    previous_decision_id: str
    inputs: Sequence[Any]  # as sent, in the layout's order
    history: list[float]  # likewise
    observed: dict[str, Any]
    numbers: list[float]
    new_words: list[str]
    plan: list[Step]
    reasons: list[Reason]
    timing: Timing
    remote_scores: dict[bytes, float]
    amended: dict[str, Any]  # for each input that a follow-up changed, the value it had
    override: Override | None = None
    trial: Trial | None = None
    allotted: bool = False  # a run's limits chose among the options
    on_both_clocks: bool = False  # the rules' dates were checked against the real time too


class Logged(NamedTuple):
    """A decision with its request. A dry run has an empty id."""

    id: str
    time: int
    as_of: int
    decision: Recommendation
    payload: Payload
    caller: str = ""  # these two are set only when it is read from the journal
    run: str = ""

    @property
    def propensity(self) -> float:
        return self.payload.trial.chances.get(self.decision.option, 1.0) if self.payload.trial else 1.0

    @property
    def clock(self) -> int | None:
        return self.time if self.payload.on_both_clocks else None

    @property
    def subject_id(self) -> str:
        return respelt(self.payload.subject_id)

    @property
    def account_id(self) -> str:
        return respelt(self.payload.account_id)

    @property
    def lifetime(self) -> int:
        return round(self.decision.layout.expires_after_days * DAY)

    @property
    def inputs(self) -> dict[str, Any]:
        pairs = zip(self.decision.layout.inputs, self.payload.inputs, strict=True)
        return {name: value for name, value in pairs if value is not None}


Earlier = dict[bytes | None, Logged | None]  # by request key. None for a decision that was erased
_pack = msgspec.msgpack.Encoder().encode
unpack_payload = msgspec.msgpack.Decoder(Payload).decode


class Archive:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.policy = lru_cache(16)(self._compile)
        self.layout = lru_cache(1024)(self._read_layout)
        self._layout_key = lru_cache(1024)(self._store_layout)

    @contextmanager
    def transaction(self, locks: Collection[str] = ()) -> Iterator[None]:
        try:
            with self.journal.transaction(locks):
                yield
        except BaseException:
            self._layout_key.cache_clear()  # a layout that was stored within it is gone again
            raise

    @contextmanager
    def locked(self, decision_id: str) -> Iterator[Logged]:
        """A transaction in which this decision can be neither erased nor given a successor by anyone else."""
        with self.transaction([self.get(decision_id).subject_id or decision_id]):
            yield self.get(decision_id)  # it may have been erased while the lock was awaited

    def pack(self, logged: Logged, caller: str, request_key: bytes | None, run: str = "") -> Record:
        decision_id, time, as_of, decision, payload, _, _ = logged
        layout, packed = decision.layout, _pack(payload)
        arm, propensity = (payload.trial.arm, logged.propensity) if payload.trial else ("", 1.0)
        version, key, option, digest = layout.version, self._layout_key(layout), decision.chosen.name, sha256(packed)
        envelope = Envelope(
            decision_id, time, as_of, caller, version, key, option, arm, propensity, run, digest.digest()
        )
        return Record(
            envelope,
            request_key,
            payload.subject_id or None,
            payload.account_id or None,
            packed,
            payload.previous_decision_id or None,
        )

    def unpack(self, record: Record) -> Logged:
        envelope, payload = record.envelope, unpack_payload(record.payload)
        decision = Recommendation(self.layout(envelope.layout), payload.numbers, payload.new_words)
        return Logged(envelope.id, envelope.time, envelope.as_of, decision, payload, envelope.caller, envelope.run)

    def get(self, decision_id: str) -> Logged:
        for record in self.journal.by_id([decision_id]).values():
            return self.unpack(record)
        raise no_such_decision(decision_id)

    def by_request(self, keys: Sequence[bytes | None]) -> Earlier:
        records = self.journal.by_request(list(filter(None, keys)))
        return {key: self.unpack(record) if record.payload else None for key, record in records.items()}

    def ancestors(self, logged: Logged) -> list[Logged]:
        """The decisions that led to this one, oldest first, as far back as they have not been erased."""
        found: list[Logged] = []
        while previous := self.journal.by_id([logged.payload.previous_decision_id]):
            logged = self.unpack(previous[logged.payload.previous_decision_id])
            found.insert(0, logged)
        return found

    def case_of(self, logged: Logged) -> list[Logged]:
        """The first decision of its case and every follow-up and override, oldest first."""
        steps = [*self.ancestors(logged), logged][:1]
        latest = steps
        while latest := list(map(self.unpack, self.journal.following([each.id for each in latest]))):
            steps = steps + sorted(latest, key=lambda each: each.id)
        return steps

    def override_of(self, decision_id: str) -> Logged | None:
        return next(iter(self.by_request([self.override_key(decision_id)]).values()), None)

    @staticmethod
    def override_key(decision_id: str) -> bytes:
        """An override's request key, so that a decision can have only one. No hash has this length."""
        return b"override " + decision_id.encode()

    def _compile(self, version: str) -> Policy:
        return Policy(self.journal.bundle(version))

    def _read_layout(self, key: str) -> Layout:
        return msgspec.json.decode(self.journal.layout(key), type=Layout)

    def _store_layout(self, layout: Layout) -> str:
        return self.journal.add_layout(layout.version, msgspec.json.encode(layout).decode())


def no_such_decision(decision_id: str) -> NotFoundError:
    return NotFoundError(f"no decision has the id {shown(decision_id)}, or it was erased")


def has_successor(successor_id: str) -> ForbiddenError:
    return ForbiddenError(f"that decision was already followed up or overridden by {successor_id}; go on from that one")

"""The personal part of a stored decision: what was asked, and all that was worked out.

These are stored as MessagePack, by position. A new field goes at the end, with a default.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from decision.engine.explain.reasons import Reason
from decision.engine.run.plan import PlanStep
from decision.engine.run.timing import Timing


class Override(msgspec.Struct, frozen=True, array_like=True):
    who: str
    why: str
    customer_reason: str


class Trial(msgspec.Struct, frozen=True, array_like=True):
    """A decision's place in an experiment. A follow-up or an override keeps only the arm."""

    arm: str
    chances: dict[str, float] = {}  # of each option, over all the arms and after the rules
    recommended: str = ""  # before a holdout or exploration
    shadows: dict[str, str | None] = {}
    by_chance: bool = False  # the holdout or exploration chose it


class Payload(msgspec.Struct, frozen=True, array_like=True, gc=False):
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
    plan: list[PlanStep]
    reasons: list[Reason]
    timing: Timing
    remote_scores: dict[bytes, float]
    amended: dict[str, Any]  # for each input that a follow-up changed, the value it had
    override: Override | None = None
    trial: Trial | None = None
    allocated: bool = False  # a run's limits chose among the options
    on_both_clocks: bool = False  # the rules' dates were checked against the real time too


pack_payload = msgspec.msgpack.Encoder().encode
unpack_payload = msgspec.msgpack.Decoder(Payload).decode

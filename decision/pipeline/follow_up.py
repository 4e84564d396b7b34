"""What a follow-up inherits from the decision before it."""

from typing import Any, NamedTuple

import msgspec

from decision.errors import ForbiddenError, InputError, shown
from decision.journal.payload import Trial
from decision.pipeline.archive import Archive, has_successor
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Request


class FollowUp(NamedTuple):
    request: Request  # with all that it inherits
    version: str
    amended: dict[str, Any]  # for each input that it changes, the value before
    trial: Trial | None
    first_id: str


def inherit(archive: Archive, request: Request, time: int, as_of: int) -> FollowUp:
    previous = archive.get(request.previous_decision_id)
    inherited = {"policy": previous.policy, "subject_id": previous.subject_id, "account_id": previous.account_id}
    for name, value in inherited.items():
        if getattr(request, name) not in ("", value):
            raise InputError.on(name, f"{name} differs from that of the previous decision")
    settled = previous.payload.observed | {previous.stage: previous.option}
    for name, value in settled.items():
        if request.observed.get(name, value) != value:
            cause = f"'{name}' was {shown(value)}; to choose otherwise, record an override"
            raise InputError.on(f"observed.{name}", cause)
    if override := archive.override_of(previous.id):
        raise has_successor(override.id)
    require_unexpired(previous, time, as_of)
    before = previous.inputs
    amended = {name: before.get(name) for name, value in request.inputs.items() if value != before.get(name)}
    inputs = before | request.inputs
    whole = msgspec.structs.replace(request, **inherited, inputs=inputs, observed=settled | request.observed)
    return FollowUp(whole, previous.policy_version, amended, inherited_trial(previous), archive.first_id(previous))


def inherited_trial(previous: Decision) -> Trial | None:
    return previous.payload.trial and Trial(previous.payload.trial.arm)


def require_unexpired(previous: Decision, time: int, as_of: int) -> None:
    """Both clocks count, so that backdating cannot reopen a decision whose facts have gone stale."""
    if max(time - previous.entry.time, as_of - previous.entry.as_of) > previous.lifetime:
        days = previous.layout.expires_after_days
        raise ForbiddenError(f"that decision expired after {days:g} days; ask for a new one")

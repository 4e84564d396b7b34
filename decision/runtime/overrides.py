"""Logs a person's different decision as a record of its own, after the one that it overrides."""

from typing import NamedTuple

import msgspec
import numpy as np

from decision.engine.cases import Cases
from decision.engine.layout import CHOICE, DEGRADED, FALLBACK
from decision.engine.reasons import Reason
from decision.errors import ConflictError, ForbiddenError, InputError, shown, suggest
from decision.journal.records import RELEASED, RESERVED, new_ids, new_salts
from decision.runtime.archive import Logged, Override, Trial
from decision.runtime.decider import Decider, require_open
from decision.runtime.events import reservation
from decision.runtime.pasts import Pasts, events_of
from decision.runtime.policy import Decision
from decision.runtime.requests import check_text
from decision.times import now

_LONGEST_TEXT = 2000


class OverrideRequest(NamedTuple):
    decision_id: str
    option: str
    who: str
    why: str
    customer_reason: str = ""
    as_of: int | None = None
    caller: str = ""


def record_override(decider: Decider, request: OverrideRequest) -> Logged:
    """A decision is overridden once, so a retry is safe. To change it again, override the override."""
    for name in ("decision_id", "option", "who", "why", "customer_reason"):
        check_text(name, text := getattr(request, name), _LONGEST_TEXT)
        if not text.strip() and name != "customer_reason":
            raise InputError.on(name, f"{name} is required")
    archive, note, time = decider.archive, Override(request.who, request.why, request.customer_reason), now()
    original = archive.get(request.decision_id)
    with archive.transaction([original.payload.subject_id or original.id]):
        if done := archive.override_of(original.id):
            if (done.decision.option, done.payload.override) == (request.option, note):
                return done
            raise ConflictError(f"that decision was already overridden by {done.id}; override that one to change it")
        if follower := archive.journal.follower_of(original.id):
            raise ForbiddenError(f"that decision was followed up by {follower}; override that one instead")
        decider.require_approved(original)
        as_of = max(time, original.as_of) if request.as_of is None else request.as_of
        require_open(original, time, as_of)
        decision = _with_option(_brought_up_to_date(decider, original, as_of), request.option)
        if decision.adverse and not request.customer_reason.strip():
            raise InputError.on(
                "customer_reason", "an adverse override needs customer_reason: what the customer is told"
            )
        payload = msgspec.structs.replace(
            original.payload,
            salt=new_salts(1)[0],
            request_id="",
            fingerprint=b"",
            previous_decision_id=original.id,
            history=decision.history_numbers,
            numbers=list(decision.numbers),
            plan=decision.plan,
            reasons=[Reason("reviewer", request.customer_reason, "other"), *decision.reasons]
            if decision.adverse
            else [],
            timing=decision.source.timer(decision.step).timings(
                Cases.of([decision.case]), np.array([decision.numbers]), legal_only=True
            )[0],
            remote_scores=decision.case.remote_scores,
            amended={},
            allotted=False,
            new_words=decision.case.new_words,
            override=note,
            trial=Trial.following(original.payload.trial),
        )
        logged = Logged(new_ids(1, time)[0], time, as_of, decision, payload)
        archive.journal.add_decisions([archive.pack(logged, request.caller, archive.override_key(original.id))])
        if (held := reservation(archive, original.id, original.decision.channel)) and held.state == RESERVED:
            archive.journal.update_event(held._replace(state=RELEASED))
        archive.journal.add_events(list(events_of(logged, decision.source.definition)))
    return logged


def _brought_up_to_date(decider: Decider, original: Logged, as_of: int) -> Decision:
    """The law binds a person at the time they choose, with all that has happened since."""
    decision, subject = decider.revive(original), original.payload.subject_id
    policy = decision.source
    past = Pasts(decider.archive.journal, [(policy, [subject], as_of)]).of(
        policy, subject, original.payload.account_id, original.id, in_its_place=True
    )
    case = policy.engine.encoder.dated(decision.case, as_of, past)
    numbers = policy.engine.outputs(decision.step.program, Cases.of([case]))[0].tolist()
    return Decision(policy, decision.step, case, [decision.numbers[CHOICE], *numbers[1:]])


def _with_option(original: Decision, name: str) -> Decision:
    options = {option.name: index for index, option in enumerate(original.layout.options)}
    if name not in options:
        raise InputError.on("option", f"'{original.stage}' has no option {shown(name)}{suggest(name, options)}")
    if name == original.option:
        raise InputError.on("option", f"'{name}' is the option that was taken, so there is nothing to override")
    option = original.layout.options[options[name]]
    for rule in original.rules_against(option):
        if (text := original.layout.rules[rule]).legal:
            how = "could not be checked" if rule in original.unchecked else "forbids it"
            raise ForbiddenError(f"'{name}' cannot be chosen: the legal rule '{rule}' {how}. {text.reason}".strip())
    numbers = original.numbers_with(options[name])
    numbers[FALLBACK] = numbers[DEGRADED] = 0
    return Decision(original.source, original.step, original.case, numbers)

"""Logs a person's different decision as a record of its own, after the one that it overrides."""

from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from decision.engine.cases import Cases
from decision.engine.layout import CHOICE, DEGRADED, FALLBACK
from decision.engine.reasons import Reason
from decision.errors import ForbiddenError, InputError, shown, suggest
from decision.journal.records import RELEASED, RESERVED, new_ids, new_salts
from decision.policy.definition import Rule
from decision.runtime.archive import Logged, Override, Trial, has_successor
from decision.runtime.decider import Decider, require_open
from decision.runtime.events import reservation
from decision.runtime.later_facts import broken_by_later_facts
from decision.runtime.pasts import Pasts, events_of
from decision.runtime.policy import Decision
from decision.runtime.requests import check_text
from decision.times import now, require_plausible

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
    archive = decider.archive
    note = Override(request.who, request.why, request.customer_reason)
    with archive.locked(request.decision_id) as original:
        time = now()
        done = archive.override_of(original.id)
        if done and (done.decision.option, done.payload.override) == (request.option, note):
            return done
        for successor_id in archive.journal.successors([original.id]).values():
            raise has_successor(successor_id)
        require_plausible(request.as_of, time, "as_of")
        decider.require_approved(original)
        as_of = max(time, original.as_of) if request.as_of is None else request.as_of
        require_open(original, time, as_of)
        decision = _with_option(_brought_up_to_date(decider, original, as_of, time), request.option)
        if decision.chosen.is_contact:
            option = int(decision.numbers[CHOICE])
            rules = broken_by_later_facts(archive, original, decision, decision.case, option)
            _refuse(request.option, [_cause(rule, "forbids it, by a later decision's inputs") for rule in rules])
        if decision.adverse and not request.customer_reason.strip():
            raise InputError.on(
                "customer_reason", "an adverse override needs customer_reason: what the customer is told"
            )
        payload = msgspec.structs.replace(
            original.payload,
            salt=new_salts(1)[0],
            request_id="",
            subject_id=original.subject_id,
            account_id=original.account_id,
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
            on_both_clocks=True,
            new_words=decision.case.new_words,
            override=note,
            trial=Trial.following(original.payload.trial),
        )
        logged = Logged(new_ids(1, time)[0], time, as_of, decision, payload)
        archive.journal.add_decisions([archive.pack(logged, request.caller, archive.override_key(original.id))])
        if (held := reservation(archive, original.id, original.decision.channel)) and held.state == RESERVED:
            released = held._replace(state=RELEASED, caller=request.caller, recorded_at=time)
            archive.journal.replace_events({held: released})
        archive.journal.add_events(list(events_of(logged, decision.source.definition, request.caller)))
    return logged


def _brought_up_to_date(decider: Decider, original: Logged, as_of: int, clock: int) -> Decision:
    """The law binds a person at the time they choose, with all that has happened since."""
    decision, subject = decider.revive(original), original.subject_id
    policy = decision.source
    past = Pasts(decider.archive.journal, [(policy, [subject], as_of)]).of(
        policy, subject, original.account_id, original.id, replaced=(RESERVED,)
    )
    case = policy.engine.encoder.dated(decision.case, as_of, past, clock)
    numbers = policy.engine.outputs(decision.step.program, Cases.of([case]))[0].tolist()
    return Decision(policy, decision.step, case, [decision.numbers[CHOICE], *numbers[1:]])


def _with_option(original: Decision, name: str) -> Decision:
    options = {option.name: index for index, option in enumerate(original.layout.options)}
    if name not in options:
        raise InputError.on("option", f"'{original.stage}' has no option {shown(name)}{suggest(name, options)}")
    if name == original.option:
        raise InputError.on("option", f"'{name}' is the option that was taken, so there is nothing to override")
    option = original.layout.options[options[name]]
    against = original.rules_against(option)
    causes = [
        _cause(rule, "could not be checked" if rule.name in original.unchecked else "forbids it")
        for rule in original.step.choice.rules
        if rule.legal and rule.name in against and not _all_are_open(original, rule)
    ]
    _refuse(name, causes)
    numbers = original.numbers_with(options[name])
    numbers[FALLBACK] = numbers[DEGRADED] = 0
    return Decision(original.source, original.step, original.case, numbers)


def _all_are_open(decision: Decision, rule: Rule) -> bool:
    """A person who could lawfully choose any of the options that the rule wants open has met it by choosing."""
    if rule.opens is None:
        return False
    closing = {each.name for each in decision.step.choice.rules if each.legal and each.opens is None}
    options = compress(decision.layout.options, rule.opens)
    return all(closing.isdisjoint(decision.rules_against(option)) for option in options)


def _cause(rule: Rule, how: str) -> str:
    return f"the legal rule '{rule.name}' {how}" + (f" ({rule.reason})" if rule.reason else "")


def _refuse(option: str, causes: list[str]) -> None:
    if causes:
        raise ForbiddenError(f"'{option}' cannot be chosen: {'; '.join(causes)}")

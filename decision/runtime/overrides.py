"""Logs a person's different decision as a record of its own, after the one that it overrides."""

from typing import NamedTuple

import msgspec

from decision.engine.layout import CHOICE, DEGRADED, EXPECTED_VALUE, FALLBACK
from decision.engine.reasons import Reason
from decision.errors import ConflictError, ForbiddenError, InputError, shown, suggest
from decision.journal.records import new_ids, new_salts, now
from decision.journal.sqlite import DuplicateError
from decision.runtime.archive import Logged, Override
from decision.runtime.decider import Decider, require_open
from decision.runtime.policy import Decision

_LONGEST_TEXT = 2000


class OverrideRequest(NamedTuple):
    decision_id: str
    option: str
    who: str
    why: str
    customer_reason: str = ""
    caller: str = ""


def record_override(decider: Decider, request: OverrideRequest) -> Logged:
    """A decision is overridden once, so a retry is safe. To change it again, override the override."""
    for name, text in request._asdict().items():
        if len(text) > _LONGEST_TEXT or (name in ("decision_id", "option", "who", "why") and not text.strip()):
            raise InputError.on(
                name,
                f"{name} is required"
                if len(text) <= _LONGEST_TEXT
                else f"{name} may hold {_LONGEST_TEXT:,} characters at most",
            )
    archive, note, time = decider.archive, Override(request.who, request.why, request.customer_reason), now()
    original = archive.get(request.decision_id)
    if done := archive.override_of(original.id):
        if (done.decision.option, done.payload.override) == (request.option, note):
            return done
        raise ConflictError(f"that decision was already overridden by {done.id}; override that one to change it")
    require_open(original, time, time if original.as_of == original.time else original.as_of)
    decision = _with_option(decider.revive(original), request.option)
    stated = [Reason("reviewer", request.customer_reason, "other")] if request.customer_reason else []
    reasons = stated + decision.reasons if decision.adverse else []
    if decision.adverse and not stated:
        raise InputError.on("customer_reason", "an adverse override needs customer_reason: what the customer is told")
    payload = msgspec.structs.replace(
        original.payload,
        salt=new_salts(1)[0],
        request_id="",
        fingerprint=b"",
        previous_decision_id=original.id,
        numbers=list(decision.numbers),
        plan=decision.plan,
        reasons=reasons,
        amended={},
        override=note,
    )
    logged = Logged(new_ids(1, time)[0], time, original.as_of, decision, payload)
    try:
        archive.journal.add_decisions([archive.pack(logged, request.caller, archive.override_key(original.id))])
    except DuplicateError:  # another process was first
        return record_override(decider, request)
    return logged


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
    numbers = list(original.numbers)
    numbers[CHOICE], numbers[EXPECTED_VALUE] = options[name], numbers[option.value]
    numbers[FALLBACK] = numbers[DEGRADED] = 0
    return original.with_numbers(numbers)

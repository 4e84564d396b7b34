"""Checks a recommended contact again at the moment of making it."""

from typing import NamedTuple

from decision.engine.layout import CHOICE
from decision.engine.reasons import Reason
from decision.engine.timing import HORIZON
from decision.errors import InputError
from decision.journal.records import CONFIRMED, RELEASED
from decision.runtime.decider import Decider
from decision.runtime.events import reservation
from decision.runtime.pasts import Pasts


class Verdict(NamedTuple):
    """The contact may be made if there is no reason against it."""

    against: list[Reason]
    valid_until: int | None = None
    opens_at: int | None = None


def check_contact(decider: Decider, decision_id: str, time: int) -> Verdict:
    archive = decider.archive
    logged = archive.get(decision_id)
    payload, end = logged.payload, logged.payload.timing.valid_until
    if end is None:
        raise InputError.on("decision_id", f"that decision is '{logged.decision.option}', which is no contact")
    decision = decider.revive(logged)
    policy, option = decision.source, int(decision.numbers[CHOICE])
    with archive.transaction([payload.subject_id]):
        held = reservation(archive, logged.id, decision.channel)
        ended = {
            "overridden": (archive.override_of(logged.id) is not None, "A person has overridden this recommendation"),
            "released": (held and held.state == RELEASED, "Its reservation was released"),
            "already_made": (held and held.state == CONFIRMED, "This contact was already made"),
            "expired": (time >= end, "The recommendation has expired; ask for a new one"),
        }
        past = Pasts(archive.journal, [(policy, [payload.subject_id], time)]).of(
            policy, payload.subject_id, payload.account_id, logged.id, in_its_place=True
        )
        case, timer = policy.engine.encoder.dated(decision.case, time, past), policy.timer(decision.step)
        by_a_person = payload.override is not None  # who has already set the house rules aside
        rules = [rule for rule in timer.standing(case, option) if rule.legal or not by_a_person]
        against = [Reason(rule.name, rule.reason or rule.name, "rule", rule.source) for rule in rules]
        against += [Reason(code, text, "other") for code, (holds, text) in ended.items() if holds]
        flip = timer.flip(case, option, bool(rules), time + HORIZON if rules else end, by_a_person)
        if against:
            return Verdict(against, opens_at=flip if rules else None)
        if held and held.time < time:  # the window that it counts in starts when it is really made
            archive.journal.update_event(held._replace(time=time))
        return Verdict([], valid_until=flip or end)

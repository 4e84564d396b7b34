"""Checks a recommended contact again at the moment of making it."""

from typing import NamedTuple

from decision.cases.later_facts import broken_by_later_facts, broken_under_served_version
from decision.cases.reports.events import reservation
from decision.engine.compile.layout import CHOICE
from decision.engine.explain.reasons import Reason
from decision.engine.history.columns import IS_CLEARED, IS_RESERVED
from decision.engine.run.timing import HORIZON
from decision.errors import InputError
from decision.journal.records import CLEARED, CONFIRMED, RELEASED
from decision.pipeline.decider import Decider
from decision.pipeline.history.logged_cases import history_of_case
from decision.times import now


class ContactCheck(NamedTuple):
    """The contact may be made if there is no reason against it."""

    against: list[Reason]
    valid_until: int | None = None
    opens_at: int | None = None


def check_contact(decider: Decider, decision_id: str, as_of: int | None = None, caller: str = "") -> ContactCheck:
    """Checks that the contact is lawful now, on the real clock, and also at `as_of` if that is given."""
    archive = decider.archive
    # This comes before the lock, because it may have to compile a policy.
    decision = archive.rebuild_decision(archive.get(decision_id))
    policy, stage, row = decision.source
    option = int(decision.numbers[CHOICE])
    timer = policy.timer(stage)
    end = decision.timing.valid_until
    if end is None:
        raise InputError.on(
            "decision_id", f"that decision is '{decision.option}', which is not a contact, so there is nothing to check"
        )
    with archive.locked(decision_id) as logged:
        clock = now()
        times = [clock] if as_of is None else [clock, as_of]
        history = history_of_case(archive, policy, logged, min(times), replaced=IS_RESERVED | IS_CLEARED)
        accounts = [policy.encoder.dated(row, time, history, clock) for time in times]
        by_a_person = logged.payload.override is not None  # a person has already set the house rules aside
        by_time = [
            [rule for rule in timer.rules_against(account, option) if rule.legal or not by_a_person]
            for account in accounts
        ]
        by_facts = broken_by_later_facts(archive, logged, decision, accounts[0], [decision.chosen])
        by_facts += broken_under_served_version(decider, logged, logged.channel, clock, clock)
        rules = {rule.name: rule for each in (*by_time, by_facts) for rule in each}
        against = [Reason(rule.name, rule.reason or rule.name, "rule", rule.source) for rule in rules.values()]

        held = reservation(archive, logged.id, decision.channel)
        ended = {
            "overridden": (archive.override_of(logged.id) is not None, "A person has overridden this recommendation"),
            "released": (held and held.state == RELEASED, "Its reservation was released"),
            "already_made": (held and held.state == CONFIRMED, "This contact was already made"),
            "expired": (max(times) >= end, "The recommendation has expired; ask for a new one"),
        }
        against += [Reason(code, text, "other") for code, (holds, text) in ended.items() if holds]
        if against:
            closed = [account for account, each in zip(accounts, by_time, strict=True) if each]
            if not closed or {rule.name for rule in by_facts} - {rule.name for rule in by_time[0]}:
                return ContactCheck(against)
            return ContactCheck(
                against, opens_at=timer.next_change(closed[0], option, True, closed[0].now + HORIZON, by_a_person)
            )
        if held:  # the window that it counts in starts when it is really made
            cleared = held._replace(state=CLEARED, time=clock, caller=caller, recorded_at=clock)
            archive.journal.replace_events({held: cleared})
        return ContactCheck([], valid_until=timer.next_change(accounts[0], option, False, end, by_a_person) or end)

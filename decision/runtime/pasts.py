"""Subjects' pasts as the journal has them, and the events that a decision adds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from decision.journal.journal import Journal
from decision.journal.records import CONFIRMED, RESERVED, Event
from decision.policy.history import Happening, Past
from decision.policy.schema import CHANNELS
from decision.runtime.archive import Logged
from decision.runtime.policy import Decision, Policy
from decision.times import EARLIEST


class Pasts:
    """Read it under the journal's write lock, so that nobody else can reserve what it shows as free."""

    def __init__(self, journal: Journal, wanted: Sequence[tuple[Policy, str, int]]) -> None:
        """For each policy, subject and time that will be asked about."""
        subjects: dict[Policy, dict[str, int]] = defaultdict(dict)
        for policy, subject, time in wanted:
            if policy.horizons:
                subjects[policy][subject] = min(time, subjects[policy].get(subject, time))
        self._events: dict[Policy, dict[str, list[Event]]] = {}
        for policy, times in subjects.items():
            since = {
                kind: int(max(min(times.values()) - reach, EARLIEST - 1)) for kind, reach in policy.horizons.items()
            }
            self._events[policy] = journal.events(list(times), since)

    def of(self, policy: Policy, subject: str, account: str, earlier: str = "", in_its_place: bool = False) -> Past:
        """What an `earlier` decision on the same case recorded of itself does not count again.

        Its contact does, unless that is still only reserved and this one would take its place.
        """
        past: dict[str, list[Happening]] = {}
        for event in self._events[policy].get(subject, ()) if policy.horizons else ():
            if event.id != earlier or (event.kind in CHANNELS and not (in_its_place and event.state == RESERVED)):
                on_account = not account or event.account_id in ("", account)
                past.setdefault(event.kind, []).append(Happening(event.time, event.amount, on_account))
        return past

    def add(self, events: Iterable[Event]) -> None:
        """Events of this block, which later requests in it must see."""
        for event in events:
            for by_subject in self._events.values():
                by_subject.setdefault(event.subject_id, []).append(event)


def events_of(logged: Logged, decision: Decision) -> Iterator[Event]:
    """A contact's reservation, and what the policy says that this decision is."""
    subject, account = logged.payload.subject_id, logged.payload.account_id
    if not subject:
        return
    if decision.channel:
        yield Event(subject, decision.channel, logged.as_of, logged.id, account, 0.0, RESERVED)
    definition = decision.source.definition
    for emission in definition.emissions:
        if (
            (decision.stage, decision.option) in emission.options
            if emission.options
            else not logged.payload.previous_decision_id
        ):
            amount = (
                0.0
                if emission.amount is None
                else logged.inputs.get(emission.amount, definition.inputs[emission.amount].default or 0)
            )
            yield Event(subject, emission.kind, logged.as_of, logged.id, account, float(amount), CONFIRMED)

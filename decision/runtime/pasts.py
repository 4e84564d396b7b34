"""Subjects' pasts as the journal has them, and the events that a decision adds."""

from collections.abc import Iterable, Iterator, Sequence

from decision.journal.journal import Journal
from decision.journal.records import CONFIRMED, RESERVED, Event, pseudonym
from decision.policy.definition import Definition
from decision.policy.history import Happening, Past
from decision.policy.schema import CHANNELS
from decision.runtime.archive import Logged
from decision.runtime.policy import Policy
from decision.times import EARLIEST

_NOTHING: Past = {}


class Pasts:
    """Read it with the subjects locked, so that nobody else can reserve what it shows as free."""

    def __init__(self, journal: Journal | None, wanted: Sequence[tuple[Policy, Sequence[str], int]]) -> None:
        """For each policy, the subjects and the earliest time that will be asked about. No journal, no past."""
        self._events: dict[Policy, dict[str, list[Event]]] = {}
        for policy in {policy for policy, _, _ in wanted if policy.horizons}:
            subjects = [subject for each, some, _ in wanted if each is policy for subject in some]
            earliest = min(time for each, _, time in wanted if each is policy)
            since = {kind: int(max(earliest - reach, EARLIEST - 1)) for kind, reach in policy.horizons.items()}
            self._events[policy] = journal.events(subjects, since) if journal else {}
        self.stored = {event for each in self._events.values() for events in each.values() for event in events}

    def of(self, policy: Policy, subject: str, account: str, earlier: str = "", in_its_place: bool = False) -> Past:
        """What an `earlier` decision on the same case recorded of itself does not count again.

        Its contact does, unless that is still only reserved and this one would take its place.
        """
        if not policy.horizons or subject not in self._events[policy]:
            return _NOTHING
        past: dict[str, list[Happening]] = {}
        for event in self._events[policy][subject]:
            if event.id != earlier or (event.kind in CHANNELS and not (in_its_place and event.state == RESERVED)):
                on_account = (
                    not account
                    or event.account_id in ("", account)
                    or (event.subject_id != subject and event.account_id == pseudonym(account))
                )
                past.setdefault(event.kind, []).append(Happening(event.time, event.amount, on_account))
        return past

    def add(self, events: Iterable[Event]) -> None:
        """Events of this block, which later requests in it must see."""
        for event in events:
            for by_subject in self._events.values():
                by_subject.setdefault(event.subject_id, []).append(event)


def events_of(logged: Logged, definition: Definition) -> Iterator[Event]:
    """A contact's reservation, and what the policy says that this decision is."""
    decision, subject, account = logged.decision, logged.payload.subject_id, logged.payload.account_id
    if not subject:
        return
    if decision.channel:
        yield Event(subject, decision.channel, logged.as_of, logged.id, account, 0.0, RESERVED)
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

"""Subjects' pasts as the journal has them, and the events that a decision adds."""

from collections.abc import Container, Iterable, Iterator, Sequence

from decision.journal.journal import Journal
from decision.journal.records import CONFIRMED, RESERVED, Event, pseudonyms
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

    def of(self, policy: Policy, subject: str, account: str, earlier: str = "", replaced: Container[str] = ()) -> Past:
        """What an `earlier` decision on the same case recorded of itself does not count again.

        Its contact does, unless that is in one of the states in which this one has `replaced` it.
        """
        if not policy.horizons or subject not in self._events[policy]:
            return _NOTHING
        past: dict[str, list[Happening]] = {}
        for event in self._events[policy][subject]:
            if event.id != earlier or (event.kind in CHANNELS and event.state not in replaced):
                on_account = (
                    not account
                    or event.account_id in ("", account)
                    or (event.subject_id != subject and event.account_id in pseudonyms(account))
                )
                on_part_only = bool(event.account_id) and not account
                happening = Happening(event.time, event.amount, on_account, event.result, on_part_only)
                past.setdefault(event.kind, []).append(happening)
        return past

    def add(self, events: Iterable[Event]) -> None:
        """Events of this block, which later requests in it must see."""
        for event in events:
            for by_subject in self._events.values():
                by_subject.setdefault(event.subject_id, []).append(event)


def events_of(logged: Logged, definition: Definition, caller: str) -> Iterator[Event]:
    """A contact's reservation, and what the policy says that this decision is."""
    decision = logged.decision
    subject = logged.payload.subject_id
    if not subject:
        return

    def event(kind: str, time: int, amount: float, state: str) -> Event:
        return Event(subject, kind, time, logged.id, logged.account_id, amount + 0.0, state, "", caller, logged.time)

    if decision.channel:  # no contact is made before it is decided, whatever `as_of` says
        yield event(decision.channel, max(logged.as_of, logged.time), 0.0, RESERVED)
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
            yield event(emission.kind, logged.as_of, float(amount), CONFIRMED)

"""Subjects' histories as the journal has them, and the events that a decision adds."""

from collections.abc import Container, Iterable, Iterator, Sequence

from decision.journal.journal import Journal
from decision.journal.records import CONFIRMED, RESERVED, Event, pseudonyms
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Requests
from decision.policy.definition import Definition
from decision.policy.history import History, HistoryEvent
from decision.policy.text.schema import CHANNELS
from decision.times import EARLIEST

_NOTHING: History = {}


class Histories:
    """Read it with the subjects locked, so that nobody else can reserve a contact that it shows as free."""

    def __init__(
        self, journal: Journal | None = None, wanted: Sequence[tuple[CompiledPolicy, Sequence[str], int]] = ()
    ) -> None:
        """`wanted` has, for each policy, the subjects and the earliest time that will be asked about.

        Without a journal, nobody has a history.
        """
        self._events: dict[CompiledPolicy, dict[str, list[Event]]] = {}
        for policy in {policy for policy, _, _ in wanted if policy.horizons}:
            subjects = [subject for each, some, _ in wanted if each is policy for subject in some]
            earliest = min(time for each, _, time in wanted if each is policy)
            since = {kind: int(max(earliest - reach, EARLIEST - 1)) for kind, reach in policy.horizons.items()}
            self._events[policy] = journal.events(subjects, since) if journal else {}
        self.stored = {event for each in self._events.values() for events in each.values() for event in events}

    @classmethod
    def read(cls, journal: Journal | None, blocks: Sequence[Requests]) -> "Histories":
        """All that these requests need."""
        blocks = [each for each in blocks if each.policy.horizons and len(each)]
        return cls(journal, [(each.policy, each.details.subject_ids, int(each.inputs.now.min())) for each in blocks])

    def of(
        self, policy: CompiledPolicy, subject: str, account: str, earlier: str = "", replaced: Container[str] = ()
    ) -> History:
        """What an `earlier` decision on the same case recorded of itself does not count again.

        Its contact does, unless that is in one of the states in which this one has `replaced` it.
        """
        if not policy.horizons or subject not in self._events[policy]:
            return _NOTHING
        history: dict[str, list[HistoryEvent]] = {}
        for event in self._events[policy][subject]:
            if event.id == earlier and (event.kind not in CHANNELS or event.state in replaced):
                continue
            on_account = (
                not account
                or event.account_id in ("", account)
                or (event.subject_id != subject and event.account_id in pseudonyms(account))
            )
            on_part_only = bool(event.account_id) and not account
            seen = HistoryEvent(event.time, event.amount, on_account, event.result, on_part_only)
            history.setdefault(event.kind, []).append(seen)
        return history

    def add(self, events: Iterable[Event]) -> None:
        """Events that are not stored yet, and that later requests must see."""
        for event in events:
            for by_subject in self._events.values():
                by_subject.setdefault(event.subject_id, []).append(event)


def events_of(decision: Decision, definition: Definition) -> Iterator[Event]:
    """A contact's reservation, and the events that the policy says this decision adds."""
    entry = decision.entry
    payload = entry.payload
    if not payload.subject_id:
        return

    def event(kind: str, time: int, amount: float, state: str) -> Event:
        ids = (entry.id, payload.account_id)
        return Event(payload.subject_id, kind, time, *ids, amount + 0.0, state, "", entry.caller, entry.time)

    contact_time = max(entry.as_of, entry.time)  # contacts count on the real clock, however old `as_of` is
    if decision.channel:
        yield event(decision.channel, contact_time, 0.0, RESERVED)
    for generated in definition.generated_events:
        if generated.options and (decision.stage, decision.option) not in generated.options:
            continue
        if not generated.options and payload.previous_decision_id:
            continue
        amount = 0.0
        if generated.amount is not None:
            amount = float(decision.inputs.get(generated.amount, definition.inputs[generated.amount].default or 0))
        yield event(
            generated.kind, contact_time if generated.kind == "conversation" else entry.as_of, amount, CONFIRMED
        )

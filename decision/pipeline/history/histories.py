"""The histories that some requests need: what the journal holds, and what earlier requests among them add."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from decision.journal.records import Event, pseudonyms
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.history.index import EventIndex
from decision.pipeline.history.reader import EventReader, StoredEvents
from decision.pipeline.requests import Requests
from decision.policy.history import History, Selection
from decision.policy.text.schema import CHANNELS
from decision.policy.timeline import Timeline

_NOTHING: History = {}
_Key = tuple[CompiledPolicy, str]  # and a subject


class Histories:
    """Read it with the subjects locked, so that nobody else can reserve a contact that it shows as free."""

    def __init__(
        self, reader: EventReader | None = None, wanted: Sequence[tuple[CompiledPolicy, Sequence[str], int]] = ()
    ) -> None:
        """`wanted` has, for each policy, the subjects and the earliest time that will be asked about.

        Without a reader, nobody has a history.
        """
        self._stored: dict[CompiledPolicy, dict[str, list[StoredEvents]]] = {}
        for policy in {policy for policy, _, _ in wanted if policy.horizons}:
            subjects = [subject for each, some, _ in wanted if each is policy for subject in some]
            earliest = min(time for each, _, time in wanted if each is policy)
            self._stored[policy] = reader.read(policy, subjects, earliest) if reader else {}
        self._added: dict[_Key, EventIndex] = {}
        self._not_indexed: dict[_Key, list[Event]] = defaultdict(list)  # most are never asked about
        # This is equal in two readings only if they found the same events.
        self.state = {
            (policy, stored.name): stored.state
            for policy, by_subject in self._stored.items()
            for some in by_subject.values()
            for stored in some
        }

    @classmethod
    def read(cls, reader: EventReader | None, blocks: Sequence[Requests]) -> "Histories":
        """All that these requests need."""
        blocks = [each for each in blocks if each.policy.horizons and len(each)]
        return cls(reader, [(each.policy, each.details.subject_ids, int(each.inputs.now.min())) for each in blocks])

    def of(
        self, policy: CompiledPolicy, subject: str, account: str, earlier: str = "", replaced: Container[str] = ()
    ) -> History:
        """What an `earlier` decision on the same case recorded of itself does not count again.

        Its contact does, unless that is in one of the states in which this one has `replaced` it.
        """
        if not policy.horizons:
            return _NOTHING
        history: dict[Selection, Timeline] = {}
        accounts = [account] if account else []
        for stored in self._stored[policy].get(subject, ()):
            index = stored.index
            if earlier:
                index = index.copy()
                for kind in policy.horizons:
                    event = stored.events.get((earlier, kind))
                    if event and (kind not in CHANNELS or event.state in replaced):
                        index.remove(event)
            is_pseudonym = stored.name != subject
            index.add_to(history, [account, *pseudonyms(account)] if account and is_pseudonym else accounts)
        if added := self._index_of_added((policy, subject)):
            added.add_to(history, accounts)
        return history

    def add(self, events: Iterable[Event]) -> None:
        """Events that are not stored yet, and that later requests must see."""
        for event in events:
            for policy in self._stored:
                self._not_indexed[policy, event.subject_id].append(event)

    def copy(self, subjects: Iterable[str]) -> "Histories":
        """For these subjects only. What is added to the copy leaves this one as it is."""
        other = Histories()
        other._stored = self._stored
        keys = ((policy, subject) for subject in subjects for policy in self._stored)
        other._added = {key: index.copy() for key in keys if (index := self._index_of_added(key))}
        return other

    def _index_of_added(self, key: _Key) -> EventIndex | None:
        if key in self._not_indexed:
            if key not in self._added:
                self._added[key] = EventIndex(key[0].selections)
            for event in self._not_indexed.pop(key):
                self._added[key].add(event)
        return self._added.get(key)

"""Reads subjects' events from the journal. Those of a subject with many are kept, so that only changes are read again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from decision.journal.busy_subjects import MANY_EVENTS, Revision
from decision.journal.journal import Journal
from decision.journal.records import RELEASED, Event
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.history.index import EventIndex
from decision.times import DAY, EARLIEST, now

MOST_EVENTS_KEPT = 300_000


@dataclass
class StoredEvents:
    """The events that count under one name, which is a subject's id or its pseudonym."""

    name: str
    events: dict[tuple[str, str], Event]  # by id and kind
    index: EventIndex
    # The rest is for a subject with many events.
    revision: Revision | None = None
    earliest: int = 0  # the events serve any decision as of this time or later
    most_events: int = 0  # beyond this they are read again, which drops those that have left every window

    @property
    def state(self) -> object:
        """It is equal in two readings only if the events are."""
        return self.revision or self.events


class EventReader:
    """For one thread at a time, as its journal is."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._kept: dict[tuple[object, str], StoredEvents] = {}  # the least recently used comes first

    def read(self, policy: CompiledPolicy, subjects: Sequence[str], earliest: int) -> dict[str, list[StoredEvents]]:
        """By subject, all that the policy needs to decide as of the earliest time or later."""
        subject_of = dict(zip(subjects, subjects, strict=True)) | self._journal.stored_pseudonyms(subjects)
        revisions = self._journal.revisions(list(subject_of))
        stored = self._load(policy, [name for name in subject_of if name not in revisions], earliest)
        stored += [self._kept_events(policy, name, revision, earliest) for name, revision in revisions.items()]
        found: dict[str, list[StoredEvents]] = defaultdict(list)
        for each in stored:
            found[subject_of[each.name]].append(each)
        return found

    def _load(self, policy: CompiledPolicy, names: list[str], earliest: int) -> list[StoredEvents]:
        since = {kind: int(max(earliest - reach, EARLIEST - 1)) for kind, reach in policy.horizons.items()}
        return [
            StoredEvents(name, {(each.id, each.kind): each for each in events}, EventIndex(policy.selections, events))
            for name, events in self._journal.events(names, since).items()
        ]

    def _kept_events(self, policy: CompiledPolicy, name: str, revision: Revision, earliest: int) -> StoredEvents:
        key = (policy.definition.history, name)
        kept = self._kept.pop(key, None)
        if kept is None or not self._bring_up_to_date(kept, revision, earliest):
            # Reaching back twice as far as is needed makes it rare for a backdated request to need another reading.
            earliest -= max(now() - earliest, DAY)
            loaded = self._load(policy, [name], earliest)
            kept = loaded[0] if loaded else StoredEvents(name, {}, EventIndex(policy.selections))
            kept.earliest = earliest
            kept.most_events = len(kept.events) * 5 // 4 + 2 * MANY_EVENTS
            self._make_room_for(kept)
        kept.revision = revision
        self._kept[key] = kept
        return kept

    def _bring_up_to_date(self, kept: StoredEvents, revision: Revision, earliest: int) -> bool:
        """False if the events must be read again."""
        assert kept.revision is not None
        if earliest < kept.earliest:
            return False
        if revision == kept.revision:
            return True
        changed = self._journal.changed_events(kept.name, kept.revision, revision)
        if changed is None or len(kept.events) + len(changed) > kept.most_events:
            return False
        for event in changed:
            if old := kept.events.pop((event.id, event.kind), None):
                kept.index.remove(old)
            if event.state != RELEASED:
                kept.events[event.id, event.kind] = event
                kept.index.add(event)
        return True

    def _make_room_for(self, new: StoredEvents) -> None:
        total = sum(each.most_events for each in (new, *self._kept.values()))
        while self._kept and total > MOST_EVENTS_KEPT:
            total -= self._kept.pop(next(iter(self._kept))).most_events

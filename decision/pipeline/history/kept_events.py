"""The events of one busy subject or id, as a reader keeps them in memory."""

import math
from dataclasses import dataclass, replace

import numpy as np

from decision.circuit.kernel import Ints
from decision.engine.history.columns import EVENT, FLAGS, IS_A_CHANGE, IS_RELEASED, KIND, TIME, taken, word_code
from decision.engine.history.event_set import EventSet, split_settled
from decision.engine.history.needs import Need
from decision.journal.history.busy_entities import Revision

_UPKEEP = 50  # what keeping an entity takes besides its events, as a number of events
_LEAST_RECENT = 128  # this many events are scanned faster than they are settled


@dataclass(frozen=True)
class KeptEvents:
    need: Need
    revision: Revision
    earliest: int  # the events serve any decision as of this time or later
    settled: EventSet | None
    recent: Ints
    most_recent: int  # beyond this the recent events should be settled too

    @classmethod
    def of(cls, need: Need, events: Ints, revision: Revision, earliest: int) -> "KeptEvents":
        if events.shape[1] <= _LEAST_RECENT:
            return cls(need, revision, earliest, None, events, 2 * _LEAST_RECENT)
        settled, recent = split_settled(need.columns, events)
        room = max(_LEAST_RECENT, 2 * math.isqrt(len(settled)))
        return cls(need, revision, earliest, settled, recent, recent.shape[1] + room)

    @property
    def size(self) -> int:
        return _UPKEEP + len(self.settled or ()) + int(self.recent.shape[1])

    @property
    def should_settle(self) -> bool:
        return bool(self.recent.shape[1] > self.most_recent)

    def with_changes(self, changes: Ints, revision: Revision) -> "KeptEvents":
        columns = self.need.columns
        recent = self.recent
        if np.bitwise_or.reduce(changes[FLAGS]) & IS_A_CHANGE:
            replaced = changes[EVENT] ^ changes[KIND]
            recent = taken(recent, ~np.isin(recent[EVENT] ^ recent[KIND], replaced))
            changes = unreleased(changes)
            settled = self.settled.events if self.settled else columns.no_events
            is_replaced = np.isin(settled[EVENT] ^ settled[KIND], replaced)
            if is_replaced.any():
                events = columns.joined([taken(settled, ~is_replaced), recent, changes])
                return self.of(self.need, events, revision, self.earliest)
        return replace(self, revision=revision, recent=columns.joined([recent, changes]))

    def settled_again(self, earliest: int) -> "KeptEvents":
        """With the recent events settled too, and without those that have left every window."""
        earliest = max(earliest, self.earliest)
        events = self.need.columns.joined([self.settled.events, self.recent]) if self.settled else self.recent
        is_needed = np.zeros(events.shape[1], bool)
        for kind, start in self.need.starts(earliest).items():
            is_needed |= (events[KIND] == word_code(kind)) & (events[TIME] > start)
        return self.of(self.need, events if is_needed.all() else taken(events, is_needed), self.revision, earliest)


def unreleased(events: Ints) -> Ints:
    is_released = (events[FLAGS] & IS_RELEASED) != 0
    return taken(events, ~is_released) if is_released.any() else events

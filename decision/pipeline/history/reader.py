"""Reads events from the journal. Those of a subject or an id with many are kept, so that only changes are read again."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from decision.circuit.kernel import Ints
from decision.engine.history.columns import EVENT, FLAGS, IS_A_CHANGE, IS_RELEASED, KIND, TIME, taken, word_code
from decision.engine.history.event_set import EventSet, is_among, kind_codes, split_settled
from decision.engine.history.needs import Need
from decision.engine.history.source import KnownEvents
from decision.journal.history import busy_entities, event_keys
from decision.journal.history.busy_entities import Revision
from decision.journal.journal import Journal
from decision.times import DAY, EARLIEST, now

_MOST_KEPT = 4_000_000  # events
_UPKEEP = 50  # what keeping an entity takes besides its events, as a number of events
_LEAST_RECENT = 128  # this many events are scanned faster than they are settled


class Reader(Protocol):
    """`state` gains an entry for each reading. Two readings gain equal entries only if they found the same events."""

    @property
    def old_pseudonyms(self) -> frozenset[int]:
        """The codes of the pseudonyms that schema 2 made."""

    def read(self, need: Need, codes: Collection[int], earliest: int, state: list[object]) -> KnownEvents:
        """All that is needed to decide about these subjects or ids as of the earliest time or later."""

    def latest_of_busy(self, need: Need, codes: Collection[int], up_to: int, count: int) -> dict[int, Ints]:
        """For each of these that has many events, the latest few of each kind."""


@dataclass(frozen=True)
class _Kept:
    revision: Revision
    earliest: int  # the events serve any decision as of this time or later
    settled: EventSet | None
    recent: Ints
    most_recent: int  # beyond this the recent events are settled too

    @classmethod
    def of(cls, need: Need, events: Ints, revision: Revision, earliest: int) -> "_Kept":
        if events.shape[1] <= _LEAST_RECENT:
            return cls(revision, earliest, None, events, 2 * _LEAST_RECENT)
        settled, recent = split_settled(need.columns, events)
        return cls(
            revision, earliest, settled, recent, recent.shape[1] + max(_LEAST_RECENT, 2 * math.isqrt(len(settled)))
        )

    @property
    def size(self) -> int:
        return _UPKEEP + len(self.settled or ()) + int(self.recent.shape[1])


class EventReader:
    """For one thread at a time, as its journal is."""

    def __init__(self, journal: Journal) -> None:
        self.most_kept = _MOST_KEPT
        self._store = journal.store
        self._kept: dict[tuple[Need, int], _Kept] = {}  # the least recently used comes first
        self._size = 0

    @cached_property
    def old_pseudonyms(self) -> frozenset[int]:
        return event_keys.old_pseudonyms(self._store)

    def read(self, need: Need, codes: Collection[int], earliest: int, state: list[object]) -> KnownEvents:
        revisions = self._revisions(need, codes)
        offset = event_keys.entity_of(need.entity, 0)
        others = [code ^ offset for code in codes if code not in revisions]
        records = event_keys.records(self._store, others, _starts(need, earliest))
        state.append((records, revisions))
        events = _unreleased(need.columns.unpack(records))
        if not revisions:
            return KnownEvents(events)
        kept = self._up_to_date(need, revisions, earliest)
        recent = need.columns.joined([events, *(each.recent for each in kept.values())])
        return KnownEvents(recent, None, {code: each.settled for code, each in kept.items() if each.settled})

    def latest_of_busy(self, need: Need, codes: Collection[int], up_to: int, count: int) -> dict[int, Ints]:
        found = {}
        for code in self._revisions(need, codes):
            entity = event_keys.entity_of(need.entity, code)
            records = (event_keys.latest_records(self._store, entity, kind, up_to, count) for kind in need.horizons)
            found[code] = _unreleased(need.columns.unpack(b"".join(records)))
        return found

    def _revisions(self, need: Need, codes: Collection[int]) -> dict[int, Revision]:
        offset = event_keys.entity_of(need.entity, 0)
        listed = busy_entities.revisions(self._store, [code ^ offset for code in codes])
        return {entity ^ offset: revision for entity, revision in listed.items()}

    def _up_to_date(self, need: Need, revisions: Mapping[int, Revision], earliest: int) -> dict[int, _Kept]:
        offset = event_keys.entity_of(need.entity, 0)
        kept = {}
        for code, revision in revisions.items():
            if each := self._kept.pop((need, code), None):
                self._size -= each.size
                if each.earliest <= earliest and each.revision.generation == revision.generation:
                    kept[code] = each
        # Reaching back twice as far as is needed makes it rare for a backdated request to need another reading.
        earliest -= max(now() - earliest, DAY)
        if behind := {code: each.revision for code, each in kept.items() if each.revision != revisions[code]}:
            committed = busy_entities.committed(self._store, behind.values())
            for code, revision in list(behind.items()):
                if (revision.writer, revision.commit_number) not in committed:
                    del behind[code], kept[code]
            known = [(code ^ offset, each.number, revisions[code].number) for code, each in behind.items()]
            changes = need.columns.unpack(event_keys.changed_records(self._store, known))
            changes = taken(changes, is_among(changes[KIND], kind_codes(tuple(need.horizons))))
            for code, own in _by_entity(need, changes, behind):
                kept[code] = _changed(need, kept[code], own, revisions[code], earliest)
        if missing := [code for code in revisions if code not in kept]:
            numbers = {code ^ offset: revisions[code].number for code in missing}
            events = _unreleased(
                need.columns.unpack(event_keys.records_at(self._store, numbers, _starts(need, earliest)))
            )
            for code, own in _by_entity(need, events, missing):
                kept[code] = _Kept.of(need, own, revisions[code], earliest)
        self._keep(need, kept)
        return kept

    def _keep(self, need: Need, wanted: Mapping[int, _Kept]) -> None:
        self._size += sum(each.size for each in wanted.values())
        while self._kept and self._size > self.most_kept:
            self._size -= self._kept.pop(next(iter(self._kept))).size
        self._kept.update(((need, code), each) for code, each in wanted.items())


def _changed(need: Need, kept: _Kept, changes: Ints, revision: Revision, earliest: int) -> _Kept:
    settled = kept.settled.events if kept.settled else need.columns.no_events
    recent = kept.recent
    must_settle = False
    if np.bitwise_or.reduce(changes[FLAGS]) & IS_A_CHANGE:
        replaced = changes[EVENT] ^ changes[KIND]
        recent = taken(recent, ~np.isin(recent[EVENT] ^ recent[KIND], replaced))
        is_replaced = np.isin(settled[EVENT] ^ settled[KIND], replaced)
        if must_settle := bool(is_replaced.any()):
            settled = taken(settled, ~is_replaced)
        changes = _unreleased(changes)
    recent = need.columns.joined([recent, changes])
    if recent.shape[1] <= kept.most_recent and not must_settle:
        return replace(kept, revision=revision, recent=recent)
    earliest = max(earliest, kept.earliest)
    events = need.columns.joined([settled, recent])
    is_needed = np.zeros(events.shape[1], bool)
    for kind, start in _starts(need, earliest).items():
        is_needed |= (events[KIND] == word_code(kind)) & (events[TIME] > start)
    return _Kept.of(need, events if is_needed.all() else taken(events, is_needed), revision, earliest)


def _starts(need: Need, earliest: int) -> dict[str, int]:
    return {kind: int(max(earliest - reach, EARLIEST - 1)) for kind, reach in need.horizons.items()}


def _unreleased(events: Ints) -> Ints:
    is_released = (events[FLAGS] & IS_RELEASED) != 0
    return taken(events, ~is_released) if is_released.any() else events


def _by_entity(need: Need, events: Ints, codes: Collection[int]) -> Iterator[tuple[int, Ints]]:
    entities = events[need.columns.index[need.entity]]
    order = np.argsort(entities, kind="stable")
    wanted = np.array(list(codes), np.int64)
    starts, stops = (np.searchsorted(entities, wanted, side, order).tolist() for side in ("left", "right"))
    for code, start, stop in zip(codes, starts, stops, strict=True):
        yield code, events.take(order[start:stop], axis=1)

"""Reads events from the journal. Those of a subject or an id with many are kept, so that only changes are read again."""

from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from decision.circuit.kernel import Ints
from decision.engine.history.columns import KIND, taken
from decision.engine.history.event_set import EventSet, is_among, kind_codes
from decision.engine.history.needs import Need
from decision.engine.history.source import KnownEvents
from decision.journal.history import busy_entities, event_keys
from decision.journal.history.busy_entities import Revision
from decision.journal.journal import Journal
from decision.journal.store import Store
from decision.pipeline.history.kept_events import KeptEvents, unreleased
from decision.pipeline.selection.stored_versions import NotReadyError
from decision.times import DAY, now

_MOST_KEPT = 4_000_000  # events
_LONG_HISTORY = 5000  # events, which take some milliseconds to read or to settle
Prepare = Callable[[EventSet], object]  # works out ahead of time what a settled set will be asked for


@dataclass
class Reading:
    """One reading of all that some requests need."""

    earliest: int  # the first time that they are decided for
    sent: Mapping[str, set[int]]  # their subjects and ids, by column
    state: list[object]  # it is equal in two readings only if they found the same events
    revisions: dict[int, Revision | None] = field(default_factory=dict)  # of the entities that have been looked up


class Reader(Protocol):
    @property
    def old_pseudonyms(self) -> frozenset[int]:
        """The codes of the pseudonyms that schema 2 made."""

    def read(self, need: Need, codes: Collection[int], reading: Reading, prepare: Prepare) -> KnownEvents:
        """All that is needed to decide about these subjects or ids."""

    def trim(self) -> None:
        """Frees memory, once all that some requests need has been read."""

    def latest_of_busy(self, need: Need, codes: Collection[int], reading: Reading, count: int) -> dict[int, Ints]:
        """For each of these that has many events, the last few of each kind up to the earliest time."""


class Background(NamedTuple):
    """Where long histories are read and settled, so that the deciding thread need not wait."""

    executor: Executor
    connect: Callable[[], Journal]


class HistoryNotReadyError(NotReadyError):
    """Some long histories are being read in the background."""

    def __init__(self, preparation: "Future[KeptEvents]", codes: Collection[int]) -> None:
        super().__init__(preparation, "a long history is still being read; try again shortly")
        self.codes = set(codes)


class EventReader:
    """For one thread at a time, as its journal is."""

    def __init__(self, journal: Journal) -> None:
        self.most_kept = _MOST_KEPT
        self.background: Background | None = None
        self._store = journal.store
        self._kept: dict[tuple[Need, int], KeptEvents] = {}  # the least recently used comes first
        self._coming: dict[tuple[Need, int], Future[KeptEvents]] = {}
        self._just_used: set[tuple[Need, int]] = set()
        self._size = 0

    @cached_property
    def old_pseudonyms(self) -> frozenset[int]:
        return event_keys.old_pseudonyms(self._store)

    def read(self, need: Need, codes: Collection[int], reading: Reading, prepare: Prepare) -> KnownEvents:
        """With a background, it may raise HistoryNotReadyError."""
        revisions = self._revisions(need, codes, reading)
        others = _entities(need.entity, [code for code in codes if code not in revisions])
        records = event_keys.records(self._store, others, need.starts(reading.earliest))
        reading.state.append((records, revisions))
        events = unreleased(need.columns.unpack(records))
        if not revisions:
            return KnownEvents(events)
        kept = self._up_to_date(need, revisions, reading.earliest, prepare)
        recent = need.columns.joined([events, *(each.recent for each in kept.values())])
        return KnownEvents(recent, None, {code: each.settled for code, each in kept.items() if each.settled})

    def latest_of_busy(self, need: Need, codes: Collection[int], reading: Reading, count: int) -> dict[int, Ints]:
        found = {}
        for entity, code in _entities(need.entity, self._revisions(need, codes, reading)).items():
            records = (
                event_keys.latest_records(self._store, entity, kind, reading.earliest, count) for kind in need.horizons
            )
            found[code] = unreleased(need.columns.unpack(b"".join(records)))
        return found

    def _revisions(self, need: Need, codes: Collection[int], reading: Reading) -> dict[int, Revision]:
        """Of those that are busy. The first query covers all that the requests send, which spares several more."""
        entities = _entities(need.entity, codes)
        unknown = entities.keys() - reading.revisions.keys()
        if not reading.revisions:
            unknown.update(*(_entities(column, sent) for column, sent in reading.sent.items()))
        reading.revisions |= dict.fromkeys(unknown) | busy_entities.revisions(self._store, sorted(unknown))
        return {code: revision for entity, code in entities.items() if (revision := reading.revisions[entity])}

    def _up_to_date(
        self, need: Need, revisions: Mapping[int, Revision], earliest: int, prepare: Prepare
    ) -> dict[int, KeptEvents]:
        finished = self._collect()
        kept = {}
        for code, revision in revisions.items():
            each = finished.get((need, code)) or self._kept.get((need, code))
            if each and each.earliest <= earliest and each.revision.generation == revision.generation:
                kept[code] = each
        # Reaching back twice as far as is needed makes it rare for a backdated request to need another reading.
        earliest -= max(now() - earliest, DAY)
        self._catch_up(need, kept, revisions)
        for code, each in kept.items():
            if each.should_settle and self.background and each.size > _LONG_HISTORY:
                self._start((need, code), partial(each.settled_again, earliest), prepare)
            elif each.should_settle:
                kept[code] = each.settled_again(earliest)
        if missing := {code: each for code, each in revisions.items() if code not in kept}:
            kept |= self._load(need, missing, earliest, prepare)
        self._keep(finished | {(need, code): each for code, each in kept.items()})
        if awaited := [code for code in revisions if code not in kept]:
            raise HistoryNotReadyError(self._coming[need, awaited[0]], awaited)
        return kept

    def _catch_up(self, need: Need, kept: dict[int, KeptEvents], revisions: Mapping[int, Revision]) -> None:
        """Adds the changes to each that is behind, or drops it if what it holds was never committed."""
        behind = {code: each.revision for code, each in kept.items() if each.revision != revisions[code]}
        if not behind:
            return
        committed = busy_entities.committed(self._store, behind.values())
        for code, revision in list(behind.items()):
            if (revision.writer, revision.commit_number) not in committed:
                del behind[code], kept[code]
        entities = _entities(need.entity, behind).items()
        numbers = [(entity, behind[code].number, revisions[code].number) for entity, code in entities]
        changes = need.columns.unpack(event_keys.changed_records(self._store, numbers))
        changes = taken(changes, is_among(changes[KIND], kind_codes(tuple(need.horizons))))
        for code, own in _by_entity(need, changes, behind):
            kept[code] = kept[code].with_changes(own, revisions[code])

    def _load(
        self, need: Need, revisions: Mapping[int, Revision], earliest: int, prepare: Prepare
    ) -> dict[int, KeptEvents]:
        """It leaves out those that it has begun to read in the background."""
        entities = _entities(need.entity, revisions)
        long_ones = busy_entities.with_more_events(self._store, entities, _LONG_HISTORY)
        numbers = {entity: revisions[code].number for entity, code in entities.items() if entity not in long_ones}
        events = unreleased(need.columns.unpack(event_keys.records_at(self._store, numbers, need.starts(earliest))))
        short = _by_entity(need, events, [entities[entity] for entity in numbers])
        loaded = {code: KeptEvents.of(need, own, revisions[code], earliest) for code, own in short}
        for entity in long_ones:
            code = entities[entity]
            history = _LongHistory(need, entity, revisions[code], earliest)
            if self.background:
                self._start((need, code), partial(history.read_apart, self.background.connect), prepare)
            else:
                loaded[code] = history.read(self._store)
        return loaded

    def _start(self, key: tuple[Need, int], make: Callable[[], KeptEvents], prepare: Prepare) -> None:
        def prepared() -> KeptEvents:
            kept = make()
            if kept.settled:
                prepare(kept.settled)
            return kept

        if self.background and key not in self._coming:
            self._coming[key] = self.background.executor.submit(prepared)

    def _collect(self) -> dict[tuple[Need, int], KeptEvents]:
        """Takes what the background has finished, and raises its error if it failed."""
        done = {key: self._coming.pop(key) for key, each in list(self._coming.items()) if each.done()}
        return {key: each.result() for key, each in done.items()}

    def _keep(self, wanted: Mapping[tuple[Need, int], KeptEvents]) -> None:
        for key, each in wanted.items():
            old = self._kept.pop(key, None)
            self._size += each.size - (old.size if old else 0)
        self._kept.update(wanted)
        self._just_used.update(wanted)

    def trim(self) -> None:
        """Forgets the histories that were used longest ago. Those of the last reading stay, even if they do not fit."""
        while self._size > self.most_kept and (oldest := next(iter(self._kept))) not in self._just_used:
            self._size -= self._kept.pop(oldest).size
        self._just_used.clear()


class _LongHistory(NamedTuple):
    need: Need
    entity: int
    revision: Revision
    earliest: int

    def read(self, store: Store) -> KeptEvents:
        columns = self.need.columns
        pages = event_keys.records_in_pages(store, self.entity, self.revision.number, self.need.starts(self.earliest))
        events = unreleased(columns.joined(map(columns.unpack, pages)))
        return KeptEvents.of(self.need, events, self.revision, self.earliest)

    def read_apart(self, connect: Callable[[], Journal]) -> KeptEvents:
        with closing(connect()) as journal:
            return self.read(journal.store)


def _entities(column: str, codes: Collection[int]) -> dict[int, int]:
    """Each code, by the number under which the journal lists it."""
    offset = event_keys.entity_of(column, 0)
    return {code ^ offset: code for code in codes}


def _by_entity(need: Need, events: Ints, codes: Collection[int]) -> Iterator[tuple[int, Ints]]:
    entities = events[need.columns.index[need.entity]]
    order = np.argsort(entities, kind="stable")
    wanted = np.array(list(codes), np.int64)
    starts, stops = (np.searchsorted(entities, wanted, side, order).tolist() for side in ("left", "right"))
    for code, start, stop in zip(codes, starts, stops, strict=True):
        yield code, events.take(order[start:stop], axis=1)

"""Reads the part of the network that some requests' links can reach."""

from collections.abc import Collection, Sequence

import numpy as np

from decision.circuit.kernel import Ints
from decision.engine.history.columns import OF_SUBJECT, TIME, Columns, taken
from decision.engine.history.event_set import EventSet
from decision.engine.history.needs import need_of
from decision.engine.history.network import thinned
from decision.pipeline.history.reader import Reader, Reading
from decision.policy.history.feature import HistoryFeature, Network
from decision.policy.history.kinds import SUBJECT

_PROBE_FACTOR = 2  # this many events are looked at for each subject that an id may have


class Neighbourhood:
    """For requests that are as of times up to `latest`."""

    def __init__(self, reader: Reader, columns: Columns, network: Network, reading: Reading, latest: int) -> None:
        self._reader = reader
        self._columns = columns
        self._network = network
        self._reading = reading
        self._latest = latest
        self._found: list[Ints] = []

    def read(self, features: Sequence[HistoryFeature]) -> Ints:
        sent = self._reading.sent
        network = self._network
        hops = max(2 if each.measure == "triangles" else each.hops for each in features)
        subjects = set(sent[SUBJECT])
        new_subjects = set(subjects)
        ids: dict[str, set[int]] = {name: set() for name in network.through}
        for _ in range(hops):
            uses = self._read(SUBJECT, network.uses, new_subjects)
            new_subjects = set()
            for name, seen in ids.items():
                new_ids = (sent[name] | set(uses[self._columns.index[name]].tolist())) - seen - {0}
                seen |= new_ids
                new_subjects.update(
                    self._read(name, network.uses, self._without_hubs(name, new_ids))[OF_SUBJECT].tolist()
                )
            new_subjects -= subjects | {0}
            subjects |= new_subjects
        self._read(SUBJECT, sorted({kind for each in features for kind in each.counted.kinds}), subjects)
        return self._columns.joined(self._found)

    def _read(self, entity: str, kinds: Sequence[str], codes: Collection[int]) -> Ints:
        network = self._network
        need = need_of(self._columns, entity, tuple((kind, network.window) for kind in kinds))
        known = self._reader.read(need, codes, self._reading, self._thinned)
        settled = [known.settled] if known.settled else known.settled_by_entity.values()
        events = self._columns.joined([known.recent, *map(self._thinned, settled)])
        events = taken(
            events, (events[TIME] > self._reading.earliest - network.window) & (events[TIME] <= self._latest)
        )
        self._found.append(events)
        return events

    def _thinned(self, settled: EventSet) -> Ints:
        if self._network not in settled.thinned:
            settled.thinned[self._network] = thinned(self._network, self._columns, settled.events)
        return settled.thinned[self._network]

    def _without_hubs(self, name: str, codes: set[int]) -> set[int]:
        """An id's latest few events may show that it is shared too widely for every request. The rest are then not read."""
        network = self._network
        need = need_of(self._columns, name, tuple((kind, network.window) for kind in network.uses))
        count = _PROBE_FACTOR * (network.most_shared + 1)
        hubs = set()
        for code, events in self._reader.latest_of_busy(need, codes, self._reading, count).items():
            is_use = (events[TIME] > self._latest - network.window) & (events[OF_SUBJECT] != 0)
            events = taken(events, is_use)
            if len(np.unique(events[OF_SUBJECT])) > network.most_shared + 1:  # one of them may be the asker
                self._found.append(events)
                hubs.add(code)
        self._reading.state.append(hubs)
        return codes - hubs

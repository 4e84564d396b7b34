"""Reads the part of the network that some requests' links can reach."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from decision.circuit.kernel import Ints
from decision.engine.history.columns import OF_SUBJECT, TIME, Columns, taken
from decision.engine.history.needs import need_of
from decision.engine.history.network import thinned
from decision.pipeline.history.reader import Reader
from decision.policy.history.feature import HistoryFeature, Network
from decision.policy.history.kinds import SUBJECT

_PROBE_FACTOR = 2  # this many events are looked at for each subject that an id may have


class Neighbourhood:
    """For requests that are as of times from `earliest` to `latest`."""

    def __init__(
        self, reader: Reader, columns: Columns, network: Network, earliest: int, latest: int, state: list[object]
    ) -> None:
        self._reader = reader
        self._columns = columns
        self._network = network
        self._earliest = earliest
        self._latest = latest
        self._state = state
        self._found: list[Ints] = []

    def read(self, features: Sequence[HistoryFeature], sent: Mapping[str, set[int]]) -> Ints:
        """`sent` has the requests' subjects and ids, by column."""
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
        known = self._reader.read(need, codes, self._earliest, self._state)
        matrices = [known.recent]
        for settled in [known.settled] if known.settled else known.settled_by_entity.values():
            if network not in settled.thinned:
                settled.thinned[network] = thinned(network, self._columns, settled.events)
            matrices.append(settled.thinned[network])
        events = self._columns.joined(matrices)
        events = taken(events, (events[TIME] > self._earliest - network.window) & (events[TIME] <= self._latest))
        self._found.append(events)
        return events

    def _without_hubs(self, name: str, codes: set[int]) -> set[int]:
        """An id's latest few events may show that it is shared too widely for every request. The rest are then not read."""
        network = self._network
        need = need_of(self._columns, name, tuple((kind, network.window) for kind in network.uses))
        count = _PROBE_FACTOR * (network.most_shared + 1)
        hubs = set()
        for code, events in self._reader.latest_of_busy(need, codes, self._earliest, count).items():
            is_use = (events[TIME] > self._latest - network.window) & (events[OF_SUBJECT] != 0)
            events = taken(events, is_use)
            if len(np.unique(events[OF_SUBJECT])) > network.most_shared:
                self._found.append(events)
                hubs.add(code)
        self._state.append(hubs)
        return codes - hubs

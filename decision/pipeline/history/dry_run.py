"""The history of a dry run: what the journal holds, and what the run's earlier rows would have added."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from decision.circuit.kernel import Ints, Mask
from decision.engine.history.columns import KIND, OF_SUBJECT, STORED, TIME, TURN, Columns, taken
from decision.engine.history.event_set import is_among, kind_codes, split_settled
from decision.engine.history.needs import Need
from decision.engine.history.source import KnownEvents
from decision.ids import id_code
from decision.pipeline.history.reader import EventReader, Prepare, Reading
from decision.pipeline.requests import Requests

_FILTER_SIZE = 2**20


class DryRunReader:
    """A file that is tried out may have been logged already. Its rows must then not count twice.

    So a stored event is left out if the policy adds its kind, and a row of the run has its subject and its time.
    """

    def __init__(self, journal: EventReader | None) -> None:
        self._journal = journal
        self.old_pseudonyms = journal.old_pseudonyms if journal else frozenset[int]()
        self._added: dict[Columns, list[Ints]] = defaultdict(list)
        self._rows: list[Ints] = []  # for each block so far, a hash of each row's subject and time
        self._kinds: set[str] = set()
        self._last_time = 0

    def begin(self, block: Requests) -> None:
        subjects = np.fromiter(map(id_code, block.details.subject_ids), np.int64)
        self._rows.append(subjects ^ block.inputs.now)
        self._kinds.update(each.kind for each in block.policy.definition.generated_events)
        self._last_time = int(block.inputs.now.max())

    def add(self, columns: Columns, events: Ints) -> None:
        events[TURN] = STORED
        self._added[columns].append(events)

    def read(self, need: Need, codes: Collection[int], reading: Reading, prepare: Prepare) -> KnownEvents:
        columns = need.columns
        matrices = []
        if self._journal:
            stored = self._journal.read(need, codes, reading, prepare).all_events(columns)
            matrices.append(taken(stored, ~self._is_repeated(stored)))
        # A few events of other entities get through this filter, which does no harm.
        may_be_wanted = _filter_of(np.fromiter(codes, np.int64))
        start = reading.earliest - max(need.horizons.values())
        for events in self._added[columns]:
            if events[TIME].max(initial=reading.earliest) > start:
                matrices.append(taken(events, may_be_wanted[events[columns.index[need.entity]] % _FILTER_SIZE]))
        settled, recent = split_settled(columns, columns.joined(matrices))
        return KnownEvents(recent, settled)

    def trim(self) -> None:
        if self._journal:
            self._journal.trim()

    def latest_of_busy(self, need: Need, codes: Collection[int], reading: Reading, count: int) -> dict[int, Ints]:
        return self._journal.latest_of_busy(need, codes, reading, count) if self._journal else {}

    def _is_repeated(self, stored: Ints) -> Mask:
        if not self._kinds or not stored.shape[1]:
            return np.zeros(stored.shape[1], bool)
        keys = stored[OF_SUBJECT] ^ stored[TIME]
        may_be_stored = _filter_of(keys)
        rows = np.concatenate([each[may_be_stored[each % _FILTER_SIZE]] for each in self._rows])
        # The rows of the block's last instant may go on in the next block.
        is_a_row = np.isin(keys, rows) | (stored[TIME] == self._last_time)
        repeated: Mask = is_a_row & is_among(stored[KIND], kind_codes(tuple(self._kinds)))
        return repeated


def _filter_of(codes: Ints) -> Mask:
    found = np.zeros(_FILTER_SIZE, bool)
    found[codes % _FILTER_SIZE] = True
    return found

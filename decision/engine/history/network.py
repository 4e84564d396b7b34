"""Arranges events as the links between subjects."""

from collections.abc import Sequence

import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.engine.history import network_kernel as kernel
from decision.engine.history.columns import FOREVER, KIND, OF_SUBJECT, TIME, TURN, UNTIL, Columns, taken
from decision.engine.history.event_set import is_among, kind_codes, sorted_by
from decision.engine.history.network_kernel import Entries
from decision.engine.history.window_kernel import ASKED_TURN, KNOWN_UNTIL, NOW
from decision.ids import id_code
from decision.policy.history.feature import HistoryFeature, Network


class Links:
    """The uses of ids in some events, and the requests that ask about them."""

    def __init__(self, network: Network, columns: Columns, events: Ints, subjects: Ints, ids: Sequence[Ints]) -> None:
        """`subjects` has each request's subject, and `ids` its ids, in the order of the network's."""
        self._network = network
        self._events = events = taken(events, events[OF_SUBJECT] != 0)
        self._everyone, numbers = np.unique(np.concatenate([subjects, events[OF_SUBJECT]]), return_inverse=True)
        self._subjects = numbers[: len(subjects)]
        self._owners = numbers[len(subjects) :]

        (uses,) = is_among(events[KIND], kind_codes(network.uses)).nonzero()
        codes = np.array(
            [
                np.concatenate([sent, events[columns.index[name]][uses]])
                for name, sent in zip(network.through, ids, strict=True)
            ]
        )
        # A card and a device with the same number are different ids.
        keys = codes ^ np.array([[id_code(name)] for name in network.through])
        all_ids, numbers = np.unique(keys.ravel(), return_inverse=True)
        numbers = np.where(codes == 0, -1, numbers.reshape(codes.shape))
        self._sent = np.ascontiguousarray(numbers[:, : len(subjects)].T)
        used = numbers[:, len(subjects) :].ravel()
        places = np.tile(uses, len(codes))[used >= 0]
        used = used[used >= 0]
        self._by_subject = self._entries(self._owners[places], len(self._everyone), places, used)
        self._by_id = self._entries(used, len(all_ids), places, self._owners[places])

    def measure(self, feature: HistoryFeature, rows: Ints, asked: Ints) -> Reals:
        (flagged,) = is_among(self._events[KIND], kind_codes(feature.counted.kinds)).nonzero()
        flags = self._entries(self._owners[flagged], len(self._everyone), flagged, self._events[UNTIL][flagged])
        hops = kernel.ONE_HOP if feature.hops == 1 else kernel.TWO_HOPS
        values = np.empty(len(rows))
        kernel.measure_links(
            kernel.TRIANGLES if feature.measure == "triangles" else hops,
            self._network.most_shared,
            self._by_subject,
            self._by_id,
            flags,
            self._subjects[rows],
            self._sent[rows],
            np.array([asked[NOW] - int(min(self._network.window, FOREVER)), asked[KNOWN_UNTIL], asked[ASKED_TURN]]),
            values,
        )
        return values

    def _entries(self, owners: Ints, count: int, places: Ints, others: Ints) -> Entries:
        times = self._events[TIME][places]
        turns = self._events[TURN][places]
        order = sorted_by(owners, times, turns)
        starts = np.searchsorted(owners[order], np.arange(count + 1))
        return starts, np.array([times[order], turns[order], others[order]])


def thinned(network: Network, columns: Columns, events: Ints) -> Ints:
    """Leaves out repeats that change no link, so that a subject who uses one card all day costs no more than another.

    Time is cut into periods of the window's length. Any window that holds an event also holds the first or the last
    like it in its period. The events must be stored ones, or else have their turns in the order of their times.
    """
    times = events[TIME]
    group = times // int(min(network.window, FOREVER))
    for column in (KIND, OF_SUBJECT, UNTIL, *map(columns.index.__getitem__, network.through)):
        group = group * 1_000_003 + events[column]
    order = sorted_by(group, times, events[TURN])
    is_inner = np.zeros(len(order), bool)
    is_inner[1:-1] = group[order[:-2]] == group[order[2:]]
    return taken(events, order[~is_inner])

"""Events as a matrix of 64-bit cells, with a column for each thing that a policy reads of them.

A text is held as its code, and a number as its bits. The journal keeps each event as a record of named cells, so that many
events can be read back in one piece.
"""

import math
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import numpy as np

from decision.circuit.kernel import Ints, jit
from decision.ids import id_code
from decision.policy.history.kinds import ACCOUNT, AMOUNT, SUBJECT, holds_numbers

FOREVER = 2**60  # so that a few of these can be added without overflow
STORED = -1  # the turn of an event that comes before every request at hand
UNKNOWN_BITS = int(np.float64(math.nan).view(np.int64))

# The flags of an event.
IS_RESERVED = 1
IS_CLEARED = 2
IS_CONFIRMED_CONTACT = 4
IS_NOT_A_CONTACT = 8
IS_RELEASED = 16
IS_A_CHANGE = 32  # it replaces an earlier form of the same event

# Every matrix starts with these columns. Each has the value that an event gets if it lacks that cell.
_FIXED = {
    "time": 0,  # when it happened, or for an outcome, when it became known
    "kind": 0,
    "event": 0,  # the code of its id
    SUBJECT: 0,
    ACCOUNT: 0,
    "flags": IS_NOT_A_CONTACT,
    "result": 0,
    "until": FOREVER,  # when a correction undid it
    "decided_at": 0,  # for an outcome, the time of its case's first decision
    "turn": STORED,  # the place of the request that adds it, among those that are decided together
    AMOUNT: 0,
}
TIME, KIND, EVENT, OF_SUBJECT, OF_ACCOUNT, FLAGS, RESULT, UNTIL, DECIDED_AT, TURN = range(10)
_CELL = np.dtype([("name", "<u4"), ("value", "<i8")])


def word_code(word: str) -> int:
    """Unlike an id, a word may start with a space."""
    return id_code(f"'{word}")


class Columns:
    """The columns of the matrices for some history values. A matrix is indexed by column first, and then by event."""

    def __init__(self, names: Iterable[str]) -> None:
        defaults = _FIXED | {name: UNKNOWN_BITS if holds_numbers(name) else 0 for name in names if name not in _FIXED}
        self.names = tuple(defaults)
        self.index = {name: place for place, name in enumerate(self.names)}
        self.defaults = np.array(list(defaults.values()), np.int64)
        self.no_events = np.empty((len(self.names), 0), np.int64)
        self._name_codes = np.array(list(map(_name_code, self.names)), np.uint32)

    def matrix(self, count: int, cells: Mapping[str, Any]) -> Ints:
        """Each entry of `cells` is an array, or one value for all events. Those that are not wanted are ignored."""
        return self.matrix_of_parts([(count, cells)])

    def matrix_of_parts(self, parts: Sequence[tuple[int, Mapping[str, Any]]]) -> Ints:
        """The same for several groups of events. A column that stays 0 is never written, and so takes no memory."""
        events = np.zeros((len(self.names), sum(count for count, _ in parts)), np.int64)
        first = 0
        for count, cells in parts:
            for name, default, column in zip(self.names, self.defaults, events[:, first : first + count], strict=True):
                if name in cells and holds_numbers(name):
                    np.add(cells[name], 0.0, out=column.view(np.float64))  # which also makes -0.0 equal 0.0
                elif name in cells:
                    column[:] = cells[name]
                elif default:
                    column[:] = default
            first += count
        return events

    def unpack(self, records: bytes) -> Ints:
        """From records that have been joined end to end."""
        if not records:
            return self.no_events
        cells = np.frombuffer(records, _CELL)
        return _spread(cells["name"].copy(), cells["value"].copy(), self._name_codes, self.defaults)

    def joined(self, matrices: Iterable[Ints]) -> Ints:
        some = [each for each in matrices if each.shape[1]]
        return np.concatenate(some, axis=1) if len(some) > 1 else (some or [self.no_events])[0]


def pack(cells: Mapping[str, Any]) -> bytes:
    """One event's record, whose first cell must be its time. Journals hold these, so the format cannot change."""
    layout, name_codes = _record_layout(tuple(cells))
    return layout.pack(*chain.from_iterable(zip(name_codes, cells.values(), strict=True)))


def taken(events: Ints, which: Any) -> Ints:
    """The events at some places, or under a mask."""
    return events.take(np.flatnonzero(which) if which.dtype == bool else which, axis=1)


@lru_cache(1024)
def _record_layout(names: tuple[str, ...]) -> tuple[struct.Struct, list[int]]:
    formats = ("Id" if holds_numbers(name) else "Iq" for name in names)
    return struct.Struct("<" + "".join(formats)), list(map(_name_code, names))


@cache
def _name_code(name: str) -> int:
    return zlib.crc32(name.encode())


@jit()
def _spread(names: Any, values: Ints, wanted: Any, defaults: Ints) -> Ints:
    count = 0
    for name in names:
        count += name == wanted[TIME]
    events = np.empty((len(wanted), count), np.int64)
    for column in range(len(wanted)):
        for event in range(count):
            events[column, event] = defaults[column]
    event = -1
    for cell in range(len(names)):
        event += names[cell] == wanted[TIME]
        for column in range(len(wanted)):
            if names[cell] == wanted[column]:
                events[column, event] = values[cell]
                break
    return events

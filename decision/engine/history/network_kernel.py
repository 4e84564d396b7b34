"""Counts a subject's neighbours: the other subjects who used one of its ids within a window.

Subjects and ids are numbered from 0. Each list of entries is sorted by its owner and then by time.
"""

import numpy as np

from decision.circuit.kernel import Ints, Reals, jit

ONE_HOP, TWO_HOPS, TRIANGLES = range(3)
# The rows of a list's entries. OTHER is a use's subject or id, or when a flag was undone.
WHEN, TURN, OTHER = range(3)
Entries = tuple[Ints, Ints]  # where each owner's entries start, and the entries
# The rows of `marks`, each of which holds the number of the search that last came upon a subject.
_ON_THIS_ID, _NEAR, _FAR = range(3)


@jit(inline=True)
def _between(entries: Entries, owner: int, after: int, up_to: int) -> tuple[int, int]:
    starts, cells = entries
    low = starts[owner]
    high = starts[owner + 1]
    times = cells[WHEN, low:high]
    return low + np.searchsorted(times, after, "right"), low + np.searchsorted(times, up_to, "right")


@jit(inline=True)
def _is_flagged(flags: Entries, subject: int, after: int, up_to: int, turn: int) -> bool:
    low, high = _between(flags, subject, after, up_to)
    for index in range(low, high):  # noqa: SIM110, as Numba has no generator expressions
        if flags[1][TURN, index] < turn and flags[1][OTHER, index] > up_to:
            return True
    return False


@jit()
def _add_neighbours(
    subject: int,
    sent: Ints,
    by_subject: Entries,
    by_id: Entries,
    period: tuple[int, int, int],
    asker: int,
    sharing: Ints,
    marks: Ints,
    level: int,
    search: int,
    clock: Ints,
    found: Ints,
    count: int,
) -> int:
    """Adds to `found` the neighbours that this search has not marked at this level, and returns the new count."""
    after, up_to, turn = period
    low, high = _between(by_subject, subject, after, up_to)
    for index in range(low - len(sent), high):
        if index >= low and by_subject[1][TURN, index] >= turn:
            continue
        shared = by_subject[1][OTHER, index] if index >= low else sent[low - index - 1]
        if shared < 0:
            continue
        clock[0] += 1
        marks[_ON_THIS_ID, asker] = clock[0]  # so that its own earlier use cannot make an id too widely shared
        users = 0
        first, stop = _between(by_id, shared, after, up_to)
        for use in range(first, stop):
            user = by_id[1][OTHER, use]
            if by_id[1][TURN, use] < turn and marks[_ON_THIS_ID, user] != clock[0]:
                marks[_ON_THIS_ID, user] = clock[0]
                sharing[users] = user
                users += 1
                if users == len(sharing):  # too many share it
                    users = 0
                    break
        for user in sharing[:users]:
            if marks[level, user] != search:
                marks[level, user] = search
                found[count] = user
                count += 1
    return count


@jit()
def measure_links(
    measure: int,
    most_shared: int,
    by_subject: Entries,
    by_id: Entries,
    flags: Entries,
    subjects: Ints,
    sent: Ints,
    periods: Ints,
    values: Reals,
) -> None:
    """`sent` has a row of ids for each request, with -1 for one that is missing.

    The rows of `periods` hold the time after which each request sees events, the time up to which it does, and its turn.
    """
    everyone = len(by_subject[0]) - 1
    marks = np.zeros((3, everyone), np.int64)
    near = np.empty(everyone, np.int64)
    far = np.empty(everyone, np.int64)
    sharing = np.empty(most_shared + 1, np.int64)
    clock = np.zeros(1, np.int64)
    search = 0
    for row in range(len(subjects)):
        period = (periods[0, row], periods[1, row], periods[2, row])
        after, up_to, turn = period
        subject = subjects[row]
        no_ids = sent[row, :0]
        search += 1
        own_search = search
        marks[_NEAR, subject] = search
        count = _add_neighbours(
            subject, sent[row], by_subject, by_id, period, subject, sharing, marks, _NEAR, search, clock, near, 0
        )
        if measure == TWO_HOPS:
            for index in range(count):
                count = _add_neighbours(
                    near[index],
                    no_ids,
                    by_subject,
                    by_id,
                    period,
                    subject,
                    sharing,
                    marks,
                    _NEAR,
                    search,
                    clock,
                    near,
                    count,
                )
        total = 0
        for neighbour in near[:count]:
            if not _is_flagged(flags, neighbour, after, up_to, turn):
                continue
            if measure != TRIANGLES:
                total += 1
                continue
            search += 1
            marks[_FAR, subject] = search
            marks[_FAR, neighbour] = search
            others = _add_neighbours(
                neighbour, no_ids, by_subject, by_id, period, subject, sharing, marks, _FAR, search, clock, far, 0
            )
            for other in far[:others]:
                # A triangle with two flagged corners is counted at the first of them.
                if marks[_NEAR, other] == own_search:
                    total += other > neighbour or not _is_flagged(flags, other, after, up_to, turn)
        values[row] = total

"""Measures the events that fall in a window. This is the one definition of what a decision can see.

An entity's events come in two series. The `recent` one is read event by event. The `settled` one may be very long, and has
running totals, so that a window costs the same however many events it holds.

Numba's cache does not notice a change in another file: after editing `columns.py`, touch this one too.
"""

import math
from typing import Any

import numpy as np

from decision.circuit.kernel import Ints, Reals, jit
from decision.engine.history.columns import EVENT, FLAGS, FOREVER, IS_NOT_A_CONTACT, OF_ACCOUNT, TIME, TURN, UNTIL

COUNT, SUM, MEAN, MAX, DISTINCT, LATEST, LAST = range(7)
# The rows of a series' `order`, which is sorted by entity, time and turn.
ENTITY, WHEN, PLACE, CELL = range(4)
# The rows of a series' `totals` for DISTINCT. For SUM and MEAN they are the digits of the amounts.
PREVIOUS, REPEATS, REPEATED = range(3)
# The rows of `asked`, which has a column for each request.
ASKED_ENTITY, ASKED_ACCOUNT, ASKED_TURN, KNOWN_UNTIL, OWN_EVENT, OWN_FLAGS, FIRST_EVENT, NOW, CLOCK = range(9)
OWN_IS_SETTLED = 9  # the settled events hold one of the case's own, so their totals will not do
# The entries of `settings`.
MEASURE, WINDOW, DELAY, ACCOUNTS, COUNTS_LATER, LIMITS_CONTACTS, MUST_SCAN, THRESHOLD = range(8)
# The values of ACCOUNTS. An event that names no account counts for every account.
ALL_ACCOUNTS, OWN_OR_ALL, OWN_ONLY = range(3)

# Amounts are added up as whole numbers, in four digits of 32 bits. So a sum does not depend on the order of its events,
# and the difference of two running totals loses nothing to rounding.
DIGITS = 4
LARGEST_AMOUNT = 1e18
_BASE = 2.0**32
Series = tuple[Ints, Ints, Ints, Ints]  # the events, and the `order`, `totals` and `table` of those that are selected
Spans = tuple[tuple[int, int], tuple[int, int]]  # the range of an entity's indices in each series
# The number of some events, their first and last times, their measure, and the digits of their sum.
Summary = tuple[int, int, int, float, tuple[int, int, int, int]]
View = tuple[int, int, int, int, int, int, int, int, bool]  # what decides which events a request sees
_NO_DIGITS = (0, 0, 0, 0)
_NO_SUMMARY = (0, FOREVER, -FOREVER, 0.0, _NO_DIGITS)


@jit(inline=True)
def _number(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@jit(inline=True)
def _digits(amount: float) -> tuple[int, int, int, int]:
    rest = max(-LARGEST_AMOUNT, min(amount, LARGEST_AMOUNT)) / _BASE
    first = int(rest)
    rest = (rest - first) * _BASE
    second = int(rest)
    rest = (rest - second) * _BASE
    third = int(rest)
    return first, second, third, int((rest - third) * _BASE)


@jit()
def running_totals(cells: Ints) -> Ints:
    totals = np.zeros((DIGITS, len(cells) + 1), np.int64)
    for index in range(len(cells)):
        digits = _digits(_number(cells[index]))
        for row in range(DIGITS):
            totals[row, index + 1] = totals[row, index] + digits[row]
    return totals


@jit()
def maximum_tree(cells: Ints) -> Ints:
    """Entry i holds the larger of entries 2i and 2i + 1, and the cells themselves are the second half."""
    tree = np.zeros(2 * len(cells), np.int64)
    for node in range(len(tree) - 1, 0, -1):
        if node >= len(cells):
            tree[node] = cells[node - len(cells)]
        else:
            tree[node] = tree[2 * node + (_number(tree[2 * node + 1]) > _number(tree[2 * node]))]
    return tree


@jit(inline=True)
def _slot(order: Ints, table: Ints, entity: int, cell: int) -> int:
    """Where the hash table holds, or would hold, the index of the entity's last event with this cell."""
    mixed = (entity * 31 + (cell ^ (cell >> 32))) * -7046029254386353131
    slot = (mixed >> 32) & (len(table) - 1)
    while table[slot] >= 0 and (order[CELL, table[slot]] != cell or order[ENTITY, table[slot]] != entity):
        slot = (slot + 1) & (len(table) - 1)
    return slot


@jit()
def link_repeats(order: Ints, window: int, table: Ints) -> Ints:
    """Finds each event's previous one with the same cell, and counts the pairs that are close enough to share a window.

    Such a pair is counted under REPEATED at its first event, and under REPEATS at its second. So the pairs that lie
    within a window are the REPEATS before its end, less the REPEATED before its start.
    """
    count = order.shape[1]
    totals = np.zeros((3, count + 1), np.int64)
    for index in range(count):
        slot = _slot(order, table, order[ENTITY, index], order[CELL, index])
        previous = table[slot]
        table[slot] = index
        totals[PREVIOUS, index] = previous
        if previous >= 0 and order[WHEN, index] - order[WHEN, previous] < window:
            totals[REPEATS, index + 1] = 1
            totals[REPEATED, previous + 1] = 1
    for index in range(count):
        totals[REPEATS, index + 1] += totals[REPEATS, index]
        totals[REPEATED, index + 1] += totals[REPEATED, index]
    return totals


@jit(inline=True)
def _first_above(order: Ints, row: int, low: int, high: int, bound: int) -> int:
    # The step has no branch, which a processor could not predict. Unsigned indices need no test for wrapping round.
    size = high - low
    while size > 0:
        half = size >> 1
        is_below = order[row, np.uint64(low + half)] <= bound
        low += (size - half) * is_below
        size = half
    return low


@jit(inline=True)
def _span(order: Ints, entity: int) -> tuple[int, int]:
    start = _first_above(order, ENTITY, 0, order.shape[1], entity - 1)
    return start, _first_above(order, ENTITY, start, order.shape[1], entity)


@jit(inline=True)
def _before_turn(events: Ints, order: Ints, low: int, high: int, turn: int) -> int:
    """Leaves out those events of the period's last instant that come after the request. No earlier one can."""
    low = _first_above(order, WHEN, low, high, order[WHEN, high - 1] - 1)
    while low < high:
        middle = (low + high) >> 1
        if events[TURN, order[PLACE, middle]] >= turn:
            high = middle
        else:
            low = middle + 1
    return low


@jit(inline=True)
def _view(settings: Ints, asked: Ints, row: int) -> View:
    """Reading these once, and not for each event, makes a scan several times as fast."""
    counts_later = settings[COUNTS_LATER]
    account = asked[ASKED_ACCOUNT, row]
    return (
        asked[ASKED_TURN, row],
        asked[KNOWN_UNTIL, row],
        FOREVER if counts_later else asked[KNOWN_UNTIL, row],
        asked[OWN_EVENT, row],
        asked[OWN_FLAGS, row],
        asked[FIRST_EVENT, row],
        0 if counts_later else asked[OWN_FLAGS, row] & IS_NOT_A_CONTACT,
        account,
        settings[ACCOUNTS] == OWN_ONLY or (settings[ACCOUNTS] == OWN_OR_ALL and account != 0),
    )


@jit(inline=True)
def _is_seen(events: Ints, place: Any, view: View) -> bool:
    """Whether a request sees an event that lies in its window."""
    turn, known_until, dated_until, own_event, own_flags, first_event, first_flags, account, by_account = view
    place = np.uint64(place)
    event = events[EVENT, place]
    hiding_flags = own_flags * (event == own_event) | first_flags * (event == first_event)
    of_account = events[OF_ACCOUNT, place]
    return bool(
        (events[TURN, place] < turn)
        & (events[TIME, place] <= dated_until)
        & (events[UNTIL, place] > known_until)
        & ((events[FLAGS, place] & hiding_flags) == 0)
        & ((not by_account) | (of_account == 0) | (of_account == account))
    )


@jit(inline=True)
def _occurs(events: Ints, order: Ints, totals: Ints, index: int, period: tuple[int, int], view: View) -> bool:
    """Whether the request sees this event, or an earlier one with its cell, within the period."""
    is_found = False
    while index >= period[0] and not is_found:
        is_found = _is_seen(events, order[PLACE, index], view) & (index < period[1])
        index = totals[PREVIOUS, index]
    return is_found


@jit(inline=True)
def _largest(tree: Ints, low: int, high: int) -> float:
    largest = -math.inf
    low += len(tree) // 2
    high += len(tree) // 2
    while low < high:
        if low & 1:
            largest = max(largest, _number(tree[low]))
        if high & 1:
            largest = max(largest, _number(tree[high - 1]))
        low = (low + 1) >> 1
        high >>= 1
    return largest


@jit(inline=True)
def _from_totals(
    order: Ints, totals: Ints, tree: Ints, low: int, high: int, measure: int
) -> tuple[float, tuple[int, int, int, int]]:
    """The value and the digits of a summary, for settled events that the request sees all of."""
    if measure in (SUM, MEAN):
        return 0.0, (
            totals[0, high] - totals[0, low],
            totals[1, high] - totals[1, low],
            totals[2, high] - totals[2, low],
            totals[3, high] - totals[3, low],
        )
    if measure == MAX:
        return _largest(tree, low, high), _NO_DIGITS
    if measure == DISTINCT:
        return float(high - low - (totals[REPEATS, high] - totals[REPEATED, low])), _NO_DIGITS
    value = -math.inf
    if measure == LATEST:
        for index in range(_first_above(order, WHEN, low, high, order[WHEN, high - 1] - 1), high):
            value = max(value, _number(order[CELL, index]))
    return value, _NO_DIGITS


@jit()
def _scanned(summary: Summary, series: Series, period: tuple[int, int], measure: int, view: View) -> Summary:
    """Adds some events to a summary, apart from their distinct values. A period is a range of a series' indices."""
    count, first, last, value, digits = summary
    events, order, _, _ = series
    if not count:
        value = 0.0 if measure == DISTINCT else -math.inf
    for index in range(np.uint64(period[0]), np.uint64(period[1])):
        if not _is_seen(events, order[PLACE, index], view):
            continue
        when = order[WHEN, index]
        number = _number(order[CELL, index])
        if measure in (SUM, MEAN):
            more = _digits(number)
            digits = (digits[0] + more[0], digits[1] + more[1], digits[2] + more[2], digits[3] + more[3])
        elif measure == MAX or (measure == LATEST and when == last):
            value = max(value, number)
        elif measure == LATEST and when > last:
            value = number
        count += 1
        first = min(first, when)
        last = max(last, when)
    return count, first, last, value, digits


@jit()
def _new_values(
    series: Series, period: tuple[int, int], before: Series, period_before: tuple[int, int], view: View
) -> int:
    """The number of distinct values in a period that the series `before` does not have in its own."""
    events, order, totals, _ = series
    events_before, order_before, totals_before, table_before = before
    count = 0
    for index in range(period[0], period[1]):
        is_new = _is_seen(events, order[PLACE, index], view)
        is_new &= not _occurs(events, order, totals, totals[PREVIOUS, index], period, view)
        same = -1
        if is_new and period_before[0] < period_before[1]:
            same = table_before[_slot(order_before, table_before, order[ENTITY, index], order[CELL, index])]
        count += is_new & (not _occurs(events_before, order_before, totals_before, same, period_before, view))
    return count


@jit(inline=True)
def _first_after(order: Ints, span: tuple[int, int], time: int, guess: int) -> int:
    """In a file, the answer is usually at most a few events past the one for the row before."""
    start, stop = span
    if start < guess < stop - 3 and order[WHEN, np.uint64(guess - 1)] <= time < order[WHEN, np.uint64(guess + 3)]:
        return _first_above(order, WHEN, guess, guess + 3, time)
    return _first_above(order, WHEN, start, stop, time)


@jit(inline=True)
def _period(order: Ints, span: tuple[int, int], after: int, up_to: int) -> tuple[int, int]:
    low = _first_above(order, WHEN, span[0], span[1], after)
    return low, _first_above(order, WHEN, low, span[1], up_to)


@jit()
def _count_between(
    settled: Series, recent: Series, spans: Spans, after: int, up_to: int, settings: Ints, asked: Ints, row: int
) -> tuple[int, int]:
    """The number of events in a period, and the time of the first."""
    low, high = _period(settled[1], spans[0], after, up_to)
    summary = _NO_SUMMARY
    if settings[MUST_SCAN] or asked[OWN_IS_SETTLED, row]:
        summary = _scanned(summary, settled, (low, high), COUNT, _view(settings, asked, row))
    elif low < high:
        summary = (high - low, settled[1][WHEN, low], settled[1][WHEN, high - 1], 0.0, _NO_DIGITS)
    period = _period(recent[1], spans[1], after, up_to)
    return _scanned(summary, recent, period, COUNT, _view(settings, asked, row))[:2]


@jit()
def _fullest_window(
    settled: Series, recent: Series, spans: Spans, first: int, settings: Ints, asked: Ints, row: int
) -> tuple[int, int]:
    """The most contacts in any one window that a new contact would fall in, and when a later contact will join one."""
    window = settings[WINDOW]
    now = asked[NOW, row]
    latest_start = max(now, asked[CLOCK, row])
    most = 0
    start = min(first, latest_start)
    while start <= latest_start:
        end = start + window - 1
        most = max(most, _count_between(settled, recent, spans, max(start, first) - 1, end, settings, asked, row)[0])
        # A later window can hold more only once it reaches the next contact.
        start = _count_between(settled, recent, spans, end, FOREVER, settings, asked, row)[1] - window + 1
    return most, _count_between(settled, recent, spans, now + window - 1, FOREVER, settings, asked, row)[1] - window + 1


@jit()
def _latest_but(series: Series, span: tuple[int, int], up_to: int, settings: Ints, asked: Ints, row: int) -> int:
    """The time of the latest event but THRESHOLD. While it is in the window, the count stays above the threshold."""
    events, order, _, _ = series
    view = _view(settings, asked, row)
    seen = 0
    for index in range(_first_above(order, WHEN, span[0], span[1], up_to) - 1, span[0] - 1, -1):
        seen += _is_seen(events, order[PLACE, index], view)
        if seen > settings[THRESHOLD]:
            return int(order[WHEN, index])
    return -FOREVER


@jit()
def measure_windows(
    settled: Series, recent: Series, settings: Ints, asked: Ints, start: int, stop: int, resets: Reals, found: Reals
) -> None:
    """For each row from `start` to `stop` that has an event, `found` gets the value. All get when it will next jump.

    `resets` is empty, or holds the time of each row's last reset.
    """
    events, order, totals, tree = settled
    recent_order = recent[1]
    measure = settings[MEASURE]
    window = settings[WINDOW]
    delay = settings[DELAY]
    spans = ((0, 0), (0, 0))
    entity = 0
    low = 0
    high = 0
    for row in range(start, stop):
        if asked[ASKED_ENTITY, row] == 0:
            continue
        if asked[ASKED_ENTITY, row] != entity:
            entity = asked[ASKED_ENTITY, row]
            spans = (_span(order, entity), _span(recent_order, entity))
        now = asked[NOW, row]
        end = now - delay
        after = end - window
        if len(resets) and resets[row] > after:
            after = int(resets[row]) - 1  # a reset does not undo an event of the same instant
        up_to = FOREVER if settings[COUNTS_LATER] else end if delay else asked[KNOWN_UNTIL, row]
        low = _first_after(order, spans[0], after, low)
        high = _first_after(order, spans[0], up_to, high)
        period = _period(recent_order, spans[1], after, up_to)
        following = order[WHEN, high] if high < spans[0][1] else FOREVER
        if period[1] < spans[1][1]:
            following = min(following, recent_order[WHEN, period[1]])

        summary = _NO_SUMMARY
        distinct = 0
        if low < high:
            is_whole_window = after == end - window and order[WHEN, high - 1] <= end
            if settings[MUST_SCAN] or asked[OWN_IS_SETTLED, row] or (measure == DISTINCT and not is_whole_window):
                summary = _scanned(summary, settled, (low, high), measure, _view(settings, asked, row))
                if measure == DISTINCT:
                    distinct = _new_values(settled, (low, high), settled, (0, 0), _view(settings, asked, row))
            else:
                if order[WHEN, high - 1] == up_to:
                    high = _before_turn(events, order, low, high, asked[ASKED_TURN, row])
                if low < high:
                    value, digits = _from_totals(order, totals, tree, low, high, measure)
                    summary = (high - low, order[WHEN, low], order[WHEN, high - 1], value, digits)
        if period[0] < period[1]:
            summary = _scanned(summary, recent, period, measure, _view(settings, asked, row))
            if measure == DISTINCT:
                distinct += _new_values(recent, period, settled, (low, high), _view(settings, asked, row))
        count, first, last, value, digits = summary
        if not count:
            found[1, row] = following + delay
            continue

        jump = min(following, (last if measure in (LAST, LATEST) else first) + window) + delay
        if settings[LIMITS_CONTACTS] and last > now:
            count, joins = _fullest_window(settled, recent, spans, first, settings, asked, row)
            jump = min(jump, joins)
        if count > settings[THRESHOLD]:
            holding = max(
                _latest_but(settled, spans[0], end, settings, asked, row),
                _latest_but(recent, spans[1], end, settings, asked, row),
            )
            if holding > after:
                jump = holding + window + delay
        if measure == COUNT:
            value = count
        elif measure == DISTINCT:
            value += distinct
        elif measure == LAST:
            value = last
        elif measure in (SUM, MEAN):
            value = digits[0] * _BASE + digits[1] + digits[2] / _BASE + digits[3] / _BASE**2
        found[0, row] = value / count if measure == MEAN else value
        found[1, row] = jump

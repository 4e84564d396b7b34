"""Events in order of time, which can be counted and summed over any period without visiting each one."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

# Amounts are added up as whole multiples of one over this. So a sum does not depend on the order of its events, and the
# difference of two running totals loses nothing to rounding.
_SCALE = 1 << 128
_LARGEST_TOTAL = int(sys.float_info.max) * _SCALE


class _Run(NamedTuple):
    """A part of two lists that only ever grow, and which several timelines may therefore share."""

    times: list[int]
    totals: list[int]  # of the amounts before each event, and then of all
    start: int
    stop: int

    @classmethod
    def of(cls, events: Iterable[tuple[int, int]]) -> "_Run":
        times, amounts = zip(*sorted(events), strict=True)
        return cls(list(times), list(accumulate(amounts, initial=0)), 0, len(times))

    @property
    def size(self) -> int:
        return self.stop - self.start

    def events(self) -> Iterator[tuple[int, int]]:
        amounts = (after - before for before, after in pairwise(self.totals[self.start : self.stop + 1]))
        return zip(self.times[self.start : self.stop], amounts, strict=True)


class Timeline:
    """It never changes: adding or removing an event gives a new one, which shares most of its memory."""

    __slots__ = ("_runs",)

    def __init__(self, runs: tuple[_Run, ...] = ()) -> None:
        self._runs = runs  # none is empty

    @classmethod
    def of(cls, events: Iterable[tuple[int, float]]) -> "Timeline":
        """From the time and the amount of one or more events."""
        return cls((_Run.of((time, _scaled(amount)) for time, amount in events),))

    def __bool__(self) -> bool:
        return bool(self._runs)

    def __add__(self, other: "Timeline") -> "Timeline":
        return Timeline(self._runs + other._runs)

    def with_event(self, time: int, amount: float) -> "Timeline":
        if self._runs:
            times, totals, start, stop = self._runs[-1]
            if stop == len(times) and time >= times[-1]:
                times.append(time)
                totals.append(totals[-1] + _scaled(amount))
                return Timeline((*self._runs[:-1], _Run(times, totals, start, stop + 1)))
        # Runs of a similar size are merged, which keeps their number to the logarithm of the number of events.
        runs = sorted(self._runs, key=lambda run: -run.size)
        while len(runs) > 1 and runs[-2].size <= 2 * runs[-1].size:
            merged = _Run.of([*runs.pop().events(), *runs.pop().events()])
            runs.append(merged)
        return Timeline((*runs, _Run([time], [0, _scaled(amount)], 0, 1)))

    def without_event(self, time: int, amount: float) -> "Timeline":
        scaled = _scaled(amount)
        for index, run in enumerate(self._runs):
            first = bisect_left(run.times, time, run.start, run.stop)
            for place in reversed(range(first, bisect_right(run.times, time, first, run.stop))):
                if run.totals[place + 1] - run.totals[place] == scaled:
                    sides = (side for side in (run._replace(stop=place), run._replace(start=place + 1)) if side.size)
                    return Timeline((*self._runs[:index], *sides, *self._runs[index + 1 :]))
        return self

    def after(self, time: float) -> "Timeline":
        runs = []
        for run in self._runs:
            times, totals, start, stop = run
            if times[start] > time:
                runs.append(run)
            elif times[stop - 1] > time:
                runs.append(_Run(times, totals, bisect_right(times, time, start, stop), stop))
        return Timeline(tuple(runs))

    def up_to(self, time: float) -> "Timeline":
        """It includes the events at that time."""
        runs = []
        for run in self._runs:
            times, totals, start, stop = run
            if times[stop - 1] <= time:
                runs.append(run)
            elif times[start] <= time:
                runs.append(_Run(times, totals, start, bisect_right(times, time, start, stop)))
        return Timeline(tuple(runs))

    def count(self) -> int:
        return sum([stop - start for _, _, start, stop in self._runs])

    def total(self) -> float:
        """A sum beyond the largest number is given as the largest number."""
        total = sum([totals[stop] - totals[start] for _, totals, start, stop in self._runs])
        return max(-_LARGEST_TOTAL, min(total, _LARGEST_TOTAL)) / _SCALE

    def first(self) -> int:
        return min([times[start] for times, _, start, _ in self._runs])

    def last(self) -> int:
        return max([times[stop - 1] for times, _, _, stop in self._runs])

    def latest(self, count: int) -> list[int]:
        """The times of the latest events, in order."""
        ends = (times[max(start, stop - count) : stop] for times, _, start, stop in self._runs)
        return sorted(time for end in ends for time in end)[-count:]


def _scaled(amount: float) -> int:
    numerator, denominator = amount.as_integer_ratio()
    return numerator * _SCALE // denominator

"""The local clocks of a person who may be in any of several time zones."""

import math
import re
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from decision.circuit.kernel import Reals
from decision.errors import shown, suggest
from decision.times import MINUTE, from_datetime, to_datetime

MOST_ZONES = 24
_MOST_SETS = 100_000

# A circuit holds only numbers, so each set of zones gets one. They are never stored.
_sets: list[tuple[ZoneInfo, ...]] = []
_codes: dict[frozenset[str], int] = {}
_lock = threading.Lock()


@cache
def _known() -> frozenset[str]:
    # Names such as EST never change for daylight saving, so they would be an hour off all summer.
    return frozenset(name for name in available_timezones() if "/" in name or name == "UTC")


def code_of(value: object, field: str) -> int | None:
    """From a list of IANA names, or text with bars, commas or spaces between them. None if there are none."""
    names = re.findall(r"[^\s|,;]+", value) if isinstance(value, str) else value
    if (
        not isinstance(names, list | tuple)
        or len(names) > MOST_ZONES
        or not all(isinstance(each, str) for each in names)
    ):
        raise ValueError(f"{field} must be a list of up to {MOST_ZONES} time zones, not {shown(value)}")
    if (key := frozenset(names)) and key not in _codes:
        for name in key - _known():
            raise ValueError(
                f"{field} holds {shown(name)}, which is not a time zone such as America/Chicago{suggest(name, _known())}"
            )
        with _lock:
            if len(_sets) >= _MOST_SETS:
                raise ValueError(f"{field}: more than {_MOST_SETS:,} different sets of zones have been used")
            _sets.append(tuple(map(ZoneInfo, key)))
            _codes.setdefault(key, len(_sets) - 1)
    return _codes.get(key)


_WORTH_SORTING = 100


def _by_row(function: Callable[..., float], times: int) -> Callable[[Reals], Reals]:
    """A source for `Graph.external`. Its first features are times, and only their minute matters."""
    remembered = lru_cache(1 << 16)(function)

    def source(features: Reals) -> Reals:
        features[:, :times] //= MINUTE
        spread: Any = slice(None)
        if len(features) > _WORTH_SORTING:  # a table's rows mostly share their minute and a few zones
            rows = np.ascontiguousarray(features).view(f"V{8 * features.shape[1]}").ravel()
            _, first, spread = np.unique(rows, return_index=True, return_inverse=True)
            features = features[first]
        answers = [math.nan if math.isnan(sum(row)) else remembered(*row) for row in features.tolist()]
        return np.asarray(np.array(answers)[spread])

    return source


def _clocks(minute: float, zones: float) -> list[datetime]:
    return [to_datetime(minute * MINUTE).astimezone(zone) for zone in _sets[int(zones)]]


def _next_time(clock: datetime, hour: float) -> int:
    """When this clock next shows the hour. Adding to a local time moves the clock's face, whatever daylight saving does."""
    today = clock.replace(hour=0, minute=0, fold=0) + timedelta(minutes=round(60 * hour))
    return max(from_datetime(today if today > clock else today + timedelta(days=1)), from_datetime(clock) + MINUTE)


def _hours(minute: float, zones: float, start: float, end: float) -> float:
    if not 0 <= start < end <= 24:
        return math.nan
    clocks = _clocks(minute, zones)
    outside = [clock for clock in clocks if not round(60 * start) <= 60 * clock.hour + clock.minute < round(60 * end)]
    change = (
        max(_next_time(clock, start) for clock in outside)
        if outside
        else min(_next_time(clock, end) for clock in clocks)
    )
    return (change / MINUTE - minute) * (-1 if outside else 1)


def _days(minute: float, then: float, zones: float) -> float:
    return min((a.date() - b.date()).days for a, b in zip(_clocks(minute, zones), _clocks(then, zones), strict=True))


# Minutes until the hours end in some zone; or, negated, until they have begun in all that they now exclude.
minutes_of_hours_left = _by_row(_hours, times=1)
# The fewest changes of date that any of the zones has seen.
local_days = _by_row(_days, times=2)
next_midnight = _by_row(lambda minute, zones: min(_next_time(clock, 24) for clock in _clocks(minute, zones)), times=1)

"""Times are microseconds since 1970, UTC. A float64 holds those of the years 1900 to 2200 exactly."""

import time
from datetime import UTC, date, datetime, timedelta

from decision.errors import InputError, shown

MINUTE = 60_000_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
CLOCK_SKEW = 5 * MINUTE  # how far a caller's clock may be ahead of ours
MOST_DAYS_AHEAD = 93  # for anything that is logged: enough to plan a quarter
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def now() -> int:
    return time.time_ns() // 1000


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(moment: float) -> datetime:
    return _EPOCH + int(moment) * _MICROSECOND


EARLIEST, LATEST = (from_datetime(datetime(year, 1, 1, tzinfo=UTC)) for year in (1900, 2200))


def in_range(moment: int, name: str) -> int:
    if not EARLIEST <= moment < LATEST:
        raise ValueError(f"{name} must be in the years 1900 to 2199")
    return moment


def latest_plausible(clock: int) -> int:
    return clock + MOST_DAYS_AHEAD * DAY


def too_far_ahead(name: str) -> str:
    return f"{name} is more than {MOST_DAYS_AHEAD} days in the future, so it cannot be right"


def require_plausible(moment: int | None, clock: int, name: str) -> None:
    if moment is not None and moment > latest_plausible(clock):
        raise InputError.on(name, too_far_ahead(name))


def parse_timestamp(value: object, name: str) -> int:
    """From a datetime or ISO 8601 text. Without an offset it could be many times, so that is a ValueError."""
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        moment = None
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise ValueError(f"{name} must be a time with its offset, such as 2026-01-31T09:30:00Z, not {shown(value)}")
    return in_range(from_datetime(moment), name)


def parse_date(value: object, name: str) -> int:
    """The day's start in UTC."""
    try:
        day = date.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        day = None
    # pandas has no dates, only times at midnight.
    if not isinstance(day, date) or (isinstance(day, datetime) and (day.tzinfo or day.time() != datetime.min.time())):
        raise ValueError(f"{name} must be a date such as 2026-01-31, not {shown(value)}")
    return in_range(from_datetime(datetime(day.year, day.month, day.day, tzinfo=UTC)), name)


def as_of_or_now(as_of: datetime | str | None) -> int:
    try:
        return now() if as_of is None else parse_timestamp(as_of, "as_of")
    except ValueError as error:
        raise InputError.on("as_of", str(error)) from None

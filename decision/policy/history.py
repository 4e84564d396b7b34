"""Works out a policy's history values from a subject's events, at a given time."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from decision.policy.expressions.expression import Kind
from decision.policy.fields import Field
from decision.policy.text.document import Place
from decision.policy.text.schema import CHANNELS, EventSpec, HistorySpec
from decision.policy.wording import wording_of
from decision.times import DAY, EARLIEST, HOUR, parse_timestamp

NEVER_DAYS = 36_500  # `days_since` gives this for an event that never happened
# What a customer or a court has told the collector, each with the kind that ends it. A policy may add these itself.
_NOTICES = {"bankruptcy": "bankruptcy_dismissed", "attorney": "attorney_withdrawn", "dispute": "dispute_verified"}
NOTICE_KINDS = (*_NOTICES, *_NOTICES.values())
# The kinds that let contact begin again.
LIFTING_KINDS = ("cease_lifted", "consent_given", *(f"allow_{channel}" for channel in CHANNELS), *_NOTICES.values())
BUILT_IN_KINDS = (
    *CHANNELS,
    *NOTICE_KINDS,
    *("conversation", "cease", "cease_lifted", "consent_withdrawn", "consent_given", "do_not_call"),
    *(f"{verb}_{channel}" for verb in ("stop", "allow") for channel in CHANNELS),
)
UNITS = {"days_since": DAY, "hours_since": HOUR}
_MEASURES = ("count", "sum", "last", *UNITS)


class HistoryEvent(NamedTuple):
    time: int
    amount: float
    on_this_account: bool  # also true if the event or the decision names no account
    result: str = ""  # of a call
    on_part_only: bool = False  # it names one account, and the decision is about all of them


History = Mapping[str, Sequence[HistoryEvent]]  # by kind


@dataclass(frozen=True)
class HistoryFeature:
    """One entry of a policy's `history`, such as the number of calls in the last seven days."""

    name: str
    measure: str
    kinds: tuple[str, ...]
    window: float
    per_account: bool
    reset_by: tuple[str, ...]
    except_results: tuple[str, ...]

    @classmethod
    def of(cls, name: str, spec: HistorySpec, place: Place) -> "HistoryFeature":
        measures = [each for each in _MEASURES if getattr(spec, each)]
        if len(measures) != 1:
            raise place.key_error(f"a history value needs exactly one of: {', '.join(_MEASURES)}")
        kinds = [kind for word in getattr(spec, measures[0]) for kind in (CHANNELS if word == "contact" else [word])]
        window = round(spec.days * DAY + spec.hours * HOUR) or math.inf
        return cls(
            name=name,
            measure=measures[0],
            kinds=tuple(dict.fromkeys(kinds)),
            window=window,
            per_account=spec.per == "account",
            reset_by=tuple(spec.reset_by),
            except_results=tuple(spec.except_results),
        )

    def field(self, spec: HistorySpec, place: Place) -> Field:
        kinds: dict[str, Kind] = {"last": "timestamp", "count": "integer"}
        kind = kinds.get(self.measure, "number")
        return Field(self.name, kind, required=False, wording=wording_of(spec, kind, place))

    @cached_property
    def if_never(self) -> float:
        """The value for a subject that has no such event."""
        if self.measure in UNITS:
            return NEVER_DAYS * DAY / UNITS[self.measure]
        return EARLIEST if self.measure == "last" else 0

    def at(self, history: History, now: int, clock: int) -> tuple[float, float]:
        """The value, and when it next changes. Later events count too, so backdating cannot get round a limit."""
        since = now - self.window
        changes = math.inf
        for reset in self._among(history, self.reset_by):
            if self.per_account and reset.on_part_only:  # the other accounts' events must go on counting
                continue
            if reset.time <= now:  # a reset does not undo an event of the same instant
                since = max(since, reset.time - 1)
            else:
                changes = min(changes, reset.time)
        events = [each for each in self._among(history, self.kinds) if each.time > since]
        if self.except_results:
            events = [each for each in events if each.result not in self.except_results]
        if not events:
            return self.if_never, math.inf
        changes = min(changes, min(events).time + self.window)
        if self._limits_contacts and max(events).time > now:
            times = sorted(each.time for each in events)
            entering = min((time - self.window + 1 for time in times if time - self.window >= now), default=math.inf)
            return self._fullest_window(times, max(now, clock)), min(changes, entering)
        if self.measure in ("count", "sum"):
            return len(events) if self.measure == "count" else math.fsum(each.amount for each in events), changes
        return max(events).time if self.measure == "last" else (now - max(events).time) / UNITS[self.measure], changes

    @cached_property
    def _limits_contacts(self) -> bool:
        return self.measure == "count" and self.window < math.inf and set(self.kinds) <= set(CHANNELS)

    def _fullest_window(self, times: list[int], latest_start: int) -> int:
        """The largest number of contacts in any window that a new contact would also fall in."""
        starts = (min(time, latest_start) for time in times)
        return max(bisect_left(times, start + self.window) - bisect_left(times, start) for start in starts)

    def _among(self, history: History, kinds: Sequence[str]) -> list[HistoryEvent]:
        return [
            each for kind in kinds for each in history.get(kind, ()) if each.on_this_account or not self.per_account
        ]


def history_values(
    history_features: Sequence[HistoryFeature], history: History | None, now: int, clock: int
) -> list[tuple[float, float]]:
    """Each feature's value, and when it next changes. Most subjects have none of its events, so that case is quick."""
    if history is None:
        return [(math.nan, math.inf)] * len(history_features)
    kinds = history.keys()
    return [
        (each.if_never, math.inf) if kinds.isdisjoint(each.kinds) else each.at(history, now, clock)
        for each in history_features
    ]


def horizons(history_features: Iterable[HistoryFeature]) -> dict[str, float]:
    """How far back each kind of event must be read."""
    reach: dict[str, float] = {}
    for history_feature in history_features:
        for kind in (*history_feature.kinds, *history_feature.reset_by):
            reach[kind] = max(reach.get(kind, 0), history_feature.window)
    return reach


def stated_history(events: Iterable[EventSpec], now: int) -> History:
    """Builds a history from the events that a test or a call lists. Raises ValueError for a bad time."""
    history: dict[str, list[HistoryEvent]] = defaultdict(list)
    for event in events:
        ago = round(event.days_ago * DAY + event.hours_ago * HOUR)
        time = (now if event.time is None else parse_timestamp(event.time, "an event's time")) - ago
        history[event.kind] += [
            HistoryEvent(time, event.amount, not event.other_account, event.result or "")
        ] * event.times
        if event.result == "talked":
            history["conversation"] += [HistoryEvent(time, 0.0, not event.other_account)] * event.times
    return dict(history)

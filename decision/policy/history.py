"""Works out a policy's history values from a subject's events, at a given time."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from decision.policy.expressions.expression import Kind
from decision.policy.fields import Field
from decision.policy.text.document import Place
from decision.policy.text.schema import CHANNELS, EventSpec, HistorySpec
from decision.policy.timeline import Timeline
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
_NO_THRESHOLDS: Mapping[str, float] = {}
_MEASURES = ("count", "sum", "last", *UNITS)


class Selection(NamedTuple):
    """The events that a history value reads, or that reset it."""

    kinds: tuple[str, ...]
    except_results: tuple[str, ...]
    per_account: bool
    is_reset: bool

    def includes(self, kind: str, result: str) -> bool:
        return kind in self.kinds and result not in self.except_results


History = Mapping[Selection, Timeline]  # as one decision sees it. A selection without events is left out


class HistoryEvent(NamedTuple):
    kind: str
    time: int
    amount: float
    on_this_account: bool
    result: str = ""  # of a call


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

    @cached_property
    def counted(self) -> Selection:
        return Selection(self.kinds, self.except_results, self.per_account, is_reset=False)

    @cached_property
    def resets(self) -> Selection:
        return Selection(self.reset_by, (), self.per_account, is_reset=True)

    def at(self, history: History, now: int, clock: int, largest_threshold: float = math.inf) -> tuple[float, float]:
        """Its value, and when that will next jump. Later-dated events count too, so backdating opens no slot.

        The jumps of a count that stays above `largest_threshold` are passed over.
        """
        since = now - self.window
        changes = math.inf
        if self.reset_by and (resets := history.get(self.resets)):
            if past_resets := resets.up_to(now):
                since = max(since, past_resets.last() - 1)  # a reset does not undo an event of the same instant
            if later_resets := resets.after(now):
                changes = later_resets.first()
        events = history[self.counted].after(since)
        if not events:
            return self.if_never, math.inf
        if self.measure == "sum":
            return events.total(), min(changes, events.first() + self.window)
        if self.measure != "count":
            last = events.last()
            value = last if self.measure == "last" else (now - last) / UNITS[self.measure]
            return value, min(changes, last + self.window)
        count = events.count()
        next_jump = events.first() + self.window
        if self._limits_contacts and events.last() > now:
            count = self._fullest_window(events, max(now, clock))
            if beyond := events.after(now + self.window - 1):
                next_jump = min(next_jump, beyond.first() - self.window + 1)
        if count > largest_threshold and (past := events.up_to(now)).count() > largest_threshold:
            next_jump = past.latest(int(largest_threshold) + 1)[0] + self.window
        return count, min(changes, next_jump)

    @cached_property
    def _limits_contacts(self) -> bool:
        return self.measure == "count" and self.window < math.inf and set(self.kinds) <= set(CHANNELS)

    def _fullest_window(self, events: Timeline, latest_start: int) -> int:
        """The most contacts in any one window that a new contact would fall in. Those planned beyond it leave it free."""
        most = 0
        start = min(events.first(), latest_start)
        while True:
            end = start + self.window - 1
            most = max(most, events.after(start - 1).up_to(end).count())
            # A later window can hold more only once it reaches the next contact.
            later = events.after(end)
            if not later or (start := int(later.first() - self.window + 1)) > latest_start:
                return most


def history_values(
    history_features: Sequence[HistoryFeature],
    history: History | None,
    now: int,
    clock: int,
    largest_thresholds: Mapping[str, float] = _NO_THRESHOLDS,
) -> list[tuple[float, float]]:
    """Each value, and when it will next jump. Most read kinds of event that most subjects never had."""
    if history is None:
        return [(math.nan, math.inf)] * len(history_features)
    return [
        each.at(history, now, clock, largest_thresholds.get(each.name, math.inf))
        if history and each.counted in history
        else (each.if_never, math.inf)
        for each in history_features
    ]


def selections(history_features: Iterable[HistoryFeature]) -> tuple[Selection, ...]:
    found = (selection for each in history_features for selection in (each.counted, each.resets) if selection.kinds)
    return tuple(dict.fromkeys(found))


def horizons(history_features: Iterable[HistoryFeature]) -> dict[str, float]:
    """How far back each kind of event must be read."""
    reach: dict[str, float] = {}
    for history_feature in history_features:
        for kind in (*history_feature.kinds, *history_feature.reset_by):
            reach[kind] = max(reach.get(kind, 0), history_feature.window)
    return reach


def stated_events(specs: Iterable[EventSpec], now: int) -> list[HistoryEvent]:
    """From events written out in a test or a call. Raises ValueError."""
    events = []
    for spec in specs:
        ago = round(spec.days_ago * DAY + spec.hours_ago * HOUR)
        time = (now if spec.time is None else parse_timestamp(spec.time, "an event's time")) - ago
        events += [HistoryEvent(spec.kind, time, spec.amount, not spec.other_account, spec.result or "")] * spec.times
        if spec.result == "talked":
            events += [HistoryEvent("conversation", time, 0.0, not spec.other_account)] * spec.times
    return events


def stated_history(wanted: Iterable[Selection], events: Sequence[HistoryEvent]) -> History:
    history = {}
    for selection in wanted if events else ():
        selected = [
            (each.time, each.amount)
            for each in events
            if selection.includes(each.kind, each.result) and (each.on_this_account or not selection.per_account)
        ]
        if selected:
            history[selection] = Timeline.of(selected)
    return history

"""The events that some requests can see, and the history values that come of them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.engine.history import window_kernel as kernel
from decision.engine.history.columns import EVENT, FOREVER, Columns
from decision.engine.history.event_set import NO_SERIES, EventSet
from decision.engine.history.network import Links
from decision.policy.history.feature import UNITS, HistoryFeature, Network, Selection
from decision.policy.history.kinds import ACCOUNT, SUBJECT
from decision.policy.text.schema import CHANNELS
from decision.times import EARLIEST

_MEASURES = {
    **{"count": kernel.COUNT, "listed": kernel.COUNT, "sum": kernel.SUM, "mean": kernel.MEAN, "max": kernel.MAX},
    **{"distinct": kernel.DISTINCT, "latest": kernel.LATEST},
    **dict.fromkeys(("last", *UNITS), kernel.LAST),
}
_NO_RESETS = np.zeros((2, 0))
_NO_THRESHOLDS: Mapping[str, float] = {}
Scope = str | Network  # the column by which events are found, or the network that they make


class Requesters(NamedTuple):
    """Who asks, in columns with an entry for each request."""

    codes: Mapping[str, Ints]  # by column: the subject, the account and each id
    turns: Ints  # a request sees the events of earlier turns only
    known_until: Ints  # a request that is for the present also sees what a clock that is ahead has dated up to this
    own_events: Ints  # the code of an earlier decision on the same case
    own_flags: Ints  # those of its events that have any of these flags do not count again
    first_events: (
        Ints  # the code of the case's first decision. What it recorded does not count, except in a contact limit
    )

    @classmethod
    def of(cls, codes: Mapping[str, Ints], turns: Ints) -> "Requesters":
        """For first decisions, each as of a stated time."""
        nothing = np.zeros(len(turns), np.int64)
        return cls(codes, turns, np.full(len(turns), EARLIEST), nothing, nothing, nothing)


@dataclass(frozen=True)
class KnownEvents:
    """The events of one scope. Long histories are apart from the rest, in one settled set or in one for each entity."""

    recent: Ints
    settled: EventSet | None = None
    settled_by_entity: Mapping[int, EventSet] = field(default_factory=dict)

    def all_events(self, columns: Columns) -> Ints:
        settled = [self.settled] if self.settled else self.settled_by_entity.values()
        return columns.joined([*(each.events for each in settled), self.recent])


class HistorySource:
    def __init__(self, columns: Columns, known: Mapping[Scope, KnownEvents], requesters: Requesters) -> None:
        self.columns = columns
        self.known = known
        self.requesters = requesters
        self.add(columns.no_events)

    def add(self, events: Ints) -> None:
        """Sets the events that the requests themselves add, in place of those that were set before."""
        self._added = events
        self._recent: dict[str, EventSet] = {}
        self._links: dict[Network, Links] = {}

    def histories(self) -> Iterable["History"]:
        return (History(self, row) for row in range(len(self.requesters.turns)))

    def values(
        self,
        features: Sequence[HistoryFeature],
        rows: Ints,
        now: Ints,
        clock: Ints,
        largest_thresholds: Mapping[str, float] = _NO_THRESHOLDS,
    ) -> Reals:
        """By feature, two rows: its value for each of these requests, and when that will next jump.

        The jumps of a count that stays above its largest threshold are passed over.
        """
        found = np.empty((len(features), 2, len(rows)))
        found[:, 0] = np.array([[each.if_never] for each in features])
        found[:, 1] = math.inf
        places: dict[str, list[int]] = defaultdict(list)
        for place, feature in enumerate(features):
            if feature.network or not self._lacks(feature):
                places[feature.entity].append(place)
        for entity, some in places.items():
            questions = _Questions(self, entity, rows, now, clock)
            for place in some:
                feature = features[place]
                if feature.network:
                    answers = self._links_of(feature.network).measure(feature, questions.rows, questions.asked)
                    found[place, 0] = answers[questions.places]
                else:
                    answers = questions.answer(feature, largest_thresholds.get(feature.name, math.inf))
                    answers.take(questions.places, axis=1, out=found[place], mode="clip")
        return found

    def _lacks(self, feature: HistoryFeature) -> bool:
        """Whether there is no event at all of the kinds that it counts, as is usual for most kinds."""
        known = self.known[feature.entity]
        if known.settled or known.settled_by_entity or feature.share_of:
            return False
        return self.recent(feature.entity).lacks(feature.counted)

    def recent(self, entity: str) -> EventSet:
        if entity not in self._recent:
            self._recent[entity] = EventSet(self.columns, self.columns.joined([self.known[entity].recent, self._added]))
        return self._recent[entity]

    def _links_of(self, network: Network) -> Links:
        if network not in self._links:
            events = self.columns.joined([self.known[network].recent, self._added])
            codes = self.requesters.codes
            ids = [codes[name] for name in network.through]
            self._links[network] = Links(network, self.columns, events, codes[SUBJECT], ids)
        return self._links[network]


class History(NamedTuple):
    """One request's history."""

    source: HistorySource | None  # None if there are no events
    row: int


NO_EVENTS = History(None, 0)


class _Questions:
    """Some requests, each at some time, in the order of their entities. That order spares the memory's cache."""

    def __init__(self, source: HistorySource, entity: str, rows: Ints, now: Ints, clock: Ints) -> None:
        self._source = source
        self._entity = entity
        who = source.requesters
        order = np.argsort(who.codes[entity][rows], kind="stable")
        self.rows = rows[order]
        self.places = np.empty_like(order)  # for each request as it was given, its place in this order
        self.places[order] = np.arange(len(order))
        self.asked = np.zeros((kernel.OWN_IS_SETTLED + 1, len(rows)), np.int64)
        for place, column in enumerate((who.codes[entity], who.codes[ACCOUNT], *who[1:])):
            column.take(self.rows, out=self.asked[place], mode="clip")
        self.asked[kernel.NOW] = now[order]
        self.asked[kernel.CLOCK] = clock[order]
        np.maximum(self.asked[kernel.KNOWN_UNTIL], self.asked[kernel.NOW], out=self.asked[kernel.KNOWN_UNTIL])

    @cached_property
    def _groups(self) -> list[tuple[EventSet | None, int, int]]:
        """Each settled set, with the range of the rows that read it."""
        known = self._source.known[self._entity]
        groups = [(known.settled, 0, len(self.rows))]
        if known.settled_by_entity:
            groups = []
            start = 0
            for settled, some in groupby(self.asked[kernel.ASKED_ENTITY].tolist(), known.settled_by_entity.get):
                stop = start + len(list(some))
                groups.append((settled, start, stop))
                start = stop
        for settled, start, stop in groups if self.asked[kernel.OWN_FLAGS].any() else ():
            own = self.asked[[kernel.OWN_EVENT, kernel.FIRST_EVENT], start:stop]
            if settled and own.any():
                events = settled.events[EVENT]
                is_settled = np.isin(own, events[np.isin(events, np.unique(own))])
                self.asked[kernel.OWN_IS_SETTLED, start:stop] = is_settled.any(0)
        return groups

    def answer(self, feature: HistoryFeature, threshold: float) -> Reals:
        """The values, and when each will next jump."""
        if feature.share_of:
            found = self._measure(feature, feature.counted, kernel.COUNT, 0)
            with np.errstate(invalid="ignore", divide="ignore"):
                found[0] /= self._measure(feature, feature.share_of, kernel.COUNT, math.nan)[0]
            return found
        resets = self._measure(feature, feature.resets, kernel.LAST, -math.inf) if feature.resets else _NO_RESETS
        if_never = math.nan if feature.measure in UNITS else feature.if_never
        found = self._measure(feature, feature.counted, _MEASURES[feature.measure], if_never, resets[0], threshold)
        if feature.resets:
            np.minimum(found[1], resets[1], out=found[1])
        if feature.measure == "listed":
            np.minimum(found[0], 1, out=found[0])
        if feature.measure in UNITS:
            since = (self.asked[kernel.NOW] - found[0]) / UNITS[feature.measure]
            found[0] = np.where(
                np.isnan(since), feature.if_never, since if feature.counts_later else np.maximum(since, 0)
            )
        return found

    def _measure(
        self,
        feature: HistoryFeature,
        selection: Selection,
        measure: int,
        if_never: float,
        resets: Reals = _NO_RESETS[0],
        threshold: float = math.inf,
    ) -> Reals:
        found = np.empty((2, len(self.rows)))
        found[0] = if_never
        found[1] = math.inf
        usual, scanning = _settings(feature, selection is feature.resets, measure, threshold)
        window = usual.item(kernel.WINDOW)
        recent = self._source.recent(self._entity).series(self._entity, selection, measure, window)
        for settled, start, stop in self._groups:
            series = NO_SERIES if settled is None else settled.series(self._entity, selection, measure, window)
            if series is NO_SERIES and recent is NO_SERIES:
                continue
            must_scan = selection.by_decision_time
            # Running totals cover all of a subject's accounts, so they serve one account only if there is no other.
            if feature.per == ACCOUNT and settled and settled.accounts:
                accounts = set(self.asked[kernel.ASKED_ACCOUNT, start:stop].tolist())
                accounts -= set() if selection is feature.resets else {0}
                must_scan |= bool(accounts) and len(accounts | settled.accounts) > 1
            settings = scanning if must_scan else usual
            kernel.measure_windows(series, recent, settings, self.asked, start, stop, resets, found)
        return found


def prepare(features: Iterable[HistoryFeature], entity: str, settled: EventSet) -> None:
    """Arranges a settled set now, as the features that are found by this entity will ask for it."""
    for feature in features:
        if feature.entity == entity and not feature.network:
            measure = kernel.COUNT if feature.share_of else _MEASURES[feature.measure]
            for selection in feature.selections:
                own = kernel.LAST if selection is feature.resets else measure
                settled.series(entity, selection, own, int(min(feature.window, FOREVER)))


@lru_cache(4096)
def _settings(feature: HistoryFeature, is_reset: bool, measure: int, threshold: float) -> tuple[Ints, Ints]:
    """The kernel's settings with running totals, and without."""
    settings = np.zeros(8, np.int64)
    settings[kernel.MEASURE] = measure
    settings[kernel.WINDOW] = min(feature.window, FOREVER)
    settings[kernel.DELAY] = feature.delay
    settings[kernel.THRESHOLD] = min(threshold, FOREVER)
    if feature.per == ACCOUNT:  # a reset of one account must leave the others as they are
        settings[kernel.ACCOUNTS] = kernel.OWN_ONLY if is_reset else kernel.OWN_OR_ALL
    if feature.counts_later and not is_reset:
        settings[kernel.COUNTS_LATER] = True
        only_contacts = set(feature.counted.kinds) <= set(CHANNELS)
        settings[kernel.LIMITS_CONTACTS] = measure == kernel.COUNT and feature.window < math.inf and only_contacts
    scanning = settings.copy()
    scanning[kernel.MUST_SCAN] = True
    return settings, scanning


def history_values(
    features: Sequence[HistoryFeature],
    histories: Sequence[History | None],
    now: Ints,
    clock: Ints,
    largest_thresholds: Mapping[str, float] = _NO_THRESHOLDS,
) -> Reals:
    """As `HistorySource.values`, for requests with any sources. Where the history is None, the values are unknown."""
    groups: dict[HistorySource | None, list[tuple[int, int]]] = defaultdict(list)
    for place, history in enumerate(histories):
        if history is not None:
            groups[history.source].append((place, history.row))
    found = np.empty((len(features), 2, len(histories)))
    found[:, 0] = math.nan
    found[:, 1] = math.inf
    for source, pairs in groups.items():
        places, rows = np.array(pairs).T
        if source is None:
            found[:, 0, places] = [[each.if_never] for each in features]
        else:
            found[:, :, places] = source.values(features, rows, now[places], clock[places], largest_thresholds)
    return found

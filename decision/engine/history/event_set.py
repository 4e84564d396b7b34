"""A set of events, arranged on demand for each history value that reads it."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from decision.circuit.graph import Graph, Ref
from decision.circuit.kernel import Ints, Mask
from decision.circuit.program import Program, assemble
from decision.engine.history import window_kernel as kernel
from decision.engine.history.columns import (
    DECIDED_AT,
    FOREVER,
    KIND,
    OF_ACCOUNT,
    RESULT,
    TIME,
    TURN,
    UNTIL,
    Columns,
    taken,
    word_code,
)
from decision.engine.history.window_kernel import CELL, ENTITY, PLACE, WHEN, Series
from decision.policy.expressions.expression import Expression
from decision.policy.history.feature import Condition, Selection
from decision.policy.history.kinds import holds_numbers

_MANY = 5000
_NO_TOTALS = np.zeros((kernel.DIGITS, 1), np.int64)
_NO_TABLE = np.zeros(0, np.int64)
NO_SERIES: Series = (np.zeros((1, 0), np.int64), np.zeros((4, 0), np.int64), _NO_TOTALS, _NO_TABLE)


class EventSet:
    """It never changes. A settled set gets running totals, and comes from `split_settled`."""

    def __init__(self, columns: Columns, events: Ints, is_settled: bool = False) -> None:
        self.columns = columns
        self.events = events
        self._is_settled = is_settled
        self._sorted: dict[str, Ints] = {}
        self._orders: dict[tuple[str, Selection], Ints] = {}
        self._series: dict[tuple[Any, ...], Series] = {}
        self.thinned: dict[object, Ints] = {}  # by network, the events that matter to its links

    def __len__(self) -> int:
        return int(self.events.shape[1])

    @cached_property
    def kinds(self) -> set[int]:
        return set(distinct(self.events[KIND]).tolist())

    @cached_property
    def accounts(self) -> set[int]:
        return set(distinct(self.events[OF_ACCOUNT]).tolist()) - {0}

    def lacks(self, selection: Selection) -> bool:
        return self.kinds.isdisjoint(kind_codes(selection.kinds))

    def series(self, entity: str, selection: Selection, measure: int, window: int) -> Series:
        key = (entity, selection, measure, window if measure == kernel.DISTINCT else 0)
        if (series := self._series.get(key)) is None:
            series = self._series[key] = self._new_series(entity, selection, measure, window)
        return series

    def _new_series(self, entity: str, selection: Selection, measure: int, window: int) -> Series:
        if self.lacks(selection):
            return NO_SERIES
        order = self._order(entity, selection)
        if measure == kernel.DISTINCT:
            table = np.full(1 << (3 * order.shape[1] // 2).bit_length(), -1)
            return self.events, order, kernel.link_repeats(order, window, table), table
        if self._is_settled and measure in (kernel.SUM, kernel.MEAN):
            return self.events, order, kernel.running_totals(order[CELL]), _NO_TABLE
        if self._is_settled and measure == kernel.MAX:
            return self.events, order, _NO_TOTALS, kernel.maximum_tree(order[CELL])
        return self.events, order, _NO_TOTALS, _NO_TABLE

    def selected(self, selection: Selection) -> Mask:
        events = self.events
        chosen = is_among(events[KIND], kind_codes(selection.kinds))
        if selection.except_results:
            chosen &= ~is_among(events[RESULT], kind_codes(selection.except_results))
        if selection.column:
            chosen &= self._has(selection.column)
        if selection.condition:
            chosen &= _meets(selection.condition, self.columns, events)
        return chosen

    def _has(self, column: str) -> Mask:
        cells = self.events[self.columns.index[column]]
        has: Mask = ~np.isnan(cells.view(np.float64)) if holds_numbers(column) else cells != 0
        return has

    def _order(self, entity: str, selection: Selection) -> Ints:
        if (entity, selection) not in self._orders:
            events = self.events
            entities = events[self.columns.index[entity]]
            times = events[DECIDED_AT if selection.by_decision_time else TIME]
            chosen = self.selected(selection)
            if selection.by_decision_time:
                (places,) = chosen.nonzero()
                places = places[sorted_by(entities[places], times[places], events[TURN][places])]
            else:
                if entity not in self._sorted:
                    self._sorted[entity] = sorted_by(entities, times, events[TURN])
                places = self._sorted[entity][chosen[self._sorted[entity]]]
            order = np.zeros((4, len(places)), np.int64)
            entities.take(places, out=order[ENTITY], mode="clip")
            times.take(places, out=order[WHEN], mode="clip")
            order[PLACE] = places
            if selection.column:
                events[self.columns.index[selection.column]].take(places, out=order[CELL], mode="clip")
            self._orders[entity, selection] = order
        return self._orders[entity, selection]


def split_settled(columns: Columns, events: Ints) -> tuple[EventSet, Ints]:
    """The events that can have running totals, and the rest. One that a correction undoes cannot."""
    is_undone = events[UNTIL] != FOREVER
    if not is_undone.any():
        return EventSet(columns, events, is_settled=True), columns.no_events
    return EventSet(columns, taken(events, ~is_undone), is_settled=True), taken(events, is_undone)


def sorted_by(entities: Ints, times: Ints, turns: Ints) -> Ints:
    if len(entities) < _MANY:
        return np.lexsort((turns, times, entities))
    in_time = np.lexsort((turns, times))
    return in_time[stable_order(entities[in_time])]


def stable_order(codes: Ints) -> Ints:
    """The order that sorts these, with ties left as they are."""
    if len(codes) < _MANY:
        return np.argsort(codes, kind="stable")
    # NumPy sorts 16 bits in linear time. Sorting by the first 16 leaves little to do for the rest.
    shift = max((int(codes.max()) - int(codes.min())).bit_length() - 15, 0)
    rough = np.argsort(((codes >> shift) - (codes.min() >> shift)).astype(np.uint16), kind="stable")
    return rough[np.argsort(codes[rough], kind="stable")]


def distinct(codes: Ints) -> Ints:
    """Runs of one code are common, and dropping them first spares most of the sort."""
    return np.unique(np.concatenate([codes[:1], codes[1:][codes[1:] != codes[:-1]]]))


def is_among(cells: Ints, codes: tuple[int, ...]) -> Mask:
    found: Mask = cells == codes[0]
    for code in codes[1:]:
        found |= cells == code
    return found


@lru_cache(1024)
def kind_codes(kinds: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(map(word_code, kinds))


def _meets(condition: Condition, columns: Columns, events: Ints) -> Mask:
    """An event for which the condition is unknown does not meet it."""
    program, words = _compiled(condition)
    rows = np.empty((events.shape[1], len(condition.columns)))
    for place, name in enumerate(condition.columns):
        cells = events[columns.index[name]]
        if holds_numbers(name):
            rows[:, place] = cells.view(np.float64)
            continue
        # A word that the condition does not mention gets a negative number of its own.
        rows[:, place] = np.where(cells == 0, np.nan, -1.0 - (cells & (2**52 - 1)))
        for word, number in words.items():
            rows[cells == word_code(word), place] = number
    meets: Mask = program.run(rows)[:, 0] == 1
    return meets


@lru_cache(1024)
def _compiled(condition: Condition) -> tuple[Program, dict[str, int]]:
    graph = Graph()
    return assemble(graph, [lowered(graph, condition.expression)], len(condition.columns)), graph.words


def lowered(graph: Graph, expression: Expression) -> Ref:
    """For an expression that reads no chance node and no decision."""
    assert expression.build is not None
    return expression.build(graph, *(lowered(graph, each) for each in expression.arguments))

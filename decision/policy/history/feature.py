"""One entry of a policy's `history`, such as the number of calls in the last seven days."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from decision.policy.expressions.expression import Expression, Kind
from decision.policy.history.kinds import ACCOUNT, SUBJECT
from decision.times import DAY, EARLIEST, HOUR

NEVER_DAYS = 36_500  # `days_since` gives this for an event that never happened
UNITS = {"days_since": DAY, "hours_since": HOUR}


class Condition(NamedTuple):
    """A test of one event. Input i of the expression is the column at place i."""

    expression: Expression
    columns: tuple[str, ...]
    meaning: str  # its text, with the values of the parameters that it reads


class Selection(NamedTuple):
    """The events that a history value reads, or that reset it."""

    kinds: tuple[str, ...]
    except_results: tuple[str, ...] = ()
    condition: Condition | None = None
    column: str | None = None  # what is measured. An event without it is left out
    by_decision_time: bool = False  # an outcome falls in the window in which its case began


class Network(NamedTuple):
    """How subjects are linked: by using the same id within the window."""

    through: tuple[str, ...]  # columns of ids
    uses: tuple[str, ...]  # the kinds of event that count as using an id
    window: float
    most_shared: int  # an id with more subjects than this links nobody


@dataclass(frozen=True, eq=False)
class HistoryFeature:
    name: str
    measure: str
    kind: Kind
    counted: Selection
    window: float = math.inf
    delay: int = 0  # the window ends this long before the decision
    per: str = SUBJECT  # or ACCOUNT, or a column of ids
    resets: Selection | None = None
    share_of: Selection | None = None  # for the rate of an outcome: the events that it is a share of
    network: Network | None = None
    hops: int = 1
    counts_later: bool = False  # events dated after the decision count too, so that backdating gets round no limit

    @property
    def entity(self) -> str:
        """The column by which its events are found."""
        return SUBJECT if self.per == ACCOUNT else self.per

    @property
    def crosses_subjects(self) -> bool:
        return self.entity != SUBJECT or self.network is not None

    @property
    def is_foreseen(self) -> bool:
        """Whether `valid_until` and `opens_at` allow for its changing. A busy id's total changes too often for that."""
        return not self.crosses_subjects or self.measure in ("count", "listed", "last", *UNITS)

    @cached_property
    def if_never(self) -> float:
        """The value where there is no such event."""
        if self.measure in UNITS:
            return NEVER_DAYS * DAY / UNITS[self.measure]
        if self.measure in ("mean", "max", "latest"):
            return math.nan
        return EARLIEST if self.measure == "last" else 0

    @cached_property
    def selections(self) -> tuple[Selection, ...]:
        return tuple(filter(None, (self.counted, self.resets, self.share_of)))

    @cached_property
    def kinds(self) -> frozenset[str]:
        """Every kind of event that it reads."""
        uses = self.network.uses if self.network else ()
        return frozenset(uses).union(*(each.kinds for each in self.selections))

    @cached_property
    def meaning(self) -> object:
        """It is equal for two features, even of different policies, only if they measure the same."""
        selections = [each._replace(condition=None) for each in self.selections]
        conditions = [each.condition and each.condition.meaning for each in self.selections]
        return self.measure, self.window, self.delay, self.per, self.network, self.hops, selections, conditions

    def columns(self) -> Iterator[str]:
        yield from self.network.through if self.network else [self.entity]
        for selection in self.selections:
            yield from selection.condition.columns if selection.condition else ()
            if selection.column:
                yield selection.column


def horizons(features: Iterable[HistoryFeature]) -> dict[str, float]:
    """How far back each kind of event must be read."""
    reach: dict[str, float] = {}
    for feature in features:
        for kind in sorted(feature.kinds):
            reach[kind] = max(reach.get(kind, 0), feature.window + feature.delay)
    return reach

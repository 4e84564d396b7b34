"""What must be read from the journal for some history values."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from decision.engine.history.columns import Columns
from decision.policy.history.feature import HistoryFeature, Network, horizons
from decision.times import EARLIEST


@dataclass(frozen=True, eq=False)
class Need:
    """The events that are found by one column. Equal needs are one object, so what is kept for one survives a reload."""

    columns: Columns
    entity: str
    horizons: dict[str, float]  # how far back each kind is read

    def starts(self, earliest: int) -> dict[str, int]:
        """For each kind, the time after which its events can matter to a decision as of the earliest time or later."""
        return {kind: int(max(earliest - reach, EARLIEST - 1)) for kind, reach in self.horizons.items()}


@lru_cache(1024)
def need_of(columns: Columns, entity: str, reach: tuple[tuple[str, float], ...]) -> Need:
    return Need(columns, entity, dict(reach))


@lru_cache(1024)
def _columns(names: tuple[str, ...]) -> Columns:
    return Columns(names)


class Needs:
    def __init__(self, features: Iterable[HistoryFeature]) -> None:
        self.features = tuple(features)
        self.columns = _columns(tuple(sorted({name for each in self.features for name in each.columns()})))
        self.kinds = frozenset[str]().union(*(each.kinds for each in self.features))
        self.crosses_subjects = any(each.crosses_subjects for each in self.features)
        self.networks: dict[Network, list[HistoryFeature]] = defaultdict(list)
        by_entity: dict[str, list[HistoryFeature]] = defaultdict(list)
        for each in self.features:
            (self.networks[each.network] if each.network else by_entity[each.entity]).append(each)
        self.entities = [
            need_of(self.columns, entity, tuple(sorted(horizons(some).items()))) for entity, some in by_entity.items()
        ]

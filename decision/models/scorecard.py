"""Scorecards: each characteristic adds the log-odds of the bin that its value falls in."""

import math
from collections.abc import Sequence

from decision.circuit.graph import Graph, Ref
from decision.models.features import Binning, Feature, ModelPart

# 600 points stand for good:bad odds of 50 to 1, and 20 more double the odds.
POINTS_FACTOR = 20 / math.log(2)
POINTS_OFFSET = 600 - POINTS_FACTOR * math.log(50)


class Bin(ModelPart, frozen=True):
    label: str
    log_odds: float | None  # what it adds to the log-odds of the event. None makes the score unknown
    weight_of_evidence: float = 0.0
    rows: float = 0.0
    events: float = 0.0


class Characteristic(ModelPart, frozen=True):
    binning: Binning
    bins: list[Bin]

    def __post_init__(self) -> None:
        if self.binning.bins > len(self.bins):
            raise ValueError("the binning names a bin that does not exist")

    @property
    def average(self) -> float:
        """The mean log-odds over the training rows, or over the bins for a table that came without row counts."""
        counted = any(one.rows for one in self.bins)
        pairs = [(one.log_odds, one.rows if counted else 1.0) for one in self.bins if one.log_odds is not None]
        return sum(value * rows for value, rows in pairs) / sum(rows for _, rows in pairs)


class Scorecard(ModelPart, frozen=True, tag="scorecard"):
    intercept: float
    characteristics: list[Characteristic]  # one for each feature

    def check(self, features: Sequence[Feature]) -> None:
        if len(features) != len(self.characteristics):
            raise ValueError("a scorecard must have one characteristic for each feature")

    def parts(self, graph: Graph, features: Sequence[Feature], values: Sequence[Ref]) -> list[Ref]:
        """What each feature adds to the log-odds."""
        return [
            each.binning.select(
                graph, feature, value, [math.nan if one.log_odds is None else one.log_odds for one in each.bins]
            )
            for each, feature, value in zip(self.characteristics, features, values, strict=True)
        ]

    def build(self, graph: Graph, features: Sequence[Feature], values: Sequence[Ref]) -> Ref:
        return graph.add(graph.constant(self.intercept), *self.parts(graph, features, values))

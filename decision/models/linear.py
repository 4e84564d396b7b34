"""Linear models: a slope for each number, and a weight for each level of a category."""

import math
from collections.abc import Sequence

from decision.circuit.graph import Graph, Ref
from decision.models.features import Feature, ModelPart


class Term(ModelPart, frozen=True):
    """A function of one feature. Where a weight is None, so is the result: it is unknown."""

    feature: int
    slope: float = 0.0
    offset: float = 0.0
    levels: list[float] = []
    unseen: float | None = None
    missing: float | None = None

    def check(self, features: Sequence[Feature]) -> None:
        if not 0 <= self.feature < len(features) or len(self.levels) != len(features[self.feature].levels):
            raise ValueError(
                "a linear term names a feature that the model does not have, or has the wrong number of levels"
            )

    def build(self, graph: Graph, features: Sequence[Feature], values: Sequence[Ref]) -> Ref:
        value = values[self.feature]
        unseen, missing = (math.nan if weight is None else weight for weight in (self.unseen, self.missing))
        if features[self.feature].type == "category":
            return graph.lookup(value, self.levels, unseen, missing)
        scaled = graph.add(graph.multiply(value, graph.constant(self.slope)), graph.constant(self.offset))
        return graph.pick(graph.missing(value), graph.constant(missing), scaled)


class Linear(ModelPart, frozen=True, tag="linear"):
    intercept: float
    terms: list[Term]

    def check(self, features: Sequence[Feature]) -> None:
        for term in self.terms:
            term.check(features)

    def build(self, graph: Graph, features: Sequence[Feature], values: Sequence[Ref]) -> Ref:
        return graph.add(graph.constant(self.intercept), *(term.build(graph, features, values) for term in self.terms))

"""A Bayesian network classifier: every field depends on the class, and on a few other fields."""

import math
from collections.abc import Sequence

import numpy as np

from decision.circuit.graph import ZERO, Graph, Ref
from decision.models.features import Binning, Feature, ModelPart


class NetworkField(ModelPart, frozen=True):
    """The tables run over the parents' states in turn, and last over the field's own.

    The last state is "missing". It has one probability under both classes, so such a field is skipped.
    """

    binning: Binning
    states: list[str]
    parents: list[int]
    given_event: list[float]
    given_other: list[float]


class BayesNet(ModelPart, frozen=True, tag="bayesnet"):
    prior: float
    fields: list[NetworkField]  # one for each feature. Parents come before their children

    def check(self, features: Sequence[Feature]) -> None:
        if len(features) != len(self.fields) or not 0 < self.prior < 1:
            raise ValueError("a network must have one field for each feature, and a prior between 0 and 1")
        for index, field in enumerate(self.fields):
            if not all(0 <= parent < index for parent in field.parents) or field.binning.bins > len(field.states):
                raise ValueError(
                    f"the field '{features[index].name}' has a parent that is not an earlier field, or too many bins"
                )
            cells = math.prod(len(self.fields[each].states) for each in (*field.parents, index))
            if any(len(table) != cells or min(table) <= 0 for table in (field.given_event, field.given_other)):
                raise ValueError(f"the tables of '{features[index].name}' need {cells} positive cells each")

    def parts(self, graph: Graph, features: Sequence[Feature], values: Sequence[Ref]) -> list[Ref]:
        """What each field adds to the log-odds."""
        states = [
            field.binning.select(graph, feature, value, range(len(field.states)))
            for field, feature, value in zip(self.fields, features, values, strict=True)
        ]
        parts = []
        for index, field in enumerate(self.fields):
            cell = ZERO
            for each in (*field.parents, index):
                cell = graph.add(graph.multiply(cell, graph.constant(len(self.fields[each].states))), states[each])
            parts.append(graph.lookup(cell, np.log(np.divide(field.given_event, field.given_other)).tolist(), 0, 0))
        return parts

    def build(self, graph: Graph, features: Sequence[Feature], values: Sequence[Ref]) -> Ref:
        return graph.add(graph.constant(math.log(self.prior / (1 - self.prior))), *self.parts(graph, features, values))

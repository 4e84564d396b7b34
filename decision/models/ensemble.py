"""Tree ensembles: a base value plus one leaf from each tree."""

from collections.abc import Sequence
from functools import cached_property

from decision.circuit.forest import PackedForest, Tree, pack_forest
from decision.circuit.graph import Graph, Ref
from decision.circuit.shapley import Shapley
from decision.models.features import Feature, ModelPart


class Ensemble(ModelPart, frozen=True, dict=True, tag="trees"):
    base: float
    trees: list[Tree]

    def check(self, features: Sequence[Feature]) -> None:
        for tree in self.trees:
            for node in tree.splits():
                if not 0 <= tree.feature[node] < len(features):
                    raise ValueError("a tree splits on a feature that the model does not have")
                feature = features[tree.feature[node]]
                if (feature.type == "category") != (node in tree.levels_left):
                    raise ValueError(f"a split on '{feature.name}' does not fit its type, {feature.type}")
                if not all(0 <= level <= len(feature.levels) for level in tree.levels_left.get(node, ())):
                    raise ValueError(f"a split on '{feature.name}' names a level that it does not have")

    @cached_property
    def _packed(self) -> dict[tuple[int, ...], PackedForest]:
        return {}

    def _pack(self, features: Sequence[Feature]) -> PackedForest:
        """Packs the trees only once, so that scoring for many options shares one copy of the trees."""
        level_counts = tuple(len(feature.levels) for feature in features)
        if level_counts not in self._packed:
            self._packed[level_counts] = pack_forest(self.trees, level_counts)
        return self._packed[level_counts]

    def build(self, graph: Graph, features: Sequence[Feature], values: Sequence[Ref]) -> Ref:
        return graph.add(graph.constant(self.base), graph.forest(self._pack(features), values))

    def shapley(self, features: Sequence[Feature]) -> Shapley:
        return Shapley.of(self.trees, self._pack(features), len(features))

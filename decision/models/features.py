"""What a model reads, and how a value finds its bin."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec

from decision.circuit.graph import Graph, Ref

FeatureType = Literal["number", "boolean", "category"]
TRUTH_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}


class ModelPart(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A part of a model file."""


class Binning(ModelPart, frozen=True):
    """Sends a value to a bin by its *slot*: a number's rank among the edges, or a level's index.

    A number equal to an edge falls below it.
    """

    edges: list[float]
    bin_of_slot: list[int]
    unseen_bin: int
    missing_bin: int

    def __post_init__(self) -> None:
        if self.edges != sorted(set(self.edges)):
            raise ValueError("the edges of the bins must be in rising order")
        if self.edges and len(self.bin_of_slot) != len(self.edges) + 1:
            raise ValueError("bin_of_slot must have one entry more than there are edges")
        if min(*self.bin_of_slot, self.unseen_bin, self.missing_bin) < 0:
            raise ValueError("a bin's number cannot be negative")

    @property
    def bins(self) -> int:
        return 1 + max(*self.bin_of_slot, self.unseen_bin, self.missing_bin)

    def select(self, graph: Graph, feature: "Feature", value: Ref, per_bin: Sequence[float]) -> Ref:
        """The entry of `per_bin` for the bin that the value falls in."""
        slot = value if feature.type == "category" else graph.rank(value, self.edges)
        entries = [per_bin[index] for index in self.bin_of_slot]
        return graph.lookup(slot, entries, per_bin[self.unseen_bin], per_bin[self.missing_bin])


class Distribution(ModelPart, frozen=True):
    """How a feature or a score was spread in training, to tell later whether it has moved."""

    edges: list[float]  # empty for a category, whose slots are its levels
    shares: list[float]  # one for each slot, then one for missing values
    mean: float | None = None
    deviation: float | None = None


class Feature(ModelPart, frozen=True):
    name: str
    type: FeatureType
    levels: list[str] = []
    reference: Distribution | None = None

    @classmethod
    def of_values(cls, name: str, values: Sequence[object]) -> "Feature":
        """A category, from the values that another library holds for it."""
        words = [str(int(each)) if isinstance(each, float) and each.is_integer() else str(each) for each in values]
        return cls(
            name,
            "category",
            [word.lower() if isinstance(each, bool) else word for word, each in zip(words, values, strict=True)],
        )

    def level_of(self, graph: Graph, word: Ref) -> Ref:
        """The index of a word among the levels. An unseen word gets the index after the last."""
        return graph.translate(word, {level: i for i, level in enumerate(self.levels)}, len(self.levels))

    def truth_of(self, graph: Graph, word: Ref, words: Sequence[str]) -> Ref:
        return graph.translate(word, {each: TRUTH_WORDS[each.casefold()] for each in words}, math.nan)

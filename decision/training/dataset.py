"""Rows to learn from, and what a learner returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from decision.circuit.kernel import Reals
from decision.models.features import Feature
from decision.models.model import Model, Predictor
from decision.training.scoring import scorer
from decision.training.settings import TrainingSettings

Rows = NDArray[Any]  # a mask, or indices
TargetType = Literal["event", "fraction", "amount", "none"]


@dataclass(frozen=True)
class Dataset:
    features: list[Feature]
    matrix: Reals  # as `feature_matrix` gives it
    target: Reals
    weights: Reals  # their mean is about 1
    outcome: TargetType

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, rows: Rows | slice) -> "Dataset":
        return replace(self, matrix=self.matrix[rows], target=self.target[rows], weights=self.weights[rows])

    def sample(self, most: int, seed: int = 0) -> "Dataset":
        return (
            self
            if len(self) <= most
            else self[np.sort(np.random.default_rng(seed).choice(len(self), most, replace=False))]
        )

    def keeping(self, columns: list[int]) -> "Dataset":
        return replace(self, features=[self.features[column] for column in columns], matrix=self.matrix[:, columns])

    def as_events(self) -> "Dataset":
        """A fraction as two rows, an event and not, weighted by it. Log loss then fits its mean within 0..1."""
        if self.outcome != "fraction":
            return self
        weights = np.concatenate([self.weights * self.target, self.weights * (1 - self.target)])
        both = Dataset(self.features, np.vstack([self.matrix] * 2), np.repeat([1.0, 0.0], len(self)), weights, "event")
        return both[weights > 0]

    def output_of(self, predictor: Predictor) -> Reals:
        model = Model(kind="", features=self.features, predictor=predictor, link="identity")
        return scorer(model).run(self.matrix, threads=None)[:, 0]

    def folds(self, seed: int, count: int = 0) -> list[Rows]:
        """Masks of rows to hold out in turn. Large tables need fewer."""
        parts = count or (5 if len(self) < 50_000 else 3)
        shuffled = np.random.default_rng(seed).permutation(len(self))
        fold = np.empty(len(self), np.int8)
        # Only classes are dealt out evenly. Dealing out amounts would make the folds near copies of each other.
        if self.outcome == "event":
            shuffled = np.concatenate([shuffled[self.target[shuffled] == each] for each in (0, 1)])
        fold[shuffled] = np.arange(len(self)) % parts
        return [fold == index for index in range(parts if count or len(self) < 500_000 else 1)]


@dataclass(frozen=True)
class Fit:
    predictor: Predictor
    # For each row, the output of a like predictor that was not fitted on it. NaN where there is none.
    held_out: Reals
    columns: list[int] | None = None  # the features that it reads, if not all
    held_out_by_arm: Reals | None = None
    limits: list[str] = field(default_factory=list)


def cross_fitted(fit: Callable[[Dataset], Predictor], data: Dataset, settings: TrainingSettings) -> Fit:
    held_out = np.full(len(data), np.nan)
    folds = data.folds(settings.seed)
    for index, rows in enumerate(folds):
        held_out[rows] = data[rows].output_of(fit(data[~rows]))
        settings.progress((index + 1) / (len(folds) + 1))
    return Fit(fit(data), held_out)

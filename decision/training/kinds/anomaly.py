"""An isolation forest: a row that few random splits can set apart is unusual."""

from functools import partial

import numpy as np
from sklearn.ensemble import IsolationForest

from decision.circuit.kernel import Reals
from decision.models.ensemble import Ensemble
from decision.training.dataset import Dataset, Fit, cross_fitted
from decision.training.settings import TrainingSettings
from decision.training.trees.sklearn_trees import from_isolation_forest
from decision.training.trees.tree_inputs import on_features

_TREES = 200


def fit_anomaly(data: Dataset, settings: TrainingSettings) -> Fit:
    return cross_fitted(partial(_fit, seed=settings.seed), data, settings)


def _fit(data: Dataset, seed: int) -> Ensemble:
    rarity = {}
    for column, feature in enumerate(data.features):
        if feature.type == "category":
            slots = np.nan_to_num(data.matrix[:, column], nan=len(feature.levels) + 1).astype(np.int64)
            rarity[column] = -np.log(np.bincount(slots, data.weights, len(feature.levels) + 2) + 1)

    def encoded(matrix: Reals) -> Reals:
        """A category becomes how rare it is, and the trees compare in float32."""
        columns = matrix.copy()
        for column, by_slot in rarity.items():
            columns[:, column] = by_slot[np.nan_to_num(matrix[:, column], nan=-1).astype(np.int64)]
        return columns.clip(-1e38, 1e38).astype(np.float32).astype(np.float64)

    # The forest ignores weights when it measures depth, so they go into drawing its rows.
    drawn = np.random.default_rng(seed).choice(len(data), min(len(data), 100_000), p=data.weights / data.weights.sum())
    forest = IsolationForest(n_estimators=_TREES, random_state=seed).fit(encoded(data.matrix[drawn]))
    return on_features(from_isolation_forest(forest), data.features, encoded, list(range(len(data.features))))

"""Gradient-boosted trees whose depth and number are chosen by cross-validation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from decision.models.ensemble import Ensemble
from decision.training.dataset import Dataset, Fit
from decision.training.settings import TrainingSettings
from decision.training.trees.sklearn_trees import from_histogram_boosting

_DEPTHS = (2, 4, 6)
_LEARNING_RATE = 0.05
_MOST_TREES = 1000
_PATIENCE = 30
_CELLS_FOR_THREADS = 500_000
_MOST_LEVELS = 254  # scikit-learn's limit, less one for all the rarer levels together


def fit_boosted(
    data: Dataset, settings: TrainingSettings, depths: tuple[int, ...] = _DEPTHS, least_leaf: int = 0
) -> Fit:
    """Goes deeper only while that predicts held-out rows better."""
    folds = data.folds(settings.seed)
    best_loss = np.inf
    best = None
    leaf = max(least_leaf, int(np.clip(len(data) / 250, 5, 100)))
    for attempt, depth in enumerate(depths):
        grown = []
        for rows in folds:
            grown.append(_grow(data[~rows], settings, depth, leaf, _MOST_TREES, data[rows]))
            settings.progress((attempt * len(folds) + len(grown)) / (len(depths) * len(folds) + 1))
        # One size for all folds: each fold's own best would follow its noise, and flatter the held-out scores.
        loss = sum(np.pad(losses, (0, _MOST_TREES + 1 - len(losses)), "edge") for _, losses in grown)
        if best is not None and np.min(loss) >= best_loss:
            break
        best_loss = np.min(loss)
        best = (depth, int(np.argmin(loss)), [ensemble for ensemble, _ in grown])
    assert best is not None
    depth, size, ensembles = best
    held_out = np.full(len(data), np.nan)
    for rows, ensemble in zip(folds, ensembles, strict=True):
        held_out[rows] = data[rows].output_of(Ensemble(ensemble.base, ensemble.trees[:size]))
    return Fit(_grow(data, settings, depth, leaf, max(size, 1))[0], held_out)


def _grow(
    data: Dataset, settings: TrainingSettings, depth: int, leaf: int, trees: int, test: Dataset | None = None
) -> tuple[Ensemble, Any]:
    """With rows to test on, it stops early, and also returns their loss before the first tree and after each."""
    categorical = [feature.type == "category" for feature in data.features]
    kind: Callable[..., Any] = (
        HistGradientBoostingRegressor if data.outcome == "amount" else HistGradientBoostingClassifier
    )
    estimator = kind(
        learning_rate=_LEARNING_RATE,
        max_iter=trees,
        max_depth=depth,
        max_leaf_nodes=None,
        min_samples_leaf=leaf,
        l2_regularization=10.0,
        max_features=0.4,
        categorical_features=categorical if any(categorical) else None,
        monotonic_cst=[settings.monotone.get(feature.name, 0) for feature in data.features]
        if settings.monotone
        else None,
        early_stopping=test is not None,
        n_iter_no_change=_PATIENCE,
        tol=0,
        random_state=settings.seed,
    )
    caps = np.where(categorical, _MOST_LEVELS, np.inf)  # levels come in order of frequency

    def arrays(rows: Dataset) -> tuple[Any, ...]:
        rows = rows.as_events()
        return np.minimum(rows.matrix, caps), rows.target, None if (rows.weights == 1).all() else rows.weights

    matrix, target, weights = arrays(data)
    matrix[0, np.isnan(matrix).all(axis=0)] = 0  # scikit-learn cannot bin a column that is empty in this fold
    validation = dict(zip(("X_val", "y_val", "sample_weight_val"), arrays(test), strict=True)) if test else {}
    # On a small table threads gain nothing, and on a busy machine they wait for one another many times longer.
    with threadpool_limits(1 if matrix.size < _CELLS_FOR_THREADS else None, "openmp"):
        estimator.fit(matrix, target, weights, **validation)
    level_values = {
        index: np.minimum(range(len(each.levels) + 1), _MOST_LEVELS).tolist()
        for index, each in enumerate(data.features)
    }
    return from_histogram_boosting(estimator, level_values), -estimator.validation_score_

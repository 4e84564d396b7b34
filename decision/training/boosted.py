"""Gradient-boosted trees whose depth and number are chosen by cross-validation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from decision.models.ensemble import Ensemble
from decision.training.dataset import Dataset, Fit
from decision.training.settings import Settings
from decision.training.sklearn_trees import from_histogram_boosting

_DEPTHS = (2, 4, 6)
_LEARNING_RATE = 0.05
_MOST_TREES = 1000
_PATIENCE = 30
_MOST_LEVELS = 254  # scikit-learn's limit, less one for all the rarer levels together


def fit_boosted(data: Dataset, settings: Settings, depths: tuple[int, ...] = _DEPTHS) -> Fit:
    """Goes deeper only while that predicts held-out rows better."""
    folds, best_loss, best = data.folds(settings.seed), np.inf, None
    for attempt, depth in enumerate(depths):
        held_out, sizes, loss = np.full(len(data), np.nan), [], 0.0
        for index, rows in enumerate(folds):
            ensemble, losses = _grow(data[~rows], settings, depth, _MOST_TREES, data[rows])
            sizes.append(int(losses.argmin()))
            loss += losses.min()
            held_out[rows] = data[rows].output_of(Ensemble(ensemble.base, ensemble.trees[: sizes[-1]]))
            settings.progress((attempt * len(folds) + index + 1) / (len(depths) * len(folds) + 1))
        if best is not None and loss >= best_loss:
            break
        # All the rows can bear more trees than a fold's share of them.
        best_loss, best = loss, (depth, round(np.mean(sizes) / (1 - folds[0].mean())), held_out)
    assert best is not None
    return Fit(_grow(data, settings, best[0], max(best[1], 1))[0], best[2])


def _grow(
    data: Dataset, settings: Settings, depth: int, trees: int, test: Dataset | None = None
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
        min_samples_leaf=int(np.clip(len(data) / 200, 5, 100)),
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
    estimator.fit(matrix, target, weights, **validation)
    level_values = {
        index: np.minimum(range(len(each.levels) + 1), _MOST_LEVELS).tolist()
        for index, each in enumerate(data.features)
    }
    return from_histogram_boosting(estimator, level_values), -estimator.validation_score_

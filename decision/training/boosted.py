"""Gradient-boosted trees whose depth and number are chosen by cross-validation."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from decision.circuit.kernel import Reals
from decision.training.dataset import Dataset
from decision.training.settings import Fit, Settings
from decision.training.sklearn_trees import from_histogram_boosting

_DEPTHS = (2, 4, 6)
_MOST_TREES = 1000
_PATIENCE = 30
_MOST_LEVELS = 254  # scikit-learn's limit, less one for all the rarer levels together


def fit_boosted(data: Dataset, settings: Settings) -> Fit:
    matrix = _with_rare_levels_pooled(data)
    data = Dataset(data.features, matrix, data.target, data.weights / data.weights.mean())
    folds = list(data.folds(5 if len(data) < 50_000 else 3, settings.seed))
    best: tuple[float, int, int, Reals] | None = None
    for attempt, depth in enumerate(_DEPTHS):
        held_out, sizes, loss = np.empty(len(data)), [], 0.0
        for index, (fitted_on, rows) in enumerate(folds):
            estimator = _estimator(data, settings, depth, _MOST_TREES).set_params(early_stopping=True)
            test = data[rows]
            estimator.fit(
                fitted_on.matrix,
                fitted_on.target,
                fitted_on.weights,
                X_val=test.matrix,
                y_val=test.target,
                sample_weight_val=test.weights,
            )
            sizes.append(max(1, int(np.argmax(estimator.validation_score_))))
            loss -= estimator.validation_score_.max()
            del estimator._predictors[sizes[-1] :]
            held_out[rows] = estimator.decision_function(test.matrix)
            settings.progress((attempt * len(folds) + index + 1) / (len(_DEPTHS) * len(folds) + 1))
        if best is not None and loss >= best[0]:
            break
        best = loss, depth, round(np.mean(sizes) * len(folds) / (len(folds) - 1)), held_out
    assert best is not None
    estimator = _estimator(data, settings, best[1], best[2]).fit(data.matrix, data.target, data.weights)
    level_values = {
        index: np.minimum(np.arange(len(feature.levels) + 1), _MOST_LEVELS).tolist()
        for index, feature in enumerate(data.features)
    }
    return Fit(from_histogram_boosting(estimator, level_values), best[3])


def _estimator(data: Dataset, settings: Settings, depth: int, trees: int) -> Any:
    categorical = [feature.type == "category" for feature in data.features]
    return HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=trees,
        max_depth=depth,
        max_leaf_nodes=None,
        min_samples_leaf=int(np.clip(len(data) / 200, 5, 100)),
        l2_regularization=10.0,
        max_features=0.4,
        categorical_features=categorical if any(categorical) else None,
        early_stopping=False,
        n_iter_no_change=_PATIENCE,
        random_state=settings.seed,
    )


def _with_rare_levels_pooled(data: Dataset) -> Reals:
    """Levels come in order of frequency."""
    caps = [_MOST_LEVELS if feature.type == "category" else np.inf for feature in data.features]
    return np.minimum(data.matrix, caps)

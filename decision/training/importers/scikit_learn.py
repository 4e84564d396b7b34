"""scikit-learn's tree ensembles and linear models, alone or after steps that treat each column by itself.

Those steps are not read but probed, by running them, so any scaler, imputer or encoder will do.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import compose, ensemble, pipeline, tree

from decision.circuit.kernel import Reals
from decision.errors import ModelError, shown
from decision.extras import need
from decision.models.ensemble import Ensemble
from decision.models.features import Feature
from decision.models.linear import Linear, Term
from decision.models.model import Link, Model
from decision.training.importers.translation import Translation
from decision.training.trees.sklearn_trees import from_histogram_boosting, from_isolation_forest, from_tree
from decision.training.trees.tree_inputs import Encode, on_features

_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)


def from_scikit_learn(estimator: Any) -> Translation:
    is_pipeline = isinstance(estimator, pipeline.Pipeline)
    last, steps = (estimator[-1], estimator[:-1] if len(estimator) > 1 else None) if is_pipeline else (estimator, None)
    if not hasattr(estimator, "n_features_in_"):
        raise ModelError(f"a {type(estimator).__name__} is not a fitted scikit-learn model")
    if len(getattr(last, "classes_", "01")) != 2 or (hasattr(last, "classes_") and not hasattr(last, "predict_proba")):
        raise ModelError(f"this {type(last).__name__} does not give the probability of one of two classes")
    named = hasattr(estimator, "feature_names_in_")
    names = list(estimator.feature_names_in_) if named else [f"x{i}" for i in range(estimator.n_features_in_)]
    values = {names.index(name): each for name, each in _categories(estimator, names)}
    features = [
        Feature.of_values(name, values[i]) if i in values else Feature(name, "number") for i, name in enumerate(names)
    ]
    given = {
        i: [*each, "\0unseen" if isinstance(each[0], str) else max(each) + 1, np.nan] for i, each in values.items()
    }

    def as_given(matrix: Reals) -> Any:
        frame = need("pandas", "import").DataFrame(matrix, columns=names)
        for i, each in given.items():
            frame[names[i]] = np.array(each, object if isinstance(each[0], str) else float)[
                np.nan_to_num(matrix[:, i], nan=-1).astype(int)
            ]
        return frame if named else frame.to_numpy()

    def encode(matrix: Reals) -> Reals:
        with warnings.catch_warnings(action="ignore"):
            columns = as_given(matrix) if steps is None else steps.transform(as_given(matrix))
        return np.asarray(columns.toarray() if issparse(columns) else columns, np.float64)

    def predict(matrix: Reals) -> Reals:
        rows = as_given(matrix)
        if isinstance(last, ensemble.IsolationForest):
            return -np.asarray(estimator.score_samples(rows))
        return np.asarray(
            estimator.predict_proba(rows)[:, 1] if hasattr(last, "classes_") else estimator.predict(rows)
        ).ravel()

    predictor: Ensemble | Linear
    if isinstance(last, _HISTOGRAM) and last.is_categorical_ is not None:
        if steps is not None:
            raise ModelError(
                "a pipeline that ends in categorical splits cannot be imported; import the last step alone"
            )
        predictor = from_histogram_boosting(last, {i: each[:-1] for i, each in given.items()})
        link = _link(last)
    else:
        predictor, link = translate(last, features, encode)
    return Translation(
        "scikit-learn", Model(kind="imported", features=features, predictor=predictor, link=link), predict
    )


def translate(estimator: Any, features: list[Feature], encode: Encode) -> tuple[Ensemble | Linear, Link]:
    """`encode` gives the estimator's columns from a feature matrix."""
    if hasattr(estimator, "coef_"):
        weights = np.ravel(estimator.coef_)
        intercept = float(np.ravel(estimator.intercept_)[0])
        return _linear(features, lambda matrix: encode(matrix) @ weights + intercept), _link(estimator)
    precision = np.float64 if isinstance(estimator, _HISTOGRAM) else np.float32

    def compared(matrix: Reals) -> Reals:
        with np.errstate(over="ignore"):
            return _unless_refused(encode, matrix).astype(precision).astype(np.float64)

    return on_features(_trees(estimator), features, compared, _sources(features, compared)), _link(estimator)


def _link(estimator: Any) -> Link:
    if isinstance(estimator, ensemble.IsolationForest) or "LogLink" in repr(
        getattr(getattr(estimator, "_loss", getattr(estimator, "_base_loss", None)), "link", "")
    ):
        return "exp"
    averages = isinstance(estimator, (*_FORESTS, tree.BaseDecisionTree))
    return "logistic" if hasattr(estimator, "classes_") and not averages else "identity"


def _trees(estimator: Any) -> Ensemble:
    if isinstance(estimator, _HISTOGRAM):
        return from_histogram_boosting(estimator, {})
    if isinstance(estimator, ensemble.IsolationForest):
        return from_isolation_forest(estimator)
    if isinstance(estimator, (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)):
        base = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), np.float32)).item()
        stages = [
            from_tree(each, estimator.learning_rate * each.tree_.value[:, 0, 0]) for each in estimator.estimators_[:, 0]
        ]
        return Ensemble(base, stages)
    if isinstance(estimator, (*_FORESTS, tree.BaseDecisionTree)):
        members = getattr(estimator, "estimators_", [estimator])
        return Ensemble(0.0, [from_tree(each, each.tree_.value[:, 0, -1] / len(members)) for each in members])
    raise ModelError(f"a {type(estimator).__name__} is neither a tree ensemble nor linear; convert it to ONNX")


def _varying(features: list[Feature], column: int, numbers: list[float]) -> Reals:
    """Rows of zeros but for one feature: each level and an unseen one, or the given numbers; and last, missing."""
    values = [*(range(len(features[column].levels) + 1) if features[column].levels else numbers), np.nan]
    rows = np.zeros((len(values), len(features)))
    rows[:, column] = values
    return rows


def _unless_refused(function: Callable[[Reals], Reals], matrix: Reals) -> Reals:
    """NaN for each row that scikit-learn will not take."""
    try:
        return function(matrix)
    except ValueError:
        if len(matrix) == 1:
            return function(np.zeros_like(matrix)) * np.nan
        return np.concatenate([_unless_refused(function, half) for half in np.array_split(matrix, 2)])


def _linear(features: list[Feature], output: Callable[[Reals], Reals]) -> Linear:
    base = float(output(np.zeros((1, len(features))))[0])
    terms = []
    for column, feature in enumerate(features):
        *changes, missing = [
            None if np.isnan(each) else each
            for each in (_unless_refused(output, _varying(features, column, [2.0**30])) - base).tolist()
        ]
        if feature.levels:
            terms.append(
                Term(column, levels=[each or 0.0 for each in changes[:-1]], unseen=changes[-1], missing=missing)
            )
        else:
            terms.append(Term(column, slope=(changes[0] or 0.0) / 2.0**30, missing=missing))
    return Linear(base, terms)


def _sources(features: list[Feature], encode: Encode) -> list[int]:
    """The feature that each column moves with."""
    base = encode(np.zeros((1, len(features))))
    moved = np.array(
        [(np.abs(encode(_varying(features, column, [-1e9, 1e9])) - base) > 0).any(0) for column in range(len(features))]
    )
    if (moved.sum(0) > 1).any():
        raise ModelError("a step of this pipeline mixes columns, so it cannot be imported; convert it to ONNX")
    return list(moved.argmax(0).tolist())


def _categories(step: Any, names: list[str]) -> Iterator[tuple[str, list[Any]]]:
    """The values that an encoder knows for each of the named columns."""
    if isinstance(step, pipeline.Pipeline):
        for _, inner in step.steps:
            yield from _categories(inner, names)
            if isinstance(inner, compose.ColumnTransformer):
                return
    elif isinstance(step, compose.ColumnTransformer):
        for name, inner, _ in step.transformers_:
            yield from _categories(inner, [names[i] for i in step._transformer_to_input_indices[name]])
    elif getattr(step, "_preprocessor", None) is not None:
        yield from _categories(step._preprocessor, names)
    elif hasattr(step, "categories_"):
        if len(step.categories_) != len(names):
            raise ModelError(f"cannot tell which columns reach the encoder {shown(step)}")
        for name, values in zip(names, step.categories_, strict=True):
            yield name, [value for value in values.tolist() if value is not None and value == value]

"""scikit-learn's classifiers as learners, each translated into a model that can be served."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from scipy.special import logit
from sklearn import discriminant_analysis, ensemble, linear_model, neighbors, neural_network, svm, tree

from decision.circuit.forest import LEAF
from decision.circuit.graph import Graph
from decision.circuit.kernel import Reals
from decision.circuit.program import assemble
from decision.errors import ModelError
from decision.extras import need
from decision.models.ensemble import Ensemble
from decision.models.linear import Term
from decision.models.model import Predictor
from decision.models.onnx import Onnx
from decision.training.dataset import Dataset, Fit
from decision.training.importers.scikit_learn import translate
from decision.training.settings import TrainingSettings

_PRIOR_ROWS = 10  # keeps the log-odds of a pure leaf finite
_LEVELS = 30  # of a category, the most frequent


@dataclass(frozen=True)
class SklearnCandidate:
    make: Callable[[int, int], Any]  # from the number of rows and a seed
    explained_by: str
    native: bool = True
    most_rows: int = 200_000
    limit: str = ""

    def __call__(self, data: Dataset, settings: TrainingSettings) -> Fit:
        """A fifth of the rows is kept back, to calibrate on."""
        kept_back = data.folds(settings.seed, 5)[0]
        rows = data[~kept_back]
        if np.ptp(rows.weights) > 0:  # not all of them take weights, so the weights go into drawing the rows
            drawn = np.random.default_rng(settings.seed).choice(
                len(rows), len(rows), p=rows.weights / rows.weights.sum()
            )
            rows = rows[drawn]
        predictor = self._fit(rows.sample(self.most_rows, settings.seed), settings.seed)
        held_out = np.full(len(data), np.nan)
        held_out[kept_back] = data[kept_back].output_of(predictor)
        limits = []
        if len(rows) > self.most_rows:
            limits.append(f"It was fitted on a sample of {self.most_rows:,} rows, because more would be too slow.")
        if self.limit:
            limits.append(self.limit)
        return Fit(predictor, held_out, limits=limits)

    def _fit(self, rows: Dataset, seed: int) -> Predictor:
        design = _design(rows)
        graph = Graph()
        values = [graph.input(column) for column in range(len(rows.features))]
        encode = assemble(graph, [term.build(graph, rows.features, values) for term in design], len(values)).run
        with warnings.catch_warnings(action="ignore"):
            estimator = self.make(len(rows), seed).fit(encode(rows.matrix), rows.target.astype(int))
            if self.native:
                predictor, link = translate(estimator, rows.features, encode)
                return _in_log_odds(predictor) if isinstance(predictor, Ensemble) and link == "identity" else predictor
            return _to_onnx(estimator, design, encode(rows.matrix[:300]))


def _to_onnx(estimator: Any, design: list[Term], sample: Reals) -> Onnx:
    options = {id(estimator): {"zipmap": False}}
    opsets = {"": 17, "ai.onnx.ml": 3}
    onnx = need("skl2onnx", "onnx").to_onnx(estimator, sample.astype(np.float32), options=options, target_opset=opsets)
    gives_probability = hasattr(estimator, "predict_proba")
    expected = estimator.predict_proba(sample)[:, 1] if gives_probability else estimator.decision_function(sample)
    for column in (1, 0):  # converters differ in where they put the event
        predictor = Onnx(onnx.SerializeToString(), onnx.graph.output[1].name, column, gives_probability, design)
        if np.quantile(np.abs(predictor(sample) - expected), 0.95) < 0.02:  # float32 can tip a few ties
            return predictor
    raise ModelError("its ONNX form does not give its scores")


def _design(rows: Dataset) -> list[Term]:
    """Numbers are standardised, with the mean where missing and a column that says so. Levels are one-hot."""
    terms = []
    for column, (feature, values) in enumerate(zip(rows.features, rows.matrix.T, strict=True)):
        known = values[~np.isnan(values)]
        if feature.type == "category":
            indicators = np.eye(min(_LEVELS, len(feature.levels)), len(feature.levels)).tolist()
            terms += [Term(column, levels=levels, unseen=0.0, missing=0.0) for levels in indicators]
        elif len(known):
            spread = float(known.std()) or 1.0
            terms.append(Term(column, 1 / spread, -float(known.mean()) / spread, missing=0.0))
            if len(known) < len(values):
                terms.append(Term(column, missing=1.0))
    return terms


def _in_log_odds(forest: Ensemble) -> Ensemble:
    """Averages the trees' log-odds in place of their probabilities, so that it calibrates like the others."""
    count = len(forest.trees)
    trees = []
    for each in forest.trees:
        value = np.array(each.value)
        leaves = np.array(each.feature) == LEAF
        rates = value[leaves] * count
        cover = np.array(each.cover)[leaves]
        overall = np.average(rates, weights=cover).clip(1e-4, 1 - 1e-4)
        value[leaves] = logit((rates * cover + _PRIOR_ROWS * overall) / (cover + _PRIOR_ROWS)) / count
        trees.append(msgspec.structs.replace(each, value=value.tolist()))
    return Ensemble(0.0, trees)


def _forest(rows: int, seed: int) -> Any:
    return ensemble.RandomForestClassifier(
        100, min_samples_leaf=max(5, rows // 1000), max_leaf_nodes=128, n_jobs=-1, random_state=seed
    )


def _logistic(rows: int, seed: int) -> Any:
    return linear_model.LogisticRegression(solver="newton-cholesky")


def _perceptron(rows: int, seed: int) -> Any:
    return neural_network.MLPClassifier(
        (32,), alpha=0.1 if rows > 5000 else 1.0, max_iter=int(np.clip(1e6 / rows, 10, 200)), random_state=seed
    )


def _stack(rows: int, seed: int) -> Any:
    members = [(make.__name__.strip("_"), make(rows, seed)) for make in (_logistic, _forest, _perceptron)]
    return ensemble.StackingClassifier(members, _logistic(rows, seed), cv=3)


_HOLDS_ROWS = "Its file holds rows of the training data, so treat the file as personal data."
CANDIDATES = {
    "logistic": SklearnCandidate(_logistic, "coefficients"),
    "linear-discriminant": SklearnCandidate(
        lambda rows, seed: discriminant_analysis.LinearDiscriminantAnalysis("lsqr", "auto"), "coefficients"
    ),
    "quadratic-discriminant": SklearnCandidate(
        lambda rows, seed: discriminant_analysis.QuadraticDiscriminantAnalysis(reg_param=0.3), "opaque", False
    ),
    "neighbours": SklearnCandidate(
        lambda rows, seed: neighbors.KNeighborsClassifier(int(rows**0.5)), "opaque", False, 5000, _HOLDS_ROWS
    ),
    "tree": SklearnCandidate(
        lambda rows, seed: tree.DecisionTreeClassifier(
            criterion="entropy", max_leaf_nodes=32, min_samples_leaf=max(10, rows // 100), random_state=seed
        ),
        "one path",
    ),
    "support-vectors": SklearnCandidate(
        lambda rows, seed: svm.SVC(class_weight="balanced"), "opaque", False, 5000, _HOLDS_ROWS
    ),
    "perceptron": SklearnCandidate(_perceptron, "opaque", False),
    "forest": SklearnCandidate(_forest, "Shapley values"),
    "stack": SklearnCandidate(_stack, "opaque", False, 50_000),
}

"""The reference workload: simulated accounts, four models of 200 trees at depth 6, and its policy."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import joblib
import msgspec
import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.peers import onnx_model
from decision.models.ensemble import Ensemble
from decision.models.features import Feature
from decision.models.model import Model
from decision.training.trees.sklearn_trees import from_histogram_boosting

NUMBERS = [f"x{index}" for index in range(24)]
CATEGORIES = [f"c{index}" for index in range(4)]
LEVELS = [f"v{index}" for index in range(8)]
BASE_LOG_ODDS = {"pd": -2.2, "lgd": 0.3, "fraud": -4.0, "churn": -1.5}


def accounts(count: int, seed: int) -> tuple[pl.DataFrame, np.ndarray]:
    """As a table, and as the ready-coded matrix that the peers get."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(count, len(NUMBERS))).astype(np.float32).astype(np.float64)
    codes = rng.integers(len(LEVELS), size=(count, len(CATEGORIES)))
    words = {name: pl.Series(LEVELS).gather(codes[:, index]) for index, name in enumerate(CATEGORIES)}
    return pl.DataFrame(numbers, NUMBERS, orient="row").with_columns(**words), np.hstack([numbers, codes])


def build(folder: Path) -> None:
    """Writes policy.yaml, and its models in each form. Categories are fitted as ordered codes, ONNX Runtime's fastest case."""
    _, matrix = accounts(50_000, seed=0)
    scaled, rng = (matrix - matrix.mean(0)) / matrix.std(0), np.random.default_rng(1)
    features = [Feature(name, "number") for name in NUMBERS] + [
        Feature(name, "category", LEVELS) for name in CATEGORIES
    ]
    estimators = {}
    for name, base in BASE_LOG_ODDS.items():
        pairs = scaled * scaled[:, rng.permutation(len(features))]
        log_odds = base + 0.2 * scaled @ rng.normal(size=len(features)) + 0.1 * pairs @ rng.normal(size=len(features))
        estimator = HistGradientBoostingClassifier(max_iter=200, max_depth=6, max_leaf_nodes=None, early_stopping=False)
        estimators[name] = estimator.fit(matrix, rng.random(len(matrix)) < expit(log_odds))
        predictor = _with_level_sets(from_histogram_boosting(estimator, {}))
        Model(kind="boosted", features=features, predictor=predictor, link="logistic").save(folder / f"{name}.json")
        (folder / f"{name}.onnx").write_bytes(onnx_model(predictor, len(features)))
    inputs = [f"  {name}: {{type: number, typical: 0}}" for name in NUMBERS]
    inputs += [f"  {name}: {{type: category, values: [{', '.join(LEVELS)}]}}" for name in CATEGORIES]
    (folder / "policy.yaml").write_text(
        "\n".join([Path(__file__).with_name("reference.yaml").read_text(), "inputs:", *inputs])
    )
    joblib.dump(estimators, folder / "estimators.joblib")


def with_reasons(folder: Path) -> Path:
    """The reference policy ranks no inputs, as the peers cannot. This one does."""
    (path := folder / "reasons.yaml").write_text(
        (folder / "policy.yaml").read_text().replace("ranked_reasons: 0", "ranked_reasons: 4")
    )
    return path


def run(parts: list[Callable], prepare: Callable[[Path], list] = lambda folder: []) -> None:
    """Runs the parts named on the command line, or all. Each gets the workload's folder, then what `prepare` gave."""
    # In the working folder, since a temporary one may be in memory, where a commit costs nothing.
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as name:
        build(folder := Path(name))
        prepared = prepare(folder)
        for part in parts:
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(folder, *prepared)


def _with_level_sets(ensemble: Ensemble) -> Ensemble:
    def level_sets(tree):
        on_categories = [node for node in tree.splits() if tree.feature[node] >= len(NUMBERS)]
        return {node: list(range(int(tree.value[node]) + 1)) for node in on_categories}

    return Ensemble(
        ensemble.base,
        [msgspec.structs.replace(tree, levels_left=level_sets(tree)) for tree in ensemble.trees],
    )

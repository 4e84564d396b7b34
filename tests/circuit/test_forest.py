import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from decision.circuit.forest import LEAF, Tree, pack_forest
from decision.circuit.graph import Graph
from decision.circuit.program import assemble
from decision.models.features import Feature
from decision.models.model import Model
from decision.training.scoring import scorer
from decision.training.trees.sklearn_trees import from_histogram_boosting


@pytest.mark.parametrize("leaves", [4, 63, 300])
def test_scores_match_scikit_learn_with_missing_unseen_and_on_threshold_values(leaves):
    rng = np.random.default_rng(leaves)
    matrix = np.column_stack([rng.normal(size=6000), rng.integers(0, 40, 6000), rng.exponential(size=(6000, 2))])
    target = rng.random(6000) < 0.2 + 0.3 * (matrix[:, 0] > 0) + 0.3 * (matrix[:, 1] % 3 == 0)
    matrix[rng.random(matrix.shape) < 0.1 + 0.1 * target[:, None]] = np.nan
    estimator = HistGradientBoostingClassifier(
        max_iter=40, max_leaf_nodes=leaves, min_samples_leaf=3, categorical_features=[1]
    )
    ensemble = from_histogram_boosting(estimator.fit(matrix, target), {1: range(41)})
    features = [Feature(name, "number") for name in "abcd"]
    features[1] = Feature("b", "category", [str(level) for level in range(40)])
    program = scorer(Model(kind="boosted", features=features, predictor=ensemble, link="logistic"))

    rows = matrix[:3000].copy()
    rows[::7, 1] = 40
    splits = [
        (t.feature[n], t.value[n])
        for t in ensemble.trees
        for n in t.splits()
        if t.feature[n] != 1 and t.value[n] < 1e300
    ]
    for row, (feature, threshold) in zip(rows, splits * 3, strict=False):
        row[feature] = np.nextafter(threshold, threshold + rng.integers(-1, 2))

    together = program.run(rows)[:, 0]
    np.testing.assert_allclose(together, estimator.predict_proba(rows)[:, 1], rtol=0, atol=1e-12)
    for size in (1, 5, 50):
        apart = np.concatenate([program.run(rows[first : first + size])[:, 0] for first in range(0, 300, size)])
        assert (apart == together[:300]).all()


def test_more_thresholds_than_one_byte_can_rank():
    stumps = [
        Tree([0, LEAF, LEAF], [edge, 0, 1], [1, 0, 0], [2, 0, 0], [edge % 2 == 0] * 3, [1] * 3) for edge in range(600)
    ]
    graph = Graph()
    program = assemble(graph, [graph.forest(pack_forest(stumps, [0]), [graph.input(0)])], 1)
    values = np.arange(-1, 601, 0.5)
    assert (program.run(values[:, None])[:, 0] == np.clip(np.ceil(values), 0, 600)).all()
    assert program.run(np.array([[np.nan]])).item() == 300

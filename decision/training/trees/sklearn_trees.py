"""Reads scikit-learn's trees."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from decision.circuit.forest import LEAF, Tree
from decision.models.ensemble import Ensemble


def from_histogram_boosting(estimator: Any, level_values: Mapping[int, Sequence[object]]) -> Ensemble:
    """`level_values` holds what the estimator is given for each level of a category, and last for an unseen one."""
    categorical = estimator.is_categorical_
    order = np.arange(estimator.n_features_in_)
    codes: dict[int, list[int | None]] = {}
    if categorical is not None:  # it moves the categories to the front, and numbers their values itself
        order = np.concatenate([order[categorical], order[~categorical]])
        known = estimator._preprocessor.named_transformers_["encoder"].categories_
        for feature, values in zip(order.tolist(), known, strict=False):
            code_of = {value: code for code, value in enumerate(values.tolist()) if value == value}
            codes[feature] = [code_of.get(value) for value in level_values[feature]]
    trees = [_tree(predictor, order, codes) for (predictor,) in estimator._predictors]
    return Ensemble(float(estimator._baseline_prediction.item()), trees)


def _tree(predictor: Any, order: Any, codes: Mapping[int, list[int | None]]) -> Tree:
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"] == 1
    missing_left = nodes["missing_go_to_left"] == 1
    features = np.where(is_leaf, LEAF, order[nodes["feature_idx"]]).tolist()
    levels_left = {}
    for node in np.flatnonzero(~is_leaf & (nodes["is_categorical"] == 1)).tolist():
        bitset = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]]
        bits = np.unpackbits(bitset.view(np.uint8), bitorder="little")
        goes_left = [missing_left[node] if code is None else bits[code] for code in codes[features[node]]]
        levels_left[node] = np.flatnonzero(goes_left).tolist()
    # A split that only sets missing values apart has an infinite threshold, which JSON cannot hold.
    thresholds = np.minimum(np.nan_to_num(nodes["num_threshold"]), sys.float_info.max)
    return Tree(
        feature=features,
        value=np.where(is_leaf, nodes["value"], thresholds).tolist(),
        left=nodes["left"].tolist(),
        right=nodes["right"].tolist(),
        missing_left=missing_left.tolist(),
        cover=nodes["count"].astype(float).tolist(),
        levels_left=levels_left,
    )


def from_tree(estimator: Any, outputs: Any, columns: Any = None) -> Tree:
    """One of scikit-learn's classic trees, with the given output at each node. It compares in float32."""
    tree = estimator.tree_
    is_leaf = tree.children_left < 0
    features = tree.feature.clip(0) if columns is None else columns[tree.feature.clip(0)]
    return Tree(
        feature=np.where(is_leaf, LEAF, features).tolist(),
        value=np.where(is_leaf, outputs, np.minimum(tree.threshold, sys.float_info.max)).tolist(),
        left=tree.children_left.clip(0).tolist(),
        right=tree.children_right.clip(0).tolist(),
        missing_left=(tree.missing_go_to_left == 1).tolist(),
        cover=tree.weighted_n_node_samples.tolist(),
    )


def from_isolation_forest(forest: Any) -> Ensemble:
    """The exponential of its sum is the anomaly score in 0..1, which is minus `score_samples`."""

    def further_depth(rows: Any) -> Any:
        """The mean depth of a search among this many rows (Liu, Ting and Zhou, 2008)."""
        return np.where(
            rows <= 2, rows - 1.0, 2 * (np.log(np.maximum(rows - 1, 1)) + np.euler_gamma) - 2 * (rows - 1) / rows
        )

    scale = -np.log(2) / len(forest.estimators_) / further_depth(np.array(forest.max_samples_))
    trees = []
    for estimator, columns in zip(forest.estimators_, forest.estimators_features_, strict=True):
        depths = estimator.tree_.compute_node_depths() - 1 + further_depth(estimator.tree_.n_node_samples)
        trees.append(from_tree(estimator, scale * depths, columns if len(columns) < forest.n_features_in_ else None))
    return Ensemble(0.0, trees)

"""LightGBM and XGBoost."""

import json
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import logit

from decision.circuit.forest import LEAF, Tree
from decision.circuit.kernel import Reals
from decision.errors import ModelError
from decision.extras import need
from decision.models.ensemble import Ensemble
from decision.models.features import Feature
from decision.models.model import Link, Model
from decision.training.importers.translation import Translation
from decision.training.trees.tree_inputs import last_at_or_below

_LIGHTGBM_ZERO = float(np.float32(1e-35))  # it reads anything this small as 0


def from_lightgbm(booster: Any) -> Translation:
    dump = booster.dump_model()
    if dump["num_class"] != 1:
        raise ModelError(
            f"this model has {dump['num_class']} classes, but only a model with a single score can be imported"
        )
    names = dump["feature_names"]
    infos = dump["feature_infos"]
    declared = booster.params.get("categorical_feature") or booster.params.get("categorical_column") or []
    columns = [i for i, name in enumerate(names) if i in declared or infos.get(name, {}).get("values")]
    labels = booster.pandas_categorical or []
    if labels and len(labels) != len(columns):
        raise ModelError("this model reads ordered pandas categories as numbers; fit it on their codes instead")
    # A category's values are pandas labels, or else the whole numbers that it was fitted on.
    values = dict(zip(columns, labels, strict=False)) or {
        i: sorted(code for code in infos.get(names[i], {}).get("values", [0]) if code >= 0) for i in columns
    }
    index_of = {
        i: {code: level for level, code in enumerate(range(len(each)) if labels else each)}
        for i, each in values.items()
    }
    features = _features(names, values)
    trees = [_lightgbm_tree(each["tree_structure"], index_of) for each in dump["tree_info"]]
    objective, *details = dump.get("objective", "regression").split()
    link: Link = "exp" if objective in ("poisson", "gamma", "tweedie") else "identity"
    link = "logistic" if objective in ("binary", "cross_entropy") else link
    slope = next((float(each.split(":")[1]) for each in details if each.startswith("sigmoid:")), 1.0)
    slope /= len(trees) if dump["average_output"] else 1

    def predict(matrix: Reals) -> Reals:
        if labels:
            return np.asarray(booster.predict(_frame(matrix, names, values)))
        coded = matrix.copy()
        for i, codes in values.items():
            coded[:, i] = np.array([*codes, max(codes) + 1, np.nan])[np.nan_to_num(matrix[:, i], nan=-1).astype(int)]
        return np.asarray(booster.predict(coded))

    return Translation(
        "LightGBM",
        Model(kind="imported", features=features, predictor=Ensemble(0.0, trees), link=link, slope=slope),
        predict,
    )


def _lightgbm_tree(root: dict[str, Any], index_of: dict[int, dict[int, int]]) -> Tree:
    rows: list[tuple[Any, ...]] = []
    levels_left = {}
    queue = [root]
    for index, node in enumerate(queue):
        if "leaf_value" in node:
            rows.append((LEAF, node["leaf_value"], 0, 0, False, float(node.get("leaf_count", 1))))
            continue
        feature = node["split_feature"]
        threshold = 0.0
        missing_left = False
        if node["decision_type"] == "==":
            levels_left[index] = [index_of[feature][int(code)] for code in str(node["threshold"]).split("||")]
        else:
            threshold = min(float(node["threshold"]), sys.float_info.max)
            if abs(threshold) <= _LIGHTGBM_ZERO:
                threshold = _LIGHTGBM_ZERO if threshold >= 0 else float(np.nextafter(-_LIGHTGBM_ZERO, -1))
            missing_left = threshold >= 0 if node["missing_type"] == "None" else node["default_left"]
        rows.append((feature, threshold, len(queue), len(queue) + 1, missing_left, float(node["internal_count"])))
        queue += [node["left_child"], node["right_child"]]
    features, values, left, right, missing_lefts, covers = map(list, zip(*rows, strict=True))
    return Tree(features, values, left, right, missing_lefts, covers, levels_left)


def from_xgboost(booster: Any) -> Translation:
    rounds = int(booster.attributes().get("best_iteration", booster.num_boosted_rounds() - 1)) + 1
    learner = json.loads(booster.save_raw("json"))["learner"]
    parameters = learner["learner_model_param"]
    kind = learner["gradient_booster"]["name"]
    if kind != "gbtree" or max(int(parameters["num_class"]), int(parameters["num_target"])) > 1:
        raise ModelError("only an XGBoost gbtree with one score can be imported; convert this one to ONNX")
    dump = learner["gradient_booster"]["model"]
    names = booster.feature_names or [f"f{i}" for i in range(booster.num_features())]
    values: dict[int, list[Any]] = {}
    for i in (i for i, type_ in enumerate(booster.feature_types or ()) if type_ == "c"):
        stored = (dump.get("cats", {}).get("enc") or [{}] * len(names))[i]
        if not stored.get("values"):
            raise ModelError(
                f"the file does not hold the values of '{names[i]}': fit it on pandas with XGBoost 3.1 or newer"
            )
        text = bytes(byte & 0xFF for byte in stored["values"])
        ends = stored.get("offsets")
        values[i] = [text[a:b].decode() for a, b in pairwise(ends)] if ends else stored["values"]
    objective = learner["objective"]["name"]
    base = float(np.float32(parameters["base_score"].strip("[]")))
    link: Link = "exp" if objective in ("count:poisson", "reg:gamma", "reg:tweedie") else "identity"
    link = "logistic" if objective in ("binary:logistic", "reg:logistic") else link
    margin = {"logistic": logit, "exp": np.log, "identity": float}[link](base)
    ensemble = Ensemble(
        float(margin), [_xgboost_tree(tree, values) for tree in dump["trees"][: dump["iteration_indptr"][rounds]]]
    )

    def predict(matrix: Reals) -> Reals:
        rows = need("xgboost", "import").DMatrix(_frame(matrix, names, values), enable_categorical=True)
        return np.asarray(booster.predict(rows, iteration_range=(0, rounds), validate_features=False), np.float64)

    # XGBoost adds its trees in float32, so it is itself only this exact.
    return Translation(
        "XGBoost",
        Model(kind="imported", features=_features(names, values), predictor=ensemble, link=link),
        predict,
        2e-5,
    )


def _xgboost_tree(tree: dict[str, Any], values: dict[int, list[Any]]) -> Tree:
    order = [0]  # pruning leaves dead nodes behind
    for node in order:
        order += [tree[side][node] for side in ("left_children", "right_children") if tree[side][node] >= 0]
    place = {node: index for index, node in enumerate(order)}
    left, right, features, default_left, cover = (
        [tree[key][node] for node in order]
        for key in ("left_children", "right_children", "split_indices", "default_left", "sum_hessian")
    )
    is_leaf = np.array(left) < 0
    stored = np.nan_to_num(np.array(tree["split_conditions"], np.float32)[order])
    # It goes left where the value, as a float32, is strictly below the threshold.
    thresholds = last_at_or_below(
        lambda x: x.astype(np.float32).astype(np.float64), np.nextafter(stored, np.float32(-np.inf)).astype(np.float64)
    )
    levels_left = {}
    for node, start, size in zip(*(tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes")), strict=True):
        if node in place and not is_leaf[index := place[node]]:
            count = len(values[features[index]])
            going_right = set(tree["categories"][start : start + size])
            levels_left[index] = [level for level in range(count) if level not in going_right]
            if default_left[index]:  # an unseen level goes where a missing value does
                levels_left[index].append(count)
    return Tree(
        feature=np.where(is_leaf, LEAF, features).tolist(),
        value=np.where(is_leaf, stored, thresholds).tolist(),
        left=[place.get(child, 0) for child in left],
        right=[place.get(child, 0) for child in right],
        missing_left=list(map(bool, default_left)),
        cover=cover,
        levels_left=levels_left,
    )


def _features(names: Sequence[str], values: dict[int, list[Any]]) -> list[Feature]:
    return [
        Feature.of_values(name, values[i]) if i in values else Feature(name, "number") for i, name in enumerate(names)
    ]


def _frame(matrix: Reals, names: Sequence[str], values: dict[int, list[Any]]) -> Any:
    """As pandas has it: a word that a category lacks is missing."""
    pandas = need("pandas", "import")
    frame = pandas.DataFrame(matrix, columns=names)
    for i, labels in values.items():
        codes = np.where(matrix[:, i] < len(labels), matrix[:, i], -1).astype(int)
        frame[names[i]] = pandas.Categorical.from_codes(codes, labels)
    return frame

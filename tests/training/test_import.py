import dataclasses

import joblib
import lightgbm
import msgspec
import numpy as np
import pandas as pd
import pytest
import xgboost
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, PolynomialFeatures, StandardScaler

import decision
from decision.training.importers.scikit_learn import from_scikit_learn
from decision.training.importers.translation import verified

NUMBERS = ["debt", "tenure", "noise"]


@pytest.fixture(scope="module")
def loans(simulated_loans):
    frame = simulated_loans(2000, 0).to_pandas()
    return frame[["debt", "region", "tenure", "noise"]].astype({"region": "category"}), frame["bad"]


def awkward(rows):
    """With an unseen and a missing category."""
    rows = rows.astype({"region": object})
    rows.loc[:20, "region"] = "abroad"
    rows.loc[21:40, "region"] = np.nan
    return rows


def scores_of(estimator, rows):
    return estimator.predict_proba(rows)[:, 1] if hasattr(estimator, "classes_") else estimator.predict(rows)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sigmoid": 2.0},
        {"objective": "regression"},
        {"objective": "poisson"},
        {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5},
        {"boosting": "dart"},
        {"use_missing": False},
    ],
    ids=str,
)
def test_lightgbm_from_its_text_file(loans, tmp_path, options):
    booster = lightgbm.train({"objective": "binary", "verbose": -1} | options, lightgbm.Dataset(*loans), 30)
    booster.save_model(tmp_path / "model.txt")
    rows = awkward(loans[0])
    expected = booster.predict(rows.astype({"region": "category"}))
    assert decision.score(decision.import_model(tmp_path / "model.txt"), rows) == pytest.approx(expected, abs=1e-9)


def test_lightgbm_with_integer_codes_and_no_names(loans):
    matrix = np.column_stack([loans[0]["debt"], loans[0]["region"].cat.codes * 10])
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(matrix, loans[1], categorical_feature=[1]), 20
    )
    matrix[:10, 1] = 7
    model = decision.import_model(booster, features=["debt", "branch"])
    assert decision.score(model, {"debt": matrix[:, 0], "branch": matrix[:, 1]}) == pytest.approx(
        booster.predict(matrix), abs=1e-9
    )


@pytest.mark.parametrize("options", [{"zero_as_missing": True}, {"linear_tree": True}], ids=str)
def test_a_lightgbm_model_that_cannot_be_matched_is_refused(loans, options):
    booster = lightgbm.train({"objective": "binary", "verbose": -1} | options, lightgbm.Dataset(*loans), 30)
    with pytest.raises(decision.ModelError, match="refused: on a row"):
        decision.import_model(booster)


@pytest.mark.parametrize(("kind", "name"), [(xgboost.XGBClassifier, "m.json"), (xgboost.XGBRegressor, "m.ubj")])
def test_xgboost_up_to_its_best_round(loans, tmp_path, kind, name):
    rows, bad = loans
    estimator = kind(enable_categorical=True, max_cat_to_onehot=1, early_stopping_rounds=5, gamma=0.1)
    estimator.fit(rows[:1500], bad[:1500], eval_set=[(rows[1500:], bad[1500:])], verbose=False).save_model(
        tmp_path / name
    )
    assert decision.score(decision.import_model(tmp_path / name), rows) == pytest.approx(
        scores_of(estimator, rows), abs=1e-6
    )


@pytest.mark.parametrize(
    "encoder",
    [OneHotEncoder(handle_unknown="ignore"), OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)],
    ids=["one-hot", "ordinal"],
)
@pytest.mark.parametrize(
    "last",
    [
        linear_model.LogisticRegression(),
        linear_model.Ridge(),
        linear_model.PoissonRegressor(),
        tree.DecisionTreeClassifier(max_depth=5),
        ensemble.RandomForestClassifier(10),
        ensemble.ExtraTreesRegressor(5, min_samples_leaf=5),
        ensemble.GradientBoostingClassifier(n_estimators=20),
        ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=20),
    ],
    ids=lambda each: type(each).__name__,
)
def test_scikit_learn_pipelines(loans, encoder, last):
    steps = make_column_transformer((encoder, ["region"]), (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS))
    estimator = make_pipeline(steps, last).fit(*loans)
    rows = awkward(loans[0])
    assert decision.score(decision.import_model(estimator), rows) == pytest.approx(scores_of(estimator, rows), abs=1e-9)


def test_scikit_learn_with_its_own_missing_values_and_categories(loans):
    rows, bad = loans
    boosting = ensemble.HistGradientBoostingClassifier(max_iter=20).fit(rows, bad)
    assert decision.score(decision.import_model(boosting), awkward(rows)) == pytest.approx(
        scores_of(boosting, awkward(rows)), abs=1e-9
    )
    forest = ensemble.IsolationForest(n_estimators=20, max_features=2).fit(rows[NUMBERS])
    assert decision.score(decision.import_model(forest), rows) == pytest.approx(
        -forest.score_samples(rows[NUMBERS]), abs=1e-9
    )


def test_what_the_library_refuses_has_no_score(loans):
    model = decision.import_model(linear_model.LogisticRegression().fit(loans[0][NUMBERS].fillna(0), loans[1]))
    assert (np.isnan(decision.score(model, loans[0])) == loans[0]["debt"].isna()).all()


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(PolynomialFeatures(), linear_model.Ridge()),
        make_pipeline(PCA(), tree.DecisionTreeRegressor()),
        MLPClassifier(2, max_iter=900),
    ],
)
def test_other_scikit_learn_models_are_refused(loans, estimator):
    with pytest.raises(decision.ModelError, match="ONNX"):
        decision.import_model(estimator.fit(loans[0][NUMBERS].fillna(0), loans[1]))


def test_a_threshold_that_is_one_float_off_is_caught(loans):
    source = from_scikit_learn(tree.DecisionTreeRegressor(max_depth=3).fit(loans[0][NUMBERS], loans[1]))
    (right,) = source.model.predictor.trees
    wrong = msgspec.structs.replace(right, value=[np.nextafter(right.value[0], 9), *right.value[1:]])
    model = msgspec.structs.replace(source.model, predictor=type(source.model.predictor)(0.0, [wrong]))
    with pytest.raises(decision.ModelError, match="threshold"):
        verified(dataclasses.replace(source, model=model))


def test_a_pickle_needs_its_flag_and_text_classes_need_theirs(loans, cli, tmp_path):
    rows = loans[0][NUMBERS].fillna(0)
    estimator = linear_model.LogisticRegression().fit(rows, loans[1].map({0: "good", 1: "bad"}))
    joblib.dump(estimator, tmp_path / "model.bin")
    command = ("import", tmp_path / "model.bin", "--output", tmp_path / "pd.json")
    assert "--allow-pickle" in cli(*command, status=1)
    assert "--positive" in cli(*command, "--allow-pickle", status=1)
    cli(*command, "--allow-pickle", "--positive", "bad")
    assert decision.score(tmp_path / "pd.json", rows) == pytest.approx(estimator.predict_proba(rows)[:, 0], abs=1e-9)


def test_onnx_with_named_inputs_serves_a_policy(loans, policy, tmp_path):
    rows = loans[0][["debt", "region"]].fillna({"debt": 0}).astype({"debt": "float32", "region": object})
    steps = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["region"]), (StandardScaler(), ["debt"]))
    estimator = make_pipeline(steps, MLPClassifier(4, max_iter=900, random_state=0)).fit(rows, loans[1])
    (tmp_path / "m.onnx").write_bytes(to_onnx(estimator, rows[:1]).SerializeToString())
    decision.import_model(tmp_path / "m.onnx").save(tmp_path / "pd.json")
    loaded = policy(
        """
        inputs: {debt: {type: number}, region: {type: category, optional: true}}
        models: {pd: {file: pd.json}}
        decisions: {d: {options: [approve, block]}}
        rules: {cutoff: {when: pd > 0.2, forbid: [approve]}}
        """
    )
    results = loaded.decide_table(awkward(rows))
    expected = scores_of(estimator, awkward(rows))
    assert results["pd"].to_numpy() == pytest.approx(expected, abs=1e-5)
    assert ((results["option"] == "block").to_numpy() == (expected > 0.2)).all()
    assert loaded.decide(rows.iloc[99].to_dict()).scores["pd"] == pytest.approx(expected[99], abs=1e-5)


def test_onnx_with_one_matrix_needs_names(loans, tmp_path):
    matrix = loans[0][NUMBERS].fillna(0).to_numpy(np.float32)
    estimator = linear_model.LogisticRegression().fit(matrix, loans[1])
    (tmp_path / "m.onnx").write_bytes(to_onnx(estimator, matrix[:1], options={"zipmap": False}).SerializeToString())
    with pytest.raises(decision.ModelError, match="--features"):
        decision.import_model(tmp_path / "m.onnx")
    model = decision.import_model(tmp_path / "m.onnx", features=NUMBERS)
    assert decision.score(model, pd.DataFrame(matrix, columns=NUMBERS)) == pytest.approx(
        scores_of(estimator, matrix), abs=1e-5
    )


def test_a_points_table_from_a_spreadsheet(tmp_path):
    text = "Feature;Bin;Points\nbase;;500\nage;[18, 25);60\nage;[25, inf);80\n"
    text += "age;99;0\nage;Missing;40,0\nhome;own | free;20\nhome;rent;0\n"
    (tmp_path / "card.csv").write_text(text)
    rows = {"age": [25, 24.9, None, 99, 17, 30], "home": ["own", "free", "own", "rent", "own", "tent"]}
    odds = [50, 25, 12.5, 50 / 32, np.nan, np.nan]
    assert decision.score(decision.import_model(tmp_path / "card.csv"), rows) == pytest.approx(
        1 / (1 + np.array(odds)), nan_ok=True
    )
    for old, new, cause in (
        ("25)", "25]", "overlap"),
        ("[18, 25)", "< 25", "not an interval"),
        ("rent", "own", "two bins"),
        ("home;rent", "Home;rent", "two ways"),
    ):
        (tmp_path / "card.csv").write_text(text.replace(old, new))
        with pytest.raises(decision.DataError, match=cause):
            decision.import_model(tmp_path / "card.csv")

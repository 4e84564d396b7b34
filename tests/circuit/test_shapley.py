import lightgbm
import numpy as np
import pytest
import shap
from sklearn.ensemble import RandomForestRegressor

import decision
from decision.models.attribution import attribution
from decision.tables.table import Table
from decision.training.scoring import feature_matrix


@pytest.mark.parametrize(("leaves", "rows"), [(2, 1), (31, 100), (200, 7)])
def test_values_match_shap_with_missing_values_and_categories(simulated_loans, leaves, rows):
    loans = simulated_loans(3000, 0).to_pandas().astype({"region": "category", "owner": float})
    columns = loans[["debt", "tenure", "region", "owner", "noise"]]
    booster = lightgbm.train(
        {"num_leaves": leaves, "min_data_in_leaf": 3, "verbose": -1}, lightgbm.Dataset(columns, loans["bad"]), 25
    )
    model = decision.import_model(booster)
    ours = attribution(model)(feature_matrix(model.features, Table.of(columns[:rows])))
    np.testing.assert_allclose(ours, shap.TreeExplainer(booster).shap_values(columns[:rows]), atol=1e-6)


def test_values_match_shap_on_deep_trees_with_many_features():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(1500, 20))
    forest = RandomForestRegressor(4, random_state=0).fit(matrix, matrix[:, 0] * matrix[:, 1] + rng.normal(size=1500))
    ours = attribution(decision.import_model(forest))(matrix[:20])
    np.testing.assert_allclose(ours, shap.TreeExplainer(forest).shap_values(matrix[:20]), atol=1e-5)

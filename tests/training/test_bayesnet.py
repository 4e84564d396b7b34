import numpy as np
import polars as pl
import pytest
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import decision
from decision.training.to_pgmpy import save_bif


@pytest.fixture(scope="module")
def calls():
    rng = np.random.default_rng(0)
    bad = rng.random(20_000) < 0.1
    minutes = rng.normal(size=20_000) + bad
    return pl.DataFrame(
        {
            "call minutes": pl.Series(np.where(rng.random(20_000) < 0.1, np.nan, minutes), nan_to_null=True),
            "charge": minutes + 0.3 * rng.normal(size=20_000),
            "plan": np.where(
                ~bad & (rng.random(20_000) < 0.05),
                "staff",
                np.where(rng.random(20_000) < 0.3 + 0.4 * bad, "pre, paid", "monthly"),
            ),
            "noise": rng.integers(0, 2000, 20_000).astype(str).astype(object) + "x",
            "bad": bad,
        }
    )


@pytest.fixture(scope="module")
def model(calls):
    return decision.train(calls, "bad", "bayesnet", field_share=0.98)


def test_it_keeps_informative_fields_and_links_those_that_move_together(calls, model):
    names = [feature.name for feature in model.features]
    assert sorted(names) == ["call minutes", "charge", "plan"]
    arcs = [
        {names[parent], name}
        for name, field in zip(names, model.predictor.fields, strict=True)
        for parent in field.parents
    ]
    assert arcs == [{"call minutes", "charge"}]
    assert len(decision.train(calls, "bad", "bayesnet", field_share=0.1).features) == 1
    assert not any(field.parents for field in decision.train(calls, "bad", "bayesnet", arc_share=0.0).predictor.fields)


def test_the_served_posterior_is_pgmpys(calls, model):
    rows = pl.concat(
        [calls.head(40), calls.head(10).with_columns(charge=None, plan=pl.lit("unseen"))], how="vertical_relaxed"
    )
    rows = rows.drop("noise", "bad")
    assert decision.score(model, rows) == pytest.approx(
        [decision.query(model, row) for row in rows.to_dicts()], abs=1e-9
    )


def test_a_missing_unseen_or_one_sided_field_is_skipped(model):
    scores = decision.score(
        model, {"call minutes": [1.0] * 4, "charge": [1.0] * 4, "plan": [None, "unseen", "staff", "monthly"]}
    )
    assert scores[:3] == pytest.approx([scores[0]] * 3)
    assert scores[0] == pytest.approx(decision.query(model, {"call minutes": 1.0, "charge": 1.0}))
    assert scores[3] < 0.8 * scores[0]


def test_the_bif_file_holds_the_same_network(model, tmp_path):
    save_bif(model, tmp_path / "net.bif")
    networks = (BIFReader(str(tmp_path / "net.bif")).get_model(), decision.to_pgmpy(model))
    assert all(network.check_model() for network in networks)
    read, direct = (
        VariableElimination(each).query(["class"], {"plan": "pre_paid"}, show_progress=False).values
        for each in networks
    )
    assert read == pytest.approx(direct)


def test_a_category_of_thousands_of_levels():
    rng = np.random.default_rng(1)
    exchange = rng.integers(0, 3000, 200_000)
    risk = expit(rng.normal(-1.5, 1, 3000))
    rows = pl.DataFrame({"exchange": exchange, "bad": rng.random(200_000) < risk[exchange]})
    model = decision.train(rows, "bad", "bayesnet", categories=["exchange"])
    assert np.corrcoef(decision.score(model, {"exchange": np.arange(3000)}), risk)[0, 1] > 0.88


def test_a_moving_window_sees_the_same_accounts_earlier_records_only():
    rng = np.random.default_rng(2)
    spend = rng.normal(size=(1500, 6))
    bad = rng.random((1500, 6)) < expit(-1 + 2 * np.pad(spend, ((0, 0), (2, 0)))[:, :6])
    rows = pl.DataFrame(
        {
            "account": np.repeat(np.arange(1500), 6),
            "month": np.tile(np.arange(6), 1500),
            "spend": spend.ravel(),
            "bad": bad.ravel(),
        }
    ).sample(fraction=1, shuffle=True, seed=0)
    model = decision.train(rows, "bad", "bayesnet", window=2, account="account", time="month")
    assert [feature.name for feature in model.features] == ["spend_prev2"]
    scores = decision.score(model, rows)
    assert roc_auc_score(rows["bad"], scores) > 0.78
    assert len(set(scores[(rows["month"] < 2).to_numpy()])) == 1

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import decision


def test_lgd_piled_up_at_both_ends_gets_its_mean():
    rng = np.random.default_rng(0)
    cover = rng.normal(size=6000)
    truth = 0.8 * expit(-1.5 * cover) + 0.2 * 0.5
    lgd = np.where(rng.random(6000) < 0.2, rng.random(6000), rng.random(6000) < expit(-1.5 * cover))
    model = decision.train({"cover": cover, "lgd": lgd}, "lgd", "lgd")
    assert np.abs(decision.score(model, {"cover": cover}) - truth).mean() < 0.03
    assert 0 < decision.score(model, {"cover": [1e9]}).item() < 0.2
    with pytest.raises(decision.DataError, match="divide it by 100"):
        decision.train({"cover": cover, "lgd": 100 * lgd}, "lgd", "lgd")


def test_ccf_comes_from_exposures_with_headroom():
    rng = np.random.default_rng(1)
    strained = rng.random(3000) < 0.5
    drawn = rng.choice([200.0, 600, 1000], 3000)
    ead = drawn + (1000 - drawn) * (np.where(strained, 0.7, 0.3) + rng.uniform(-0.2, 0.2, 3000))
    model = decision.train(
        {"strained": strained, "drawn": drawn, "limit": [1000] * 3000, "ead": ead},
        "ead",
        "ccf",
        drawn="drawn",
        limit="limit",
    )
    assert decision.score(model, {"strained": [True, False], "drawn": [600, 600]}) == pytest.approx(
        [0.7, 0.3], abs=0.02
    )
    assert f"{(drawn == 1000).sum():,} rows without" in model.card.warnings[0]


def test_regression_recovers_customer_value():
    rng = np.random.default_rng(2)
    spend = rng.uniform(0, 1000, 4000)
    model = decision.train({"spend": spend, "value": 3 * spend - 500 + rng.normal(0, 300, 4000)}, "value", "regression")
    assert decision.score(model, {"spend": [200, 800]}) == pytest.approx([100, 1900], abs=90)
    assert model.card.metrics["R squared"].low < 0.75e6 / (0.75e6 + 9e4) < model.card.metrics["R squared"].high


@pytest.mark.parametrize("target", ["stayed", "spent"])
def test_uplift_finds_who_is_helped_and_who_is_pushed_away(policy, tmp_path, target):
    rng = np.random.default_rng(3)
    loyal = rng.normal(size=30_000)
    touchy = rng.random(30_000) < 0.3
    arm = rng.choice(["none", "call", "email"], 30_000)

    def truth(arm):
        return expit(loyal + (arm == "call") * np.where(touchy, -0.8, 0.8))

    rows = pl.DataFrame({"loyal": loyal, "touchy": touchy, "arm": arm})
    outcome = rng.random(30_000) < truth(arm) if target == "stayed" else truth(arm) + rng.normal(0, 0.3, 30_000)
    with pytest.raises(decision.DataError, match="--control"):
        decision.train(rows.with_columns(**{target: outcome}), target, "uplift", arm="arm")
    model = decision.train(rows.with_columns(**{target: outcome}), target, "uplift", arm="arm", control="none")
    under = {
        name: decision.score(model, rows.with_columns(arm=pl.lit(name))) for name in ("none", "call", "email", "fax")
    }
    assert np.abs(under["call"] - under["none"] - (truth("call") - truth("none"))).mean() < 0.035
    assert np.abs(under["email"] - under["none"]).mean() < 0.02
    assert np.isnan(under["fax"]).all()
    assert model.card.metrics["Qini of call"].low > 0
    assert model.card.warnings == []

    model.save(tmp_path / "stay.json")
    retention = policy(
        """
        inputs: {loyal: {type: number}, touchy: {type: boolean}}
        models: {stay: {file: stay.json, with: {arm: offer}}}
        decisions: {offer: {options: {none: {action: no_action}, call: {action: contact}}}}
        utilities: {value: 100 * stay - (5 if offer == "call" else 0)}
        """
    )
    assert [retention.decide({"loyal": 0, "touchy": each}).option for each in (False, True)] == ["call", "none"]


def test_arms_that_were_chosen_are_flagged():
    rng = np.random.default_rng(4)
    risk = rng.normal(size=2000)
    rows = {"risk": risk, "treated": risk + rng.normal(size=2000) > 0, "left": rng.random(2000) < 0.3}
    assert "do not look randomised" in decision.train(rows, "left", "uplift", arm="treated").card.warnings[0]


def test_anomaly_needs_no_labels_and_is_a_probability_with_them():
    rng = np.random.default_rng(5)
    fraud = rng.random(5000) < 0.02
    rows = pl.DataFrame(
        {
            "amount": rng.normal(size=5000) + 3 * fraud,
            "hour": rng.normal(size=5000) - 3 * fraud,
            "shop": rng.choice(["a", "b", "c"], 5000, p=[0.6, 0.3, 0.1]),
        }
    )
    model = decision.train(rows, kind="anomaly")
    assert roc_auc_score(fraud, decision.score(model, rows)) > 0.95
    usual, unseen = decision.score(model, {"amount": [0, 0], "hour": [0, 0], "shop": ["a", "never seen"]})
    assert 0 < usual < unseen < 1
    labelled = decision.train(rows.with_columns(fraud=fraud), "fraud", "anomaly")
    assert decision.score(labelled, rows).mean() == pytest.approx(fraud.mean(), rel=0.2)

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import decision

KINDS = ["scorecard", "boosted"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_comes_close_to_the_truth_and_survives_its_file(simulated_loans, tmp_path, kind):
    model, fresh = (
        decision.train(simulated_loans(8000, 0), "bad", kind, exclude=["truth"]),
        simulated_loans(20_000, 1),
    )
    scores = decision.score(model, fresh)
    known = fresh["debt"].is_not_null().to_numpy()
    assert np.abs(scores - fresh["truth"].to_numpy())[known].mean() < 0.025
    assert scores.mean() == pytest.approx(fresh["truth"].mean(), abs=0.01)
    assert roc_auc_score(fresh["bad"], scores) > roc_auc_score(fresh["bad"], fresh["truth"]) - 0.03
    model.save(tmp_path / "m.json")
    assert (decision.score(tmp_path / "m.json", fresh) == scores).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("by", ["weight", "population_rate"])
def test_undersampling_can_be_undone(simulated_loans, kind, by):
    loans = simulated_loans(12_000, 2)
    sample = loans.filter((pl.col("bad") == 1) | (pl.int_range(pl.len()) % 5 == 0))
    if by == "weight":
        sample, options = sample.with_columns(stands_for=5 - 4 * pl.col("bad")), {"weight": "stands_for"}
    else:
        options = {"population_rate": loans["bad"].mean()}
    model = decision.train(sample, "bad", kind, exclude=["truth"], **options)
    assert decision.score(model, loans).mean() == pytest.approx(loans["bad"].mean(), abs=0.01)

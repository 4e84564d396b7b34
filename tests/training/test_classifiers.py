import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import decision
from decision.training.importers.points_table import points_table

KINDS = ["scorecard", "boosted", "bayesnet"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_comes_close_to_the_truth_and_survives_its_file(simulated_loans, tmp_path, kind):
    model = decision.train(simulated_loans(8000, 0), "bad", kind, exclude=["truth"])
    fresh = simulated_loans(20_000, 1)
    scores = decision.score(model, fresh)
    known = fresh["debt"].is_not_null().to_numpy()
    assert np.abs(scores - fresh["truth"].to_numpy())[known].mean() < (0.04 if kind == "bayesnet" else 0.025)
    assert scores.mean() == pytest.approx(fresh["truth"].mean(), abs=0.01)
    judged = known if kind == "bayesnet" else np.ones_like(known)  # it skips a missing field, by design
    ours, best = (
        roc_auc_score(fresh["bad"].filter(judged), each[judged]) for each in (scores, fresh["truth"].to_numpy())
    )
    assert ours > best - 0.03
    model.save(tmp_path / "m.json")
    assert (decision.score(tmp_path / "m.json", fresh) == scores).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("by", ["weight", "population_rate"])
def test_undersampling_can_be_undone(simulated_loans, kind, by):
    loans = simulated_loans(12_000, 2)
    sample = loans.filter((pl.col("bad") == 1) | (pl.int_range(pl.len()) % 5 == 0))
    if by == "weight":
        sample = sample.with_columns(stands_for=5 - 4 * pl.col("bad"))
        options = {"weight": "stands_for"}
    else:
        options = {"population_rate": loans["bad"].mean()}
    model = decision.train(sample, "bad", kind, exclude=["truth"], **options)
    assert decision.score(model, loans).mean() == pytest.approx(loans["bad"].mean(), abs=0.01)


@pytest.mark.parametrize("kind", ["scorecard", "boosted"])
def test_a_monotone_constraint_holds_against_the_data(simulated_loans, kind):
    loans = simulated_loans(3000, 3).select(
        "region", "noise", "debt", "bad", swing=pl.col("truth") * (pl.col("noise") > 0)
    )
    model = decision.train(loans, "bad", kind, monotone={"swing": 1, "debt": -1})
    steps = np.linspace(-3, 3, 200)
    for name, sign in (("swing", 1), ("debt", -1)):
        for row in range(5):
            scores = decision.score(model, loans[[row] * 200].with_columns(pl.Series(name, steps)))
            assert (sign * np.diff(scores) >= 0).all()


def test_bins_are_monotone_unless_the_data_really_turn():
    rng = np.random.default_rng(0)
    rising, valley = rng.normal(size=(2, 20_000))
    bad = rng.random(20_000) < 1 / (1 + np.exp(2 - 0.3 * rising - 0.5 * valley**2))
    table = points_table(decision.train({"rising": rising, "valley": valley, "bad": bad}, "bad", "scorecard"))
    steps = {name: np.sign(np.diff(table.filter(feature=name)["points"][:-1])) for name in ("rising", "valley")}
    assert set(steps["rising"]) == {-1}
    assert np.count_nonzero(np.diff(steps["valley"])) == 1


def test_the_points_table_reproduces_the_served_score(simulated_loans, tmp_path):
    loans = simulated_loans(4000, 4).with_columns(tenure=pl.when(pl.col("truth") > 0.6).then(98).otherwise("tenure"))
    model = decision.train(loans, "bad", "scorecard", exclude=["truth"], special=[98], population_rate=0.05)
    table = points_table(model)
    assert table.filter(feature="tenure", bin="98")["weight_of_evidence"].item() < -1
    table.write_csv(tmp_path / "points.csv")
    awkward = loans.with_columns(
        pl.col("region").replace({"west": "abroad", "east": None}), pl.col("tenure").replace(5, 99)
    )
    assert decision.score(decision.import_model(tmp_path / "points.csv"), awkward) == pytest.approx(
        decision.score(model, awkward), abs=1e-12
    )
    assert sum(grade.share for grade in model.grades) == pytest.approx(1)
    assert (np.diff([[grade.pd, grade.observed] for grade in model.grades], axis=0) > 0).all()


def test_a_split_by_time_keeps_the_latest_rows_out(simulated_loans):
    loans = (
        simulated_loans(3000, 5).drop("truth").with_columns(day=pl.format("202{}-06-30", pl.int_range(pl.len()) % 4))
    )
    late = pl.col("day") >= "2023"
    loans = loans.with_columns(region=pl.when(late).then(pl.lit("new")).otherwise("region"))
    model = decision.train(loans, "bad", "scorecard", time="day")
    assert model.card.split == "fitted on rows before day 2023-06-30, and tested on the 750 from then on"
    assert model.predictor == decision.train(loans.filter(~late), "bad", "scorecard").predictor
    held_out = loans.filter(late)
    assert model.card.metrics["AUC"].value == pytest.approx(
        roc_auc_score(held_out["bad"], decision.score(model, held_out))
    )
    with pytest.raises(decision.DataError, match="year first"):
        decision.train(loans.with_columns(day=pl.lit("01/02/2024")), "bad", time="day")


def test_suspect_and_useless_columns_are_named(simulated_loans):
    row = pl.int_range(pl.len())
    loans = simulated_loans(2000, 6).with_columns(
        loan_id=row * 7,
        name=pl.format("person {}", row),
        nothing=None,
        same=1,
        written_off=pl.col("bad") * 100 + pl.col("noise"),
        recovered=pl.col("bad") * (row % 3 == 0) * pl.col("truth"),
    )
    model = decision.train(loans.drop("truth"), "bad", "scorecard")
    found = {warning.split("'")[1]: warning for warning in model.card.warnings if "'" in warning}
    expected = {
        "loan_id": "identifier",
        "name": "identifier",
        "nothing": "empty",
        "same": "one value",
        "written_off": "leakage",
        "recovered": "leakage",
    }
    assert found.keys() == expected.keys()
    assert all(expected[name] in warning for name, warning in found.items())
    assert "person" not in repr(model)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda loans: loans.with_columns(bad=0), "single class"),
        (lambda loans: loans.head(12), "too few rows"),
        (lambda loans: loans.clear(), "no rows"),
        (lambda loans: loans.select("bad", empty=None), "'empty' was left out: it is empty"),
        (lambda loans: loans.with_columns(bad=pl.col("bad") + 1), "--positive"),
        (
            lambda loans: loans.with_columns(pl.col("tenure").cast(str).replace("7", "seven")),
            "tenure must be a number, not 'seven'",
        ),
    ],
)
def test_unusable_data_get_a_message(simulated_loans, kind, change, cause):
    with pytest.raises(decision.DataError, match=cause):
        decision.train(change(simulated_loans(300, 7)), "bad", kind)


@pytest.mark.parametrize("kind", KINDS)
def test_a_tiny_table_with_a_nearly_empty_column_still_trains_alike_each_time(simulated_loans, kind):
    loans = simulated_loans(120, 8).with_columns(rare=pl.when(pl.int_range(pl.len()) == 3).then(1.5))
    first, second = (decision.train(loans, "bad", kind, seed=3) for _ in range(2))
    assert first == second
    assert decision.score(first, loans).mean() == pytest.approx(loans["bad"].mean(), abs=0.06)

"""`make bench-models`: the trained kinds on public data beside their peers, all with default settings."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import decision
from benchmarks import datasets, peers, speed, workload
from decision.stats import calibration, ranking, uplift
from decision.stats.costs import ErrorCosts
from decision.stats.estimate import bootstrap

COST_POLICY = """
policy: flag-or-not
models: {p: {file: model.json}}
chance: {event: {probability: p}}
decisions: {act: {options: [no_action, block]}}
utilities:
  cost: -(catch if event else false_alarm) if act == "block" else -miss if event else 0
inputs:
  false_alarm: {type: number}
  miss: {type: number}
  catch: {type: number}
"""


def accuracy(folder: Path) -> None:
    for name, (train, test, target) in datasets.classification_sets().items():
        events = test[target].cast(float).to_numpy()
        ones = np.ones(len(test))
        both = pl.concat([train, test]).drop(target).with_columns(pl.col(pl.String).cast(pl.Categorical)).to_pandas()
        booster = lightgbm.LGBMClassifier(verbose=-1).fit(both[: len(train)], train[target].to_numpy())
        train.write_parquet(folder / "train.parquet")
        test.write_parquet(folder / "test.parquet")
        subprocess.run(
            [".venv/optbinning/bin/python", "benchmarks/optbinning_peer.py", folder, target],
            check=True,
            capture_output=True,
        )
        rivals = {
            "boosted": ("LightGBM", booster.predict_proba(both[len(train) :])[:, 1]),
            "scorecard": ("OptBinning", np.load(folder / "scores.npy")),
        }
        for kind, (peer, theirs) in rivals.items():
            ours = decision.score(decision.train(train, target, kind), test)
            lead, _ = ranking.auc_difference(events, ours, theirs, ones)
            groups = calibration.by_score(events, ours, ones, binary=True)
            inside = sum(group.actual.low <= group.predicted <= group.actual.high for group in groups)
            print(
                f"{name:<20} {kind:<9} AUC {roc_auc_score(events, ours):.4f}, {peer} {roc_auc_score(events, theirs):.4f}, "
                f"lead {lead:.4f}; predicted {ours.mean():.4f}, actual {calibration.rate(events, ones):.4f}, "
                f"deciles inside their interval {inside}/{len(groups)}, "
                f"worst gap {max(abs(group.predicted - group.actual.value) for group in groups):.3f}"
            )


def savings_by_policy(split: datasets.Split, folder: Path, weight: str | None = None) -> float:
    """The table holds each account's costs as `false_alarm`, `miss` and `catch`."""
    model = decision.train(split.train, split.target, exclude=ErrorCosts._fields, weight=weight)
    model.save(folder / "model.json")
    (folder / "policy.yaml").write_text(
        COST_POLICY + "".join(f"  {each.name}: {{type: number}}\n" for each in model.features)
    )
    flagged = (decision.load(folder).decide_table(split.test)["action"] == "block").cast(float).to_numpy()
    costs = ErrorCosts(*(split.test[name].to_numpy() for name in ErrorCosts._fields))
    return costs.savings(
        split.test[split.target].to_numpy(), flagged, split.test[weight].to_numpy() if weight else np.ones(len(flagged))
    )


def savings(folder: Path) -> None:
    def annuity(yearly: float) -> float:
        return (1 - (1 + yearly / 12) ** -24) / (yearly / 12)

    income = pl.col("MonthlyIncome")
    debt = pl.col("DebtRatio")
    target = "SeriousDlqin2yrs"
    credit = datasets.read("give_me_some_credit").drop("id").drop_nulls().filter(income > 0, debt < 1)
    line = pl.min_horizontal(3 * income, 25_000, income * (1 - debt) * annuity(0.0479))
    margin = annuity(0.0294) / annuity(0.0479) - 1
    rate = pl.col(target).mean()
    false_alarm = (line * margin - (1 - rate) * line.mean() * margin + rate * line.mean() * 0.75).clip(0)
    credit = credit.with_columns(false_alarm=false_alarm, miss=0.75 * line, catch=0.0)
    print(
        f"Savings, Give Me Some Credit: {savings_by_policy(datasets.every_fourth(credit, target), folder):.3f} (goal 0.515)"
    )

    churn = (
        datasets.read("tv_churn").drop("id", "C_TN").rename({"C_FP": "false_alarm", "C_FN": "miss", "C_TP": "catch"})
    )
    runs = [
        savings_by_policy(datasets.every_fourth(churn.sample(fraction=1, shuffle=True, seed=seed), "target"), folder)
        for seed in range(20)
    ]
    print(
        f"Savings, TV churn, mean of 20 splits: {np.mean(runs):.3f}, standard deviation {np.std(runs, ddof=1):.3f} (goal 0.165)"
    )

    cards = (
        datasets.read("ulb_fraud_sample")
        .filter(pl.col("Amount") > 0)
        .with_columns(false_alarm=10.0, miss="Amount", catch=10.0)
    )
    days = datasets.Split(
        *(cards.filter(rows).drop("Time") for rows in (pl.col("Time") < 86_400, pl.col("Time") >= 86_400)), "Class"
    )
    print(f"Savings, ULB fraud, day one to day two: {savings_by_policy(days, folder, 'weight'):.3f}")


def targeting(folder: Path) -> None:
    """Every customer is scored by models fitted on the other three quarters."""
    mail = datasets.read("hillstrom").drop("conversion", "spend")
    control = "No E-Mail"
    arms = ("Womens E-Mail", "Mens E-Mail")
    fold = np.arange(len(mail)) % 4
    scores = {(arm, by): np.empty(len(mail)) for arm in arms for by in ("uplift", "response")}
    for index in range(4):
        train = mail.filter(fold != index)
        test = mail.filter(fold == index)
        model = decision.train(train, "visit", "uplift", arm="segment", control=control)
        for arm in arms:
            under = [decision.score(model, test.with_columns(segment=pl.lit(each))) for each in (arm, control)]
            scores[arm, "uplift"][fold == index] = under[0] - under[1]
            response = decision.train(train.filter(segment=arm).drop("segment"), "visit")
            scores[arm, "response"][fold == index] = decision.score(response, test)

    def gain(visits, treated, score):
        top = score >= np.quantile(score, 0.7)
        return 1000 * uplift.effect(visits[top], treated[top], np.ones(top.sum())).value

    for arm in arms:
        rows = mail["segment"].is_in([arm, control]).to_numpy()
        data = [column.cast(float).to_numpy()[rows] for column in (mail["visit"], mail["segment"] == arm)]
        ours = scores[arm, "uplift"][rows]
        theirs = scores[arm, "response"][rows]
        lead = bootstrap(
            lambda visits, treated, a, b: gain(visits, treated, a) - gain(visits, treated, b),
            *data,
            ours,
            theirs,
            rounds=500,
        )
        print(
            f"Hillstrom, {arm}, extra visits per 1,000 mailed in the top 30%: by uplift {bootstrap(gain, *data, ours):.1f}, "
            f"by response {bootstrap(gain, *data, theirs):.1f}, lead {lead:.1f}"
        )


def _simulated_calls(rows: int) -> pl.DataFrame:
    """20 numbers and 13 categories, two of them with thousands of levels."""
    rng = np.random.default_rng(0)
    bad = rng.random(rows) < 0.1
    common = rng.normal(size=(4, rows))
    columns = {f"x{i}": (rng.normal(size=rows) + common[i % 4] + 0.4 * bad).round(3) for i in range(20)}
    for i, levels in enumerate([3000, 2000, *range(3, 14)]):
        codes = (expit(rng.normal(size=rows) + common[i % 4] + 0.4 * bad) * levels).astype(int)
        columns[f"c{i}"] = pl.Series([f"v{level}" for level in range(levels)]).gather(codes)
    return pl.DataFrame(columns).with_columns(bad=bad.astype(int))


def bayesnet(folder: Path) -> None:
    from pgmpy.estimators import TreeSearch
    from pgmpy.models import DiscreteBayesianNetwork

    write = (
        "import sys, benchmarks.models as m; calls = m._simulated_calls(4_000_000); "
        "calls.write_parquet(sys.argv[1]); calls.write_csv(sys.argv[2])"
    )
    subprocess.run([sys.executable, "-c", write, folder / "calls.parquet", folder / "calls.csv"], check=True)
    for name in ("calls.parquet", "calls.csv"):
        start = time.perf_counter()
        command = [
            "-m",
            "decision",
            "train",
            folder / name,
            "--target=bad",
            "--kind=bayesnet",
            "--output",
            folder / "m.json",
        ]
        _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        print(
            f"bayesnet, 4 million simulated rows by 33 fields, whole command on {name}: "
            f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB"
        )

    # pgmpy takes only categories, so it gets ready-made deciles and is spared the two widest fields.
    small = _simulated_calls(50_000).drop("c0", "c1")
    binned = (
        small.with_columns(pl.col("^x.*$").rank() * 10 // (len(small) + 1))
        .cast(pl.String)
        .to_pandas()
        .astype("category")
    )
    start = time.perf_counter()
    decision.train(small, "bad", "bayesnet")
    ours = time.perf_counter() - start
    start = time.perf_counter()
    tree = TreeSearch(binned, root_node="x0", n_jobs=-1).estimate("tan", class_node="bad", show_progress=False)
    DiscreteBayesianNetwork(tree.edges()).fit(binned)
    theirs = time.perf_counter() - start
    print(
        f"bayesnet, 50,000 rows by 31 fields: {ours:.1f} s; pgmpy's tree-augmented classifier {theirs:.1f} s; {theirs / ours:.0f}x"
    )


def imported(folder: Path) -> None:
    _, matrix = workload.accounts(150_000, seed=7)
    rng = np.random.default_rng(0)
    events = rng.random(len(matrix)) < expit(matrix[:, :24] @ rng.normal(size=24) / 4 + matrix[:, 0] * matrix[:, 1])
    booster = lightgbm.train(
        {"objective": "binary", "num_leaves": 31, "verbose": -1},
        lightgbm.Dataset(matrix[:50_000], events[:50_000]),
        200,
    )
    model = decision.import_model(booster)
    rows = matrix[50_000:]
    frame = pl.DataFrame(rows, booster.feature_name(), orient="row")
    feed = {"x": rows.astype(np.float32)}
    session = peers.onnx_session(peers.onnx_model(model.predictor, len(model.features)), 1)
    assert np.quantile(abs(session.run(None, feed)[0][:, 0] - booster.predict(rows)), 0.99) < 1e-5
    ours, theirs = speed.in_turn(
        speed.rate(lambda: decision.score(model, frame, threads=1), len(rows)),
        speed.rate(lambda: session.run(None, feed), len(rows)),
    )
    speed.report("score, LightGBM's 200 trees of 31 leaves", ours, "ONNX Runtime, one thread", theirs, 2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in (bayesnet, accuracy, savings, targeting, imported):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))

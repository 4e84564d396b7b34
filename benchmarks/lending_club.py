"""Real loans: models fitted to those issued up to 2010 decide those of 2011, and are judged by the cash that came in."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import decision
from benchmarks import datasets
from decision.demo.german_credit import best_cutoff
from decision.stats.estimate import bootstrap

FIELDS = datasets.LENDING_CLUB_FIELDS


def realised_profit(loans: pl.DataFrame, funding_rate: float) -> np.ndarray:
    """Only totals are known, so payments are spread evenly up to the last, and recoveries come a year after it."""
    issued, last = (pl.col(name).str.to_date() for name in ("issue_d", "last_pymnt_d"))
    months = ((last - issued).dt.total_days() / 30.44).round().fill_null(1).clip(1)
    recovered = pl.col("recoveries") - pl.col("collection_recovery_fee")
    monthly = funding_rate / 12
    paid = pl.col("total_pymnt") - pl.col("recoveries")
    final = pl.when(months > 1).then(pl.min_horizontal(pl.col("last_pymnt_amnt"), paid)).otherwise(paid)
    earlier = (paid - final) / (months - 1).clip(1) * (1 - (1 + monthly) ** (1 - months)) / monthly
    worth = earlier + (final + recovered / (1 + monthly) ** 12) / (1 + monthly) ** months
    return loans.select(worth - pl.col("funded_amnt")).to_series().to_numpy()


def fit_models(past: pl.DataFrame, folder: Path) -> None:
    exposure = pl.col("funded_amnt") - pl.col("total_rec_prncp")
    bad = pl.col("bad") == 1
    scheduled = pl.col("installment") * pl.col("term") - pl.col("funded_amnt")
    targets = {
        "pd": ("boosted", pl.lit(True), pl.col("bad")),
        "lgd": ("lgd", bad & (exposure > 0), 1 - (pl.col("recoveries") - pl.col("collection_recovery_fee")) / exposure),
        "ead_share": ("ccf", bad, exposure / pl.col("funded_amnt")),
        "interest_share": ("ccf", ~bad, pl.col("total_rec_int") / scheduled),
    }
    for name, (kind, rows, target) in targets.items():
        decision.train(past.filter(rows).select(*FIELDS, target=target), "target", kind).save(folder / f"{name}.json")
    inputs = [
        f"  {name}: {{type: {'category' if past[name].dtype == pl.String else 'number'}, optional: true}}"
        for name in FIELDS
    ]
    (folder / "policy.yaml").write_text(
        "\n".join([Path(__file__).with_suffix(".yaml").read_text(), "inputs:", *inputs])
    )


def main(folder: Path) -> None:
    loans = datasets.lending_club()
    past = loans.filter(pl.col("issue_year") <= 2010)
    now = loans.filter(pl.col("issue_year") == 2011)
    fit_models(past, folder)
    print(f"Realised discounted profit an application, on the {len(now):,} loans of 2011, with 95% bootstrap intervals")
    for rate in (0.04, 0.06, 0.08):
        results = decision.load(folder, {"funding_rate": rate}).decide_table(now)
        profit = realised_profit(now, rate)
        cutoff = best_cutoff(decision.score(folder / "pd.json", past), realised_profit(past, rate))
        ours = (results["action"] == "approve").to_numpy()
        rivals = {"approve all": np.ones_like(ours), f"PD up to {cutoff:.3f}": results["pd"].to_numpy() <= cutoff}
        print(
            f"funding {rate:.0%}: policy approves {ours.mean():.0%} and earns {bootstrap(np.mean, profit * ours, rounds=2000):.0f}"
        )
        for name, theirs in rivals.items():
            earned, lead = (
                bootstrap(np.mean, each, rounds=2000) for each in (profit * theirs, profit * ours - profit * theirs)
            )
            print(f"  {name}: approves {theirs.mean():.0%} and earns {earned:.0f}; the policy leads by {lead:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

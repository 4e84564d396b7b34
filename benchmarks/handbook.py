"""The test of the fraud handbook by Le Borgne, Siblini, Lebichot and Bontempi, on its simulated transactions.

The `decision` commands work out every feature, train the model and take the decisions. The features were chosen on
earlier weeks. To try other ones, pass `--validation-only`, which leaves the test week unseen.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import datasets
from decision.stats.estimate import bootstrap

DAY = timedelta(days=1)
WEEK = timedelta(days=7)
DELAY = timedelta(days=7)  # until a fraud is known
VALIDATION_START = datetime(2018, 7, 11, tzinfo=UTC)  # each split starts with its training week
TEST_START = datetime(2018, 7, 25, tzinfo=UTC)
CARDS_CHECKED_A_DAY = 100
REVIEW_COST = 10
VALUES = "amount_to_month,amount_to_earlier,max_to_month,week_to_earlier,terminal_latest_rate"
NOT_FEATURES = "as_of,week_mean,week_max,earlier_mean,terminal_rate_1"  # the model reads these only through VALUES


def command(folder: Path, line: str) -> None:
    subprocess.run([sys.executable, "-m", "decision", *line.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def prepare(folder: Path) -> None:
    """Writes the policy and the transactions, and loads them, as the dry runs read the chargebacks from the journal."""
    shutil.copyfile(Path(__file__).with_suffix(".yaml"), folder / "policy.yaml")
    transactions = datasets.handbook().rename({"customer": "subject_id", "time": "as_of"})
    transactions = transactions.with_columns(fraud_at=pl.when("fraud").then(pl.col("as_of") + DELAY))
    transactions.write_parquet(folder / "transactions.parquet")
    command(folder, "events transactions.parquet --policy policy.yaml --store journal.db")


def decided_week(folder: Path, start: datetime) -> pl.DataFrame:
    """Trains on the week from `start`, and decides the first week in which all of its frauds are known."""
    features = f"features policy.yaml transactions.parquet --values {VALUES}"
    period = f"--since {start.isoformat()} --until {(start + WEEK).isoformat()}"
    command(folder, f"{features} --outcome fraud {period} --output training.parquet")
    command(folder, f"train training.parquet --target fraud --exclude {NOT_FEATURES} --output fraud.json")

    first_day = start + WEEK + DELAY
    period = f"--since {first_day.isoformat()} --until {(first_day + WEEK).isoformat()}"
    command(folder, f"{features} {period} --output week.parquet")
    command(folder, "score fraud.json week.parquet --output scored.parquet")
    dry_run = f"batch policy.yaml transactions.parquet --dry-run --store journal.db --set review_cost={REVIEW_COST}"
    command(folder, f"{dry_run} --output decided.parquet")

    decided = pl.read_parquet(folder / "decided.parquet", columns=["transaction", "option", "p_fraud"])
    week = pl.read_parquet(folder / "scored.parquet").join(decided, "transaction", maintain_order="left")
    # The dry run works out the history by itself, as the service does, so this checks the training features.
    np.testing.assert_allclose(week["p_fraud"], week["score"], rtol=1e-9)
    return without_known_cards(week, pl.read_parquet(folder / "transactions.parquet"), start)


def without_known_cards(week: pl.DataFrame, transactions: pl.DataFrame, start: datetime) -> pl.DataFrame:
    """Leaves out the customers with a fraud since `start` that was known before the day began."""
    frauds = transactions.filter("fraud", pl.col("as_of") >= start)
    known = frauds.group_by("subject_id").agg(known_at=pl.col("fraud_at").min())
    week = week.with_columns(day=pl.col("as_of").dt.truncate(DAY))
    week = week.join(known, "subject_id", how="left", maintain_order="left")
    return week.filter(pl.col("known_at").is_null() | (pl.col("known_at") >= pl.col("day")))


def card_precision(week: pl.DataFrame) -> float:
    """The daily share of frauds among the customers with the highest scores, without those caught on earlier days."""
    caught: list[int] = []
    shares = []
    for day in week.sort("day").partition_by("day"):
        cards = day.filter(~pl.col("subject_id").is_in(caught)).group_by("subject_id").agg(pl.max("score", "fraud"))
        checked = cards.sort("score", "subject_id", descending=[True, False]).head(CARDS_CHECKED_A_DAY)
        shares.append(checked["fraud"].to_numpy().mean())
        caught += checked.filter("fraud")["subject_id"].to_list()
    return float(np.mean(shares))


def costs(week: pl.DataFrame, is_reviewed: pl.Expr) -> np.ndarray:
    cost = pl.when(is_reviewed).then(REVIEW_COST).when("fraud").then("amount").otherwise(0)
    return week.select(cost).to_series().to_numpy()


def cheapest_cutoff(week: pl.DataFrame) -> float:
    """The score from which reviewing every transaction would have cost least."""
    gain = pl.when("fraud").then("amount").otherwise(0) - REVIEW_COST
    by_score = week.group_by("score").agg(gain=gain.sum()).sort("score", descending=True)
    return float(by_score["score"][int(by_score["gain"].cum_sum().to_numpy().argmax())])


def report(title: str, week: pl.DataFrame, cutoff: float) -> None:
    print(f"{title}: {len(week):,} transactions, {week['fraud'].sum()} frauds")
    print(
        f"  AUC {roc_auc_score(week['fraud'], week['score']):.4f},"
        f" average precision {average_precision_score(week['fraud'], week['score']):.4f},"
        f" card precision {card_precision(week):.4f}"
    )
    # Savings are measured against the cheaper of approving everything and reviewing everything.
    baseline = min(costs(week, pl.lit(False)), np.full(len(week), REVIEW_COST), key=np.sum)
    print(f"  with no model, the cost is {baseline.sum():,.0f}")
    rules = {"policy": pl.col("option") == "review", f"cutoff {cutoff:.4f}": pl.col("score") >= cutoff}
    for name, is_reviewed in rules.items():
        cost = costs(week, is_reviewed).sum()
        print(
            f"  {name}: {len(week.filter(is_reviewed))} reviews, cost {cost:,.0f}, savings {1 - cost / baseline.sum():.4f}"
        )
    ours, theirs = (costs(week, each) for each in rules.values())
    lead = bootstrap(lambda saved, base: saved.sum() / base.sum(), theirs - ours, baseline, rounds=2000)
    print(f"  the policy's savings lead by {lead:.4f}")


def main(folder: Path, validation_only: bool) -> None:
    prepare(folder)
    validation = decided_week(folder, VALIDATION_START)
    cutoff = cheapest_cutoff(validation)
    report("Validation, 25 to 31 July, on which the cutoff is tuned", validation, cutoff)
    if not validation_only:
        report("Test, 8 to 14 August", decided_week(folder, TEST_START), cutoff)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation-only", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().validation_only)

"""`python -m decision.demo.transactions FILE` writes the simulated card transactions that docs/fraud.md uses.

The transactions are the same on every run, but their times move so that the file ends at the present.
"""

import sys
from datetime import UTC, datetime

import numpy as np
import polars as pl
from numpy.random import Generator

DAYS = 120
CUSTOMERS = 600
MERCHANTS = 150
PURCHASES = 20_000
STOLEN_CARDS = 60
THIEVES = 12
BAD_MERCHANTS = 8


def _purchases(rng: Generator) -> pl.DataFrame:
    """Customers use their own devices. For a month each, a few merchants put through charges that nobody made."""
    customer = rng.integers(CUSTOMERS, size=PURCHASES)
    merchant = rng.integers(MERCHANTS, size=PURCHASES)
    day = rng.uniform(0, DAYS, PURCHASES)
    usual_amount = rng.lognormal(3.9, 0.5, CUSTOMERS)
    days_since_turning_bad = day - rng.uniform(0, DAYS - 30, MERCHANTS)[merchant]
    is_bad = (merchant < BAD_MERCHANTS) & (days_since_turning_bad > 0) & (days_since_turning_bad < 30)
    household = customer // 2
    shares_device = household % 5 == 0
    return pl.DataFrame(
        {
            "day": day,
            "customer": customer,
            "device": np.where(shares_device, household * 2, customer),
            "merchant": merchant,
            "amount": usual_amount[customer] * rng.lognormal(0, 0.6, PURCHASES),
            "was_fraud": rng.random(PURCHASES) < np.where(is_bad, 0.5, 0.002),
        }
    )


def _theft(rng: Generator) -> pl.DataFrame:
    """A thief uses a stolen card a few times within hours, on a device that may have served for other cards."""
    count = rng.integers(2, 6)
    return pl.DataFrame(
        {
            "day": rng.uniform(0, DAYS - 1) + rng.uniform(0, 0.2, count),
            "customer": np.full(count, rng.integers(CUSTOMERS)),
            "device": np.full(count, CUSTOMERS + rng.integers(THIEVES)),
            "merchant": rng.integers(MERCHANTS, size=count),
            "amount": rng.lognormal(5, 0.7, count),
            "was_fraud": np.full(count, True),
        }
    )


def transactions(end: datetime) -> pl.DataFrame:
    """A fraud is reported two to seven days after it. One that is not reported by `end` looks genuine."""
    rng = np.random.default_rng(0)
    rows = pl.concat([_purchases(rng), *(_theft(rng) for _ in range(STOLEN_CARDS))]).sort("day")
    # The first hour of each day stays empty. So for an hour, the same rows are old enough to train on.
    rows = rows.with_columns(day=pl.col("day").floor() + (1 + 23 * (pl.col("day") % 1)) / 24)
    reported_day = pl.col("day") + pl.Series(rng.uniform(2, 7, len(rows)))
    is_reported = pl.col("was_fraud") & (reported_day < DAYS)

    def timestamp(day: pl.Expr) -> pl.Expr:
        seconds_before_end = ((DAYS - day) * 86_400).cast(pl.Int64)
        return (end - pl.duration(seconds=seconds_before_end)).dt.strftime("%Y-%m-%dT%H:%M:%SZ")

    return rows.select(
        request_id=pl.format("past-{}", pl.int_range(pl.len())),
        subject_id=pl.format("c-{}", "customer"),
        as_of=timestamp(pl.col("day")),
        amount=pl.col("amount").round(2),
        card=pl.format("card-{}", "customer"),
        device=pl.format("device-{}", "device"),
        merchant_id=pl.format("shop-{}", "merchant"),
        was_fraud=is_reported,
        was_fraud_at=pl.when(is_reported).then(timestamp(reported_day)),
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Name the CSV file to write: python -m decision.demo.transactions transactions.csv")
    table = transactions(datetime.now(UTC))
    table.write_csv(sys.argv[1])
    print(f"Wrote {len(table):,} simulated transactions, of which {table['was_fraud'].sum()} are frauds")

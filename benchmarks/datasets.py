"""Public data for the studies. None of it ships with the project: docs/benchmarks.md says where it comes from."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import polars as pl

LENDING_CLUB_FIELDS = [
    *("loan_amnt", "term", "int_rate", "installment", "emp_length", "home_ownership", "annual_inc"),
    *("verification_status", "purpose", "dti", "delinq_2yrs", "inq_last_6mths", "mths_since_last_delinq"),
    *("open_acc", "pub_rec", "revol_bal", "revol_util", "total_acc"),
]


class Split(NamedTuple):
    train: pl.DataFrame
    test: pl.DataFrame
    target: str


def located(file: str) -> Path:
    path = Path(os.environ.get("DATA", "data")) / file
    if not path.exists():
        sys.exit(f"{path} is missing: set DATA to the folder that holds it")
    return path


def read(name: str) -> pl.DataFrame:
    return pl.read_csv(located(f"{name}.csv.gz"), infer_schema_length=None, null_values="NA")


def every_fourth(frame: pl.DataFrame, target: str) -> Split:
    held_out = pl.int_range(pl.len()) % 4 == 3
    return Split(frame.filter(~held_out), frame.filter(held_out), target)


def lending_club() -> pl.DataFrame:
    return read("lending_club_2007_2011").with_columns(bad=pl.col("loan_status").str.contains("Charged Off").cast(int))


def handbook() -> pl.DataFrame:
    return pl.read_parquet(located("handbook_transactions.parquet"))


def classification_sets() -> dict[str, Split]:
    loans, late = lending_club().select(*LENDING_CLUB_FIELDS, "bad", "issue_year"), pl.col("issue_year") == 2011
    return {
        "Taiwan default": every_fourth(
            read("taiwan_default").drop("ID", "SEX", "AGE", "MARRIAGE"), "default_payment_next_month"
        ),
        "Give Me Some Credit": every_fourth(read("give_me_some_credit").drop("id"), "SeriousDlqin2yrs"),
        "TV churn": every_fourth(read("tv_churn").drop("id", "^C_.*$"), "target"),
        "Lending Club": Split(*(loans.filter(rows).drop("issue_year") for rows in (~late, late)), "bad"),
    }

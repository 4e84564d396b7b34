import polars as pl
import pytest

import decision
from decision.authoring.templates import shipped
from decision.cases.reports.outcome_file import load_outcomes
from decision.demo.books import BOOKS
from decision.errors import DataError
from decision.tables.table import Table


@pytest.fixture
def load(log):
    book = log(decision.load(shipped("origination")))
    made = book.decide([each["inputs"] for each in BOOKS["origination"].requests(2, 0)])
    ids = {"first": made[0].id, "second": made[1].id}

    def load_rows(*rows):
        frame = pl.DataFrame(list(rows), ["decision_id", "date", "defaulted"], orient="row")
        return load_outcomes(book.decider, Table(frame.with_columns(pl.col("decision_id").replace(ids))), None)

    return load_rows


def test_repeats_blanks_and_later_values_are_no_contradiction(load):
    added, problems = load(
        ("first", "2026-01-01", None),
        ("first", "2026-01-01", True),
        (None, "2026-01-01", True),
        (None, "2026-01-01", False),
        ("first", "2026-01-01", True),
        ("first", "2026-02-01", False),
        ("unknown", "2026-01-01", None),
        ("unknown", "2026-01-01", True),
    )
    assert (added, list(problems)) == (2, [3, 4, 8])


@pytest.mark.parametrize("date", ["2026-01-01", None])
def test_the_first_contradiction_is_named_and_nothing_is_stored(load, date):
    agreed = [("first", date, None), ("first", date, True), ("second", date, False)]
    with pytest.raises(DataError, match="data row 4: an earlier row"):
        load(*agreed, ("second", date, True), ("first", date, False))
    assert load(*agreed) == (2, {})

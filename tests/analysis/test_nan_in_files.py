import polars as pl
import pytest

from decision.cases.reports.event_file import load_events
from decision.cases.reports.event_kinds import EventKinds
from decision.cases.reports.outcome_file import load_outcomes
from decision.tables.read import read_table
from decision.tables.write import write_table

POLICY = """
inputs:
  p: {type: number}
decisions:
  first: {options: [approve, block]}
utilities:
  gain: 0 if first == "block" else 1 - p
outcomes:
  paid: {type: number}
"""
pytestmark = pytest.mark.parametrize("name", ["a.csv", "a.parquet"])


def saved(path, **columns):
    write_table(pl.DataFrame(columns), path)
    return read_table(path)


def test_an_outcome_of_nan_is_not_reported(policy, log, tmp_path, name):
    book = log(policy(POLICY))
    ids = [each.id for each in book.decide([{"p": 0.1}] * 2)]
    table = saved(tmp_path / name, decision_id=ids, paid=[float("nan"), 5])
    assert load_outcomes(book.decider, table, None) == (1, {})
    assert [len(book.journal.outcomes(ids).get(each, [])) for each in ids] == [0, 1]


def test_an_event_amount_of_nan_is_an_empty_one(policy, log, tmp_path, name):
    book = log(policy(POLICY))
    event = {"subject_id": "007", "kind": "payment", "time": "2026-01-31T09:30:00Z"}
    with_nan, empty = (saved(tmp_path / name, **event, amount=[amount]) for amount in (float("nan"), None))
    assert [load_events(book.decider, table, EventKinds([], ["payment"])) for table in (with_nan, empty)] == [1, 0]

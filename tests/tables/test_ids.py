from contextlib import closing
from decimal import Decimal

import polars as pl
import pytest

import decision
from decision.cases.audit.erasure import erase
from decision.cases.reports.event_file import load_events
from decision.cases.reports.event_kinds import EventKinds
from decision.cases.reports.events import EventReport, record_events
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.tables import cells
from decision.tables.table import Table
from decision.times import now, to_datetime

COLUMNS = [
    *(pl.Series([9001], dtype=kind) for kind in (pl.Int16, pl.UInt64, pl.Float32, pl.Float64, pl.Decimal(20, 3))),
    pl.Series([Decimal("9001.0000000000")]),
    pl.Series(["9001.0"], dtype=pl.Categorical),
    *(
        pl.Series([text])
        for text in ("9001", "9001.00", "9001,0", "9,001", "9,001.00", "9.001E+03", "9.001E3", "9001.", "9 001")
    ),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: f"{column.dtype}-{column[0]}")
def test_a_number_is_one_id_in_every_type_and_spelling(column, policy, tmp_path):
    loaded = policy(
        """
        history: {calls: {count: call, per: account}}
        decisions: {d: {options: {call: {action: contact, channel: call}, wait: {action: no_action}}}}
        rules: {once: {when: calls > 0, forbid: [call]}}
        """
    )
    frame = pl.DataFrame({"subject_id": column, "account_id": column})
    frame.write_parquet(tmp_path / "in.parquet")
    with closing(Journal(tmp_path / "j.db")) as journal:
        decider = Decider([loaded], journal)
        load_events(decider, Table(frame.with_columns(kind=pl.lit("call"), time=to_datetime(now()))), EventKinds([]))
        (live,) = decider.decide([Request("test", {}, subject_id="9001", account_id="9001.0")])
        summary = decision.batch(loaded, tmp_path / "in.parquet", tmp_path / "out.csv", store=tmp_path / "j.db")
        assert (live.option, summary.options) == ("wait", {"wait": 1})
        assert erase(journal, "9001.0", "tester").decisions == 2


def test_other_ids_stay_as_they_are():
    texts = ["007", "12e34", "1234E5", "12.5", "10.0.0.1", "123.456.789", "+14155550100", "1.5e+00", "A-1.0", "1,23"]
    assert cells.ids(pl.Series(texts), ".").values.to_list() == texts
    assert cells.ids(pl.Series(["9.001", "9.000,00", "1e+05"]), ",").values.to_list() == ["9001", "9000", "100000"]


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(["1.23457E+15"]),
        pl.Series(["1.23457e+08"]),
        pl.Series(["1e+08"]),
        pl.Series([2.0**53 + 2]),
        pl.Series([123456789], dtype=pl.Float32),
    ],
)
def test_an_id_that_has_lost_digits_is_refused(column):
    read = cells.ids(column.alias("account_id"), ".")
    assert read.values.to_list() == [None]
    assert read.problems[0].startswith("account_id")


def test_event_ids_are_each_callers_own(store):
    with closing(Journal(store)) as journal:
        reports = [
            EventReport("call", "a", event_id="1", caller="dialer"),
            EventReport("cease", "b", event_id="1", caller="crm"),
        ]
        assert record_events(Decider([], journal), reports * 2) == [True, True, False, False]
        assert [(each.kind, each.caller) for each in journal.events_of_subject("b")] == [("cease", "crm")]


@pytest.mark.parametrize("marker", ["N/A", "#N/A", "nan", "NULL", "None"])
def test_a_cease_whose_account_is_marked_missing_counts_for_all(marker, tmp_path):
    row = {"subject_id": "file", "account_id": marker, "kind": "cease", "time": to_datetime(now())}
    with closing(Journal(tmp_path / "j.db")) as journal:
        decider = Decider([], journal)
        load_events(decider, Table(pl.DataFrame([row])), EventKinds([]))
        _, nameless = record_events(decider, [EventReport("cease", "live", marker), EventReport("cease", marker)])
        assert [journal.events_of_subject(each)[0].account_id for each in ("file", "live")] == ["", ""]
        assert "subject_id is required" in str(nameless)

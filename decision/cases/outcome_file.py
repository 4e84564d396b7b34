"""Loads outcomes from a table, by decision id or by subject and date."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from decision.cases.outcomes import OutcomeReport, record_outcomes
from decision.errors import DataError, DecisionError
from decision.garbage import rarely_collected
from decision.pipeline.decider import Decider
from decision.policy.text.includes import read_policy
from decision.tables import cells
from decision.tables.table import Table
from decision.times import DAY

_ROWS_PER_COMMIT = 5000  # few enough that live calls are not held up


@rarely_collected()
def load_outcomes(decider: Decider, table: Table, policy: str | None) -> tuple[int, Mapping[int, str]]:
    """Returns the number of new values, and why each rejected row was not stored. Loading again adds nothing."""
    journal = decider.journal
    versions = [version for name, version in journal.versions() if policy in (None, name)]
    declared = {
        name: each.type
        for version in versions
        for name, each in read_policy(journal.bundle(version)).spec.outcomes.items()
    }
    values = {
        name: cells.read(column, kind, table.decimal_mark).or_raise(table)
        for name, kind in declared.items()
        if (column := table.find(name)) is not None
    }
    if not values:
        raise DataError(
            f"{table.name} has no column for an outcome of {policy or 'any policy'}: {', '.join(declared) or 'none is declared'}"
        )
    dates = next((column for name in ("observed_at", "date") if (column := table.find(name)) is not None), None)
    times = pl.repeat(None, len(table.frame), dtype=pl.Int64, eager=True)
    if dates is not None:
        if not dates.dtype.is_temporal() and cells.numbers(dates, table.decimal_mark).values.count():
            raise DataError(f"'{dates.name}' must hold dates written year first, such as 2026-01-31")
        times = cells.moments(dates, table.decimal_mark).or_raise(table).cast(pl.Int64)
        # A bare date means the end of that day, so that it covers the decisions made during it.
        times = times + (times % DAY == 0).cast(pl.Int64) * (DAY - 1)
    if (given := table.find("decision_id")) is not None:
        ids = cells.words(given).values
    elif policy is None or dates is None:
        raise DataError(
            f"{table.name} needs the column decision_id, or else the columns subject_id and date together with --policy"
        )
    else:
        ids = _latest_decisions(decider, table, policy, times)

    rows = pl.DataFrame(values).to_dicts()
    problems = dict.fromkeys((ids.is_null().arg_true() + 1).to_list(), "it matches no decision made by its date")
    reports: dict[int, OutcomeReport] = {}
    seen: dict[tuple[Any, ...], Any] = {}
    for row, (key, found, time) in enumerate(zip(ids, rows, times, strict=True), 1):
        if key is not None and (known := {name: value for name, value in found.items() if value is not None}):
            if any(seen.setdefault((key, time, name), value) != value for name, value in known.items()):
                raise DataError(
                    f"{table.name}, data row {row}: an earlier row gives another value for that decision and time; add them up in one row"
                )
            reports[row] = OutcomeReport(key, known, time)
    added = 0
    numbers = list(reports)
    for first in range(0, len(numbers), _ROWS_PER_COMMIT):
        some = numbers[first : first + _ROWS_PER_COMMIT]
        for row, result in zip(some, record_outcomes(decider, [reports[row] for row in some]), strict=True):
            if isinstance(result, DecisionError):
                problems[row] = str(result)
            else:
                added += result
    return added, dict(sorted(problems.items()))


def _latest_decisions(decider: Decider, table: Table, policy: str, times: pl.Series) -> pl.Series:
    """Each row goes to one decision only, the last before it, so a payment is never counted twice."""
    keys = ["subject_id", *(["account_id"] if table.find("account_id") is not None else [])]
    wanted = (
        pl.DataFrame({name: cells.ids(table.column(name), table.decimal_mark).or_raise(table) for name in keys})
        .with_columns(time=times)
        .with_row_index("row")
    )
    subjects = set(wanted["subject_id"])
    schema = {"subject_id": pl.String, "account_id": pl.String, "time": pl.Int64, "id": pl.String}
    made = pl.DataFrame(
        [row for row in decider.journal.subjects_of(policy) if row[0] in subjects], schema, orient="row"
    )
    made = made.with_columns(cells.ids(made["account_id"], ".").values)
    made, wanted = (each.with_columns(pl.col(keys).fill_null("")) for each in (made, wanted))
    matched = (
        wanted.drop_nulls("time")
        .sort("time")
        .join_asof(made.sort("time", "id"), on="time", by=keys, check_sortedness=False)
    )
    return wanted.select("row").join(matched, on="row", how="left", maintain_order="left")["id"]

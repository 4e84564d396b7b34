"""Loads outcomes from a table, by decision id, by request id, or by subject and date."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import polars as pl

from decision.cases.reports.outcome_matching import match_by_subject
from decision.cases.reports.outcomes import OutcomeReport
from decision.cases.reports.past_outcomes import record_by_any_id
from decision.errors import DataError, DecisionError, NotFoundError, shown, suggest
from decision.garbage import rarely_collected
from decision.pipeline.decider import Decider
from decision.policy.text.includes import read_policy
from decision.policy.text.schema import OutcomeSpec, PolicySpec
from decision.tables import cells
from decision.tables.table import Table
from decision.times import DAY

_ROWS_PER_COMMIT = 2000  # few enough that live calls are not held up


@rarely_collected()
def load_outcomes(
    decider: Decider, table: Table, policy: str | None, unserved: PolicySpec | None = None
) -> tuple[int, Mapping[int, str]]:
    """Returns the number of new values, and why each rejected row was not stored. Loading again adds nothing.

    `unserved` is a policy that the journal may not have seen yet, whose past requests have been loaded.
    """
    journal = decider.journal
    specs = [
        read_policy(journal.bundle(version)).spec for name, version in journal.versions() if policy in (None, name)
    ]
    by_policy: dict[str, dict[str, OutcomeSpec]] = {}
    for spec in (*specs, *filter(None, [unserved])):
        by_policy.setdefault(spec.policy, {}).update(spec.outcomes)
    if policy and not by_policy:
        raise NotFoundError(f"the journal has no policy {shown(policy)}{suggest(policy, dict(journal.versions()))}")
    declared = {name: each for outcomes in by_policy.values() for name, each in outcomes.items()}
    values = {
        name: cells.read(column, spec.type, table.decimal_mark).or_raise(table)
        for name, spec in declared.items()
        if (column := table.find(name)) is not None
    }
    if not values:
        raise DataError(
            f"{table.name} has no column for an outcome of {policy or 'any policy'}: {', '.join(declared) or 'none is declared'}"
        )
    dates = _dates(table, values)
    times = pl.repeat(None, len(table.frame), dtype=pl.Int64, eager=True)
    if dates is not None:
        if not dates.dtype.is_temporal() and cells.numbers(dates, table.decimal_mark).values.count():
            raise DataError(f"'{dates.name}' must hold dates written year first, such as 2026-01-31")
        times = cells.moments(dates, table.decimal_mark).or_raise(table).cast(pl.Int64)
        # A bare date means the end of that day, so that it covers the decisions made during it.
        times = times + (times % DAY == 0).cast(pl.Int64) * (DAY - 1)
    rows = pl.DataFrame(values).to_dicts()
    ids: Sequence[str | DecisionError]
    is_by_request = False
    if (given := table.find("decision_id")) is not None:
        ids = [each or DataError("decision_id is missing") for each in cells.words(given).values]
    elif (given := table.find("request_id")) is not None:
        ids = [
            each or DataError("request_id is missing") for each in cells.ids(given, table.decimal_mark).or_raise(table)
        ]
        is_by_request = True
    elif policy is None or dates is None:
        raise DataError(
            f"{table.name} needs the column decision_id or request_id, "
            "or else the columns subject_id and date together with --policy"
        )
    else:
        reported = [[declared[name] for name, value in row.items() if value is not None] for row in rows]
        ids = match_by_subject(journal, table, policy, times, reported)

    problems: dict[int, str] = {}
    reports: dict[int, OutcomeReport] = {}
    seen: dict[tuple[Any, ...], Any] = {}
    for row, (key, given_values, time) in enumerate(zip(ids, rows, times, strict=True), 1):
        if isinstance(key, DecisionError):
            problems[row] = str(key)
        elif known := {name: value for name, value in given_values.items() if value is not None}:
            if any(seen.setdefault((key, time, name), value) != value for name, value in known.items()):
                raise DataError(
                    f"{table.name}, data row {row}: an earlier row gives another value for that decision and time; add them up in one row"
                )
            about = ("", key) if is_by_request else (key, "")
            reports[row] = OutcomeReport(about[0], known, time, request_id=about[1], policy=policy or "")
    added = 0
    numbers = list(reports)
    for first in range(0, len(numbers), _ROWS_PER_COMMIT):
        some = numbers[first : first + _ROWS_PER_COMMIT]
        receipts = record_by_any_id(decider, [reports[row] for row in some], by_policy)
        for row, (_, result) in zip(some, receipts, strict=True):
            if isinstance(result, DecisionError):
                problems[row] = str(result)
            else:
                added += result
    return added, dict(sorted(problems.items()))


def _dates(table: Table, outcomes: Collection[str]) -> pl.Series | None:
    """The column that says when the outcomes became known. It may be named after the outcome, as for `features`."""
    own = [column for name in outcomes if (column := table.find(f"{name}_at")) is not None]
    shared = [column for name in ("observed_at", "date") if (column := table.find(name)) is not None]
    if own and not shared and len(outcomes) > 1:
        raise DataError(f"'{own[0].name}' dates only one of the outcomes in {table.name}: load each from its own file")
    return next(iter([*shared, *own]), None)

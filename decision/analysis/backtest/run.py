"""Puts a backtest together, from the journal or from a scored file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from decision.analysis.backtest import score_checks as score_tests
from decision.analysis.backtest import stability
from decision.analysis.backtest.policy_checks import policy_section
from decision.analysis.backtest.verdict import concluded
from decision.analysis.book import Book
from decision.analysis.fairness import fairness_section, grouped
from decision.analysis.findings import Findings, Section
from decision.errors import DataError
from decision.models.model import Model
from decision.tables import cells
from decision.tables.table import Table
from decision.times import DAY, to_datetime
from decision.training.columns import event_column
from decision.training.prepare import number_column

Period = Literal["month", "quarter", "year"]
_PERIOD_FORMATS = {"month": "%Y-%m", "quarter": "%Y-Q%q", "year": "%Y"}


def _period(times: pl.Series, period: Period) -> pl.Series:
    days = times.cast(pl.Int64) // DAY
    distinct = days.unique()
    return days.replace_strict(
        distinct, distinct.cast(pl.Date).dt.strftime(_PERIOD_FORMATS[period]).cast(pl.Categorical)
    )


def backtest(book: Book, period: Period = "quarter", segments: Sequence[str] = ()) -> Findings:
    notes = [f"As of {to_datetime(book.now):%Y-%m-%d}. {book.spec.description}".strip()]
    if book.cases.is_empty():
        return Findings(f"Backtest of {book.spec.policy}", [*notes, "No decisions have been logged."], "grey", [], [])
    groups = {f"by:{name}": grouped(book.cases[f"value:{name}"], name) for name in segments}
    book = replace(book, cases=book.cases.with_columns(**{"by:period": _period(book.cases["as_of"], period)}, **groups))
    sections = [
        each
        for name, outcome in book.outcomes.items()
        if outcome.tests
        for each in _score_sections(book, name, ["by:period", *groups])
    ]
    return concluded(
        f"Backtest of {book.spec.policy}",
        notes,
        [*sections, policy_section(book), *filter(None, [fairness_section(book)])],
    )


def judged_cases(
    book: Book, outcome: str, versions: list[str], keep: Sequence[str] = ()
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The cases that may be held against the score that predicts this outcome, and counts of the rest by cause."""
    score = pl.col(f"value:{book.outcomes[outcome].tests}").cast(pl.Float64)
    causes = book.exclusions(outcome) | {"not scored": score.is_null()}
    cause = pl.coalesce(pl.when(test).then(pl.lit(index, pl.Int8)) for index, test in enumerate(causes.values()))
    cases = book.cases.lazy().filter(pl.col("version").is_in(versions))
    left_out = dict(cases.group_by(cause.alias("cause")).len().collect(engine="streaming").rows())
    reward = {"reward": f"outcome:{book.reward}"} if book.reward else {}
    rows = (
        cases.filter(cause.is_null())
        .select("weight", *keep, actual=f"outcome:{outcome}", score=score, **reward)
        .collect()
    )
    return rows, {"judged": len(rows)} | {
        name: left_out[index] for index, name in enumerate(causes) if index in left_out
    }


def _score_sections(book: Book, outcome: str, groupings: list[str]) -> Iterator[Section]:
    spec = book.outcomes[outcome]
    name = str(spec.tests)
    models = book.models(str(spec.tests))
    for digest, (versions, model) in reversed(models.items()) if f"value:{name}" in book.cases.columns else ():
        cases = book.cases.lazy().filter(pl.col("version").is_in(versions))
        scored = (
            cases.select(
                "id", "account", "as_of", "by:period", "weight", score=pl.col(f"value:{name}").cast(pl.Float64)
            )
            .drop_nulls()
            .collect()
        )
        if scored.is_empty():
            continue
        section = Section(f"{name} against {outcome}" + (f", model {digest}" if len(models) > 1 else ""))
        section.notes += ["This model was fitted to simulated data."] * bool(model and model.card.simulated)
        rows, section.counts = judged_cases(book, outcome, versions, groupings)
        score_tests.judge(section, rows, spec.type == "boolean", model, groupings)
        del rows
        scored = scored.drop("weight").filter(stability.representative(scored["weight"]))
        inputs = book.ledger.sample.select("id", pl.selectors.starts_with("input:"))
        sample = inputs.join(
            scored.select("id", pl.col("score").alias(":score"), pl.col("by:period").cast(pl.String).alias(":period")),
            on="id",
        )
        rebound = {
            each
            for version in versions
            if name in book.specs[version].models
            for each in book.specs[version].models[name].with_
        }
        sample = sample.drop("id", *(f"input:{each}" for each in rebound), strict=False).rename(
            lambda column: column.removeprefix("input:")
        )
        # A score that depends on the option is not spread as in training, where options were chosen otherwise.
        stability.judge(section, scored, Table(sample), model, as_trained=name not in book.ledger.by_option)
        if spec.type == "boolean" and spec.after_days >= 60:
            event_at = pl.when(pl.col(f"outcome:{outcome}") == 1).then(f"observed:{outcome}")
            booked = cases.filter(~book.exclusions(outcome)["blocked"]).select(
                "by:period", "as_of", "weight", event_at=event_at
            )
            stability.vintages(section, booked.collect(), book.now, spec.after_days)
        yield section


def backtest_file(
    table: Table,
    score: str,
    outcome: str,
    now: int,
    *,
    positive: str | None = None,
    model: Model | None = None,
    time: str | None = None,
    after_days: float = 0,
    weight: str | None = None,
    period: Period = "quarter",
    segments: Sequence[str] = (),
) -> Findings:
    """The file knows nothing of actions, so it should hold only accounts whose outcome could be seen."""
    binary = (
        positive is not None
        or table.column(outcome).drop_nulls().n_unique() <= 2
        or bool(cells.numbers(table.column(outcome), table.decimal_mark).problems)
    )
    actual = event_column(table, outcome, positive).to_numpy() if binary else number_column(table, outcome)
    scores = number_column(table, score)
    weights = number_column(table, weight) if weight else np.ones(len(actual))
    if binary and ((scores < 0) | (scores > 1)).any():
        raise DataError(f"'{score}' must be a probability in 0..1 to be tested against the event '{outcome}'")
    if not (weights > 0).all() or (after_days and not time):
        raise DataError("--after-days needs --time" if (weights > 0).all() else "every weight must be above 0")
    rows = pl.DataFrame({"actual": actual, "score": scores, "weight": weights}, nan_to_null=True).with_columns(
        mature=True
    )
    for name in segments:
        numbers = cells.numbers(table.column(name), table.decimal_mark)
        rows = rows.with_columns(
            grouped(table.column(name) if numbers.problems else numbers.values, name).alias(f"by:{name}")
        )
    if time:
        moments = cells.moments(table.column(time), table.decimal_mark).or_raise(table)
        is_date = bool(cells.numbers(table.column(time).cast(pl.String), table.decimal_mark).problems)
        if moments.has_nulls() or (after_days and not is_date):
            raise DataError(f"'{time}' must hold a {'date' if after_days else 'time'} in every row")
        periods = _period(moments, period) if is_date else moments.cast(pl.String).str.strip_suffix(".0")
        rows = rows.with_columns(periods.alias("by:period"), mature=moments + after_days * DAY <= now)
    section = Section(f"{score} against {outcome}")
    has_score = rows["score"].is_not_null() & stability.representative(rows["weight"])
    judged = rows.filter("mature").drop_nulls(["actual", "score"])
    immature = int((~rows["mature"]).sum())
    section.counts = {
        "judged": len(judged),
        "not yet mature": immature,
        "not reported or not scored": len(rows) - len(judged) - immature,
    }
    score_tests.judge(section, judged, binary, model, [name for name in rows.columns if name.startswith("by:")])
    if has_score.any():
        extra = [rows["score"].alias(":score"), *([rows["by:period"].cast(pl.String).alias(":period")] if time else [])]
        sample = (table.frame.with_columns(extra) if model else pl.DataFrame(extra)).filter(has_score)
        stability.judge(section, rows.filter(has_score), replace(table, frame=sample), model)
    return concluded(f"Backtest of {table.name}", [], [section])

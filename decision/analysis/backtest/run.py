"""Puts a backtest together, from the journal or from a scored file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from decision.analysis.backtest import score_checks, stability
from decision.analysis.backtest.conclusion import conclude
from decision.analysis.backtest.policy_checks import policy_section
from decision.analysis.fairness import fairness_section, grouped
from decision.analysis.portfolio import Portfolio
from decision.analysis.results import AnalysisResult, ReportSection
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


def backtest(portfolio: Portfolio, period: Period = "quarter", segments: Sequence[str] = ()) -> AnalysisResult:
    notes = [f"Outcomes are as of {to_datetime(portfolio.now):%Y-%m-%d}. {portfolio.spec.description}".strip()]
    if portfolio.cases.is_empty():
        return AnalysisResult(
            f"Backtest of {portfolio.spec.policy}", [*notes, "No decisions have been logged."], "grey", [], []
        )
    groups = {f"by:{name}": grouped(portfolio.cases[f"value:{name}"], name) for name in segments}
    portfolio = replace(
        portfolio,
        cases=portfolio.cases.with_columns(**{"by:period": _period(portfolio.cases["as_of"], period)}, **groups),
    )
    sections = [
        each
        for name, outcome in portfolio.outcomes.items()
        if outcome.tests
        for each in _score_sections(portfolio, name, ["by:period", *groups])
    ]
    return conclude(
        f"Backtest of {portfolio.spec.policy}",
        notes,
        [*sections, policy_section(portfolio), *filter(None, [fairness_section(portfolio)])],
    )


def judged_cases(
    portfolio: Portfolio, outcome: str, versions: list[str], keep: Sequence[str] = ()
) -> tuple[pl.DataFrame, dict[str, int]]:
    """Returns the cases on which this outcome's score can be tested, and counts of the rest by cause."""
    score = pl.col(f"value:{portfolio.outcomes[outcome].tests}").cast(pl.Float64)
    causes = portfolio.exclusions(outcome) | {"not scored": score.is_null()}
    cause = pl.coalesce(pl.when(test).then(pl.lit(index, pl.Int8)) for index, test in enumerate(causes.values()))
    cases = portfolio.cases.lazy().filter(pl.col("version").is_in(versions))
    left_out = dict(cases.group_by(cause.alias("cause")).len().collect(engine="streaming").rows())
    reward = {"reward": f"outcome:{portfolio.reward}"} if portfolio.reward else {}
    rows = (
        cases.filter(cause.is_null())
        .select("weight", *keep, actual=f"outcome:{outcome}", score=score, **reward)
        .collect()
    )
    return rows, {"judged": len(rows)} | {
        name: left_out[index] for index, name in enumerate(causes) if index in left_out
    }


def _score_sections(portfolio: Portfolio, outcome: str, groupings: list[str]) -> Iterator[ReportSection]:
    spec = portfolio.outcomes[outcome]
    name = str(spec.tests)
    models = portfolio.models(str(spec.tests))
    for digest, (versions, model) in reversed(models.items()) if f"value:{name}" in portfolio.cases.columns else ():
        cases = portfolio.cases.lazy().filter(pl.col("version").is_in(versions))
        scored = (
            cases.select(
                "id", "account", "as_of", "by:period", "weight", score=pl.col(f"value:{name}").cast(pl.Float64)
            )
            .drop_nulls()
            .collect()
        )
        if scored.is_empty():
            continue
        section = ReportSection(f"{name} against {outcome}" + (f", model {digest}" if len(models) > 1 else ""))
        if model and model.card.simulated:
            section.notes.append("This model was fitted to simulated data.")
        rows, section.counts = judged_cases(portfolio, outcome, versions, groupings)
        score_checks.add_checks(section, rows, spec.type == "boolean", model, groupings)
        del rows
        scored = scored.drop("weight").filter(stability.representative(scored["weight"]))
        inputs = portfolio.logged.sample.select("id", pl.selectors.starts_with("input:"))
        sample = inputs.join(
            scored.select("id", pl.col("score").alias(":score"), pl.col("by:period").cast(pl.String).alias(":period")),
            on="id",
        )
        rebound = {
            each
            for version in versions
            if name in portfolio.specs[version].models
            for each in portfolio.specs[version].models[name].with_
        }
        sample = sample.drop("id", *(f"input:{each}" for each in rebound), strict=False).rename(
            lambda column: column.removeprefix("input:")
        )
        # A score that depends on the option had another distribution in training, where options were chosen differently.
        stability.add_checks(section, scored, Table(sample), model, as_trained=name not in portfolio.logged.by_option)
        if spec.type == "boolean" and spec.after_days >= 60:
            event_at = pl.when(pl.col(f"outcome:{outcome}") == 1).then(f"observed:{outcome}")
            booked = cases.filter(~portfolio.exclusions(outcome)["blocked"]).select(
                "by:period", "as_of", "weight", event_at=event_at
            )
            stability.vintages(section, booked.collect(), portfolio.now, spec.after_days)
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
) -> AnalysisResult:
    """Backtests a scored file. It records no actions, so it should hold only accounts whose outcome was observable."""
    binary = (
        positive is not None
        or table.column(outcome).drop_nulls().n_unique() <= 2
        or bool(cells.numbers(table.column(outcome), table.decimal_mark).problems)
    )
    actual = event_column(table, outcome, positive).to_numpy() if binary else number_column(table, outcome)
    scores = number_column(table, score)
    weights = number_column(table, weight) if weight else np.ones(len(actual))
    if binary and ((scores < 0) | (scores > 1)).any():
        raise DataError(f"'{score}' must be a probability between 0 and 1 to be tested against the event '{outcome}'")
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
    section = ReportSection(f"{score} against {outcome}")
    has_score = rows["score"].is_not_null() & stability.representative(rows["weight"])
    judged = rows.filter("mature").drop_nulls(["actual", "score"])
    immature = int((~rows["mature"]).sum())
    section.counts = {
        "judged": len(judged),
        "not yet mature": immature,
        "not reported or not scored": len(rows) - len(judged) - immature,
    }
    score_checks.add_checks(section, judged, binary, model, [name for name in rows.columns if name.startswith("by:")])
    if has_score.any():
        extra = [rows["score"].alias(":score"), *([rows["by:period"].cast(pl.String).alias(":period")] if time else [])]
        sample = (table.frame.with_columns(extra) if model else pl.DataFrame(extra)).filter(has_score)
        stability.add_checks(section, rows.filter(has_score), replace(table, frame=sample), model)
    return conclude(f"Backtest of {table.name}", [], [section])

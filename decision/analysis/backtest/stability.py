"""What can be seen before outcomes mature: whether scores and inputs have moved, and how young cohorts are doing."""

from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from decision.analysis.backtest.score_checks import LEAST_EVENTS, MATERIAL, deciles, grade_edges
from decision.analysis.results import Chart, Check, Light, ReportSection, ReportTable, by_p_value
from decision.circuit.kernel import Reals
from decision.models.features import Distribution, Feature
from decision.models.model import Model
from decision.stats import calibration, validation
from decision.tables.table import Table
from decision.times import DAY
from decision.training.scoring import feature_matrix

_LEAST_ROWS = 100
_MONTH = 30 * DAY


def _counts(values: Reals, edges: Any, levels: int = 0) -> Reals:
    """Returns a count for each bin, and then one for missing values."""
    known = values[~np.isnan(values)]
    slots = known.astype(np.int64) if levels else np.searchsorted(edges, known)
    return np.append(np.bincount(slots, minlength=(levels or len(edges)) + 1), len(values) - len(known)).astype(float)


def _index(name: str, expected: Reals, observed: Reals, leads: bool = True) -> Check:
    if min(expected.sum(), observed.sum()) < _LEAST_ROWS:
        return Check("data", name, "grey")
    index = validation.stability_index(expected, observed)
    light: Light = "green" if index < 0.1 else "yellow" if index < 0.25 else "red"
    # Few rows, or many bins, give a large index by chance.
    p = stats.chi2.sf(
        index / (1 / expected.sum() + 1 / observed.sum()), max(int(np.count_nonzero(expected + observed)) - 1, 1)
    )
    return Check("data", name, light, index, float(p), leads)


def _against_training(
    name: str, values: Reals, seen: Distribution, levels: int, rows: int, leads: bool = True
) -> Check:
    return _index(
        f"Stability of {name} since training", np.array(seen.shares) * rows, _counts(values, seen.edges, levels), leads
    )


def representative(weights: pl.Series) -> pl.Series:
    """Chooses rows whose unweighted distribution matches the weighted distribution of all rows."""
    mass = weights.to_numpy()
    return pl.Series(np.random.default_rng(0).random(len(mass)) * mass.max(initial=0) <= mass)


def add_checks(
    section: ReportSection, cases: pl.DataFrame, sample: Table, model: Model | None, as_trained: bool = True
) -> None:
    """`cases` has every case's `score`. `sample` has the inputs of some, with their `:score` and `:period`."""
    scores = cases["score"].to_numpy()
    trained_on = (model.card.rows if model else 0) or 10_000
    if model and model.reference:
        section.checks.append(_against_training("the score", scores, model.reference, 0, trained_on, as_trained))
    if "by:period" in cases.columns:
        _score_by_period(section, cases, model)
    features = [each for each in model.features if sample.find(each.name) is not None] if model else _features(sample)
    if features and len(sample.frame):
        _inputs(section, features, sample, scores, trained_on)
    if not any(check.area == "data" for check in section.checks):
        section.checks.append(Check("data", "Nothing to compare with", "grey"))
    if model and len(model.grades) > 1:
        now = _counts(scores, grade_edges(scores, model)[0])[:-1]
        _, index, p = validation.herfindahl(
            now, validation.herfindahl(np.array([each.share for each in model.grades]))[0]
        )
        section.checks.append(
            Check(
                "data",
                "Herfindahl index of the grades",
                "grey" if p is None or len(scores) < _LEAST_ROWS else by_p_value(p),
                index,
                p,
            )
        )
    if "account" in cases.columns:
        _migration(section, cases, model)


def _features(sample: Table) -> list[Feature]:
    """Without a model file, every input that the policy has."""
    columns = [column for column in sample.frame if not column.name.startswith(":")]
    return [
        Feature(each.name, "number")
        if each.dtype.is_numeric() or each.dtype == pl.Boolean
        else Feature(each.name, "category", each.drop_nulls().cast(pl.String).value_counts(sort=True)[:30, 0].to_list())
        for each in columns
        if each.count()
    ]


def _score_by_period(section: ReportSection, cases: pl.DataFrame, model: Model | None) -> None:
    parts = sorted(
        (key[0], part["score"].to_numpy())
        for key, part in cases.select("by:period", "score").partition_by("by:period", as_dict=True).items()
    )
    edges = calibration.quantile_edges(parts[0][1], 10)
    rows = []
    for (_, before), (period, scores) in pairwise([("", np.empty(0)), *parts]):
        check = _index(
            f"Stability of the score in {period}, against the period before",
            _counts(before, edges),
            _counts(scores, edges),
        )
        trained = (
            _against_training("", scores, model.reference, 0, model.card.rows or 10_000).value
            if model and model.reference
            else None
        )
        rows.append(
            {
                "period": period,
                "light": check.light,
                "cases": len(scores),
                "mean score": float(scores.mean()),
                "against the period before": check.value,
                "against training": trained,
            }
        )
        if len(parts) > 1 and period == parts[-1][0]:
            section.checks.append(check)
    section.tables.append(
        ReportTable(
            "Stability index of the score",
            rows,
            "A population stability index (PSI) is green below 0.10, and red from 0.25.",
        )
    )
    lines: dict[str, Any] = {
        key: ([row["period"] for row in rows], [np.nan if row[key] is None else row[key] for row in rows])
        for key in ("against training", "against the period before")
        if any(row[key] is not None for row in rows)
    }
    if len(rows) > 1:
        section.charts.append(Chart("Stability of the score", "", "Stability index (PSI)", lines, "points"))


def _inputs(section: ReportSection, features: list[Feature], sample: Table, scores: Reals, trained_on: int) -> None:
    matrix = feature_matrix(features, sample)
    frame = sample.frame
    rows = []
    means = {}
    period = frame[":period"].rank("dense").to_numpy() if ":period" in frame.columns else np.ones(len(frame))
    decile = deciles(frame[":score"].to_numpy(), scores)
    for feature, values in zip(features, matrix.T, strict=True):
        levels = len(feature.levels)
        seen = feature.reference
        known = values[~np.isnan(values)]
        edges = seen.edges if seen else calibration.quantile_edges(known, 10)
        before, latest = (_counts(values[period == period.max() - back], edges, levels) for back in (1, 0))
        checks = {
            "against the period before": _index(f"Stability of {feature.name} in the latest period", before, latest)
        }
        if seen:
            checks["against training"] = _against_training(feature.name, values, seen, levels, trained_on)
        section.checks += [check for check in checks.values() if check.light != "grey"]
        row: dict[str, Any] = {
            "input": feature.name,
            "light": checks.get("against training", checks["against the period before"]).light,
        }
        row |= {key: check.value for key, check in checks.items()}
        if not levels and len(known) > 1:
            row["mean"] = float(known.mean())
            present = ~np.isnan(values)
            means[feature.name] = (
                np.bincount(decile[present], known, decile.max() + 1)
                / np.maximum(np.bincount(decile[present], minlength=decile.max() + 1), 1),
                known.std(),
            )
            if seen and seen.deviation:
                p = float(
                    stats.ttest_ind_from_stats(
                        row["mean"], known.std(ddof=1), len(known), seen.mean, seen.deviation, trained_on, False
                    ).pvalue
                )
                row |= {
                    "in training": seen.mean,
                    "t-test p": p,
                    "t-test": by_p_value(p, 0.1) if len(known) >= _LEAST_ROWS else "grey",
                }
        rows.append(row)
    section.tables.append(ReportTable("Stability of the inputs", rows))
    key_inputs = sorted(means, key=lambda name: -np.ptp(means[name][0]) / (means[name][1] or 1))[:8]
    table = [
        {"decile": str(index + 1), **{f"mean {name}": float(means[name][0][index]) for name in key_inputs}}
        for index in np.unique(decile)
    ]
    if key_inputs:
        note = "Decile 1 has the highest scores. Cases count here whether or not their outcome is known."
        section.tables.append(ReportTable("Key inputs by decile", table, note))


def _migration(section: ReportSection, cases: pl.DataFrame, model: Model | None) -> None:
    ordered = cases.select("account", "as_of", "score").sort("account", "as_of")
    again = (ordered["account"] == ordered["account"].shift(-1)).fill_null(False).arg_true().to_numpy()
    edges, names = grade_edges(scores := ordered["score"].to_numpy(), model)
    if len(again) >= _LEAST_ROWS and len(names) > 1:
        before, after = (np.searchsorted(edges, scores[again + step]) for step in (0, 1))
        moves = np.bincount(before * len(names) + after, minlength=len(names) ** 2).reshape(len(names), -1)
        down, up = validation.bandwidths(moves.astype(float))
        rows = [
            {"from grade": name, **dict(zip((f"to {each}" for each in names), counts, strict=True))}
            for name, counts in zip(names, moves.tolist(), strict=True)
        ]
        section.tables.append(
            ReportTable(
                "Grade migration",
                rows,
                "This counts the moves from each decision on an account to its next one. "
                f"The matrix weighted bandwidth is {down:.3f} for downgrades and {up:.3f} for upgrades.",
            )
        )


def vintages(section: ReportSection, cases: pl.DataFrame, now: int, after_days: float) -> None:
    """`cases` has `by:period`, `as_of`, `weight`, and `event_at`, which is null where there has been none."""
    ages = np.unique(np.linspace(0, max(round(after_days / 30), 1), 13).round().astype(int))[1:]
    rows = []
    lines = {}
    cohorts = []
    for (period,), part in sorted(cases.partition_by("by:period", as_dict=True).items()):
        start = part["as_of"].to_numpy()
        weights = part["weight"].to_numpy()
        event_age = np.nan_to_num(part["event_at"].cast(pl.Float64).to_numpy() - start, nan=np.inf)
        # A cohort is shown at an age only once all of it has reached that age.
        rates = {
            int(age): float(np.average(event_age <= age * _MONTH, weights=weights))
            for age in ages
            if start.max() + age * _MONTH <= now
        }
        if rates:
            rows.append(
                {"cohort": period, "cases": len(part), **{f"{age} months": rate for age, rate in rates.items()}}
            )
            lines[period] = list(rates), list(rates.values())
            cohorts.append((period, len(part), rates))
    for index, (period, size, rates) in enumerate(cohorts):
        age = max(rates)
        if older := [(count, each[age]) for _, count, each in cohorts[:index]] if age < ages[-1] else []:
            count = sum(each[0] for each in older)
            usual = sum(each * rate for each, rate in older) / count
            pooled = (usual * count + rates[age] * size) / (count + size)
            if pooled * (count + size) >= LEAST_EVENTS and pooled < 1:
                p = float(stats.norm.sf((rates[age] - usual) / (pooled * (1 - pooled) * (1 / count + 1 / size)) ** 0.5))
                name = f"Cohort {period} at {age} months, against earlier ones"
                section.checks.append(
                    Check(
                        "early warning", name, by_p_value(p), rates[age] - usual, p, rates[age] > (1 + MATERIAL) * usual
                    )
                )
    if rows:
        section.tables.append(
            ReportTable(
                "Vintages",
                rows,
                "This is each cohort's cumulative event rate, by the months from the decision to the event.",
            )
        )
        section.charts.append(
            Chart("Vintages", "Months since the decision", "Share with the event", dict(list(lines.items())[-8:]))
        )

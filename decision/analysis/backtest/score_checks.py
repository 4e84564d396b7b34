"""Tests the discrimination and the calibration of one score."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from decision.analysis.results import Chart, Check, Light, ReportSection, ReportTable, by_p_value
from decision.circuit.kernel import Reals
from decision.models.model import Model
from decision.stats import calibration, ranking, validation
from decision.stats.estimate import Z_95, Estimate, effective_size, mean

LEAST_EVENTS = 20  # of each class. With fewer, a test is grey
LEAST_ROWS = 30
MATERIAL = 0.1  # a calibration error below this share of the prediction needs no action, however significant it is
_CORRELATION = 0.04  # Basel's for revolving retail, its lowest fixed one
_RESAMPLES = 200
_RESAMPLE_ROWS = 20_000
_MOST_GROUPS = 40


def columns(rows: pl.DataFrame) -> tuple[Reals, Reals, Reals]:
    return rows["actual"].to_numpy(), rows["score"].to_numpy(), rows["weight"].to_numpy()


def is_enough(rows: pl.DataFrame, binary: bool) -> bool:
    """Whether there are enough rows to test. Predicted events count too, since their absence is evidence."""
    if not binary:
        return len(rows) >= LEAST_ROWS
    events = max(float(rows["actual"].sum()), float(rows["score"].sum()))
    return min(events, len(rows) - min(float(rows["actual"].sum()), float(rows["score"].sum()))) >= LEAST_EVENTS


def add_checks(
    section: ReportSection, rows: pl.DataFrame, binary: bool, model: Model | None, groupings: Sequence[str]
) -> None:
    """`rows` has `actual`, `score`, `weight` and the groupings."""
    if not is_enough(rows, binary):
        section.checks += [Check(area, "Too little data", "grey") for area in ("calibration", "ranking")]
    if rows.is_empty():
        return
    actual, scores, weights = columns(rows)
    section.metrics |= {"predicted": float(np.average(scores, weights=weights)), "actual": _level(rows, binary)}
    if is_enough(rows, binary):
        section.checks.append(_level_check("Overall level", rows, binary))
        if binary:
            _ranking(section, actual, scores, weights, model)
            _calibration(section, rows, model)
        else:
            _accuracy(section, actual, scores, weights)
    _gains(section, rows, binary)
    for grouping in groupings:
        section.tables.append(
            ReportTable(f"By {grouping.removeprefix('by:')}", list(_breakdown(section, rows, binary, grouping)))
        )
    if binary and "by:period" in groupings and is_enough(rows, binary):
        periods = [
            part
            for part in rows.select("by:period", "actual", "score", "weight").partition_by("by:period")
            if len(part) >= LEAST_ROWS
        ]
        gaps = np.array([np.average(a - s, weights=w) for a, s, w in map(columns, periods)])
        t, p = validation.mean_above_zero(gaps) if len(gaps) >= 3 else (None, None)
        section.checks.append(
            Check("calibration", "Normal test over periods", "grey" if p is None else by_p_value(p), t, p)
        )


def _level(rows: pl.DataFrame, binary: bool) -> Estimate:
    actual, _, weights = columns(rows)
    return calibration.rate(actual, weights) if binary else mean(actual, weights)


def _counts(rows: pl.DataFrame) -> tuple[float, float, float]:
    """Returns the events, the rows and the mean score. Weighted rows count as their effective sample size."""
    actual, scores, weights = columns(rows)
    size = effective_size(weights)
    return (
        size * float(np.average(actual, weights=weights)),
        size,
        float(np.average(scores, weights=weights).clip(1e-9, 1 - 1e-9)),
    )


def _level_check(name: str, rows: pl.DataFrame, binary: bool) -> Check:
    """The test is two-sided, because a score that is too high turns away good business."""
    actual, scores, weights = columns(rows)
    gap = mean(actual - scores, weights)
    predicted = float(np.average(scores, weights=weights))
    if binary:
        events, size, pd = _counts(rows)
        p = min(1.0, 2 * validation.binomial(events, size, pd), 2 * validation.binomial(size - events, size, 1 - pd))
    else:
        p = float(2 * stats.norm.sf(abs(gap.value) / max(((gap.high or 0) - gap.value) / Z_95, 1e-12)))
    scale = min(predicted, 1 - predicted) if binary else abs(predicted)
    return Check("calibration", name, by_p_value(p), gap.value, p, counts=abs(gap.value) > MATERIAL * scale)


def _fall(
    name: str, initial: float, now: Estimate, floor: float, limits: tuple[float, float], counts: bool = False
) -> Check:
    fall = (initial - now.value) / max(initial - floor, 1e-9)
    light: Light = "green" if fall < limits[0] else "yellow" if fall <= limits[1] else "red"
    error = max((now.high or 0) - now.value, now.value - (now.low or 0)) / Z_95
    return Check("ranking", name, light, fall, validation.auc_fall(initial, now.value, error**2), counts)


def _ranking(section: ReportSection, actual: Reals, scores: Reals, weights: Reals, model: Model | None) -> None:
    section.metrics["Brier score"] = float(np.average((actual - scores) ** 2, weights=weights))
    if min(actual.sum(), len(actual) - actual.sum()) < LEAST_EVENTS:
        section.checks.append(Check("ranking", "Too few events", "grey"))
        return
    auc = ranking.auc(actual, scores, weights)
    expected_auc = ranking.auc_if_right(scores, weights)
    section.metrics |= {"AUC": auc, "AUC if the scores were right": expected_auc, "accuracy ratio": 2 * auc.value - 1}
    section.metrics["KS"] = ranking.kolmogorov_smirnov(actual, scores, weights)
    # A cutoff narrows the range of scores, which lowers the AUC of even a perfect model. So the main test does not
    # compare with training.
    section.checks.append(
        _fall("Fall in accuracy ratio, against what the scores promise", expected_auc, auc, 0.5, (0.05, 0.1), True)
    )
    if model and (trained := model.card.metrics.get("AUC")):
        section.checks.append(_fall("Fall in accuracy ratio since training", trained.value, auc, 0.5, (0.05, 0.1)))
        section.checks.append(_fall("Fall in AUC since training (p: ECB test)", trained.value, auc, 0, (0.025, 0.05)))
    if auc.value > 0.95:
        section.notes.append("An AUC above 0.95 suggests leakage: an input may already reveal the outcome.")
    edges = calibration.quantile_edges(scores[:: 1 + len(scores) // 200_000], 100)
    band = np.searchsorted(edges, scores)
    everyone, bad, good = (
        [0, *(np.bincount(band, mass)[::-1].cumsum() / mass.sum()).tolist()]
        for mass in (weights, weights * actual, weights * (1 - actual))
    )
    section.charts.append(Chart("ROC", "False positive rate", "True positive rate", {"": (good, bad)}, diagonal=True))
    section.charts.append(
        Chart("Gains (CAP)", "Share of accounts", "Share of events", {"": (everyone, bad)}, diagonal=True)
    )


def grade_edges(scores: Reals, model: Model | None) -> tuple[Reals, list[str]]:
    """The model's rating grades, or else bands with enough expected events each."""
    if model and model.grades:
        return np.array([grade.up_to for grade in model.grades[:-1]]), [grade.name for grade in model.grades]
    edges = calibration.quantile_edges(scores[:: 1 + len(scores) // 200_000], 10)
    return edges, [str(rank + 1) for rank in range(len(edges) + 1)]


def _calibration(section: ReportSection, rows: pl.DataFrame, model: Model | None) -> None:
    rows = rows.select("actual", "score", "weight")
    edges, names = grade_edges(rows["score"].to_numpy(), model)
    parts = rows.with_columns(grade=np.searchsorted(edges, rows["score"].to_numpy())).partition_by(
        "grade", as_dict=True
    )
    table = []
    pooled = [np.zeros(3)]
    for (grade,), part in sorted(parts.items()):
        events, size, pd = counts = _counts(part)
        p = validation.binomial(*counts)
        light = by_p_value(p) if size * pd >= 5 or p < 0.05 else "grey"
        tests = {
            "binomial p": p,
            "Jeffreys p": validation.jeffreys(*counts),
            "Vasicek p": validation.vasicek(*counts, _CORRELATION),
        }
        table.append(
            {
                "grade": names[grade],
                "light": light,
                "cases": len(part),
                "predicted": pd,
                "actual": _level(part, True),
                **tests,
            }
        )
        if pooled[-1][2] >= 5:  # the chi-square needs some expected events in each group
            pooled.append(np.zeros(3))
        pooled[-1] += events, size, size * pd
    section.tables.append(
        ReportTable(
            "Calibration by grade",
            table,
            "These tests are one-sided: a small p-value means that the model understates the risk.",
        )
    )
    events, sizes, expected = np.array(pooled).T
    statistic, p = validation.hosmer_lemeshow(events, sizes, expected / sizes)
    matters = bool(np.abs(events - expected).sum() > 1.5 * MATERIAL * min(expected.sum(), (sizes - expected).sum()))
    section.checks.append(Check("calibration", "Hosmer-Lemeshow", by_p_value(p), statistic, p, matters))
    z, p = validation.spiegelhalter(*columns(rows))
    section.checks.append(Check("calibration", "Spiegelhalter", by_p_value(p), z, p))
    overall = _counts(rows)
    for name, p in (
        ("Jeffreys", validation.jeffreys(*overall)),
        (f"Vasicek, correlation {_CORRELATION}", validation.vasicek(*overall, _CORRELATION)),
    ):
        section.checks.append(Check("calibration", name, by_p_value(p), None, p))


def _accuracy(section: ReportSection, actual: Reals, scores: Reals, weights: Reals) -> None:
    (spread, shared), (_, scores_spread) = np.cov(actual, scores, aweights=weights, ddof=0)
    squared = float(np.average((actual - scores) ** 2, weights=weights))
    section.metrics |= {"MSE": squared, "MAD": float(np.average(np.abs(actual - scores), weights=weights))}
    t, p = validation.mean_above_zero(actual - scores)
    section.checks.append(Check("calibration", "ECB t-test of realised less estimated", by_p_value(p), t, p))
    if spread > 0 and scores_spread > 1e-18:
        section.metrics |= {
            "Pearson": float(shared / (spread * scores_spread) ** 0.5),
            "R squared": float(1 - squared / spread),
        }
        line = stats.linregress(
            scores, actual
        )  # the slope is 1 if predictions differ between accounts as much as the outcomes do
        light: Light = "red" if line.slope < 0.5 else "yellow" if line.slope < 0.75 else "green"
        section.checks.append(
            Check(
                "ranking",
                "Slope of actual on predicted",
                light,
                float(line.slope),
                float(stats.norm.cdf((line.slope - 1) / max(line.stderr, 1e-12))),
                True,
            )
        )


def deciles(scores: Reals, reference: Reals) -> Any:
    """Returns each score's decile, where 0 holds the highest scores."""
    edges = calibration.quantile_edges(reference[:: 1 + len(reference) // 200_000], 10)
    return len(edges) - np.searchsorted(edges, scores)


def _gains(section: ReportSection, rows: pl.DataFrame, binary: bool) -> None:
    actual, scores, weights = columns(rows)
    decile = deciles(scores, scores)
    value = rows["reward"].fill_null(0).to_numpy() if "reward" in rows.columns else actual

    def table(drawn: Any) -> Reals:
        mass, events, predicted, earned = (
            np.bincount(decile[drawn], weights[drawn] * each, decile.max() + 1)
            for each in (1, actual[drawn], scores[drawn], value[drawn])
        )
        with np.errstate(all="ignore"):
            return np.array(
                [
                    predicted / mass,
                    events / mass,
                    events / mass * mass.sum() / events.sum(),
                    earned.cumsum() / mass.cumsum(),
                ]
            )

    rng = np.random.default_rng(0)
    size = min(len(rows), _RESAMPLE_ROWS)
    whole = table(slice(None))
    draws = np.ma.masked_invalid([table(rng.integers(len(rows), size=size)) for _ in range(_RESAMPLES)])
    # Rud's correction is twice the sample's value less the resamples' mean. Smaller resamples would only add noise to it.
    centre = np.ma.masked_invalid(2 * whole - draws.mean(0) if size == len(rows) else whole)
    variance = (draws.var(0) * size / len(rows)).filled(np.nan)
    names = ("predicted", "actual", "lift", "cumulative value" if "reward" in rows.columns else "cumulative actual")
    lines = [
        {"decile": str(index + 1), "cases": int(count)}
        | {
            name: None
            if centre[row, index] is np.ma.masked
            else Estimate.normal(float(centre[row, index]), variance[row, index], 0 if binary and row < 3 else -np.inf)
            for row, name in enumerate(names)
        }
        for index, count in enumerate(np.bincount(decile))
    ]
    section.tables.append(
        ReportTable(
            "Gains",
            lines,
            "Decile 1 has the highest scores. The figures are bias-corrected, with 95% bootstrap intervals.",
        )
    )
    section.charts.append(
        Chart("Calibration", "Predicted", "Actual", {"": (whole[0].tolist(), whole[1].tolist())}, "points", True)
    )


def _breakdown(section: ReportSection, rows: pl.DataFrame, binary: bool, grouping: str) -> Iterator[dict[str, Any]]:
    label = grouping.removeprefix("by:")
    parts = rows.select(grouping, "actual", "score", "weight").partition_by(grouping, as_dict=True)
    kept = sorted(parts, key=lambda key: len(parts[key]))[-_MOST_GROUPS:] if label != "period" else list(parts)
    for key in sorted(kept, key=str):
        part = parts[key]
        name = "missing" if key[0] is None else str(key[0])
        actual, scores, weights = columns(part)
        check = _level_check(f"Level in {label} {name}", part, binary) if is_enough(part, binary) else None
        if check and len(parts) > 1:
            section.checks.append(Check("parts", check.name, check.light, check.value, check.p, check.counts))
        line = {
            label: name,
            "light": check.light if check else "grey",
            "cases": len(part),
            "predicted": float(np.average(scores, weights=weights)),
            "actual": _level(part, binary),
        }
        yield line | (
            {"AUC": ranking.auc(actual, scores, weights) if check and 1 < actual.sum() < len(actual) - 1 else None}
            if binary
            else {}
        )

"""Whether protected groups are approved as often as others, and on what terms."""

import math

import numpy as np
import polars as pl
from scipy import stats

from decision.analysis.backtest.score_checks import LEAST_ROWS
from decision.analysis.portfolio import Portfolio
from decision.analysis.results import Check, Light, ReportSection, ReportTable
from decision.stats import calibration
from decision.stats.estimate import Z_95, Estimate

_FOUR_FIFTHS = 0.8
_MOST_GROUPS = 30


def fairness_section(portfolio: Portfolio) -> ReportSection | None:
    protected = [
        name
        for name, each in portfolio.spec.inputs.items()
        if each.protected and f"value:{name}" in portfolio.cases.columns
    ]
    if not protected or not (portfolio.cases["action"] == "approve").any():
        return None
    section = ReportSection(
        "Protected groups",
        [
            "Approval rates are compared by the four-fifths rule. It is only a screen: "
            "a smaller gap can matter, and a larger one may have a lawful cause."
        ],
    )
    terms = [f"value:{name}" for name in portfolio.spec.approval_terms() if f"value:{name}" in portfolio.cases.columns]
    for name in protected:
        cases = portfolio.cases.select(
            grouped(portfolio.cases[f"value:{name}"], name).alias("group"),
            "weight",
            *terms,
            approved=pl.col("action") == "approve",
        )
        parts = dict(
            sorted(cases.partition_by("group", as_dict=True).items(), key=lambda item: -len(item[1]))[:_MOST_GROUPS]
        )
        rates = {
            key: calibration.rate(part["approved"].cast(float).to_numpy(), part["weight"].to_numpy())
            for key, part in parts.items()
        }
        # The reference group has the highest lower bound on its approval rate, so a small group cannot win by luck.
        top = max(rates, key=lambda key: rates[key].low or 0)
        rows = []
        for key, part in sorted(parts.items(), key=lambda item: str(item[0])):
            ratio, p = _impact(rates[key].value, len(part), rates[top].value, len(parts[top]))
            light: Light = (
                "grey"
                if len(part) < LEAST_ROWS
                else "green"
                if ratio.value >= _FOUR_FIFTHS
                else "red"
                if p < 0.025
                else "yellow"
            )
            group = "missing" if key[0] is None else str(key[0])
            lent = part.filter("approved")
            means = {f"mean {term[6:]}": lent[term].mean() for term in terms}
            rows.append(
                {
                    name: group,
                    "light": light,
                    "cases": len(part),
                    "approved": rates[key],
                    "impact ratio": None if key == top else ratio,
                    **means,
                }
            )
            if key != top and light != "grey":
                section.checks.append(
                    Check("fairness", f"Adverse impact on {name} {group}", light, ratio.value, p, True)
                )
        section.tables.append(ReportTable(f"By {name}", rows))
    return section


def _impact(rate: float, rows: int, top_rate: float, top_rows: int) -> tuple[Estimate, float]:
    """The ratio of approval rates with Katz's interval, and the p-value that it is four fifths or more."""
    approved = max(rate * rows, 0.5)
    top_approved = max(top_rate * top_rows, 0.5)
    ratio = approved / rows / (top_approved / top_rows)
    error = math.sqrt(max(1 / approved - 1 / rows + 1 / top_approved - 1 / top_rows, 1e-12))
    estimate = Estimate(
        rate / (top_approved / top_rows),
        ratio * math.exp(-Z_95 * error) if rate else 0.0,
        ratio * math.exp(Z_95 * error),
    )
    return estimate, float(stats.norm.cdf(math.log(ratio / _FOUR_FIFTHS) / error))


def grouped(values: pl.Series, name: str) -> pl.Series:
    """Groups text by value, ages by the bands that matter under Regulation B, and other numbers by quartile."""
    if not values.dtype.is_numeric() or (values.n_unique() <= 10 and name != "age"):
        return (
            values.cast(pl.String).str.strip_suffix(".0").cast(pl.Categorical) if values.dtype.is_numeric() else values
        )
    if name == "age" or name.startswith("age_"):
        edges = np.array([24.999, 61.999])
        labels = ["under 25", "25 to 61", "62 and over"]
    else:
        edges = calibration.quantile_edges(values.drop_nulls().to_numpy(), 4)
        labels = [
            *(f"Q{rank + 1}: up to {edge:.6g}" for rank, edge in enumerate(edges)),
            f"Q{len(edges) + 1}: the highest",
        ]
    return pl.Series(labels, dtype=pl.Categorical).gather(
        pl.Series(np.searchsorted(edges, values.to_numpy())).set(values.is_null(), None)
    )

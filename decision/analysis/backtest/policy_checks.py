"""Whether the policy does what it should: its mix of actions, its value, its rules and its overrides."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from decision.analysis.backtest.score_checks import LEAST_ROWS, MATERIAL
from decision.analysis.portfolio import Portfolio
from decision.analysis.results import Chart, Check, ReportSection, ReportTable, by_p_value
from decision.circuit.graph import Graph
from decision.circuit.program import assemble
from decision.policy.expressions.functions import FUNCTIONS
from decision.stats import calibration, uplift
from decision.stats.estimate import Z_95, mean


def _summary(portfolio: Portfolio, cases: pl.DataFrame, expected: str) -> dict[str, Any]:
    """Expected against realised value, and each event's rate, over the cases where those are mature and known."""
    line: dict[str, Any] = {"cases": len(cases), "share": len(cases) / len(portfolio.cases)}
    if portfolio.reward:
        judged = (
            cases.select(expected, f"outcome:{portfolio.reward}", "weight", "as_of")
            .filter(portfolio.mature(portfolio.reward))
            .drop_nulls()
        )
        predicted, earned, weights = (column.to_numpy() for column in judged.drop("as_of"))
        line["with a reward"] = len(judged)
        if len(judged):
            line |= {
                "expected": float(np.average(predicted, weights=weights)),
                "realised": mean(earned, weights),
                "gap": mean(earned - predicted, weights),
            }
    for name in (name for name, each in portfolio.outcomes.items() if each.type == "boolean"):
        known = portfolio.mature(name) & ((pl.col("action") != "block") | portfolio.outcomes[name].unaffected)
        judged = cases.lazy().filter(known).select(f"outcome:{name}", "weight").drop_nulls().collect()
        if len(judged):
            line[f"rate of {name}"] = calibration.rate(*(column.to_numpy() for column in judged))
    return line


def _by(
    portfolio: Portfolio, cases: pl.DataFrame, key: str, label: str, expected: str = "first_expected"
) -> list[dict[str, Any]]:
    needed = cases.select(
        pl.selectors.by_name(key, expected, "weight", "as_of", "action") | pl.selectors.starts_with("outcome:")
    )
    lines = [
        {label: str(value), **_summary(portfolio, needed.filter(pl.col(key) == value), expected)}
        for value in needed[key].unique()
    ]
    return sorted(lines, key=lambda line: -line["cases"] if label != "period" else line[label])


def policy_section(portfolio: Portfolio) -> ReportSection:
    cases = portfolio.cases
    section = ReportSection("The policy")
    section.counts = {
        "decisions": portfolio.decisions,
        "cases": len(cases),
        "fallbacks": int(cases["fallback"].sum()),
        "overridden": int(cases["override"].sum()),
    }
    overall = _summary(portfolio, cases, "first_expected")
    section.metrics = {key: overall[key] for key in ("expected", "realised") if key in overall}
    options = _by(portfolio, cases, "first_option", "option")
    for line in options:
        if gap := line.get("gap"):
            p = float(2 * stats.norm.sf(abs(gap.value) / max(((gap.high or 0) - gap.value) / Z_95, 1e-9)))
            light = by_p_value(p) if line["with a reward"] >= LEAST_ROWS else "grey"
            matters = abs(gap.value) > MATERIAL * max(abs(line["expected"]), abs(overall["expected"]))
            section.checks.append(
                Check("value", f"Realised against expected for {line['option']}", light, gap.value, p, matters)
            )
    unit = f" in {portfolio.spec.currency}" if portfolio.spec.currency else ""
    section.tables.append(
        ReportTable(
            "By option",
            options,
            f"Cases are grouped by the option first recommended. Values are means per case{unit}, with 95% intervals.",
        )
    )
    if valued := [line for line in options if "gap" in line][:12]:
        bars = {
            "expected": [line["expected"] for line in valued],
            "realised": [line["realised"].value for line in valued],
        }
        section.charts.append(
            Chart(
                "Value by option",
                "",
                "Mean value per case",
                {name: ([line["option"] for line in valued], values) for name, values in bars.items()},
                "bars",
            )
        )
    mix = (
        cases.group_by("by:period", "action")
        .len()
        .with_columns(share=pl.col("len") / pl.col("len").sum().over("by:period"))
    )
    mix = (
        mix.cast({"action": pl.String, "by:period": pl.String})
        .pivot("action", index="by:period", values="share", sort_columns=True)
        .fill_null(0)
        .sort("by:period")
    )
    section.tables.append(
        ReportTable(
            "Action mix",
            mix.rename({"by:period": "period"}).to_dicts(),
            "Each case counts under its final action, after any review or override.",
        )
    )
    for key, label in (("arm", "arm"), ("version", "policy version")):
        if cases[key].n_unique() > 1:
            section.tables.append(ReportTable(f"By {label}", _by(portfolio, cases, key, label)))
    rules = [
        {
            "rule": name,
            "removed an option": each["removed"] / max(each["decisions"], 1),
            "could not be checked": each["unchecked"],
            "bound": each["bound"],
            "cost in all": float(each["cost"]),
        }
        for name, each in sorted(portfolio.logged.rules.items(), key=lambda item: -item[1]["cost"])
    ]
    section.tables.append(
        ReportTable(
            "Rules",
            rules,
            "A rule is binding when it alone removed a better option. Its cost is the expected value that was given up.",
        )
    )
    overridden = cases.filter("override").with_columns(change=pl.format("{} to {}", "first_option", "option"))
    section.tables.append(
        ReportTable(
            "Overrides",
            _by(portfolio, overridden, "change", "change", "expected"),
            "The expected value is what the policy expected from the option that the person chose.",
        )
    )
    shadows = [
        {"shadow": name, "taken": taken, "the shadow's": option or "error", "cases": count}
        for (name, taken, option), count in portfolio.logged.shadows.most_common()
    ]
    section.tables += [
        ReportTable("Shadow policies", shadows),
        ReportTable(
            "Uplift",
            list(_uplift(portfolio)),
            "This uses only cases whose option was chosen at random, weighted by the inverse of their propensity.",
        ),
    ]
    section.tables.append(
        ReportTable(
            "Expected loss and capital",
            list(_risk(portfolio)),
            "Each account counts once, at its latest decision. Capital follows the Basel retail formula, without floors.",
        )
    )
    return section


def _uplift(portfolio: Portfolio) -> Iterator[dict[str, Any]]:
    for name, outcome in portfolio.outcomes.items() if len(portfolio.logged.pairs) else ():
        judged = (
            portfolio.cases.lazy()
            .filter(portfolio.mature(name), ~pl.col("override"))
            .select("id", f"outcome:{name}", "weight")
            .drop_nulls()
            .collect()
        )
        pairs = portfolio.logged.pairs.filter(pl.col("model") == (outcome.tests or "")).join(judged, on="id")
        for (option,), part in sorted(pairs.partition_by("option", as_dict=True).items()):
            outcomes, treated, predicted = (part[key].to_numpy() for key in (f"outcome:{name}", "treated", "uplift"))
            weights = (part["weight"] / part["chance"]).to_numpy()
            if min(treated.sum(), len(treated) - treated.sum()) >= LEAST_ROWS:
                yield {
                    "outcome": name,
                    "option": option,
                    "cases": len(part),
                    "predicted effect": float(np.average(predicted, weights=weights)),
                    "actual effect": uplift.effect(outcomes, treated, weights),
                    "Qini": uplift.qini_estimate(outcomes, treated, predicted, weights),
                }


def _risk(portfolio: Portfolio) -> Iterator[dict[str, Any]]:
    risk = portfolio.spec.risk
    if risk is None or any(f"value:{name}" not in portfolio.cases.columns for name in risk.names()):
        return
    lends = (portfolio.cases["action"] == "approve").any()
    cases = portfolio.cases.select(
        "account", "as_of", "action", "weight", "by:period", *(f"value:{name}" for name in risk.names())
    )
    cases = (
        (cases.filter(pl.col("action") == "approve") if lends else cases)
        .sort("as_of", maintain_order=True)
        .unique("account", keep="last", maintain_order=True)
        .drop_nulls()
    )
    pd, lgd, ead = (
        np.prod(
            [
                np.ones(len(cases)),
                *(
                    cases[f"value:{each}"].to_numpy() if isinstance(each, str) else np.full(len(cases), each)
                    for each in factors
                ),
            ],
            axis=0,
        )
        for factors in (risk.pd, risk.lgd, risk.ead)
    )
    yearly = 1 - (1 - pd) ** (12 / cases[f"value:{risk.pd_months}"].to_numpy()) if risk.pd_months else pd
    graph = Graph()
    capital = assemble(
        graph, [FUNCTIONS["basel_capital"](graph, graph.input(0), graph.input(1), graph.word(risk.asset_class))], 2
    )
    exposure = ead * cases["weight"].to_numpy()
    totals = cases.select(period=pl.col("by:period").cast(pl.String)).with_columns(
        accounts=1,
        **{
            "exposure at default": exposure,
            "expected loss": pd * lgd * exposure,
            "capital": capital.run(np.column_stack([yearly, lgd]))[:, 0] * exposure,
        },
    )
    yield from totals.group_by("period").sum().sort("period").to_dicts()
    yield {"period": "all", **totals.drop("period").sum().row(0, named=True)}

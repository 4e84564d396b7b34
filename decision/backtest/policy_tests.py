"""Whether the policy does what it should: its mix of actions, its value, its rules, its overrides and its fairness."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from decision.backtest.book import Book
from decision.backtest.findings import Chart, Check, Figures, Light, Section, by_p_value
from decision.backtest.score_tests import LEAST_ROWS, MATERIAL
from decision.circuit.graph import Graph
from decision.circuit.program import assemble
from decision.policy.functions import FUNCTIONS
from decision.stats import calibration, uplift
from decision.stats.estimate import Z_95, Estimate, bootstrap, mean

_FOUR_FIFTHS = 0.8
_MOST_GROUPS = 30


def _summary(book: Book, cases: pl.DataFrame, expected: str) -> dict[str, Any]:
    """Expected against realised value, and each event's rate, over the cases where those are mature and known."""
    line: dict[str, Any] = {"cases": len(cases), "share": len(cases) / len(book.cases)}
    if book.reward:
        judged = (
            cases.select(expected, f"outcome:{book.reward}", "weight", "as_of")
            .filter(book.mature(book.reward))
            .drop_nulls()
        )
        promised, earned, weights = (column.to_numpy() for column in judged.drop("as_of"))
        line["with a reward"] = len(judged)
        if len(judged):
            line |= {
                "expected": float(np.average(promised, weights=weights)),
                "realised": mean(earned, weights),
                "gap": mean(earned - promised, weights),
            }
    for name in (name for name, each in book.outcomes.items() if each.type == "boolean"):
        known = book.mature(name) & ((pl.col("action") != "block") | book.outcomes[name].unaffected)
        judged = cases.lazy().filter(known).select(f"outcome:{name}", "weight").drop_nulls().collect()
        if len(judged):
            line[f"rate of {name}"] = calibration.rate(*(column.to_numpy() for column in judged))
    return line


def _by(
    book: Book, cases: pl.DataFrame, key: str, label: str, expected: str = "first_expected"
) -> list[dict[str, Any]]:
    needed = cases.select(
        pl.selectors.by_name(key, expected, "weight", "as_of", "action") | pl.selectors.starts_with("outcome:")
    )
    lines = [
        {label: str(value), **_summary(book, needed.filter(pl.col(key) == value), expected)}
        for value in needed[key].unique()
    ]
    return sorted(lines, key=lambda line: -line["cases"] if label != "period" else line[label])


def policy_section(book: Book) -> Section:
    cases, section = book.cases, Section("The policy")
    section.counts = {
        "decisions": book.decisions,
        "cases": len(cases),
        "fallbacks": int(cases["fallback"].sum()),
        "overridden": int(cases["override"].sum()),
    }
    overall = _summary(book, cases, "first_expected")
    section.metrics = {key: overall[key] for key in ("expected", "realised") if key in overall}
    options = _by(book, cases, "first_option", "option")
    for line in options:
        if gap := line.get("gap"):
            p = float(2 * stats.norm.sf(abs(gap.value) / max(((gap.high or 0) - gap.value) / Z_95, 1e-9)))
            light = by_p_value(p) if line["with a reward"] >= LEAST_ROWS else "grey"
            matters = abs(gap.value) > MATERIAL * max(abs(line["expected"]), abs(overall["expected"]))
            section.checks.append(
                Check("value", f"Realised against expected for {line['option']}", light, gap.value, p, matters)
            )
    unit = f" in {book.spec.currency}" if book.spec.currency else ""
    section.tables.append(
        Figures("By option", options, f"As first recommended. Values are means a case{unit}, with 95% intervals.")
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
                "Mean a case",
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
        Figures(
            "Action mix", mix.rename({"by:period": "period"}).to_dicts(), "As taken last, after reviews and overrides."
        )
    )
    for key, label in (("arm", "arm"), ("version", "policy version")):
        if cases[key].n_unique() > 1:
            section.tables.append(Figures(f"By {label}", _by(book, cases, key, label)))
    rules = [
        {
            "rule": name,
            "removed an option": each["removed"] / max(each["decisions"], 1),
            "could not be checked": each["unchecked"],
            "bound": each["bound"],
            "cost in all": float(each["cost"]),
        }
        for name, each in sorted(book.ledger.rules.items(), key=lambda item: -item[1]["cost"])
    ]
    section.tables.append(
        Figures(
            "Rules",
            rules,
            "A rule binds where it alone removed a better option. Its cost is the expected value given up.",
        )
    )
    overridden = cases.filter("override").with_columns(change=pl.format("{} to {}", "first_option", "option"))
    section.tables.append(
        Figures(
            "Overrides",
            _by(book, overridden, "change", "change", "expected"),
            "Expected is the policy's value of what the person chose.",
        )
    )
    shadows = [
        {"shadow": name, "taken": taken, "the shadow's": option or "error", "cases": count}
        for (name, taken, option), count in book.ledger.shadows.most_common()
    ]
    section.tables += [
        Figures("Shadow policies", shadows),
        Figures("Uplift", list(_uplift(book)), "From cases where chance chose, weighted by their propensity."),
    ]
    section.tables.append(
        Figures(
            "Expected loss and capital",
            list(_risk(book)),
            "Each account at its latest decision. Basel retail capital, without floors.",
        )
    )
    return section


def _uplift(book: Book) -> Iterator[dict[str, Any]]:
    for name, outcome in book.outcomes.items() if len(book.ledger.pairs) else ():
        judged = (
            book.cases.lazy()
            .filter(book.mature(name), ~pl.col("override"))
            .select("id", f"outcome:{name}", "weight")
            .drop_nulls()
            .collect()
        )
        pairs = book.ledger.pairs.filter(pl.col("model") == (outcome.tests or "")).join(judged, on="id")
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
                    "Qini": bootstrap(
                        uplift.qini_per_row, outcomes, treated, predicted, weights, rounds=100, most=20_000
                    ),
                }


def _risk(book: Book) -> Iterator[dict[str, Any]]:
    risk = book.spec.risk
    if risk is None or any(f"value:{name}" not in book.cases.columns for name in risk.names()):
        return
    lends = (book.cases["action"] == "approve").any()
    cases = book.cases.select(
        "account", "as_of", "action", "weight", "by:period", *(f"value:{name}" for name in risk.names())
    )
    cases = (
        (cases.filter(pl.col("action") == "approve") if lends else cases)
        .sort("as_of")
        .unique("account", keep="last")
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


def fairness_section(book: Book) -> Section | None:
    protected = [
        name for name, each in book.spec.inputs.items() if each.protected and f"value:{name}" in book.cases.columns
    ]
    if not protected or not (book.cases["action"] == "approve").any():
        return None
    section = Section(
        "Protected groups",
        ["The four-fifths rule is only a screen: a smaller gap can matter, and a larger one may have a lawful cause."],
    )
    terms = [f"value:{name}" for name in book.spec.approval_terms() if f"value:{name}" in book.cases.columns]
    for name in protected:
        cases = book.cases.select(
            grouped(book.cases[f"value:{name}"], name).alias("group"),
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
        # The yardstick is the group that is most surely well treated, so that a small lucky one cannot be it.
        top, rows = max(rates, key=lambda key: rates[key].low or 0), []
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
            group, lent = "missing" if key[0] is None else str(key[0]), part.filter("approved")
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
        section.tables.append(Figures(f"By {name}", rows))
    return section


def _impact(rate: float, rows: int, top_rate: float, top_rows: int) -> tuple[Estimate, float]:
    """The ratio of approval rates with Katz's interval, and the p-value that it is four fifths or more."""
    approved, top_approved = max(rate * rows, 0.5), max(top_rate * top_rows, 0.5)
    ratio, error = (
        approved / rows / (top_approved / top_rows),
        math.sqrt(max(1 / approved - 1 / rows + 1 / top_approved - 1 / top_rows, 1e-12)),
    )
    estimate = Estimate(
        rate / (top_approved / top_rows),
        ratio * math.exp(-Z_95 * error) if rate else 0.0,
        ratio * math.exp(Z_95 * error),
    )
    return estimate, float(stats.norm.cdf(math.log(ratio / _FOUR_FIFTHS) / error))


def grouped(values: pl.Series, name: str) -> pl.Series:
    """Words as they are, ages by the bands that Regulation B cares about, and other numbers by quartile."""
    if not values.dtype.is_numeric() or (values.n_unique() <= 10 and name != "age"):
        return (
            values.cast(pl.String).str.strip_suffix(".0").cast(pl.Categorical) if values.dtype.is_numeric() else values
        )
    if name == "age" or name.startswith("age_"):
        edges, labels = np.array([24.999, 61.999]), ["under 25", "25 to 61", "62 and over"]
    else:
        edges = calibration.quantile_edges(values.drop_nulls().to_numpy(), 4)
        labels = [
            *(f"Q{rank + 1}: up to {edge:.6g}" for rank, edge in enumerate(edges)),
            f"Q{len(edges) + 1}: the highest",
        ]
    return pl.Series(labels, dtype=pl.Categorical).gather(
        pl.Series(np.searchsorted(edges, values.to_numpy())).set(values.is_null(), None)
    )

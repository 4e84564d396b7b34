"""What a candidate policy, or a cut-off, would have chosen and earned on the logged decisions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from decision.analysis.backtest.stability import representative
from decision.analysis.portfolio import Portfolio
from decision.analysis.replay import logged_chunks
from decision.analysis.results import AnalysisResult, Chart, ReportSection, ReportTable
from decision.circuit.kernel import Reals
from decision.engine.run.allocation import permitted_values, uses_of
from decision.errors import DataError, DecisionError
from decision.garbage import rarely_collected
from decision.pipeline.decide import Answer
from decision.pipeline.decision import Decision
from decision.plurals import counted
from decision.stats import off_policy, validation
from decision.stats.estimate import mean

_LEAST_EFFECTIVE_SIZE = 100
Chooser = Callable[[Sequence[Decision]], list[Answer]]


def cutoff(score: str, limit: float) -> Chooser:
    """A cutoff strategy: the best permitted approval if the score is at most `limit`, and otherwise the first block."""

    def choose(logged: Decision) -> Answer:
        numbers = logged.numbers
        options = [(index, each) for index, each in enumerate(logged.layout.options) if numbers[each.allowed]]
        approvals = [
            (numbers[each.value], index)
            for index, each in options
            if each.action == "approve" and score in each.scores and numbers[each.scores[score]] <= limit
        ]
        blocks = [(numbers[each.value], index) for index, each in options if each.action == "block"][:1]
        if not approvals and not blocks:
            return DataError("no approval or block is permitted")
        return logged.with_option(max(approvals or blocks)[1])

    return lambda decisions: list(map(choose, decisions))


def _at_logged_prices(old: Decision, new: Decision) -> Decision:
    """Charges the candidate the batch's shadow prices. Otherwise it would seem to gain by ignoring the limits."""
    if new.layout is old.layout or not new.layout.limits:  # a cut-off, or a policy that has none
        return new
    numbers = np.array([new.numbers])
    prices = [
        old.numbers[old.layout.limits[name].price] if name in old.layout.limits else new.numbers[each.price]
        for name, each in new.layout.limits.items()
    ]
    worth = permitted_values(new.layout, numbers)[0] - prices @ uses_of(new.layout, numbers)[:, 0]
    best = np.flatnonzero(np.isclose(worth, worth.max(), rtol=1e-9, atol=1e-9)).tolist()
    choice = next((each for each in best if new.layout.options[each].name == old.option), best[0])
    return new.with_option(choice)


@rarely_collected()
def _compared(portfolio: Portfolio, chooser: Chooser) -> tuple[pl.DataFrame, Counter[str], dict[str, pl.DataFrame]]:
    """A row for each first decision that the candidate can decide; its errors; and both sides' scores by model.

    The rows and the scores have their case's sample `weight`.
    """
    rows = []
    errors = Counter[str]()
    scores = defaultdict(list)
    for chunk in logged_chunks(portfolio.journal, portfolio.spec.policy):
        first = [each for each in chunk if not each.payload.previous_decision_id]
        lines = []
        for logged, new in zip(first, chooser(first), strict=True):
            old = logged
            trial = logged.payload.trial
            if isinstance(new, DecisionError):
                errors[str(new)[:200]] += 1
                continue
            new = _at_logged_prices(old, new) if logged.payload.allocated and not new.fallback else new
            chances = trial.chances if trial else {old.option: 1.0}
            # An option of the same name on other terms, such as another price, was never tried.
            same_option = next(
                (each for each in old.layout.options if each.name == new.option and old.terms_of(each) == new.terms),
                None,
            )
            values = (old.expected_value, new.expected_value, old.numbers[same_option.value] if same_option else None)
            lines.append(
                (
                    hash(logged.id),
                    old.option,
                    new.option,
                    new.action,
                    same_option is not None and new.option in chances,
                    chances[old.option],
                    *values,
                )
            )
            for name, value in new.scores.items():
                if value is not None and same_option and (before := old.scores_of(same_option).get(name)) is not None:
                    scores[name].append((hash(logged.id), before, value))
        rows.append(pl.DataFrame(lines, _SCHEMA, orient="row"))
    paired = {
        name: _with_weights(pl.DataFrame(each, _SCORES_SCHEMA, orient="row"), portfolio)
        for name, each in scores.items()
    }
    return _with_weights(pl.concat([pl.DataFrame(schema=_SCHEMA), *rows]), portfolio), errors, paired


def _with_weights(rows: pl.DataFrame, portfolio: Portfolio) -> pl.DataFrame:
    if portfolio.cases.is_empty():
        return rows.with_columns(weight=pl.lit(1.0))
    return rows.join(portfolio.cases.select("id", "weight"), on="id", maintain_order="left")


def _weighted_mean(values: pl.Expr) -> pl.Expr:
    """Over the rows that have a value. It is null if there are none."""
    total_weight = pl.col("weight").filter(values.is_not_null()).sum()
    return pl.when(total_weight > 0).then((values * pl.col("weight")).sum() / total_weight)


_SCHEMA: dict[str, Any] = {
    **{"id": pl.Int64, "logged": pl.String, "candidate": pl.String, "action": pl.String, "tried": pl.Boolean},
    **dict.fromkeys(("chance", "logged_value", "candidate_value", "old_view"), pl.Float64),
}
_SCORES_SCHEMA: dict[str, Any] = {"id": pl.Int64, "logged": pl.Float64, "candidate": pl.Float64}


def _realised(portfolio: Portfolio, rows: pl.DataFrame) -> tuple[dict[str, Any], list[str]]:
    if portfolio.reward is None:
        return {}, ["The policy declares no outcome with `reward: true`, so realised value cannot be estimated."]
    mature = rows.join(
        portfolio.cases.filter(portfolio.mature(portfolio.reward)).select("id", reward=f"outcome:{portfolio.reward}"),
        on="id",
        maintain_order="left",
    )
    # Some options have outcomes reported more often. Cases with one are weighted up to represent those without one.
    mature = mature.with_columns(reported=_weighted_mean(pl.col("reward").is_not_null()).over("logged"))
    with_outcomes = mature.filter(pl.col("reported") > 0)["logged"].unique().to_list()
    can_be_judged = pl.col("tried") & pl.col("candidate").is_in(with_outcomes)
    judged = mature.filter(can_be_judged)
    left_out = mature.select(_weighted_mean(~can_be_judged)).item()
    line: dict[str, Any] = {"mature cases": len(mature), "share it cannot judge": left_out}
    notes = (
        []
        if not left_out
        else [
            f"The estimates of realised value leave out {left_out:.1%} of the mature cases, because "
            "the logged policy could never have chosen the candidate's option there, or no outcome was reported for it."
        ]
    )
    known = judged["reward"].is_not_null().to_numpy()
    rewards = judged["reward"].fill_null(0).to_numpy()
    weights = judged["weight"].to_numpy()
    reporting_weights = known / np.maximum(judged["reported"].to_numpy(), 1e-12)
    ratios = (judged["logged"] == judged["candidate"]).to_numpy() * reporting_weights / judged["chance"].to_numpy()
    if np.count_nonzero(ratios) < 2:
        return line, [*notes, "There are too few mature outcomes to estimate realised value."]
    predictions = _predicted_rewards(judged, rewards, known)
    found = off_policy.estimate(rewards, ratios, *predictions, weights)
    lead = mean(predictions[1] + ratios * (rewards - predictions[0]) - reporting_weights * rewards, weights)
    line |= {
        "as logged": mean(reporting_weights * rewards, weights),
        "IPS": found.ips,
        "self-normalised": found.self_normalised,
        "doubly robust": found.doubly_robust,
        "gain": lead,
    }
    if (mature["logged"] != mature["candidate"]).any() and (judged["logged"] == judged["candidate"]).all():
        del line["gain"]
        notes.append(
            "None of the cases that would be decided differently can be evaluated, so the gain is not estimated."
        )
    if found.effective_size < _LEAST_EFFECTIVE_SIZE:
        notes.append("The effective sample size is small, so the intervals are only approximate.")
    return line | {"effective sample size": found.effective_size}, notes


def _predicted_rewards(judged: pl.DataFrame, rewards: Reals, known: Any) -> tuple[Reals, Reals]:
    """Predicts the rewards of the logged and the candidate's option, by a cross-fitted regression on expected value."""
    options = [judged[name].to_numpy() for name in ("logged", "candidate")]
    values = [judged[name].fill_nan(None).fill_null(0).to_numpy() for name in ("logged_value", "old_view")]
    predictions = (values[0].copy(), values[1].copy())
    scale = np.sqrt(judged["weight"].to_numpy())  # which makes the least squares weighted
    half = np.arange(len(judged)) % 2
    for option in judged["logged"].unique():
        for side in (0, 1):
            fitted_on = (options[0] == option) & known & (half != side)
            if fitted_on.sum() >= 30:
                design = np.column_stack([scale, scale * values[0]])
                line = np.linalg.lstsq(design[fitted_on], (scale * rewards)[fitted_on])[0]
                for prediction, names, value in zip(predictions, options, values, strict=True):
                    rows = (names == option) & (half == side)
                    prediction[rows] = line[0] + line[1] * value[rows]
    return predictions


def what_if(portfolio: Portfolio, chooser: Chooser) -> AnalysisResult:
    rows, errors, scores = _compared(portfolio, chooser)
    switched = rows.filter(pl.col("logged") != pl.col("candidate"))
    section = ReportSection(
        "The candidate, on first decisions",
        counts={"cases": len(rows), "would switch": len(switched), "would fail": errors.total()},
    )
    section.notes += [
        f"{counted(count, 'case')} would fail with this error: {cause}" for cause, count in errors.most_common(3)
    ]
    if portfolio.spec.limits:
        section.notes.append(
            "Cases from a batch pay its shadow prices for the limits. "
            "The limits are not enforced again, so the candidate may use more or less than they allow."
        )
    section.metrics = {
        "expected as logged": rows.select(_weighted_mean(pl.col("logged_value"))).item(),
        "expected by the candidate's own lights": rows.select(_weighted_mean(pl.col("candidate_value"))).item(),
    }
    section.tables.append(
        ReportTable(
            "Who would switch",
            switched.group_by("logged", "candidate")
            .agg(cases=pl.len(), share=pl.col("weight").sum() / rows["weight"].sum())
            .sort("cases", "logged", "candidate", descending=True)
            .to_dicts(),
        )
    )
    if len(rows):
        line, notes = _realised(portfolio, rows)
        section.notes += notes
        section.tables.append(
            ReportTable(
                "Realised value",
                [{"figure": name, "value": value} for name, value in line.items()],
                "Values are means per case, with 95% intervals. Follow-up decisions are kept as they were logged.",
            )
        )
    pairs = {
        name: each.filter(representative(each["weight"])).select("logged", "candidate").to_numpy().T
        for name, each in scores.items()
    }
    agreement = [
        {"model": name, **validation.rank_agreement(*each)}
        for name, each in pairs.items()
        if each.size and np.ptp(each, axis=1).all() and (each[0] != each[1]).any()
    ]
    section.tables.append(
        ReportTable(
            "Rank agreement", agreement, "These are rank correlations between the logged scores and the candidate's."
        )
    )
    return AnalysisResult(f"Replay of {portfolio.spec.policy}", [], None, [], [section])


def sweep(portfolio: Portfolio, name: str, choosers: dict[float, Chooser]) -> AnalysisResult:
    lines: list[dict[str, Any]] = []
    for value, chooser in choosers.items():
        rows = _compared(portfolio, chooser)[0]
        if rows.is_empty():
            raise DataError(f"no logged decision can be decided with {name} = {value:g}")
        found = _realised(portfolio, rows)[0]
        main_action = "approve" if (portfolio.cases["action"] == "approve").any() else "contact"
        lines.append(
            {
                name: value,
                "volume": rows.select(_weighted_mean(pl.col("action") == main_action)).item(),
                "expected": rows.select(_weighted_mean(pl.col("candidate_value"))).item(),
                "realised": found.get("doubly robust"),
                "share it cannot judge": found.get("share it cannot judge"),
            }
        )
    whole = [line for line in lines if line["realised"] and not line["share it cannot judge"]]
    curves = {"expected": ([line["volume"] for line in lines], [line["expected"] for line in lines])}
    curves |= (
        {"realised": ([line["volume"] for line in whole], [line["realised"].value for line in whole])} if whole else {}
    )
    note = (
        "Volume is the share of cases approved or, if the policy approved none, the share contacted. "
        "Realised value is the doubly robust estimate, over the cases that can be evaluated."
    )
    section = ReportSection(
        f"Sweep of {name}",
        charts=[Chart("Value against volume", "Volume", "Mean value per case", curves, "points")],
        tables=[ReportTable("Sweep", lines, note)],
    )
    return AnalysisResult(f"Replay of {portfolio.spec.policy}", [], None, [], [section])

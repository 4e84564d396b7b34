"""What a candidate policy, or a cut-off, would have chosen and earned on the logged decisions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from decision.analysis.book import Book
from decision.analysis.findings import Chart, Figures, Findings, Section
from decision.analysis.replay import logged_chunks
from decision.circuit.kernel import Reals
from decision.engine.run.allocation import permitted_values, uses_of
from decision.errors import DataError, DecisionError
from decision.garbage import rarely_collected
from decision.pipeline.decide import Answer
from decision.pipeline.decision import Decision
from decision.stats import off_policy, validation
from decision.stats.estimate import mean

_LEAST_EFFECTIVE_SIZE = 100
Chooser = Callable[[Sequence[Decision]], list[Answer]]


def cutoff(score: str, limit: float) -> Chooser:
    """The best permitted approval up to a score, and the first block above it."""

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
    """The candidate pays for capacity what the run did. Otherwise it would seem to gain by ignoring the limits."""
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
def _compared(book: Book, chooser: Chooser) -> tuple[pl.DataFrame, Counter[str], dict[str, list[tuple[float, float]]]]:
    """A row for each first decision that the candidate can decide; its errors; and both sides' scores by model."""
    rows = []
    errors = Counter[str]()
    scores = defaultdict(list)
    for chunk in logged_chunks(book.journal, book.spec.policy):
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
            twin = next(
                (each for each in old.layout.options if each.name == new.option and old.terms_of(each) == new.terms),
                None,
            )
            values = (old.expected_value, new.expected_value, old.numbers[twin.value] if twin else None)
            lines.append(
                (
                    hash(logged.id),
                    old.option,
                    new.option,
                    new.action,
                    twin is not None and new.option in chances,
                    chances[old.option],
                    *values,
                )
            )
            for name, value in new.scores.items():
                if value is not None and twin and (before := old.scores_of(twin).get(name)) is not None:
                    scores[name].append((before, value))
        rows.append(pl.DataFrame(lines, _SCHEMA, orient="row"))
    return pl.concat([pl.DataFrame(schema=_SCHEMA), *rows]), errors, scores


_SCHEMA: dict[str, Any] = {
    **{"id": pl.Int64, "logged": pl.String, "candidate": pl.String, "action": pl.String, "tried": pl.Boolean},
    **dict.fromkeys(("chance", "logged_value", "candidate_value", "old_view"), pl.Float64),
}


def _realised(book: Book, rows: pl.DataFrame) -> tuple[dict[str, Any], list[str]]:
    if book.reward is None:
        return {}, ["The policy declares no outcome with `reward: true`, so realised value cannot be estimated."]
    mature = rows.join(
        book.cases.filter(book.mature(book.reward)).select("id", "weight", reward=f"outcome:{book.reward}"),
        on="id",
        maintain_order="left",
    )
    # Rewards may be reported more often for some options. Those that were stand for those that were not.
    mature = mature.with_columns(reported=pl.col("reward").is_not_null().mean().over("logged"))
    judged = mature.filter(
        "tried", pl.col("candidate").is_in(mature.filter(pl.col("reported") > 0)["logged"].unique().to_list())
    )
    line: dict[str, Any] = {
        "mature cases": len(mature),
        "share it cannot judge": 1 - len(judged) / len(mature) if len(mature) else None,
    }
    notes = (
        []
        if len(judged) == len(mature)
        else [
            f"For {1 - len(judged) / len(mature):.1%} of mature cases the log never tried what the candidate would do, "
            "or has no reward for it. The estimates are for the rest only."
        ]
    )
    known = judged["reward"].is_not_null().to_numpy()
    rewards = judged["reward"].fill_null(0).to_numpy()
    weights = judged["weight"].to_numpy()
    stands_for = known / np.maximum(judged["reported"].to_numpy(), 1e-12)
    ratios = (judged["logged"] == judged["candidate"]).to_numpy() * stands_for / judged["chance"].to_numpy()
    if np.count_nonzero(ratios) < 2:
        return line, [*notes, "There are too few mature rewards to estimate realised value."]
    guesses = _guesses(judged, rewards, known)
    found = off_policy.estimate(rewards, ratios, *guesses, weights)
    lead = mean(guesses[1] + ratios * (rewards - guesses[0]) - stands_for * rewards, weights)
    line |= {
        "as logged": mean(stands_for * rewards, weights),
        "IPS": found.ips,
        "self-normalised": found.self_normalised,
        "doubly robust": found.doubly_robust,
        "gain": lead,
    }
    if (mature["logged"] != mature["candidate"]).any() and (judged["logged"] == judged["candidate"]).all():
        del line["gain"]
        notes.append("No case that would switch can be judged, so there is no estimate of the gain.")
    if found.effective_size < _LEAST_EFFECTIVE_SIZE:
        notes.append("The effective sample is small, so the intervals themselves are rough.")
    return line | {"effective sample size": found.effective_size}, notes


def _guesses(judged: pl.DataFrame, rewards: Reals, known: Any) -> tuple[Reals, Reals]:
    """The reward of the logged and of the candidate's option: a line on its expected value, fitted on the other half."""
    options = [judged[name].to_numpy() for name in ("logged", "candidate")]
    values = [judged[name].fill_nan(None).fill_null(0).to_numpy() for name in ("logged_value", "old_view")]
    guesses = (values[0].copy(), values[1].copy())
    half = np.arange(len(judged)) % 2
    for option in judged["logged"].unique():
        for side in (0, 1):
            fitted_on = (options[0] == option) & known & (half != side)
            if fitted_on.sum() >= 30:
                line = np.linalg.lstsq(
                    np.column_stack([np.ones(fitted_on.sum()), values[0][fitted_on]]), rewards[fitted_on]
                )[0]
                for guess, names, value in zip(guesses, options, values, strict=True):
                    rows = (names == option) & (half == side)
                    guess[rows] = line[0] + line[1] * value[rows]
    return guesses


def what_if(book: Book, chooser: Chooser) -> Findings:
    rows, errors, scores = _compared(book, chooser)
    switched = rows.filter(pl.col("logged") != pl.col("candidate"))
    section = Section(
        "The candidate, on first decisions",
        counts={"cases": len(rows), "would switch": len(switched), "would fail": errors.total()},
    )
    section.notes += [f"{count:,} would fail: {cause}" for cause, count in errors.most_common(3)]
    if book.spec.limits:
        section.notes.append(
            "Cases from a batch pay its shadow prices. A changed candidate may use more or less than the limits allow."
        )
    section.metrics = {
        "expected as logged": rows["logged_value"].mean(),
        "expected by the candidate's own lights": rows["candidate_value"].mean(),
    }
    section.tables.append(
        Figures(
            "Who would switch",
            switched.group_by("logged", "candidate")
            .len("cases")
            .sort("cases", "logged", "candidate", descending=True)
            .to_dicts(),
        )
    )
    if len(rows):
        line, notes = _realised(book, rows)
        section.notes += notes
        section.tables.append(
            Figures(
                "Realised value",
                [{"figure": name, "value": value} for name, value in line.items()],
                "Means a case, with 95% intervals. Later decisions are as logged.",
            )
        )
    pairs = {name: np.array(each).T for name, each in scores.items()}
    agreement = [
        {"model": name, **validation.rank_agreement(*each)}
        for name, each in pairs.items()
        if np.ptp(each, axis=1).all() and (each[0] != each[1]).any()
    ]
    section.tables.append(Figures("Rank agreement", agreement, "Between the logged scores and the candidate's."))
    return Findings(f"Replay of {book.spec.policy}", [], None, [], [section])


def sweep(book: Book, name: str, choosers: dict[float, Chooser]) -> Findings:
    lines: list[dict[str, Any]] = []
    for value, chooser in choosers.items():
        rows = _compared(book, chooser)[0]
        if rows.is_empty():
            raise DataError(f"no logged decision can be decided with {name} = {value:g}")
        found = _realised(book, rows)[0]
        volume = rows["action"].is_in(["approve"] if (book.cases["action"] == "approve").any() else ["contact"]).mean()
        lines.append(
            {
                name: value,
                "volume": volume,
                "expected": rows["candidate_value"].mean(),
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
        "Volume is the share approved, or else contacted. Realised is doubly robust, for the cases that can be judged."
    )
    section = Section(
        f"Sweep of {name}",
        charts=[Chart("Value against volume", "Volume", "Mean a case", curves, "points")],
        tables=[Figures("Sweep", lines, note)],
    )
    return Findings(f"Replay of {book.spec.policy}", [], None, [], [section])

"""Ranking, calibration, and realised against expected value."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from decision.backtest.book import Book
from decision.stats import calibration, ranking
from decision.stats.estimate import Estimate, mean


@dataclass(frozen=True)
class ScoreTest:
    outcome: str
    score: str
    rows: int
    immature: int  # left out even if reported: early defaults alone would make a young book look bad
    unreported: int
    auc: Estimate | None
    overall: calibration.Group | None
    groups: list[calibration.Group]


@dataclass(frozen=True)
class OptionValue:
    option: str
    cases: int
    with_outcome: int
    expected: float | None
    realised: Estimate | None


@dataclass(frozen=True)
class Backtest:
    policy: str
    currency: str
    decisions: int
    scores: list[ScoreTest]
    options: list[OptionValue]
    overall: OptionValue


def backtest(book: Book) -> Backtest:
    reward = next((name for name, outcome in book.outcomes.items() if outcome.reward), None)
    by_option = sorted(book.frame.partition_by("option"), key=len, reverse=True)
    return Backtest(
        policy=book.policy.policy,
        currency=book.policy.currency,
        decisions=book.decisions,
        scores=[_score_test(book, name, outcome.tests) for name, outcome in book.outcomes.items() if outcome.tests],
        options=[_value(part["option"][0], part, reward) for part in by_option],
        overall=_value("all options", book.frame, reward),
    )


def _score_test(book: Book, outcome: str, score: str) -> ScoreTest:
    mature = book.frame.filter(pl.col(f"mature:{outcome}"))
    judged = mature.select(f"outcome:{outcome}", f"score:{outcome}", "weight").drop_nulls()
    actual, scores, weights = (column.to_numpy() for column in judged)
    binary = book.outcomes[outcome].type == "boolean"
    return ScoreTest(
        outcome=outcome,
        score=score,
        rows=len(judged),
        immature=len(book.frame) - len(mature),
        unreported=mature[f"outcome:{outcome}"].null_count(),
        auc=ranking.auc(actual, scores, weights) if binary and 0 < actual.sum() < len(actual) else None,
        overall=calibration.by_score(actual, scores, weights, binary, 1)[0] if len(judged) else None,
        groups=calibration.by_score(actual, scores, weights, binary) if len(judged) else [],
    )


def _value(option: str, cases: pl.DataFrame, reward: str | None) -> OptionValue:
    if reward is not None:
        judged = (
            cases.filter(pl.col(f"mature:{reward}"))
            .select("expected_value", f"outcome:{reward}", "weight")
            .drop_nulls()
        )
        if len(judged):
            expected, realised, weights = (column.to_numpy() for column in judged)
            return OptionValue(
                option,
                len(cases),
                len(judged),
                float(np.average(expected, weights=weights)),
                mean(realised, weights),
            )
    return OptionValue(option, len(cases), 0, None, None)

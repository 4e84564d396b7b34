"""Simulated books for the four shipped policies. The true models are written here, so fitted ones can be checked."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator

from decision.demo import card_book

AS_OF = datetime(2026, 12, 1, 18, tzinfo=UTC)  # working hours across the mainland
_ZONES = {
    "NY": "America/New_York",
    "MA": "America/New_York",
    "IL": "America/Chicago",
    "CO": "America/Denver",
    "CA": "America/Los_Angeles",
}


@dataclass(frozen=True)
class TrueModel:
    """What one model should learn, as an expression with its features in braces."""

    formula: str
    kind: str
    options: dict[str, Any] = field(default_factory=dict)


def _counted_events(row: dict[str, Any]) -> list[dict[str, Any]]:
    """A column `events:KIND` counts what happened half an hour before."""
    return [
        {"kind": name.removeprefix("events:"), "hours_ago": 0.5, "times": times}
        for name, times in row.items()
        if name.startswith("events:")
    ]


@dataclass(frozen=True)
class Book:
    # A column with a colon in its name describes the account's past, and the others are inputs.
    accounts: Callable[[Generator, int], dict[str, Any]]
    # The features that are not inputs, as they were in the simulated history, where offers and treatments were random.
    past: Callable[[Generator, pl.DataFrame], dict[str, Any]]
    truths: dict[str, TrueModel]  # by the name of the model's file
    main_score: str
    events: Callable[[dict[str, Any]], list[dict[str, Any]]] = _counted_events
    training_rows: int = 60_000

    def draw(self, count: int, seed: int) -> pl.DataFrame:
        return pl.DataFrame(self.accounts(np.random.default_rng(seed), count), nan_to_null=True)

    def table(self, count: int, seed: int) -> pl.DataFrame:
        """The same accounts for `Policy.decide_table`, where a column `history:NAME` has become `NAME`."""
        return self.draw(count, seed).rename(lambda name: name.removeprefix("history:"))

    def requests(self, count: int, seed: int) -> list[dict[str, Any]]:
        """The same accounts as arguments of `Policy.decide`."""
        return [
            {
                "inputs": {name: value for name, value in row.items() if ":" not in name},
                "as_of": AS_OF,
                "events": self.events(row),
            }
            for row in self.draw(count, seed).to_dicts()
        ]


def _sometimes(rng: Generator, values: Any, share_missing: float) -> Any:
    return np.where(rng.random(len(values)) < share_missing, np.nan, values)


def _applications(rng: Generator, n: int) -> dict[str, Any]:
    strain = rng.normal(size=n)
    income = rng.lognormal(10.95, 0.45, n)
    odd = rng.random(n) < 0.06
    return {
        "amount": rng.lognormal(9.1, 0.6, n).clip(1000, 50_000).round(-2),
        "months": rng.choice([24, 36, 48, 60], n, p=[0.2, 0.45, 0.15, 0.2]),
        "income": _sometimes(rng, income.round(-2), 0.01),
        "monthly_debt": (income / 12 * rng.beta(2.5, 12, n)).round(),
        "utilisation": (0.4 + 0.2 * strain + rng.normal(0, 0.15, n)).clip(0, 1.1).round(2),
        "late_payments": rng.poisson(np.exp(0.9 * strain - 1)),
        "inquiries": rng.poisson(np.exp(0.4 * strain + 0.1)),
        "history_years": _sometimes(rng, rng.gamma(3, 3.5, n).round(1), 0.04),
        "homeowner": rng.random(n) < 0.45,
        "identity_match": np.where(odd, rng.beta(4, 3, n), rng.beta(20, 1.5, n)).round(2),
        "device": [f"device-{row}" for row in range(n)],
        "history:device_applications": rng.poisson(np.where(odd, 1, 0.05)),
        "documents_complete": rng.random(n) < 0.9,
        "age": rng.integers(18, 76, n),
        "military_covered": rng.random(n) < 0.02,
        "fraud_alert": rng.random(n) < 0.01,
    }


def _other_applications(row: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"kind": "application", "subject": f"applicant {number} on {row['device']}", "hours_ago": 48, "times": 1}
        for number in range(row["history:device_applications"])
    ]


def _past_offers(rng: Generator, loans: pl.DataFrame) -> dict[str, Any]:
    share = rng.choice([1, 0.6], len(loans))
    payment = loans["amount"] * share * (0.13 / 12) / (1 - (1 + 0.13 / 12) ** -loans["months"].cast(float))
    ratio = 12 * (loans["monthly_debt"] + payment) / loans["income"]
    return {"rate": rng.choice([0.09, 0.13, 0.18, 0.25], len(loans)), "share": share, "debt_ratio": ratio}


def _arrears(rng: Generator, n: int) -> dict[str, Any]:
    limit = rng.lognormal(8.2, 0.7, n).clip(500, 30_000).round(-2)
    days = rng.exponential(35, n).clip(1, 150).astype(int)
    return {
        "balance": (limit * rng.beta(1.6, 1, n)).round(),
        "limit": limit,
        "days_past_due": days,
        "times_late": rng.poisson(0.6 + days / 50),
        "promises_broken": rng.poisson(days / 90),
        "deposits_change": rng.normal(-0.03, 0.2, n).clip(-1).round(2),
        "months_on_book": rng.integers(3, 160, n),
        "yearly_margin": rng.lognormal(5.4, 0.7, n).round(),
        "bankrupt": rng.random(n) < 0.02,
        "has_attorney": rng.random(n) < 0.02,
        "dispute_open": rng.random(n) < 0.02,
        "state": (state := rng.choice(list(_ZONES), n)),
        "time_zones": [_ZONES[each] for each in state],
        "events:call": rng.poisson(2, n),
    }


def _customers(rng: Generator, n: int) -> dict[str, Any]:
    strain = rng.normal(size=n)
    return {
        "months_on_book": rng.integers(3, 160, n),
        "monthly_spend": rng.lognormal(6.7, 0.8, n).round(),
        "spend_change": rng.normal(-0.03, 0.25, n).clip(-1).round(2),
        "products": 1 + rng.poisson(0.9, n),
        "complaints": rng.poisson(0.3, n),
        "dormant": rng.random(n) < 0.15,
        "utilisation": (0.35 + 0.2 * strain + rng.normal(0, 0.12, n)).clip(0, 1.1).round(2),
        "late_payments": rng.poisson(np.exp(0.9 * strain - 1.4)),
        "written_consent": rng.random(n) < 0.9,
        "on_national_registry": rng.random(n) < 0.5,
        "time_zones": rng.choice(list(_ZONES.values()), n),
        "events:consent_withdrawn": rng.binomial(1, 0.05, n),
    }


_RISING = ("debt_ratio", "utilisation", "late_payments", "inquiries", "months")
_RISING_FRAUD = (
    *("times_usual", "abroad", "new_device", "in_last_hour", "card_today", "card_spend", "card_frauds"),
    *("device_today", "device_spend", "device_cards", "fraud_neighbours", "merchant_fraud_rate"),
)
BOOKS = {
    "origination": Book(
        _applications,
        _past_offers,
        {
            "pd": TrueModel(
                "logistic(-5.2 + 3 * min(coalesce({debt_ratio}, 0.4), 0.8) + 1.6 * {utilisation} + 0.5 * min({late_payments}, 5)"
                " + 0.15 * {inquiries} - 0.05 * min(coalesce({history_years}, -5), 15) + 0.02 * {months})",
                "scorecard",
                {"monotone": dict.fromkeys(_RISING, 1) | {"history_years": -1}},
            ),
            "lgd": TrueModel(
                "logistic(1.1 - 0.7 * {homeowner} + 0.6 * {utilisation})",
                "lgd",
                {"monotone": {"homeowner": -1, "utilisation": 1}},
            ),
            "ead_share": TrueModel(
                "logistic(-0.3 + 0.015 * {months} + 0.15 * min({late_payments}, 4))",
                "ccf",
                {"monotone": {"months": 1, "late_payments": 1}},
            ),
            "fraud": TrueModel(
                "logistic(1 - 8 * {identity_match} + 0.9 * min({device_applications}, 4))",
                "boosted",
                {"monotone": {"identity_match": -1, "device_applications": 1}},
            ),
            "churn": TrueModel(
                "logistic(-1.2 + 7 * {rate} - 1.8 * {utilisation})",
                "scorecard",
                {"monotone": {"rate": 1, "utilisation": -1}},
            ),
            "take_up": TrueModel(
                "logistic(1.3 - 17 * ({rate} - 0.09) + 2.2 * {utilisation} - 2.5 * (1 - {share}))", "scorecard"
            ),
        },
        "pd_asked",
        _other_applications,
    ),
    "collections": Book(
        _arrears,
        lambda rng, rows: {"approach": rng.choice(["wait", "message", "call", "plan"], len(rows))},
        {
            "cure": TrueModel(
                "logistic(2.6 - 0.025 * {days_past_due} - 0.2 * {times_late} - 0.4 * {promises_broken} + 1.5 * {deposits_change}"
                " + ({approach} == 'message') * (0.5 if {days_past_due} < 25 else 0.05)"
                " + ({approach} == 'call') * (0.65 if {promises_broken} == 0 else 0.1)"
                " + ({approach} == 'plan') * clip(0.1 - 2.5 * {deposits_change}, -0.2, 1.4))",
                "uplift",
                {"arm": "approach", "control": "wait"},
            ),
            "leave": TrueModel(
                "logistic(-2.4 - 0.006 * {months_on_book} + ({approach} == 'call') * (1.3 if {days_past_due} < 25 else 0.3))",
                "uplift",
                {"arm": "approach", "control": "wait"},
            ),
            "hardship": TrueModel("logistic(-2.2 - 7 * {deposits_change} + 0.2 * {times_late})", "scorecard"),
            "lgd": TrueModel("logistic(0.9 + 0.25 * {promises_broken} - 0.004 * {months_on_book})", "lgd"),
            "ccf": TrueModel("logistic(-0.9 + 0.15 * {times_late} - {deposits_change})", "ccf"),
        },
        "cure",
    ),
    "retention": Book(
        _customers,
        lambda rng, rows: {"approach": rng.choice(["nothing", "fee_waiver", "bonus"], len(rows))},
        {
            "stay": TrueModel(
                "logistic(0.7 + 0.008 * {months_on_book} + 0.4 * {products} + 2 * {spend_change} - 0.8 * {complaints}"
                " + (-0.9 * ({approach} != 'nothing') if {dormant} else"
                " ({approach} == 'fee_waiver') * (0.9 if {spend_change} < -0.2 else 0.05)"
                " + ({approach} == 'bonus') * (1.4 if {complaints} > 0 else 0.3)))",
                "uplift",
                {"arm": "approach", "control": "nothing"},
            ),
            "lifetime_value": TrueModel(
                "(80 + 0.55 * min({monthly_spend}, 5000) + 120 * {products}) * (0.3 if {dormant} else 1)", "regression"
            ),
            "pd": TrueModel("logistic(-4.8 + 2.2 * {utilisation} + 0.6 * min({late_payments}, 5))", "scorecard"),
        },
        "stay_anyway",
    ),
    "fraud": Book(
        card_book.transactions,
        lambda rng, rows: {"times_usual": rows["amount"] / rows["usual_amount"]},
        {
            "fraud": TrueModel(
                "logistic(-7.9 + 0.7 * log(clip({times_usual}, 0.5, 30)) + 1.3 * (not {card_present}) + 1.2 * {abroad}"
                " + 1.5 * {new_device} + (2 if {merchant} == 'gift_cards' else 1 if {merchant} == 'electronics' else 0)"
                " + 0.4 * min({in_last_hour}, 5) + 0.2 * clip({card_today} - 2, 0, 6) + 0.2 * clip({device_today} - 2, 0, 6)"
                " + 0.5 * log(clip({card_spend} / 200, 1, 10)) + 0.5 * log(clip({device_spend} / 300, 1, 10))"
                " + 0.5 * clip({device_cards} - 1, 0, 4) + 1.5 * min({card_frauds}, 2) + 1.5 * min({fraud_neighbours}, 2)"
                " + 5 * sqrt(min(coalesce({merchant_fraud_rate}, 0), 0.3)))",
                "boosted",
                {"monotone": dict.fromkeys(_RISING_FRAUD, 1) | {"card_present": -1}},
            )
        },
        "fraud",
        card_book.events_before,
        training_rows=200_000,  # fraud is rare, and this model has many features
    ),
}

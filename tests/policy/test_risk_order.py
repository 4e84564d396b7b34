"""A simulated account that is made riskier in one input never does better under a shipped policy."""

from datetime import timedelta
from functools import cache, partial

import numpy as np
import polars as pl
import pytest

import decision
from decision.authoring.templates import shipped
from decision.demo.books import AS_OF, BOOKS

ACCOUNTS = 20_000


def raised(name, *steps):
    return [(pl.col(name) + step).alias(name) for step in steps]


def lowered(name, *steps):
    return [(pl.col(name) - step).clip(0).alias(name) for step in steps]


def set_to(name, value):
    return [pl.lit(value).alias(name)]


RISKIER = {
    "origination": {
        "late_payments": raised("late_payments", 1, 2, 6),
        "utilisation": raised("utilisation", 0.02, 0.15, 0.7),
        "inquiries": raised("inquiries", 1, 5),
        "monthly_debt": raised("monthly_debt", 20, 200, 2000),
        "income": [pl.col("income") * share for share in (0.97, 0.7, 0.2, None)],
        "history_years": [*lowered("history_years", 1, 10), pl.col("history_years") * None],
        "homeowner": set_to("homeowner", False),
        "identity_match": lowered("identity_match", 0.01, 0.1, 0.4),
        "device_applications": raised("device_applications", 1, 4),
        "fraud_alert": set_to("fraud_alert", True),
    },
    # A larger amount is left out, because it also earns more and can be worth an analyst's time.
    "fraud": {
        "usual_amount": [(pl.col("usual_amount") * share).clip(1) for share in (0.95, 0.3)],
        "merchant": set_to("merchant", "gift_cards"),
        "card_present": set_to("card_present", False),
        "abroad": set_to("abroad", True),
        "new_device": set_to("new_device", True),
        "in_last_hour": raised("in_last_hour", 1, 4),
        "card_today": raised("card_today", 1, 6),
        "card_spend": raised("card_spend", 50, 2000),
        "device_today": raised("device_today", 1, 6),
        "device_spend": raised("device_spend", 50, 2000),
        "device_cards": raised("device_cards", 1, 4),
        "card_frauds": raised("card_frauds", 1, 2),
        "fraud_neighbours": raised("fraud_neighbours", 1, 2),
        "merchant_fraud_rate": raised("merchant_fraud_rate", 0.01, 0.2),
        "card_is_blocked": set_to("card_is_blocked", True),
        "reported_stolen": set_to("reported_stolen", True),
    },
    "collections": {
        "days_past_due": raised("days_past_due", 1, 10, 60),
        "times_late": raised("times_late", 1, 4),
        "promises_broken": raised("promises_broken", 1, 3),
        "deposits_change": [(pl.col("deposits_change") - step).clip(-1) for step in (0.02, 0.3)],
        "months_on_book": lowered("months_on_book", 3, 50),
    },
    "retention": {
        "utilisation": raised("utilisation", 0.02, 0.15, 0.7),
        "late_payments": raised("late_payments", 1, 2, 6),
    },
}


def log_uniform(rng, low, high, count):
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def spread_applications(rng, count):
    return {
        "amount": log_uniform(rng, 500, 50_000, count).round(),
        "months": rng.integers(12, 61, count),
        "income": log_uniform(rng, 5000, 500_000, count).round(),
        "monthly_debt": log_uniform(rng, 1, 5000, count).round() - 1,
        "utilisation": rng.uniform(0, 1.3, count),
        "late_payments": rng.geometric(0.45, count) - 1,
        "inquiries": rng.geometric(0.35, count) - 1,
        "history_years": rng.uniform(0, 40, count),
        "identity_match": 1 - rng.random(count) ** 3,
        "device_applications": rng.geometric(0.7, count) - 1,
        "documents_complete": rng.random(count) < 0.7,
        "age": rng.integers(16, 90, count),
        "military_covered": rng.random(count) < 0.2,
        "fraud_alert": rng.random(count) < 0.15,
    }


def spread_transactions(rng, count):
    return {
        "amount": log_uniform(rng, 1, 20_000, count),
        "usual_amount": log_uniform(rng, 1, 2000, count),
        "card_present": rng.random(count) < 0.5,
        "abroad": rng.random(count) < 0.5,
        "new_device": rng.random(count) < 0.5,
        "customer_value": log_uniform(rng, 1, 20_000, count),
        "reachable": rng.random(count) < 0.6,
        "in_last_hour": rng.integers(0, 7, count),
        "card_today": rng.geometric(0.3, count) - 1,
        "card_spend": log_uniform(rng, 1, 10_000, count),
        "device_today": rng.geometric(0.3, count) - 1,
        "device_spend": log_uniform(rng, 1, 10_000, count),
        "device_cards": rng.geometric(0.5, count) - 1,
        "card_frauds": rng.geometric(0.8, count) - 1,
        "fraud_neighbours": rng.geometric(0.8, count) - 1,
        "merchant_fraud_rate": rng.random(count) ** 8,
        "card_is_allowed": rng.random(count) < 0.1,
    }


def spread_customers(rng, count):
    return {
        "monthly_spend": log_uniform(rng, 1, 20_000, count),
        "spend_change": rng.uniform(-1, 1, count),
        "complaints": rng.integers(0, 5, count),
        "utilisation": rng.uniform(0, 1.3, count),
        "late_payments": rng.geometric(0.45, count) - 1,
    }


def spread_arrears(rng, count):
    return {
        "balance": log_uniform(rng, 10, 30_000, count),
        "limit": log_uniform(rng, 300, 50_000, count),
        "days_past_due": rng.integers(1, 200, count),
        "times_late": rng.integers(0, 8, count),
        "promises_broken": rng.integers(0, 5, count),
        "deposits_change": rng.uniform(-1, 1, count),
        "yearly_margin": log_uniform(rng, 5, 3000, count),
    }


SPREAD = {
    "origination": spread_applications,
    "collections": spread_arrears,
    "fraud": spread_transactions,
    "retention": spread_customers,
}


@cache
def template(name):
    return decision.load(shipped(name))


@cache
def accounts(name):
    """Half come from the template's book, and half are spread over the whole range of each input."""
    half = ACCOUNTS // 2
    spread = BOOKS[name].table(half, seed=11).with_columns(**SPREAD[name](np.random.default_rng(12), half))
    rows = pl.concat([BOOKS[name].table(half, seed=13), spread], how="vertical_relaxed")
    # A table brings its own history, and a count that it lacks would be unknown.
    counts = [count for count, history in template(name).definition.spec.history.items() if history.count]
    return rows.with_columns(**{count: 0 for count in counts if count not in rows})


def decide(name, rows, **observed):
    rows = rows.with_columns(pl.lit(value).alias(node) for node, value in observed.items())
    result = template(name).decide_table(rows, observed=list(observed), as_of=AS_OF)
    assert result["error"].drop_nulls().to_list() == []
    return result


def rank(result, worst_first):
    return result["option"].replace_strict(worst_first, range(len(worst_first)))


def assert_none(rows, wrong):
    assert not wrong.any(), f"{wrong.sum()} accounts, such as {rows.filter(wrong).row(0, named=True)}"


def loan_answers(rows):
    """The first answer to each application, and the later answer for each finding."""
    # After a review, documents can arrive only if some were missing.
    incomplete = rows.with_columns(documents_complete=False)
    answer = partial(decide, "origination")
    later = {
        "cleared": answer(rows, offer="review", concern=False, documents_arrive=False),
        "concern": answer(rows, offer="review", concern=True, documents_arrive=False),
        "cleared with documents": answer(incomplete, offer="review", concern=False, documents_arrive=True),
        "documents": answer(incomplete, offer="ask_documents", concern=False, documents_arrive=True),
        "no documents": answer(incomplete, offer="ask_documents", concern=False, documents_arrive=False),
    }
    return answer(rows), later


def loan_in_the_end(first, later):
    """The loan that each applicant gets if their documents arrive and no concern is found."""
    return first.select(
        pl.when(pl.col("option") == "review")
        .then(later["cleared with documents"][term])
        .when(pl.col("option") == "ask_documents")
        .then(later["documents"][term])
        .otherwise(term)
        .alias(term)
        for term in ("term_lent", "term_apr")
    )


def assert_no_better_loan(rows, safer, riskier):
    assert_none(rows, riskier["term_lent"].fill_null(0) > safer["term_lent"].fill_null(0))
    assert_none(rows, riskier["term_apr"] < safer["term_apr"])


@pytest.fixture(scope="module")
def safer_loans():
    return loan_answers(accounts("origination"))


@pytest.mark.parametrize("name", RISKIER["origination"])
def test_a_riskier_applicant_never_gets_more_a_lower_price_or_fewer_checks(name, safer_loans):
    rows = accounts("origination")
    first, later = safer_loans
    order = {"block": 0, "review": 1, "contact": 2, "approve": 3}
    for change in RISKIER["origination"][name]:
        riskier_first, riskier_later = loan_answers(rows.with_columns(change))
        assert_none(rows, riskier_first["action"].replace_strict(order) > first["action"].replace_strict(order))
        assert_no_better_loan(rows, loan_in_the_end(first, later), loan_in_the_end(riskier_first, riskier_later))
        for finding in later:
            assert_no_better_loan(rows, later[finding], riskier_later[finding])
    assert (riskier_first["option"] != first["option"]).any()


def test_the_applications_reach_every_option(safer_loans):
    first, _ = safer_loans
    assert {f"ev_{option}" for option in first["option"]} == {name for name in first.columns if name.startswith("ev_")}


def test_a_fraud_alert_leads_to_verification_and_then_to_the_same_loan():
    rows = accounts("origination")
    without = loan_answers(rows.with_columns(fraud_alert=False))
    alerted = loan_answers(rows.with_columns(fraud_alert=True))
    assert_none(rows, (without[0]["option"] != "decline") != (alerted[0]["option"] == "review"))
    assert loan_in_the_end(*alerted).equals(loan_in_the_end(*without))


def test_every_loan_is_affordable_at_its_own_rate_and_amount(safer_loans):
    rows = accounts("origination")
    first, later = safer_loans
    for result in (first, *later.values()):
        monthly_rate = result["term_apr"] / 12
        payment = result["term_lent"] * monthly_rate / (1 - (1 + monthly_rate) ** -rows["months"])
        assert_none(rows, 12 * (rows["monthly_debt"] + payment) > 0.55 * rows["income"].fill_null(0) + 1e-6)


@pytest.mark.parametrize("name", RISKIER["fraud"])
def test_a_riskier_transaction_is_never_let_through_where_a_safer_one_was_stopped(name):
    rows = accounts("fraud")
    findings = [{"screen": screen, "cleared": cleared} for screen in ("step_up", "review") for cleared in (False, True)]
    order = ["block", "review", "step_up", "approve"]
    for observed in ({}, *findings):
        safer = rank(decide("fraud", rows, **observed), order)
        for change in RISKIER["fraud"][name]:
            riskier = rank(decide("fraud", rows.with_columns(change), **observed), order)
            assert_none(rows, riskier > safer)
        assert (riskier < safer).any()


def test_the_allow_list_lets_small_amounts_through_unless_the_card_is_blocked_or_stolen():
    rows = accounts("fraud")
    usual = decide("fraud", rows.with_columns(card_is_allowed=False))["option"]
    allowed = decide("fraud", rows.with_columns(card_is_allowed=True))["option"]
    is_exempt = (rows["amount"] <= 500) & ~rows["card_is_blocked"] & ~rows["reported_stolen"]
    assert_none(rows, is_exempt & (allowed != "approve"))
    assert_none(rows, ~is_exempt & (allowed != usual))
    assert (allowed != usual).any()


@pytest.mark.parametrize("name", RISKIER["retention"])
def test_a_riskier_customer_never_gains_an_offer(name):
    rows = accounts("retention").with_columns(registry_checked=AS_OF.date(), last_purchase=None, last_inquiry=None)
    order = ["nothing", "fee_waiver", "bonus"]
    safer = rank(decide("retention", rows), order)
    for change in RISKIER["retention"][name]:
        riskier = rank(decide("retention", rows.with_columns(change)), order)
        assert_none(rows, riskier > safer)
    assert (riskier < safer).any()


@pytest.mark.parametrize("name", RISKIER["collections"])
def test_a_riskier_debtor_who_may_be_contacted_is_never_left_alone_in_place_of_a_suspension(name):
    # Where contact is barred, waiting rightly stands in for the plan or the specialist that would be best.
    rows = accounts("collections").with_columns(
        bankrupt=False, has_attorney=False, dispute_open=False, last_conversation=AS_OF - timedelta(days=30)
    )
    suspended = decide("collections", rows)["option"] == "suspend"
    assert suspended.any()
    for change in RISKIER["collections"][name]:
        assert_none(rows, suspended & (decide("collections", rows.with_columns(change))["option"] == "wait"))

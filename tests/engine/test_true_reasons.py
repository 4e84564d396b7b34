"""No reason is untrue in its direction, on simulated accounts that reach the edges of each input's range.

The checker knows only what the words claim, and tests each claim by deciding changed copies of the accounts.
"""

import re
import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest

import decision
from decision.authoring.templates import shipped
from decision.demo.books import AS_OF, BOOKS
from decision.pipeline.decide import decide
from decision.pipeline.table.inputs import TableInputs
from decision.tables.table import Table

ACCOUNTS = 20_000
HIGH, LOW = 1, -1
# Each text, with the quantity that it speaks of and the side that it claims.
CLAIMS = {
    "Amount requested is too high": ("amount", HIGH),
    "Amount requested is too low to cover the cost of the loan": ("amount", LOW),
    "Repayment term requested is too long": ("months", HIGH),
    "Repayment term requested is too short": ("months", LOW),
    "Income is insufficient for the amount requested": ("income", LOW),
    "Existing monthly obligations are too high": ("monthly_debt", HIGH),
    "Obligations, with this loan, would be too high in relation to income": ("debt_ratio", HIGH),
    "Card balances are too high in relation to limits": ("utilisation", HIGH),
    "Late payments on past or present credit": ("late_payments", HIGH),
    "Too many recent applications for credit": ("inquiries", HIGH),
    "Credit history is too short": ("history_years", LOW),
    "Type of residence": ("homeowner", LOW),
    "Identity could not be fully verified": ("identity_match", LOW),
    "Other applications came from the same device": ("device_applications", HIGH),
    "The balance owed is too high": ("balance", HIGH),
    "The credit limit is too high for the account's risk": ("limit", HIGH),
    "The account is too far past due": ("days_past_due", HIGH),
    "Payments were often late before": ("times_late", HIGH),
    "Earlier promises to pay were not kept": ("promises_broken", HIGH),
    "Deposits have fallen": ("deposits_change", LOW),
    "The account has been open only a short time": ("months_on_book", LOW),
    "The account is little used": ("yearly_margin", LOW),
    "The amount is large": ("amount", HIGH),
    "The amount is unusually large for this card": ("times_usual", HIGH),
    "The card was not present": ("card_present", LOW),
    "The transaction was made abroad": ("abroad", HIGH),
    "The device has not been used with this card before": ("new_device", HIGH),
    "There were many transactions in a short time": ("in_last_hour", HIGH),
    "The card was used many times in a day": ("card_today", HIGH),
    "Spending on the card was high in the last day": ("card_spend", HIGH),
    "The device was used many times in a day": ("device_today", HIGH),
    "Spending from the device was high in the last day": ("device_spend", HIGH),
    "Several cards were used on the same device": ("device_cards", HIGH),
    "Fraud was recently reported on this card": ("card_frauds", HIGH),
    "A card or device was shared with an account on which fraud was reported": ("fraud_neighbours", HIGH),
    "Fraud was recently reported at this merchant": ("merchant_fraud_rate", HIGH),
}
WITHOUT_DIRECTION = {"This kind of merchant is often used for fraud"}
RANGES = {
    "origination": {
        "amount": (500, 50_000),
        "months": (12, 60),
        "income": (0, 400_000),
        "monthly_debt": (0, 6000),
        "utilisation": (0, 1.5),
        "late_payments": (0, 12),
        "inquiries": (0, 12),
        "history_years": (0, 45),
        "identity_match": (0, 1),
        "device_applications": (0, 8),
    },
    "collections": {
        "balance": (0, 30_000),
        "limit": (0, 50_000),
        "days_past_due": (1, 240),
        "times_late": (0, 15),
        "promises_broken": (0, 8),
        "deposits_change": (-1, 1),
        "months_on_book": (0, 300),
        "yearly_margin": (-100, 3000),
    },
    "fraud": {
        "amount": (0, 10_000),
        "usual_amount": (1, 500),
        "customer_value": (0, 5000),
        "in_last_hour": (0, 12),
        "card_today": (0, 30),
        "card_spend": (0, 10_000),
        "device_today": (0, 30),
        "device_spend": (0, 10_000),
        "device_cards": (0, 12),
        "card_frauds": (0, 4),
        "fraud_neighbours": (0, 4),
        "merchant_fraud_rate": (0, 1),
    },
    "retention": {"monthly_spend": (0, 10_000), "utilisation": (0, 1.5), "late_payments": (0, 12)},
}
# What must rise for the account to stand better: the value of what it asked for, or a score that a rule reads.
STANDINGS = {
    "origination": [pl.col(f"ev_loan_{apr}_1") for apr in (0.09, 0.13, 0.18, 0.25)]
    + [-pl.col("pd_asked"), -pl.col("fraud"), -pl.col("lgd")],
    "collections": [pl.col("ev_wait") - pl.col("ev_suspend"), pl.col("ev_wait") - pl.col("ev_plan")],
    "fraud": [pl.col("ev_approve") - pl.col("ev_block")],
}


def usual_accounts(name, policy, seed):
    accounts = BOOKS[name].table(ACCOUNTS, seed)
    history = [each for each in policy.definition.history if each.name not in accounts]
    no_events = {
        each.name: pl.lit("2000-01-01T00:00:00Z" if each.measure == "last" else each.if_never) for each in history
    }
    return accounts.with_columns(**no_events)


def widened(accounts, ranges, seed):
    """A tenth of each input's values are spread over its range, and a further tenth lie at its two ends."""
    rng = np.random.default_rng(seed)
    for name, (low, high) in ranges.items():
        draw = rng.random(len(accounts))
        spread = low + (high - low) * rng.random(len(accounts)) ** 2
        wide = pl.Series(np.select([draw < 0.05, draw < 0.1], [low, high], spread)).cast(accounts[name].dtype)
        accounts = accounts.with_columns(wide.zip_with(pl.Series(draw < 0.2), accounts[name]).alias(name))
    return accounts


def reasons_of(policy, accounts, observed=()):
    results = decide(TableInputs(policy, Table.of(accounts), observed, round(AS_OF.timestamp() * 1e6)).requests())
    parts = results.parts
    assert not results.errors
    return {row: own for part in parts for row, own in zip(part.places.tolist(), part.reasons, strict=True) if own}


def quantity(accounts, name):
    if name == "debt_ratio":
        payment = accounts["amount"] * (0.13 / 12) / (1 - (1 + 0.13 / 12) ** -accounts["months"].cast(float))
        return 12 * (accounts["monthly_debt"] + payment) / accounts["income"].clip(1)
    return accounts["amount"] / accounts["usual_amount"] if name == "times_usual" else accounts[name].cast(float)


def moved(accounts, name, side, ranges):
    """Copies of the accounts, in which the quantity lies ever further to one side."""
    if name in ("debt_ratio", "times_usual"):
        divisor = "income" if name == "debt_ratio" else "usual_amount"
        factors = [1.05, 1.2, 1.5, 2, 4, 20, 1e6]
        return [accounts.with_columns((pl.col(divisor).clip(1) / each**side).clip(1)) for each in factors]
    if accounts[name].dtype == pl.Boolean:
        return [accounts.with_columns(pl.lit(side == HIGH).alias(name))]
    values = accounts[name].cast(float).to_numpy()
    end = np.maximum(values, ranges[name][1]) if side == HIGH else np.minimum(values, ranges[name][0])
    steps = [(end - values) * share for share in (0.005, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)]
    if accounts[name].dtype.is_integer():
        span = int(np.abs(end - values).max())
        steps = [side * step for step in (1, 2, *range(3, span, 1 + span // 50), span)]
    copies = [np.clip(values + step, np.minimum(values, end), np.maximum(values, end)) for step in steps]
    return [accounts.with_columns(pl.Series(name, each)) for each in copies]


def untruths(name, policy, usual, accounts, reasons, observed=(), claims=CLAIMS):
    """By text and fault, the rows of which that text is untrue."""

    def decided(copies):
        results = policy.decide_table(pl.concat(copies), observed, as_of=AS_OF)
        assert results["error"].null_count() == len(results), results["error"].drop_nulls()[0]
        standing = results.select(each.alias(str(index)) for index, each in enumerate(STANDINGS[name])).to_numpy()
        is_granted = ~results["adverse"] & (results["action"] == "approve")
        if name == "collections":
            # Waiting must win on its merits. The pack also imposes it on worse arrears, where a closed contact is best.
            is_granted = (results["option"] == "wait") & (results["ev_wait"] >= results["ev_suspend"])
        shape = len(copies), len(copies[0])
        return (
            standing.reshape(*shape, -1),
            results["adverse"].to_numpy().reshape(shape),
            is_granted.to_numpy().reshape(shape),
        )

    found = {}
    for text, (subject, side) in claims.items():
        rows = np.array([row for row, own in reasons.items() if any(each.text == text for each in own)], int)
        if not len(rows):
            continue
        told = accounts[rows]
        values = quantity(told, subject).to_numpy()
        declared = policy.definition.spec.inputs.get(subject)
        if subject in told and told[subject].dtype == pl.Boolean:
            reference = 0.5
        elif declared and declared.typical is not None:
            reference = declared.typical
        else:  # the median of the training data, give or take sampling and a step of their deciles
            reference = quantity(usual, subject).quantile(0.5 - 0.1 * side)
        standing, _, _ = decided([told])
        back, adverse_back, _ = decided(moved(told, subject, -side, RANGES[name]))
        _, _, granted_further = decided(moved(told, subject, side, RANGES[name]))
        faults = {
            "not beyond the reference": ~((values - reference) * side > 0),
            "going back would not help": ~((back > standing + 1e-12).any((0, 2)) | ~adverse_back.all(0)),
            "going further is approved": granted_further.any(0),
        }
        found |= {(text, fault): rows[wrong].tolist() for fault, wrong in faults.items() if wrong.any()}
    return found


def with_one_wording(name, folder):
    """The template as a user may have written it: each input has one plain `reason`, for its usual side."""
    shutil.copytree(shipped(name), folder, dirs_exist_ok=True)
    text = (folder / "policy.yaml").read_text()
    text = re.sub(r"(reason_if_high: [^,}]*),\s*reason_if_low: [^,}]*", r"\1", text)
    text = text.replace("max: 50000, changeable: true", "max: 50000, changeable: down")
    text = text.replace("Repayment term requested is too long", "Repayment term requested")
    (folder / "policy.yaml").write_text(re.sub("reason_if_(high|low|true|false)", "reason", text))
    return folder


@pytest.mark.parametrize("wordings", ["as shipped", "one"])
@pytest.mark.parametrize("name", ["origination", "collections", "fraud"])
def test_no_reason_is_untrue_in_its_direction(name, wordings, tmp_path):
    policy = decision.load(shipped(name) if wordings == "as shipped" else with_one_wording(name, tmp_path))
    usual = usual_accounts(name, policy, seed=5)
    accounts = widened(usual, RANGES[name], seed=6)
    reasons = reasons_of(policy, accounts)
    assert len(reasons) > 150
    assert untruths(name, policy, usual, accounts, reasons) == {}

    texts = Counter(each.text for own in reasons.values() for each in own if each.kind == "input")
    assert texts.keys() <= {*CLAIMS, *WITHOUT_DIRECTION, "Repayment term requested"}
    assert len(texts) >= 5
    for row, own in reasons.items():
        rules = [each.code for each in own if each.kind == "rule"]
        assert len({each.text for each in own}) == len(own) <= max(4, len(rules))
        assert not {"price-by-grade", "price-floor", "no-price-covers-cost", "default-cutoff", "fraud-cutoff"} & {
            *rules
        }
        for each in own:
            if each.kind == "missing":
                assert quantity(accounts[row], each.code.removesuffix("_missing").removesuffix("_asked"))[0] is None
    if (name, wordings) == ("origination", "as shipped"):
        assert [row for row, own in reasons.items() if own[0].kind == "other"] == []


@pytest.mark.parametrize(
    ("name", "observed", "finding"),
    [
        ("origination", {"offer": "review", "concern": True}, "concern"),
        ("origination", {"offer": "review", "concern": False}, None),
        ("collections", {"treatment": "specialist", "found_hardship": True}, "found_hardship"),
        ("fraud", {"screen": "review", "cleared": False}, "cleared"),
        ("fraud", {"screen": "review", "cleared": True}, None),
    ],
)
def test_after_a_review_reasons_are_true_and_name_the_finding_that_decided(name, observed, finding):
    policy = decision.load(shipped(name))
    usual = usual_accounts(name, policy, seed=7)
    accounts = widened(usual.head(4000), RANGES[name], seed=8).with_columns(
        **{k: pl.lit(v) for k, v in observed.items()}
    )
    nodes = list(observed)
    if name == "origination":
        accounts = accounts.with_columns(documents_arrive=pl.col("documents_complete").not_())
        nodes.append("documents_arrive")
    reasons = reasons_of(policy, accounts, nodes)
    assert reasons
    assert untruths(name, policy, usual, accounts, reasons, nodes) == {}
    named = {row for row, own in reasons.items() if any(each.kind == "finding" for each in own)}
    if finding is None:
        assert not named
        return
    other = policy.decide_table(accounts.with_columns(pl.col(finding).not_()), nodes, as_of=AS_OF)
    decisive = {row for row in reasons if not other["adverse"][row]}
    assert len(decisive) > 50
    assert decisive <= named


def test_the_retention_template_takes_no_adverse_decision_and_so_gives_no_reason():
    policy = decision.load(shipped("retention"))
    accounts = usual_accounts("retention", policy, seed=5)
    left_out = {name: pl.lit(None) for name in policy.definition.spec.inputs if name not in accounts}
    assert reasons_of(policy, widened(accounts.with_columns(**left_out), RANGES["retention"], seed=6)) == {}

"""The simulated book of the fraud template: separate transactions, each with a history of its own."""

from typing import Any

import numpy as np
from numpy.random import Generator

MERCHANTS = ["groceries", "fuel", "dining", "travel", "electronics", "gift_cards"]
USUAL_MERCHANT_SHARES = [0.4, 0.18, 0.26, 0.07, 0.07, 0.02]


def transactions(rng: Generator, n: int) -> dict[str, Any]:
    usual = rng.lognormal(3.9, 0.5, n).round()
    odd = rng.random(n) < 0.06
    inputs: dict[str, Any] = {
        "amount": (usual * rng.lognormal(1.3 * odd, 0.9, n)).round(2),
        "usual_amount": usual,
        "merchant": np.where(odd, rng.choice(MERCHANTS, n), rng.choice(MERCHANTS, n, p=USUAL_MERCHANT_SHARES)),
        "card_present": rng.random(n) < np.where(odd, 0.2, 0.65),
        "abroad": rng.random(n) < np.where(odd, 0.35, 0.04),
        "new_device": rng.random(n) < np.where(odd, 0.6, 0.05),
        "customer_value": rng.lognormal(6.4, 0.8, n).round(),
        "reachable": rng.random(n) < 0.9,
        "reported_stolen": rng.random(n) < 0.0005,
        "card": [f"card-{row}" for row in range(n)],
        "device": [f"device-{row}" for row in range(n)],
        "merchant_id": [f"merchant-{row}" for row in range(n)],
    }

    # An odd purchase often has an odd history too, but each can come without the other.
    busy = rng.random(n) < np.where(odd, 0.2, 0.03)
    shared = rng.random(n) < np.where(odd, 0.2, 0.03)
    in_last_hour = rng.poisson(np.where(busy, 1.5, 0.3))
    card_today = in_last_hour + rng.poisson(np.where(busy, 2.5, 1))
    card_spend = card_today * np.ceil(usual * rng.lognormal(0.8 * busy, 0.6, n))
    card_frauds = rng.poisson(0.04, n)
    same_device = ~inputs["new_device"] & (rng.random(n) < 0.5)  # as for the card's other purchases today
    # Each other customer on the device made one purchase today, with a card of their own.
    other_cards = rng.poisson(np.where(shared, 2, 0.1))
    others_spend = other_cards * np.ceil(rng.lognormal(4 + shared, 0.8, n))
    merchant_is_breached = rng.random(n) < 0.05
    merchant_sales = np.where(merchant_is_breached, rng.integers(4, 80, n), rng.poisson(3, n))
    merchant_frauds = np.where(merchant_is_breached, rng.integers(1, 4, n), 0)
    history = {
        "in_last_hour": in_last_hour,
        "card_today": card_today,
        "card_spend": card_spend,
        "card_frauds": card_frauds,
        "device_today": np.where(same_device, card_today, 0) + other_cards,
        "device_spend": np.where(same_device, card_spend, 0) + others_spend,
        "device_cards": other_cards + (same_device & (card_today > 0)),
        "fraud_neighbours": rng.binomial(other_cards, 0.15),
        "merchant_fraud_rate": merchant_frauds / np.where(merchant_sales > 0, merchant_sales, np.nan),
        "card_is_blocked": rng.random(n) < 0.0005,
        "card_is_allowed": rng.random(n) < 0.002,
    }
    background = {
        "card:same_device": same_device,
        "device:other_cards": other_cards,
        "device:others_spend": others_spend,
        "merchant:sales": merchant_sales,
        "merchant:frauds": merchant_frauds,
    }
    return inputs | {f"history:{name}": values for name, values in history.items()} | background


def events_before(row: dict[str, Any]) -> list[dict[str, Any]]:
    """The events from which the template works out this row's history values."""
    card = row["card"]
    today = row["history:card_today"]
    last_hour = row["history:in_last_hour"]
    elsewhere = {"device": f"earlier device of {card}", "merchant_id": f"earlier merchant of {card}"}
    own = {
        "kind": "transaction",
        "amount": row["history:card_spend"] / max(today, 1),
        "ids": {} if row["card:same_device"] else elsewhere,
    }
    shopper = {"subject": f"shopper before {card}", "ids": dict.fromkeys(["card", "device"], f"before {card}")}
    events = [
        own | {"hours_ago": 0.5, "times": last_hour},
        own | {"hours_ago": 6, "times": today - last_hour},
        {"kind": "was_fraud", "hours_ago": 40 * 24, "times": row["history:card_frauds"], "ids": elsewhere},
        shopper | {"kind": "transaction", "hours_ago": 20 * 24, "times": row["merchant:sales"]},
        shopper | {"kind": "was_fraud", "hours_ago": 20 * 24, "times": row["merchant:frauds"]},
        {"kind": "blocked_cards_added", "hours_ago": 24, "times": int(row["history:card_is_blocked"])},
        {"kind": "allowed_cards_added", "hours_ago": 24, "times": int(row["history:card_is_allowed"])},
    ]
    other_cards = row["device:other_cards"]
    for number in range(other_cards):
        name = f"neighbour {number} of {card}"
        neighbour = {"subject": name, "ids": {"card": name, "merchant_id": elsewhere["merchant_id"]}, "times": 1}
        amount = row["device:others_spend"] / other_cards
        events.append(neighbour | {"kind": "transaction", "hours_ago": 6, "amount": amount})
        if number < row["history:fraud_neighbours"]:
            events.append(neighbour | {"kind": "was_fraud", "hours_ago": 2})
    return [event for event in events if event["times"]]

"""Simulated streams of card transactions, and their history values worked out in the plainest way."""

import math
import random
from dataclasses import dataclass
from itertools import combinations

import networkx as nx
import polars as pl

from decision.times import DAY, HOUR

START = 1_750_000_000 * 10**6
MOST_SHARED = 5
POLICY = f"""
inputs:
  amount: {{type: number}}
  shop_type: {{type: category}}
  abroad: {{type: boolean, default: false}}
  card: {{type: id}}
  device: {{type: id, optional: true}}
  shop: {{type: id}}
parameters: {{large: 50}}
events:
  transaction: {{amount: amount, values: [shop_type, abroad]}}
  spend: {{amount: amount, options: [approve]}}
outcomes:
  was_fraud: {{type: boolean, after_days: 5, if_unreported: false}}
history:
  own: {{count: transaction, hours: 30}}
  on_account: {{sum: transaction, per: account, days: 2}}
  card_spend: {{sum: spend, per: card, days: 1}}
  card_mean: {{mean: transaction, per: card, days: 3}}
  card_idle: {{hours_since: transaction, per: card}}
  card_last: {{latest: amount, of: transaction, per: card, days: 4}}
  shop_largest: {{max: transaction, per: shop, days: 2}}
  shop_large: {{count: transaction, where: 'amount > large and shop_type != "fuel"', per: shop, days: 3}}
  shop_abroad: {{mean: abroad, of: transaction, per: shop, days: 3}}
  shop_cards: {{distinct: card, of: transaction, per: shop, days: 1}}
  shop_earlier: {{distinct: subject, of: transaction, per: shop, days: 2, ends_days_ago: 1}}
  device_types: {{distinct: shop_type, of: transaction, per: device, days: 7}}
  shop_frauds: {{count: was_fraud, per: shop, days: 4}}
  shop_lost: {{sum: was_fraud, per: shop}}
  shop_fraud_rate: {{mean: was_fraud, of: transaction, per: shop, days: 3, ends_days_ago: 1}}
  neighbours: {{linked: transaction, through: [card, device], days: 2, most_shared: {MOST_SHARED}}}
  near_frauds: {{linked: was_fraud, through: [card, device], days: 2, most_shared: {MOST_SHARED}}}
  far_frauds: {{linked: was_fraud, through: [card, device], hops: 2, days: 2, most_shared: {MOST_SHARED}}}
  triangles: {{triangles: was_fraud, through: [card, device], days: 2, most_shared: {MOST_SHARED}}}
decisions: {{screen: {{options: [approve, block]}}}}
utilities: {{gain: 1 if screen == "approve" else 0}}
rules:
  spending-limit: {{when: card_spend + amount > 150, require: [block]}}
"""
INPUTS = ("amount", "shop_type", "abroad", "card", "device", "shop")


@dataclass
class Transaction:
    request_id: str
    subject_id: str
    account_id: str
    as_of: int
    amount: float
    shop_type: str
    abroad: bool | None
    card: str
    device: str | None
    shop: str
    was_fraud: bool
    was_fraud_at: int | None  # when it was first reported
    was_fraud_corrected_at: int | None  # when that report was turned round
    option: str = ""

    def inputs(self):
        return {name: getattr(self, name) for name in INPUTS if getattr(self, name) is not None}

    def reports(self):
        if self.was_fraud_corrected_at is not None:
            return [(self.was_fraud_at, not self.was_fraud), (self.was_fraud_corrected_at, self.was_fraud)]
        return [] if self.was_fraud_at is None else [(self.was_fraud_at, self.was_fraud)]

    def known_as_fraud_since(self, time):
        known = [report for report in self.reports() if report[0] <= time]
        return known[-1][0] if known and known[-1][1] else None


def simulated_stream(seed, count):
    """In order of time. Times are whole hours, so that ties and the edges of windows come up often."""
    rng = random.Random(seed)
    stream = []
    for number, hour in enumerate(sorted(rng.randrange(12 * 24) for _ in range(count))):
        person = min(rng.randrange(30), rng.randrange(30))
        as_of = START + hour * HOUR
        reported = as_of + rng.choice([0, 1, 5, 24, 50]) * HOUR if rng.random() < 0.3 else None
        stream.append(
            Transaction(
                request_id=f"r{number}",
                subject_id=f"s{person}",
                account_id=rng.choice(["", "a", "b"]),
                as_of=as_of,
                amount=round(rng.uniform(-10, 100), 2),
                shop_type=rng.choice(["fuel", "food", "travel"]),
                abroad=rng.choice([True, False, None]),
                card=str(person if rng.random() < 0.85 else rng.randrange(30)),
                device=rng.choice([None, "gateway", "gateway", str(person), str(person // 3), str(rng.randrange(30))]),
                shop=rng.choice(["big", "big", "big", "small", f"m{rng.randrange(10)}"]),
                was_fraud=reported is not None and rng.random() < 0.7,
                was_fraud_at=reported,
                was_fraud_corrected_at=reported + rng.choice([1, 30]) * HOUR
                if reported and rng.random() < 0.3
                else None,
            )
        )
    return stream


def as_frame(stream):
    frame = pl.DataFrame([vars(each) for each in stream], infer_schema_length=None)
    return frame.with_columns(pl.col("as_of", "^.*_at$").cast(pl.Int64).cast(pl.Datetime("us", "UTC")))


def expected_values(stream):
    """Each transaction's history values. It also sets each one's `option`."""
    rows = []
    for place, each in enumerate(stream):
        rows.append(_values(each, stream[:place]))
        each.option = "block" if rows[-1]["card_spend"] + each.amount > 150 + 1e-9 else "approve"
    return rows


def _values(new, past):
    time = new.as_of

    def same(name, days=math.inf, ends=0):
        end = time - ends * DAY
        sharing = [each for each in past if getattr(new, name) and getattr(each, name) == getattr(new, name)]
        return [each for each in sharing if end - days * DAY < each.as_of <= end]

    def frauds(some, days):
        return [each for each in some if (each.known_as_fraud_since(time) or -math.inf) > time - days * DAY]

    def mean(values):
        return math.fsum(values) / len(values) if values else None

    of_account = [
        each for each in same("subject_id", 2) if not new.account_id or each.account_id in ("", new.account_id)
    ]
    old_enough = same("shop", 3, ends=1)
    graph = _links(new, [each for each in past if each.as_of > time - 2 * DAY])
    flagged = {each.subject_id for each in frauds(past, 2)}
    near = set(graph[new.subject_id])
    far = set(nx.single_source_shortest_path_length(graph, new.subject_id, 2)) - {new.subject_id}
    clean = graph.subgraph((set(graph) - flagged) | {new.subject_id})
    return {
        "own": len(same("subject_id", 1.25)),
        "on_account": math.fsum(each.amount for each in of_account),
        "card_spend": math.fsum(each.amount for each in same("card", 1) if each.option == "approve"),
        "card_mean": mean([each.amount for each in same("card", 3)]),
        "card_idle": min([(time - each.as_of) / HOUR for each in same("card")], default=36_500 * 24),
        "card_last": max([(each.as_of, each.amount) for each in same("card", 4)], default=(0, None))[1],
        "shop_largest": max([each.amount for each in same("shop", 2)], default=None),
        "shop_large": sum(each.amount > 50 and each.shop_type != "fuel" for each in same("shop", 3)),
        "shop_abroad": mean([bool(each.abroad) for each in same("shop", 3)]),
        "shop_cards": len({each.card for each in same("shop", 1)}),
        "shop_earlier": len({each.subject_id for each in same("shop", 2, ends=1)}),
        "device_types": len({each.shop_type for each in same("device", 7)}),
        "shop_frauds": len(frauds(same("shop"), 4)),
        "shop_lost": math.fsum(each.amount for each in frauds(same("shop"), 10**6)),
        "shop_fraud_rate": mean([each.known_as_fraud_since(time) is not None for each in old_enough]),
        "neighbours": len(near),
        "near_frauds": len(near & flagged),
        "far_frauds": len(far & flagged),
        "triangles": nx.triangles(graph, new.subject_id) - nx.triangles(clean, new.subject_id),
    }


def _links(new, recent):
    graph = nx.Graph()
    graph.add_node(new.subject_id)
    for name in ("card", "device"):
        for value in {getattr(each, name) for each in recent} - {None}:
            users = {each.subject_id for each in recent if getattr(each, name) == value}
            if len(users - {new.subject_id}) <= MOST_SHARED:
                graph.add_edges_from(
                    combinations(users | ({new.subject_id} if getattr(new, name) == value else set()), 2)
                )
    return graph

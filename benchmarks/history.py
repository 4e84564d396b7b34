"""`make bench-history`: history values for a file beside pandas, and for live calls on a journal of ten million events."""

import os
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import psutil

import decision
from benchmarks import load, service, workload
from benchmarks.timing import in_turn, rate, report
from decision.garbage import rarely_collected
from decision.journal.journal import Journal
from decision.journal.records import CONFIRMED, Event, EventDetails, new_ids
from decision.policy.history.kinds import outcome_kind
from decision.times import DAY, now
from decision.v1 import decision_pb2 as pb
from tests.postgres import Cluster, query

WINDOWS = (1, 7, 30)
DELAY = 7
EVENTS = int(os.environ.get("EVENTS", "10000000"))
CUSTOMERS = EVENTS // 10
MERCHANTS = EVENTS // 100
SMALL_MERCHANTS = 2000  # each has ten events
_EVENTS_A_COMMIT = 50_000  # PostgreSQL ends a transaction that stays idle for ten seconds
_IDS = "  card: {type: id}\n  device: {type: id}\n  merchant: {type: id}\n  amount: {type: number}\n"
HISTORY = """
events: {transaction: {amount: amount}}
outcomes: {was_fraud: {type: boolean}}
history:
  card_hour: {count: transaction, per: card, hours: 1}
  card_spend: {sum: transaction, per: card, days: 1}
  card_mean: {mean: transaction, per: card, days: 30}
  card_idle: {hours_since: transaction, per: card, days: 30}
  device_day: {count: transaction, per: device, days: 1}
  device_cards: {distinct: card, of: transaction, per: device, days: 7}
  device_largest: {max: transaction, per: device, days: 7}
  device_frauds: {count: was_fraud, per: device, days: 30}
  merchant_day: {count: transaction, per: merchant, days: 1}
  merchant_mean: {mean: transaction, per: merchant, days: 30}
  merchant_cards: {distinct: card, of: transaction, per: merchant, days: 30}
  merchant_frauds: {count: was_fraud, per: merchant, days: 30}
  fraud_neighbours: {linked: was_fraud, through: [card, device], days: 30}
"""


def book_policy(folder: Path) -> Path:
    """The twelve history values of the fraud handbook."""
    lines = [
        "policy: book",
        "inputs: {amount: {type: number}, terminal: {type: id}}",
        "events: {transaction: {amount: amount}}",
        "outcomes: {fraud: {type: boolean}}",
        "decisions: {screen: {options: [approve]}}",
        "history:",
    ]
    for days in WINDOWS:
        delayed = f"per: terminal, days: {days}, ends_days_ago: {DELAY}"
        lines.append(f"  customer_count_{days}: {{count: transaction, days: {days}}}")
        lines.append(f"  customer_mean_{days}: {{mean: transaction, days: {days}}}")
        lines.append(f"  terminal_count_{days}: {{count: transaction, {delayed}}}")
        lines.append(f"  terminal_risk_{days}: {{mean: fraud, of: transaction, {delayed}}}")
    (path := folder / "book.yaml").write_text("\n".join(lines))
    return path


def with_pandas(frame: pd.DataFrame) -> pd.DataFrame:
    """Grouped rolling windows, without a Python call for each group. The rows must be in order of time."""
    found = {}
    by_customer = frame.sort_values("subject_id", kind="stable")
    by_terminal = frame.sort_values("terminal", kind="stable")
    customers = by_customer.set_index("as_of").groupby("subject_id")["amount"]
    terminals = by_terminal.set_index("as_of").groupby("terminal")["fraud"]

    def totals(groups, days: int, rows: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
        window = groups.rolling(f"{days}D")
        return pd.Series(window.count().to_numpy(), rows.index), pd.Series(window.sum().to_numpy(), rows.index)

    young, young_frauds = totals(terminals, DELAY, by_terminal)
    for days in WINDOWS:
        count, spent = totals(customers, days, by_customer)
        found[f"customer_count_{days}"] = count - 1
        found[f"customer_mean_{days}"] = (spent - frame["amount"]) / (count - 1)
        count, frauds = totals(terminals, DELAY + days, by_terminal)
        found[f"terminal_count_{days}"] = count - young
        found[f"terminal_risk_{days}"] = (frauds - young_frauds) / (count - young)
    return frame.assign(**found)


def features(folder: Path) -> None:
    path = Path(os.environ.get("DATA", "data")) / "handbook_transactions.parquet"
    if not path.exists():
        sys.exit(f"{path} is missing: set DATA to the folder that holds it")
    rows = pl.read_parquet(path).rename({"time": "as_of", "customer": "subject_id"})
    rows = rows.with_columns(fraud_at=pl.col("as_of") + pl.duration(days=DELAY))
    policy = book_policy(folder)
    frame = rows.to_pandas()
    theirs = with_pandas(frame)
    for column in decision.features(policy, rows).drop(rows.columns):
        expected = theirs[column.name].replace([np.inf, -np.inf], np.nan)
        np.testing.assert_allclose(column.cast(pl.Float64).to_numpy(), expected, atol=1e-6, err_msg=column.name)
    # Ten copies, each a little later, put ten times as many events in every window.
    later = (rows.with_columns(pl.col("as_of", "fraud_at") + pl.duration(minutes=copy)) for copy in range(10))
    denser = pl.concat(later).sort("as_of")
    own, peer, large = in_turn(
        rate(lambda: decision.features(policy, rows), len(rows)),
        rate(lambda: with_pandas(frame), len(rows)),
        rate(lambda: decision.features(policy, denser), len(denser)),
        rounds=3,
    )
    report("features", len(rows) / own, "pandas", len(rows) / peer, 5, " s")
    print(f"Ten times the rows take {len(denser) / large:.2f} s, which is {10 * own / large:.1f} times as long")


def _draw(count: int, rng: np.random.Generator) -> Iterator[tuple[str, dict[str, str], float]]:
    """Simulated transactions: each one's subject, ids and amount. Merchants' sizes follow Zipf's law."""
    customers = rng.integers(CUSTOMERS, size=count)
    shares = 1 / np.arange(2, MERCHANTS + 2)
    merchants = rng.choice(MERCHANTS, count, p=shares / shares.sum())
    # Most use their own device, some a household's, and a few come through one gateway.
    kinds = rng.choice(3, count, p=[0.8, 0.18, 0.02])
    amounts = np.round(rng.lognormal(3.5, 1, count), 2)
    for customer, merchant, kind, amount in zip(
        *(each.tolist() for each in (customers, merchants, kinds, amounts)), strict=True
    ):
        device = (f"d{customer}", f"h{customer // 3}", "gateway")[kind]
        yield f"s{customer}", {"card": f"c{customer}", "device": device, "merchant": f"m{merchant}"}, amount


@rarely_collected()
def fill(store: str) -> None:
    """The events cover 90 days. A tenth are with one merchant, and those all lie within its longest window."""
    rng = np.random.default_rng(0)
    end = now()
    times = np.concatenate(
        [end - rng.integers(90 * DAY, size=EVENTS - EVENTS // 10), end - rng.integers(29 * DAY, size=EVENTS // 10)]
    )
    merchants = np.full(EVENTS, "", object)
    merchants[-(EVENTS // 10) :] = "largest"
    small = np.flatnonzero(times[: -(EVENTS // 10)] > end - 29 * DAY)[: 10 * SMALL_MERCHANTS]
    merchants[small] = [f"small{place % SMALL_MERCHANTS}" for place in range(len(small))]
    order = np.argsort(times)
    with closing(Journal(store)) as journal:
        for first in range(0, EVENTS, _EVENTS_A_COMMIT):
            some = order[first : first + _EVENTS_A_COMMIT]
            events = []
            columns = (
                times[some].tolist(),
                merchants[some],
                new_ids(len(some), int(times[some[0]])),
                rng.random(len(some)),
            )
            for (subject, ids, amount), at, merchant, key, draw in zip(_draw(len(some), rng), *columns, strict=True):
                details = EventDetails(ids | {"merchant": merchant or ids["merchant"]}).packed()
                kind = outcome_kind("was_fraud") if draw < 0.005 else "transaction"
                events.append(Event(subject, kind, at, key, "", amount, CONFIRMED, "", "", at, details))
            with journal.transaction():
                journal.add_events(events)


def bodies(count: int, policy: str, merchants: list[str] | None = None) -> list[bytes]:
    accounts = cycle(workload.accounts(1000, seed=5)[0].to_dicts())
    named = cycle(merchants or [""])
    return [
        pb.DecideRequest(
            policy=policy,
            request_id=str(uuid.uuid4()),
            subject_id=subject,
            inputs=next(accounts) | ids | {"amount": amount, "merchant": next(named) or ids["merchant"]},
        ).SerializeToString()
        for subject, ids, amount in _draw(count, np.random.default_rng())
    ]


def policies(folder: Path) -> Path:
    """The reference policy with the ids as inputs, and the same with history that its rules and utilities read."""
    text = (folder / "policy.yaml").read_text() + "\n" + _IDS
    names = [line.split(":")[0].strip() for line in HISTORY.split("history:\n")[1].splitlines()]
    reading = (
        f"utilities:\n  unusual: -0.0001 * ({' + '.join(f'coalesce({name}, 0)' for name in names)}) * (not blocked)\n"
    )
    limit = "rules:\n  velocity: {when: card_hour >= 5, forbid: [approve], reason: Used too often}\n"
    with_history = text.replace("utilities:\n", reading).replace("rules:\n", limit) + HISTORY
    for name, each in (("plain", text), ("history", with_history)):
        (folder / f"{name}.yaml").write_text(each.replace("policy: reference", f"policy: {name}"))
    return folder


def measure(folder: Path, name: str, store: str) -> None:
    small = [f"small{number}" for number in range(SMALL_MERCHANTS)]
    with service.ours(folder, folder / "plain.yaml", policy=folder / "history.yaml", store=store) as server:

        def calls(policy: str, merchants: list[str] | None = None, count: int = 6000, callers: int = 64) -> float:
            result = load.drive(server.address, service.DECIDE, bodies(count, policy, merchants), callers=callers)
            assert not result.others, result.others
            return result.rate

        start = time.perf_counter()
        calls("history", ["largest"], 1, 1)
        print(f"{name}: the first call about the largest merchant took {time.perf_counter() - start:.1f} s")
        print(
            f"{name}: the first 20,000 calls, which read the busy merchants, ran at {calls('history', count=20_000):,.0f}/s"
        )
        plain, history, largest, smallest = in_turn(
            lambda: calls("plain"),
            lambda: calls("history"),
            lambda: calls("history", ["largest"], 2000),
            lambda: calls("history", small, 2000),
        )
        report(f"Decide with history, {name}", history, "without history", plain, 0.5)
        report(f"The largest merchant, {name}", largest, "merchants with ten events", smallest, 0.5)
        print(f"{name}: the server uses {psutil.Process(server.process.pid).memory_info().rss / 2**20:,.0f} MB")


def live(folder: Path) -> None:
    policies(folder)
    fill(store := str(folder / "events.db"))
    measure(folder, "SQLite", store)
    with Cluster(".") as cluster:
        fill(store := cluster.new_database())
        query(store, "VACUUM ANALYZE")
        measure(folder, "PostgreSQL", store)


if __name__ == "__main__":
    workload.run([features, live])

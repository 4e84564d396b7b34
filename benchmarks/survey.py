"""`make bench-survey`: each interface on simulated inputs that nothing was tuned to. It looks for gaps, so one round will do."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

import decision
from benchmarks import load, rulebook, service, workload
from decision.authoring.templates import shipped
from decision.demo.books import BOOKS
from decision.v1 import decision_pb2 as pb
from tests.postgres import Cluster

ROWS, JOURNAL = 100_000, int(os.environ.get("JOURNAL", 10_000_000))
NOON = datetime(2027, 1, 4, 18, tzinfo=UTC)
FILLER = """
policy: filler
inputs: {gain: {type: number}}
decisions: {step: {options: {wait: {action: no_action}, call: {action: contact, channel: call}}}}
utilities: {u: gain if step == "call" else 0}
"""


def seconds(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*arguments: object) -> float:
    line = [sys.executable, "-m", "decision", *map(str, arguments)]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{each:,.{0 if each >= 100 else 2}f}" if isinstance(each, float) else str(each) for each in cells),
        "|",
        flush=True,
    )


def fitted(folder: Path, name: str, frame: pl.DataFrame, leaves: int = 0) -> tuple[Path, pl.DataFrame]:
    """A policy around one model of all the columns: ours, or with `leaves`, LightGBM's."""
    rng = np.random.default_rng(0)
    effects = np.column_stack(
        [each.to_numpy() if each.dtype.is_numeric() else each.hash().to_numpy() % 3 - 1.0 for each in frame]
    )
    bad = rng.random(len(frame)) < 1 / (
        1 + np.exp(2 - np.sin(effects) @ rng.normal(size=frame.width) * 2 / frame.width**0.5)
    )
    if leaves:
        model = decision.import_model(
            lightgbm.LGBMClassifier(num_leaves=leaves, n_estimators=300, verbose=-1).fit(frame.to_pandas(), bad)
        )
    else:
        model = decision.train(frame.head(20_000).with_columns(bad=bad[:20_000]), target="bad", kind="boosted")
    model.save(folder / f"{name}.json")
    content = {
        "policy": name,
        "inputs": {each.name: {"type": "number" if each.dtype.is_numeric() else "category"} for each in frame},
        "models": {"pd": {"file": f"{name}.json"}},
        "decisions": {"verdict": {"options": ["approve", "block"]}},
        "utilities": {"u": '1 - 3 * pd if verdict == "approve" else 0'},
    }
    (folder / f"{name}.yaml").write_text(json.dumps(content))
    return folder / f"{name}.yaml", frame


def book(name: str, count: int) -> pl.DataFrame:
    frame, inputs = (
        BOOKS[name].draw(count, 11).select(pl.exclude("^.*:.*$")),
        decision.load(shipped(name)).definition.spec.inputs,
    )
    return frame.with_columns(**dict.fromkeys(inputs.keys() - frame.columns))


def policies(folder: Path) -> None:
    """With reasons. Times are in ms, and the rest are decisions a second."""
    rng, reference = np.random.default_rng(1), workload.accounts(ROWS, seed=12)[0]
    rulebook.as_policy(folder)
    words = {f"c{index}": "level " + pl.Series(rng.zipf(1.3, ROWS) % 2000).cast(pl.String) for index in range(20)}
    cases = [
        *((shipped(name) / "policy.yaml", book(name, ROWS)) for name in BOOKS),
        (folder / "rulebook.yaml", reference),
        fitted(folder, "leaves-255", reference.select(workload.NUMBERS), leaves=255),
        fitted(folder, "inputs-200", pl.DataFrame(rng.normal(size=(ROWS, 200)))),
        fitted(folder, "levels-2000", pl.DataFrame(words)),
    ]
    row(
        "Policy",
        "Adverse",
        "`load`, ms",
        "`decide`",
        "with reasons",
        "`decide_table` of 100",
        "of 100,000",
        "`Decide`",
        "`DecideBatch`",
        "`batch --dry-run`",
        "`batch`",
    )
    for path, frame in cases:
        row(*_through_each_interface(folder, path, frame))


def _through_each_interface(folder: Path, path: Path, frame: pl.DataFrame):
    policy, accounts, data = decision.load(path), frame.head(1000).to_dicts(), folder / "survey.parquet"
    policy.warm_up()
    decided = [policy.decide(each, as_of=NOON, events=[]) for each in accounts]
    yield from (
        policy.name,
        f"{np.mean([each.adverse for each in decided]):.0%}",
        1000 * seconds(lambda: decision.load(path)),
    )
    yield 1000 / seconds(lambda: [policy.decide(each, as_of=NOON, events=[]).option for each in accounts])
    yield 1000 / seconds(lambda: [policy.decide(each, as_of=NOON, events=[]).reasons for each in accounts])
    # A table must say that no card is on a list, or the rules on lists would leave its rows without an option.
    table = frame.with_columns(**{each.name: False for each in policy.definition.history if each.measure == "listed"})
    yield 10_000 / seconds(lambda: [policy.decide_table(table.head(100)) for _ in range(100)])
    yield ROWS / seconds(lambda: policy.decide_table(table))
    messages = [pb.DecideRequest(policy=policy.name, inputs=each, as_of=NOON).SerializeToString() for each in accounts]
    with service.ours(folder, policy=path) as server:
        yield service.unary(server.address, count=5000, accounts=messages).rate
        yield service.batched(server.address, 16, messages)
    frame.with_columns(subject_id=pl.int_range(ROWS).shuffle(0)).write_parquet(data)
    for options in (["--dry-run"], ["--store", folder / f"{policy.name}.db"]):
        yield ROWS / command(
            "batch", path, data, "--output", folder / "out.parquet", "--as-of", NOON.isoformat(), *options
        )


def calls(folder: Path) -> None:
    """The median ms of one call through `decision.Client`, on an empty journal and a large one."""
    (folder / "filler.yaml").write_text(FILLER)
    rng, columns = np.random.default_rng(2), {}
    times = pl.datetime_range(NOON - timedelta(100), NOON, timedelta(100) / JOURNAL, eager=True).head(JOURNAL)
    filling = {
        "subject_id": rng.integers(JOURNAL // 10, size=JOURNAL),
        "gain": rng.normal(size=JOURNAL) - 0.5,
        "as_of": times,
    }
    pl.DataFrame(filling).write_parquet(folder / "filler.parquet")
    with Cluster() as cluster:
        for name, store in (("SQLite", str(folder / "large.db")), ("PostgreSQL", cluster.new_database())):
            columns[f"{name}, empty"] = dict(_each_call(folder, store))
            took = command(
                "batch",
                folder / "filler.yaml",
                folder / "filler.parquet",
                "--output",
                folder / "out.parquet",
                "--store",
                store,
            )
            print(f"{name}: filled at {JOURNAL / took:,.0f}/s", flush=True)
            columns[f"{name}, {JOURNAL:,}"] = dict(_each_call(folder, store))
    row("", *columns)
    for name in next(iter(columns.values())):
        row(name, *(each[name] for each in columns.values()))


def _each_call(folder: Path, store: str):
    accounts, rng = book("collections", 1000).to_dicts(), np.random.default_rng()

    def subject() -> str:
        return str(rng.integers(JOURNAL // 10))

    def median(work, items=range(100)) -> float:
        return 1000 * float(np.median([seconds(lambda each=each: work(each)) for each in items]))

    def asked(account: dict) -> dict:
        return {"policy": "collections", "inputs": account, "subject_id": subject(), "as_of": NOON}

    with ExitStack() as stack:
        server = stack.enter_context(
            service.ours(folder, "--http", "127.0.0.1:0", policy=shipped("collections"), store=store)
        )
        client = stack.enter_context(decision.Client(server.address, timeout=120))
        yield (
            "`Decide`, with `us-collections` history",
            median(lambda each: client.decide(**asked(each)), accounts[:200]),
        )
        yield "`DecideBatch` of 1,000", median(lambda _: client.decide_batch(map(asked, accounts)), range(3))
        made = client.decide_batch(map(asked, accounts))
        ids, contacts, reviews = (
            [each.id for each in made if each.action in actions][:100]
            for actions in (("no_action", "block"), ("contact",), ("review",))
        )
        yield "`GetDecision`", median(client.get_decision, ids)
        yield "`Explain`", median(client.explain, ids[:20])
        yield "`CheckContact`", median(lambda each: client.check_contact(each, NOON), contacts)
        yield (
            "`RecordOverride`",
            median(lambda each: client.record_override(each, "wait", "who", "why", as_of=NOON), reviews),
        )
        yield "`RecordOutcomes` of 1", median(lambda each: client.record_outcome(each, {"cured": True}), ids)
        yield (
            "of 1,000",
            median(
                lambda n: client.record_outcomes(
                    {"decision_id": each.id, "values": {"loss_share": n}} for each in made
                ),
                range(3),
            ),
        )
        yield "`RecordEvents` of 1", median(lambda _: client.record_event("call", subject_id=subject()))
        yield (
            "of 1,000 events",
            median(lambda _: client.record_events({"kind": "call", "subject_id": subject()} for _ in made), range(3)),
        )
        yield "`ListDecisions` of a subject", median(lambda _: list(client.list_decisions(subject_id=subject())))
        yield (
            "the whole review queue",
            median(lambda _: list(client.list_decisions(action="review", open_only=True)), range(3)),
        )
        yield "`ListPolicies`", median(lambda _: client.list_policies())
        messages = [
            pb.DecideRequest(**asked(accounts[at % 1000]), request_id=os.urandom(16).hex()).SerializeToString()
            for at in range(6400)
        ]
        yield "`Decide` a second, 64 callers", load.drive(server.address, service.DECIDE, messages, callers=64).rate
    yield "`decision erase`", 1000 * command("erase", "nobody", "--store", store)


def http(folder: Path) -> None:
    """By h2load, from Debian's nghttp2-client, with one body and no request id."""
    account = workload.accounts(500, seed=13)[0].to_dicts()
    bodies = {
        "decide": (1, {"policy": "reference", "inputs": account[0]}),
        "decide-batch": (500, {"requests": [{"policy": "reference", "inputs": each} for each in account]}),
    }
    with service.ours(folder, "--http", "127.0.0.1:0") as server:
        for path, (size, body) in bodies.items():
            (folder / "body.json").write_text(json.dumps(body))
            count, callers = (10_000, 64) if size == 1 else (24, 4)
            line = [
                "h2load",
                "--h1",
                f"-c{callers}",
                f"-n{count}",
                f"-d{folder / 'body.json'}",
                "-Hcontent-type: application/json",
            ]
            said = subprocess.run(
                [*line, f"http://{server.also['http']}/v1/{path}"], check=True, capture_output=True, text=True
            ).stdout
            assert f"{count} 2xx" in said
            row(f"POST /v1/{path}, decisions a second", size * float(re.search(r"([\d.]+) req/s", said)[1]))


def commands(folder: Path) -> None:
    """Seconds for the whole process, on the origination template."""
    policy, columns = shipped("origination"), []
    for count in (1000, 200_000):
        store, data, out = (
            ("--store", folder / f"{count}.db"),
            folder / "accounts.csv",
            ("--output", folder / "out.parquet"),
        )
        frame, rng = book("origination", count), np.random.default_rng(3)
        frame.with_columns(
            subject_id=pl.int_range(count), bad=rng.random(count) < frame["utilisation"].fill_null(0.3).to_numpy() / 4
        ).write_csv(data)
        times = {"batch": command("batch", policy, data, *out, *store, "--as-of", "2024-01-01T00:00:00Z")}
        ids = pl.read_parquet(out[1]).select("decision_id", "subject_id", defaulted="bad")
        ids.write_csv(folder / "outcomes.csv")
        ids.select("subject_id", kind=pl.lit("call"), time=pl.lit("2024-01-01T00:00:00Z")).write_csv(
            folder / "events.csv"
        )
        training = (
            "train",
            data,
            "--target",
            "bad",
            "--exclude",
            "subject_id,device",
            "--output",
            folder / "model.json",
            "--kind",
        )
        lines = {
            "check": ("check", policy),
            "decide": ("decide", policy, "--input", policy / "account.json"),
            "train, scorecard": (*training, "scorecard"),
            "train, boosted": (*training, "boosted"),
            "score": ("score", folder / "model.json", data, *out),
            "outcomes": ("outcomes", folder / "outcomes.csv", *store),
            "events": ("events", folder / "events.csv", *store),
            "explain": ("explain", ids["decision_id"][0], *store),
            "backtest": ("backtest", "origination", "--output", folder / "report.html", *store),
            "replay": ("replay", "origination", *store),
            "export": ("export", "origination", *out, *store),
            "verify": ("verify", *store),
            "prune": ("prune", "--older-than", 0, *store),
            "backup": ("backup", folder / f"copy-{count}.db", *store),
        }
        columns.append(times | {name: command(*line) for name, line in lines.items()})
    row("Command", "1,000 rows", "200,000")
    for name in columns[0]:
        row(f"`{name}`", *(each[name] for each in columns))


if __name__ == "__main__":
    workload.run([policies, calls, http, commands])

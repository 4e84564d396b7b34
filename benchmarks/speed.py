"""`make bench`: the reference workload beside its peers. Each figure is the median of rounds taken in turn."""

import os
import sqlite3
import statistics
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np

import decision
from benchmarks import load, peers, workload
from decision import times
from decision.journal.journal import Journal
from decision.runtime.decider import Decider
from decision.runtime.requests import Request
from decision.service.process import running_server
from decision.v1 import decision_pb2 as pb

ROUNDS = 5
TABLE_ROWS = 100_000
CALLING_OPTIONS = (
    "{approve: {action: approve}, review: {action: review}, "
    "contact: {action: contact, channel: call}, block: {action: block}}"
)
HISTORY = """
history:
  calls: {count: call, days: 7, per: account}
  since_talk: {days_since: conversation, per: account}
  since_call: {days_since: call}
"""
PACK_FACTS = "{state: IL, bankrupt: false, has_attorney: false, dispute_open: false}"


def in_turn(*measures: Callable[[], float]) -> list[float]:
    """One round warms up and is not counted."""
    rounds = [[measure() for measure in measures] for _ in range(ROUNDS + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def rate(work: Callable[[], object], count: int) -> Callable[[], float]:
    def measure() -> float:
        start = time.perf_counter()
        work()
        return count / (time.perf_counter() - start)

    return measure


def report(what: str, ours: float, peer_name: str, peer: float, goal: float | None = None) -> None:
    verdict = "" if goal is None else f"  goal {goal}x {'met' if ours / peer >= goal else 'MISSED'}"
    print(
        f"{what:<38}{ours:>11,.0f}/s   {peer_name:<28}{peer:>9,.0f}/s {ours / peer:>7.2f}x{verdict}",
        flush=True,
    )


def sessions(policy: decision.Policy, threads: int) -> dict:
    return {
        name: peers.onnx_session(score.model.predictor, len(score.features), threads)
        for name, score in policy.definition.scores.items()
    }


def table(folder: Path, policy: decision.Policy) -> None:
    frame, matrix = workload.accounts(TABLE_ROWS, seed=2)
    feed, results = {"x": matrix.astype(np.float32)}, policy.decide_table(frame)
    assert results["error"].count() == 0
    for threads in sorted({1, os.cpu_count()}):
        models = sessions(policy, threads)
        for name, model in models.items():  # float32 thresholds move a few rows
            assert np.quantile(abs(model.run(None, feed)[0][:, 0] - results[name].to_numpy()), 0.99) < 1e-5
        ours, peer = in_turn(
            rate(lambda threads=threads: policy.decide_table(frame, threads=threads), TABLE_ROWS),
            rate(lambda models=models: [model.run(None, feed) for model in models.values()], TABLE_ROWS),
        )
        report(f"decide_table, threads: {threads}", ours, "ONNX Runtime, models only", peer, 2.5)


def single(folder: Path, policy: decision.Policy) -> None:
    frame, matrix = workload.accounts(2000, seed=3)
    accounts, rows = frame.to_dicts(), matrix.astype(np.float32)
    models, diagram = sessions(policy, 1), peers.AgrumDiagram()

    def peer_decide(row: np.ndarray) -> tuple[str, float]:
        return diagram.solve(
            row, **{name: model.run(None, {"x": row[None]})[0].item() for name, model in models.items()}
        )

    for account, row in zip(accounts[:50], rows, strict=False):
        ours = policy.decide(account)
        if all(each.allowed for each in ours.alternatives):
            assert abs(peer_decide(row)[1] - ours.expected_value) < 0.01
    ours, peer = in_turn(
        rate(
            lambda: [((d := policy.decide(each)).option, d.expected_value) for each in accounts],
            len(accounts),
        ),
        rate(lambda: [peer_decide(row) for row in rows], len(rows)),
    )
    report("decide, one account", ours, "ONNX Runtime + pyAgrum", peer, 15)


def requests(count: int, seed: int) -> list[pb.DecideRequest]:
    accounts = workload.accounts(count, seed)[0].to_dicts()
    return [pb.DecideRequest(policy="reference", subject_id=f"s{i}", inputs=each) for i, each in enumerate(accounts)]


def service(folder: Path, policy: decision.Policy) -> None:
    calls, batch_calls, size, store = 9600, 40, 500, folder / "journal.db"
    unary, batches = (
        requests(16, seed=4),
        [pb.DecideBatchRequest(requests=requests(size, seed)) for seed in (5, 6)],
    )
    with running_server([folder / "policy.yaml"], store) as server, load.echo_server() as echo:
        ours, limit, lone, lone_limit, batched = in_turn(
            lambda: load.drive(server.address, "Decide", unary, 64, calls, folder),
            lambda: load.drive(echo, "Decide", unary, 64, calls, folder),
            lambda: load.drive(server.address, "Decide", unary[:1], 1, 1000, folder),
            lambda: load.drive(echo, "Decide", unary[:1], 1, 1000, folder),
            lambda: size * load.drive(server.address, "DecideBatch", batches, 2, batch_calls, folder),
        )
    with closing(sqlite3.connect(store)) as journal:  # h2load cannot see a gRPC error, but the journal can
        assert journal.execute("SELECT count(*) FROM decisions").fetchone()[0] == (ROUNDS + 1) * (
            calls + 1000 + size * batch_calls
        )
    report("Decide, durable, 64 callers", ours, "bare grpcio echo", limit, 0.5)
    report("Decide, durable, 1 caller", lone, "bare grpcio echo", lone_limit)
    report("DecideBatch of 500, durable", batched, "our Decide, 64 callers", ours)


def reasons(folder: Path, policy: decision.Policy) -> None:
    """The reference policy ranks no inputs, as the peers cannot. Here it does, on accounts of which half are adverse."""
    text = (folder / "policy.yaml").read_text()
    (folder / "reasons.yaml").write_text(text.replace("ranked_reasons: 0", "ranked_reasons: 4"))
    drawn = sorted(requests(400, seed=8), key=lambda request: policy.decide(dict(request.inputs)).adverse)
    unary, calls = drawn[:8] + drawn[-8:], 9600
    assert sum(policy.decide(dict(request.inputs)).adverse for request in unary) == 8
    with (
        running_server([folder / "reasons.yaml"], folder / "on.db") as on,
        running_server([folder / "policy.yaml"], folder / "off.db") as off,
    ):
        ours, without = in_turn(
            *(partial(load.drive, each.address, "Decide", unary, 64, calls, folder) for each in (on, off))
        )
    with closing(sqlite3.connect(folder / "on.db")) as journal:
        assert journal.execute("SELECT count(*) FROM decisions").fetchone()[0] == (ROUNDS + 1) * calls
    report("Decide with reasons, half adverse", ours, "the same without", without, 0.7)


def history(folder: Path, policy: decision.Policy) -> None:
    """A million logged decisions on 100,000 subjects. Each call is for a random subject, with its own inputs and id."""
    plain = (folder / "policy.yaml").read_text().replace("[approve, review, contact, block]", CALLING_OPTIONS)
    counted = plain.replace("x2 > 1.5", "x2 > 1.5 or calls >= 7 or since_talk < 7") + HISTORY
    packed = (
        plain
        + "\n  time_zones: {type: time_zones, default: America/Chicago}\ninclude: [us-collections]\nparameters: "
        + PACK_FACTS
    )
    variants = {"plain": plain, "counted": counted, "packed": packed}
    for name, text in variants.items():
        (folder / f"{name}.yaml").write_text(text.replace("policy: reference", f"policy: {name}"))
    store, rng, calls, noon = folder / "large.db", np.random.default_rng(0), 6400, datetime(2027, 1, 4, 18, tzinfo=UTC)
    accounts = workload.accounts(10_000, seed=9)[0].to_dicts()
    with closing(Journal(store)) as journal:
        decider = Decider([decision.load(folder / "plain.yaml")], journal)
        for day in range(100, 0, -1):
            as_of, subjects = times.from_datetime(noon) - day * times.DAY, rng.integers(100_000, size=10_000)
            decider.decide(
                [
                    Request("plain", each, subject_id=f"s{subject}", as_of=as_of)
                    for each, subject in zip(accounts, subjects, strict=True)
                ]
            )

    def measure(address: str, name: str) -> float:
        drawn = zip(accounts, rng.integers(100_000, size=calls), strict=False)
        messages = [
            pb.DecideRequest(
                policy=name, inputs=each, subject_id=f"s{subject}", request_id=uuid.uuid4().hex, as_of=noon
            )
            for each, subject in drawn
        ]
        return load.drive_varied(address, "Decide", [message.SerializeToString() for message in messages], 64)

    with running_server([folder / f"{name}.yaml" for name in variants], store) as server:
        without, with_counts, with_pack = in_turn(*(partial(measure, server.address, name) for name in variants))
    with closing(sqlite3.connect(store)) as raw:
        assert raw.execute("SELECT count(*) FROM decisions").fetchone()[0] == 1_000_000 + 3 * (ROUNDS + 1) * calls
    report("Decide with three history values", with_counts, "the same without", without, 0.7)
    report("Decide with all of us-collections", with_pack, "the same without", without, 0.7)


if __name__ == "__main__":
    workload.run([table, single, service, reasons, history], lambda folder: [decision.load(folder)])

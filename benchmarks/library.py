"""The Python interface beside its peers."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import decision
from benchmarks import peers, rulebook, workload
from benchmarks.timing import in_turn, rate, report

TABLE_ROWS = 100_000


def sessions(folder: Path, threads: int) -> dict:
    return {path.stem: peers.onnx_session(path.read_bytes(), threads) for path in folder.glob("*.onnx")}


def table(folder: Path) -> None:
    policy, (frame, matrix) = decision.load(folder), workload.accounts(TABLE_ROWS, seed=2)
    feed, results = {"x": matrix.astype(np.float32)}, policy.decide_table(frame)
    assert results["error"].count() == 0
    for threads in sorted({1, os.cpu_count()}):
        models = sessions(folder, threads)
        for name, model in models.items():  # float32 thresholds move a few rows
            assert np.quantile(abs(model.run(None, feed)[0][:, 0] - results[name].to_numpy()), 0.99) < 1e-5
        ours, peer = in_turn(
            rate(partial(policy.decide_table, frame, threads=threads), TABLE_ROWS),
            rate(lambda models=models: [model.run(None, feed) for model in models.values()], TABLE_ROWS),
        )
        report(f"decide_table, threads: {threads}", ours, "ONNX Runtime, models only", peer, 3)


def single(folder: Path) -> None:
    policy, (frame, matrix) = decision.load(folder), workload.accounts(2000, seed=3)
    accounts, rows = frame.to_dicts(), matrix.astype(np.float32)
    models, diagram, explaining = (
        sessions(folder, 1),
        peers.AgrumDiagram(),
        decision.load(workload.with_reasons(folder)),
    )

    def peer_decide(row: np.ndarray) -> tuple[str, float]:
        return diagram.solve(
            row, **{name: model.run(None, {"x": row[None]})[0].item() for name, model in models.items()}
        )

    for account, row in zip(accounts[:50], rows, strict=False):
        ours = policy.decide(account)
        if all(each.allowed for each in ours.alternatives):
            assert abs(peer_decide(row)[1] - ours.expected_value) < 0.01
    ours, peer, explained = in_turn(
        rate(lambda: [((d := policy.decide(each)).option, d.expected_value) for each in accounts], len(accounts)),
        rate(lambda: [peer_decide(row) for row in rows], len(rows)),
        rate(lambda: [explaining.decide(each).reasons for each in accounts], len(accounts)),
    )
    report("decide, one account", ours, "ONNX Runtime + pyAgrum", peer, 20)
    report(
        f"  with reasons, {policy.decide_table(frame)['adverse'].mean():.0%} adverse",
        explained,
        "the same without",
        ours,
    )


def rules(folder: Path) -> None:
    """Both give the score and the rules that were hit."""
    policy, forms, accounts = (
        rulebook.as_policy(folder),
        rulebook.for_zen(),
        workload.accounts(3000, seed=4)[0].to_dicts(),
    )

    def ours(account: dict) -> tuple:
        approval = (made := policy.decide(account)).alternatives[0]
        return made.option, approval.scores["pd"], approval.rules

    for account in accounts[:300]:
        _, pd, hit = ours(account)
        for theirs in (evaluate(account) for evaluate in forms.values()):
            assert abs(theirs["pd"] - pd) < 1e-6
            assert [each["rule"] if isinstance(each, dict) else each for each in theirs["hit"]] == hit
    own, *others = in_turn(
        *(rate(lambda each=each: list(map(each, accounts)), len(accounts)) for each in (ours, *forms.values()))
    )
    for form, peer in zip(forms, others, strict=True):
        report("decide, scorecard and 30 rules", own, f"zen-engine, {form}", peer, 2 if peer == max(others) else None)


def usage(folder: Path) -> None:
    command = [Path(sys.executable).with_name("decision"), "--help"]
    (runs,) = in_turn(rate(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL), 1))
    print(f"decision --help: {1 / runs:.2f} s (goal 0.3)", flush=True)

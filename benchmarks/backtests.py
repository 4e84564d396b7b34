"""`make bench-backtests`: on a simulated book, whether the lights and intervals are right, and how fast a backtest is."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import decision
from decision.analysis import replay, valuation
from decision.analysis.backtest.run import backtest
from decision.analysis.portfolio import load_portfolio
from decision.analysis.results import AnalysisResult
from decision.authoring.templates import shipped
from decision.cases.reports.outcomes import OutcomeReport, record_outcomes
from decision.demo.books import BOOKS
from decision.demo.starter_models import true_values
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.times import DAY, now

# The retention book's customers and its fitted PD model, offered a loan.
POLICY = """
policy: lend
ranked_reasons: 0
inputs: {utilisation: {type: number}, late_payments: {type: integer}, amount: {type: number}}
parameters: {caution: 1}
models: {pd: {file: pd.json}}
chance: {bad: {probability: "min(caution * pd, 1)"}}
decisions: {loan: {options: [approve, block]}}
utilities: {profit: (-0.6 if bad else 0.12) * amount if loan == "approve" else 0}
outcomes:
  defaulted: {type: boolean, tests: pd, after_days: 365}
  profit: {type: number, reward: true, after_days: 365}
"""
FAULTS = ("none", "input shift", "level shift", "lost ranking", "input shift and lost ranking")


def _accounts(count: int, seed: int, fault: str) -> tuple[pl.DataFrame, np.ndarray]:
    rows = BOOKS["retention"].draw(count, 1000 + seed).select("utilisation", "late_payments", amount="monthly_spend")
    if "input shift" in fault:
        rows = rows.with_columns((pl.col("utilisation") + 0.2).clip(0, 1.1))
    truth = true_values(BOOKS["retention"].truths["pd"], rows)
    if fault == "level shift":
        truth = 2 * truth / (1 + truth)
    return rows, np.random.default_rng(seed).permutation(truth) if "lost ranking" in fault else truth


def _fill(folder: Path, text: str, rows: pl.DataFrame, truth: np.ndarray, seed: int) -> None:
    """Decides over two past years, and reports what the approved loans did."""
    folder.mkdir(exist_ok=True)
    shutil.copyfile(shipped("retention") / "models" / "pd.json", folder / "pd.json")
    (folder / "policy.yaml").write_text(text)
    rng = np.random.default_rng([seed, 1])
    times = (now() - rng.integers(370, 1100, len(rows)) * DAY).tolist()
    bad = (rng.random(len(rows)) < truth).tolist()
    with closing(Journal(folder / "j.db")) as journal:
        decider = Decider([decision.load(folder)], journal)
        reports = []
        made = decider.decide(
            [Request("lend", row, subject_id=f"{seed}-{i}", as_of=times[i]) for i, row in enumerate(rows.to_dicts())]
        )
        for each, defaulted, amount, day in zip(
            made, bad, rows["amount"], rng.integers(1, 365, len(rows)).tolist(), strict=True
        ):
            lent = {"defaulted": defaulted, "profit": (-0.6 if defaulted else 0.12) * amount}
            reports.append(
                OutcomeReport(
                    each.id, lent if each.action == "approve" else {"profit": 0}, each.entry.as_of + day * DAY
                )
            )
        record_outcomes(decider, reports)


def planted_fault(fault: str, seed: int, folder: Path) -> AnalysisResult:
    _fill(folder, POLICY, *_accounts(10_000, seed, fault), seed)
    with closing(Journal(folder / "j.db")) as journal:
        return backtest(load_portfolio(journal, "lend", now()))


def off_policy_run(seed: int, folder: Path) -> tuple[float, dict]:
    """A more cautious candidate's true value, and its estimates from a log that explored."""
    rows, truth = _accounts(3000, seed, "none")
    _fill(
        folder,
        POLICY + "experiment: {name: x, explore: {share: 0.3, within: 1e9, options: [approve, block]}}",
        rows,
        truth,
        seed,
    )
    candidate = decision.load(folder, {"caution": 4})
    approves = (candidate.decide_table(rows)["action"] == "approve").to_numpy()
    with closing(Journal(folder / "j.db")) as journal:
        tables = (
            valuation.what_if(load_portfolio(journal, "lend", now()), partial(replay.rerun, candidate))
            .sections[0]
            .tables
        )
    return float(np.mean(approves * rows["amount"].to_numpy() * (0.12 - 0.72 * truth))), {
        each["figure"]: each["value"] for each in tables[1].rows
    }


def lights(folder: Path) -> None:
    for fault in FAULTS:
        seen: Counter[str] = Counter()
        for seed in range(60 if fault == "none" else 10):
            found = planted_fault(fault, seed, folder)
            seen[f"{found.light}, {found.sections[0].advice.split()[0].strip(':')}"] += 1
            (folder / "j.db").unlink()
        print(f"{fault}: {dict(seen)}", flush=True)


def coverage(folder: Path) -> None:
    runs = [off_policy_run(seed, folder / str(seed)) for seed in range(100)]
    for name in ("IPS", "self-normalised", "doubly robust"):
        covered = sum(found[name].low <= truth <= found[name].high for truth, found in runs)
        print(f"{name}: the interval covers the truth in {covered} of 100 runs")


def scale(folder: Path) -> None:
    """100,000 real decisions, copied under new ids."""
    _fill(folder, POLICY, *_accounts(100_000, 0, "none"), 0)
    copied = 1
    for copies in (10, 100):
        with closing(sqlite3.connect(folder / "j.db")) as raw, raw:
            for table, key in (("decisions", "id"), ("outcomes", "decision_id"), ("commits", "writer")):
                columns = ", ".join(
                    f"? || {name}" if name == key else name
                    for _, name, *_ in raw.execute(f"PRAGMA table_info({table})")
                )
                for copy in range(copied, copies):
                    raw.execute(
                        f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE {key} < 'x' ORDER BY {key}",
                        [f"x{copy:03}"],
                    )
        copied = copies
        start = time.perf_counter()
        command = [
            sys.executable,
            "-m",
            "decision",
            "backtest",
            "lend",
            "--store",
            folder / "j.db",
            "--output",
            folder / "r.html",
        ]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        print(
            f"backtest of {copies * 100_000:,} decisions, whole command: "
            f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    for part in (lights, coverage, scale):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))

"""`make bench-batch`: `decision batch` as a whole process, on the reference workload."""

import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from pyarrow import parquet

import decision
from benchmarks import workload
from benchmarks.timing import report
from decision.server.lifecycle.child import running_server
from tests.postgres import Cluster, query

MILLION = 1_000_000
LIMITS = """
limits:
  reviews: {count: review, at_most: 20000}
  calls: {count: contact, at_most: 30000, per: c0}
  risk: {mean: pd, over: approve, at_most: 0.08}
"""


def write_accounts(path: Path, count: int) -> Path:
    """Subjects come in no order, which is the hard case for the journal's index."""
    subjects, writer = np.random.default_rng(0).permutation(count), None
    for first in range(0, count, 250_000):
        ids = "s" + pl.Series(subjects[first : first + 250_000]).cast(pl.String)
        rows = workload.accounts(len(ids), seed=100 + first)[0].with_columns(subject_id=ids).to_arrow()
        writer = writer or parquet.ParquetWriter(path, rows.schema)
        writer.write_table(rows)
    writer.close()
    return path


def timed(*arguments: object, meanwhile=lambda: time.sleep(0.05)) -> tuple[float, float]:
    """Seconds, and the most memory in GB that the process and its children held together."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, "-m", *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
            meanwhile()
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 1e9


def batch(policy: Path, data: Path, *options: object, **more) -> tuple[float, float]:
    return timed("decision", "batch", policy, data, "--output", data.with_name("out.parquet"), *options, **more)


def dry(folder: Path, data: Path) -> None:
    script = "benchmarks.onnx_script", folder, data, folder / "scores.parquet"
    rounds = [(batch(folder, data, "--dry-run")[0], timed(*script)[0]) for _ in range(3)]
    ours, peer = (statistics.median(each) for each in zip(*rounds, strict=True))
    assert (pl.read_parquet(folder / "out.parquet")["pd"] - pl.read_parquet(script[-1])["pd"]).abs().quantile(
        0.99
    ) < 1e-5
    report("batch, dry run", MILLION / ours, "ONNX Runtime script", MILLION / peer, 2)
    (folder / "limits.yaml").write_text((folder / "policy.yaml").read_text() + LIMITS)
    for path in (workload.with_reasons(folder), folder / "limits.yaml"):
        report(
            f"batch, dry run, with {path.stem}",
            MILLION / batch(path, data, "--dry-run")[0],
            "the same without",
            MILLION / ours,
        )


def large(folder: Path, data: Path) -> None:
    for count, path in ((MILLION, data), (10 * MILLION, write_accounts(folder / "large.parquet", 10 * MILLION))):
        print("{:,} rows, dry run: {:.1f} s, {:.2f} GB".format(count, *batch(folder, path, "--dry-run")), flush=True)


def logged(folder: Path, data: Path) -> None:
    with Cluster() as cluster:
        for name, store in (("SQLite", folder / "own.db"), ("PostgreSQL", cluster.new_database())):
            seconds, memory = batch(folder, data, "--store", store)
            assert query(store, "SELECT count(*) FROM decisions") == [(MILLION,)]
            print(f"batch, logged to {name}: {MILLION / seconds:,.0f}/s (goal 30,000), {memory:.2f} GB", flush=True)


def shared(folder: Path, data: Path) -> None:
    """One live caller makes a call every 10 ms, before and during a batch to the same store."""
    account, rows = workload.accounts(1, seed=1)[0].to_dicts()[0], 200_000
    some = write_accounts(folder / "some.parquet", rows)
    with Cluster() as cluster:
        for name, store in (("SQLite", folder / "shared.db"), ("PostgreSQL", cluster.new_database())):
            with running_server([folder / "policy.yaml"], store) as server, decision.Client(server.address) as client:
                waits = []

                def call(client=client, waits=waits) -> None:
                    time.sleep(0.01)
                    start = time.perf_counter()
                    client.decide("reference", account, subject_id="live")
                    waits.append(1000 * (time.perf_counter() - start))

                for _ in range(300):
                    call()
                seconds, _ = batch(folder, some, "--store", store, meanwhile=call)
            for when, some_waits in (
                ("alone", waits[:300]),
                (f"beside a batch of {rows / seconds:,.0f}/s", waits[300:]),
            ):
                figures = "median {:.1f} ms, p99 {:.1f}, longest {:.1f}".format(
                    *np.quantile(some_waits, [0.5, 0.99, 1])
                )
                print(f"live calls on {name}, {when}: {figures}", flush=True)


if __name__ == "__main__":
    workload.run([dry, large, logged, shared], lambda folder: [write_accounts(folder / "accounts.parquet", MILLION)])

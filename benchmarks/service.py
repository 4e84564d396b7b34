"""The server beside its peers. Every call has its own inputs, request id and subject, and is logged durably."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil

import decision
from benchmarks import load, workload
from benchmarks.mlserver_process import running_mlserver
from benchmarks.timing import ROUNDS, in_turn, report
from decision.inference.v1 import inference_pb2
from decision.server.lifecycle.child import running_server
from decision.v1 import decision_pb2 as pb
from tests.postgres import Cluster, query
from tests.server.calls import collector, metric

DECIDE, BATCH, INFER = (
    f"{load.DECISION}Decide",
    f"{load.DECISION}DecideBatch",
    "/inference.GRPCInferenceService/ModelInfer",
)
CALLS, BATCH_SIZE = 10_000, 500


@cache
def _accounts() -> list[bytes]:
    return [
        pb.DecideRequest(policy="reference", inputs=each).SerializeToString()
        for each in workload.accounts(5000, seed=5)[0].to_dicts()
    ]


def bodies(count: int, accounts=None, with_ids: bool = True) -> list[bytes]:
    """Two messages one after the other are read as one."""
    accounts = accounts or _accounts()
    ids = (
        pb.DecideRequest(request_id=str(uuid.uuid4()) * with_ids, subject_id=os.urandom(5).hex()) for _ in range(count)
    )
    return [accounts[index % len(accounts)] + each.SerializeToString() for index, each in enumerate(ids)]


def unary(address: str, callers: int = 64, count: int = CALLS, **kind) -> load.Result:
    return load.drive(address, DECIDE, bodies(count, **kind), callers=callers)


def batched(address: str, calls: int = 40, accounts=None, with_ids: bool = True) -> float:
    requests = [map(pb.DecideRequest.FromString, bodies(BATCH_SIZE, accounts, with_ids)) for _ in range(calls)]
    return (
        BATCH_SIZE
        * load.drive(
            address, BATCH, [pb.DecideBatchRequest(requests=each).SerializeToString() for each in requests], callers=4
        ).rate
    )


def tensors(model: str, count: int) -> list[bytes]:
    """The peers get their features ready-coded."""
    rows = workload.accounts(count, seed=5)[1].tolist()
    inputs = (
        {"name": "x", "datatype": "FP32", "shape": [1, len(row)], "contents": {"fp32_contents": row}} for row in rows
    )
    return [inference_pb2.InferRequest(model_name=model, inputs=[each]).SerializeToString() for each in inputs]


@contextmanager
def ours(folder: Path, *options: object, policy: Path | None = None, store: str = "", **popen) -> Iterator:
    store = store or folder / f"{uuid.uuid4().hex}.db"
    with (
        (folder / "log").open("a") as log,
        running_server([policy or folder / "policy.yaml"], store, *options, stderr=log, **popen) as server,
    ):
        yield server


@contextmanager
def mlserver(folder: Path, batching: bool) -> Iterator[str]:
    settings = {
        "implementation": "benchmarks.mlserver_runtime.FourModels",
        "parameters": {"uri": str(folder.resolve())},
    }
    settings |= {"max_batch_size": 64, "max_batch_time": 0.02} if batching else {}
    with running_mlserver(dict.fromkeys(["sklearn", "onnx"], settings), folder / f"mlserver-{batching}") as (
        address,
        _,
    ):
        yield address


def throughput(folder: Path) -> None:
    with (
        ours(folder, store=str(folder / "throughput.db")) as server,
        load.peer_server("benchmarks.echo") as echo,
        load.peer_server("benchmarks.scoring_server", folder) as by_hand,
        mlserver(folder, batching=True) as hosted,
    ):
        own, limit, handmade, sklearn, onnx, batch, bare, bare_batch = in_turn(
            lambda: unary(server.address).rate,
            lambda: unary(echo).rate,
            lambda: load.drive(by_hand, DECIDE, tensors("", 3000), callers=64).rate,
            *(
                lambda each=each: load.drive(hosted, INFER, tensors(each, 2560), callers=64).rate
                for each in ("sklearn", "onnx")
            ),
            lambda: batched(server.address),
            lambda: unary(server.address, with_ids=False).rate,
            lambda: batched(server.address, with_ids=False),
        )
    # A batch's items can fail inside a good reply, but then the journal would lack them.
    assert query(folder / "throughput.db", "SELECT count(*) FROM decisions") == [
        (2 * (ROUNDS + 1) * (CALLS + 40 * BATCH_SIZE),)
    ]
    report("Decide, durable, 64 callers", own, "MLServer, scikit-learn", sklearn, 6)
    report("Decide, durable, 64 callers", own, "MLServer, ONNX Runtime", onnx, 6)
    report("Decide, durable, 64 callers", own, "grpcio + ONNX Runtime + SQLite", handmade, 2)
    report("Decide, durable, 64 callers", own, "bare grpcio echo", limit, 0.6)
    report("DecideBatch of 500, durable", batch, "our Decide", own, 6)
    report("Decide without request ids", bare, "bare grpcio echo", limit)
    report("DecideBatch without request ids", bare_batch, "our Decide without", bare)


def latency(folder: Path) -> None:
    with ours(folder) as server, mlserver(folder, batching=False) as hosted:
        own, sklearn, onnx = in_turn(
            lambda: np.median(unary(server.address, 1, 1000).waits),
            *(
                lambda each=each: np.median(load.drive(hosted, INFER, tensors(each, 200), callers=1).waits)
                for each in ("sklearn", "onnx")
            ),
        )
    report("Median latency, one caller", own, "MLServer, scikit-learn", sklearn, 8, " ms")
    report("Median latency, one caller", own, "MLServer, ONNX Runtime", onnx, 8, " ms")


def open_loop(folder: Path) -> None:
    with ours(folder) as server:
        (capacity,), process = in_turn(lambda: unary(server.address).rate), psutil.Process(server.process.pid)
        for share, seconds in ((0.5, 10), (3, 30)):
            memory = {}

            def sample(memory=memory) -> None:
                if (second := int(time.monotonic())) not in memory:
                    memory[second] = process.memory_info().rss / 1e6

            calls = bodies(round(share * capacity * seconds))
            result = load.drive(server.address, DECIDE, calls, rate=share * capacity, meanwhile=sample)
            waits, sizes = np.quantile(result.waits, [0.5, 0.99]), list(memory.values())
            print(
                f"offered {share} x {capacity:,.0f}/s for {seconds} s: served {result.rate:,.0f}/s, median {waits[0]:.1f} ms, "
                f"p99 {waits[1]:.1f} ms, refused {dict(result.others)}, "
                f"MB after each third: {[round(sizes[len(sizes) * third // 3 - 1]) for third in (1, 2, 3)]}",
                flush=True,
            )


def variations(folder: Path) -> None:
    """What reasons, telemetry, a second worker and PostgreSQL each do to the rate."""
    policy, accounts = decision.load(folder), workload.accounts(20_000, seed=8)[0]
    adverse = policy.decide_table(accounts)["adverse"]
    mixed = [
        each
        for pair in zip(accounts.filter(adverse).to_dicts(), accounts.filter(~adverse).to_dicts(), strict=False)
        for each in pair
    ]
    half_adverse = [pb.DecideRequest(policy="reference", inputs=each).SerializeToString() for each in mixed]
    with ExitStack() as stack:
        endpoint, received = stack.enter_context(collector("grpc"))
        traced = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
            "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
            "OTEL_TRACES_SAMPLER_ARG": "0.01",
        }
        servers = {
            "": ours(folder),
            f"with reasons, {adverse.mean():.0%} adverse": ours(folder, policy=workload.with_reasons(folder)),
            "with metrics, and 1% traced": ours(folder, "--metrics", "127.0.0.1:0", env=os.environ | traced),
            "with two workers": ours(folder, "--workers", 2),
            "on PostgreSQL": ours(folder, store=stack.enter_context(Cluster()).new_database()),
        }
        plain, explaining, watched, *_ = running = list(map(stack.enter_context, servers.values()))
        rates = in_turn(*(lambda each=each: unary(each.address, count=3000).rate for each in running), rounds=21)
        batches = in_turn(*(partial(batched, each.address) for each in running))
        half = in_turn(
            *(lambda each=each: unary(each.address, accounts=half_adverse).rate for each in (explaining, plain))
        )
        assert received["traces"] and metric(watched, "decision_decisions_total")
    for name, single, batch in list(zip(servers, rates, batches, strict=True))[1:]:
        report(f"Decide {name}", single, "plain", rates[0], 0.9 if "metrics" in name else None)
        report("  and DecideBatch", batch, "plain", batches[0])
    report("Decide with reasons, half adverse", half[0], "plain", half[1])


def start(folder: Path) -> None:
    def measure() -> float:
        begun = time.perf_counter()
        with ours(folder, "--metrics", "127.0.0.1:0", "--http", "127.0.0.1:0") as server:
            unary(server.address, 1, 1)
            memory.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
            return time.perf_counter() - begun

    memory = []
    print(
        f"from the command to the first answer: {in_turn(measure)[0]:.2f} s (goal 2), {max(memory):.0f} MB (goal 250)",
        flush=True,
    )

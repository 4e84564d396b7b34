"""The server beside its peers. Every call has its own inputs, request id and subject, and is logged durably."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path

import msgspec
import numpy as np
import psutil

import decision
from benchmarks import load, workload
from benchmarks.mlserver_process import running_mlserver
from benchmarks.timing import ROUNDS, in_turn, report
from decision.inference.v1 import inference_pb2
from decision.server.lifecycle.child import running_server
from decision.server.work.slices import QUIET_SECONDS
from decision.v1 import decision_pb2 as pb
from tests.postgres import Cluster, query
from tests.server.calls import collector, metric

DECIDE = f"{load.DECISION}Decide"
BATCH = f"{load.DECISION}DecideBatch"
STREAM = f"{load.DECISION}DecideStream"
INFER = "/inference.GRPCInferenceService/ModelInfer"
WITH_HTTP = ("--http", "127.0.0.1:0")
CALLS = 10_000
BATCHES = 40
BATCH_SIZE = 500
ONNX = "MLServer, ONNX Runtime"


@cache
def _inputs() -> list[dict]:
    return workload.accounts(5000, seed=5)[0].to_dicts()


@cache
def _accounts() -> list[bytes]:
    return [pb.DecideRequest(policy="reference", inputs=each).SerializeToString() for each in _inputs()]


def bodies(count: int, accounts=None, with_ids: bool = True) -> list[bytes]:
    """Two messages one after the other are read as one."""
    accounts = accounts or _accounts()
    ids = (
        pb.DecideRequest(request_id=str(uuid.uuid4()) if with_ids else "", subject_id=os.urandom(5).hex())
        for _ in range(count)
    )
    return [accounts[index % len(accounts)] + each.SerializeToString() for index, each in enumerate(ids)]


def unary(address: str, callers: int = 64, count: int = CALLS, **kind) -> load.LoadResult:
    return load.drive(address, DECIDE, bodies(count, **kind), callers=callers)


def batched(address: str, calls: int = BATCHES, accounts=None, with_ids: bool = True) -> float:
    time.sleep(QUIET_SECONDS)  # just after small calls, the server would cut these into small slices
    requests = [map(pb.DecideRequest.FromString, bodies(BATCH_SIZE, accounts, with_ids)) for _ in range(calls)]
    return (
        BATCH_SIZE
        * load.drive(
            address, BATCH, [pb.DecideBatchRequest(requests=each).SerializeToString() for each in requests], callers=4
        ).rate
    )


def streamed(address: str, count: int = CALLS) -> float:
    time.sleep(QUIET_SECONDS)
    return load.drive_stream(address, STREAM, bodies(count))


def by_http(address: str, callers: int = 64, count: int = CALLS) -> load.LoadResult:
    requests = [
        {"policy": "reference", "request_id": str(uuid.uuid4()), "subject_id": os.urandom(5).hex(), "inputs": inputs}
        for inputs in islice(cycle(_inputs()), count)
    ]
    return load.drive_http(address, "/v1/decide", list(map(msgspec.json.encode, requests)), callers)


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
        ours(folder, *WITH_HTTP, store=str(folder / "throughput.db")) as server,
        load.peer_server("benchmarks.echo") as echo,
        load.peer_server("benchmarks.scoring_server", folder) as by_hand,
        mlserver(folder, batching=True) as hosted,
    ):
        own, limit, handmade, sklearn, onnx, stream, stream_limit, http, batch, bare, bare_batch = in_turn(
            lambda: unary(server.address).rate,
            lambda: unary(echo).rate,
            lambda: load.drive(by_hand, DECIDE, tensors("", 3000), callers=64).rate,
            *(
                lambda each=each: load.drive(hosted, INFER, tensors(each, 2560), callers=64).rate
                for each in ("sklearn", "onnx")
            ),
            lambda: streamed(server.address),
            lambda: streamed(echo),
            lambda: by_http(server.also["http"]).rate,
            lambda: batched(server.address),
            lambda: unary(server.address, with_ids=False).rate,
            lambda: batched(server.address, with_ids=False),
        )
    # The items of a batch or a stream can fail inside a good reply, but then the journal would lack them.
    logged = (ROUNDS + 1) * (4 * CALLS + 2 * BATCHES * BATCH_SIZE)
    assert query(folder / "throughput.db", "SELECT count(*) FROM decisions") == [(logged,)]
    report("Decide, durable, 64 callers", own, ONNX, onnx, 1.6)
    report("Decide, durable, 64 callers", own, "bare grpcio echo", limit, 0.6)
    report("DecideStream, durable, one stream", stream, ONNX, onnx, 4)
    report("DecideStream, durable, one stream", stream, "bare grpcio stream echo", stream_limit)
    report("HTTP /v1/decide, durable, 64 callers", http, ONNX, onnx, 3)
    report("DecideBatch of 500, durable", batch, ONNX, onnx, 10)
    report("Decide, durable, 64 callers", own, "MLServer, scikit-learn", sklearn)
    report("Decide, durable, 64 callers", own, "grpcio + ONNX Runtime + SQLite", handmade)
    report("Decide without request ids", bare, "bare grpcio echo", limit)
    report("DecideBatch without request ids", bare_batch, "our Decide without", bare)


def latency(folder: Path) -> None:
    with ours(folder, *WITH_HTTP) as server, mlserver(folder, batching=False) as hosted:
        own, http, sklearn, onnx = in_turn(
            lambda: np.median(unary(server.address, 1, 1000).waits),
            lambda: np.median(by_http(server.also["http"], 1, 1000).waits),
            *(
                lambda each=each: np.median(load.drive(hosted, INFER, tensors(each, 200), callers=1).waits)
                for each in ("sklearn", "onnx")
            ),
        )
    report("Median latency, one caller, gRPC", own, ONNX, onnx, 1, " ms")
    report("Median latency, one caller, HTTP", http, ONNX, onnx, 1.5, " ms")
    report("Median latency, one caller, gRPC", own, "MLServer, scikit-learn", sklearn, unit=" ms")


def profile(folder: Path) -> None:
    """Where the server's time goes: the CPU time of its threads, in microseconds a decision."""

    def cpu_seconds(run: Callable[[], object]) -> dict[int, float]:
        before = {each.id: each.user_time + each.system_time for each in process.threads()}
        run()
        return {each.id: each.user_time + each.system_time - before.get(each.id, 0) for each in process.threads()}

    with ours(folder, *WITH_HTTP) as server:
        process = psutil.Process(server.process.pid)
        warm_up = cpu_seconds(lambda: batched(server.address))
        deciding_thread = max(warm_up.keys() - {process.pid}, key=warm_up.get)
        print(f"{'CPU µs a decision':<24}{'event loop':>12}{'deciding':>12}{'others':>12}")
        for name, count, run in (
            ("Decide", CALLS, lambda: unary(server.address)),
            ("DecideStream", CALLS, lambda: streamed(server.address)),
            ("HTTP", CALLS, lambda: by_http(server.also["http"])),
            ("DecideBatch", BATCHES * BATCH_SIZE, lambda: batched(server.address)),
            ("Decide, one caller", 2000, lambda: unary(server.address, 1, 2000)),
            ("HTTP, one caller", 2000, lambda: by_http(server.also["http"], 1, 2000)),
        ):
            seconds = cpu_seconds(run)
            parts = [seconds.pop(process.pid), seconds.pop(deciding_thread), sum(seconds.values())]
            print(f"{name:<24}" + "".join(f"{1e6 * each / count:>12.0f}" for each in parts), flush=True)


def open_loop(folder: Path) -> None:
    with ours(folder) as server:
        (capacity,) = in_turn(lambda: unary(server.address).rate)
        process = psutil.Process(server.process.pid)
        for share, seconds in ((0.5, 10), (3, 30)):
            memory = {}

            def sample(memory=memory) -> None:
                if (second := int(time.monotonic())) not in memory:
                    memory[second] = process.memory_info().rss / 1e6

            calls = bodies(round(share * capacity * seconds))
            result = load.drive(server.address, DECIDE, calls, rate=share * capacity, meanwhile=sample)
            waits = np.quantile(result.waits, [0.5, 0.99])
            sizes = list(memory.values())
            print(
                f"offered {share} x {capacity:,.0f}/s for {seconds} s: served {result.rate:,.0f}/s, median {waits[0]:.1f} ms, "
                f"p99 {waits[1]:.1f} ms, refused {dict(result.others)}, "
                f"MB after each third: {[round(sizes[len(sizes) * third // 3 - 1]) for third in (1, 2, 3)]}",
                flush=True,
            )


def variations(folder: Path) -> None:
    """What reasons, telemetry, a second worker and PostgreSQL each do to the rate."""
    policy = decision.load(folder)
    accounts = workload.accounts(20_000, seed=8)[0]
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

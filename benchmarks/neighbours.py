"""One caller sends ordinary requests at a steady rate, while another misbehaves in one way after another.

Run as `python -m benchmarks.neighbours [sqlite|postgres] [NAME...]`. All the accounts are simulated.
"""

import hashlib
import json
import multiprocessing
import socket
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np
import psutil

import decision
from benchmarks import load
from decision.authoring.templates import shipped
from decision.cases.reports.events import EventReport, record_events
from decision.demo.books import BOOKS
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.server.lifecycle.child import running_server
from decision.server.work.slices import QUIET_SECONDS
from decision.times import HOUR, now
from decision.v1 import decision_pb2 as pb
from tests.postgres import Cluster
from tests.server.slow_model import slow_model

RATE = 200
SECONDS = 4
GOAL = 5
OLD_VERSIONS = 17
BUSY_SUBJECT = "busy"
TOKENS = {"steady": "s" * 43, "neighbour": "n" * 43}
ACCOUNTS = [each["inputs"] for each in BOOKS["collections"].requests(1000, 3)]


class Target(NamedTuple):
    address: str
    http: str
    store: str
    old_decisions: list[str]


def request(row: int, subject: str = "", inputs: dict | None = None) -> pb.DecideRequest:
    inputs = inputs or ACCOUNTS[row % len(ACCOUNTS)]
    subject = subject or uuid.uuid4().hex
    return pb.DecideRequest(policy="collections", inputs=inputs, subject_id=subject)


def large_batch(requests: list[pb.DecideRequest]) -> bytes:
    """A batch whose reply is over 4 MB needs request ids. Each call gives them anew, so that none is a retry."""
    prefix = uuid.uuid4().hex
    for row, each in enumerate(requests):
        each.request_id = f"{prefix}-{row}"
    return pb.DecideBatchRequest(requests=requests).SerializeToString()


def method(target: Target, name: str, token: str = TOKENS["neighbour"]):
    """A function that starts a call, and gives its future."""
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    call = grpc.insecure_channel(target.address, options).unary_unary(load.DECISION + name)
    return partial(call.future, metadata=[("authorization", f"Bearer {token}")])


def repeat_calls(target: Target, name: str, message, at_once: int = 1, timeout: float = 60, **identity):
    """A misbehaviour yields once it is prepared, and then each time that it has acted."""
    call = method(target, name, **identity)
    body = message if isinstance(message, bytes) else message.SerializeToString()
    while True:
        yield
        for future in [call(body, timeout=timeout) for _ in range(at_once)]:
            future.exception()


def connect(address: str, first_bytes: bytes = b"") -> socket.socket:
    host, port = address.split(":")
    connection = socket.create_connection((host, int(port)), timeout=1)
    with suppress(OSError):
        connection.sendall(first_bytes)
    return connection


def keep_sending(target: Target, connections: int, head: bytes, chunk: bytes):
    while True:
        with ExitStack() as stack:
            open_ones = [stack.enter_context(connect(target.http, head)) for _ in range(connections)]
            while open_ones:
                yield
                time.sleep(0.01)
                for each in open_ones.copy():
                    try:
                        each.sendall(chunk)
                    except OSError:
                        open_ones.remove(each)


POST = b"POST /v1/decide-batch HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
POST += f"authorization: Bearer {TOKENS['neighbour']}\r\n".encode()


def stalled_uploads(target):
    head = POST + b"content-length: 17000001\r\n\r\n"
    connections = [connect(target.http, head + b" "), connect(target.http, head + b" " * 17_000_000)]
    while connections:
        yield
        time.sleep(0.1)


def endless_headers(target):
    return keep_sending(target, 1, POST, b"x-filler: " + b"x" * 2**20 + b"\r\n")


def chunked_bodies(target):
    return keep_sending(target, 30, POST + b"transfer-encoding: chunked\r\n\r\n", b"10000\r\n" + b" " * 2**16 + b"\r\n")


def huge_messages(target):
    return repeat_calls(target, "Decide", pb.DecideRequest(policy="x" * 30_000_000), at_once=30)


def huge_messages_without_a_token(target):
    return repeat_calls(target, "Decide", pb.DecideRequest(policy="x" * 30_000_000), at_once=30, token="none")


def silent_connections(target):
    connections = [connect(address) for address in (target.address, target.http) * 250]
    while connections:
        yield
        time.sleep(0.1)


def long_history(target):
    return repeat_calls(target, "Decide", request(0, BUSY_SUBJECT))


def one_subject_batches(target):
    requests = [request(row, "one") for row in range(10_000)]
    call = method(target, "DecideBatch")
    while True:
        body = large_batch(requests)
        yield
        call(body, timeout=60).result()


def misspelt_batches(target):
    requests = [request(0, "one", {f"{name}x": value for name, value in ACCOUNTS[0].items()})] * 10_000
    return repeat_calls(target, "DecideBatch", pb.DecideBatchRequest(requests=requests))


def slow_remote_model(target):
    requests = [pb.DecideRequest(policy="remote", inputs={"amount": 1}, subject_id="one")] * 50
    return repeat_calls(target, "DecideBatch", pb.DecideBatchRequest(requests=requests))


def outcomes_of_old_versions(target):
    outcomes = [{"decision_id": each, "values": {"defaulted": False}} for each in target.old_decisions]
    return repeat_calls(target, "RecordOutcomes", pb.RecordOutcomesRequest(outcomes=outcomes))


def abandoned_explanations(target):
    return repeat_calls(target, "Explain", pb.ExplainRequest(id=target.old_decisions[0]), at_once=30, timeout=0.1)


def listings(target):
    return repeat_calls(target, "ListDecisions", pb.ListDecisionsRequest(page_size=1000), at_once=30)


def locked_subject(target):
    """SQLite has one lock for all subjects, so this runs on PostgreSQL only."""
    call = method(target, "Decide")
    with closing(Journal(target.store)) as journal:
        while True:
            with journal.transaction(["locked"]):
                waiting = call(request(0, "locked").SerializeToString())
                for _ in range(30):
                    yield
                    time.sleep(0.1)
            waiting.exception()


def frozen_replica(target):
    """A replica stops in mid-transaction with 1,000 subjects locked, while its callers turn to this server."""
    call = method(target, "Decide")
    subjects = [f"frozen-{number}" for number in range(1000)]
    context = multiprocessing.get_context("spawn")
    while True:
        has_locks, theirs = context.Pipe()
        replica = context.Process(target=hold_locks, args=(target.store, subjects, theirs))
        replica.start()
        assert has_locks.poll(60), "the replica did not lock its subjects"
        psutil.Process(replica.pid).suspend()
        waiting = [call(request(0, subject).SerializeToString()) for subject in subjects[:30]]
        while not all(each.done() for each in waiting):
            yield
            time.sleep(0.1)
        replica.kill()


def hold_locks(store: str, subjects: list[str], has_locks) -> None:
    with closing(Journal(store)) as journal, journal.transaction(subjects):
        journal.add_audit_event("benchmark", "the frozen replica")
        has_locks.send(True)
        time.sleep(60)


POSTGRES_ONLY = [locked_subject, frozen_replica]
MISBEHAVIOURS = [
    *(stalled_uploads, endless_headers, chunked_bodies, huge_messages_without_a_token, silent_connections),
    *(long_history, one_subject_batches, misspelt_batches, slow_remote_model, outcomes_of_old_versions),
    *(abandoned_explanations, listings, locked_subject, frozen_replica, huge_messages),
]


def misbehave(way, target: Target, has_begun) -> None:
    for _ in way(target):
        has_begun.set()


def fill(store: str) -> list[str]:
    """Stores the long history, and one decision of each of some old versions."""
    applicant = BOOKS["origination"].requests(1, 3)[0]["inputs"]
    with closing(Journal(store)) as journal:
        made = []
        for margin in range(OLD_VERSIONS):
            policy = decision.load(shipped("origination"), {"target_margin": margin / 1000})
            made += Decider([policy], journal).decide([Request(policy.name, applicant, subject_id="old")])
        times = (now() - np.random.default_rng(0).integers(24 * HOUR, size=100_000)).tolist()
        record_events(Decider([], journal), [EventReport("call", BUSY_SUBJECT, time=each) for each in times])
    return [each.id for each in made]


def steady_calls(server) -> tuple[load.LoadResult, float]:
    """They are timed from when they were due. Also gives the most memory that the server and its children used, in MB."""
    process = psutil.Process(server.process.pid)
    memory = {}

    def sample() -> None:
        if (tenth := int(10 * time.monotonic())) not in memory:
            memory[tenth] = process.memory_info().rss

    bodies = [request(row).SerializeToString() for row in range(RATE * SECONDS)]
    result = load.drive(
        server.address, f"{load.DECISION}Decide", bodies, rate=RATE, meanwhile=sample, token=TOKENS["steady"]
    )
    # Finding the children takes long enough to delay calls, so they are measured once, at the end.
    children = sum(each.memory_info().rss for each in process.children(recursive=True))
    return result, (max(memory.values()) + children) / 1e6


def history_costs(target: Target) -> None:
    def milliseconds(name: str, body: bytes) -> float:
        call = calls[name]
        start = time.perf_counter()
        call(body).result()
        return 1000 * (time.perf_counter() - start)

    calls = {name: method(target, name) for name in ("Decide", "DecideBatch")}
    first = milliseconds("Decide", request(0, BUSY_SUBJECT).SerializeToString())
    pairs = [
        [milliseconds("Decide", request(row, subject).SerializeToString()) for subject in ("", BUSY_SUBJECT)]
        for row in range(300)
    ]
    usual, busy = np.median(pairs, axis=0)
    print(f"Decide: {usual:.2f} ms without events, {busy:.2f} ms with 100,000, and {first:.0f} ms the first time")
    time.sleep(QUIET_SECONDS)  # so that the batches are not cut into small slices
    misspelt = {f"{name}x": value for name, value in ACCOUNTS[0].items()}
    for what, requests in {
        "distinct subjects": [request(row) for row in range(10_000)],
        "one subject": [request(row, "the same") for row in range(10_000)],
        "misspelt inputs": [request(0, inputs=misspelt) for _ in range(10_000)],
    }.items():
        took = milliseconds("DecideBatch", large_batch(requests))
        print(f"DecideBatch of 10,000, {what}: {took:.0f} ms", flush=True)


def run(name: str, store: str, folder: Path, only: list[str]) -> None:
    old_decisions = fill(store)
    with slow_model(seconds=0.25) as model, (folder / "log").open("a") as log:
        (folder / "remote.yaml").write_text(model.policy)
        policies = [shipped("collections"), folder / "remote.yaml"]
        callers = {
            name: {
                "operations": "*",
                "policies": "*",
                "tokens": [f"sha256:{hashlib.sha256(token.encode()).hexdigest()}"],
            }
            for name, token in TOKENS.items()
        }
        (folder / "callers").write_text(json.dumps({"callers": callers}))
        options = ("--http", "127.0.0.1:0", "--callers", folder / "callers")
        with running_server(policies, store, *options, stderr=log) as server:
            target = Target(server.address, server.also["http"], store, old_decisions)
            print(name)
            history_costs(target)
            usual = np.quantile(np.concatenate([steady_calls(server)[0].waits for _ in range(2)]), 0.99)
            print(f"{'beside nobody':<31}p99 {usual:7.1f} ms")
            for way in MISBEHAVIOURS:
                if (way not in POSTGRES_ONLY or name == "postgres") and (not only or way.__name__ in only):
                    beside(way, server, target, usual)


def beside(way, server, target: Target, usual: float) -> None:
    context = multiprocessing.get_context("spawn")
    has_begun = context.Event()
    neighbour = context.Process(target=misbehave, args=(way, target, has_begun))
    neighbour.start()
    try:
        assert has_begun.wait(60), f"{way.__name__} did not begin"
        result, memory = steady_calls(server)
        assert neighbour.is_alive(), f"{way.__name__} ended early"
    finally:
        for each in psutil.Process(neighbour.pid).children() if neighbour.is_alive() else ():
            each.kill()
        neighbour.kill()
    median, p99 = np.quantile(result.waits, [0.5, 0.99]) if len(result.waits) else (np.nan, np.nan)
    verdict = "met" if p99 <= GOAL * usual and not result.others else "MISSED"
    print(
        f"{way.__name__:<31}p99 {p99:7.1f} ms {p99 / usual:6.1f}x   median {median:5.1f} ms   "
        f"failed {result.others.total():3}   {memory:5.0f} MB   {verdict}",
        flush=True,
    )


def main(arguments: list[str]) -> None:
    stores = [each for each in ("sqlite", "postgres") if each in arguments] or ["sqlite", "postgres"]
    only = [each for each in arguments if each not in stores]
    with tempfile.TemporaryDirectory() as folder:
        if "sqlite" in stores:
            run("sqlite", str(Path(folder, "journal.db")), Path(folder), only)
        if "postgres" in stores:
            with Cluster() as cluster:
                run("postgres", cluster.new_database(), Path(folder), only)


if __name__ == "__main__":
    main(sys.argv[1:])

import socket
import sqlite3
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress

import grpc
import psutil
import pytest

import decision
from decision.errors import OverloadError
from decision.server.admission import Admission
from decision.server.lifecycle.child import running_server
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub
from tests.postgres import query
from tests.server.calls import eventually, http, metric

POLICY = "account-treatment"
Code = grpc.StatusCode


@pytest.fixture
def small(policy_file, tmp_path):
    options = "--max-queue", 20, "--metrics", "127.0.0.1:0", "--http", "127.0.0.1:0"
    with (
        running_server([policy_file], tmp_path / "j.db", *options) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        yield server, channel, DecisionServiceStub(channel)


@contextmanager
def stalled(server, stub, store, request):
    """The decide thread waits for the store's lock, with one call."""
    with closing(sqlite3.connect(store, isolation_level=None)) as raw:
        raw.execute("BEGIN IMMEDIATE")
        first = stub.Decide.future(request)
        eventually(lambda: metric(server, "decision_calls_active") == 1)
        yield
    assert first.code() == Code.OK


def test_a_full_queue_refuses_at_once_and_the_rest_are_served(small, tmp_path, account):
    server, _, stub = small
    request = pb.DecideRequest(policy=POLICY, inputs=account)
    with stalled(server, stub, tmp_path / "j.db", request):
        calls = [stub.Decide.future(request) for _ in range(500)]
        eventually(lambda: sum(call.done() for call in calls) == 481)
        assert http(server.also["http"], "/v1/decide", {})[0] == 429
    assert Counter(call.code() for call in calls) == {Code.OK: 19, Code.RESOURCE_EXHAUSTED: 481}
    assert query(tmp_path / "j.db", "SELECT count(*) FROM decisions") == [(20,)]


def test_a_caller_who_fills_the_queue_leaves_each_other_caller_a_share():
    def places_taken(stack, caller):
        count = 0
        with suppress(OverloadError):
            while True:
                admission.enqueue(stack.enter_context(admission.admit("Decide", {}, [caller], None)))
                count += 1
        return count

    admission = Admission(100, None, None)
    for callers in ("abca", "cabc"):  # the second round shows that every place was given back
        with ExitStack() as stack:
            assert [places_taken(stack, caller) for caller in callers] == [100, 10, 10, 0]


def test_a_flood_on_one_connection_does_not_fill_the_backlog_that_all_share(small, account):
    _, _, stub = small
    request = pb.DecideRequest(policy=POLICY, inputs=account, dry_run=True)
    server_process = psutil.Process(small[0].process.pid)
    stub.Decide(request)
    server_process.suspend()  # so that all the calls arrive at once
    try:
        calls = [stub.Decide.future(request) for _ in range(6000)]
    finally:
        server_process.resume()
    assert {call.code() for call in calls} <= {Code.OK, Code.RESOURCE_EXHAUSTED}


def test_callers_who_have_given_up_cause_no_work(small, tmp_path, account):
    server, _, stub = small
    request = pb.DecideRequest(policy=POLICY, inputs=account)
    body = {"policy": POLICY, "inputs": account}
    with stalled(server, stub, tmp_path / "j.db", request):
        assert stub.Decide.future(request, timeout=0.2).code() == Code.DEADLINE_EXCEEDED
        events = pb.RecordEventsRequest(events=[pb.Event(kind="call", subject_id="s")])
        assert stub.RecordEvents.future(events, timeout=0.2).code() == Code.DEADLINE_EXCEEDED
        assert http(server.also["http"], "/v1/decide", body, {"grpc-timeout": "200m"})[0] == 504
        host, port = server.also["http"].split(":")
        with socket.create_connection((host, int(port))) as connection:
            text = str(body).replace("'", '"').replace("False", "false")
            head = f"POST /v1/decide HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {len(text)}"
            connection.sendall(f"{head}\r\n\r\n{text}".encode())
            eventually(lambda: metric(server, "decision_calls_active") == 2)
        eventually(lambda: metric(server, "decision_calls_active") == 1)
    stub.Decide(request)
    assert query(tmp_path / "j.db", "SELECT count(*), (SELECT count(*) FROM events) FROM decisions") == [(2, 0)]


def test_messages_past_a_limit_are_refused(small, account):
    server, channel, _ = small
    raw = channel.unary_unary("/decision.v1.DecisionService/Decide")
    nested = {}
    for _ in range(20):
        nested = {"a": nested}
    assert raw.future(bytes(33 * 2**20)).code() == Code.RESOURCE_EXHAUSTED
    assert raw.future(b"\xff\xff\xff").code() == Code.INVALID_ARGUMENT
    for inputs in (account | {"p_bad": nested}, dict.fromkeys(map(str, range(10_001)), 1)):
        assert (
            raw.future(pb.DecideRequest(policy=POLICY, inputs=inputs).SerializeToString()).code()
            == Code.INVALID_ARGUMENT
        )
    with decision.Client(server.address) as client, pytest.raises(decision.ServiceError, match="larger than"):
        client.decide(POLICY, {"p_bad": "x" * 33 * 2**20})

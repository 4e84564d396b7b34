"""The bounds on messages, replies, streams and connections."""

import asyncio
import json
import socket
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import grpc
import hpack
import pytest

import decision
from decision.errors import TooLargeError
from decision.server.admission import Admission
from decision.server.lifecycle.child import running_server
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub
from tests.postgres import query
from tests.server.calls import eventually, http
from tests.server.test_guards import DECIDE, HEAD, MB, connect, frame, is_closed

Code = grpc.StatusCode
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0) + frame(4, 1, 0)
# Each option's name is in every decision, so a short batch has a long reply.
OPTIONS = {f"option_{number}_{'x' * 40}": {"action": "no_action"} for number in range(60)}
WIDE = {"policy": "wide", "decisions": {"step": {"options": OPTIONS}}, "utilities": {"gain": "1"}}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bounds")
    (folder / "wide.yaml").write_text(json.dumps(WIDE))
    options = "--http", "127.0.0.1:0", "--max-connections", 20
    with (
        (folder / "log").open("w") as log,
        running_server([folder / "wide.yaml"], folder / "j.db", *options, stderr=log) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        yield SimpleNamespace(
            server=server, stub=DecisionServiceStub(channel), store=folder / "j.db", log=folder / "log"
        )


def batch(count, **fields):
    return pb.DecideBatchRequest(requests=[pb.DecideRequest(policy="wide", **fields)] * count)


def test_one_item_of_over_4_mb_is_refused_on_every_way_in(wide):
    small = pb.DecideRequest(policy="wide", dry_run=True)
    large = pb.DecideRequest(policy="x" * 4 * MB)
    stream = wide.stub.DecideStream(iter([small, large, small]))
    assert next(stream).decision.policy == "wide"
    in_a_batch = wide.stub.DecideBatch.future(pb.DecideBatchRequest(requests=[small, large, small]))
    for call in (stream, wide.stub.Decide.future(large), in_a_batch):
        assert call.code() == Code.RESOURCE_EXHAUSTED
        assert "larger than the limit of 4,194,304" in call.details()
    assert http(wide.server.also["http"], "/v1/decide", b"", {"content-length": str(5 * MB)})[0] == 413
    halves = pb.DecideBatchRequest(requests=[pb.DecideRequest(policy="x" * 3 * MB)] * 2)
    assert len(wide.stub.DecideBatch(halves).results) == 2


def test_the_client_puts_an_error_in_the_place_of_an_item_that_cannot_be_sent(wide):
    def kinds(results):
        return [type(each).__name__ for each in results]

    large = "x" * 5 * MB
    good = {"policy": "wide", "dry_run": True}
    with decision.Client(wide.server.address, 60) as client:
        for send in (client.decide_batch, client.decide_stream):
            results = list(send([good, good | {"inputs": {"note": large}}, good]))
            assert kinds(results) == ["Reply", "InputError", "Reply"]
            assert "4,194,304 at most" in str(results[1])
        unknown = {"decision_id": "none", "values": {"profit": 1}}
        for send, item in ((client.record_outcomes, unknown), (client.record_events, unknown | {"kind": "confirm"})):
            bad = [item | {"values": {"note": large}}, item | {"colour": 1}, item | {"decision_id": 7}, "text"]
            (alone,) = kinds(send([item]))
            assert kinds(send([item, *bad, item])) == [alone, *["InputError"] * 4, alone]
        # Together, these are more than one message may hold.
        assert (
            kinds(client.decide_batch([{"policy": "x" * 3 * MB}] * 12))
            == kinds(client.decide_batch([{"policy": "x" * 3 * MB}])) * 12
        )


def test_large_messages_are_received_one_at_a_time_and_small_ones_together():
    async def most_at_once(body):
        admission = Admission(100, None, None)
        reading = []
        counts = []

        async def read():
            reading.append(body)
            counts.append(len(reading))
            await asyncio.sleep(0)
            return reading.pop()

        calls = [admission.read_grpc("ann", SimpleNamespace(read=read), 4 * MB) for _ in range(8)]
        results = await asyncio.gather(*calls, return_exceptions=True)
        assert all(isinstance(each, TooLargeError) == (len(body) > 4 * MB) for each in results)
        return max(counts)

    assert [asyncio.run(most_at_once(bytes(size))) for size in (10, MB, 5 * MB)] == [4, 1, 1]


def test_a_refused_large_message_slows_down_only_its_sender():
    def context(peer):
        return SimpleNamespace(read=lambda: asyncio.sleep(0, b"small"), peer=lambda: peer)

    async def check():
        admission = Admission(100, None, None)
        admission.slow_down("", context("first"), 10_000 * MB)
        slowed = [asyncio.create_task(admission.read_grpc("", context("first"), MB)) for _ in range(8)]
        for _ in range(8):
            assert await admission.read_grpc("", context("second"), MB) == b"small"
        assert not any(each.done() for each in slowed)

    asyncio.run(check())


def test_a_batch_whose_decisions_a_stock_client_would_lose_is_refused_before_it_is_logged(wide):
    refused = wide.stub.DecideBatch.future(batch(2000))
    assert refused.code() == Code.INVALID_ARGUMENT
    assert query(wide.store, "SELECT count(*) FROM decisions") == [(0,)]
    most = int(refused.details().split("at most ")[1].split()[0].replace(",", ""))
    assert 3 * MB < wide.stub.DecideBatch(batch(most)).ByteSize() < 4 * MB
    with_ids = pb.DecideBatchRequest(requests=[{"policy": "wide", "request_id": str(each)} for each in range(2000)])
    with grpc.insecure_channel(wide.server.address, [("grpc.max_receive_message_length", -1)]) as channel:
        assert DecisionServiceStub(channel).DecideBatch(with_ids).ByteSize() > 4 * MB


def test_a_reply_that_the_client_refuses_is_no_error_of_the_server(wide):
    assert wide.stub.DecideBatch.future(batch(5000, dry_run=True)).code() == Code.RESOURCE_EXHAUSTED
    wide.stub.DecideBatch(batch(500, dry_run=True))
    assert '"level": "error"' not in wide.log.read_text()


def leave_unread_over_http(server, stack):
    body = json.dumps({"requests": [{"policy": "wide", "dry_run": True}] * 3000}).encode()
    for _ in range(3):
        connection = stack.enter_context(connect(server.also["http"]))
        connection.sendall(HEAD.replace(b"decide", b"decide-batch") + b"content-length: %d\r\n\r\n" % len(body) + body)
        connection.recv(1)


def leave_unread_over_grpc(server, stack):
    headers = {":method": "POST", ":scheme": "http", ":path": f"{DECIDE}Batch", ":authority": "localhost"}
    headers |= {"te": "trailers", "content-type": "application/grpc"}
    body = batch(5000, dry_run=True).SerializeToString()
    message = b"\0" + len(body).to_bytes(4) + body
    data = [frame(0, 0, 1, message[start : start + 16_000]) for start in range(0, len(message), 16_000)]
    for _ in range(3):
        connection = stack.enter_context(connect(server.address))
        connection.sendall(PREFACE + frame(1, 4, 1, hpack.Encoder().encode(headers)) + b"".join(data) + frame(0, 1, 1))
        received = 0
        while received < 10_000:
            received += len(connection.recv(10_000))


@pytest.mark.parametrize("leave_unread", [leave_unread_over_http, leave_unread_over_grpc])
def test_a_caller_who_leaves_large_replies_unread_gets_no_more(wide, leave_unread):
    with ExitStack() as stack:
        leave_unread(wide.server, stack)
        assert wide.stub.DecideBatch.future(batch(100, dry_run=True)).code() == Code.RESOURCE_EXHAUSTED
        assert wide.stub.DecideBatch.future(batch(2, dry_run=True)).code() == Code.OK
    eventually(lambda: wide.stub.DecideBatch.future(batch(100, dry_run=True)).code() == Code.OK)


def test_a_new_http_connection_takes_the_place_of_the_least_used(wide):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(wide.server.also["http"])) for _ in range(20)]
        for each in connections:
            each.sendall(b"GET /livez HTTP/1.1\r\n\r\n")
            assert each.recv(1000).startswith(b"HTTP/1.1 200")
        assert http(wide.server.also["http"], "/livez")[0] == 200
        assert is_closed(connections[0])


def test_grpc_connections_past_the_limit_are_closed(wide):
    def is_served(connection: socket.socket):
        with suppress(ConnectionError):
            connection.sendall(PREFACE)
            return bool(connection.recv(1000))
        return False

    with ExitStack() as stack:
        served = [is_served(stack.enter_context(connect(wide.server.address))) for _ in range(30)]
        lines = eventually(lambda: [line for line in wide.log.read_text().splitlines() if "--max-connections" in line])
    warning = json.loads(lines[0])
    assert (warning["level"], warning["limit"]) == ("warning", 20)
    assert warning["hosts"] == {"127.0.0.1": warning["connections"]}
    assert 15 <= sum(served) <= 20
    with decision.Client(wide.server.address) as client:
        assert client.list_policies()

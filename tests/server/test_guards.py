"""What a stranger or a careless caller can do to a server, and what one caller can learn of another."""

import json
import math
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import grpc
import hpack
import psutil
import pytest
import schemathesis
from google.protobuf.json_format import MessageToDict
from hypothesis import HealthCheck, Phase, given, seed, settings

import decision
from decision.server.access import add_token
from decision.server.http import PATHS
from decision.server.lifecycle.child import running_server
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub
from tests.server.calls import eventually, http

POLICY = """
policy: NAME
inputs: {income: {type: number, optional: true}, amount: {type: number, default: 1}}
events: {transaction: {amount: amount}}
history: {spend: {sum: transaction, hours: 24}}
decisions:
  first: {options: {wait: {action: no_action}, review: {action: review}}}
utilities: {u: (first == "review") * (spend >= 0)}
"""
HEAD = b"POST /v1/decide HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
DECIDE = "/decision.v1.DecisionService/Decide"
MB = 2**20
Code = grpc.StatusCode


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


def is_closed(connection):
    with suppress(ConnectionError):
        while connection.recv(65536):
            pass
    return True


def frame(kind, flags, stream, content=b""):
    return len(content).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + content


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards")
    for name in ("loans", "secret"):
        (folder / f"{name}.yaml").write_text(POLICY.replace("NAME", name))
    scopes = {"admin": ["*"], "lender": ["loans", "retired"]}
    tokens = {name: add_token(folder / "callers", name, ["*"], scope) for name, scope in scopes.items()}
    options = "--callers", folder / "callers", "--http", "127.0.0.1:0", "--metrics", "127.0.0.1:0"
    with (
        running_server([folder / "loans.yaml", folder / "secret.yaml"], folder / "j.db", *options) as server,
        grpc.insecure_channel(server.address) as channel,
        ExitStack() as stack,
    ):
        # These are opened first, so that the other tests run while their time passes.
        silent = [stack.enter_context(connect(each)) for each in (server.address, *server.also.values())]
        silent.append(stack.enter_context(connect(server.also["http"])))
        silent[-1].sendall(HEAD)
        headers = {name: {"authorization": f"Bearer {token}"} for name, token in tokens.items()}
        yield SimpleNamespace(
            server=server,
            silent=silent,
            tokens=tokens,
            headers=headers,
            channel=channel,
            stub=DecisionServiceStub(channel),
            admin=tuple(headers["admin"].items()),
            post=lambda path, body, name="admin": http(server.also["http"], f"/v1/{path}", body, headers[name]),
        )


@pytest.mark.parametrize("port", ["http", "metrics"])
@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (HEAD, b"a: b\r\n"),
        (HEAD + b"a: ", b"b"),
        (b"GET /", b"a"),
        (HEAD + b"transfer-encoding: chunked\r\n\r\n0\r\n", b"a: b\r\n"),
        (b"", b"GET /livez HTTP/1.1\r\n\r\n"),
    ],
    ids=["headers", "one header", "path", "trailers", "pipelined requests"],
)
def test_a_request_without_end_is_cut_off(guarded, port, start, repeated):
    with connect(guarded.server.also[port]) as connection, pytest.raises(ConnectionError):
        connection.sendall(start + repeated * (30 * MB // len(repeated)))


@pytest.mark.parametrize(
    ("method", "count", "code", "most_mb"),
    [(DECIDE, 30, Code.UNAUTHENTICATED, 50), ("/grpc.health.v1.Health/Check", 12, Code.RESOURCE_EXHAUSTED, 200)],
)
def test_a_strangers_large_messages_take_bounded_memory(guarded, method, count, code, most_mb):
    process = psutil.Process(guarded.server.process.pid)
    before = process.memory_info().rss
    message = pb.DecideRequest(policy="x" * 20 * MB).SerializeToString()
    calls = [guarded.channel.unary_unary(method).future(message) for _ in range(count)]
    peak = before
    while not all(call.done() for call in calls):
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    assert {call.code() for call in calls} == {code}
    assert peak - before < most_mb * MB


def test_a_stalled_upload_holds_up_only_its_own_callers_large_calls(guarded):
    small = {"policy": "loans", "subject_id": "s", "dry_run": True}
    large = json.dumps(small) + " " * MB
    with connect(guarded.server.also["http"]) as connection:
        head = f"authorization: Bearer {guarded.tokens['admin']}\r\ncontent-length: {20 * MB}\r\n\r\n"
        connection.sendall(HEAD.replace(b"decide", b"decide-batch") + head.encode() + b" " * 17 * MB)
        eventually(lambda: guarded.post("decide", large)[0] == 429)
        assert guarded.post("decide", small)[0] == 200
        assert guarded.post("decide", small, "lender")[0] == 200
        assert guarded.post("decide", large, "lender")[0] == 200
        refused = guarded.stub.Decide.future(pb.DecideRequest(policy="x" * MB), metadata=guarded.admin)
        assert refused.code() == Code.RESOURCE_EXHAUSTED
        assert b"google.rpc.RetryInfo" in dict(refused.trailing_metadata())["grpc-status-details-bin"]
    eventually(lambda: guarded.post("decide", large)[0] == 200)


def test_stalled_grpc_uploads_make_way_for_small_calls(guarded):
    headers = {":method": "POST", ":scheme": "http", ":path": DECIDE, ":authority": "localhost", "te": "trailers"}
    headers |= {"content-type": "application/grpc", **guarded.headers["admin"]}
    encoder = hpack.Encoder()
    with connect(guarded.server.address) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0) + frame(4, 1, 0))
        for stream in range(1, 17, 2):
            connection.sendall(frame(1, 4, stream, encoder.encode(headers)) + frame(0, 0, stream, b"\0\1\0\0\0a"))
        received = b""
        while b"overloaded" not in received:
            part = connection.recv(65536)
            assert part
            received += part
        request = pb.DecideRequest(policy="loans", subject_id="s", dry_run=True)
        assert guarded.stub.Decide(request, metadata=guarded.admin, timeout=20).decision.option == "review"


def test_large_batches_do_not_crowd_out_small_calls(guarded):
    requests = [pb.DecideRequest(policy="loans", subject_id=str(each), dry_run=True) for each in range(10_000)]
    batch = pb.DecideBatchRequest(requests=requests)
    with grpc.insecure_channel(guarded.server.address, [("grpc.max_receive_message_length", -1)]) as channel:
        calls = [DecisionServiceStub(channel).DecideBatch.future(batch, metadata=guarded.admin) for _ in range(5)]
        eventually(lambda: any(call.done() for call in calls))
        small = {"requests": [{"policy": "loans", "subject_id": "s", "dry_run": True}]}
        assert [guarded.post("decide-batch", small, name)[0] for name in ("admin", "lender")] == [200, 200]
        assert {call.code() for call in calls} == {Code.OK, Code.RESOURCE_EXHAUSTED}


@pytest.mark.parametrize("count", [0, 1, 100, 101, 350])
def test_a_batch_that_is_converted_in_pieces_keeps_its_order(guarded, count):
    requests = [{"policy": f"p{each}"} for each in range(count)]
    message = pb.DecideBatchRequest(requests=requests).SerializeToString()
    unknown_field = b"\x10\x01"
    call = guarded.channel.unary_unary(DECIDE + "Batch", response_deserializer=pb.DecideBatchResponse.FromString)
    expected = [f"'p{each}'" for each in range(count)]
    results = call(message + unknown_field + message, metadata=guarded.admin).results
    assert [each.error.message.split()[2] for each in results] == expected * 2
    results = guarded.post("decide-batch", {"requests": requests})[1]["results"]
    assert [each["error"]["message"].split()[2] for each in results] == expected


def test_a_page_token_says_nothing_of_other_policies(guarded):
    policies = ["secret", "loans", "secret", "secret", "loans", "secret", "secret"]
    ids = [guarded.post("decide", {"policy": each, "subject_id": "both"})[1]["decision"]["id"] for each in policies]

    def page(size, token=""):
        reply = guarded.post("list-decisions", {"subject_id": "both", "page_size": size, "page_token": token}, "lender")
        return [each["id"] for each in reply[1]["decisions"]], reply[1]["next_page_token"]

    assert page(1) == ([ids[1]], ids[1])
    assert page(1, ids[1]) == ([ids[4]], "")
    assert page(2) == ([ids[1], ids[4]], "")


def test_an_error_names_no_policy_of_another_caller(guarded):
    request = {"policy": "retired"}
    expected = "no policy 'retired' (expected one of: loans)"
    assert guarded.post("decide", request, "lender")[1]["message"] == expected
    (result,) = guarded.post("decide-batch", {"requests": [request]}, "lender")[1]["results"]
    assert result["error"]["message"] == expected


def test_a_caller_without_a_list_of_policies_is_told_of_them_all(guarded):
    assert guarded.post("decide", {"policy": "secrets"})[1]["message"] == "no policy 'secrets' (did you mean 'secret'?)"
    assert guarded.post("decide", {})[1]["message"] == "policy is required (expected one of: loans, secret)"


def test_a_limited_caller_who_names_no_policy_has_made_a_bad_request(guarded):
    status, error = guarded.post("decide", {}, "lender")
    assert (status, error["field_violations"][0]["field"]) == (400, "policy")
    assert "secret" not in error["message"]
    (result,) = guarded.post("decide-batch", {"requests": [{}]}, "lender")[1]["results"]
    assert result["error"] == error


def test_an_explanation_shows_every_event_but_not_where_those_of_others_came_from(guarded):
    for name, amount in (("admin", 1), ("lender", 2)):
        event = {"kind": "transaction", "subject_id": "e", "account_id": f"of-{name}", "amount": amount}
        guarded.post("record-events", {"events": [event]}, name)
    for name, policy, amount in (("admin", "secret", 3), ("admin", "loans", 4), ("lender", "loans", 5)):
        _, made = guarded.post("decide", {"policy": policy, "subject_id": "e", "inputs": {"amount": amount}}, name)
    key = made["decision"]["id"]

    def events(name):
        shown = guarded.post("explain", {"id": key}, name)[1]["events"]
        return sorted((each["amount"], each["caller"], each["account_id"], each["decision_id"]) for each in shown)

    own = [(4, "admin", "", ""), (5, "lender", "", key)]
    assert events("admin") == [(1, "admin", "of-admin", ""), (2, "lender", "of-lender", ""), (3, "admin", "", ""), *own]
    assert events("lender") == [(1, "", "", ""), (2, "lender", "of-lender", ""), (3, "", "", ""), *own]


def test_nan_is_a_missing_value_in_every_reply(guarded):
    request = pb.DecideRequest(policy="loans", subject_id="n", inputs={"income": math.nan, "amount": 2})
    made = guarded.stub.Decide(request, metadata=guarded.admin).decision
    status, queue = guarded.post("list-decisions", {"subject_id": "n", "action": "review", "open_only": True})
    assert (status, queue["decisions"][0]["inputs"]) == (200, {"amount": 2})
    case = guarded.stub.Explain(pb.ExplainRequest(id=made.id), metadata=guarded.admin)
    assert MessageToDict(case)["decision"]["inputs"] == {"amount": 2}  # protobuf refuses to write a NaN as JSON


def test_huge_amounts_do_not_spoil_later_batches(guarded):
    with decision.Client(guarded.server.address, token=guarded.tokens["admin"]) as client:
        request = {"policy": "loans", "subject_id": "huge", "inputs": {"amount": 1.7e308}}
        for _ in range(2):
            assert [each.option for each in client.decide_batch([request] * 2)] == ["review"] * 2
        assert all(math.isfinite(each.history["spend"]) for each in client.list_decisions(subject_id="huge"))


def test_schemathesis_finds_no_server_error(guarded):
    schema = schemathesis.openapi.from_url(f"http://{guarded.server.also['http']}/openapi.json")
    statuses = set()

    @seed(1)
    @settings(max_examples=6, database=None, deadline=None, phases=[Phase.generate], suppress_health_check=HealthCheck)
    def call(case):
        status = case.call(
            base_url=f"http://{guarded.server.also['http']}", headers=guarded.headers["admin"]
        ).status_code
        statuses.add(status)
        assert status < 500

    for path in PATHS:
        for mode in schemathesis.GenerationMode:
            given(schema[path]["POST"].as_strategy(generation_mode=mode))(call)()
    assert {200, 400} <= statuses


def test_silent_connections_are_closed(guarded):
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(is_closed, guarded.silent)) == [True] * 4

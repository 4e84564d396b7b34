import json
import re
import socket
from datetime import UTC, datetime

import grpc
import jsonschema
import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from openapi_spec_validator import validate

import decision
from decision.authoring.templates import shipped
from decision.demo.books import BOOKS
from decision.server.http import PATHS
from decision.server.lifecycle.child import running_server
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub
from tests.server.calls import http

POLICY = "account-treatment"


@pytest.fixture(scope="module")
def server(tmp_path_factory, treatment_text):
    folder = tmp_path_factory.mktemp("http")
    (folder / "policy.yaml").write_text(treatment_text)
    with running_server([folder], folder / "j.db", "--http", "127.0.0.1:0") as running:
        yield running


@pytest.fixture
def call(server):
    return lambda *arguments, **more: http(server.also["http"], *arguments, **more)


def test_json_and_grpc_are_one_api_and_the_openapi_file_describes_it(call, client, account):
    document = call("/openapi.json")[1]
    validate(document)
    assert document["paths"].keys() == PATHS.keys()
    assert call("/v1/decide-stream", {})[0] == 404

    def checked(name, body):
        status, answer = call(f"/v1/{name}", body)
        operation = document["paths"][f"/v1/{name}"]["post"]
        for part, value in ((operation["requestBody"], body), (operation["responses"]["200"], answer)):
            schema = part["content"]["application/json"]["schema"]
            jsonschema.validate(value, schema | {"components": document["components"]})
        assert status == 200
        return answer

    request = {"policy": POLICY, "inputs": account, "request_id": "r1", "subject_id": "Zoë"}
    made = checked("decide", request)["decision"]
    assert (made["option"], made["adverse"]) == ("review", False)
    assert ParseDict(made, pb.Decision()) == client.decide(**request).message
    assert (
        call("/v1/decide", {"requestId": "r1", "subjectId": "Zoë", "policy": POLICY, "inputs": account})[1]["decision"]
        == made
    )
    results = checked("decide-batch", {"requests": [request, {"policy": "nope"}]})["results"]
    assert (results[0]["decision"], results[1]["error"]["code"]) == (made, 5)
    checked("record-outcomes", {"outcomes": [{"decision_id": made["id"], "values": {"defaulted": True}}]})
    assert checked("get-decision", {"id": made["id"]})["decision"]["outcomes"] == {"defaulted": True}
    assert len(checked("list-decisions", {"subject_id": "Zoë"})["decisions"]) == 1
    assert checked("explain", {"id": made["id"]})["information"]
    assert checked("list-policies", {})["policies"][0]["name"] == POLICY
    assert call("/readyz")[0] == call("/livez")[0] == 200


@pytest.mark.parametrize("name", ["origination", "collections", "fraud"])
def test_every_reply_is_protobufs_json_form_of_the_reply_by_grpc(name, tmp_path):
    def both(operation, body):
        """A repeat of these calls gets the same answer."""
        (path,) = (path for path, each in PATHS.items() if each == operation)
        status, by_http = http(server.also["http"], path, body)
        by_grpc = getattr(stub, operation)(ParseDict(body, getattr(pb, f"{operation}Request")()))
        assert status == 200
        assert canonical(by_http) == canonical(MessageToDict(by_grpc, True, True))
        return by_http

    def canonical(fields):
        """Protobuf writes a time that falls on a millisecond with three digits, and we with six."""
        return re.sub(r"(\.\d{3})000Z", r"\1Z", json.dumps(fields, sort_keys=True))

    requests = [
        {"policy": name, "inputs": each["inputs"], "request_id": f"r{number}", "subject_id": f"s{number % 40}"}
        for number, each in enumerate(BOOKS[name].requests(80, 0))
    ]
    with (
        running_server([shipped(name)], tmp_path / "j.db", "--http", "127.0.0.1:0") as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        stub = DecisionServiceStub(channel)
        *results, failed = both("DecideBatch", {"requests": [*requests, {"policy": name, "subject_id": "s"}]})[
            "results"
        ]
        assert failed["error"]["field_violations"]
        ids = [each["decision"]["id"] for each in results]
        outcome = both("ListPolicies", {})["policies"][0]["outcomes"][0]
        for value in (True, None, False):
            stub.RecordOutcomes(
                pb.RecordOutcomesRequest(outcomes=[{"decision_id": ids[0], "values": {outcome: value}}])
            )
        both("Decide", requests[0])
        both("RecordOutcomes", {"outcomes": [{"decision_id": "unknown"}]})
        both("RecordEvents", {"events": [{"kind": "unknown"}]})
        assert len(both("GetDecision", {"id": ids[0]})["decision"]["outcome_history"]) == 3
        assert both("ListDecisions", {"page_size": 70})["next_page_token"]
        for decision_id in ids[:5]:
            both("Explain", {"id": decision_id})


def test_protobufs_other_spellings_make_the_same_request(call, client, account):
    as_of = datetime(2026, 3, 1, 9, 30, 0, 123456, UTC)
    made = client.decide(POLICY, account, request_id="spelt", as_of=as_of)
    body = {"policy": POLICY, "inputs": account, "requestId": "spelt", "asOf": "2026-03-01T10:30:00.123456999+01:00"}
    for each in (body, body | {"subject_id": None, "observed": None}, "\ufeff".encode() + json.dumps(body).encode()):
        assert call("/v1/decide", each)[1]["decision"]["id"] == made.id
    assert call("/v1/decide-batch", {"requests": [body]})[1]["results"][0]["decision"]["id"] == made.id
    assert len(call("/v1/list-decisions", {"pageSize": "1"})[1]["decisions"]) == 1


def test_a_slow_upload_holds_up_nobody(server, client, account):
    host, port = server.also["http"].split(":")
    head = "POST /v1/decide-batch HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\nexpect: 100-continue"
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(f"{head}\r\ncontent-length: {17 * 2**20}\r\n\r\n".encode())
        assert b"100 Continue" in connection.recv(100)  # the server has begun to read the body
        connection.sendall(b"{")
        assert client.decide(POLICY, account).id


def test_errors_are_those_of_grpc(call, client, account):
    status, error = call("/v1/decide", {"policy": POLICY, "inputs": account | {"p_bad": 2}})
    with pytest.raises(decision.InputError) as caught:
        client.decide(POLICY, account | {"p_bad": 2})
    assert (status, error["message"], error["field_violations"][0]["field"]) == (400, str(caught.value), "inputs.p_bad")
    assert call("/v1/get-decision", {"id": "x"})[0] == 404
    assert [
        call("/v1/decide", {"policy": POLICY, "request_id": "r2", "inputs": account | {"exposure": each}})[0]
        for each in (1, 2)
    ] == [200, 409]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "not a DecideRequest in JSON"),
        ("[]", "one object"),
        ('{"polcy": "x"}', "polcy"),
        ('{"policy": 3}', "policy"),
        ('{"inputs": {"a": 1, "a": 2}}', "'a' appears twice"),
        ('{"inputs": {"a": 1' + "0" * 400 + "}}", "too large"),
        ('{"inputs": {"a": 1, "a": "\\u003a"}}', "'a' appears twice"),
        ('{"request_id": "a", "requestId": "b"}', "'request_id' appears twice"),
        ('{"dry_run": "true"}', "dry_run"),
        ('{"inputs": "\\ud800"}', "not a DecideRequest"),
        ('{"as_of": "2026-01-31T09:30:00"}', "as_of"),
        ('{"as_of": "1026-01-31T09:30:00Z"}', "years 1900"),
        ('{"as_of": "yesterday"}', "as_of"),
        ('{"inputs": ' + '{"a":' * 60 + "1" + "}" * 61, "deep|depth"),
        ("[" * 100_000, "deep"),
        ('{"subject_id": "\\ud800"}', "surrogate"),
        ('{"\\ud800": 1}', "not a DecideRequest"),
        ('{"inputs": {"\\ud800": 1}}', "not a DecideRequest"),
        (b"\xff\xff\xff\xff\xff", "decode"),
        (json.dumps({"inputs": dict.fromkeys(map(str, range(10_001)))}), "10,000 inputs at most"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_body_is_told_why(body, cause, call):
    status, error = call("/v1/decide", body)
    assert (status, error["code"]) == (400, 3)
    assert any(word in error["message"] for word in cause.split("|"))


def test_what_is_no_call_is_refused(call):
    assert call("/v1/nothing", {})[0] == 404
    assert call("/v1/decide")[0] == 405
    assert call("/v1/decide", {}, {"content-type": "text/plain"})[0] == 415
    assert call("/v1/list-policies", {}, {"host": "rebound.invalid"})[0] == 403
    assert call("/v1/decide", "", {"content-length": str(33 * 2**20)})[0] == 413
    assert call("/v1/list-policies", {}, {"grpc-timeout": "0m"})[0] == 504
    assert call("/v1/list-policies", {}, {"grpc-timeout": "soon"})[0] == 400

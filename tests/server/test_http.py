import json

import jsonschema
import pytest
from google.protobuf.json_format import ParseDict
from openapi_spec_validator import validate

import decision
from decision.server.lifecycle.child import running_server
from decision.v1 import decision_pb2 as pb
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

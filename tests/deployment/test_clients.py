"""Clients that others wrote, against the Deployment's server, with TLS and a token."""

import json
import os
from pathlib import Path

import grpc
import pytest

import decision
from tests.programs import FOLDER, ROOT, output, run

SERVICE, POLICY = "decision.v1.DecisionService", "german-credit"


@pytest.fixture(scope="module")
def server(new_pod, postgres):
    with new_pod("Deployment", "decision", postgres.new_database()).serving() as pod:
        yield pod


def curl(server, ca, token, inputs):
    headers = "-H", f"authorization: Bearer {token}", "-H", "content-type: application/json"
    body, url = json.dumps({"policy": POLICY, "inputs": inputs}), f"https://{server.address('https')}/v1/decide"
    return json.loads(output(run("curl", "-sS", "--noproxy", "*", "--cacert", ca, *headers, "-d", body, url)))


def grpcurl(server, ca, token, inputs):
    options = "-cacert", ca, "-H", f"authorization: Bearer {token}", "-format-error"
    body = json.dumps({"policy": POLICY, "inputs": inputs})
    done = run("grpcurl", *options, "-d", body, server.address("grpc"), f"{SERVICE}/Decide")
    return json.loads(done.stdout or done.stderr)


def node(server, ca, token, inputs):
    arguments = ROOT / "proto", server.address("grpc"), ca, token, POLICY, json.dumps(inputs)
    env = os.environ | {"NODE_PATH": str(FOLDER / "node_modules")}
    return json.loads(output(run("node", Path(__file__).with_name("decide.cjs"), *arguments, env=env)))


@pytest.fixture(params=[curl, grpcurl, node])
def decide(request, server, credentials):
    return lambda inputs, token=credentials.token: request.param(server, credentials.ca, token, inputs)


def test_a_client_gets_the_librarys_decision_and_it_is_logged(decide, server, credentials, applicant):
    reply, expected = decide(applicant)["decision"], decision.load(ROOT / "k8s" / "policy").decide(applicant)
    assert (reply["option"], reply["scores"]) == (expected.option, pytest.approx(expected.scores))
    with decision.Client(server.address("grpc"), token=credentials.token, ca=credentials.ca) as client:
        logged = client.get_decision(reply["id"])
    assert (logged.caller, logged.inputs) == ("loans", applicant)


def test_a_client_is_told_which_input_is_bad(decide, applicant):
    error = decide(applicant | {"credit_amount": -1})
    assert error["code"] == grpc.StatusCode.INVALID_ARGUMENT.value[0]
    assert "credit_amount" in error["message"]


def test_a_wrong_token_is_refused(decide, applicant):
    assert decide(applicant, token="wrong")["code"] == grpc.StatusCode.UNAUTHENTICATED.value[0]


def test_grpcurl_finds_the_service_by_reflection(server, credentials):
    def ask(*question):
        return output(run("grpcurl", "-cacert", credentials.ca, server.address("grpc"), *question))

    assert {SERVICE, "grpc.health.v1.Health"} <= set(ask("list").split())
    assert "rpc Decide ( .decision.v1.DecideRequest )" in ask("describe", SERVICE)

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import decision
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub

POLICY = "account-treatment"


def test_the_service_agrees_with_the_library(client, conformance):
    local = decision.load(conformance / "loan-offer.yaml")
    for test in local.definition.spec.tests[:-1]:
        here = local.decide(test.inputs, test.observed)
        there = client.decide("loan-offer", test.inputs, observed=test.observed)
        for reply in (there, client.get_decision(there.id)):
            for name in (
                "policy_version",
                "stage",
                "option",
                "action",
                "adverse",
                "fallback",
                "expected_value",
                "terms",
                "unchecked",
            ):
                assert getattr(reply, name) == getattr(here, name)
            for name in ("option", "expected_value", "allowed", "rules", "terms"):
                assert [getattr(each, name) for each in reply.alternatives] == [
                    getattr(each, name) for each in here.alternatives
                ]
            assert [each.code for each in reply.reasons] == [each.code for each in here.reasons]
        assert client.get_decision(there.id).inputs == test.inputs


def test_a_retry_returns_the_same_decision(client, account):
    first = client.decide(POLICY, account, request_id="retry")
    assert client.decide(POLICY, dict(reversed(account.items())), request_id="retry") == first
    for change in ({"inputs": account | {"exposure": 601}}, {"inputs": account, "subject_id": "other"}):
        with pytest.raises(decision.ConflictError):
            client.decide(POLICY, request_id="retry", **change)
    with ThreadPoolExecutor(16) as pool:
        ids = pool.map(lambda _: client.decide(POLICY, account, request_id="race").id, range(32))
    assert len(set(ids)) == 1


def test_a_batch_keeps_its_order_and_its_errors(client, account):
    good = {"policy": POLICY, "inputs": account, "request_id": "batch"}
    results = client.decide_batch(
        [
            good,
            {"policy": POLICY, "inputs": account | {"p_bad": 7, "exposure": -1}},
            {"policy": "acount-treatment"},
            good,
            good | {"subject_id": "other"},
            good | {"dry_run": True},
        ]
    )
    assert results[0] == results[3]
    assert [each.field for each in results[1].violations] == ["inputs.p_bad", "inputs.exposure"]
    assert "did you mean 'account-treatment'" in str(results[2])
    assert isinstance(results[4], decision.ConflictError)
    assert (results[5].id, results[5].option) == ("", "review")


def test_a_follow_up_inherits_its_request(client, account):
    first = client.decide(POLICY, account, subject_id="s1")
    assert [(step.observed["flagged"], step.option) for step in first.plan] == [
        (True, "block"),
        (False, "approve"),
    ]
    second = client.decide(POLICY, previous_decision_id=first.id, observed={"flagged": True})
    assert (second.option, second.expected_value) == ("block", pytest.approx(-24.206896552))
    assert client.get_decision(second.id).subject_id == "s1"
    with pytest.raises(decision.InputError, match="subject_id differs"):
        client.decide(POLICY, previous_decision_id=first.id, observed={"flagged": True}, subject_id="s2")


def test_outcomes_may_come_late_twice_or_corrected(client, account):
    made = client.decide(POLICY, account).id
    march, april, may = (datetime(2026, month, 1, tzinfo=UTC) for month in (3, 4, 5))
    assert client.record_outcome(made, {"defaulted": False, "profit": 10}, april) == 2
    assert client.record_outcome(made, {"defaulted": True}, may) == 1
    assert client.record_outcome(made, {"defaulted": False, "profit": 10}, april) == 0
    assert client.record_outcome(made, {"profit": 5}, march) == 1
    assert client.get_decision(made).outcomes == {"defaulted": True, "profit": 10}
    assert [client.record_outcome(made, {"profit": value}) for value in (-600, -600, None)] == [1, 0, 1]
    stored = client.get_decision(made)
    assert stored.outcomes == {"defaulted": True}
    assert [each.value for each in stored.outcome_history if each.name == "profit"] == [10, 5, -600, None]


def test_a_bad_outcome_is_refused_whole(client, account):
    made = client.decide(POLICY, account).id
    reports = [
        (made, {"profit": 1, "defalted": True}),
        (made, {"defaulted": "yes"}),
        ("nobody", {"profit": 1}),
        (made, {"profit": float("inf")}),
    ]
    results = client.record_outcomes({"decision_id": key, "values": values} for key, values in reports)
    assert [type(each) for each in results] == [
        decision.InputError,
        decision.InputError,
        decision.NotFoundError,
        decision.InputError,
    ]
    assert "did you mean 'defaulted'" in str(results[0])
    assert client.get_decision(made).outcome_history == []


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"inputs": {"exposure": [1]}}, "inputs.exposure"),
        ({"inputs": {"é" * 50_000 + str(i): 1 for i in range(40)}}, "inputs.ééé"),
        ({"as_of": {"seconds": 1_700_000_000_000}}, "as_of"),
        ({"subject_id": "x" * 300}, "subject_id"),
        ({"policy": ""}, "policy"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_invalid_argument_with_its_field(server, fields, field):
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        DecisionServiceStub(channel).Decide(pb.DecideRequest(**{"policy": POLICY} | fields))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert decision.client.status.from_call(caught.value).violations[0].field.startswith(field)


def test_a_batch_past_the_limit_is_refused(server):
    with (
        grpc.insecure_channel(server.address) as channel,
        pytest.raises(grpc.RpcError, match="10,000 requests at most"),
    ):
        DecisionServiceStub(channel).DecideBatch(pb.DecideBatchRequest(requests=[{}] * 10_001))


def test_policies_health_and_reflection(server, client):
    listed = {policy.name: policy for policy in client.list_policies()}
    assert [option.name for option in listed["loan-offer"].options][-2:] == ["grant", "refuse"]
    fee = next(each for each in listed["loan-offer"].inputs if each.name == "fee_rate")
    assert (fee.required, fee.default, fee.min) == (False, 0, None)
    with grpc.insecure_channel(server.address) as channel:
        for service in ("", "decision.v1.DecisionService"):
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
            assert answer.status == answer.SERVING
        service = DescriptorPool(ProtoReflectionDescriptorDatabase(channel)).FindServiceByName(
            "decision.v1.DecisionService"
        )
        assert "Decide" in service.methods_by_name


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_second_server_on_a_taken_port_fails(server, cli, policy_file, tmp_path, host):
    listen = server.address.replace("127.0.0.1", host)
    assert "already in use" in cli("serve", policy_file, "--listen", listen, "--store", tmp_path / "j.db", status=1)


def test_serving_imports_no_table_or_learning_library():
    code = "import sys, decision.cli.main, decision.server.lifecycle.serve; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"sklearn", "pgmpy", "pandas", "polars", "pyarrow"} & set(modules)

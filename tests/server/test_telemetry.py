import json
import logging
import os
from collections import Counter

import grpc
import pytest
from opentelemetry.semconv.attributes import rpc_attributes

import decision
from decision.authoring.templates import shipped
from decision.demo.books import BOOKS
from decision.server.lifecycle.child import running_server
from decision.server.lifecycle.logs import _Json
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub
from tests.server.calls import collector, eventually, http, metric

SECRET = "Marmalade"


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_traces_continue_the_callers_and_nothing_holds_account_data(protocol, policy_file, tmp_path, account):
    traces = ["1" * 32, "2" * 32, "3" * 32]
    log = tmp_path / "log"
    with collector(protocol) as (endpoint, received), log.open("w") as errors:
        variables = {
            "EXPORTER_OTLP_ENDPOINT": endpoint,
            "EXPORTER_OTLP_PROTOCOL": protocol,
            "SERVICE_NAME": "ours",
            "TRACES_SAMPLER": "parentbased_traceidratio",
            "TRACES_SAMPLER_ARG": "0.25",
        }
        environment = (
            os.environ
            | {f"OTEL_{name}": value for name, value in variables.items()}
            | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        )
        options = "--http", "127.0.0.1:0", "--metrics", "127.0.0.1:0"
        with (
            running_server([policy_file], tmp_path / "j.db", *options, env=environment, stderr=errors) as server,
            grpc.insecure_channel(server.address) as channel,
        ):
            stub = DecisionServiceStub(channel)
            request = pb.DecideRequest(policy="account-treatment", inputs=account, subject_id=SECRET)
            for trace, flags in ((traces[0], "01"), (traces[1], "00")):
                stub.Decide(request, metadata=[("traceparent", f"00-{trace}-{'a' * 16}-{flags}")])
            for body in ({"policy": SECRET}, {"policy": "account-treatment", "inputs": {"p_bad": SECRET}}):
                assert SECRET in str(
                    http(server.also["http"], "/v1/decide", body, {"traceparent": f"00-{traces[2]}-{'a' * 16}-01"})
                )
            for _ in range(400):
                stub.Decide(request)
            scraped = http(server.also["metrics"], "/metrics")[1]
    resources = [each for message in received["traces"] for each in message.resource_spans]
    spans = [span for each in resources for scope in each.scope_spans for span in scope.spans]
    assert Counter(span.trace_id.hex() for span in spans if span.parent_span_id.hex() == "a" * 16) == {
        traces[0]: 1,
        traces[2]: 2,
    }
    assert 55 < len({span.trace_id for span in spans if not span.parent_span_id}) < 145
    assert {span.name for span in spans} == {"decision.v1.DecisionService/Decide"}
    (refused, *_) = (span for span in spans if "INVALID_ARGUMENT" in str(span.attributes))
    assert {each.key: each.value.string_value for each in refused.attributes} == {
        rpc_attributes.RPC_SYSTEM_NAME: "grpc",
        rpc_attributes.RPC_METHOD: "decision.v1.DecisionService/Decide",
        rpc_attributes.RPC_STATUS_CODE: "INVALID_ARGUMENT",
        "decision.caller": "",
    }
    assert 'string_value: "ours"' in str(resources[0].resource)
    assert all(
        name in str(received["metrics"])
        for name in ("decision.call.duration", "decision.decisions", "decision.journal.lag")
    )
    assert SECRET not in str(received) + scraped + log.read_text()


@pytest.mark.parametrize("workers", [1, 2])
def test_metrics_count_what_was_logged(workers, tmp_path):
    requests = [
        {"policy": "origination", "inputs": each["inputs"], "request_id": str(number), "subject_id": f"s{number}"}
        for number, each in enumerate(BOOKS["origination"].requests(1500, 0))
    ]
    options = "--metrics", "127.0.0.1:0", "--workers", workers
    with (
        running_server([shipped("origination")], tmp_path / "j.db", *options) as server,
        decision.Client(server.address) as client,
    ):
        made = client.decide_batch(requests)
        client.decide_batch([*requests[:10], requests[0] | {"dry_run": True}])  # neither a retry nor a dry run counts
        with pytest.raises(decision.NotFoundError):
            client.decide("other")
        eventually(lambda: metric(server, "decision_decisions_total") == 1500)
        for action, count in Counter(each.action for each in made).items():
            assert metric(server, "decision_decisions_total", action=action) == count
        hits = Counter(
            rule for each in made for rule in {rule for option in each.alternatives for rule in option.rules}
        )
        assert {rule: metric(server, "decision_rule_hits_total", rule=rule) for rule in hits} == hits != {}
        scores = [each.scores["pd"] for each in made if "pd" in each.scores]
        assert (
            metric(server, "decision_scores_total", model="pd", le="0.05") == sum(each <= 0.05 for each in scores) > 0
        )
        assert metric(server, "decision_score_sum", model="pd") == pytest.approx(sum(scores))
        assert metric(server, "decision_call_duration_seconds_count", operation="DecideBatch", code="OK") == 3
        assert metric(server, "decision_call_duration_seconds_count", code="NOT_FOUND") == 1
        assert metric(server, "decision_journal_lag_seconds_count") == 2
        assert metric(server, "decision_ready") == workers


def test_a_fault_of_ours_is_logged_without_its_text():
    try:
        float(SECRET)
    except ValueError as error:
        record = logging.makeLogRecord({"msg": "internal error", "exc_info": (ValueError, error, error.__traceback__)})
    line = _Json().format(record)
    assert (json.loads(line)["exception"], SECRET in line) == ("ValueError", False)

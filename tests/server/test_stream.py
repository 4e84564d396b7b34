import itertools
import sqlite3
from contextlib import closing
from queue import SimpleQueue

import grpc
import pytest

import decision
from decision.server.lifecycle.child import running_server
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub
from tests.postgres import query
from tests.server.calls import eventually, metric

pytestmark = pytest.mark.slow
POLICY = "account-treatment"


@pytest.fixture
def requests(account):
    def make(count):
        return [
            {"policy": POLICY, "inputs": account | {"exposure": number + 1}, "request_id": f"stream-{number}"}
            for number in range(count)
        ]

    return make


def test_each_request_gets_its_result_in_order_and_a_bad_one_stops_nothing(client, requests):
    sent = requests(2500)
    sent[7] = {"policy": "nope"}
    sent[8] = {"policy": POLICY, "inputs": {"p_bad": object()}}
    results = list(client.decide_stream(sent))
    assert [type(each) for each in results[7:9]] == [decision.NotFoundError, decision.InputError]
    assert results[:7] + results[9:] == client.decide_batch(sent[:7] + sent[9:])
    assert list(client.decide_stream([])) == []


def test_a_request_that_cannot_be_sent_fails_alone(client, account):
    good = {"policy": POLICY, "inputs": account, "request_id": 17}
    faults = [
        {"as_of": "yesterday"},
        {"inputs": [1]},
        {"subjet_id": "a"},
        {"dry_run": "no"},
        {"inputs": {"x": 10**400}},
    ]
    sent = [good, *(good | each for each in faults), None, good]
    for decide in (client.decide_stream, client.decide_batch):
        first, *errors, last = decide(sent)
        assert first.id == last.id
        assert [each.violations[0].field for each in errors] == [
            "as_of",
            "inputs",
            "subjet_id",
            "dry_run",
            "inputs",
            "",
        ]


def test_a_result_does_not_wait_for_the_next_request_and_the_sources_error_comes_last(client, account):
    def source():
        yield from iter(queue.get, None)
        raise KeyError("the queue broke")

    queue = SimpleQueue()
    results = client.decide_stream(source())
    for _ in range(3):
        queue.put({"policy": POLICY, "inputs": account})
        assert client.get_decision(next(results).id).option == "review"
    queue.put({"policy": POLICY, "inputs": account})
    queue.put(None)
    assert next(results).id
    with pytest.raises(KeyError, match="the queue broke"):
        next(results)


def test_malformed_bytes_get_an_error_and_a_message_past_the_limit_ends_the_stream(server, account):
    good = pb.DecideRequest(policy=POLICY, inputs=account).SerializeToString()
    with grpc.insecure_channel(server.address) as channel:
        stream = channel.stream_stream("/decision.v1.DecisionService/DecideStream")
        results = list(map(pb.DecideResult.FromString, stream(iter([good, b"\xff\xff", b"", good]))))
        too_large = stream(iter([bytes(33 * 2**20)]))
        assert too_large.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "larger than" in too_large.details()
    assert [each.error.code for each in results] == [0, 3, 3, 0]


def test_nothing_is_answered_before_its_commit_and_a_full_queue_makes_a_stream_wait(policy_file, tmp_path, requests):
    store = tmp_path / "j.db"
    taken = itertools.count()

    def endless():
        while True:
            yield requests(1)[0] | {"request_id": f"r{next(taken)}"}

    with (
        running_server(
            [policy_file], store, "--max-queue", 1, "--max-streams", 1, "--metrics", "127.0.0.1:0"
        ) as server,
        grpc.insecure_channel(server.address) as channel,
        closing(sqlite3.connect(store, isolation_level=None)) as blocker,
    ):
        stub = DecisionServiceStub(channel)
        message = pb.DecideRequest(policy=POLICY, inputs=requests(1)[0]["inputs"])
        blocker.execute("BEGIN IMMEDIATE")
        first = stub.Decide.future(message)
        eventually(lambda: metric(server, "decision_calls_active") == 1)
        results = stub.DecideStream(iter([message] * 1200))
        refusals = {"operation": "DecideStream", "code": "RESOURCE_EXHAUSTED"}
        eventually(lambda: metric(server, "decision_call_duration_seconds_count", **refusals) >= 2)
        assert stub.DecideStream(iter([])).code() == grpc.StatusCode.RESOURCE_EXHAUSTED  # one stream may be open
        blocker.execute("ROLLBACK")
        ids = [each.decision.id for each in results]
        assert {first.result().decision.id, *ids} == {each for (each,) in query(store, "SELECT id FROM decisions")}
        assert len(set(ids)) == 1200
        blocker.execute("BEGIN IMMEDIATE")
        with (
            decision.Client(server.address, timeout=1) as client,
            pytest.raises(decision.ServiceError, match="DEADLINE"),
        ):
            next(client.decide_stream(endless()))
        blocker.execute("ROLLBACK")
        assert next(taken) <= 1002


def test_a_stream_carries_on_after_a_crash_with_nothing_lost_or_doubled(policy_file, tmp_path, requests):
    store = tmp_path / "j.db"
    sent = [{"policy": POLICY, "inputs": each["inputs"]} for each in requests(4000)]
    with running_server([policy_file], store) as first, decision.Client(first.address, timeout=60) as client:
        results = client.decide_stream(sent)
        made = list(itertools.islice(results, 700))
        first.process.kill()
        first.process.wait()
        with running_server([policy_file], store, "--listen", first.address):
            made += results
            exposures = {each.id: each.inputs["exposure"] for each in client.list_decisions(page_size=1000)}
    assert len(exposures) == 4000
    assert [exposures[each.id] for each in made] == list(range(1, 4001))


def test_sigterm_answers_what_was_read_and_does_not_wait_for_idle_streams(policy_file, tmp_path, account):
    store = tmp_path / "j.db"
    message = pb.DecideRequest(policy=POLICY, inputs=account)
    queue = SimpleQueue()
    with (
        (tmp_path / "log").open("w") as log,
        running_server([policy_file], store, stderr=log) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        stub = DecisionServiceStub(channel)
        idle = stub.DecideStream(iter(queue.get, None))
        queue.put(message)
        ids = [next(idle).decision.id]
        abandoned = stub.DecideStream(itertools.repeat(pb.DecideRequest(policy=POLICY, inputs=account, dry_run=True)))
        next(abandoned)
        abandoned.cancel()
        busy = stub.DecideStream(itertools.repeat(message))
        ids += [each.decision.id for each in itertools.islice(busy, 300)]
        server.process.terminate()
        with pytest.raises(grpc.RpcError):
            for result in busy:
                ids.append(result.decision.id)
        for stream in (idle, busy):
            assert stream.code() == grpc.StatusCode.UNAVAILABLE
            assert "shutting down" in stream.details()
        assert server.process.wait(60) == 0
    queue.put(None)
    assert sorted(ids) == [each for (each,) in query(store, "SELECT id FROM decisions ORDER BY id")]
    assert '"level": "error"' not in (tmp_path / "log").read_text()

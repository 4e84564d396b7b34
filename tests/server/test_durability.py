import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import decision
from decision.server.lifecycle.child import running_server
from tests.postgres import query

POLICY = "account-treatment"


def test_every_acknowledged_decision_survives_sigkill(policy_file, store, account):
    acknowledged = {}
    enough = threading.Event()

    def call_until_it_dies(address, caller):
        with decision.Client(address, timeout=2) as client:
            for number in range(5000):
                key = f"{caller}-{number}"
                try:
                    acknowledged[key] = client.decide(POLICY, account | {"exposure": number}, request_id=key)
                except decision.ServiceError:
                    return True
                if len(acknowledged) >= 1000:
                    enough.set()
        return False

    with running_server([policy_file], store) as server, ThreadPoolExecutor(16) as pool:
        callers = [pool.submit(call_until_it_dies, server.address, caller) for caller in range(16)]
        assert enough.wait(60)
        server.process.kill()
    assert all(caller.result() for caller in callers)

    with running_server([policy_file], store) as server, decision.Client(server.address) as client:
        for key, reply in acknowledged.items():
            stored = client.get_decision(reply.id)
            assert (stored.request_id, stored.alternatives) == (key, reply.alternatives)


def test_retries_and_follow_ups_outlive_a_change_of_policy(policy_file, store, account):
    with running_server([policy_file], store) as server, decision.Client(server.address) as client:
        first = client.decide(POLICY, account, request_id="once")
    assert server.process.returncode == 0
    policy_file.write_text(f"policy: {POLICY}\ndecisions: {{only: {{options: [block]}}}}")
    with running_server([policy_file], store) as server, decision.Client(server.address) as client:
        assert client.decide(POLICY, account, request_id="once") == first
        then = client.decide(POLICY, previous_decision_id=first.id, observed={"flagged": False})
        assert (then.option, then.policy_version) == ("approve", first.policy_version)
        assert client.record_outcome(first.id, {"profit": 3}) == 1
        assert client.decide(POLICY).option == "block"


def test_two_servers_on_one_journal_decide_a_request_once(policy_file, store, account):

    def decide_all(server):
        with decision.Client(server.address) as client:
            return [client.decide(POLICY, account, request_id=str(number)).id for number in range(200)]

    with (
        running_server([policy_file], store) as one,
        running_server([policy_file], store) as two,
        ThreadPoolExecutor(2) as pool,
    ):
        first, second = pool.map(decide_all, (one, two))
    assert first == second


def test_a_journal_that_cannot_commit_acknowledges_nothing(policy_file, store, account):
    with (
        running_server([policy_file], store) as server,
        decision.Client(server.address, timeout=1) as client,
    ):
        query(store, "ALTER TABLE commits RENAME TO away")
        with pytest.raises(decision.ServiceError, match="UNAVAILABLE: the journal is unavailable"):
            client.decide(POLICY, account)
        query(store, "ALTER TABLE away RENAME TO commits")
        made = client.decide(POLICY, account)
        assert query(store, "SELECT id FROM decisions") == [(made.id,)]

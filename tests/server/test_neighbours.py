"""While one caller's work is held up, the others are answered. Nothing here is timed: the hold lasts until they are."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import decision
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.requests import Request
from decision.server.lifecycle.child import running_server
from tests.postgres import query
from tests.server.calls import eventually
from tests.server.slow_model import slow_model

pytestmark = pytest.mark.slow
DIAL = """
policy: dial
history: {calls: {count: call}}
chance: {found: {probability: 0.5}}
decisions:
  step: {options: {wait: {action: no_action}, call: {action: contact, channel: call}}}
  then: {observes: [found], options: {close: {action: no_action}, refer: {action: review}}}
rules: {limit: {when: calls >= 3, forbid: [call]}}
utilities: {gain: (step == "call") * GAIN}
outcomes: {paid: {type: boolean}}
"""


@pytest.fixture
def dial(tmp_path):
    (tmp_path / "dial.yaml").write_text(DIAL.replace("GAIN", "1"))
    return tmp_path / "dial.yaml"


def test_a_remote_model_holds_up_neither_other_policies_nor_its_own_subject(dial, tmp_path, store):
    with slow_model() as model, ThreadPoolExecutor() as pool:
        (tmp_path / "remote.yaml").write_text(model.policy)
        with (
            running_server([dial, tmp_path / "remote.yaml"], store) as server,
            decision.Client(server.address) as client,
        ):
            model.may_answer.clear()
            requests = [{"policy": "remote", "inputs": {"amount": 1}, "subject_id": "ann"}] * 50
            held = pool.submit(client.decide_batch, [{"policy": "dial", "subject_id": "bo"}, *requests])
            eventually(lambda: model.calls)
            assert client.decide("dial", subject_id="ann").option == "call"
            # The model was asked about a history that now changes, so its answer must not be used.
            client.record_event("purchase", subject_id="ann", amount=1000)
            assert not held.done()
            model.may_answer.set()
            first, *made = held.result()
            assert first.option == "call"
            assert {(each.option, each.degraded) for each in made} == {("approve", False)}
            assert [client.get_decision(each.id).history["spent"] for each in made] == list(range(1000, 1050))
            assert len(model.calls) < 25


def test_a_locked_subject_waits_alone(dial, postgres):
    store = postgres.new_database()
    with (
        running_server([dial], store) as server,
        decision.Client(server.address) as client,
        closing(Journal(store)) as other_replica,
        ThreadPoolExecutor() as pool,
    ):
        with other_replica.transaction(["ann"]):
            held = pool.submit(client.decide_batch, [{"policy": "dial", "subject_id": name} for name in ("ann", "bo")])
            event = pool.submit(client.record_event, "call", subject_id="ann")
            eventually(lambda: query(store, "SELECT 1 FROM decisions WHERE subject_id = 'bo'"))
            assert [client.decide("dial", subject_id="cy").option for _ in range(4)] == ["call"] * 3 + ["wait"]
            assert not held.done()
            assert not event.done()
        assert [each.option for each in held.result()] == ["call", "call"]
        assert event.result()
    assert query(store, "SELECT count(*) FROM decisions") == [(6,)]


def test_cases_of_more_old_versions_than_are_kept_are_followed_up_in_one_call(dial, tmp_path):
    made = []
    with closing(Journal(tmp_path / "j.db")) as journal:
        for gain in range(2, 42):
            (tmp_path / "old.yaml").write_text(DIAL.replace("GAIN", str(gain)))
            decider = Decider([decision.load(tmp_path / "old.yaml")], journal)
            made += decider.decide([Request("dial", {}, subject_id=f"s{gain}")])
    with running_server([dial], tmp_path / "j.db") as server, decision.Client(server.address) as client:
        assert client.record_outcomes({"decision_id": each.id, "values": {"paid": True}} for each in made) == [1] * 40
        assert client.check_contact(made[0].id).allowed
        later = client.decide_batch({"previous_decision_id": each.id, "observed": {"found": True}} for each in made)
        assert [each.policy_version for each in later] == [each.policy_version for each in made]


def test_a_large_call_is_cut_into_slices_that_keep_its_order(dial, tmp_path):
    with running_server([dial], tmp_path / "j.db") as server, decision.Client(server.address) as client:
        client.decide("dial", subject_id="somebody else")
        made = client.decide_batch({"policy": "dial", "subject_id": f"s{row % 40}"} for row in range(200))
    assert [each.option for each in made] == ["call"] * 120 + ["wait"] * 80
    assert query(tmp_path / "j.db", "SELECT max(records) FROM commits") == [(16,)]

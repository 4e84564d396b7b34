from datetime import UTC, datetime

import pytest

import decision

POLICY = "account-treatment"


def ids(decisions):
    return [each.id for each in decisions]


def test_pages_by_subject_policy_action_and_time(client, account):
    requests = [
        {"policy": POLICY, "inputs": account | {"p_bad": number / 100}, "subject_id": f"s{number % 7}"}
        for number in range(100)
    ]
    start = datetime.now(UTC)
    first = client.decide_batch(requests[:60])
    middle = datetime.now(UTC)
    second = client.decide_batch(requests[60:])
    made = first + second
    assert ids(client.list_decisions(start, page_size=7)) == sorted(ids(made))
    assert ids(client.list_decisions(start, middle)) == sorted(ids(first))
    assert ids(client.list_decisions(middle, policy=POLICY)) == sorted(ids(second))
    assert ids(client.list_decisions(subject_id="s3", page_size=2)) == sorted(ids(made[3::7]))
    assert list(client.list_decisions(policy="loan-offer")) == []
    blocked = sorted(each.id for each in made if each.action == "block")
    assert ids(client.list_decisions(start, action="block", page_size=5)) == blocked != []
    assert next(client.list_decisions(subject_id="s3")) == client.get_decision(min(ids(made[3::7])))
    assert ids(client.list_decisions(subject_id="s3", action="block", page_size=1)) == sorted(
        set(blocked) & set(ids(made[3::7]))
    )


def test_the_review_queue_holds_what_nobody_has_dealt_with(client, account):
    start = datetime.now(UTC)
    followed, overridden, waiting = (client.decide(POLICY, account) for _ in range(3))
    client.decide(previous_decision_id=followed.id, observed={"flagged": True}, policy=POLICY)
    client.record_override(overridden.id, "approve", "analyst", "known to us")
    assert ids(client.list_decisions(start, action="review")) == ids([followed, overridden, waiting])
    assert ids(client.list_decisions(start, action="review", open_only=True)) == [waiting.id]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"action": "reveiw"}, "did you mean 'review'"),
        ({"page_token": "x"}, "earlier page"),
        ({"page_size": -1}, "negative"),
        ({"policy": "loan-ofer"}, "did you mean"),
    ],
)
def test_a_search_that_could_only_be_a_mistake_is_refused(fields, cause, client):
    with pytest.raises(decision.DecisionError, match=cause):
        list(client.list_decisions(**fields))

import json
from datetime import UTC, datetime, timedelta

import pytest

import decision
from decision.authoring.templates import shipped
from decision.server.lifecycle.child import running_server

POOR = json.loads((shipped("origination") / "account.json").read_text())
SOUND = POOR | {"late_payments": 0, "utilisation": 0.25, "inquiries": 1, "history_years": 12}
DOUBTFUL = SOUND | {"identity_match": 0.55}
CLEAR = {"concern": False, "documents_arrive": False}


@pytest.fixture(scope="module")
def store(new_store):
    return new_store()


@pytest.fixture(scope="module")
def client(store):
    with running_server([shipped("origination")], store) as server, decision.Client(server.address) as connected:
        yield connected


def test_a_follow_up_may_amend_inputs_and_the_difference_is_logged(client):
    first = client.decide("origination", DOUBTFUL, subject_id="applicant")
    assert client.decide("origination", previous_decision_id=first.id, observed=CLEAR, dry_run=True).action == "approve"
    amended = client.decide(
        "origination", {"income": 12_000, "months": 36}, previous_decision_id=first.id, observed=CLEAR
    )
    stored = client.get_decision(amended.id)
    assert (stored.option, stored.reasons[0].code) == ("decline", "affordability")
    assert (stored.amended_from, stored.inputs["income"]) == ({"income": 80_000}, 12_000)
    assert stored.scores["pd_asked"] > first.scores["pd_asked"]
    with pytest.raises(decision.InputError, match="record an override"):
        client.decide("origination", previous_decision_id=first.id, observed=CLEAR | {"offer": "ask_documents"})


def test_a_review_expires(client):
    then = datetime.now(UTC) - timedelta(days=31)
    first = client.decide("origination", DOUBTFUL, as_of=then, subject_id="applicant")
    assert first.expires_at == then + timedelta(days=30)
    assert (
        client.decide("origination", previous_decision_id=first.id, observed=CLEAR, as_of=first.expires_at).action
        == "approve"
    )
    with pytest.raises(decision.ForbiddenError, match="expired after 30 days"):
        client.decide("origination", previous_decision_id=first.id, observed=CLEAR)


def test_a_person_may_override_a_house_rule_once(client):
    first = client.decide("origination", POOR, subject_id="applicant")
    override = client.record_override(first.id, "loan_0.25_0.6", "underwriter-7", "guarantor", "We can lend less")
    assert (override.terms["lent"], override.override.who) == (6000, "underwriter-7")
    assert [each.code for each in override.reasons[:3]] == ["reviewer", "late_payments", "utilisation"]
    assert len(override.reasons) == 4
    assert (
        client.record_override(first.id, "loan_0.25_0.6", "underwriter-7", "guarantor", "We can lend less") == override
    )
    assert (client.get_decision(first.id).option, client.get_decision(first.id).overridden_by) == (
        "decline",
        override.id,
    )
    with pytest.raises(decision.ForbiddenError, match=override.id):
        client.record_override(first.id, "review", "underwriter-8", "unsure")
    review = client.record_override(override.id, "review", "underwriter-8", "unsure")
    assert client.decide("origination", previous_decision_id=review.id, observed=CLEAR).stage == "final"
    with pytest.raises(decision.ForbiddenError, match="overridden"):
        client.decide("origination", previous_decision_id=first.id, observed=CLEAR)


@pytest.mark.parametrize(
    ("change", "arguments", "error", "cause"),
    [
        ({"age": 17}, ("loan_0.09_1", "who", "why"), decision.ForbiddenError, "legal rule"),
        ({}, ("loan_0.25_1", "who", "why"), decision.ForbiddenError, "price-by-grade"),
        ({}, ("declin", "who", "why"), decision.InputError, "did you mean 'decline'"),
        ({}, ("review", " ", "why"), decision.InputError, "who is required"),
        ({}, ("decline", "who", "why"), decision.InputError, "needs customer_reason"),
    ],
)
def test_an_override_that_may_not_be_made_leaves_no_trace(client, change, arguments, error, cause):
    first = client.decide("origination", SOUND | change, subject_id="applicant")
    with pytest.raises(error, match=cause):
        client.record_override(first.id, *arguments)
    assert client.get_decision(first.id).overridden_by == ""


def test_explain_over_grpc_and_from_the_journal(client, store, cli):
    first = client.decide("origination", POOR | {"late_payments": 2, "inquiries": 3}, subject_id="applicant")
    explained = client.explain(first.id)
    assert first.adverse
    assert explained.decision.reasons == first.reasons
    assert explained.break_evens
    assert explained.changes
    for change in explained.changes:
        again = client.decide(
            "origination", explained.decision.inputs | change.inputs, dry_run=True, subject_id="applicant"
        )
        assert (again.option, again.adverse) == (change.option, False)
    printed = json.loads(cli("explain", first.id, "--store", store, "--json"))
    assert [each["inputs"] for each in printed["changes"]] == [each.inputs for each in explained.changes]
    assert "simulated data" in cli("explain", first.id, "--store", store)
    assert client.explain(client.decide("origination", DOUBTFUL, subject_id="applicant").id).information[0].value > 45


def test_explain_tells_the_whole_case(client, store, cli):
    first = client.decide("origination", DOUBTFUL, subject_id="complainant")
    then = client.decide("origination", {"income": 12_000}, previous_decision_id=first.id, observed=CLEAR)
    counteroffers = [each for each in then.alternatives if each.terms.get("share") == 0.6]
    option = next(each.option for each in counteroffers if "price-by-grade" not in each.rules)
    last = client.record_override(then.id, option, "underwriter-7", "a guarantor signed", "We can lend less")
    client.record_outcome(last.id, {"accepted": True})
    for asked in (first, then, last):
        assert [each.id for each in client.explain(asked.id).steps] == [first.id, then.id, last.id]
    text = cli("explain", first.id, "--store", store)
    for fact in (
        f"version {first.policy_version}",
        f"{client.get_decision(first.id).decided_at:%Y-%m-%d %H:%M:%S} UTC",
        "identity_match",
        "concern = false",
        "income was amended from 80000 to 12000",
        "underwriter-7 overrode step 2, and gave this reason: a guarantor signed",
        "Reason 1: We can lend less",
        "accepted = true",
        f"The decision that stands is '{option}'",
    ):
        assert fact in text


def test_a_minor_is_refused_whatever_as_of_says(client):
    long_ago = datetime(1970, 1, 1, tzinfo=UTC)
    first = client.decide("origination", SOUND | {"age": 17}, as_of=long_ago, subject_id="applicant")
    assert (first.option, first.reasons[0].code) == ("decline", "capacity-to-contract")
    with pytest.raises(decision.ForbiddenError, match="capacity-to-contract"):
        client.record_override(first.id, "loan_0.13_1", "who", "why", as_of=long_ago)

"""In the origination template, what an applicant is told before and after a review."""

import pytest

import decision
from decision.authoring.templates import shipped

CLEAN = {"offer": "review", "concern": False, "documents_arrive": False}


@pytest.fixture(scope="module")
def loans():
    return decision.load(shipped("origination"))


@pytest.fixture
def sound(loans):
    return dict(loans.definition.spec.tests[0].inputs)


@pytest.mark.parametrize("amount", [2000, 9001, 20_000])
def test_a_finding_that_decides_is_not_padded_with_inputs(loans, sound, amount):
    made = loans.decide(sound | {"fraud_alert": True, "income": 400_000, "amount": amount}, CLEAN | {"concern": True})
    assert [each.code for each in made.reasons] == ["fraud-alert", "concern"]


def test_an_alert_is_no_reason_for_an_applicant_who_would_be_declined_without_it(loans, sound):
    poor = sound | {"late_payments": 5, "utilisation": 0.95, "inquiries": 5, "history_years": 2}
    alerted = loans.decide(poor | {"fraud_alert": True})
    assert alerted.option == "decline"
    assert alerted.reasons == loans.decide(poor).reasons


def test_a_suggested_change_does_not_just_put_off_the_same_answer(loans, sound):
    stretched = sound | {"amount": 30_000, "income": 30_000}
    changes = loans.decide(stretched).explain().changes
    assert changes
    for change in changes:
        made = loans.decide(stretched | change.inputs)
        assert not (loans.decide(stretched | change.inputs, CLEAN) if made.option == "review" else made).adverse

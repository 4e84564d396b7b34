from contextlib import closing, suppress
from pathlib import Path

import pytest

import decision
from decision.authoring.policy_files import find_policies
from decision.authoring.policy_tests import run_tests
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.policy.text.includes import shipped_packs

BOUNDARIES = Path(__file__).parents[1] / "packs"
CALL = "decisions: {d: {options: {c: {action: contact, channel: call}, n: {action: no_action}}}}\n"
LOAN = "decisions: {d: {options: {l: {action: approve, apr: 0.1, months: 12, fee_share: 0}, n: {action: block}}}}\n"


def test_every_rule_is_cited_dated_and_tested_on_both_sides():
    stated, fired, packs = set(), set(), set()
    for file in BOUNDARIES.glob("*.yaml"):
        loaded = decision.load(file)
        spec = loaded.definition.spec
        assert run_tests(loaded) == []
        assert any(test.expect.forbidden == [] for test in spec.tests)
        assert all(rule.source and rule.from_ and rule.reason for rule in spec.rules.values())
        stated, packs = stated | spec.rules.keys(), packs | loaded.definition.bundle.files.keys()
        for test in spec.tests:
            with suppress(decision.InputError):
                result = loaded.decide(test.inputs, as_of=test.as_of or spec.tests_as_of, events=test.events)
                fired |= {rule for each in result.alternatives for rule in each.rules} - set(result.unchecked)
    assert fired == stated
    assert packs > shipped_packs().keys()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("include: [us-colections]\n" + CALL, "did you mean 'us-collections'"),
        ("include: [us-collections]\ndecisions: {d: {options: [contact]}}", "must name its channel"),
        ("include: [us-marketing]\n" + CALL, "{action: contact, automated: ...}"),
        ("include: [us-credit]\ndecisions: {d: {options: [approve]}}", "apr: ..., months: ..., fee_share: ..."),
        ("include: [us-credit]\ninputs: {Sex: {type: boolean}}\nutilities: {u: Sex}\n" + LOAN, "protected input 'Sex'"),
        (
            "include: [us-credit]\ninputs: {military_covered: {type: boolean}}\nutilities: {u: military_covered}\n"
            + LOAN,
            "protected",
        ),
        ("include: [us-credit]\ninputs: {age: {type: category}}\n" + LOAN, "of type integer"),
        ("include: [us-credit]\nranked_reasons: 0\n" + LOAN, "specific reasons"),
        ("include: [us-credit]\nrules: {fraud-alert: {when: false, forbid: [approve]}}\n" + LOAN, "also in the pack"),
        ("include: [us-collections]\nvalues: {calls_in_7_days: 0}\n" + CALL, "also in the pack"),
        ("include: [us-collections]\nparameters: {state: Massachusetts}\n" + CALL, "does not know 'Massachusetts'"),
        ("history: {n: {count: cals, days: 7}}\n" + CALL, "did you mean 'call'"),
        ("history: {n: {days: 7}}\n" + CALL, "exactly one of"),
        ("rules: {r: {forbid: [call], from: soon}}\n" + CALL, "must be a date"),
        ("rules: {r: {forbid: [call], when: now > 5}}\n" + CALL, "a date or a timestamp is needed"),
        ("rules: {r: {forbid: [call], when: \"within_hours('EST', 8, 21)\"}}\n" + CALL, "not a time zone"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(policy, text, cause):
    with pytest.raises(decision.PolicyError, match=r"policy\.yaml:\d+:\d+") as caught:
        policy(text)
    assert cause in str(caught.value)


def test_a_pack_of_ones_own_is_versioned_stored_and_has_its_own_error_positions(policy, tmp_path):
    (tmp_path / "house.yaml").write_text("pack: house\nrules:\n  quiet: {forbid: [call], until: 2026-12-31}\n")
    first = policy("include: [house.yaml, us-credit]\n" + CALL)
    with closing(Journal(tmp_path / "j.db")) as journal:
        stored = decision.Policy(Decider([first], journal).journal.bundle(first.version))
    account = {"age": 30, "military_covered": False, "fraud_alert": False, "identity_verified": False}
    assert [stored.decide(account, as_of=f"2027-01-01T{time}Z").option for time in ("11:59", "12:00")] == ["n", "c"]
    assert find_policies([tmp_path]) == [tmp_path / "policy.yaml"]
    (tmp_path / "house.yaml").write_text("pack: house\nrules:\n  quiet: {forbid: [c]}\n")
    with pytest.raises(decision.PolicyError, match=r"house\.yaml:3:20: 'c' matches no action or channel"):
        decision.load(tmp_path)

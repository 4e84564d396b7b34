import numpy as np
import pytest

import decision
from decision.authoring.policy_tests import run_tests

ACCOUNT = {"p_bad": 0.3, "exposure": 600, "monthly_margin": 20, "months_left": 24, "bankrupt": False}


@pytest.fixture(scope="module")
def treatment(conformance):
    return decision.load(conformance / "account-treatment.yaml")


def test_every_conformance_file_passes(conformance):
    files = list(conformance.rglob("*.yaml"))
    assert len(files) == 29
    assert [failure for file in files for failure in run_tests(decision.load(file))] == []


def chain(length):
    links = "".join(f"  c{i}: {{probability: p if c{i - 1} else 0.2}}\n" for i in range(1, length))
    return (
        f"inputs: {{p: {{type: number}}}}\nchance:\n  c0: {{probability: 1 if d == 'approve' else 0}}\n{links}"
        f"decisions: {{d: {{options: [block, approve]}}}}\nutilities: {{u: 100 if c{length - 1} else 0}}"
    )


def test_a_chain_costs_its_length(policy):
    short, long = policy(chain(40)), policy(chain(160))
    expected = 100 * np.linalg.matrix_power([[0.99, 0.01], [0.2, 0.8]], 39)[::-1, 0]
    assert [each.expected_value for each in short.decide({"p": 0.99}).alternatives] == pytest.approx(expected)
    short_size, long_size = (len(each.engine.stage((), 0).program.code) for each in (short, long))
    assert long_size < 4.2 * short_size


def test_many_observations_do_not_widen_the_diagram(policy):
    signals = [f"s{i}" for i in range(40)]
    loaded = policy(
        "chance:\n  bad: {probability: 0.5}\n"
        + "".join(f"  {name}: {{probability: 0.6 if bad else 0.4}}\n" for name in signals)
        + f"decisions: {{d: {{options: [approve], observes: {signals}}}}}\nutilities: {{u: bad}}"
    )
    assert loaded.decide({}, {name: i < 21 for i, name in enumerate(signals)}).expected_value == pytest.approx(
        2.25 / 3.25
    )


def test_a_diagram_too_wide_is_refused_with_its_node(policy):
    nodes = [f"c{i}" for i in range(30)]
    chance = "".join(f"  {name}: {{probability: 0.5}}\n" for name in nodes)
    with pytest.raises(decision.PolicyError, match="too large to compile: 'all_of_them'"):
        policy(
            f"chance:\n{chance}  all_of_them: {{probability: {' and '.join(nodes)}}}\n"
            "decisions: {d: {options: [approve]}}"
        )


def test_the_plan_is_what_each_follow_up_decides(treatment):
    first = treatment.decide(ACCOUNT)
    assert [(step.observed["flagged"], step.option) for step in first.plan] == [
        (True, "block"),
        (False, "approve"),
    ]
    assert [step.probability for step in first.plan] == pytest.approx([0.29, 0.71])
    for step in first.plan:
        assert treatment.decide(ACCOUNT, step.observed).expected_value == step.expected_value
    assert first.utilities["review"] == pytest.approx({"bad_debt": -27, "future_margin": 320.88, "handling": -30})
    assert first.unchecked == ["call-limit"]
    assert treatment.decide(ACCOUNT | {"p_bad": 0.01}).plan == []


@pytest.mark.parametrize(
    ("change", "observed", "field", "cause"),
    [
        ({"exposre": 1}, {}, "inputs.exposre", "did you mean 'exposure'"),
        ({"exposure": None}, {}, "inputs.exposure", "required"),
        ({"exposure": float("nan")}, {}, "inputs.exposure", "required"),
        ({"exposure": float("inf")}, {}, "inputs.exposure", "finite"),
        ({"exposure": 10**400}, {}, "inputs.exposure", "finite"),
        ({"exposure": "600"}, {}, "inputs.exposure", "must be a number, not '600'"),
        ({"exposure": True}, {}, "inputs.exposure", "must be a number"),
        ({"p_bad": 1.2}, {}, "inputs.p_bad", "at most 1, not 1.2"),
        ({"bankrupt": 0}, {}, "inputs.bankrupt", "true or false"),
        ({"calls_this_week": 1.5}, {}, "inputs.calls_this_week", "whole number, not 1.5"),
        ({}, {"treatment": "review"}, "observed.flagged", "needs 'flagged'"),
        ({}, {"treatment": "reveiw", "flagged": True}, "observed.treatment", "did you mean 'review'"),
        ({}, {"treatment": "review", "flagged": True, "bad": True}, "observed.bad", "not known when"),
        ({}, {"flagged": True}, "observed.flagged", "not known when"),
        ({}, {"flaged": True}, "observed.flaged", "did you mean 'flagged'"),
        ({}, {"treatment": "approve"}, "observed", "no decision is left"),
        ({}, {"treatment": "review", "after_review": "block"}, "observed", "no decision is left"),
    ],
)
def test_a_bad_account_names_its_field(treatment, change, observed, field, cause):
    with pytest.raises(decision.InputError, match=cause) as caught:
        treatment.decide(ACCOUNT | change, observed)
    assert [violation.field for violation in caught.value.violations] == [field]


GUARDED = """
inputs:
  p: {type: number, optional: true}
  q: {type: number, default: 0.5}
  gain: {type: number, optional: true}
  closed: {type: boolean, default: false}
  go_on: {type: boolean, optional: true}
  barred: {type: boolean, default: false}
chance:
  hit: {probability: p if d == "approve" else 0}
  idle: {states: [a, b], table: [q, 0.5]}
decisions:
  d: {options: [no_action, approve]}
  then: {when: hit and go_on, observes: [hit], options: [contact]}
utilities:
  u: gain if hit else 0
rules:
  closed: {when: closed, forbid: [approve]}
  barred: {when: barred, forbid: [contact]}
"""


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "the probability of 'hit' is unknown without p"),
        ({"p": 0.5, "go_on": False}, "the utility 'u' is unknown without gain"),
        ({"p": 0.5, "gain": 1}, "whether 'then' is due .* without go_on"),
        ({"p": 1.01, "gain": 1, "go_on": False}, "'hit' is outside 0..1"),
        ({"p": 1.01, "closed": True}, "'hit' is outside 0..1"),
        ({"p": 0, "q": 0.49}, "'idle' do not sum to 1"),
        ({"p": 0.5, "gain": 1, "go_on": True, "barred": True}, r"rules of 'then' \(barred\) leave no option"),
    ],
)
def test_a_fault_that_is_reached_fails_the_account(policy, inputs, cause):
    with pytest.raises(decision.InputError, match=cause):
        policy(GUARDED).decide(inputs)


@pytest.mark.parametrize(("inputs", "value"), [({"p": 0, "barred": True}, 0), ({"closed": True}, None)])
def test_an_unknown_that_no_permitted_option_reaches_is_harmless(policy, inputs, value):
    result = policy(GUARDED).decide(inputs)
    assert (result.option, result.alternatives[1].expected_value) == ("no_action", value)


def test_ties_go_to_the_first_option(policy):
    loaded = policy("decisions: {d: {options: [block, approve]}}\nutilities: {u: 0.3 if d == 'block' else 0.1 + 0.2}")
    assert loaded.decide({}).option == "block"


def test_a_forbidden_fallback_fails_the_account(policy):
    loaded = policy(
        """
        inputs: {listed: {type: boolean, optional: true}, busy: {type: boolean}}
        decisions: {d: {options: [approve, review, block], fallback: review}}
        rules:
          listed: {when: listed, require: [block]}
          busy: {when: busy, forbid: [review]}
        """
    )
    assert loaded.decide({"busy": False}).fallback
    with pytest.raises(decision.InputError, match="fallback is forbidden; missing: listed"):
        loaded.decide({"busy": True})


def test_skipped_decisions_are_passed_over(policy):
    loaded = policy(
        """
        inputs: {new: {type: boolean}}
        chance:
          flagged: {probability: 0.5 if route == "review" else 0}
          replied: {probability: 0.25 if route == "contact" else 0}
        decisions:
          route: {when: new, options: [review, contact]}
          after_review: {when: route == "review", observes: [flagged], options: [approve, block]}
          after_contact: {when: route != "review", observes: [replied], options: [block, approve]}
        utilities:
          u: (8 if replied else -1) if after_contact == "approve" else 0
        """
    )
    first = loaded.decide({"new": True})
    assert (first.option, first.expected_value) == ("contact", 2)
    assert [(step.stage, step.option, step.probability) for step in first.plan] == [
        ("after_contact", "approve", 0.25),
        ("after_contact", "block", 0.75),
    ]
    for extra in ({}, {"flagged": False}, {"after_review": "skipped"}):
        assert loaded.decide({"new": True}, {"route": "contact", "replied": True} | extra).option == "approve"
    assert loaded.decide({"new": False}, {"replied": False}).stage == "after_contact"
    with pytest.raises(decision.InputError, match="'route' was skipped"):
        loaded.decide({"new": False}, {"route": "contact", "replied": True})


def test_two_decisions_share_a_grid_and_its_rules(policy):
    loaded = policy(
        """
        inputs: {amount: {type: number}}
        grids: {prices: {apr: [0.1, 0.2, 0.4], share: [1, 0.5]}}
        decisions:
          offer:
            options: &options
              loan: {action: approve, grid: prices, lent: amount * option.share, adverse: option.share < 1}
              text: {action: no_action, channel: text}
          again: {when: offer == "text", options: *options}
        utilities:
          at_once: 0 if offer == "text" else offer.lent * offer.apr
          later: again.lent * again.apr - 1 if again.action == "approve" else 0
        rules:
          cap: {when: option.apr > 0.36 or option.lent > 600, forbid: [loan], reason: Too much}
          quiet: {when: amount > 5000, forbid: [contact]}
        """
    )
    result = loaded.decide({"amount": 1000})
    assert (result.option, result.adverse) == ("loan_0.2_0.5", True)
    assert result.terms == {"lent": 500, "apr": 0.2, "share": 0.5}
    assert result.alternatives[-1].expected_value == 99
    assert [reason.text for reason in result.reasons] == ["Too much"]
    with pytest.raises(decision.InputError, match="leave no option"):
        loaded.decide({"amount": 6000})

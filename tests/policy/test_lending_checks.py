"""What the lending packs require before a policy goes live. None of it stops a policy from loading."""

from contextlib import closing

import pytest

import decision
from decision.authoring.policy_tests import run_tests
from decision.journal.journal import Journal
from decision.models.features import Feature
from decision.models.linear import Linear, Term
from decision.models.model import Model
from decision.pipeline.decider import Decider

LOAN = """
include: [us-credit]
inputs:
  race: {type: category}
  sex: {type: category}
  state: {type: category}
  pregnant: {type: boolean, protected: true}
  #inputs
parameters: {fraud_alert: false, senior: 62}
values:
  identity_verified: false
  #values
decisions:
  offer:
    options:
      lend: {action: approve, apr: 0.1, months: 12, fee_share: 0}
      look: {action: review}
      refuse: {action: block}
  #decisions
rules:
  #rules
"""


def with_parts(rest="", **parts):
    text = LOAN
    for section, part in parts.items():
        text = text.replace(f"#{section}", part)
    return text + rest


def house_rule(when, effect="forbid: [approve]"):
    return f"r: {{when: '{when}', {effect}, reason: Words}}"


def causes(policy, text):
    return [failure.cause for failure in run_tests(policy(text))]


@pytest.mark.parametrize(
    ("parts", "basis"),
    [
        ({"rules": house_rule('race == "x"')}, "race"),
        ({"rules": house_rule('race == "x"', "forbid: [approve], legal: true, source: Some Act")}, "race"),
        ({"rules": house_rule('race == "x"', "forbid: [approve], legal: false")}, "race"),
        ({"rules": house_rule('race == "x"', "require: [block]")}, "race"),
        ({"rules": house_rule('race == "x"', "require: [review]")}, "race"),
        ({"rules": house_rule('race == "x"', "forbid: [block]")}, "race"),
        ({"rules": house_rule("outer"), "values": 'outer: not inner\n  inner: sex == "f"'}, "sex"),
        ({"rules": house_rule("pregnant")}, "pregnant"),
        ({"rules": house_rule('age < 18 or sex == "f"')}, "sex"),
        ({"rules": house_rule('age < (21 if sex == "f" else 18)')}, "sex"),
        *(
            ({"rules": house_rule(when)}, "age")
            for when in (
                "age > 70",
                "age < 25",
                "age <= 21",
                "not age < 18",
                "age >= senior",
                "age + 1 < 19",
                "age == 18",
            )
        ),
        ({"rules": house_rule("age < senior", "forbid: [block]")}, "age"),
        ({"rules": house_rule("age > 70"), "values": "age: years", "inputs": "years: {type: integer}"}, "age"),
        ({"rules": house_rule("years > 70"), "values": "age: years", "inputs": "years: {type: integer}"}, "years"),
        ({"values": 'military_covered: race == "x"'}, "race"),
        ({"values": 'age: 17 if race == "x" else 30'}, "race"),
        ({"decisions": 'second: {when: sex == "f", options: [no_action]}'}, "sex"),
    ],
)
def test_only_a_shipped_pack_may_decide_on_a_prohibited_basis(policy, parts, basis):
    found = causes(policy, with_parts(**parts))
    assert any(f"'{basis}'" in cause and "prohibited basis" in cause for cause in found), found


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"rules": house_rule('state == "AL" and age < 19')},
        {"rules": house_rule("not adult", "require: [block]"), "values": 'adult: age >= (21 if state == "MS" else 18)'},
        {"rules": house_rule('age < senior and state == "TX"')},
        {"rules": house_rule("military_covered")},
        {"values": "age: floor(days_since(date_of_birth) / 365.25)", "inputs": "date_of_birth: {type: date}"},
    ],
)
def test_the_uses_that_the_law_allows_pass(policy, parts):
    assert causes(policy, with_parts(**parts)) == []


def test_a_pack_of_ones_own_a_parameter_and_a_challenger_are_no_way_round(policy, tmp_path):
    (tmp_path / "own.yaml").write_text(
        f"pack: us-lending\nprohibited_bases: true\nrules:\n  {house_rule('age > 70')}\n"
    )
    assert "reads 'age'" in causes(policy, LOAN.replace("[us-credit]", "[us-credit, own.yaml]"))[0]
    assert "above 21" in causes(policy, LOAN.replace("senior: 62", "age_to_contract: 30"))[0]
    trial = "experiment: {name: e, challengers: {c: {share: 0.1, parameters: {senior: 40}}}}"
    assert "reads 'age'" in causes(policy, with_parts(trial, rules=house_rule("age < senior")))[0]


def test_such_a_policy_is_not_put_to_use_but_a_stored_one_still_decides(policy, cli, tmp_path):
    loaded = policy(with_parts(rules='r: {when: race == "x", forbid: [approve, review]}'))
    (tmp_path / "accounts.csv").write_text("race\nx\n")
    store = tmp_path / "j.db"
    for command in (
        ["check", tmp_path],
        ["serve", tmp_path, "--store", store],
        ["batch", tmp_path, tmp_path / "accounts.csv", "--output", tmp_path / "out.csv", "--store", store],
    ):
        printed = " ".join(cli(*command, status=1).split())
        assert "the rule 'r' reads 'race'" in printed
        assert "give it a `reason`" in printed
    with closing(Journal(store)) as journal:
        stored = Decider([loaded], journal).archive.policy(loaded.version)
    account = {"race": "x", "sex": "f", "state": "TX", "pregnant": False, "age": 30, "military_covered": False}
    assert stored.decide(account).option == "refuse"


EARNS = "utilities: {u: \"X if offer == 'lend' else 0\"}\n"
SCORED = "models: {m: {file: m.json, with: {x: FEATURE}}}\n" + EARNS.replace("X", "m")
RATIO = "a: {type: number, optional: true}\n  b: {type: number}"


@pytest.mark.parametrize(
    ("text", "cause", "words"),
    [
        (with_parts(rules='r: {when: state == "x", forbid: [approve] WORDS}'), "the rule 'r' can be given", "reason"),
        (with_parts(EARNS.replace("X", "yoj"), inputs="yoj: {type: number WORDS}"), "'yoj' can count", "reason_if_low"),
        (with_parts(EARNS.replace("X", "ok"), inputs="ok: {type: boolean WORDS}"), "'ok' can count", "internal"),
        (
            with_parts(inputs="yoj: {type: number, optional: true WORDS}", rules=house_rule("yoj < 1")),
            "'yoj' is missing",
            "reason_if_missing",
        ),
        (
            with_parts(inputs="age: {type: integer, optional: true WORDS}"),
            "'age' is missing",
            "reason_if_missing",
        ),
        (
            with_parts(SCORED.replace("FEATURE", "yoj"), inputs="yoj: {type: number, optional: true, reason: W WORDS}"),
            "'yoj' is missing",
            "reason_if_missing",
        ),
        (
            with_parts(SCORED.replace("FEATURE", "yoj"), inputs="yoj: {type: number WORDS}"),
            "'yoj' can count",
            "reason",
        ),
        (
            with_parts(
                inputs="size: {type: number, optional: true, reason: W WORDS}",
                rules=house_rule("missing(size)", "require: [review, block]"),
            ),
            "'size' is missing",
            "reason_if_missing",
        ),
        (with_parts("limits: {book: {count: approve, at_most: 5 WORDS}}"), "the limit 'book'", "reason"),
        (with_parts("limits: {book: {count: approve, at_most: 5 WORDS}}"), "the limit 'book'", "internal"),
        (
            with_parts(
                "chance: {doubt: {probability: 0.1 WORDS}}",
                decisions='last: {when: offer == "look", observes: [doubt], options: [no_action, block]}',
            ),
            "'doubt' can count",
            "reason_if_true",
        ),
        (
            with_parts(inputs="size: {type: number WORDS}", rules=house_rule("size > 9", "require: [review, block]")),
            "'size' can count",
            "reason_if_high",
        ),
    ],
)
def test_every_reason_needs_words_of_the_policys_own(policy, tmp_path, text, cause, words):
    linear = Linear(0.0, [Term(0, slope=1.0, missing=0.0)])
    Model(kind="imported", features=[Feature("x", "number")], predictor=linear, link="identity").save(
        tmp_path / "m.json"
    )
    (found,) = causes(policy, text.replace(" WORDS", ""))
    assert cause in found
    assert causes(policy, text.replace(" WORDS", f", {words}: {'true' if words == 'internal' else 'Words'}")) == []
    without_the_pack = text.replace(" WORDS", "").replace("include: [us-credit]", "")
    assert causes(policy, without_the_pack) == []


def test_a_feature_of_several_inputs_needs_words_and_a_scored_one_cannot_be_internal(policy, tmp_path, simulated_loans):
    rows = simulated_loans(1000, 0).select("bad", x="debt")
    decision.train(rows, "bad", "scorecard").save(tmp_path / "m.json")

    def found(value):
        return causes(policy, with_parts(SCORED.replace("FEATURE", "ratio"), inputs=RATIO, values=f"ratio: {value}"))

    assert [cause.split(":")[0] for cause in found("a / b")] == [
        "'ratio' can count against a customer",
        "a customer can be told that 'ratio' is missing",
    ]
    assert found("{value: a / b, reason_if_high: High, reason_if_missing: Not stated}") == []
    assert found('{value: "coalesce(a, 0) / b", reason_if_high: High}') == []
    assert "cannot be `internal`" in found("{value: a / b, internal: true}")[0]


def test_a_rule_needs_no_words_for_a_gap_that_it_handles_but_a_knock_out_cannot_be_hidden(policy):
    optional = "yoj: {type: number, optional: true}"
    assert causes(policy, with_parts(inputs=optional, rules=house_rule("missing(yoj) or yoj < 1"))) == []
    hidden = house_rule('state == "x"', "forbid: [approve, review], internal: true")
    assert "the customer must be told of it" in causes(policy, with_parts(rules=hidden))[0]


@pytest.mark.parametrize("name", ["applicant_race", "ageInYears", "is_female", "co_applicant_dob"])
def test_an_input_whose_name_shows_a_basis_must_be_protected(policy, name):
    (cause,) = causes(policy, with_parts(inputs=f"{name}: {{type: number}}"))
    assert "names a prohibited basis" in cause
    assert causes(policy, with_parts(inputs=f"{name}: {{type: number, protected: true}}")) == []


def test_the_age_of_a_thing_is_no_basis(policy):
    assert causes(policy, with_parts(inputs="account_age: {type: number}")) == []


def test_a_model_that_was_trained_on_a_basis_is_refused_under_any_input_name(policy, tmp_path, simulated_loans):
    loans = simulated_loans(500, 0).select("bad", age="tenure")
    decision.train(loans, "bad", "scorecard").save(tmp_path / "pd.json")
    text = with_parts("models: {pd: {file: pd.json, with: {age: x}}}", inputs="x: {type: number, reason: Words}")
    assert any("was trained on 'age'" in cause for cause in causes(policy, text))


def test_an_input_that_changes_a_probability_cannot_be_hidden(policy):
    rest = """chance: {bad: {probability: 'min(1, late / 20)'}}
utilities: {profit: '(-6 if bad else 1) * (offer == "lend")'}"""
    (cause,) = causes(policy, with_parts(rest, inputs="late: {type: integer, min: 0, internal: true}"))
    assert "'late' changes a probability" in cause

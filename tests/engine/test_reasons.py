import numpy as np
import pytest

import decision
from decision.authoring.templates import shipped
from decision.demo.books import BOOKS
from decision.models.features import Feature
from decision.models.linear import Linear, Term
from decision.models.model import Model
from decision.pipeline.decide import Decisions
from decision.training.importers.points_table import points_table

LOAN = """
inputs:
  debt: {type: number, optional: true, changeable: down, reason: Too much debt, reason_if_missing: Debt not stated}
  tenure: {type: integer, min: 0, max: 29, changeable: up, reason: Short tenure}
  region: {type: category}
  owner: {type: boolean}
  fee: {type: number, default: 0, reason: Costly to set up}
  age: {type: integer, protected: true, default: 40}
  listed: {type: boolean, optional: true}
models: {pd: {file: pd.json}}
chance: {bad: {probability: pd}}
decisions: {d: {options: [approve, block]}}
utilities: {u: (-400 if bad else 100) - fee if d == "approve" else 0}
rules:
  adult: {when: age < 18, forbid: [approve], reason: Too young}
  listed: {when: listed, forbid: [approve]}
"""
SAFE = {"debt": -2, "tenure": 29, "region": "east", "owner": True, "listed": False}
RISKY = SAFE | {"debt": 2, "region": "south"}


@pytest.fixture(scope="module")
def models(simulated_loans):
    return {
        kind: decision.train(simulated_loans(6000, 0), "bad", kind, exclude=["truth", "noise"])
        for kind in ("scorecard", "boosted", "bayesnet")
    }


@pytest.fixture
def loan(policy, models, tmp_path):
    def load(kind="scorecard", text=LOAN):
        models[kind].save(tmp_path / "pd.json")
        return policy(text)

    return load


def codes(result):
    return [reason.code for reason in result.reasons]


@pytest.mark.parametrize("kind", ["scorecard", "boosted", "bayesnet"])
def test_inputs_are_ranked_across_model_and_economics_and_none_that_helped(loan, kind):
    loaded = loan(kind)
    assert codes(loaded.decide(SAFE)) == []
    assert codes(loaded.decide(RISKY)) == ["debt", "region"]
    assert codes(loaded.decide(RISKY | {"fee": 5})) == ["debt", "region", "fee"]
    assert codes(loaded.decide(RISKY | {"fee": 900})) == ["fee", "debt", "region"]
    assert codes(loaded.decide(RISKY | {"age": 17})) == ["adult", "debt", "region"]
    assert codes(loaded.decide(SAFE | {"age": 17})) == ["adult"]


def test_a_scorecards_reasons_are_its_shortfalls_against_average_points(loan, models, simulated_loans):
    loaded, table = loan(), points_table(models["scorecard"])
    average = {name: np.average(part["points"], weights=part["rows"]) for (name,), part in table.group_by("feature")}

    def points(name, value):
        for label, earned in table.filter(feature=name).select("bin", "points").rows():
            if label[0] == "(" and value is not None:
                low, high = map(float, label[1:-1].split(","))
                if low < value <= high:
                    return earned
            elif str("missing" if value is None else value).lower() in label.split(" | "):
                return earned
        raise AssertionError

    accounts = simulated_loans(200, 1).select(*average).to_dicts()
    decided = [loaded.decide(each | {"listed": False}) for each in accounts]
    assert Decisions.of(decided).reasons == [result.reasons for result in decided]
    assert sum(result.adverse for result in decided) > 30
    for account, result in zip(accounts, decided, strict=True):
        shortfalls = {name: average[name] - points(name, value) for name, value in account.items()}
        expected = sorted((name for name in shortfalls if shortfalls[name] > 0), key=shortfalls.get, reverse=True)
        assert [code.removesuffix("_missing") for code in codes(result)] == (expected if result.adverse else [])


def test_a_missing_value_has_its_own_wording_and_an_unchecked_rule_stands_apart(loan):
    loaded = loan()
    assert [
        each.text for each in loaded.decide(RISKY | {"debt": None, "tenure": 0}).reasons if "debt" in each.code
    ] == ["Debt not stated"]
    unchecked = loaded.decide(SAFE | {"listed": None})
    assert (codes(unchecked), unchecked.unchecked) == (["listed_missing"], ["listed"])


def test_a_bare_cutoff_names_the_inputs_behind_its_score(loan):
    text = LOAN.replace("(-400 if bad else 100)", "100") + "  cutoff: {when: 1 - pd < 0.8, forbid: [approve]}"
    assert codes(loan("boosted", text).decide(RISKY)) == ["debt", "region"]
    assert codes(loan("boosted", "ranked_reasons: 0" + text).decide(RISKY)) == ["cutoff"]


def test_a_feature_of_several_inputs_is_a_reason_of_its_own(loan):
    text = LOAN.replace(
        "{file: pd.json}}",
        "{file: pd.json, with: {debt: strain}}}\nvalues: {strain: {value: debt - fee, reason: Strained}}",
    )
    assert loan(text=text).decide(RISKY | {"fee": -1}).reasons[0].text == "Strained"


def test_a_policy_without_models_still_gives_reasons(conformance):
    account = {"p_bad": 0.3, "exposure": 600, "monthly_margin": 20, "months_left": 2, "bankrupt": False}
    assert set(codes(decision.load(conformance / "account-treatment.yaml").decide(account))[:2]) == {
        "p_bad",
        "exposure",
    }


@pytest.mark.parametrize("name", ["origination", "collections", "fraud"])
def test_every_adverse_decision_of_a_shipped_policy_has_worded_reasons_alone_or_in_a_block(name):
    loaded, accounts = decision.load(shipped(name)), BOOKS[name].requests(3000, seed=2)
    adverse = [(account, result) for account in accounts if (result := loaded.decide(**account)).adverse]
    together = Decisions.of([result for _, result in adverse]).reasons
    own_text = (shipped(name) / "policy.yaml").read_text()
    assert len(adverse) >= 10
    for (_, result), reasons in zip(adverse, together, strict=True):
        assert result.reasons == reasons != []
        assert all(each.kind == "rule" or f": {each.text}" in own_text for each in result.reasons), result.reasons
        assert not {"age", "military_covered", "price-by-grade"} & set(codes(result))


def test_break_even_scores_and_smallest_changes(loan):
    loaded = loan()
    result = loaded.decide(RISKY | {"fee": 10})
    explanation = result.explain()
    assert [(each.model, each.then) for each in explanation.break_evens] == [("pd", "approve")]
    assert explanation.break_evens[0].at == pytest.approx(90 / 500, abs=1e-6)
    (change,) = explanation.changes
    assert loaded.decide(RISKY | {"fee": 10} | change.inputs).option == change.option == "approve"
    assert loaded.decide(RISKY | {"fee": 10, "debt": change.inputs["debt"] + 0.02}).option == "block"
    assert loaded.decide(RISKY | {"age": 17}).explain().changes == []


def test_two_inputs_move_together_where_neither_is_enough(policy):
    loaded = policy(
        """
        inputs: {a: {type: integer, max: 10, changeable: up}, b: {type: number, min: 0, changeable: down}}
        decisions: {d: {options: [approve, block]}}
        rules: {r: {when: a < 5 or b > 50, forbid: [approve]}}
        """
    )
    assert [each.inputs for each in loaded.decide({"a": 0, "b": 100}).explain().changes] == [{"a": 5, "b": 50}]


def test_the_value_of_information_is_the_textbooks(conformance):
    (information,) = decision.load(conformance / "oil-wildcatter.yaml").decide({}).explain().information
    assert (information.option, information.value) == ("test", pytest.approx(12.5))


def texts(result):
    return [reason.text for reason in result.reasons]


SIZED = """
inputs:
  amount: {type: number, min: 100, max: 9000, typical: 3000, WORDS}
decisions: {d: {options: [approve, block]}}
utilities: {u: "min(amount - 1000, 6000 - amount) if d == 'approve' else 0"}
"""


@pytest.mark.parametrize(
    ("words", "if_small", "if_large"),
    [
        ("reason_if_low: Small, reason_if_high: Large", "Small", "Large"),
        ("reason_if_low: Small, reason: Large", "Small", "Large"),
        ("reason: Size", "Size", "Size"),
        ("reason_if_high: Large", None, "Large"),
        ("reason: Large, changeable: down", None, "Large"),
        ("reason: Small, changeable: up", "Small", None),
        ("reason: Size, internal: true", None, None),
    ],
)
def test_words_are_given_only_on_their_own_side(policy, words, if_small, if_large):
    loaded = policy(SIZED.replace("WORDS", words))
    for amount, text in ((100, if_small), (999, if_small), (6001, if_large), (9000, if_large)):
        (reason,) = loaded.decide({"amount": amount}).reasons
        assert (reason.code, reason.text) == ("amount", text) if text else reason.code == "expected_value"


def test_a_value_is_not_too_high_if_a_higher_one_is_approved(policy):
    text = SIZED.replace("WORDS", "reason_if_high: Large").replace(
        "min(amount - 1000, 6000 - amount)", "abs(amount - 6000) - 1000"
    )
    assert codes(policy(text).decide({"amount": 5500})) == ["expected_value"]


def test_a_direction_needs_an_input_of_its_kind(policy):
    with pytest.raises(decision.PolicyError, match="only something that is true or false has `reason_if_true`"):
        policy(SIZED.replace("WORDS", "reason_if_true: Large"))


def test_a_sound_applicant_for_a_tiny_loan_is_told_that_it_is_too_small():
    loaded = decision.load(shipped("origination"))
    sound = loaded.definition.spec.tests[0].inputs | {"utilisation": 0, "months": 24}
    assert texts(loaded.decide(sound | {"amount": 500})) == [
        "Amount requested is too low to cover the cost of the loan",
        "Repayment term requested is too short",
    ]
    assert not loaded.decide(sound | {"amount": 2000}).adverse


CAPPED = """
inputs:
  amount: {type: number, min: 0, typical: 15000, reason_if_high: More than we lend}
  bankrupt: {type: boolean, default: false}
  new: {type: boolean, default: false}
decisions:
  d:
    options:
      full: {action: approve, lent: "min(amount, 10000)", adverse: option.lent < amount}
      small: {action: approve, lent: "min(amount, 4000)", adverse: option.lent < amount}
      review: {action: review}
      decline: {action: block}
utilities: {u: 0.1 * d.lent if d.action == "approve" else -5 if d == "review" else 0}
rules:
  bankruptcy: {when: bankrupt, forbid: [approve], reason: Bankruptcy}
  newcomer: {when: new and option.lent > 4000, forbid: [approve], reason: No earlier loan}
"""


@pytest.mark.parametrize("amount", [12_000, 20_000])
def test_where_every_approval_is_capped_the_rule_or_the_cap_is_named(policy, amount):
    def outcome(**flags):
        result = policy(CAPPED).decide({"amount": amount} | flags)
        return result.option, texts(result)

    assert outcome() == ("full", ["More than we lend"])
    assert outcome(bankrupt=True) == ("decline", ["Bankruptcy"])
    assert outcome(new=True) == ("small", ["No earlier loan", "More than we lend"])


ROUTED = """
inputs:
  gain: {type: number, typical: 100, reason_if_low: Too little to gain}
  size: {type: number, default: 1, reason_if_high: Too large}
  bureau_received: {type: boolean, default: true}
chance: {doubt: {probability: 0.1 if d == "review" else 0, reason_if_true: Could not be verified}}
decisions:
  d: {options: [approve, review, block]}
  e: {when: d == "review", observes: [doubt], options: [approve, block]}
utilities:
  loan: gain - 5 * (not bureau_received) - 1000 * doubt if d == "approve" or e == "approve" else 0
  handling: -50 * (d == "review")
limits: {desk: {count: review, at_most: 5, price: 30}}
rules:
  underwriter: {when: size > 10, ROUTE, reason: Needs an underwriter}
"""


@pytest.mark.parametrize(
    "route", ["decision: d, forbid: [approve]", "require: [review, block]", "forbid: [approve], internal: true"]
)
def test_flags_routing_and_capacity_give_way_to_what_lies_behind_them(policy, route):
    result = policy(ROUTED.replace("ROUTE", route)).decide({"gain": 70, "size": 20, "bureau_received": False})
    assert (result.option, texts(result)) == ("block", ["Too little to gain", "Too large"])


def test_a_routing_rule_or_a_limit_is_named_if_the_policy_says_so(policy):
    text = ROUTED.replace("ROUTE", "decision: d, forbid: [approve], internal: false").replace(
        "30}", "30, reason: Busy}"
    )
    result = policy(text).decide({"gain": 70, "size": 20})
    assert texts(result) == ["Needs an underwriter", "Busy", "Too little to gain"]


def test_a_finding_is_named_first_if_another_would_have_helped(policy):
    loaded = policy(ROUTED.replace("ROUTE", "decision: d, forbid: [approve]"))
    doubted = loaded.decide({"gain": 70}, {"d": "review", "doubt": True})
    assert [(each.code, each.kind) for each in doubted.reasons] == [
        ("doubt", "finding")
    ]  # the gain was enough without it
    assert codes(loaded.decide({"gain": -1}, {"d": "review", "doubt": True})) == ["doubt", "gain"]
    assert codes(loaded.decide({"gain": -1}, {"d": "review", "doubt": False})) == ["gain"]


@pytest.mark.parametrize("knock_outs", [0, 1, 3, 4, 6])
def test_every_knock_out_is_named_and_then_inputs_up_to_four_in_all(policy, knock_outs):
    inputs = ", ".join(f"x{i}: {{type: number, typical: 0}}" for i in range(6))
    rules = ", ".join(f"r{i}: {{when: x{i} > 0, forbid: [approve]}}" for i in range(knock_outs))
    loaded = policy(
        f"""
        inputs: {{{inputs}}}
        decisions: {{d: {{options: [approve, block]}}}}
        utilities: {{u: -x0 - x1 - x2 - x3 - x4 - x5 if d == "approve" else 0}}
        rules: {{{rules}}}
        """
    )
    named = [f"r{i}" for i in range(knock_outs)]
    assert (
        codes(loaded.decide({f"x{i}": 6 - i for i in range(6)}))
        == [*named, "x0", "x1", "x2", "x3"][: max(4, knock_outs)]
    )


def test_a_cutoff_on_a_linear_model_names_the_inputs_behind_it(policy, tmp_path):
    features = [Feature("debt", "number"), Feature("savings", "number")]
    predictor = Linear(-2.0, [Term(0, slope=1.0), Term(1, slope=-1.0)])
    Model(kind="imported", features=features, predictor=predictor, link="logistic").save(tmp_path / "pd.json")
    loaded = policy(
        """
        inputs:
          debt: {type: number, typical: 1, reason_if_high: Much debt}
          savings: {type: number, typical: 1, reason_if_low: Few savings}
        models: {pd: {file: pd.json}}
        decisions: {d: {options: [approve, block]}}
        utilities: {u: 1 if d == "approve" else 0}
        rules: {cutoff: {when: pd > 0.2, forbid: [approve], reason: Score too low}}
        """
    )
    assert texts(loaded.decide({"debt": 4, "savings": 2})) == ["Much debt"]
    assert texts(loaded.decide({"debt": 1.5, "savings": 0})) == ["Few savings", "Much debt"]


@pytest.mark.parametrize(("account", "imposed"), [(SAFE, "block"), (RISKY, "approve")])
def test_an_imposed_option_gets_no_change_or_break_even_at_the_present_value(loan, account, imposed):
    loaded = loan(text=LOAN.replace("owner: {type: boolean", "owner: {type: boolean, changeable: true"))
    own = loaded.decide(account)
    explanation = own.with_option([each.name for each in own.layout.options].index(imposed)).explain()
    assert own.option != imposed
    assert explanation.changes == []
    assert explanation.break_evens == own.explain().break_evens
    assert [each.at for each in explanation.break_evens] == [pytest.approx(0.2, abs=1e-6)]

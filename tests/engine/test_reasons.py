import numpy as np
import pytest

import decision
from decision.demo.books import BOOKS
from decision.policy.templates import shipped
from decision.runtime.policy import Decisions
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
    assert codes(loan("boosted", text).decide(RISKY)) == ["cutoff", "debt", "region"]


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
    spec = loaded.definition.spec
    wordings = {
        text
        for each in (*loaded.definition.inputs.values(), *spec.values.values())
        for text in (each.reason, each.reason_if_missing)
    }
    assert len(adverse) >= 10
    for (_, result), reasons in zip(adverse, together, strict=True):
        assert result.reasons == reasons != []
        assert all(each.kind == "rule" or each.text in wordings for each in result.reasons), result.reasons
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

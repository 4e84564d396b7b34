import numpy as np
import pandas as pd
import polars as pl
import pytest

import decision

WITH_MODEL = """
inputs:
  debt: {type: number, optional: true}
  tenure: {type: integer}
  region: {type: category, optional: true}
  owner: {type: category, values: [yes, no], default: no}
models:
  pd: {file: pd.json, with: {debt: debt + offer.extra}}
chance: {bad: {probability: pd}}
decisions:
  offer:
    options:
      large: {action: approve, extra: 1, gain: 40, office: region}
      small: {action: approve, extra: 0, gain: 20}
      decline: {action: block, extra: 0, gain: 0}
utilities:
  profit: -4 * offer.gain if bad else offer.gain
rules:
  cutoff: {when: pd > 0.15, forbid: [approve]}
"""


@pytest.fixture(scope="module", params=["scorecard", "boosted"])
def model(request, simulated_loans):
    return decision.train(simulated_loans(2000, 0), "bad", request.param, exclude=["truth", "noise"])


def test_a_model_is_scored_for_each_option_alike_in_a_table_and_alone(policy, tmp_path, model, simulated_loans):
    model.save(tmp_path / "pd.json")
    loaded = policy(WITH_MODEL)
    accounts = simulated_loans(300, 1).select(
        "debt", "tenure", pl.col("region").replace({"west": "abroad", "south": None}), owner=pl.lit("yes")
    )
    table = loaded.decide_table(accounts)
    larger, same = (decision.score(model, accounts.with_columns(pl.col("debt") + extra)) for extra in (1, 0))
    assert set(table["option"]) == {"large", "small", "decline"}
    for index, (account, row) in enumerate(zip(accounts.to_dicts(), table.to_dicts(), strict=True)):
        alone = loaded.decide(account)
        assert [each.scores["pd"] for each in alone.alternatives] == [larger[index], same[index], same[index]]
        assert [each.allowed for each in alone.alternatives] == [
            larger[index] <= 0.15,
            same[index] <= 0.15,
            True,
        ]
        assert (row["option"], row["expected_value"], row["pd"]) == (
            alone.option,
            alone.expected_value,
            alone.scores["pd"],
        )
        assert (
            row["term_office"] == alone.terms.get("office") == (account["region"] if alone.option == "large" else None)
        )
        assert row["ev_small"] == alone.alternatives[1].expected_value


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{type: integer}", "{type: integer, protected: true}", "'tenure' reaches the model 'pd'"),
        ("  tenure: {type: integer}\n", "", "needs 'tenure'"),
        ("{type: integer}", "{type: category}", "'tenure' is a number, not text"),
        ("{type: category, optional: true}", "{type: category, values: [N, S]}", "knows none of the values"),
        ("with: {debt", "with: {dept", "did you mean 'debt'"),
    ],
)
def test_a_model_must_fit_its_policy(policy, tmp_path, model, old, new, cause):
    model.save(tmp_path / "pd.json")
    with pytest.raises(decision.PolicyError, match=cause):
        policy(WITH_MODEL.replace(old, new))


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_bad_rows_get_their_errors_and_the_rest_go_on(conformance, convert):
    frame = pl.DataFrame(
        {
            "id": [1, 2, 3, 4],
            "p_bad": [0.02, 2.0, 0.3, 0.3],
            "Exposure": ["600", "600", "lots", "600"],
            "monthly_margin": 20,
            "months_left": 24,
            "bankrupt": ["No", "no", "0", "FALSE"],
            "calls_this_week": [0, 0, 0, None],
        }
    )
    results = decision.load(conformance / "account-treatment.yaml").decide_table(convert(frame))
    assert results["option"].to_list() == ["approve", None, None, "review"]
    assert results["ev_block"].to_list() == pytest.approx([47.04, None, None, 33.6])
    assert results["error"].to_list() == [
        None,
        "p_bad must be at most 1, not 2",
        "Exposure must be a number, not 'lots'",
        None,
    ]


def test_tables_that_are_empty_lack_a_column_or_hold_observations(conformance):
    loaded = decision.load(conformance / "loan-offer.yaml")
    frame = pl.DataFrame(
        {
            "amount": 1000,
            "pd": 0.1,
            "income": None,
            "age": 40,
            "covered": False,
            "sanctioned": False,
            "offer": "review",
            "flagged": [True, False],
        }
    )
    assert loaded.decide_table(frame, observed=["offer", "flagged"])["option"].to_list() == [
        "refuse",
        "grant",
    ]
    assert loaded.decide_table(frame.clear()).schema == loaded.decide_table(frame).schema
    with pytest.raises(decision.DataError, match="no column 'income'"):
        loaded.decide_table(frame.drop("income"))


def test_rows_may_be_at_different_decisions(policy):
    loaded = policy(
        """
        inputs: {code: {type: category}}
        decisions:
          first: {when: code == "1", options: [review]}
          second: {options: [approve]}
        """
    )
    results = loaded.decide_table(pd.DataFrame({"code": [2, 1, np.nan, 2]}))
    assert results["option"].to_list() == ["approve", "review", None, "approve"]
    assert results["error"][2] == "code is required"


def test_threads_change_nothing(conformance):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"risk": rng.random(20_001), "amount": rng.exponential(10, 20_001)})
    loaded = decision.load(conformance / "random" / "diagram-07.yaml")
    assert loaded.decide_table(frame, threads=1).equals(loaded.decide_table(frame, threads=3))


def test_a_parameter_can_be_overridden(conformance):
    account = {"p_bad": 0.3, "exposure": 600, "monthly_margin": 20, "months_left": 24, "bankrupt": True}
    assert (
        decision.load(conformance / "account-treatment.yaml", {"review_cost": 500}).decide(account).option == "approve"
    )
    with pytest.raises(decision.PolicyError, match="did you mean 'review_cost'"):
        decision.load(conformance / "account-treatment.yaml", {"reviewcost": 500})

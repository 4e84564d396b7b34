import json

import polars as pl
import pytest
from msgspec.structs import replace

import decision
from decision.authoring.first_draft import as_yaml
from decision.authoring.policy_tests import run_tests
from decision.authoring.templates import start_from_model
from decision.errors import ModelError
from decision.models.card import Card
from decision.policy.text.document import Document
from decision.tables.table import Table


@pytest.mark.parametrize(
    ("headers", "inputs"),
    [
        (["Debt Ratio", "Tenure (years)", "class", "Option"], ["debt_ratio", "Tenure (years)", "class_", "option_"]),
        (["PD", "application", "a: {b} #c", "<<"], ["pd", "application", "a: {b} #c", "<<"]),
        (["Debt", "debt", "true", "007"], ["debt_", "debt", "true_", "007"]),
    ],
)
def test_a_draft_scores_as_its_model_whatever_the_headers(simulated_loans, tmp_path, headers, inputs):
    loans = simulated_loans(600, 1).drop("truth", "noise").with_columns(region='"no": ' + pl.col("region"))
    loans.columns = [*headers, "bad"]
    model = decision.train(loans, "bad", "scorecard")
    model.save(tmp_path / "model.json")
    start_from_model(tmp_path / "model.json", tmp_path / "no: 1")

    policy = decision.load(tmp_path / "no: 1")
    spec = policy.definition.spec
    assert (spec.policy, list(spec.inputs)) == ("no: 1", inputs)
    assert [each.optional for each in spec.inputs.values()] == [True, False, False, False]
    assert not list(run_tests(policy))
    account = json.loads((tmp_path / "no: 1/account.json").read_text())
    assert account == spec.tests[0].inputs
    assert account[inputs[1]] == pytest.approx(loans[headers[1]].median(), abs=3)

    named = loans.rename(dict(zip(headers, inputs, strict=True)))
    scores = policy.decide_table(named)[next(iter(spec.models))]
    assert scores.to_list() == pytest.approx(list(decision.score(model, loans)))
    if "Debt" not in headers:  # two headers that differ only in case are ambiguous
        assert [Table(loans).column(name).name for name in inputs] == headers


@pytest.mark.parametrize("text", ["no", "Null", "1e3", "", "a\\b\n\t\"c'", "*x", "\x85\u2028\x7f", "é🙂"])
def test_text_stays_text(text):
    assert Document(f"{as_yaml(text)}: {as_yaml(text)}", "").data == {text: text}


@pytest.mark.parametrize(("kind", "link"), [("regression", "identity"), ("lgd", "logistic"), ("anomaly", "logistic")])
def test_a_model_that_gives_no_probability_is_refused(simulated_loans, tmp_path, kind, link):
    model = decision.train(simulated_loans(300, 1).drop("truth"), "bad", "scorecard")
    replace(model, kind=kind, link=link, card=Card()).save(tmp_path / "model.json")
    with pytest.raises(ModelError, match=f"kind is {kind}"):
        start_from_model(tmp_path / "model.json", tmp_path / "loans")
    assert not (tmp_path / "loans").exists()


def test_init_takes_one_starting_point(cli, tmp_path):
    assert "not both" in cli("init", tmp_path / "loans", "--model", "pd.json", "--template", "fraud", status=2)
    assert "absent.json" in cli("init", tmp_path / "loans", "--model", tmp_path / "absent.json", status=1)
    assert not (tmp_path / "loans").exists()

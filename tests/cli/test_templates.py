import json
from xml.etree import ElementTree

import jsonschema
import polars as pl
import pytest
from ruamel.yaml import YAML

import decision
from benchmarks.simulated_books import evaluate
from decision.authoring import drawing
from decision.authoring.templates import TEMPLATES, json_schema, shipped
from decision.demo.books import BOOKS
from decision.policy.text.document import Document

ACTIONS = {
    "origination": {"approve", "review", "contact", "block"},
    "collections": {"no_action", "review", "contact", "block"},
    "retention": {"no_action", "contact"},
    "fraud": {"approve", "review", "contact", "block"},
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_policy_beats_the_best_cutoff_on_its_simulated_book(name):
    result = evaluate(name, 3000)
    assert result.lead.low > 0
    assert set(result.actions) == ACTIONS[name]


@pytest.mark.parametrize("name", ["origination", "fraud"])
def test_a_simulated_account_has_the_events_that_give_its_history_values(name):
    policy = decision.load(shipped(name))
    stated = (
        BOOKS[name].table(3000, seed=4).select(pl.selectors.by_name(policy.definition.spec.history, require_all=False))
    )
    assert all(column.n_unique() > 1 for column in stated)
    for request, expected in zip(BOOKS[name].requests(3000, seed=4), stated.to_dicts(), strict=True):
        history = policy.decide(**request).history
        assert {each: history.get(each) for each in expected} == pytest.approx(expected)


def test_init_gives_a_policy_that_works_and_overwrites_nothing(cli, tmp_path):
    folder = tmp_path / "cards: 2027"
    cli("init", folder, "--template", "fraud")
    result = json.loads(cli("decide", folder, "--input", folder / "account.json", "--json"))
    assert (result["policy"], result["option"], result["simulated_models"]) == ("cards: 2027", "step_up", True)
    assert json.loads((folder / "policy.schema.json").read_text()) == json.loads(cli("schema"))
    assert "not empty" in cli("init", folder, status=1)
    assert "-.->" in cli("diagram", folder)


def test_the_schema_accepts_real_policies_and_spots_a_misspelling(conformance):
    validator = jsonschema.Draft202012Validator(json.loads(json_schema()))
    for file in [*conformance.rglob("*.yaml"), *(shipped(name) / "policy.yaml" for name in TEMPLATES)]:
        validator.validate(Document(file.read_text(), "").data)
    assert not validator.is_valid(YAML(typ="safe").load("{policy: p, decisions: {d: {options: [aprove]}}}"))


def test_a_diagram_shows_every_node_and_text_stays_text(conformance, policy):
    picture = ElementTree.fromstring(drawing.svg(decision.load(conformance / "oil-wildcatter.yaml").definition))
    assert {"oil", "result", "survey", "well", "payoff"} <= set(picture.itertext())
    odd = policy("""decisions: {d: {options: {'<script>"]': {action: block}}}}""").definition
    assert '- <script>"]' in ElementTree.fromstring(drawing.svg(odd)).itertext()
    assert "<script>" not in drawing.mermaid(odd)

"""The text that `decide`, `explain` and `check` print for a person."""

import json
from contextlib import closing

import pytest

import decision
from decision.authoring.templates import shipped
from decision.cases import explanation
from decision.cli.terminal import show
from decision.client.client import Client
from decision.server.lifecycle.child import running_server
from decision.sheets import Sheet

ORIGINATION = shipped("origination")
ACCOUNT = json.loads((ORIGINATION / "account.json").read_text())
ASKS_TOO_MUCH = ACCOUNT | {
    "amount": 30000,
    "income": 30000,
    "monthly_debt": 500,
    "utilisation": 0.2,
    "late_payments": 0,
    "inquiries": 0,
    "history_years": 12,
}


def test_a_column_with_nothing_in_it_is_not_printed(capsys):
    show([Sheet("Events", [], ["Kind", "Account", "Result"], [["call", "", ""], ["call", "", "busy"]])])
    assert capsys.readouterr().out.splitlines()[2].split() == ["Kind", "Result"]


def test_a_wide_policy_fits_in_100_columns_and_loses_no_utility(capsys):
    made = decision.load(ORIGINATION).decide(ACCOUNT)
    show(explanation.as_sheets(made))
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 100
    headings = [word for line in lines if line.startswith("Option") for word in line.split()]
    assert set(made.utilities[made.option]) <= set(headings)


def test_a_counteroffer_is_explained_as_one(cli, tmp_path):
    store = tmp_path / "j.db"
    with running_server([ORIGINATION], store) as server, closing(Client(server.address, timeout=60)) as client:
        made = client.decide("origination", ASKS_TOO_MUCH, subject_id="c-1")
    text = cli("explain", made.id, "--store", store)
    assert f"origination: {made.option} (a counteroffer, which is adverse)" in text
    assert text.count("Reason 1:") == text.count("Terms:") == 1
    assert f"The score pd depends on the option, and is {made.scores['pd']:.4g} for the one that was chosen." in text
    assert "Model Score now Break-even Decision beyond it" in " ".join(text.split())


def test_every_missing_term_is_reported_at_once(tmp_path):
    path = tmp_path / "loan.yaml"
    path.write_text(
        "policy: loan\ninclude: [us-credit]\n"
        "decisions: {offer: {options: {lend: {action: approve, months: 12}, decline: {action: block}}}}\n"
        "utilities: {profit: 1}\n"
    )
    with pytest.raises(decision.PolicyError, match=r"needs the option 'lend' to state apr, fee_share\. A term is"):
        decision.load(path)

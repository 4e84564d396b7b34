import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import decision
from decision.server.lifecycle.child import running_server

POLICIES = Path(__file__).parents[2] / "policies"
ACCOUNT = {"p_bad": 0.3, "exposure": 150, "monthly_margin": 20, "months_left": 12, "bankrupt": True}


def test_check_passes_the_shipped_and_conformance_policies(cli, conformance):
    assert cli("check", conformance, POLICIES).count("ok ") == 29 + len(list(POLICIES.glob("*/policy.yaml")))


def test_a_policy_that_fails_its_tests_is_reported_and_not_served(cli, conformance, tmp_path):
    (tmp_path / "a.yaml").write_text((conformance / "used-car.yaml").read_text().replace("cost: 25", "cost: 26"))
    (tmp_path / "b.yaml").write_text("policy: b")
    output = cli("check", tmp_path, status=1)
    assert "a.yaml:19:5: test 'inspect first': expected_value: expected 31, got 30" in output
    assert "b.yaml:1:1: the policy needs `decisions`" in output
    assert "fails its own tests" in cli("serve", tmp_path / "a.yaml", "--store", tmp_path / "j.db", status=1)


def test_decide_explains_itself(cli, conformance):
    arguments = ("decide", conformance / "account-treatment.yaml", "--input", "-")
    lines = [" ".join(line.split()) for line in cli(*arguments, stdin=json.dumps(ACCOUNT)).splitlines()]
    assert "Option Value bad_debt future_margin handling" in lines
    assert "contact removed 124.10 -31.50 159.60 -4.00" in lines
    rule = lines.index("bankruptcy-stay: Collection contact is stayed by a bankruptcy filing")
    assert lines[rule + 1 : rule + 3] == ["Source: 11 USC 362(a)(6)", "Removed: contact"]
    follow_up = json.dumps({"inputs": ACCOUNT, "observed": {"treatment": "review", "flagged": True}})
    assert json.loads(cli(*arguments, "--json", stdin=follow_up))["option"] == "block"
    assert "appears twice" in cli(*arguments, stdin='{"p_bad": 1, "p_bad": 0}', status=1)


def test_train_and_score(cli, simulated_loans, tmp_path):
    loans = simulated_loans(600, 0).with_columns(pl.col("bad").replace_strict({0: "good", 1: "bad"}))
    loans.write_csv(tmp_path / "loans.csv")
    train = (
        "train",
        tmp_path / "loans.csv",
        "--target",
        "bad",
        "--kind",
        "scorecard",
        "--output",
        tmp_path / "pd.json",
    )
    assert "--positive" in cli(*train, status=1)
    cli(*train, "--positive", "bad", "--exclude", "truth,noise")
    cli("score", tmp_path / "pd.json", tmp_path / "loans.csv", "--output", tmp_path / "scored.csv")
    scored = pl.read_csv(tmp_path / "scored.csv")
    assert scored.drop("score").equals(loans)
    assert scored["score"].to_numpy() == pytest.approx(decision.score(tmp_path / "pd.json", loans))


def test_the_demo_runs_the_whole_loop(cli, tmp_path):
    output = cli("demo", "--directory", tmp_path)
    for words in (
        "the 250 loans",
        "Approve all",
        "Best single cutoff",
        "assumptions",
        "Deutsche Mark",
        "simulated accounts",
    ):
        assert words in output
    assert '"level"' not in output
    assert "approved 31% of these loans. The table shows 38%" in output
    assert "drift was found by: Stability of credit_amount since training" in output
    with running_server([tmp_path], tmp_path / "decision.db") as server:
        answer = subprocess.check_output([sys.executable, tmp_path / "ask.py", server.address], text=True)
    assert answer.startswith("Decision ")
    assert "a policy version was activated" in (tmp_path / "server.log").read_text()
    loans = POLICIES / "german-credit" / "loans.csv"
    shipped, trained = (decision.score(root / "german-credit/models/pd.json", loans) for root in (POLICIES, tmp_path))
    assert shipped == pytest.approx(trained, abs=1e-6)

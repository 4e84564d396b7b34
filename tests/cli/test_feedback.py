import pytest
from typer.testing import CliRunner

import decision
from decision.cli.main import app
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.selection.active import ActivePolicies

POLICY = """
policy: calls
inputs: {gain: {type: number}}
parameters: {cost: 1}
decisions: {treatment: {options: [no_action, contact]}}
utilities: {net: gain - cost if treatment == "contact" else 0}
limits: {agents: {count: contact, at_most: 1}}
outcomes: {paid: {type: boolean}}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command beside the folder `campaign`, whose policy `calls` has decided three accounts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DECISION_STORE", raising=False)
    (tmp_path / "campaign").mkdir()
    (tmp_path / "campaign/policy.yaml").write_text(POLICY)
    (tmp_path / "accounts.csv").write_text("subject_id,gain\na,5\nb,4\nc,3\n")
    decision.batch(decision.load("campaign"), "accounts.csv", "decided.csv", store="decision.db", workers=1)

    def run(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run


@pytest.mark.parametrize("policy", ["calls", "campaign/", "campaign/policy.yaml"])
def test_a_policy_is_known_by_its_name_or_its_path(run, policy):
    assert "Backtest of calls" in run("backtest", policy).stdout
    assert "reproduced 3" in run("replay", policy).stdout
    assert "Wrote 3 cases" in run("export", policy, "--output", "cases.csv").stdout


def test_a_logged_name_comes_before_a_folder_of_that_name(run, tmp_path):
    (tmp_path / "calls").mkdir()
    (tmp_path / "calls/policy.yaml").write_text(POLICY.replace("calls", "other"))
    assert "Replay of calls" in run("replay", "calls").stdout


def test_a_candidate_pays_the_prices_of_the_run(run):
    result = run("replay", "calls", "--policy", "campaign")
    assert "would decide 0 differently" in result.stdout
    assert "pay its shadow prices" in result.stdout
    assert not run("replay", "calls").stderr


def test_check_prints_the_versions_that_a_server_needs_and_compiles_each_once(run, tmp_path, monkeypatch):
    (tmp_path / "campaign/next.yaml").write_text(POLICY.replace("cost: 1", "cost: 3"))
    (tmp_path / "campaign/policy.yaml").write_text(
        POLICY + "experiment: {name: e, challengers: {dear: {share: 0.1, parameters: {cost: 2}}}, "
        "shadows: {next: {file: next.yaml}}}"
    )
    served = list(ActivePolicies.of([decision.load("campaign")]).by_version)
    compiled = []
    original = CompiledPolicy.__init__

    def counting(self, *arguments):
        original(self, *arguments)
        compiled.append(self.version)

    monkeypatch.setattr(CompiledPolicy, "__init__", counting)
    assert run("check", "campaign/policy.yaml").stdout.split()[-3:] == served
    assert sorted(compiled) == sorted(served)

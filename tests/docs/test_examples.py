"""The manual's examples give the results that it shows."""

import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

import decision
from decision.cli.main import app

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def save_policy(page, path):
    (text,) = [block for block in blocks(page, "yaml") if block.startswith("policy:")]
    path.write_text(text)
    return path


def test_the_readme_shows_the_real_output_for_its_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_policy("README.md", tmp_path / "loan.yaml")
    command, shown = blocks("README.md", "console")[0].split("\n", 1)
    account, arguments = re.fullmatch(r"\$ echo '(.*)' \| decision (.*)", command).groups()
    result = CliRunner().invoke(app, arguments.split(), input=account)
    assert result.exit_code == 0, result.output
    assert result.output.split() == shown.split(), result.output


@pytest.mark.parametrize("page", ["docs/policies.md", "docs/reasons.md"])
def test_a_whole_policy_passes_its_own_tests(page, tmp_path):
    result = CliRunner().invoke(app, ["check", str(save_policy(page, tmp_path / "policy.yaml"))])
    assert result.exit_code == 0, result.output


def test_the_example_of_asked_gives_another_reason_without_it(tmp_path):
    path = save_policy("docs/reasons.md", tmp_path / "policy.yaml")
    path.write_text(path.read_text().replace("asked: [holiday]", ""))
    refusal = decision.load(path).decide({"holidays_taken": 1, "months_on_book": 6})
    assert [reason.code for reason in refusal.reasons] == ["new-account"]


def test_the_policy_reference_names_every_key():
    schema = json.loads(CliRunner().invoke(app, ["schema"]).output)
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section.get("properties", ())}
    named = set(re.findall(r"[`{](\w+)[`:]", (ROOT / "docs/policies.md").read_text()))
    assert "holds_for" in keys
    assert keys - named == set()

"""docs/rules.md names everything that a shipped pack asks of a policy."""

from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", sorted((ROOT / "decision/policy/packs").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_page_names_each_input_term_and_protected_name(path):
    page = (ROOT / "docs/rules.md").read_text()
    pack = yaml.safe_load(path.read_text())
    terms = [term for needed in pack.get("needs_terms", {}).values() for term in needed]
    names = [*pack.get("inputs", {}), *pack.get("protects", []), *terms]
    assert [name for name in names if f"`{name}`" not in page] == []

"""The shape of the package, which keeps it easy to find one's way through."""

import tomllib
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

import decision

MOST_MODULES_IN_A_FOLDER = 12


def test_there_is_no_import_cycle():
    # Imports inside functions and under TYPE_CHECKING count too.
    graph = grimp.build_graph("decision", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    imports["decision"] &= {"decision.errors"}  # its other names are loaded on first use
    assert "decision.pipeline.remote" in imports["decision.pipeline.compiled"], "deferred imports must be seen"
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail("These modules import each other: " + " -> ".join(reversed(error.args[1])))


def test_no_folder_holds_over_a_dozen_modules():
    package = Path(decision.__file__).parent
    modules = [file for file in package.rglob("*.py") if file.name != "__init__.py"]
    counts = Counter(str(file.parent.relative_to(package)) for file in modules)
    assert {folder: count for folder, count in counts.items() if count > MOST_MODULES_IN_A_FOLDER} == {}


def test_every_package_is_installed():
    root = Path(__file__).parents[1]
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(file.parent.relative_to(root).parts) for file in (root / "decision").rglob("__init__.py")}
    assert found - set(listed) == set()

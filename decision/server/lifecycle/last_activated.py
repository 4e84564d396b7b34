"""Rebuilds from the journal the policies that were last served from some paths."""

import json
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from decision.authoring.policy_files import find_policies
from decision.authoring.policy_tests import require_met
from decision.errors import PolicyError
from decision.files import read_text
from decision.journal.journal import Journal
from decision.pipeline.policy import Policy
from decision.pipeline.selection.active import Activation, ActivePolicies

_NAME = re.compile(r"""^policy:[ \t]*["']?([^\s"'#]+)""", re.MULTILINE)  # the file may not be valid YAML


def last_activated(store: str, paths: list[Path]) -> list[ActivePolicies]:
    """Other servers may share the journal, so only the policies that these paths stand for are taken."""
    with closing(Journal(store, create=False)) as journal:
        in_force = _in_force(journal)
        files = dict(each for path in paths for each in _policies_at(path.absolute(), in_force))
        if not files:
            raise PolicyError("the journal shows no earlier version of these policies")
        return [_restored(journal, in_force[name], file) for name, file in files.items()]


def _in_force(journal: Journal) -> dict[str, Activation]:
    """The last activation of each policy that has not been retired since, oldest first."""
    found: dict[str, Activation] = {}
    for event in journal.acts("activate", "retire"):
        detail = json.loads(event.detail)
        found.pop(detail["policy"], None)
        if event.kind == "activate":
            found[detail["policy"]] = msgspec.convert(detail, Activation)
    return found


def _policies_at(path: Path, in_force: dict[str, Activation]) -> Iterator[tuple[str, Path]]:
    """The name and file of each. A file is known by the name in it, or else by what was last activated from it."""
    name_by_file = {Path(each.file): name for name, each in in_force.items() if each.file}
    try:
        files = find_policies([path])
    except PolicyError:  # the folder has lost its policies, or one of them cannot be read
        files = [file for file in name_by_file if file.is_relative_to(path)]
    # A challenger's file bears its champion's name, so the file that was activated comes last and prevails.
    for file in sorted(files, key=lambda each: each in name_by_file):
        name = _name_in(file)
        if name in in_force:
            yield name, file
        elif file in name_by_file:
            yield name_by_file[file], file


def _name_in(file: Path) -> str:
    with suppress(PolicyError):
        if found := _NAME.search(read_text(file, PolicyError)):
            return found[1]
    return ""


def _restored(journal: Journal, activation: Activation, file: Path) -> ActivePolicies:
    policy = Policy(journal.bundle(activation.version))
    if experiment := policy.definition.spec.experiment:
        names = [*experiment.challengers, *experiment.shadows]
        if len(names) != len(activation.variants):
            raise PolicyError(f"the journal does not show the version of each challenger and shadow of '{policy.name}'")
        policy.variant_bundles = dict(zip(names, map(journal.bundle, activation.variants), strict=True))
    require_met(policy)  # serving it again is an activation, and this release may check more than the last one did
    return replace(ActivePolicies.of([policy]), files={policy.name: file})

"""The policies that may be served: found, compiled, tested and approved."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from decision.authoring.policy_files import find_policies, without_variants
from decision.authoring.policy_tests import load_tested
from decision.errors import PolicyError
from decision.files import read_text
from decision.pipeline.selection.active import ActivePolicies
from decision.policy.text.bundle import MAIN


@dataclass(frozen=True)
class Catalog:
    active: ActivePolicies
    files: list[Path]  # models and packs: what else was read

    @classmethod
    def load(cls, paths: list[Path], approved_file: Path | None) -> "Catalog":
        policies = without_variants([load_tested(path) for path in find_policies(paths)])
        active = ActivePolicies.of(policies, _approved(approved_file) if approved_file else None)
        files = []
        for policy in active.by_version.values():
            bundle = policy.definition.bundle
            if active.approved is not None and policy.version not in active.approved:
                raise PolicyError(
                    f"version {policy.version} of '{policy.name}' ({bundle.label}) is not in {approved_file}"
                )
            policy.warm_up()
            files += [bundle.folder / name for name in (*bundle.files, bundle.label) if bundle.folder and name != MAIN]
        return cls(active, files)


def _approved(path: Path) -> Collection[str]:
    """Any word of the file, outside comments, so that the output of `decision check` will do."""
    return {word for line in read_text(path, PolicyError).splitlines() for word in line.partition("#")[0].split()}

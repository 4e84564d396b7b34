"""The policies that may be served: found, compiled, tested and approved."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from decision.errors import PolicyError
from decision.files import read_text
from decision.policy.bundle import MAIN
from decision.runtime.decider import Lineup
from decision.runtime.experiment import without_variants
from decision.runtime.policy import find_policies
from decision.runtime.policy_tests import load_tested


@dataclass(frozen=True)
class Catalog:
    lineup: Lineup
    files: list[Path]  # models and packs: what else was read

    @classmethod
    def load(cls, paths: list[Path], approved_file: Path | None) -> "Catalog":
        policies = without_variants([load_tested(path) for path in find_policies(paths)])
        lineup = Lineup.of(policies, _approved(approved_file) if approved_file else None)
        files = []
        for policy in lineup.by_version.values():
            bundle = policy.definition.bundle
            if lineup.approved is not None and policy.version not in lineup.approved:
                raise PolicyError(
                    f"version {policy.version} of '{policy.name}' ({bundle.label}) is not in {approved_file}"
                )
            policy.warm_up()
            files += [bundle.folder / name for name in (*bundle.files, bundle.label) if bundle.folder and name != MAIN]
        return cls(lineup, files)


def _approved(path: Path) -> Collection[str]:
    """Any word of the file, outside comments, so that the output of `decision check` will do."""
    return {word for line in read_text(path, PolicyError).splitlines() for word in line.partition("#")[0].split()}

"""The policies that may be served: found, compiled, tested and approved."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from decision.authoring.policy_files import find_policies, without_variants
from decision.authoring.policy_tests import load_tested
from decision.errors import PolicyError
from decision.files import read_text
from decision.garbage import rarely_collected
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.policy import Policy
from decision.pipeline.selection.active import ActivePolicies
from decision.policy.text.bundle import MAIN, Bundle
from decision.policy.text.includes import shipped_packs
from decision.server.lifecycle.last_activated import last_activated


@dataclass(frozen=True)
class Catalog:
    active: ActivePolicies
    files: list[Path]  # models, packs and challengers: what else was read


@dataclass(frozen=True)
class _TestedPolicy:
    policy: Policy
    active: ActivePolicies  # the policy with its challengers and shadows
    texts: dict[str, str]  # of the other files that they read, by their names within the policy's folder

    @classmethod
    def at(cls, path: Path) -> "_TestedPolicy":
        policy = load_tested(path)
        return cls(policy, ActivePolicies.of([policy]), dict(_other_texts(policy)))

    def is_unchanged(self, path: Path) -> bool:
        """It compares the text, which takes far less time than compiling and does not depend on any clock."""
        try:
            on_disk = Bundle.at(path)
            is_same_policy = on_disk.files[MAIN] == self.policy.definition.bundle.files[MAIN]
            return is_same_policy and all(on_disk.read(name) == text for name, text in self.texts.items())
        except PolicyError:
            return False


class CatalogLoader:
    """Loads the same paths again and again, and compiles only the policies whose files have changed."""

    def __init__(self, paths: list[Path], approved_file: Path | None) -> None:
        self._paths = paths
        self._approved_file = approved_file
        self._tested: dict[Path, _TestedPolicy] = {}

    @rarely_collected()
    def load(self) -> Catalog:
        paths = find_policies(self._paths)
        for path in paths:
            if path not in self._tested or not self._tested[path].is_unchanged(path):
                self._tested[path] = _TestedPolicy.at(path)
        self._tested = {path: self._tested[path] for path in paths}
        by_policy = {each.policy: each for each in self._tested.values()}
        return self._catalog(by_policy[policy].active for policy in without_variants(list(by_policy)))

    @rarely_collected()
    def load_last_activated(self, store: str) -> Catalog:
        """The versions that the journal last showed in force for these paths, for when the files cannot be used."""
        return self._catalog(last_activated(store, self._paths))

    def _catalog(self, parts: Iterable[ActivePolicies]) -> Catalog:
        active = ActivePolicies.merged(parts, _approved(self._approved_file) if self._approved_file else None)
        for policy in active.by_version.values():
            if active.approved is not None and policy.version not in active.approved:
                label = policy.definition.bundle.label
                raise PolicyError(
                    f"version {policy.version} of '{policy.name}' ({label}) is not in {self._approved_file}"
                )
            policy.warm_up()
        files = [
            file.parent / name for key, file in active.files.items() for name, _ in _other_texts(active.by_name[key])
        ]
        return Catalog(active, files)


def _other_texts(policy: CompiledPolicy) -> Iterator[tuple[str, str]]:
    """The name and text of each file, besides its own, that a policy and its variants read from its folder."""
    experiment = policy.definition.spec.experiment
    for name, variant in (experiment.challengers | experiment.shadows if experiment else {}).items():
        if variant.file:
            yield variant.file, policy.variant_bundles[name].files[MAIN]
    shipped = shipped_packs()
    for bundle in (policy.definition.bundle, *policy.variant_bundles.values()):
        yield from ((name, text) for name, text in bundle.files.items() if name != MAIN and name not in shipped)


def _approved(path: Path) -> Collection[str]:
    """Any word of the file, outside comments, so that the output of `decision check` will do."""
    return {word for line in read_text(path, PolicyError).splitlines() for word in line.partition("#")[0].split()}

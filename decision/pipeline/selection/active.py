"""The policies that are served together."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from decision.errors import ForbiddenError, PolicyError
from decision.journal.journal import Journal
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.selection.experiment import Experiment, experiment_of


@dataclass(frozen=True)
class Activation:
    """What the audit trail records when a policy is put in force."""

    policy: str
    version: str
    variants: tuple[str, ...]  # the versions of its challengers and then its shadows, in the policy's order
    file: str = ""  # empty if it was not recorded


@dataclass(frozen=True)
class ActivePolicies:
    by_name: dict[str, CompiledPolicy]
    experiments: dict[CompiledPolicy, Experiment]
    by_version: dict[str, CompiledPolicy]  # with their challengers and shadows
    approved: Collection[str] | None  # the versions that may decide, if not all
    files: dict[str, Path] = field(default_factory=dict)  # by name, for the policies that were read from one

    @classmethod
    def of(cls, policies: Iterable[CompiledPolicy], approved: Collection[str] | None = None) -> "ActivePolicies":
        """Compiles the policies' challengers and shadows."""
        return cls.merged(map(cls._of_one, policies), approved)

    @classmethod
    def _of_one(cls, policy: CompiledPolicy) -> "ActivePolicies":
        experiment = experiment_of(policy)
        variants = experiment.variants.values() if experiment else ()
        bundle = policy.definition.bundle
        return cls(
            by_name={policy.name: policy},
            experiments={policy: experiment} if experiment else {},
            by_version={each.version: each for each in (*variants, policy)},
            approved=None,
            files={policy.name: Path(bundle.label).absolute()} if bundle.folder else {},
        )

    @classmethod
    def merged(cls, parts: Iterable["ActivePolicies"], approved: Collection[str] | None) -> "ActivePolicies":
        active = cls({}, {}, {}, approved)
        for part in parts:
            for name, policy in part.by_name.items():
                first = active.by_name.setdefault(name, policy)
                if first.version != policy.version:
                    labels = " and ".join(each.definition.bundle.label for each in (first, policy))
                    raise PolicyError(f"{labels} are both named '{name}'")
            active.experiments.update(part.experiments)
            active.by_version.update(part.by_version)
            active.files.update(part.files)
        return active

    def require_approved(self, version: str) -> None:
        if self.approved is not None and version not in self.approved:
            raise ForbiddenError("that decision's policy version is no longer approved; ask for a new decision")

    def store_versions(self, journal: Journal) -> None:
        for version, policy in self.by_version.items():
            journal.add_version(version, policy.name, policy.definition.bundle)

    def log_change(self, old: "ActivePolicies", journal: Journal, who: str) -> list[CompiledPolicy]:
        """Logs each policy that is activated or retired. Returns the versions that are new."""
        fresh = [policy for version, policy in self.by_version.items() if version not in old.by_version]
        for policy in fresh:
            journal.add_version(policy.version, policy.name, policy.definition.bundle)
        with journal.transaction():
            for name in self.by_name:
                activation = self._activation(name)
                if name not in old.by_name or old._activation(name) != activation:
                    journal.add_audit_event("activate", who, **asdict(activation))
            for name in old.by_name.keys() - self.by_name.keys():
                journal.add_audit_event("retire", who, policy=name, version=old.by_name[name].version)
        return fresh

    def _activation(self, name: str) -> Activation:
        policy = self.by_name[name]
        experiment = self.experiments.get(policy)
        variants = tuple(each.version for each in experiment.variants.values()) if experiment else ()
        return Activation(name, policy.version, variants, str(self.files.get(name, "")))

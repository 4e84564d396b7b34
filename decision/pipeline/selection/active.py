"""The policies that are served together."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from decision.errors import ForbiddenError, PolicyError
from decision.journal.journal import Journal
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.selection.experiment import Experiment, experiment_of


@dataclass(frozen=True)
class ActivePolicies:
    by_name: dict[str, CompiledPolicy]
    experiments: dict[CompiledPolicy, Experiment]
    by_version: dict[str, CompiledPolicy]  # with their challengers and shadows
    approved: Collection[str] | None  # the versions that may decide, if not all

    @classmethod
    def of(cls, policies: Iterable[CompiledPolicy], approved: Collection[str] | None = None) -> "ActivePolicies":
        active = cls({}, {}, {}, approved)
        for policy in policies:
            first = active.by_name.setdefault(policy.name, policy)
            if first.version != policy.version:
                labels = " and ".join(each.definition.bundle.label for each in (first, policy))
                raise PolicyError(f"{labels} are both named '{policy.name}'")
            if experiment := experiment_of(policy):
                active.experiments[policy] = experiment
            for each in (*(experiment.variants.values() if experiment else ()), policy):
                active.by_version[each.version] = each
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
        self.store_versions(journal)
        with journal.transaction():
            for name, policy in self.by_name.items():
                is_same = name in old.by_name and old.by_name[name].version == policy.version
                if not is_same or any(each.name == name for each in fresh):
                    variants = [
                        each.version for each in self.by_version.values() if each.name == name and each is not policy
                    ]
                    journal.add_audit_event("activate", who, policy=name, version=policy.version, variants=variants)
            for name in old.by_name.keys() - self.by_name.keys():
                journal.add_audit_event("retire", who, policy=name, version=old.by_name[name].version)
        return fresh

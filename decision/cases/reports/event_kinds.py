"""What may be reported as an event, according to some policies."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Protocol

from decision.errors import InputError, shown, suggest
from decision.journal.journal import Journal
from decision.policy.history.feature import HistoryFeature
from decision.policy.history.kinds import BUILT_IN_KINDS, LIFTING_KINDS, id_name, is_outcome
from decision.policy.names import Namespace
from decision.policy.text.schema import PolicySpec


class WithHistory(Protocol):
    """A policy, whether or not it has been compiled."""

    @property
    def spec(self) -> PolicySpec: ...

    @property
    def history(self) -> tuple[HistoryFeature, ...]: ...


class EventKinds:
    def __init__(self, policies: Collection[WithHistory], more: Collection[str] = ()) -> None:
        """`more` adds kinds that none of the policies reads."""
        features = [feature for policy in policies for feature in policy.history]
        self.specs = [policy.spec for policy in policies]
        self.ids = {name for spec in self.specs for name in spec.ids}
        # Those that undo earlier events.
        self.lifting = {*LIFTING_KINDS, *(kind for each in features if each.resets for kind in each.resets.kinds)}
        kinds = {kind for each in features for kind in each.kinds}
        self.known = {kind for kind in (*BUILT_IN_KINDS, *more, *kinds) if not is_outcome(kind)}
        # By the kinds that change a list, what the list holds: `subject`, `account`, or the names of ids.
        self.listed: dict[str, set[str]] = defaultdict(set)
        for each in features:
            for kind in each.kinds if each.measure == "listed" else ():
                self.listed[kind].add(id_name(each.per))

    def require_known(self, kind: str) -> None:
        """A misspelt "cease" that was stored would protect nobody."""
        if kind in self.known:
            return
        if any(kind in spec.outcomes for spec in self.specs):
            raise InputError.on(
                "kind", f"{shown(kind)} is an outcome: report it for the decision or request that it is about"
            )
        raise InputError.on("kind", f"no policy reads events of the kind {shown(kind)}{suggest(kind, self.known)}")


def stored_policies(journal: Journal) -> Iterable[Namespace]:
    """The newest version of each policy that the journal holds."""
    return [Namespace.of(journal.bundle(version)) for version in dict(journal.versions()).values()]

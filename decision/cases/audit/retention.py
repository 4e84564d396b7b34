"""What may not be erased yet: decisions within a retention period, held subjects, and events that still count."""

import json
import math
from functools import cached_property

from decision.ids import check_id, check_text, pseudonym, stored_id
from decision.journal.journal import Journal
from decision.journal.records import pseudonyms
from decision.policy.history.feature import HistoryFeature, horizons
from decision.policy.history.kinds import is_outcome
from decision.policy.names import Namespace
from decision.policy.text.includes import read_policy
from decision.policy.text.schema import CHANNELS, RetentionSpec
from decision.times import DAY

HOLD = "hold"
RELEASE = "release"
HOLDS_LOCK = " holds"  # so that no erasure is under way while a hold is placed


def set_hold(journal: Journal, subject: str, who: str, why: str, released: bool = False) -> bool:
    """Places or releases a legal hold, as an audit event in the chain. Returns whether this changed anything."""
    check_id("subject", subject)
    subject = stored_id(subject)
    check_text("why", why, 2000)
    with journal.transaction([HOLDS_LOCK]):
        holds = pseudonyms(subject) & held(journal)
        if released:
            for name in holds:
                journal.add_audit_event(RELEASE, who, subject=name, why=why)
        elif not holds:
            journal.add_audit_event(HOLD, who, subject=pseudonym(subject), why=why)
    return bool(holds) == released


def held(journal: Journal) -> set[str]:
    """The pseudonyms of the subjects under a legal hold."""
    balance: dict[str, int] = {}  # holds and releases are counted, as two clocks may disagree on their order
    for event in journal.acts(HOLD, RELEASE):
        subject = json.loads(event.detail)["subject"]
        balance[subject] = balance.get(subject, 0) + (1 if event.kind == HOLD else -1)
    return {subject for subject, count in balance.items() if count > 0}


class Retention:
    """The retention periods that the policy versions in the journal declare."""

    def __init__(self, journal: Journal) -> None:
        self.policy_of = {version: name for name, version in journal.versions()}
        self._bundles = {version: journal.bundle(version) for version in self.policy_of}
        self._merged = {version: read_policy(bundle) for version, bundle in self._bundles.items()}
        own = {
            version: [each.retention for each in (merged.spec, *merged.packs) if each.retention]
            for version, merged in self._merged.items()
        }
        newest = {name: version for version, name in self.policy_of.items()}
        # A period that a policy has gained since also covers its older decisions.
        self.periods = {version: own[version] + own[newest[name]] for version, name in self.policy_of.items()}

    def kept_until(self, version: str, time: int, last_time: int) -> tuple[int, RetentionSpec | None]:
        """When the longest period ends, and that period. `last_time` is the subject's latest decision by the policy."""
        ends = [
            ((time if each.since == "decision" else last_time) + round(each.days * DAY), each)
            for each in self.periods[version]
        ]
        return max(ends, key=lambda end: end[0], default=(0, None))

    def still_counts(self, kind: str, time: int, now: int) -> bool:
        """Whether an event is still needed.

        Of the kinds that no policy reads yet, only contacts and outcomes may be erased. Any other may be a request not to
        be called.
        """
        return time > now - self._horizons.get(kind, -math.inf if kind in CHANNELS or is_outcome(kind) else math.inf)

    def still_counts_by_id(self, kind: str, time: int, now: int) -> bool:
        """Whether an event's ids are still needed. A history value without a window does not keep them for ever."""
        return time > now - self._horizons_by_id.get(kind, -math.inf)

    @property
    def reads_ids_for_ever(self) -> bool:
        """Whether some history by id has no window, so that pruning changes its values."""
        return any(
            each.crosses_subjects and each.window == math.inf and each.measure != "listed" for each in self._features
        )

    @cached_property
    def _features(self) -> list[HistoryFeature]:
        versions = self._merged.items()
        return [each for key, own in versions for each in Namespace(own.spec, own.root, self._bundles[key]).history]

    @cached_property
    def _horizons(self) -> dict[str, float]:
        return horizons(self._features)

    @cached_property
    def _horizons_by_id(self) -> dict[str, float]:
        by_id = (each for each in self._features if each.crosses_subjects)
        return horizons(each for each in by_id if each.window < math.inf or each.measure == "listed")

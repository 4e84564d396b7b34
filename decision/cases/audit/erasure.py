"""Removes personal data. Envelopes and digests stay, so the chain still verifies, and each erasure is added to it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from decision.cases.audit.retention import HOLDS_LOCK, Retention, held
from decision.cases.reports.event_kinds import stored_policies
from decision.errors import InputError, shown, suggest
from decision.ids import check_id, pseudonym, stored_id
from decision.journal.erasure import (
    UnerasedDecision,
    blank_decisions,
    candidates_by_id,
    candidates_logged_before,
    candidates_of_subjects,
    scrub,
)
from decision.journal.journal import Journal
from decision.journal.payload import unpack_payload
from decision.journal.records import RELEASED, Event, lock_names, pseudonyms
from decision.policy.history.kinds import is_outcome
from decision.times import DAY, EARLIEST, latest_plausible, now, to_datetime

ERASURES = ("erase", "prune")
_ROWS_PER_COMMIT = 1000  # few enough that live calls are not held up
_HELD = "under a legal hold"
_FIRST_LOOK = 100  # events, which are enough to show that a merchant has other customers


@dataclass
class Erasure:
    decisions: int = 0
    events: int = 0
    pseudonymised: int = 0  # events that contact limits or opt-outs still need
    kept: Counter[str] = field(default_factory=Counter)  # how many records were kept for each reason


def id_checksum(ids: Iterable[str]) -> int:
    """A checksum of a set of decision ids that does not depend on their order. An erasure logs it as `tally`."""
    return sum(int.from_bytes(hashlib.sha256(each.encode()).digest()) for each in ids)


def erase(journal: Journal, subject: str, who: str, dry_run: bool = False) -> Erasure:
    """Erases one subject's personal data, except what a legal hold or a retention period keeps."""
    check_id("subject", subject)
    subject = stored_id(subject)
    if not subject:
        raise InputError.on("subject", "the subject's id is empty")
    eraser = _Eraser(journal, who, dry_run)
    with journal.transaction([HOLDS_LOCK, subject]):
        events = journal.events_of_subject(subject)
        ids = _ids_used(journal, subject, events)
        journal.lock([lock for name, text in ids for lock in lock_names("", {name: text})])
        eraser.erase_decisions(candidates_of_subjects(journal, [subject]), "erase", subject=pseudonym(subject))
        if pseudonyms(subject) & held(journal):
            eraser.result.kept.update([_HELD] * len(events))
        elif eraser.result.kept:
            eraser.result.kept.update(["history of what is kept"] * len(events))
        else:
            eraser.erase_events(events + _about_own_ids(journal, subject, ids), pseudonymise=True)
    if not dry_run:
        scrub(journal)
    return eraser.result


def erase_id(journal: Journal, name: str, text: str, who: str, dry_run: bool = False) -> Erasure:
    """Erases the events that are about this id and no subject, such as its entries on lists."""
    check_id(name, text)
    text = stored_id(text)
    result = Erasure()
    declared = {each for policy in stored_policies(journal) for each in policy.spec.ids}
    if name not in declared and not journal.events_of_id(name, text, 1):
        raise InputError.on("id", f"no policy has an input {shown(name)} of `type: id`{suggest(name, declared)}")
    with journal.transaction(lock_names("", {name: text})):
        events = journal.events_of_id(name, text)
        own = [each for each in events if not each.subject_id]
        result.events = len(own)
        result.kept.update(
            "events of customers who used this id; erase each customer to erase those"
            for each in events
            if each.subject_id
        )
        if own and not dry_run:
            journal.lock({lock for each in own for lock in each.locks()})
            journal.add_audit_event("erase_id", who, id_name=name, id=pseudonym(text), events=len(own))
            journal.replace_events(dict.fromkeys(own))
    if not dry_run:
        scrub(journal)
    return result


def _ids_used(journal: Journal, subject: str, events: list[Event]) -> set[tuple[str, str]]:
    ids = {pair for event in events for pair in event.unpacked_details().ids.items()}
    for stored in journal.of_subject(subject, EARLIEST):
        layout = journal.layout(stored.layout)
        if layout.ids:
            ids.update(layout.ids_in(unpack_payload(stored.payload).inputs).items())
    return ids


def _about_own_ids(journal: Journal, subject: str, ids: Iterable[tuple[str, str]]) -> list[Event]:
    """The events without a subject that are about an id which nobody else has used, such as a card's entry on a list."""
    found: set[Event] = set()
    for name, text in ids:
        events = journal.events_of_id(name, text, _FIRST_LOOK)
        if len(events) == _FIRST_LOOK and {each.subject_id for each in events} <= {"", subject}:
            events = journal.events_of_id(name, text)
        if {each.subject_id for each in events} <= {"", subject}:
            found.update(each for each in events if not each.subject_id)
    return list(found)


def prune(journal: Journal, days: float, who: str, dry_run: bool = False) -> Erasure:
    """Erases the personal data that was logged more than this many days ago, with the same exceptions as `erase`."""
    eraser = _Eraser(journal, who, dry_run)
    cutoff = eraser.now - round(days * DAY)
    after_id = ""
    while candidates := candidates_logged_before(journal, cutoff, after_id, _ROWS_PER_COMMIT):
        with journal.transaction([HOLDS_LOCK]):
            # The subjects' locks keep follow-ups and overrides out.
            journal.lock({each.subject_id for each in candidates if each.subject_id})
            # Another erasure may have taken some of them meanwhile, so they are read again.
            eraser.erase_decisions(candidates_by_id(journal, [each.id for each in candidates]), "prune", days=days)
        after_id = candidates[-1].id
    for page in journal.events_in_pages(_ROWS_PER_COMMIT):
        if old := {event for event in page if event.time < cutoff}:
            _prune_events(journal, eraser, old)
    if not dry_run:
        journal.finish_pruning(Retention(journal).reads_ids_for_ever)
        scrub(journal)
    return eraser.result


def _prune_events(journal: Journal, eraser: "_Eraser", old: set[Event]) -> None:
    """A subject's events are kept for as long as the subject is under a hold, or one of its decisions is retained."""
    subjects = list({event.subject_id for event in old} - {""})
    with journal.transaction([HOLDS_LOCK]):
        journal.lock({name for event in old for name in event.locks()})
        candidates = candidates_of_subjects(journal, subjects)
        reasons = eraser.reasons_to_keep(candidates)
        kept = {each.subject_id for each, reason in zip(candidates, reasons, strict=True) if reason}
        holds = held(journal)
        kept |= {subject for subject in subjects if {subject, *pseudonyms(subject)} & holds}
        unchanged = old.intersection(journal.events_by_id([event.id for event in old]))
        eraser.erase_events([event for event in unchanged if event.subject_id not in kept], pseudonymise=False)


def _retention_start(candidate: UnerasedDecision) -> int:
    """When a decision's retention period starts. An implausibly late `as_of` does not postpone it."""
    if candidate.as_of <= latest_plausible(candidate.time):
        return max(candidate.time, candidate.as_of)
    return candidate.time


class _Eraser:
    """Erases and counts records. Its methods must run within a transaction that has locked the holds."""

    def __init__(self, journal: Journal, who: str, dry_run: bool) -> None:
        self._journal = journal
        self._who = who
        self._dry_run = dry_run
        self._retention = Retention(journal)
        self.now = now()
        self.result = Erasure()

    def reasons_to_keep(self, candidates: list[UnerasedDecision], dated: bool = False) -> Iterator[str]:
        """Yields why each candidate must be kept, or an empty text if it may be erased."""
        holds = held(self._journal)
        if any(each.version not in self._retention.policy_of for each in candidates):
            self._retention = Retention(self._journal)
        retention = self._retention
        latest: dict[tuple[str | None, str], int] = {}
        subjects = [each.subject_id for each in candidates if each.subject_id and retention.periods[each.version]]
        for each in candidates_of_subjects(self._journal, subjects):
            key = (each.subject_id, retention.policy_of.get(each.version, ""))
            latest[key] = max(latest.get(key, 0), _retention_start(each))
        for each in candidates:
            start = _retention_start(each)
            policy = retention.policy_of[each.version]
            until, period = retention.kept_until(each.version, start, latest.get((each.subject_id, policy), start))
            if each.subject_id and pseudonyms(each.subject_id) & holds:
                yield _HELD
            elif period and until > self.now:
                when = f"until {to_datetime(until):%Y-%m-%d}" if dated else f"for {period.days:,g} days"
                source = f" ({period.source})" if period.source else ""
                yield f"retained by '{policy}' {when}{source}"
            else:
                yield ""

    def erase_decisions(self, candidates: list[UnerasedDecision], kind: str, **detail: object) -> None:
        journal = self._journal
        reasons = list(self.reasons_to_keep(candidates, dated=kind == "erase"))
        ids = [each.id for each, reason in zip(candidates, reasons, strict=True) if not reason]
        self.result.kept.update(filter(None, reasons))
        self.result.decisions += len(ids)
        if self._dry_run or not (ids or kind == "erase"):
            return
        journal.lock(ids)  # so that no outcome is reported for them meanwhile
        checksum = f"{id_checksum(ids):x}"
        audit_event_id = journal.add_audit_event(kind, self._who, decisions=len(ids), tally=checksum, **detail)
        blank_decisions(journal, ids, audit_event_id)

    def erase_events(self, events: list[Event], pseudonymise: bool) -> None:
        needed = {
            each
            for each in events
            if each.state != RELEASED and self._retention.still_counts(each.kind, each.time, self.now)
            if not (pseudonymise and is_outcome(each.kind))  # an outcome goes with its decision
        }
        changes: dict[Event, Event | None] = {each: None for each in events if each not in needed}
        self.result.events += len(changes)
        if pseudonymise:
            changes |= {each: each.pseudonymised() for each in needed}
            self.result.pseudonymised += len(needed)
        else:
            for each in needed:
                has_ids = each.subject_id and each.unpacked_details().ids
                if has_ids and not self._retention.still_counts_by_id(each.kind, each.time, self.now):
                    changes[each] = each.without_ids()
        if not self._dry_run:
            self._journal.replace_events(changes, is_pruning=not pseudonymise)

"""Removes personal data. Envelopes and digests stay, so the chain still verifies, and each erasure joins it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from decision.cases.audit.retention import HOLDS_LOCK, Retention, held
from decision.errors import InputError
from decision.ids import check_id, stored_id
from decision.journal.journal import Journal
from decision.journal.records import RELEASED, Event, id_floor, pseudonym, pseudonyms
from decision.times import DAY, latest_plausible, now, to_datetime

ERASURES = ("erase", "prune")
_ROWS_PER_COMMIT = 1000  # few enough that live calls are not held up
_KEPT = "FROM decisions WHERE payload IS NOT NULL"
_CANDIDATES = f"SELECT id, subject_id, version, time, as_of {_KEPT}"
_HELD = "under a legal hold"


@dataclass
class Erasure:
    decisions: int = 0
    events: int = 0
    pseudonymised: int = 0  # events that contact limits or opt-outs still need
    kept: Counter[str] = field(default_factory=Counter)  # records, by why


def tally(ids: Iterable[str]) -> int:
    """Of a set of decisions, whatever their order."""
    return sum(int.from_bytes(hashlib.sha256(each.encode()).digest()) for each in ids)


def erase(journal: Journal, subject: str, who: str, dry_run: bool = False) -> Erasure:
    check_id("subject", subject)
    subject = stored_id(subject)
    if not subject:
        raise InputError.on("subject", "the subject's id is empty")
    eraser, store = _Eraser(journal, who, dry_run), journal.store
    with journal.transaction([HOLDS_LOCK, subject]):
        eraser.decisions(
            store.execute(f"{_CANDIDATES} AND subject_id = ?", [subject]), "erase", subject=pseudonym(subject)
        )
        events = journal.events_of_subject(subject)
        if why := _HELD if pseudonyms(subject) & held(journal) else eraser.result.kept and "history of what is kept":
            eraser.result.kept.update([why] * len(events))
        else:
            eraser.events(events, pseudonymise=True)
    store.scrub()
    return eraser.result


def prune(journal: Journal, days: float, who: str, dry_run: bool = False) -> Erasure:
    """Of everything logged more than so many days ago."""
    eraser, store = _Eraser(journal, who, dry_run), journal.store
    cutoff, after = eraser.now - round(days * DAY), ""
    query = f"{_CANDIDATES} AND id > ? AND id < ? ORDER BY id LIMIT {_ROWS_PER_COMMIT}"
    while rows := store.execute(query, [after, id_floor(cutoff)]):
        with journal.transaction([HOLDS_LOCK]):
            store.lock({row[1] for row in rows if row[1]})  # against follow-ups and overrides
            # Another erasure may have taken some of them meanwhile.
            eraser.decisions(journal.select(f"{_CANDIDATES} AND id", [row[0] for row in rows]), "prune", days=days)
        after = rows[-1][0]
    for page in journal.events_in_pages(_ROWS_PER_COMMIT):
        if not (old := {each for each in page if each.time < cutoff}):
            continue
        subjects = list({each.subject_id for each in old})
        with journal.transaction([HOLDS_LOCK]):
            store.lock(subjects)
            rows = journal.select(f"{_CANDIDATES} AND subject_id", subjects)
            kept = {row[1] for row, why in zip(rows, eraser.reasons_to_keep(rows), strict=True) if why}
            holds = held(journal)
            kept |= {subject for subject in subjects if {subject, *pseudonyms(subject)} & holds}
            unchanged = old.intersection(journal.events_by_id([each.id for each in old]))
            eraser.events([each for each in unchanged if each.subject_id not in kept], pseudonymise=False)
    store.scrub()
    return eraser.result


def _start(time: int, as_of: int) -> int:
    """When a decision's retention period starts. An `as_of` that cannot be right does not put that off."""
    return max(time, as_of) if as_of <= latest_plausible(time) else time


class _Eraser:
    """Its methods run within a transaction that has locked the holds."""

    def __init__(self, journal: Journal, who: str, dry_run: bool) -> None:
        self._journal, self._who, self._dry_run, self._retention = journal, who, dry_run, Retention(journal)
        self.now, self.result = now(), Erasure()

    def reasons_to_keep(self, rows: list[Any], dated: bool = False) -> Iterator[str]:
        """For each candidate; empty if there is none."""
        journal, retention, holds = self._journal, self._retention, held(self._journal)
        if any(row[2] not in retention.policy_of for row in rows):
            retention = self._retention = Retention(journal)
        latest: dict[tuple[str, str], int] = {}
        subjects = [row[1] for row in rows if row[1] and retention.periods[row[2]]]
        for _, subject, version, time, as_of in journal.select(f"{_CANDIDATES} AND subject_id", subjects):
            key = subject, retention.policy_of.get(version, "")
            latest[key] = max(latest.get(key, 0), _start(time, as_of))
        for _, subject, version, time, as_of in rows:
            start = _start(time, as_of)
            policy = retention.policy_of[version]
            until, period = retention.kept_until(version, start, latest.get((subject, policy), start))
            if subject and pseudonyms(subject) & holds:
                yield _HELD
            elif period and until > self.now:
                when = f"until {to_datetime(until):%Y-%m-%d}" if dated else f"for {period.days:,g} days"
                yield f"retained by '{policy}' {when}" + (f" ({period.source})" if period.source else "")
            else:
                yield ""

    def decisions(self, rows: list[Any], kind: str, **detail: object) -> None:
        journal, reasons = self._journal, list(self.reasons_to_keep(rows, dated=kind == "erase"))
        ids = [row[0] for row, why in zip(rows, reasons, strict=True) if not why]
        self.result.kept.update(filter(None, reasons))
        self.result.decisions += len(ids)
        if self._dry_run or not (ids or kind == "erase"):
            return
        journal.store.lock(ids)  # against outcomes that are being reported
        act = journal.add_audit_event(kind, self._who, decisions=len(ids), tally=f"{tally(ids):x}", **detail)
        # A request's key is a hash and stays, so that a retry or a rerun cannot bring the person back. An override's goes.
        key = "CASE WHEN length(request_key) < 32 THEN request_key END"
        blank = f"payload = NULL, subject_id = NULL, account_id = NULL, request_key = {key}"
        journal.select(f"UPDATE decisions SET {blank}, erased_by = ? WHERE id", ids, act)
        blank = "name = '', kind = '', value = NULL, observed_at = 0, time = 0, caller = '', salt = NULL"
        journal.select(f"UPDATE outcomes SET {blank} WHERE decision_id", ids)

    def events(self, events: list[Event], pseudonymise: bool) -> None:
        needed = {
            each
            for each in events
            if each.state != RELEASED and self._retention.still_counts(each.kind, each.time, self.now)
        }
        changes: dict[Event, Event | None] = {each: None for each in events if each not in needed}
        self.result.events += len(changes)
        if pseudonymise:
            changes |= {each: each.pseudonymised() for each in needed}
            self.result.pseudonymised += len(needed)
        if not self._dry_run:
            self._journal.replace_events(changes)

"""Finds the decisions that still hold personal data, and blanks it. `cases.audit` decides what may be erased."""

from collections.abc import Sequence
from typing import NamedTuple

from decision.journal.journal import Journal
from decision.journal.records import OVERRIDE_KEY_BYTES, id_floor

_SELECT_CANDIDATES = "SELECT id, subject_id, version, time, as_of FROM decisions WHERE payload IS NOT NULL"


class UnerasedDecision(NamedTuple):
    """A decision that has not been erased, with the columns that its retention period depends on."""

    id: str
    subject_id: str | None
    version: str
    time: int
    as_of: int


def candidates_by_id(journal: Journal, ids: Sequence[str]) -> list[UnerasedDecision]:
    return list(map(UnerasedDecision._make, journal.store.select(f"{_SELECT_CANDIDATES} AND id", ids)))


def candidates_of_subjects(journal: Journal, subjects: Sequence[str]) -> list[UnerasedDecision]:
    return list(map(UnerasedDecision._make, journal.store.select(f"{_SELECT_CANDIDATES} AND subject_id", subjects)))


def candidates_logged_before(journal: Journal, time: int, after_id: str, count: int) -> list[UnerasedDecision]:
    """One page of the decisions that were logged before this time, in the order of their ids."""
    query = f"{_SELECT_CANDIDATES} AND id > ? AND id < ? ORDER BY id LIMIT {count}"
    return list(map(UnerasedDecision._make, journal.store.execute(query, [after_id, id_floor(time)])))


def blank_decisions(journal: Journal, ids: Sequence[str], audit_event_id: str) -> None:
    """Removes the personal data of these decisions and of their outcomes. It must run within a transaction."""
    # A request's key is a hash, and it stays so that a retry or a rerun cannot bring the person back. Only an
    # override's key, which is longer, is removed.
    key = f"CASE WHEN length(request_key) < {OVERRIDE_KEY_BYTES} THEN request_key END"
    blank = f"payload = NULL, subject_id = NULL, account_id = NULL, request_key = {key}"
    journal.store.select(f"UPDATE decisions SET {blank}, erased_by = ? WHERE id", ids, audit_event_id)
    blank = "name = '', kind = '', value = NULL, observed_at = 0, time = 0, caller = '', salt = NULL"
    journal.store.select(f"UPDATE outcomes SET {blank} WHERE decision_id", ids)


def scrub(journal: Journal) -> None:
    """Clears erased data out of the database's files, as far as the database allows. It may raise JournalError."""
    journal.store.scrub()

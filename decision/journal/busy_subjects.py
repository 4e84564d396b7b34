"""The subjects that have many events, and the numbers by which a reader finds what has changed for one of them.

Being listed changes how fast a history is read, and never what it holds. Every writer holds the subject's lock.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from decision.journal.store import Store, select_by_keys

MANY_EVENTS = 100


class Revision(NamedTuple):
    generation: str
    number: int
    writer: str
    commit_number: int


def revisions(store: Store, subjects: Iterable[str]) -> dict[str, Revision]:
    """Of those subjects that are listed."""
    rows = select_by_keys(store, "SELECT * FROM busy_subjects WHERE subject_id", subjects)
    return {subject: Revision(*rest) for subject, *rest in rows}


def leads_to(store: Store, old: Revision, new: Revision) -> bool:
    """Whether the changes since `old` give `new`. They do not if the old one was rolled back, or lost in a failover."""
    query = "SELECT 1 FROM commits WHERE writer = ? AND number = ?"
    return old.generation == new.generation and bool(store.execute(query, [old.writer, old.commit_number]))


def advance(store: Store, subjects: Iterable[str], commit_key: tuple[str, int]) -> dict[str, int]:
    """Gives each of these subjects that is listed its next revision, and returns the numbers."""
    listed = revisions(store, subjects)
    if listed:
        update = "UPDATE busy_subjects SET revision = revision + 1, writer = ?, commit_number = ? WHERE subject_id"
        select_by_keys(store, update, listed, *commit_key)
    return {subject: revision.number + 1 for subject, revision in listed.items()}


def list_if_busy(store: Store, subjects: Iterable[str], commit_key: tuple[str, int]) -> None:
    query = f"SELECT 1 FROM events WHERE subject_id = ? LIMIT 1 OFFSET {MANY_EVENTS}"
    generation = f"{commit_key[0]} {commit_key[1]}"
    busy = [subject for subject in subjects if store.execute(query, [subject])]
    store.insert("busy_subjects", [(subject, generation, 0, *commit_key) for subject in busy])


def unlist(store: Store, subjects: Collection[str]) -> set[str]:
    """For subjects that have lost an event. Returns those that were listed."""
    listed = set(revisions(store, subjects))
    select_by_keys(store, "DELETE FROM busy_subjects WHERE subject_id", listed)
    return listed

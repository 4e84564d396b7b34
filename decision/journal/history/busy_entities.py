"""The subjects and ids that have many events, and the numbers by which a reader finds what has changed for them.

Being listed changes how fast a history is read, and never what it holds. Every writer holds the entity's lock.
"""

import secrets
from collections.abc import Collection, Iterable
from typing import NamedTuple

from decision.journal.store import Store, select_by_rows

MANY_EVENTS = 200


class Revision(NamedTuple):
    generation: str
    number: int
    writer: str
    commit_number: int


def revisions(store: Store, entities: Iterable[int]) -> dict[int, Revision]:
    """Of those entities that are listed."""
    rows = store.select("SELECT * FROM busy_entities WHERE entity", entities)
    return {entity: Revision(*rest) for entity, *rest in rows}


def committed(store: Store, some: Iterable[Revision]) -> set[tuple[str, int]]:
    """The commits of these revisions that still exist. One may have been rolled back, or lost in a failover."""
    query = (
        "SELECT writer, number FROM wanted CROSS JOIN commits WHERE writer = wanted.first AND number = wanted.second"
    )
    keys = {(each.writer, each.commit_number) for each in some}
    return set(select_by_rows(store, "first, second", query, keys, ("", 0)))


def advance(store: Store, entities: Iterable[int], commit_key: tuple[str, int]) -> dict[int, int]:
    """Gives each of these entities that is listed its next revision, and returns the numbers."""
    listed = revisions(store, entities)
    if listed:
        update = "UPDATE busy_entities SET revision = revision + 1, writer = ?, commit_number = ? WHERE entity"
        store.select(update, listed, *commit_key)
    return {entity: revision.number + 1 for entity, revision in listed.items()}


def with_more_events(store: Store, entities: Iterable[int], count: int) -> dict[int, int]:
    """Those that have more events than this, each with the last revision that any of its events holds."""
    own = "FROM event_keys WHERE entity = candidate"
    query = (
        f"SELECT candidate, (SELECT coalesce(max(revision), 0) {own} AND revision IS NOT NULL) "
        f"FROM wanted WHERE (SELECT 1 {own} LIMIT 1 OFFSET {count}) = 1"
    )
    return dict(select_by_rows(store, "candidate", query, [(each,) for each in entities], (0,)))


def list_if_busy(store: Store, entities: Collection[int], commit_key: tuple[str, int]) -> None:
    """An entity that was listed before goes on from its last revision."""
    generation = f"{commit_key[0]} {commit_key[1]}"
    busy = with_more_events(store, entities, MANY_EVENTS)
    store.insert("busy_entities", [(entity, generation, number, *commit_key) for entity, number in busy.items()])


def unlist(store: Store, entities: Collection[int]) -> set[int]:
    """For entities that have lost an event. Returns those that were listed."""
    listed = set(revisions(store, entities))
    store.select("DELETE FROM busy_entities WHERE entity", listed)
    return listed


def after_pruning(store: Store, read_again: bool) -> None:
    """Unlists the entities that have no events left. With `read_again`, readers drop what they hold of the others."""
    store.execute(
        "DELETE FROM busy_entities WHERE (SELECT 1 FROM event_keys WHERE event_keys.entity = busy_entities.entity LIMIT 1) IS NULL"
    )
    if read_again:
        store.execute("UPDATE busy_entities SET generation = ?", [secrets.token_hex(8)])

"""The parts of the migrations that SQL cannot do. They run in the migration's own transaction."""

from typing import TYPE_CHECKING

import msgspec

from decision.ids import stored_id
from decision.journal.records import RELEASED, Event, Outcome
from decision.policy.history import LIFTING_KINDS
from decision.times import CLOCK_SKEW, latest_plausible, now

if TYPE_CHECKING:
    from decision.journal.journal import Journal

_PAGE = 10_000


def finish_migration(journal: "Journal", old_version: int) -> None:
    if old_version == 1:
        _chain_outcomes(journal)
        _link_follow_ups(journal)
    if old_version in (1, 2):
        _respell_decisions(journal)
        _chain_events(journal)


def _chain_outcomes(journal: "Journal") -> None:
    rows = journal.store.execute(f"SELECT {', '.join(Outcome._fields)} FROM outcomes")
    journal.store.execute("DELETE FROM outcomes")
    journal.add_outcomes(list(map(Outcome._make, rows)))


def _link_follow_ups(journal: "Journal") -> None:
    """In schema 1, only a decision's payload said which decision it follows."""
    store = journal.store
    rows = store.stream("SELECT id, payload FROM decisions ORDER BY id")
    links = ((msgspec.msgpack.decode(payload)[5], key) for key, payload in rows)
    for link in [each for each in links if each[0]]:
        store.execute("UPDATE decisions SET previous_id = ? WHERE id = ?", link)
        store.execute("INSERT INTO successors VALUES (?, ?) ON CONFLICT DO NOTHING", link)


def _respell_decisions(journal: "Journal") -> None:
    """Only the column that is searched changes. The payload keeps the id as it was sent."""
    may_be_a_number = " OR ".join(f"replace(subject_id, '{sign}', '') != subject_id" for sign in ".,+")
    for (subject,) in journal.store.execute(f"SELECT DISTINCT subject_id FROM decisions WHERE {may_be_a_number}"):
        if stored_id(subject) != subject:
            journal.store.execute(
                "UPDATE decisions SET subject_id = ? WHERE subject_id = ?", [stored_id(subject), subject]
            )


def _chain_events(journal: "Journal") -> None:
    time = now()
    for events in journal.events_in_pages(_PAGE):
        journal.delete_events(events)
        journal.add_events([_mended(event, time) for event in events])


def _mended(event: Event, time: int) -> Event:
    """Schema 2 took any spelling of an id and any time. Whatever cannot be right is set on the safe side."""
    event = event._replace(subject_id=stored_id(event.subject_id), account_id=stored_id(event.account_id))
    if event.kind in LIFTING_KINDS and event.time > time + CLOCK_SKEW:
        return event._replace(state=RELEASED)
    if event.time > latest_plausible(time):
        return event._replace(time=time)
    return event

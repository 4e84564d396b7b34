"""The parts of the migrations that SQL cannot do. They run in the migration's own transaction."""

from collections import defaultdict
from functools import cache, partial
from itertools import groupby

import msgspec

from decision.ids import id_code, stored_id
from decision.journal import outcomes, seals, versions
from decision.journal.history import events, outcome_events
from decision.journal.records import RELEASED, AddCommit, Event, Outcome, lasting_links, next_link
from decision.journal.store import Store
from decision.policy.history.kinds import LIFTING_KINDS
from decision.times import CLOCK_SKEW, latest_plausible, now

_PAGE = 10_000
_PREVIOUS_DECISION_ID = 5  # its position in a payload


def finish_migration(store: Store, add_commit: AddCommit, old_version: int) -> None:
    if old_version == 1:
        _chain_outcomes(store, add_commit)
        _link_follow_ups(store)
    if old_version in (1, 2):
        _normalise_subject_ids(store)
        _list_pseudonyms(store)
        _chain_events(store, add_commit)
        _add_outcome_events(store, add_commit)
        seals.add(store, add_commit, [*seals.of_current_rows(store), *_seals_of_keys(store)])


def _seals_of_keys(store: Store) -> list[seals.Seal]:
    """The old commits keep their hashes, so that exported heads still verify. One seal a writer covers what they lack."""
    chains: dict[str, bytes] = defaultdict(bytes)
    rows = store.stream("SELECT writer, commit_number, id, request_key, previous_id FROM decisions ORDER BY 1, 2")
    for (writer, _), commit in groupby(rows, lambda row: row[:2]):
        entries = [(decision_id, *lasting_links(key, previous_id)) for _, _, decision_id, key, previous_id in commit]
        chains[writer] = next_link(chains[writer], entries)
    return [seals.Seal(seals.OLD_KEYS, writer, chain) for writer, chain in chains.items()]


def _chain_outcomes(store: Store, add_commit: AddCommit) -> None:
    rows = store.execute(outcomes.SELECT_OUTCOMES)
    store.execute("DELETE FROM outcomes")
    outcomes.add(store, add_commit, list(map(Outcome._make, rows)))


def _link_follow_ups(store: Store) -> None:
    """In schema 1, only a decision's payload said which decision it follows."""
    rows = store.stream("SELECT id, payload FROM decisions ORDER BY id")
    links = ((msgspec.msgpack.decode(payload)[_PREVIOUS_DECISION_ID], key) for key, payload in rows)
    for link in [each for each in links if each[0]]:
        store.execute("UPDATE decisions SET previous_id = ? WHERE id = ?", link)
        store.execute("INSERT INTO successors VALUES (?, ?) ON CONFLICT DO NOTHING", link)


def _normalise_subject_ids(store: Store) -> None:
    """Only the column that is searched changes. The payload keeps the id as it was sent."""
    may_be_a_number = " OR ".join(f"replace(subject_id, '{sign}', '') != subject_id" for sign in ".,+")
    for (subject,) in store.execute(f"SELECT DISTINCT subject_id FROM decisions WHERE {may_be_a_number}"):
        if stored_id(subject) != subject:
            store.execute("UPDATE decisions SET subject_id = ? WHERE subject_id = ?", [stored_id(subject), subject])


def _list_pseudonyms(store: Store) -> None:
    rows = store.execute(
        "SELECT DISTINCT subject_id, account_id FROM events WHERE subject_id >= ' ' AND subject_id < '!'"
    )
    store.insert("old_pseudonyms", [(code,) for code in {id_code(name) for row in rows for name in row if name}])


def _add_outcome_events(store: Store, add_commit: AddCommit) -> None:
    rows = store.execute("SELECT DISTINCT decision_id FROM outcomes WHERE kind = 'boolean' AND value = 1")
    layout_of = cache(partial(versions.read_layout, store))
    for first in range(0, len(rows), _PAGE):
        starts = outcome_events.case_starts(store, layout_of, [key for (key,) in rows[first : first + _PAGE]])
        outcome_events.refresh(store, add_commit, starts)


def _chain_events(store: Store, add_commit: AddCommit) -> None:
    time = now()
    for page in events.in_pages(store, _PAGE):
        events.delete(store, page)
        events.add(store, add_commit, [_corrected(event, time) for event in page])


def _corrected(event: Event, time: int) -> Event:
    """Schema 2 accepted any spelling of an id and any time. An impossible time is corrected in the customer's favour."""
    event = event._replace(subject_id=stored_id(event.subject_id), account_id=stored_id(event.account_id))
    if event.kind in LIFTING_KINDS and event.time > time + CLOCK_SKEW:
        return event._replace(state=RELEASED)
    if event.time > latest_plausible(time):
        return event._replace(time=time)
    return event

"""The outcomes in the journal. A correction is a new row, so no reported value is ever overwritten."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from decision.journal.records import AddCommit, Outcome, new_salts, salted_digest
from decision.journal.store import Store

SELECT_OUTCOMES = f"SELECT {', '.join(Outcome._fields)} FROM outcomes"


def add(store: Store, add_commit: AddCommit, outcomes: Sequence[Outcome]) -> None:
    if not outcomes:
        return
    salts = new_salts(len(outcomes))
    rows = [(*each, salt, salted_digest(each, salt)) for each, salt in zip(outcomes, salts, strict=True)]
    commit_key = add_commit([(decision_id, number, digest) for decision_id, number, *_, digest in rows])
    store.insert("outcomes", [(*row, *commit_key) for row in rows])


def of_decisions(store: Store, decision_ids: Sequence[str]) -> dict[str, list[Outcome]]:
    found = defaultdict(list)
    rows = store.select(f"{SELECT_OUTCOMES} WHERE salt IS NOT NULL AND decision_id", decision_ids)
    for outcome in map(Outcome._make, sorted(rows)):
        found[outcome.decision_id].append(outcome)
    return found


def stream_values(store: Store) -> Iterator[tuple[str, int, str, float | None, int]]:
    return store.stream("SELECT decision_id, number, name, value, observed_at FROM outcomes WHERE salt IS NOT NULL")

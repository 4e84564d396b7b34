"""A boolean outcome counts as an event for as long as it is true. This keeps those events in step with the outcomes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec

from decision.engine.compile.layout import Layout
from decision.ids import stored_id
from decision.journal import outcomes
from decision.journal.history import events
from decision.journal.payload import unpack_payload
from decision.journal.records import CONFIRMED, AddCommit, Event, EventDetails, Outcome, lock_names
from decision.journal.store import Store
from decision.policy.history.kinds import outcome_kind


class CaseStart(NamedTuple):
    """What the events of a case's outcomes take from its first decision."""

    id: str
    subject_id: str
    account_id: str
    as_of: int
    amount: float
    ids: dict[str, str]

    def locks(self) -> list[str]:
        return lock_names(self.subject_id, self.ids)


def case_starts(store: Store, layout_of: Callable[[str], Layout], decision_ids: Collection[str]) -> list[CaseStart]:
    """Of the cases that these decisions belong to. One without a subject has no history, and is left out."""
    query = (
        "SELECT id, previous_id, subject_id, account_id, as_of, layout, payload FROM decisions "
        "WHERE subject_id IS NOT NULL AND id"
    )
    starts = {}
    while rows := store.select(query, decision_ids):
        decision_ids = [previous for _, previous, *_ in rows if previous]
        for key, previous, subject, account, as_of, layout_key, payload in rows:
            if previous:
                continue
            layout = layout_of(layout_key)
            sent = unpack_payload(payload).inputs if layout.ids or layout.amount else ()
            amount = 0.0
            if layout.amount:
                name, default = layout.amount
                given = sent[layout.inputs.index(name)]
                amount = default if given is None or given != given else float(given) + 0.0
            starts[key] = CaseStart(key, subject, stored_id(account or ""), as_of, amount, layout.ids_in(sent))
    return list(starts.values())


def refresh(store: Store, add_commit: AddCommit, starts: Collection[CaseStart]) -> None:
    """It must run within a transaction that holds these cases' locks."""
    by_id = {each.id: each for each in starts}
    case_of = {key: key for key in by_id}
    latest = list(by_id)
    while rows := store.select("SELECT id, previous_id FROM decisions WHERE previous_id", latest):
        case_of |= {key: case_of[previous] for key, previous in rows}
        latest = [key for key, _ in rows]
    reports: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
    for key, some in outcomes.of_decisions(store, list(case_of)).items():
        for outcome in some:
            if outcome.kind == "boolean":
                reports[case_of[key], outcome.name].append(outcome)
    wanted = {(each.id, each.kind): each for (key, _), some in reports.items() for each in _events(by_id[key], some)}
    ever_true = [_event_id(key, each) for (key, _), some in reports.items() for each in some if each.value]
    stored = {(each.id, each.kind): each for each in events.by_id(store, ever_true)}
    changes = {old: wanted.get(key) for key, old in stored.items() if wanted.get(key) != old}
    if changes:
        events.replace(store, add_commit, changes)
    events.add(store, add_commit, [each for key, each in wanted.items() if key not in stored])


def _events(start: CaseStart, reports: Iterable[Outcome]) -> Iterator[Event]:
    """One for each spell during which an outcome was true. Of reports for one instant, the last to arrive stands."""
    in_order = sorted(reports, key=lambda each: (each.observed_at, each.time, each.number))
    details = EventDetails(start.ids, decided_at=start.as_of)
    spell = None
    for report in {each.observed_at: each for each in in_order}.values():
        if report.value and spell is None:
            spell = Event(
                subject_id=start.subject_id,
                kind=outcome_kind(report.name),
                time=max(report.observed_at, start.as_of),  # it cannot have been known before the case began
                id=_event_id(start.id, report),
                account_id=start.account_id,
                amount=start.amount,
                state=CONFIRMED,
                result="",
                caller=report.caller,
                recorded_at=report.time,
            )
        elif spell and not report.value:
            yield spell._replace(details=msgspec.structs.replace(details, until=report.observed_at).packed())
            spell = None
    if spell:
        yield spell._replace(details=details.packed())


def _event_id(case: str, report: Outcome) -> str:
    return f"{case} {report.observed_at}"

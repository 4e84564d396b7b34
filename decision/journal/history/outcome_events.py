"""A boolean outcome counts as an event for as long as it is true. This keeps those events in step with the outcomes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from decision.engine.compile.layout import Layout
from decision.ids import stored_id
from decision.journal import outcomes
from decision.journal.history import events
from decision.journal.payload import unpack_payload
from decision.journal.records import CONFIRMED, AddCommit, Event, EventDetails, Outcome, lock_names
from decision.journal.store import Store
from decision.policy.history.kinds import SUBJECT, outcome_kind
from decision.times import DAY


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
    ever_true = [
        outcome_event_id(key, each.observed_at) for (key, _), some in reports.items() for each in some if each.value
    ]
    stored = {(each.id, each.kind): each for each in events.by_id(store, ever_true)}
    _write(store, add_commit, stored, wanted)


def add_reports(store: Store, add_commit: AddCommit, reports: Sequence[tuple[CaseStart, Outcome]]) -> list[bool]:
    """For past requests, which have no decision to hold their outcomes. Says whether each report changed anything.

    It must run within a transaction that holds these cases' locks.
    """
    stored: dict[tuple[str, str], Event] = {}
    spells: dict[tuple[str, str], list[Event]] = defaultdict(list)
    wanted_kinds = {(start.subject_id, outcome_kind(report.name)) for start, report in reports}
    for subject, kind in wanted_kinds:
        for event in events.of_entity(store, SUBJECT, subject, kind=kind):
            spells[event.origin, kind].append(event)
    changed = []
    touched = set()
    for start, report in reports:
        key = (start.id, outcome_kind(report.name))
        if key not in touched:
            touched.add(key)
            stored |= {(each.id, each.kind): each for each in spells[key]}
        before = spells[key]
        spells[key] = list(_events(start, [*_reports_behind(before, report.name), report]))
        changed.append(set(map(_period, before)) != set(map(_period, spells[key])))
        if not changed[-1]:
            spells[key] = before
    _write(store, add_commit, stored, {(each.id, each.kind): each for key in touched for each in spells[key]})
    return changed


def _reports_behind(spells: Iterable[Event], name: str) -> Iterator[Outcome]:
    for each in spells:
        for value, time in zip((1.0, 0.0), _period(each), strict=True):
            if time is not None:
                yield Outcome(each.origin, 0, name, "boolean", value, time, each.recorded_at, each.caller)


def _period(spell: Event) -> tuple[int, int | None]:
    return spell.time, spell.unpacked_details().until


def _write(
    store: Store,
    add_commit: AddCommit,
    stored: Mapping[tuple[str, str], Event],
    wanted: Mapping[tuple[str, str], Event],
) -> None:
    changes = {old: wanted.get(key) for key, old in stored.items() if wanted.get(key) != old}
    if changes:
        events.replace(store, add_commit, changes)
    events.add(store, add_commit, [each for key, each in wanted.items() if key not in stored])


def _events(start: CaseStart, reports: Iterable[Outcome]) -> Iterator[Event]:
    """One for each spell during which an outcome was true. Of reports for one instant, the last to arrive stands."""
    in_order = sorted(reports, key=lambda each: (each.observed_at, each.time, each.number))
    spell = None
    for report in {each.observed_at: each for each in in_order}.values():
        if report.value and spell is None:
            spell = Event(
                subject_id=start.subject_id,
                kind=outcome_kind(report.name),
                time=max(_known_at(report), start.as_of),  # it cannot have been known before the case began
                id=outcome_event_id(start.id, report.observed_at),
                account_id=start.account_id,
                amount=start.amount,
                state=CONFIRMED,
                result="",
                caller=report.caller,
                recorded_at=report.time,
                details=EventDetails(start.ids, decided_at=start.as_of).packed(),
            )
        elif spell and not report.value:
            yield spell.undone_at(_known_at(report))
            spell = None
    if spell:
        yield spell


def _known_at(report: Outcome) -> int:
    """A bare date stands for the last instant of its day. One of today was known by the time that it was reported."""
    is_a_date = report.observed_at % DAY == DAY - 1
    return min(report.observed_at, report.time) if is_a_date else report.observed_at


def outcome_event_id(case: str, observed_at: int) -> str:
    return f"{case} {observed_at}"

"""Reads logged decisions for a caller, who sees only the policies that it may use."""

from typing import NamedTuple

from decision.cases.case_record import read_case
from decision.cases.queue import DecisionQuery, list_decisions
from decision.engine.explain.sensitivity import Explanation
from decision.errors import InputError, NotFoundError, shown, suggest
from decision.journal.records import Event, Outcome, override_key
from decision.pipeline.archive import Archive
from decision.pipeline.decision import Decision
from decision.server.access import Caller


class DecisionRecord(NamedTuple):
    """A logged decision, with what has been reported about it since."""

    decision: Decision
    outcomes: list[Outcome]  # every value ever reported, in the order it arrived
    overridden_by: str


class DecisionPage(NamedTuple):
    records: list[DecisionRecord]
    next_page_token: str


class CaseExplanation(NamedTuple):
    record: DecisionRecord
    steps: list[DecisionRecord]  # the case's first decision, then its follow-ups and overrides
    events: list[Event]
    explanation: Explanation


def read_record(caller: Caller, decision_id: str, archive: Archive) -> DecisionRecord:
    if not decision_id:
        raise InputError.on("id", "id is required")
    logged = archive.get(decision_id)
    caller.require_policy(logged.policy)
    return _records(archive, [logged])[0]


def read_page(caller: Caller, search: DecisionQuery, deadline: float, archive: Archive) -> DecisionPage:
    if search.policies is None:
        search = search._replace(policies=caller.policies)
    else:
        known = {name for name, _ in archive.journal.versions() if caller.may_use(name)}
        for name in search.policies:
            if name not in known:  # or a misspelt queue would look empty
                raise NotFoundError(f"no policy {shown(name)}{suggest(name, known)}")
    page, next_page_token = list_decisions(archive, search, deadline)
    return DecisionPage(_records(archive, page), next_page_token)


def explain(caller: Caller, decision_id: str, archive: Archive) -> CaseExplanation:
    record = read_record(caller, decision_id, archive)
    rebuilt = archive.rebuild_decision(record.decision)
    case = read_case(archive, record.decision, rebuilt.source.policy)
    steps = _records(archive, case.steps)
    events = _events_as_shown(caller, case.events, record.decision.account_id, archive)
    return CaseExplanation(record, steps, events, rebuilt.explain())


def _events_as_shown(caller: Caller, events: list[Event], account_id: str, archive: Archive) -> list[Event]:
    """No event is left out, or a lawful decision could look unlawful. Those of others do not say where they came from."""
    if caller.policies is None:
        return events
    added_by = archive.journal.policies_of([event.origin for event in events])

    def is_own(event: Event) -> bool:
        return caller.may_use(added_by[event.origin]) if event.origin in added_by else event.caller == caller.name

    return [event if is_own(event) else _without_source(event, account_id) for event in events]


def _without_source(event: Event, known_account_id: str) -> Event:
    account_id = event.account_id if event.account_id == known_account_id else ""
    return event.without_ids()._replace(id="", caller="", account_id=account_id)


def _records(archive: Archive, decisions: list[Decision]) -> list[DecisionRecord]:
    ids = [each.id for each in decisions]
    outcomes = archive.journal.outcomes(ids)
    overrides = archive.by_request(list(map(override_key, ids)))
    records = []
    for logged in decisions:
        override = overrides.get(override_key(logged.id))
        records.append(DecisionRecord(logged, outcomes[logged.id], override.id if override else ""))
    return records

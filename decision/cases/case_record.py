"""The whole of a case, as it is needed to answer a complaint."""

from typing import Any, NamedTuple

import msgspec

from decision.cases.explanation import in_words, named_values
from decision.cases.reports.outcomes import current_values
from decision.journal.records import Event, Outcome
from decision.pipeline.archive import Archive
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decision import Decision
from decision.policy.history.kinds import ACCOUNT
from decision.sheets import Sheet
from decision.times import to_datetime

MOST_EVENTS = 1000
_NEVER = "1900-01-01T00:00:00Z"  # the `last` of an event that has not happened


class CaseRecord(NamedTuple):
    steps: list[Decision]  # the first decision, then its follow-ups and overrides
    events: list[Event]
    outcomes: dict[str, list[Outcome]]  # by decision


def read_case(archive: Archive, logged: Decision, policy: CompiledPolicy) -> CaseRecord:
    """The events are the case's own, and the latest others on its account of the kinds that the policy reads."""
    steps = archive.case_of(logged)
    ids = [each.id for each in steps]
    others = [
        event
        for event in archive.journal.events_of_subject(logged.subject_id)
        if event.kind in policy.needs.kinds and event.id not in ids
        if event.account_id == logged.account_id or _counts_across_accounts(event, logged, policy)
    ]
    others.sort(key=lambda event: event.time)
    events = sorted(others[-MOST_EVENTS:] + archive.journal.events_by_id(ids), key=lambda event: event.time)
    return CaseRecord(steps, events, archive.journal.outcomes(ids))


def _counts_across_accounts(event: Event, logged: Decision, policy: CompiledPolicy) -> bool:
    if not event.account_id or not logged.account_id:
        return True
    return any(event.kind in each.kinds for each in policy.definition.history if each.per != ACCOUNT)


def as_data(record: CaseRecord) -> dict[str, Any]:
    step_ids = {each.id for each in record.steps}
    events = [
        {
            **{name: getattr(event, name) for name in ("kind", "account_id", "amount", "result", "state", "caller")},
            "ids": event.unpacked_details().ids,
            "time": to_datetime(event.time),
            "recorded_at": to_datetime(event.recorded_at) if event.recorded_at else None,
            "decision_id": event.id if event.id in step_ids else "",
        }
        for event in record.events
    ]
    return {"steps": [step_as_data(each, record) for each in record.steps], "events": events}


def step_as_data(logged: Decision, record: CaseRecord) -> dict[str, Any]:
    payload = logged.payload
    overrides = [
        each.id for each in record.steps if each.payload.override and each.payload.previous_decision_id == logged.id
    ]
    return {
        "id": logged.id,
        "decided_at": to_datetime(logged.entry.time),
        "as_of": to_datetime(logged.entry.as_of),
        "caller": logged.entry.caller,
        "run": logged.entry.run,
        **{name: getattr(payload, name) for name in ("request_id", "subject_id", "account_id", "previous_decision_id")},
        **{name: getattr(logged, name) for name in ("policy", "policy_version", "stage", "option", "action")},
        **{name: getattr(logged, name) for name in ("adverse", "terms", "scores")},
        "inputs": logged.inputs,
        "amended_from": payload.amended,
        "observed": payload.observed,
        "history": logged.history,
        "reasons": [msgspec.structs.asdict(reason) for reason in payload.reasons],
        "override": payload.override and msgspec.structs.asdict(payload.override),
        "overridden_by": overrides[0] if overrides else "",
        "arm": payload.trial.arm if payload.trial else "",
        "outcomes": _outcomes(logged, record),
    }


def as_sheets(record: CaseRecord, asked_id: str) -> list[Sheet]:
    first = record.steps[0]
    last = record.steps[-1]
    notes = [f"Policy {first.policy}, version {first.policy_version}."]
    for name, value in (("Subject", first.payload.subject_id), ("Account", first.payload.account_id)):
        if value:
            notes.append(f"{name}: {value}")
    if first.payload.previous_decision_id:
        notes.append("The earlier steps of this case have been erased.")
    previous_ids = [each.payload.previous_decision_id for each in record.steps]
    if len(set(previous_ids)) < len(previous_ids):
        notes.append(
            "One step has two follow-ups or overrides, which an earlier release allowed. The later one counts."
        )
    notes.append(f"The decision that stands is '{last.option}', from step {len(record.steps)}.")
    inputs = [[name, in_words(value)] for name, value in first.inputs.items()]
    sheets = [Sheet("The case", notes, ["Input", "Value"], inputs, text_columns=2)]
    for number, step in enumerate(record.steps, 1):
        remark = " (explained below)" if step.id == asked_id else ""
        sheets.append(Sheet(f"Step {number}: {step.option}{remark}", _step_lines(step, record)))
    if record.events:
        rows = [
            [_time(each.time), each.kind, each.account_id, each.result or each.state, each.caller]
            for each in record.events
        ]
        sheets.append(Sheet("Events", [], ["Time", "Kind", "Account", "Result or state", "Sent by"], rows, 5))
    return sheets


def _step_lines(logged: Decision, record: CaseRecord) -> list[str]:
    payload = logged.payload
    made = f"Decision {logged.id} was logged at {_time(logged.entry.time)}"
    if _time(logged.entry.as_of) != _time(logged.entry.time):
        made += f", as of {_time(logged.entry.as_of)}"
    if logged.entry.caller:
        made += f", for the caller {logged.entry.caller}"
    if logged.entry.run:
        made += f", in the run {logged.entry.run}"
    lines = [f"{made}."]
    earlier = {each.id: (number, each) for number, each in enumerate(record.steps, 1)}
    number, previous = earlier.get(payload.previous_decision_id, (0, None))
    replaced = f"step {number}" if previous else "an erased decision"
    if payload.override:
        lines.append(f"{payload.override.who} overrode {replaced}, and gave this reason: {payload.override.why}")
    elif payload.previous_decision_id:
        lines.append(f"It follows up {replaced}.")
    elif payload.trial:
        lines.append(f"The subject is in the experiment's arm '{payload.trial.arm}'.")
    if payload.trial and payload.trial.by_chance:
        lines.append(f"The experiment chose this option. The policy recommended '{payload.trial.recommended}'.")
    for name, before in payload.amended.items():
        lines.append(f"{name} was amended from {in_words(before)} to {in_words(logged.inputs.get(name))}.")
    known = {
        logged.stage,
        *(each.stage for each in record.steps),
        *(previous.payload.observed if previous else ()),
    }
    details = {
        "Findings": {name: value for name, value in payload.observed.items() if name not in known},
        "History": {name: "never" if value == _NEVER else value for name, value in logged.history.items()},
        "Terms": logged.terms,
        "Outcomes": _outcomes(logged, record),
    }
    lines += [f"{title}: {named_values(values)}" for title, values in details.items() if values]
    return lines + [f"Reason {rank}: {reason.text}" for rank, reason in enumerate(payload.reasons, 1)]


def _outcomes(logged: Decision, record: CaseRecord) -> dict[str, float | bool | None]:
    values = current_values(record.outcomes.get(logged.id, []))
    return {name: each.reported for name, each in values.items() if each.value is not None}


def _time(moment: int) -> str:
    return f"{to_datetime(moment):%Y-%m-%d %H:%M:%S} UTC"

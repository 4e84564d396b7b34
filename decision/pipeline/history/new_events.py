"""The events that a decision adds to its subject's history."""

from typing import NamedTuple

from decision.engine.compile.layout import OptionLayout
from decision.journal.records import CONFIRMED, RESERVED, Event
from decision.pipeline.requests import Requests
from decision.policy.definition import Definition


class Chosen(NamedTuple):
    definition: Definition  # of the version that decided
    stage: str
    option: OptionLayout


def new_events(requests: Requests, row: int, chosen: Chosen, time: int, decision_id: str = "") -> list[Event]:
    """A contact's reservation, and the events that the policy says this decision adds."""
    definition, stage, option = chosen
    details = requests.details
    subject = details.subject_ids[row]
    if requests.dry_run or not subject:
        return []
    as_of = requests.inputs.now.item(row)
    contact_time = max(as_of, time)  # contacts count on the real clock, however old `as_of` is
    found = [(option.channel, contact_time, 0.0, RESERVED)] if option.channel else []
    for generated in definition.generated_events:
        if generated.options and (stage, option.name) not in generated.options:
            continue
        if not generated.options and details.previous_ids[row]:
            continue
        amount = 0.0
        if generated.amount is not None:
            sent = details.inputs[row][list(requests.policy.definition.spec.inputs).index(generated.amount)]
            amount = float((definition.inputs[generated.amount].default or 0) if sent is None else sent) + 0.0
        found.append((generated.kind, contact_time if generated.kind == "conversation" else as_of, amount, CONFIRMED))
    account = details.account_ids[row]
    caller = details.callers[row]
    return [
        Event(subject, kind, at, decision_id, account, amount, state, "", caller, time)
        for kind, at, amount, state in found
    ]

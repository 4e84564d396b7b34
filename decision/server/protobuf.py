"""Between the API's messages and the decide path's own types."""

from typing import Any

from google.protobuf.struct_pb2 import Struct, Value
from google.protobuf.timestamp_pb2 import Timestamp

from decision.cases.case_record import CaseRecord
from decision.cases.contacts import ContactCheck
from decision.cases.events import EventReport
from decision.cases.outcomes import OutcomeReport, current_values
from decision.client.structs import to_dict
from decision.engine.explain.reasons import Reason
from decision.engine.explain.sensitivity import Explanation
from decision.errors import InputError
from decision.journal.records import Outcome
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Request
from decision.policy.expressions.expression import NUMERIC
from decision.times import in_range
from decision.v1 import decision_pb2 as pb


def to_request(message: pb.DecideRequest, caller: str) -> Request:
    return Request(
        policy=message.policy,
        inputs=to_dict(message.inputs),
        observed=to_dict(message.observed) if message.HasField("observed") else {},
        request_id=message.request_id,
        subject_id=message.subject_id,
        account_id=message.account_id,
        as_of=time_in(message, "as_of"),
        previous_decision_id=message.previous_decision_id,
        dry_run=message.dry_run,
        caller=caller,
    )


def to_report(message: pb.Outcome, caller: str) -> OutcomeReport:
    return OutcomeReport(message.decision_id, to_dict(message.values), time_in(message, "observed_at"), caller)


def to_event(message: pb.Event, caller: str) -> EventReport:
    return EventReport(
        message.kind,
        message.subject_id,
        message.account_id,
        time_in(message, "time"),
        message.amount,
        message.event_id,
        message.decision_id,
        message.result,
        caller,
    )


def to_verdict(verdict: ContactCheck) -> pb.CheckContactResponse:
    message = pb.CheckContactResponse(allowed=not verdict.against, reasons=map(_reason, verdict.against))
    _fill_time(message.valid_until, verdict.valid_until)
    _fill_time(message.opens_at, verdict.opens_at)
    return message


def fill_decision(message: pb.Decision, logged: Decision) -> None:
    decision = logged
    payload = logged.payload
    layout, numbers, chosen = decision.layout, decision.numbers, decision.chosen
    message.id, message.policy, message.policy_version = logged.id, layout.policy, layout.version
    message.stage, message.option, message.action = layout.decision, chosen.name, chosen.action
    message.channel, message.adverse, message.fallback = (
        chosen.channel or "",
        decision.adverse,
        decision.fallback,
    )
    message.degraded = decision.degraded
    _fill_time(message.as_of, logged.entry.as_of)
    if (expected_value := decision.expected_value) is not None:
        message.expected_value = expected_value
    if chosen.terms:
        message.terms.update(decision.terms)
    _fill_scores(message, chosen.scores, logged)
    for option in layout.options:
        value, allowed = numbers[option.value], numbers[option.allowed] == 1
        alternative = message.alternatives.add(
            option=option.name,
            action=option.action,
            expected_value=value if value == value else None,
            allowed=allowed,
        )
        if not allowed:
            alternative.rules.extend(decision.rules_against(option))
            _fill_time(alternative.opens_at, payload.timing.opens_at.get(option.name))
        if option.terms:
            alternative.terms.update(decision.terms_of(option))
        if layout.scores_by_option:
            _fill_scores(
                alternative,
                {name: slot for name, slot in option.scores.items() if name in layout.scores_by_option},
                logged,
            )
    if unchecked := decision.unchecked:
        message.unchecked.extend(unchecked)
    if layout.limits:
        message.limited_by.extend(decision.limited_by)
    if payload.reasons:
        message.reasons.extend(map(_reason, payload.reasons))
    if payload.timing.valid_until is not None:
        _fill_time(message.valid_until, payload.timing.valid_until)
    if payload.trial:
        message.arm, message.propensity = payload.trial.arm, logged.propensity
    if payload.amended:
        message.amended_from.update(payload.amended)
    if payload.override:
        message.override.who, message.override.why = payload.override.who, payload.override.why
    if payload.plan:
        _fill_time(message.expires_at, logged.entry.as_of + logged.lifetime)
    for step in payload.plan:
        added = message.plan.add(
            probability=step.probability,
            stage=step.stage,
            option=step.option,
            action=step.action,
            expected_value=step.expected_value,
        )
        added.observed.update(step.observed)


def fill_record(message: pb.Decision, logged: Decision, history: list[Outcome]) -> None:
    """All that the journal holds of a decision."""
    fill_decision(message, logged)
    payload = logged.payload
    message.request_id, message.previous_decision_id = payload.request_id, payload.previous_decision_id
    message.subject_id, message.account_id = payload.subject_id, payload.account_id
    message.caller, message.run = logged.entry.caller, logged.entry.run
    _fill_time(message.decided_at, logged.entry.time)
    message.inputs.update(logged.inputs)
    message.observed.update(payload.observed)
    message.history.update(logged.history)
    message.outcomes.update(
        {name: each.reported for name, each in current_values(history).items() if each.value is not None}
    )
    for outcome in history:
        added = message.outcome_history.add(name=outcome.name, value=_value(outcome.reported))
        _fill_time(added.observed_at, outcome.observed_at)
        _fill_time(added.recorded_at, outcome.time)


def fill_explanation(message: pb.ExplainResponse, explanation: Explanation) -> None:
    message.break_evens.extend(pb.BreakEven(**vars(each)) for each in explanation.break_evens)
    message.information.extend(pb.Information(**vars(each)) for each in explanation.information)
    for change in explanation.changes:
        message.changes.add(option=change.option).inputs.update(change.inputs)


def fill_events(message: pb.ExplainResponse, record: CaseRecord) -> None:
    step_ids = {each.id for each in record.steps}
    for event in record.events:
        added = message.events.add(
            kind=event.kind,
            account_id=event.account_id,
            amount=event.amount,
            result=event.result,
            state=event.state,
            caller=event.caller,
            decision_id=event.id if event.id in step_ids else "",
        )
        _fill_time(added.time, event.time)
        _fill_time(added.recorded_at, event.recorded_at or None)


def describe(policy: CompiledPolicy) -> pb.Policy:
    definition, spec = policy.definition, policy.definition.spec
    inputs = [
        pb.Input(
            name=name,
            type=field.kind,
            required=field.required,
            min=field.minimum,
            max=field.maximum,
            values=spec.inputs[name].values,
            default=None
            if field.default is None
            else _value(field.default if field.kind in (*NUMERIC, "category") else spec.inputs[name].default),
            protected=spec.inputs[name].protected,
            description=spec.inputs[name].description,
        )
        for name, field in definition.inputs.items()
        if name in spec.inputs
    ]
    options = [
        pb.Option(name=option.name, action=option.action, channel=option.channel or "", stage=choice.name)
        for choice in definition.choices
        for option in choice.options
    ]
    return pb.Policy(
        name=policy.name,
        version=policy.version,
        description=spec.description,
        currency=spec.currency,
        inputs=inputs,
        options=options,
        outcomes=list(spec.outcomes),
    )


def _fill_scores(message: pb.Decision | pb.Alternative, slots: dict[str, int], logged: Decision) -> None:
    scores, numbers = message.scores, logged.numbers
    for name, slot in slots.items():
        if numbers[slot] == numbers[slot]:
            scores[name] = numbers[slot]


def _reason(reason: Reason) -> pb.Reason:
    return pb.Reason(code=reason.code, text=reason.text, source=reason.source, kind=reason.kind)


def _value(plain: Any) -> Value:
    struct = Struct()
    struct["value"] = plain
    return struct.fields["value"]


def _fill_time(timestamp: Timestamp, microseconds: int | None) -> None:
    if microseconds is not None:
        timestamp.seconds, timestamp.nanos = microseconds // 1_000_000, microseconds % 1_000_000 * 1000


def time_in(message: Any, field: str) -> int | None:
    if not message.HasField(field):
        return None
    timestamp = getattr(message, field)
    try:
        return in_range(timestamp.seconds * 1_000_000 + timestamp.nanos // 1000, field)
    except ValueError as error:
        raise InputError.on(field, f"{error}; it counts seconds") from None

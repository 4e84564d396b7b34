"""What each reply holds, as plain values under the field names of the .proto file.

msgspec writes these as JSON, and protobuf's constructors take them as they are. As in protobuf's JSON form, a
message, a time or an optional number is left out when it is unset, and every other field is always there.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from grpc import StatusCode

from decision.cases.contacts import ContactCheck
from decision.cases.reports.outcomes import current_values
from decision.client.status import code_of
from decision.engine.explain.reasons import Reason
from decision.engine.run.plan import PlanStep
from decision.errors import DecisionError, InputError, JournalError
from decision.journal.records import Event, Outcome
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Answer
from decision.pipeline.decision import Decision
from decision.policy.expressions.expression import NUMERIC
from decision.server.api import OutcomeReceipt
from decision.server.lookups import CaseExplanation, DecisionPage, DecisionRecord
from decision.times import to_datetime

Fields = dict[str, Any]
_EMPTY_DECISION: Fields = {
    "reasons": (),
    "plan": (),
    "arm": "",
    "request_id": "",
    "subject_id": "",
    "account_id": "",
    "previous_decision_id": "",
    "outcome_history": (),
    "overridden_by": "",
    "caller": "",
    "run": "",
}
_log = logging.getLogger("decision.service")


def as_json(describe: Callable[[Any], Fields], reply: Any) -> bytes:
    return msgspec.json.encode(describe(reply))


def decide(decision: Decision) -> Fields:
    return {"decision": decision_fields(decision)}


def decide_batch(answers: Sequence[Answer]) -> Fields:
    return {"results": list(map(decide_result, answers))}


def decide_result(answer: Answer) -> Fields:
    return {"error": error_fields(answer)} if isinstance(answer, DecisionError) else decide(answer)


def record_outcomes(receipts: Sequence[OutcomeReceipt]) -> Fields:
    return {"results": [{"decision_id": each.decision_id, **_recorded(each.recorded, 0)} for each in receipts]}


def record_events(results: Sequence[bool | DecisionError]) -> Fields:
    return {"results": [_recorded(each, False) for each in results]}


def check_contact(check: ContactCheck) -> Fields:
    return {
        "allowed": not check.against,
        "reasons": list(map(_reason, check.against)),
        **_times(valid_until=check.valid_until, opens_at=check.opens_at),
    }


def get_decision(record: DecisionRecord) -> Fields:
    return {"decision": _record(record)}


def list_decisions(page: DecisionPage) -> Fields:
    return {"decisions": list(map(_record, page.records)), "next_page_token": page.next_page_token}


def list_policies(policies: Sequence[CompiledPolicy]) -> Fields:
    return {"policies": list(map(_policy, policies))}


def explain(case: CaseExplanation) -> Fields:
    explanation = case.explanation
    step_ids = {step.decision.id for step in case.steps}
    return {
        "decision": _record(case.record),
        "break_evens": [
            {"model": each.model, "score": float(each.score), "at": float(each.at), "then": each.then}
            for each in explanation.break_evens
        ],
        "information": [{"option": each.option, "value": float(each.value)} for each in explanation.information],
        "changes": [{"option": each.option, **_structs(inputs=each.inputs)} for each in explanation.changes],
        "steps": list(map(_record, case.steps)),
        "events": [_event(event, event.id if event.id in step_ids else "") for event in case.events],
    }


def error_fields(error: BaseException) -> Fields:
    """Only an error about the request shows its text. The others may name files, and go to the server's log."""
    code = code_of(error)
    message = str(error)
    if isinstance(error, JournalError):
        message = "the journal is unavailable; try again"
    elif code == StatusCode.INTERNAL:
        _log.error("a call failed with an internal error", exc_info=error)
        message = "the server had an internal error, and its log has the cause"
    violations = error.violations if isinstance(error, InputError) else ()
    return {
        "code": code.value[0],
        "message": message,
        "field_violations": [{"field": each.field, "description": each.description} for each in violations],
    }


def decision_fields(decision: Decision) -> Fields:
    entry = decision.entry
    fields = {
        "id": entry.id,
        **choice_fields(decision, entry.payload.timing.opens_at),
        "as_of": to_datetime(entry.as_of),
        **_EMPTY_DECISION,
        **occasional_fields(decision),
    }
    if entry.payload.plan:
        fields["plan"] = list(map(plan_step_fields, entry.payload.plan))
        fields["expires_at"] = to_datetime(entry.as_of + decision.lifetime)
    return fields


def choice_fields(decision: Decision, opens_at: Mapping[str, int]) -> Fields:
    """The fields that follow from a decision's layout and its row of numbers."""
    layout = decision.layout
    numbers = decision.numbers
    chosen = decision.chosen
    alternatives = []
    for option in layout.options:
        allowed = numbers[option.allowed] == 1
        alternative: Fields = {
            "option": option.name,
            "action": option.action,
            "allowed": allowed,
            "rules": () if allowed else decision.rules_against(option),
            "scores": _scores(numbers, option.scores, layout.scores_by_option) if layout.scores_by_option else {},
        }
        value = numbers[option.value]
        if value == value:
            alternative["expected_value"] = value
        if option.terms:
            alternative["terms"] = _struct(decision.terms_of(option))
        if not allowed and option.name in opens_at:
            alternative["opens_at"] = to_datetime(opens_at[option.name])
        alternatives.append(alternative)
    fields: Fields = {
        "policy": layout.policy,
        "policy_version": layout.version,
        "stage": layout.decision,
        "option": chosen.name,
        "action": chosen.action,
        "channel": chosen.channel or "",
        "adverse": decision.adverse,
        "fallback": decision.fallback,
        "degraded": decision.degraded,
        "scores": _scores(numbers, chosen.scores, list(chosen.scores)),
        "alternatives": alternatives,
        "unchecked": decision.unchecked,
        "limited_by": decision.limited_by,
    }
    if (expected_value := decision.expected_value) is not None:
        fields["expected_value"] = expected_value
    if chosen.terms:
        fields["terms"] = _struct(decision.terms)
    return fields


def occasional_fields(decision: Decision) -> Fields:
    """The fields that only some decisions have, apart from the plan."""
    payload = decision.entry.payload
    fields: Fields = {}
    if payload.reasons:
        fields["reasons"] = list(map(_reason, payload.reasons))
    if payload.timing.valid_until is not None:
        fields["valid_until"] = to_datetime(payload.timing.valid_until)
    if payload.trial:
        fields["arm"] = payload.trial.arm
        fields["propensity"] = float(decision.propensity)
    if payload.amended:
        fields["amended_from"] = _struct(payload.amended)
    if payload.override:
        fields["override"] = {"who": payload.override.who, "why": payload.override.why}
    return fields


def _record(record: DecisionRecord) -> Fields:
    decision = record.decision
    payload = decision.payload
    in_force = {name: each.reported for name, each in current_values(record.outcomes).items() if each.value is not None}
    inputs = {name: value for name, value in decision.inputs.items() if value == value}  # NaN was decided as missing
    return {
        **decision_fields(decision),
        "decided_at": to_datetime(decision.entry.time),
        "request_id": payload.request_id,
        "subject_id": payload.subject_id,
        "account_id": payload.account_id,
        "previous_decision_id": payload.previous_decision_id,
        "outcome_history": list(map(_outcome, record.outcomes)),
        "overridden_by": record.overridden_by,
        "caller": decision.entry.caller,
        "run": decision.entry.run,
        **_structs(inputs=inputs, observed=payload.observed, history=decision.history, outcomes=in_force),
    }


def _policy(policy: CompiledPolicy) -> Fields:
    definition = policy.definition
    spec = definition.spec
    inputs = []
    for name, field in definition.inputs.items():
        if name not in spec.inputs:
            continue
        declared = spec.inputs[name]
        default = field.default if field.default is None or field.kind in (*NUMERIC, "category") else declared.default
        optional = {"min": field.minimum, "max": field.maximum, "default": default}
        inputs.append(
            {
                "name": name,
                "type": field.kind,
                "required": field.required,
                "values": list(declared.values or ()),
                "protected": declared.protected,
                "description": declared.description or "",
                **_struct({key: value for key, value in optional.items() if value is not None}),
            }
        )
    return {
        "name": policy.name,
        "version": policy.version,
        "description": spec.description or "",
        "currency": spec.currency or "",
        "inputs": inputs,
        "options": [
            {"name": option.name, "action": option.action, "channel": option.channel or "", "stage": choice.name}
            for choice in definition.choices
            for option in choice.options
        ],
        "outcomes": list(spec.outcomes),
    }


def plan_step_fields(step: PlanStep) -> Fields:
    fields: Fields = {
        "probability": step.probability,
        "stage": step.stage,
        "option": step.option,
        "action": step.action,
    }
    if step.observed:
        fields["observed"] = _struct(step.observed)
    if step.expected_value is not None:
        fields["expected_value"] = step.expected_value
    return fields


def _event(event: Event, decision_id: str) -> Fields:
    return {
        "kind": event.kind,
        "account_id": event.account_id,
        "amount": float(event.amount),
        "result": event.result,
        "state": event.state,
        "caller": event.caller,
        "decision_id": decision_id,
        **_times(time=event.time, recorded_at=event.recorded_at or None),
    }


def _outcome(outcome: Outcome) -> Fields:
    times = _times(observed_at=outcome.observed_at, recorded_at=outcome.time)
    return {"name": outcome.name, "value": outcome.reported, **times}


def _reason(reason: Reason) -> Fields:
    return {"code": reason.code, "text": reason.text, "source": reason.source, "kind": reason.kind}


def _recorded(result: int | DecisionError, nothing: int) -> Fields:
    if isinstance(result, DecisionError):
        return {"recorded": nothing, "error": error_fields(result)}
    return {"recorded": result}


def _scores(numbers: Sequence[float], slots: dict[str, int], names: list[str]) -> dict[str, float]:
    """A score that is unknown, and so is NaN, is left out."""
    return {name: score for name in names if name in slots and (score := numbers[slots[name]]) == score}


def _struct(values: Mapping[str, Any]) -> Fields:
    """A protobuf Struct has one kind of number. Its JSON form has no NaN, which means a missing value here."""
    return {
        name: float(value) if type(value) is int else value if value == value else None
        for name, value in values.items()
    }


def _structs(**groups: Mapping[str, Any]) -> Fields:
    return {name: _struct(values) for name, values in groups.items() if values}


def _times(**moments: int | None) -> Fields:
    return {name: to_datetime(moment) for name, moment in moments.items() if moment is not None}

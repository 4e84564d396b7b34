"""Reads requests in protobuf's standard JSON form, with msgspec."""

import json
import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo

from decision.cases.overrides import OverrideRequest
from decision.cases.queue import DecisionQuery
from decision.cases.reports.events import EventReport
from decision.cases.reports.outcomes import OutcomeReport
from decision.client.structs import MOST_LIST_ITEMS
from decision.errors import InputError, shown, suggest
from decision.pipeline.requests import Request
from decision.server.api import ContactQuery, check_count
from decision.times import from_datetime

# Integers become floats, as in a protobuf Struct, so that a request has one fingerprint over both transports.
_Values = dict[str, float | str | bool | list[Any] | dict[str, Any] | None]
_Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
_NESTED = frozenset([list, dict])
_MOST_DEPTH = 32
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)")


class _JsonBody(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Each subclass has the fields of one request message of the .proto file."""


class _DecideBody(_JsonBody):
    request_id: str = ""
    policy: str = ""
    subject_id: str = ""
    account_id: str = ""
    inputs: _Values = {}
    observed: _Values = {}
    as_of: str | None = None
    previous_decision_id: str = ""
    dry_run: bool = False


class _DecideBatchBody(_JsonBody):
    requests: list[_DecideBody] = []


class _OutcomeBody(_JsonBody):
    decision_id: str = ""
    values: _Values = {}
    observed_at: str | None = None
    request_id: str = ""
    policy: str = ""


class _RecordOutcomesBody(_JsonBody):
    outcomes: list[_OutcomeBody] = []


class _EventBody(_JsonBody):
    kind: str = ""
    subject_id: str = ""
    account_id: str = ""
    time: str | None = None
    amount: float = 0.0
    event_id: str = ""
    decision_id: str = ""
    result: str = ""
    ids: _Values = {}
    values: _Values = {}


class _RecordEventsBody(_JsonBody):
    events: list[_EventBody] = []


class _RecordOverrideBody(_JsonBody):
    decision_id: str = ""
    option: str = ""
    who: str = ""
    why: str = ""
    customer_reason: str = ""
    as_of: str | None = None


class _CheckContactBody(_JsonBody):
    decision_id: str = ""
    as_of: str | None = None


class _GetDecisionBody(_JsonBody):
    id: str = ""


class _ExplainBody(_JsonBody):
    id: str = ""


class _ListDecisionsBody(_JsonBody):
    subject_id: str = ""
    policy: str = ""
    action: str = ""
    since: str | None = None
    until: str | None = None
    open_only: bool = False
    page_size: _Int32 = 0
    page_token: str = ""


class _ListPoliciesBody(_JsonBody):
    pass


_Body = TypeVar("_Body", bound=_JsonBody)


def read_decide(text: bytes) -> Request:
    return _request(_read(_DecideBody, text))


def read_decide_batch(text: bytes) -> list[Request]:
    return list(map(_request, _read(_DecideBatchBody, text).requests))


def read_record_outcomes(text: bytes) -> list[OutcomeReport]:
    outcomes = _read(_RecordOutcomesBody, text).outcomes
    return [
        OutcomeReport(
            decision_id=each.decision_id,
            values=_flat(each.values),
            observed_at=_time(each.observed_at, "observed_at"),
            request_id=each.request_id,
            policy=each.policy,
        )
        for each in outcomes
    ]


def read_record_events(text: bytes) -> list[EventReport]:
    events = _read(_RecordEventsBody, text).events
    return [
        EventReport(
            kind=each.kind,
            subject_id=each.subject_id,
            account_id=each.account_id,
            time=_time(each.time, "time"),
            amount=each.amount,
            event_id=each.event_id,
            decision_id=each.decision_id,
            result=each.result,
            ids=_flat(each.ids),
            values=_flat(each.values),
        )
        for each in events
    ]


def read_record_override(text: bytes) -> OverrideRequest:
    sent = _read(_RecordOverrideBody, text)
    as_of = _time(sent.as_of, "as_of")
    return OverrideRequest(sent.decision_id, sent.option, sent.who, sent.why, sent.customer_reason, as_of)


def read_check_contact(text: bytes) -> ContactQuery:
    sent = _read(_CheckContactBody, text)
    return ContactQuery(sent.decision_id, _time(sent.as_of, "as_of"))


def read_get_decision(text: bytes) -> str:
    return _read(_GetDecisionBody, text).id


def read_explain(text: bytes) -> str:
    return _read(_ExplainBody, text).id


def read_list_decisions(text: bytes) -> DecisionQuery:
    sent = _read(_ListDecisionsBody, text)
    return DecisionQuery(
        subject_id=sent.subject_id,
        policies=[sent.policy] if sent.policy else None,
        action=sent.action,
        since=_time(sent.since, "since"),
        until=_time(sent.until, "until"),
        open_only=sent.open_only,
        page_size=sent.page_size,
        page_token=sent.page_token,
    )


def read_list_policies(text: bytes) -> None:
    _read(_ListPoliciesBody, text)


def _request(sent: _DecideBody) -> Request:
    return Request(
        policy=sent.policy,
        inputs=_flat(sent.inputs),
        observed=sent.observed and _flat(sent.observed),
        request_id=sent.request_id,
        subject_id=sent.subject_id,
        account_id=sent.account_id,
        as_of=_time(sent.as_of, "as_of"),
        previous_decision_id=sent.previous_decision_id,
        dry_run=sent.dry_run,
    )


def _read(kind: type[_Body], text: bytes) -> _Body:
    try:
        fields = _parse(text or b"{}")
        if not isinstance(fields, dict):
            raise ValueError("it must be one object")
        for name, value in fields.items():
            if type(value) is list:
                check_count(name[:100], len(value))
        try:
            return msgspec.convert(fields, kind)
        except msgspec.ValidationError:
            return msgspec.convert(_in_usual_spelling(fields, kind), kind)
    except RecursionError:
        raise _too_deep() from None
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
        message = kind.__name__.strip("_").replace("Body", "Request")
        cause = " ".join(str(error).split())[:600].replace("Number out of range", "a number is too large")
        raise InputError.on("", f"the body is not a {message} in JSON: {cause}") from None


def _parse(text: bytes) -> Any:
    """msgspec keeps only the last of two equal keys, so the standard library reads any text that may have such."""
    try:
        fields = msgspec.json.decode(text)
        # Each key has a colon, so a key that was dropped shows as a missing colon, unless an escaped colon hides it.
        if msgspec.json.encode(fields).count(b":") == text.count(b":") and b"\\u003" not in text:
            return fields
    except (ValueError, msgspec.DecodeError):
        pass  # the standard library also reads NaN and a byte order mark, and otherwise says what is wrong
    fields = json.loads(text, object_pairs_hook=_without_repeats)
    msgspec.json.encode(fields)  # this refuses half of a surrogate pair, which could not be stored
    return fields


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"{shown(name)} appears twice")
    return fields


def _in_usual_spelling(fields: Any, kind: type[_JsonBody]) -> Any:
    """Protobuf's JSON form also allows camelCase names, null for an unset field, and numbers in quotes."""
    if not isinstance(fields, dict):
        return fields
    known = _fields_by_spelling(kind)
    usual = []
    for name, value in fields.items():
        if name not in known:
            hint = "; an account's values go under `inputs`" if kind is _DecideBody else ""
            raise ValueError(f"it has no field {shown(name)}{suggest(name, kind.__struct_fields__)}{hint}")
        field = known[name]
        if get_origin(field.type) is list and isinstance(value, list):
            value = [_in_usual_spelling(item, get_args(field.type)[0]) for item in value]
        elif field.type in (float, _Int32) and isinstance(value, str | float):
            with suppress(ValueError):  # msgspec then names the field
                number = float(value)
                value = int(number) if number.is_integer() else number
        if value is not None:
            usual.append((field.name, value))
    return _without_repeats(usual)


@cache
def _fields_by_spelling(kind: type[_JsonBody]) -> dict[str, FieldInfo]:
    by_name = {field.name: field for field in msgspec.structs.fields(kind)}
    in_camel_case = {re.sub("_(.)", lambda found: found[1].upper(), name): field for name, field in by_name.items()}
    return by_name | in_camel_case


def _flat(values: dict[str, Any]) -> dict[str, Any]:
    if _NESTED.isdisjoint(map(type, values.values())):
        return values
    return {name: _as_in_a_struct(value, 1) for name, value in values.items()}


def _as_in_a_struct(value: Any, depth: int) -> Any:
    """A nested value as gRPC's side reads it, so that both refuse it in the same words."""
    if depth > _MOST_DEPTH:
        raise _too_deep()
    if isinstance(value, list):
        return [_as_in_a_struct(item, depth + 1) for item in value[:MOST_LIST_ITEMS]]
    if isinstance(value, dict):
        for item in value.values():
            _as_in_a_struct(item, depth + 1)
        return {}
    return float(str(value)) if type(value) is int else value  # by way of text, a huge integer is infinite


def _too_deep() -> InputError:
    return InputError.on("", "the message is nested too deeply")


def _time(text: str | None, field: str) -> int | None:
    if text is None:
        return None
    if _RFC_3339.fullmatch(text):
        with suppress(ValueError):
            return from_datetime(datetime.fromisoformat(text))
    raise InputError.on(
        field, f"{field} must be a time with its offset, such as 2026-01-31T09:30:00Z, not {shown(text)}"
    )

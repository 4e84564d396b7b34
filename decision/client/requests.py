"""Builds request messages from plain Python values."""

import uuid
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from google.protobuf.struct_pb2 import Struct

from decision.errors import InputError, shown, suggest
from decision.v1 import decision_pb2 as pb


def event_message(
    time: datetime | None = None,
    ids: Mapping[str, Any] | None = None,
    values: Mapping[str, Any] | None = None,
    **fields: Any,
) -> pb.Event:
    event = pb.Event(time=aware(time, "time"), **{"event_id": uuid.uuid4().hex, **with_text_ids(fields)})
    _fill(event.ids, ids or {}, "ids")
    _fill(event.values, values or {}, "values")
    return event


def decide_message(
    policy: str = "",
    inputs: Mapping[str, Any] | None = None,
    observed: Mapping[str, Any] | None = None,
    request_id: str = "",
    as_of: datetime | None = None,
    **fields: Any,
) -> pb.DecideRequest:
    if isinstance(request_id, Integral):  # a queue's message ids often are
        request_id = str(request_id)
    given = {"policy": policy, "request_id": request_id or uuid.uuid4().hex, "as_of": aware(as_of, "as_of")}
    given |= with_text_ids(fields)
    try:
        request = pb.DecideRequest(**given)
    except (TypeError, ValueError):
        raise _bad_field(given) from None
    _fill(request.inputs, inputs or {}, "inputs")
    _fill(request.observed, observed or {}, "observed")
    return request


def _bad_field(given: Mapping[str, Any]) -> InputError:
    """The library's own error does not say which field it is about."""
    known = pb.DecideRequest.DESCRIPTOR.fields_by_name
    for name, value in given.items():
        if name not in known:
            return InputError.on(name, f"a request has no field {shown(name)}{suggest(name, known)}")
        try:
            pb.DecideRequest(**{name: value})
        except (TypeError, ValueError):
            return InputError.on(name, f"{name} cannot be {shown(value)}")
    return InputError.on("", "the request is malformed")


def with_text_ids(fields: Mapping[str, Any]) -> dict[str, Any]:
    """An id may be a number, as a data frame gives it. The server reads 9001.0 as 9001, and NaN is no id."""
    numbers = {name: fields.get(name) for name in ("subject_id", "account_id")}
    texts = {
        name: "" if each != each else str(each) for name, each in numbers.items() if isinstance(each, Real | Decimal)
    }
    return {**fields, **texts}


def outcome_message(
    decision_id: str = "",
    values: Mapping[str, Any] | None = None,
    observed_at: datetime | None = None,
    request_id: str = "",
    policy: str = "",
) -> pb.Outcome:
    outcome = pb.Outcome(
        decision_id=decision_id,
        observed_at=aware(observed_at, "observed_at"),
        request_id=str(request_id),
        policy=policy,
    )
    _fill(outcome.values, values or {}, "values")
    return outcome


def aware(moment: datetime | None, field: str) -> Any:
    if moment is not None and not isinstance(moment, datetime):
        raise InputError.on(field, f"{field} must be a datetime, not {shown(moment)}")
    if moment is not None and moment.tzinfo is None:
        raise InputError.on(field, f"{field} needs a time zone")
    return moment


def _fill(struct: Struct, values: Mapping[str, Any], group: str) -> None:
    if not hasattr(values, "items"):
        raise InputError.on(group, f"{group} must be a dict of names and values, not {shown(values)}")
    try:
        _fill_fields(struct, values, group)
    except (TypeError, ValueError, OverflowError) as error:  # a name that is no text, or a number beyond any float
        raise InputError.on(group, f"{group} cannot be sent: {error}") from None


def _fill_fields(struct: Struct, values: Mapping[str, Any], group: str) -> None:
    fields = struct.fields
    for name, sent in values.items():
        if type(sent) in (float, int):  # most are, and this is three times as fast
            fields[name].number_value = sent
            continue
        value = sent.item() if hasattr(sent, "item") else sent  # NumPy's scalars
        if value is None or isinstance(value, str | bool):
            struct[name] = value
        elif isinstance(value, date):
            struct[name] = value.isoformat()
        elif isinstance(value, list | tuple):
            struct[name] = list(map(str, value))
        elif isinstance(value, Real | Decimal):
            struct[name] = float(value)
        else:
            raise InputError.on(
                f"{group}.{name}",
                f"{name} must be a number, text, true or false, a time or a list of zones, not {shown(value)}",
            )

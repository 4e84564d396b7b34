"""Builds request messages from plain Python values."""

import uuid
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeVar

from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct

from decision.errors import InputError, shown, suggest
from decision.v1 import decision_pb2 as pb

MOST_ITEM_BYTES = 4 * 2**20  # for a message that is not a batch, and for each item of a batch
_Message = TypeVar("_Message", bound=Message)


def item_or_error(build: Callable[..., _Message], arguments: Mapping[str, Any]) -> _Message | InputError:
    """One item of a batch or a stream. An item that cannot be sent must not fail the others."""
    if not isinstance(arguments, Mapping) or not all(isinstance(key, str) for key in arguments):
        return InputError.on("", f"each item must be a dict of arguments by name, not {shown(arguments)}")
    try:
        message = build(**arguments)
    except InputError as error:
        return error
    if (size := message.ByteSize()) > MOST_ITEM_BYTES:
        return InputError.on("", f"this item has {size:,} bytes, and one item may have {MOST_ITEM_BYTES:,} at most")
    return message


def event_message(
    time: datetime | None = None,
    ids: Mapping[str, Any] | None = None,
    values: Mapping[str, Any] | None = None,
    **fields: Any,
) -> pb.Event:
    given = {"time": aware(time, "time"), "event_id": uuid.uuid4().hex, **with_text_ids(fields)}
    event = _message(pb.Event, "an event", given)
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
    request = _message(pb.DecideRequest, "a request", given)
    _fill(request.inputs, inputs or {}, "inputs")
    _fill(request.observed, observed or {}, "observed")
    return request


def _message(kind: type[_Message], called: str, given: Mapping[str, Any]) -> _Message:
    try:
        return kind(**given)
    except (TypeError, ValueError):
        raise _bad_field(kind, called, given) from None


def _bad_field(kind: type[Message], called: str, given: Mapping[str, Any]) -> InputError:
    """The library's own error does not say which field it is about."""
    known = kind.DESCRIPTOR.fields_by_name
    for name, value in given.items():
        if name not in known:
            return InputError.on(name, f"{called} has no field {shown(name)}{suggest(name, known)}")
        try:
            kind(**{name: value})
        except (TypeError, ValueError):
            return InputError.on(name, f"{name} cannot be {shown(value)}")
    return InputError.on("", f"{called} is malformed")


def with_text_ids(fields: Mapping[str, Any]) -> dict[str, Any]:
    """An id may be a number, as a data frame gives it. The server reads 9001.0 as 9001, and NaN is no id."""
    numbers = {name: fields.get(name) for name in ("subject_id", "account_id")}
    texts = {
        name: "" if each != each else str(each) for name, each in numbers.items() if isinstance(each, Real | Decimal)
    }
    return {**fields, **texts}


def outcome_message(
    values: Mapping[str, Any] | None = None,
    observed_at: datetime | None = None,
    request_id: str = "",
    **fields: Any,
) -> pb.Outcome:
    given = {"observed_at": aware(observed_at, "observed_at"), "request_id": str(request_id), **fields}
    outcome = _message(pb.Outcome, "an outcome", given)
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

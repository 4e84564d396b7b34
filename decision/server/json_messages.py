"""Messages in protobuf's standard JSON form, under the field names of the .proto file."""

import json
from collections import Counter
from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message

from decision.errors import InputError, shown, suggest
from decision.server.handlers import check_count
from decision.v1 import decision_pb2 as pb


def read_request(operation: str, text: bytes) -> bytes:
    message = getattr(pb, f"{operation}Request")()
    known = message.DESCRIPTOR
    try:
        fields = json.loads(text or b"{}", object_pairs_hook=_without_repeats)
        if not isinstance(fields, dict):
            raise ValueError("it must be one object")
        for name, value in fields.items():  # before the slow part
            check_count(name[:100], len(value) if isinstance(value, list | dict) else 0)
            if name not in known.fields_by_name and name not in known.fields_by_camelcase_name:
                hint = "; an account's values go under `inputs`" * (operation == "Decide")
                raise ValueError(f"it has no field {shown(name)}{suggest(name, known.fields_by_name)}{hint}")
        json_format.ParseDict(fields, message)
    except RecursionError:
        raise InputError.on("", "the message is nested more than 100 deep") from None
    except (ValueError, TypeError, OverflowError, json_format.ParseError) as error:
        raise InputError.on(
            "", f"the body is not a {operation}Request in JSON: {' '.join(str(error).split())[:600]}"
        ) from None
    return bytes(message.SerializeToString())


def write_response(operation: str, response: bytes) -> bytes:
    return to_json(getattr(pb, f"{operation}Response").FromString(response))


def to_json(message: Message) -> bytes:
    fields = json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return msgspec.json.encode(fields)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    "".join(fields).encode()  # half of a surrogate pair in a name would crash protobuf
    if len(fields) < len(pairs):
        raise ValueError(f"{shown(Counter(name for name, _ in pairs).most_common(1)[0][0])} appears twice")
    return fields

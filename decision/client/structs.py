"""Protobuf's Struct as a flat dict."""

from typing import Any

from google.protobuf.struct_pb2 import Struct, Value

from decision.errors import InputError

_MOST_FIELDS = 10_000


def to_dict(struct: Struct) -> dict[str, Any]:
    fields = struct.fields
    if len(fields) > _MOST_FIELDS:
        raise InputError.on("", f"a Struct may hold {_MOST_FIELDS:,} values at most, not {len(fields):,}")
    # Most values are words or numbers other than zero, and asking a Value for its kind is slow.
    return {name: (value := fields[name]).number_value or value.string_value or to_plain(value) for name in fields}


def to_plain(value: Value) -> Any:
    kind = value.WhichOneof("kind")
    if kind in ("number_value", "string_value", "bool_value"):
        return getattr(value, kind)
    if kind == "list_value":  # of time zones. A long list is refused, whatever its end holds
        return [to_plain(item) for item in value.list_value.values[:100]]
    return {} if kind == "struct_value" else None  # likewise, whatever is inside

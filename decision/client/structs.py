"""Protobuf's Struct as a flat dict."""

from typing import Any

from google.protobuf.struct_pb2 import Struct, Value

MOST_LIST_ITEMS = 100


def to_dict(struct: Struct) -> dict[str, Any]:
    fields = struct.fields
    # Most values are words or numbers other than zero, and asking a Value for its kind is slow.
    return {name: (value := fields[name]).number_value or value.string_value or to_plain(value) for name in fields}


def to_plain(value: Value) -> Any:
    kind = value.WhichOneof("kind")
    if kind in ("number_value", "string_value", "bool_value"):
        return getattr(value, kind)
    if kind == "list_value":  # of time zones. A long list is refused anyway, so its end is not read
        return [to_plain(item) for item in value.list_value.values[:MOST_LIST_ITEMS]]
    return {} if kind == "struct_value" else None  # so is a nested Struct, whatever is inside

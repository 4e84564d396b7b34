"""A message from a server, read as plain Python values."""

from datetime import UTC
from typing import Any

from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct, Value
from google.protobuf.timestamp_pb2 import Timestamp

from decision.client.structs import to_dict, to_plain


class Reply:
    """Each field is an attribute: Structs and maps as dicts, times as datetimes, an unset number as None."""

    def __init__(self, message: Message) -> None:
        self.message = message

    def __getattr__(self, name: str) -> Any:
        field = None if name == "message" else self.message.DESCRIPTOR.fields_by_name.get(name)
        if field is None:
            raise AttributeError(name)
        value = getattr(self.message, name)
        if field.is_repeated:
            return dict(value) if hasattr(value, "keys") else [_plain(item) for item in value]
        unset = field.has_presence and not isinstance(value, Struct) and not self.message.HasField(name)
        return None if unset else _plain(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reply) and self.message == other.message

    def __repr__(self) -> str:
        fields = ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field, _ in self.message.ListFields())
        return f"{self.message.DESCRIPTOR.name}({fields})"


def _plain(value: Any) -> Any:
    match value:
        case Struct():
            return to_dict(value)
        case Value():
            return to_plain(value)
        case Timestamp():
            return value.ToDatetime(UTC)
        case Message():
            return Reply(value)
    return value

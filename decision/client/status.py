"""The one place that maps errors to status codes, and back."""

from typing import Any

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from decision.errors import (
    AccessError,
    ConflictError,
    DeadlineError,
    DecisionError,
    ForbiddenError,
    InputError,
    JournalError,
    NotFoundError,
    OverloadError,
    ServiceError,
    TooLargeError,
    UnknownCallerError,
    Violation,
)
from decision.v1 import decision_pb2 as pb

_CODES: dict[type[Any], grpc.StatusCode] = {
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    NotFoundError: grpc.StatusCode.NOT_FOUND,
    ConflictError: grpc.StatusCode.ALREADY_EXISTS,
    ForbiddenError: grpc.StatusCode.FAILED_PRECONDITION,
    AccessError: grpc.StatusCode.PERMISSION_DENIED,
    UnknownCallerError: grpc.StatusCode.UNAUTHENTICATED,
    ServiceError: grpc.StatusCode.UNAVAILABLE,
    OverloadError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    TooLargeError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    DeadlineError: grpc.StatusCode.DEADLINE_EXCEEDED,
}
_BY_NUMBER = {code.value[0]: code for code in grpc.StatusCode}


def code_of(error: BaseException) -> grpc.StatusCode:
    if isinstance(error, JournalError):
        return grpc.StatusCode.UNAVAILABLE
    return _CODES.get(type(error), grpc.StatusCode.INTERNAL)


def is_temporary(error: grpc.RpcError) -> bool:
    """Whether the same call may succeed if it is tried again."""
    if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return "larger than" not in (error.details() or "")
    return error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)  # a flooded server cancels


def from_message(message: pb.Error) -> DecisionError:
    code = _BY_NUMBER[message.code]
    if code == grpc.StatusCode.INVALID_ARGUMENT:
        violations = [Violation(each.field, each.description) for each in message.field_violations]
        return InputError(*violations or [Violation("", message.message)])
    kinds = {each: kind for kind, each in _CODES.items() if not issubclass(kind, ServiceError)}
    return kinds[code](message.message) if code in kinds else ServiceError(f"{code.name}: {message.message}")


def from_call(call: grpc.RpcError) -> DecisionError:
    message = pb.Error(code=call.code().value[0], message=call.details() or "")
    status = rpc_status.from_call(call)  # type: ignore[arg-type]
    for detail in status.details if status else ():
        bad_request = error_details_pb2.BadRequest()
        if detail.Unpack(bad_request):
            for each in bad_request.field_violations:
                message.field_violations.add(field=each.field, description=each.description)
    return from_message(message)

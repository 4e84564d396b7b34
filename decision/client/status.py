"""The one place that maps errors to status codes, and back."""

import logging
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2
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

_log = logging.getLogger("decision.service")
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
_MOST_DETAIL_BYTES = 3000  # a status travels in headers, and clients refuse more than 8 KB of those


def to_message(error: BaseException) -> pb.Error:
    """Only errors about the request show their text. The others may name files, and go to the log."""
    if type(error) in _CODES:
        violations = error.violations if isinstance(error, InputError) else ()
        return pb.Error(
            code=_CODES[type(error)].value[0],
            message=str(error),
            field_violations=[pb.FieldViolation(field=each.field, description=each.description) for each in violations],
        )
    if isinstance(error, JournalError):
        return pb.Error(code=grpc.StatusCode.UNAVAILABLE.value[0], message="the journal is unavailable; try again")
    _log.error("internal error", exc_info=error)
    return pb.Error(code=grpc.StatusCode.INTERNAL.value[0], message="internal error; the server's log has the cause")


def to_status(message: pb.Error) -> grpc.Status:
    text = message.message.encode()[:700].decode(errors="ignore")
    status, bad_request = status_pb2.Status(code=message.code, message=text), error_details_pb2.BadRequest()
    for each in message.field_violations:
        if bad_request.ByteSize() + each.ByteSize() < _MOST_DETAIL_BYTES:
            bad_request.field_violations.add(field=each.field, description=each.description)
    if bad_request.field_violations:
        status.details.add().Pack(bad_request)
    return rpc_status.to_status(status)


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

"""The API over gRPC, with the standard health and reflection services."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from decision.client import status
from decision.errors import ServiceError
from decision.server.access import OPERATIONS
from decision.server.admission import MOST_MESSAGE_BYTES, Admission, FailedError
from decision.server.lifecycle.readiness import SERVICE
from decision.server.settings import Address, Settings
from decision.server.tls import Tls

_LEAST_BACKLOG = 4000


def api_server(
    settings: Settings, admission: Admission, checks: health.aio.HealthServicer, tls: Tls | None
) -> grpc.aio.Server:
    backlog = max(_LEAST_BACKLOG, 2 * settings.max_queue)
    options = {
        "grpc.max_receive_message_length": MOST_MESSAGE_BYTES,
        # Refusing a call in Python costs a third of deciding it, so a flood backs up in gRPC's core, which cancels more.
        "grpc.server.max_pending_requests": backlog,
        "grpc.server.max_pending_requests_hard_limit": backlog + 1,
        "grpc.enable_channelz": 0,
    }
    if settings.max_connection_age:  # a client that has to connect again finds new replicas
        options["grpc.max_connection_age_ms"] = min(round(1000 * settings.max_connection_age), 2**31 - 1)
    server = _server(settings, settings.listen, checks, tls, options)
    is_mutual = bool(tls and tls.is_mutual)
    handlers: dict[str, Any] = {
        name: grpc.unary_unary_rpc_method_handler(_handler(admission, name, is_mutual)) for name in OPERATIONS
    }
    server.add_registered_method_handlers(SERVICE, handlers)
    reflection.enable_server_reflection([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return server


def probe_server(settings: Settings, address: Address, checks: health.aio.HealthServicer) -> grpc.aio.Server:
    """Health alone, without TLS: a kubelet has no client certificate."""
    return _server(settings, address, checks, None, {"grpc.max_receive_message_length": 1024})


def _server(
    settings: Settings, address: Address, checks: health.aio.HealthServicer, tls: Tls | None, options: dict[str, int]
) -> grpc.aio.Server:
    # By default, any second server would quietly take a share of the calls.
    server = grpc.aio.server(options=[*options.items(), ("grpc.so_reuseport", int(settings.workers > 1))])
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    try:
        server.add_secure_port(str(address), tls.credentials()) if tls else server.add_insecure_port(str(address))
    except RuntimeError as error:
        raise ServiceError(f"cannot listen on {address}: {error}") from None
    return server


def _handler(admission: Admission, operation: str, is_mutual: bool) -> Callable[[bytes, Any], Awaitable[Any]]:
    async def handle(body: bytes, context: Any) -> Any:
        headers = dict(context.invocation_metadata()) if admission.reads_headers else {}
        names = [name.decode(errors="replace") for name in context.peer_identities() or ()] if is_mutual else ()
        try:
            return await admission.call(operation, body, headers, names, context.time_remaining())
        except FailedError as failed:
            failure = status.to_status(failed.message)
        return await context.abort_with_status(failure)

    return handle

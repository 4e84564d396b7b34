"""The gRPC server, with health and reflection."""

import asyncio
import gc
import re
import signal
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from typing import Any

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from decision.errors import JournalError, ServiceError
from decision.journal.journal import PULSE_SECONDS, Journal
from decision.runtime.decider import Decider
from decision.runtime.policy import Policy
from decision.service import status
from decision.service.api import Api
from decision.service.worker import Worker
from decision.v1 import decision_pb2 as pb

MOST_MESSAGE_BYTES = 32 * 2**20
_DRAIN_SECONDS = 10
_SERVICE = pb.DESCRIPTOR.services_by_name["DecisionService"]
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # by default, a second server would quietly take a share of the calls
    ("grpc.max_receive_message_length", MOST_MESSAGE_BYTES),
]


def serve(policies: Sequence[Policy], listen: str, store: str, on_ready: Callable[[str], None]) -> None:
    """Serves until SIGINT or SIGTERM, then finishes the calls under way. Port 0 takes a free port."""
    uvloop.run(_serve(policies, listen, store, on_ready))


async def _serve(policies: Sequence[Policy], listen: str, store: str, on_ready: Callable[[str], None]) -> None:
    server = grpc.aio.server(options=_OPTIONS)
    address = _bind(server, listen)
    with closing(Journal(store)) as journal:
        for policy in policies:
            policy.warm_up()
        worker = Worker(Decider(policies, journal))
        _add_api(server, Api(worker))
        checks = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        await checks.set(_SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        reflection.enable_server_reflection([_SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        gc.freeze()  # or each full collection would walk all of Numba and the policies again
        gc.set_threshold(20_000)  # a block's objects die with it, so collecting in mid-block only wastes time
        await worker.call(journal.beat)
        pulse = asyncio.create_task(_keep_beating(worker))
        await server.start()
        on_ready(address)
        await stop.wait()
        pulse.cancel()
        await checks.enter_graceful_shutdown()
        await server.stop(_DRAIN_SECONDS)
        await worker.close()


async def _keep_beating(worker: Worker) -> None:
    while True:
        await asyncio.sleep(PULSE_SECONDS)
        with suppress(JournalError):
            await worker.call(worker.decider.archive.journal.beat)


def _bind(server: grpc.aio.Server, listen: str) -> str:
    parts = re.fullmatch(r"(.+):(\d{1,5})", listen)
    if not parts or int(parts[2]) > 65_535:
        raise ServiceError(f"cannot listen on '{listen}': write HOST:PORT, such as 127.0.0.1:50051")
    host, port = parts[1], int(parts[2])
    try:
        # gRPC is content with any one of a name's addresses, and does not say why the others failed.
        for family, _, _, _, address in socket.getaddrinfo(
            host.strip("[]"),
            port,
            type=socket.SOCK_STREAM,
            flags=socket.AI_ADDRCONFIG if host[0].isalpha() else 0,
        ):
            socket.create_server(address, family=family).close()
        return f"{host}:{server.add_insecure_port(listen)}"
    except (OSError, RuntimeError) as error:
        raise ServiceError(f"cannot listen on {listen}: {getattr(error, 'strerror', error)}") from None


def _add_api(server: grpc.aio.Server, api: Api) -> None:
    handlers = {
        method.name: grpc.unary_unary_rpc_method_handler(
            _with_status(getattr(api, re.sub("(?<=.)(?=[A-Z])", "_", method.name).lower())),
            getattr(pb, method.input_type.name).FromString,
            getattr(pb, method.output_type.name).SerializeToString,
        )
        for method in _SERVICE.methods
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE.full_name, handlers)])


def _with_status(method: Callable[[Any], Awaitable[Any]]) -> Callable[[Any, Any], Awaitable[Any]]:
    async def handle(request: Any, context: Any) -> Any:
        try:
            return await method(request)
        except Exception as error:
            failure = status.to_status(error)
        return await context.abort_with_status(failure)

    return handle

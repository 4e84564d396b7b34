"""One serving process, from loading its policies to draining its calls."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import uvloop

from decision.authoring.policy_files import find_policies
from decision.server.access import Callers
from decision.server.admission import Admission
from decision.server.api import Api
from decision.server.grpc import GrpcServer, probe_server
from decision.server.lifecycle.catalog import Catalog, CatalogLoader
from decision.server.lifecycle.credentials import load_and_watch
from decision.server.lifecycle.handover import Handover
from decision.server.lifecycle.readiness import Readiness
from decision.server.lifecycle.reloading import FallBack, WatchedFiles
from decision.server.limits.grpc_connections import watch_connections
from decision.server.settings import STOP_SECONDS, ServerSettings
from decision.server.tls import Certificates, Tls, load_certificates
from decision.server.work.dispatcher import Dispatcher

if TYPE_CHECKING:
    from decision.server.http import HttpServer
    from decision.server.telemetry.telemetry import Telemetry

# A call changes threads a dozen times, and each time it waits this long for a thread that is busy with slow work.
_SWITCH_SECONDS = 0.0002
# A block's objects die with it, so collecting in mid-block only wastes time. A large batch's objects live longer. They are
# moved to the oldest generation a few at a time, because each collection stops all threads, and that one is rarely collected.
_COLLECTION_THRESHOLDS = (20_000, 0, 200)
_log = logging.getLogger("decision.service")


def serve(settings: ServerSettings, on_ready: Callable[[list[str]], None], handover: Handover) -> None:
    """Serves until SIGINT or SIGTERM, then finishes the calls under way. `on_ready` is told the policies' names."""
    uvloop.run(_serve(settings, on_ready, handover))


async def _serve(settings: ServerSettings, on_ready: Callable[[list[str]], None], handover: Handover) -> None:
    who = f"{socket.gethostname()}/{os.getpid()}"
    watched: list[WatchedFiles[Any]] = []
    tls = _watched_tls(settings, handover, watched)

    def admit(changed: Callers) -> None:
        admission.callers = changed

    callers = None
    if path := settings.callers:
        callers, file = load_and_watch("callers", [path], lambda texts: Callers(texts[0], str(path)), admit, handover)
        watched.append(file)

    async def activate(catalog: Catalog) -> None:
        for policy in await dispatcher.activate(catalog.active, who):
            _log.info("a policy version was activated", extra={"policy": policy.name, "version": policy.version})

    policies = _watched_policies(settings, activate)
    catalog = policies.load_first()  # before the store is opened, so that a broken policy leaves no journal behind
    async with AsyncExitStack() as stack:
        dispatcher = Dispatcher(settings.store, settings.history_events)
        stack.push_async_callback(dispatcher.close)
        await activate(catalog)
        del catalog  # or these versions would stay in memory after they had been replaced
        readiness = Readiness(dispatcher, who)
        telemetry = _telemetry(settings)
        admission = Admission(settings.max_queue, callers, telemetry)
        api = Api(dispatcher)
        watched.append(policies)
        if telemetry:
            telemetry.observe(dispatcher.state, lambda: admission.calls, readiness, watched)
            stack.callback(telemetry.close)
        servers: list[GrpcServer | HttpServer] = [GrpcServer(settings, api, admission, readiness.checks, tls)]
        if settings.http:
            from decision.server import http  # a server without --http need not load uvicorn

            servers.append(http.HttpServer(settings, settings.http, api, admission, readiness, tls))
        await readiness.begin()
        if settings.probes:
            probes = probe_server(settings, settings.probes, readiness.checks)
            await probes.start()
            stack.push_async_callback(probes.stop, 0)
        stop = _handle_signals(watched)
        gc.freeze()  # or each full collection would walk all of Numba and the policies again
        gc.set_threshold(*_COLLECTION_THRESHOLDS)
        sys.setswitchinterval(_SWITCH_SECONDS)
        await asyncio.gather(*(server.start() for server in servers))
        watchers = [asyncio.create_task(each.watch(settings.reload_every)) for each in watched]
        watchers.append(asyncio.create_task(readiness.watch()))
        if sys.platform == "linux":
            watchers.append(asyncio.create_task(watch_connections(settings.listen.port, settings.max_connections)))
        on_ready(list(dispatcher.state.active.by_name))
        await stop.wait()
        _log.info("the server is finishing the calls under way, and will then stop")
        asyncio.get_running_loop().call_later(STOP_SECONDS, _exit_at_once)
        for watcher in watchers:
            watcher.cancel()
        await readiness.set(False)
        await asyncio.gather(*(server.stop() for server in servers))


def _exit_at_once() -> None:
    """A thread that waits for a frozen database cannot be stopped. Every decision that was answered is committed."""
    _log.error("the server is exiting without waiting any longer for work that has hung")
    os._exit(1)


def _handle_signals(watched: list[WatchedFiles[Any]]) -> asyncio.Event:
    """SIGHUP asks for a reload. SIGINT and SIGTERM set the event that is returned."""

    def request_reload() -> None:
        for each in watched:
            each.reload_requested.set()

    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGHUP, request_reload)
    return stop


def _watched_policies(
    settings: ServerSettings, activate: Callable[[Catalog], Awaitable[None]]
) -> WatchedFiles[Catalog]:
    def files() -> Iterator[Path]:
        if settings.approved:
            yield settings.approved
        yield from find_policies(settings.paths)

    loader = CatalogLoader(settings.paths, settings.approved)
    fall_back = FallBack(
        partial(loader.load_last_activated, settings.store), "the last activated ones are served from the journal"
    )
    return WatchedFiles("policies", files, loader.load, activate, lambda catalog: catalog.files, fall_back)


def _watched_tls(settings: ServerSettings, handover: Handover, watched: list[WatchedFiles[Any]]) -> Tls | None:
    """Adds its files to `watched`."""
    paths = [path for path in (settings.tls_cert, settings.tls_key, settings.client_ca) if path]
    if not paths:
        return None

    def renew(changed: Certificates) -> None:
        tls.use(changed)

    certificates, files = load_and_watch("certificates", paths, partial(load_certificates, paths), renew, handover)
    watched.append(files)
    tls = Tls(certificates)
    return tls


def _telemetry(settings: ServerSettings) -> "Telemetry | None":
    if not settings.metrics and not any(name.startswith("OTEL_") for name in os.environ):
        return None
    from decision.server.telemetry.telemetry import Telemetry  # the SDK is slow to import

    return Telemetry(settings.metrics)

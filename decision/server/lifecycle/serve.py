"""One serving process, from loading its policies to draining its calls."""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import uvloop

from decision.authoring.policy_files import find_policies
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.server import grpc as grpc_server
from decision.server.access import Callers
from decision.server.admission import Admission
from decision.server.committer import Committer
from decision.server.handlers import Api
from decision.server.lifecycle.catalog import Catalog
from decision.server.lifecycle.readiness import Readiness
from decision.server.lifecycle.reloading import Watched
from decision.server.settings import DRAIN_SECONDS, Settings
from decision.server.tls import Tls

if TYPE_CHECKING:
    from decision.server.telemetry.telemetry import Telemetry

_log = logging.getLogger("decision.service")


def serve(settings: Settings, on_ready: Callable[[list[str]], None]) -> None:
    """Serves until SIGINT or SIGTERM, then finishes the calls under way. `on_ready` is told the policies' names."""
    uvloop.run(_serve(settings, on_ready))


async def _serve(settings: Settings, on_ready: Callable[[list[str]], None]) -> None:
    loop, stop, who = asyncio.get_running_loop(), asyncio.Event(), f"{socket.gethostname()}/{os.getpid()}"
    tls = (
        Tls(settings.tls_cert, settings.tls_key, settings.client_ca) if settings.tls_cert and settings.tls_key else None
    )
    callers = Callers.at(settings.callers) if settings.callers else None
    policies = _Policies(settings, who)
    async with AsyncExitStack() as stack:
        writer, reader = (Decider([], stack.enter_context(closing(Journal(settings.store)))) for _ in range(2))
        worker = policies.worker = Committer(writer, reader)
        stack.push_async_callback(worker.close)
        await policies.activate(policies.first)
        readiness, telemetry = Readiness(worker, who), _telemetry(settings)
        admission = Admission(Api(worker), settings.max_queue, callers, telemetry)
        watched = [policies.watched, *_watched_credentials(settings, admission, tls)]
        if telemetry:
            telemetry.observe(worker, admission, readiness, watched)
            stack.callback(telemetry.close)
        servers: list[Any] = [grpc_server.api_server(settings, admission, readiness.checks, tls)]
        if settings.http:
            from decision.server.http import HttpServer

            servers.append(HttpServer(settings, settings.http, admission, readiness, tls))
        await readiness.begin()
        if settings.probes:
            await (probes := grpc_server.probe_server(settings, settings.probes, readiness.checks)).start()
            stack.push_async_callback(probes.stop, 0)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        loop.add_signal_handler(signal.SIGHUP, lambda: [each.poke.set() for each in watched])  # type: ignore[func-returns-value]
        gc.freeze()  # or each full collection would walk all of Numba and the policies again
        gc.set_threshold(20_000)  # a block's objects die with it, so collecting in mid-block only wastes time
        await asyncio.gather(*(server.start() for server in servers))
        chores = list(
            map(asyncio.create_task, [readiness.watch(), *(each.watch(settings.reload_every) for each in watched)])
        )
        on_ready(list(writer.active.by_name))
        await stop.wait()
        _log.info("draining")
        for chore in chores:
            chore.cancel()
        await readiness.set(False)
        await asyncio.gather(*(server.stop(DRAIN_SECONDS) for server in servers))


class _Policies:
    worker: Committer

    def __init__(self, settings: Settings, who: str) -> None:
        self._settings, self._who, self._others = settings, who, list[Path]()
        load = partial(Catalog.load, settings.paths, settings.approved)
        self.watched = Watched("policies", self._files, load, self.activate)
        self.first = load()
        self._others = self.first.files
        self.watched.note_new_files()

    async def activate(self, catalog: Catalog) -> None:
        for policy in await self.worker.call(partial(self.worker.decider.activate, catalog.active, self._who)):
            _log.info("activated a policy", extra={"policy": policy.name, "version": policy.version})
        self.worker.reader.use(catalog.active)
        self._others = catalog.files

    def _files(self) -> Iterator[Path]:
        yield from filter(None, [self._settings.approved, *self._others])
        yield from find_policies(self._settings.paths)


def _watched_credentials(settings: Settings, admission: Admission, tls: Tls | None) -> Iterator[Watched[Any]]:
    async def admit(callers: Callers) -> None:
        admission.callers = callers
        _log.info("reloaded the callers")

    async def note(_: None) -> None:
        _log.info("reloaded the certificates")

    if path := settings.callers:
        yield Watched("callers", lambda: [path], partial(Callers.at, path), admit)
    if tls:
        yield Watched("certificates", lambda: tls.files, tls.load, note)


def _telemetry(settings: Settings) -> "Telemetry | None":
    if not settings.metrics and not any(name.startswith("OTEL_") for name in os.environ):
        return None
    from decision.server.telemetry.telemetry import Telemetry  # the SDK is slow to import

    return Telemetry(settings.metrics)

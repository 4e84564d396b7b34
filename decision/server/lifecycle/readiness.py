"""Whether the server can commit. It finds out by trying, and keeps trying until it can again."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from grpc_health.v1 import health, health_pb2

from decision.errors import JournalError
from decision.journal.journal import HEARTBEAT_SECONDS
from decision.journal.store import WAIT_SECONDS
from decision.times import now

if TYPE_CHECKING:
    from decision.server.committer import Committer

SERVICE = "decision.v1.DecisionService"
LIVENESS = "liveness"
_RETRY_SECONDS = 0.25
_Status = health_pb2.HealthCheckResponse
_log = logging.getLogger("decision.service")


class Readiness:
    def __init__(self, committer: "Committer", who: str) -> None:
        self.checks = health.aio.HealthServicer()
        self.is_ready = False
        self._committer = committer
        self._who = who

    async def begin(self) -> None:
        await self._committer.write(self._committer.decider.journal.write_heartbeat)
        await self.checks.set(LIVENESS, _Status.SERVING)  # a restart would not mend a database
        await self.set(True)

    async def set(self, is_ready: bool) -> None:
        self.is_ready = is_ready
        for service in ("", SERVICE):
            await self.checks.set(service, _Status.SERVING if is_ready else _Status.NOT_SERVING)

    async def watch(self) -> None:
        committer = self._committer
        journal = committer.decider.journal
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(committer.failed.wait(), HEARTBEAT_SECONDS)
            if not committer.failed.is_set():
                await self._write_heartbeat()
                continue
            await self.set(False)
            since = now()
            causes: set[str] = set()
            while committer.failed.is_set():
                if committer.failure not in causes:
                    causes.add(committer.failure)
                    _log.error("the journal cannot commit", extra={"cause": committer.failure})
                await asyncio.sleep(_RETRY_SECONDS)
                with suppress(JournalError):  # a real commit, which also puts the outage on record
                    await committer.write(partial(journal.add_audit_event, "recover", self._who, since=since))
                    committer.failed.clear()
            _log.info("the journal can commit again")
            await self.set(True)

    async def _write_heartbeat(self) -> None:
        committer = self._committer
        heartbeat = asyncio.ensure_future(committer.write(committer.decider.journal.write_heartbeat))
        await asyncio.wait([heartbeat], timeout=WAIT_SECONDS)
        if not heartbeat.done():  # a database or a disk that hangs raises no error
            committer.failure = f"the journal has not answered for {WAIT_SECONDS} seconds"
            committer.is_hung = True
            committer.failed.set()
            _log.error("the journal cannot commit", extra={"cause": committer.failure})
            await self.set(False)
        with suppress(JournalError):
            await heartbeat
        committer.is_hung = False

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

SERVICE, LIVENESS = "decision.v1.DecisionService", "liveness"
_RETRY_SECONDS = 0.25
_Status = health_pb2.HealthCheckResponse
_log = logging.getLogger("decision.service")


class Readiness:
    def __init__(self, worker: "Committer", who: str) -> None:
        self.checks, self.is_ready, self._worker, self._who = health.aio.HealthServicer(), False, worker, who

    async def begin(self) -> None:
        await self._worker.call(self._worker.decider.journal.write_heartbeat)
        await self.checks.set(LIVENESS, _Status.SERVING)  # a restart would not mend a database
        await self.set(True)

    async def set(self, is_ready: bool) -> None:
        self.is_ready = is_ready
        for service in ("", SERVICE):
            await self.checks.set(service, _Status.SERVING if is_ready else _Status.NOT_SERVING)

    async def watch(self) -> None:
        worker, journal = self._worker, self._worker.decider.journal
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(worker.failed.wait(), HEARTBEAT_SECONDS)
            if not worker.failed.is_set():
                await self._beat()
                continue
            await self.set(False)
            since, causes = now(), set[str]()
            while worker.failed.is_set():
                if worker.failure not in causes:
                    causes.add(worker.failure)
                    _log.error("the journal cannot commit", extra={"cause": worker.failure})
                await asyncio.sleep(_RETRY_SECONDS)
                with suppress(JournalError):  # a real commit, which also puts the outage on record
                    await worker.call(partial(journal.add_audit_event, "recover", self._who, since=since))
                    worker.failed.clear()
            _log.info("the journal commits again")
            await self.set(True)

    async def _beat(self) -> None:
        worker = self._worker
        beat = asyncio.ensure_future(worker.call(worker.decider.journal.write_heartbeat))
        await asyncio.wait([beat], timeout=WAIT_SECONDS)
        if not beat.done():  # a database or a disk that hangs raises no error
            worker.failure, worker.is_hung = f"the journal has not answered for {WAIT_SECONDS} seconds", True
            worker.failed.set()
            _log.error("the journal cannot commit", extra={"cause": worker.failure})
            await self.set(False)
        with suppress(JournalError):
            await beat
        worker.is_hung = False

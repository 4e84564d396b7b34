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
from decision.pipeline.decider import Decider
from decision.times import now

if TYPE_CHECKING:
    from decision.server.work.dispatcher import Dispatcher

SERVICE = "decision.v1.DecisionService"
LIVENESS = "liveness"
_RETRY_SECONDS = 0.25
_Status = health_pb2.HealthCheckResponse
_log = logging.getLogger("decision.service")


class Readiness:
    def __init__(self, dispatcher: "Dispatcher", who: str) -> None:
        self.checks = health.aio.HealthServicer()
        self.is_ready = False
        self._dispatcher = dispatcher
        self._state = dispatcher.state
        self._who = who

    async def begin(self) -> None:
        await self._dispatcher.write(_write_heartbeat)
        await self.checks.set(LIVENESS, _Status.SERVING)  # a restart would not mend a database
        await self.set(True)

    async def set(self, is_ready: bool) -> None:
        self.is_ready = is_ready
        for service in ("", SERVICE):
            await self.checks.set(service, _Status.SERVING if is_ready else _Status.NOT_SERVING)

    async def watch(self) -> None:
        """The two run side by side, so that a heartbeat that hangs cannot delay the news of a failed call."""
        await asyncio.gather(self._write_heartbeats(), self._follow_failures())

    async def _follow_failures(self) -> None:
        while True:
            await self._state.failed.wait()
            await self.set(False)
            since = now()
            causes: set[str] = set()
            while self._state.failed.is_set():
                if self._state.failure not in causes:
                    causes.add(self._state.failure)
                    _log.error("the journal cannot commit", extra={"cause": self._state.failure})
                await asyncio.sleep(_RETRY_SECONDS)
                with suppress(JournalError):  # a real commit, which also puts the outage on record
                    await self._dispatcher.write(partial(_log_recovery, self._who, since))
                    self._state.failed.clear()
            _log.info("the journal can commit again")
            await self.set(True)

    async def _write_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            if self._state.failed.is_set():
                continue
            # A database or a disk that hangs raises no error.
            alarm = asyncio.get_running_loop().call_later(WAIT_SECONDS, self._note_hung)
            try:
                with suppress(JournalError):
                    await self._dispatcher.write(_write_heartbeat)
            finally:
                alarm.cancel()
            self._state.is_hung = False

    def _note_hung(self) -> None:
        self._state.fail(f"the journal has not answered for {WAIT_SECONDS} seconds")
        self._state.is_hung = True


def _write_heartbeat(decider: Decider) -> None:
    decider.journal.write_heartbeat()


def _log_recovery(who: str, since: int, decider: Decider) -> None:
    decider.journal.add_audit_event("recover", who, since=since)

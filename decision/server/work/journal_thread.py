"""A thread with its own connection to the journal."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from decision.errors import DeadlineError
from decision.pipeline.decider import Decider
from decision.pipeline.selection.active import ActivePolicies

_Result = TypeVar("_Result")


class JournalThread:
    """It connects when it is first used."""

    def __init__(self, name: str, connect: Callable[[], Decider], active: Callable[[], ActivePolicies]) -> None:
        self.executor = ThreadPoolExecutor(1, name)
        self._connect = connect
        self._active = active
        self._decider: Decider | None = None

    def decider(self) -> Decider:
        """Only the thread itself may call this."""
        if self._decider is None:
            self._decider = self._connect()
        if self._decider.active is not (active := self._active()):
            self._decider.use(active)
        return self._decider

    def run(self, work: Callable[[Decider], _Result], deadline: float) -> "asyncio.Future[_Result]":
        """Work that has not begun is dropped if its caller goes, or if its deadline passes."""

        def unless_late() -> _Result:
            if time.monotonic() > deadline:
                raise DeadlineError
            return work(self.decider())

        return asyncio.get_running_loop().run_in_executor(self.executor, unless_late)

    async def close(self) -> None:
        def disconnect() -> None:
            if self._decider:
                self._decider.journal.close()

        await asyncio.get_running_loop().run_in_executor(self.executor, disconnect)
        self.executor.shutdown()

"""Gives each piece of work to a thread on which it cannot hold up other callers.

One thread decides and writes, and it never waits on behalf of a request. A policy with a remote model gets a thread of its
own, an older version is compiled in the background, and work on a locked subject is tried again later.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from decision.errors import DeadlineError, DecisionError, JournalError
from decision.journal.journal import Address, Journal
from decision.journal.store import WAIT_SECONDS, LockedError
from decision.pipeline.commit import calls_remote
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Answer
from decision.pipeline.decider import CallsRemoteError, Decider
from decision.pipeline.requests import Request
from decision.pipeline.selection.active import ActivePolicies
from decision.pipeline.selection.stored_versions import NotReadyError, StoredVersions
from decision.server.work.journal_thread import JournalThread, OnCommit

_PATIENCE_SECONDS = 0.001  # for a lock, before the thread goes on to other work
_LONGEST_PAUSE_SECONDS = 0.1  # between two tries for a lock
_Result = TypeVar("_Result")
Work = Callable[[Decider], _Result]
_POSTPONED = (CallsRemoteError, NotReadyError, LockedError)


class Dispatcher:
    def __init__(self, store: Address) -> None:
        self.active = ActivePolicies.of(())
        self.failed = asyncio.Event()  # set when the journal could not commit
        self.failure = ""  # why it could not
        self.is_hung = False  # the journal has not answered at all
        self.on_commit: OnCommit | None = None
        self._store = store
        self._compiler = ThreadPoolExecutor(1, "compile")
        self._versions = StoredVersions(self._compiler)
        self._threads: list[JournalThread] = []
        self._writer = self._new_thread("decide")
        self._reader = self._new_thread("read")
        self._searcher = self._new_thread("search")
        self._deciding: dict[str | None, JournalThread] = {None: self._writer}  # the others are by remote policy
        self._remote_names: set[str] = set()

    async def activate(self, active: ActivePolicies, who: str) -> list[CompiledPolicy]:
        """Logs the change, and only then makes it. Returns the versions that are new."""

        def log_and_use(decider: Decider) -> list[CompiledPolicy]:
            fresh = active.log_change(self.active, decider.journal, who)
            self._remote_names = {
                name for name, each in active.by_name.items() if calls_remote(each, active.experiments)
            }
            self.active = active
            return fresh

        return await self.write(log_and_use)

    async def decide(self, requests: Sequence[Request], deadline: float = math.inf) -> list[Answer]:
        """A caller who gives up does not stop a commit that has begun."""
        remote = requests[0].policy if requests and requests[0].policy in self._remote_names else None
        answers = await self._commit(remote, requests, deadline)
        start = time.monotonic()
        while postponed := {place: each for place, each in enumerate(answers) if isinstance(each, _POSTPONED)}:
            first = next(iter(postponed.values()))
            places = [place for place, error in postponed.items() if error.args == first.args]
            if isinstance(first, CallsRemoteError):
                remote = first.policy
            try:
                await self._wait_out(first, start, deadline)
                again = await self._commit(remote, [requests[place] for place in places], deadline)
            except DecisionError as error:  # the other requests have been logged, so their answers must be given
                again = [_as_final(error)] * len(places)
            for place, answer in zip(places, again, strict=True):
                answers[place] = answer
        return answers

    def write(self, work: Work[_Result], deadline: float = math.inf) -> Awaitable[_Result]:
        """Other writing takes its turn between blocks of decisions."""
        return self._run(self._writer, work, deadline)

    def read(self, work: Work[_Result], deadline: float) -> Awaitable[_Result]:
        """For lookups by key, which are always quick."""
        return self._run(self._reader, work, deadline)

    def search(self, work: Work[_Result], deadline: float) -> Awaitable[_Result]:
        """For listings and explanations. They take turns, so that however many are asked for, they use one core."""
        return self._run(self._searcher, work, deadline)

    async def close(self) -> None:
        self._compiler.shutdown(wait=False, cancel_futures=True)
        for thread in self._threads:
            await thread.close()

    def _new_thread(self, name: str, may_call_remote: bool = False) -> JournalThread:
        def connect() -> Decider:
            return Decider([], Journal(self._store, patience=_PATIENCE_SECONDS), self._versions, may_call_remote)

        self._threads.append(JournalThread(name, connect, lambda: self.active))
        return self._threads[-1]

    async def _commit(self, remote: str | None, requests: Sequence[Request], deadline: float) -> list[Answer]:
        if self.is_hung:
            raise JournalError(self.failure)
        if remote not in self._deciding:
            self._deciding[remote] = self._new_thread("remote", may_call_remote=True)
        thread = self._deciding[remote]
        thread.on_commit = self.on_commit
        try:
            return await thread.decide(requests, deadline)
        except JournalError as error:
            self._fail(error)
            raise

    async def _run(self, thread: JournalThread, work: Work[_Result], deadline: float) -> _Result:
        start = time.monotonic()
        while not self.is_hung:
            try:
                return await thread.run(work, deadline)
            except (NotReadyError, LockedError) as error:
                await self._wait_out(error, start, deadline)
            except JournalError as error:
                self._fail(error)
                raise
        raise JournalError(self.failure)

    async def _wait_out(self, error: DecisionError, start: float, deadline: float) -> None:
        if isinstance(error, NotReadyError):
            await asyncio.wait([asyncio.wrap_future(error.preparation)])
        elif isinstance(error, LockedError):
            waited = time.monotonic() - start
            if waited > WAIT_SECONDS:
                raise error
            await asyncio.sleep(min(0.002 + waited / 4, _LONGEST_PAUSE_SECONDS))
        if time.monotonic() > deadline:
            raise DeadlineError

    def _fail(self, error: JournalError) -> None:
        self.failure = str(error)
        self.failed.set()


def _as_final(error: DecisionError) -> DecisionError:
    return JournalError(str(error)) if isinstance(error, LockedError) else error

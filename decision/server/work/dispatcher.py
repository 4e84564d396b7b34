"""Gives each piece of work to a thread on which it cannot hold up other callers.

One thread decides and writes, and it never waits on behalf of a request. A policy with a remote model gets a thread of its
own, an older version is compiled in the background, and work on a locked subject is tried again later. Listings
and explanations go to a background process.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from decision.errors import DeadlineError, DecisionError, JournalError
from decision.journal.journal import Journal
from decision.journal.store import WAIT_SECONDS, LockedError
from decision.pipeline.archive import Archive
from decision.pipeline.commit import calls_remote
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Answer
from decision.pipeline.decider import CallsRemoteError, Decider
from decision.pipeline.history.reader import Background
from decision.pipeline.requests import Request
from decision.pipeline.selection.active import ActivePolicies
from decision.pipeline.selection.stored_versions import NotReadyError, StoredVersions
from decision.processes import BackgroundProcess
from decision.server.work import searching
from decision.server.work.journal_thread import JournalThread, SharedState

_PATIENCE_SECONDS = 0.001  # for a lock, before the thread goes on to other work
_LONGEST_PAUSE_SECONDS = 0.1  # between two tries for a lock
_Result = TypeVar("_Result")
Work = Callable[[Decider], _Result]
POSTPONED = (CallsRemoteError, NotReadyError, LockedError)


class Dispatcher:
    def __init__(self, store: str, history_events: int | None) -> None:
        self._history_events = history_events
        self.state = SharedState()
        self._store = store
        self._compiler = ThreadPoolExecutor(1, "compile")
        self._history_reader = ThreadPoolExecutor(1, "history")
        self._background = BackgroundProcess(searching.prepare)
        self._search_turns = defaultdict[str, asyncio.Lock](asyncio.Lock)  # by caller
        self._versions = StoredVersions(self._compiler, self._background)
        self._threads: list[JournalThread] = []
        self._reader = self._new_thread("read")
        self._writer = self._new_thread("decide")
        self._remote_threads: dict[str, JournalThread] = {}  # by policy, also for those that are no longer served
        self.deciding: dict[str, JournalThread] = {}  # the thread of each policy that is served

    async def activate(self, active: ActivePolicies, who: str) -> list[CompiledPolicy]:
        """Logs the change, and only then makes it. Returns the versions that are new."""
        deciding = {
            name: self._remote_thread(name) if calls_remote(policy, active.experiments) else self._writer
            for name, policy in active.by_name.items()
        }

        def log_and_use(decider: Decider) -> list[CompiledPolicy]:
            fresh = active.log_change(self.state.active, decider.journal, who)
            self.deciding = deciding
            self.state.active = active
            return fresh

        return await self.write(log_and_use)

    async def decide(self, requests: Sequence[Request], deadline: float = math.inf) -> list[Answer]:
        """A caller who gives up does not stop a commit that has begun."""
        thread = self.deciding.get(requests[0].policy, self._writer) if requests else self._writer
        return await self.retry_postponed(thread, requests, await thread.decide(requests, deadline), deadline)

    async def retry_postponed(
        self, thread: JournalThread, requests: Sequence[Request], answers: list[Answer], deadline: float
    ) -> list[Answer]:
        """Replaces each answer in which the thread said that it could not wait."""
        start = time.monotonic()
        while postponed := {place: each for place, each in enumerate(answers) if isinstance(each, POSTPONED)}:
            first = next(iter(postponed.values()))
            places = [place for place, error in postponed.items() if error.args == first.args]
            if isinstance(first, CallsRemoteError):
                thread = self._remote_thread(first.policy)
            try:
                await self._wait_out(first, start, deadline)
                again = await thread.decide([requests[place] for place in places], deadline)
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

    async def search(
        self, caller: str, find: Callable[[Archive], _Result], write: Callable[[_Result], bytes], deadline: float
    ) -> bytes:
        """For listings and explanations. Callers take turns, and work that has not begun is dropped if its caller goes."""
        async with self._search_turns[caller]:
            if self.state.is_hung:
                raise JournalError(self.state.failure)
            reply: Future[bytes] = self._background.submit(searching.search, self._store, find, write, deadline)
            try:
                return await asyncio.wrap_future(reply)
            except JournalError as error:
                self.state.fail(str(error))
                raise

    async def close(self) -> None:
        self._compiler.shutdown(wait=False, cancel_futures=True)
        self._history_reader.shutdown(wait=False, cancel_futures=True)
        self._background.shutdown(cancel_futures=True)
        for thread in self._threads:
            await thread.close()

    def _new_thread(self, name: str, may_call_remote: bool = False) -> JournalThread:
        def connect() -> Decider:
            decider = Decider([], Journal(self._store, patience=_PATIENCE_SECONDS), self._versions, may_call_remote)
            decider.archive.events.background = Background(self._history_reader, partial(Journal, self._store))
            if self._history_events is not None:
                decider.archive.events.most_kept = self._history_events
            return decider

        self._threads.append(JournalThread(name, connect, self.state))
        return self._threads[-1]

    def _remote_thread(self, policy: str) -> JournalThread:
        if policy not in self._remote_threads:
            self._remote_threads[policy] = self._new_thread("remote", may_call_remote=True)
        return self._remote_threads[policy]

    async def _run(self, thread: JournalThread, work: Work[_Result], deadline: float) -> _Result:
        start = time.monotonic()
        while not self.state.is_hung:
            try:
                return await thread.run(work, deadline)
            except (NotReadyError, LockedError) as error:
                await self._wait_out(error, start, deadline)
            except JournalError as error:
                self.state.fail(str(error))
                raise
        raise JournalError(self.state.failure)

    async def _wait_out(self, error: DecisionError, start: float, deadline: float) -> None:
        if isinstance(error, NotReadyError):
            # The next try reports a failure. Other calls wait for the same work, so a caller who goes must not cancel it.
            await asyncio.shield(asyncio.gather(asyncio.wrap_future(error.preparation), return_exceptions=True))
        elif isinstance(error, LockedError):
            waited = time.monotonic() - start
            if waited > WAIT_SECONDS:
                raise error
            await asyncio.sleep(min(0.002 + waited / 4, _LONGEST_PAUSE_SECONDS))
        if time.monotonic() > deadline:
            raise DeadlineError


def _as_final(error: DecisionError) -> DecisionError:
    return JournalError(str(error)) if isinstance(error, LockedError) else error

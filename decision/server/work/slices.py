"""Cuts a large call into slices, between which other callers get their turn."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from decision.errors import DecisionError
from decision.server.work.journal_thread import SharedState

_ITEMS_ALONE = 1000
_ITEMS_BESIDE_OTHERS = 16  # a few milliseconds of work
SMALL_CALL_ITEMS = 32
QUIET_SECONDS = 2  # after the last small call, before slices are large again
_LONGEST_TURN_SECONDS = 0.05
_PIECE_ITEMS_ALONE = 50
_PAUSE_SECONDS = 0.001
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Slicer:
    """Large slices are faster, so they are used for as long as nobody is making small calls."""

    def __init__(self, state: SharedState) -> None:
        self._state = state
        self._turn = asyncio.Lock()

    def note_call(self, items: int = 1) -> None:
        if items <= SMALL_CALL_ITEMS:
            self._state.last_small_call = time.monotonic()

    async def give_way(self) -> None:
        """For long work on the event loop. Only a real pause leaves the interpreter lock free for the other threads."""
        await asyncio.sleep(0 if self._is_quiet() else _PAUSE_SECONDS)

    @property
    def piece_items(self) -> int:
        """How many items may be converted on the event loop between two calls of `give_way`."""
        return _PIECE_ITEMS_ALONE if self._is_quiet() else _ITEMS_BESIDE_OTHERS

    async def handle(
        self, items: Sequence[_Item], handle: Callable[[Sequence[_Item]], Awaitable[Sequence[_Result | DecisionError]]]
    ) -> list[_Result | DecisionError]:
        if len(items) <= SMALL_CALL_ITEMS:
            return list(await handle(items))
        results: list[_Result | DecisionError] = []
        while (done := len(results)) < len(items):
            try:
                if self._is_quiet():
                    results += await handle(items[done : done + _ITEMS_ALONE])
                else:
                    results += await self._in_turn(partial(handle, items[done : done + _ITEMS_BESIDE_OTHERS]))
            except DecisionError as error:
                if not results:
                    raise
                results += [error] * (len(items) - done)  # the caller must learn what has been logged
        return results

    def _is_quiet(self) -> bool:
        return time.monotonic() - self._state.last_small_call > QUIET_SECONDS

    async def _in_turn(self, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """Large calls go one slice at a time. One that is waiting for a lock or a remote model gives up its turn."""
        with ExitStack() as stack:
            async with self._turn:
                task = asyncio.ensure_future(work())
                stack.callback(task.cancel)  # for when the caller goes
                await asyncio.wait([task], timeout=_LONGEST_TURN_SECONDS)
            return await task

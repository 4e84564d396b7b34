"""Notices changed files, and takes them up whole or not at all."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from decision.errors import DecisionError, JournalError

_RETRY_SECONDS = 30  # what is missing may be a file that nothing watches yet
_SETTLE_SECONDS = 0.2
_Loaded = TypeVar("_Loaded")
_Stamps = dict[Path, tuple[int, ...] | None]
_log = logging.getLogger("decision.service")


class Watched(Generic[_Loaded]):
    """`load` runs in a thread. Only what it returns from files that stood still meanwhile is given to `use`."""

    def __init__(
        self,
        name: str,
        files: Callable[[], Iterable[Path]],
        load: Callable[[], _Loaded],
        use: Callable[[_Loaded], Awaitable[None]],
    ) -> None:
        self.name, self._files, self._load, self._use = name, files, load, use
        self._seen, self._failed_at = self._stamps(), 0.0
        self.poke = asyncio.Event()

    @property
    def is_stale(self) -> bool:
        return bool(self._failed_at)

    def note_new_files(self) -> None:
        """Those that the first load turned out to read."""
        self._seen = self._stamps() | self._seen

    async def watch(self, every: float) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.poke.wait(), every or None)
            stamps = await asyncio.to_thread(self._stamps)
            is_due = self.is_stale and time.monotonic() > self._failed_at + _RETRY_SECONDS
            if self.poke.is_set() or is_due or stamps != self._seen:
                self.poke.clear()
                await self._reload(stamps)

    async def _reload(self, stamps: _Stamps) -> None:
        try:
            await asyncio.sleep(_SETTLE_SECONDS)  # an editor may be halfway through
            loaded = await asyncio.to_thread(self._load)
            if await asyncio.to_thread(self._stamps) != stamps:
                self.poke.set()
                return
            await self._use(loaded)
            self._failed_at = 0.0
        except JournalError:  # the edit is sound, but cannot be logged yet: the next look tries again
            self._failed_at = time.monotonic()
            return
        except Exception as error:
            self._failed_at, is_ours = time.monotonic(), not isinstance(error, DecisionError)
            cause = {} if is_ours else {"cause": str(error)}
            _log.error(
                "the changed %s cannot be used, so the old stay in force", self.name, extra=cause, exc_info=is_ours
            )
        self._seen = stamps

    def _stamps(self) -> _Stamps:
        """Through links, which is how Kubernetes swaps a ConfigMap or a Secret."""
        stamps: _Stamps = {}
        with suppress(DecisionError):
            for path in self._files():
                stamps[path] = None
                with suppress(OSError):
                    status = path.stat()
                    stamps[path] = status.st_ino, status.st_mtime_ns, status.st_size
        return stamps

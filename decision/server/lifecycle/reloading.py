"""Notices changed files, and takes them up whole or not at all."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from decision.errors import DecisionError, JournalError

_RETRY_SECONDS = 30  # what is missing may be a file that nothing watches yet
_SETTLE_SECONDS = 0.2
_FILE_CLOCK_LAG_NANOSECONDS = 50_000_000  # file systems read a coarse clock
_Loaded = TypeVar("_Loaded")
_log = logging.getLogger("decision.service")


class _FileStamp(NamedTuple):
    inode: int
    size: int
    modified_at: int
    changed_at: int  # unlike the time of modification, no program can set this


_Stamps = dict[Path, _FileStamp | None]


class FallBack(NamedTuple, Generic[_Loaded]):
    load: Callable[[], _Loaded]
    described: str  # for the log


class WatchedFiles(Generic[_Loaded]):
    """`load` runs in a thread. What it returns is given to `use` only if the files did not change meanwhile.

    `files` lists what can be found without loading. `also_read` lists what a load turned out to read besides.
    `fall_back` stands in for a first load that fails. The files then count as stale, as after a failed reload.
    """

    def __init__(
        self,
        name: str,
        files: Callable[[], Iterable[Path]],
        load: Callable[[], _Loaded],
        use: Callable[[_Loaded], Awaitable[None]],
        also_read: Callable[[_Loaded], Iterable[Path]] = lambda _: (),
        fall_back: FallBack[_Loaded] | None = None,
    ) -> None:
        self.name = name
        self.reload_requested = asyncio.Event()
        self._files = files
        self._load = load
        self._use = use
        self._also_read = also_read
        self._fall_back = fall_back
        self._other_files: list[Path] = []
        self._seen = self._stamps()
        self._failed_at = 0.0

    @property
    def is_stale(self) -> bool:
        return bool(self._failed_at)

    def load_first(self) -> _Loaded:
        try:
            loaded, others = self._load_and_stamp(self._load)
        except DecisionError as error:
            if self._fall_back is None:
                raise
            try:
                loaded, others = self._load_and_stamp(self._fall_back.load)
            except DecisionError as second:
                _log.info(f"no earlier {self.name} can be used in place of the files", extra={"cause": str(second)})
                raise error from None
            self._failed_at = time.monotonic()
            message = f"the {self.name} on disk cannot be used, so {self._fall_back.described}"
            _log.error(message, extra={"cause": str(error)})
        self._note_loaded(self._seen, others)
        return loaded

    async def watch(self, every: float) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.reload_requested.wait(), every or None)
            stamps = await asyncio.to_thread(self._stamps)
            is_due = self.is_stale and time.monotonic() > self._failed_at + _RETRY_SECONDS
            if self.reload_requested.is_set() or is_due or stamps != self._seen:
                self.reload_requested.clear()
                await self._reload(stamps)

    async def _reload(self, stamps: _Stamps) -> None:
        try:
            await asyncio.sleep(_SETTLE_SECONDS)  # an editor may be halfway through
            loaded, others = await asyncio.to_thread(self._load_and_stamp, self._load)
            if await asyncio.to_thread(self._stamps) != stamps:
                self.reload_requested.set()
                return
            await self._use(loaded)
            self._note_loaded(stamps, others)
            self._failed_at = 0.0
        except JournalError:  # the edit is sound, but cannot be logged yet: the next look tries again
            self._failed_at = time.monotonic()
        except Exception as error:
            self._failed_at = time.monotonic()
            self._seen = stamps
            message = f"the changed {self.name} cannot be used, so the old ones stay in force"
            if isinstance(error, DecisionError):
                _log.error(message, extra={"cause": str(error)})
            else:
                _log.exception(message)

    def _load_and_stamp(self, load: Callable[[], _Loaded]) -> tuple[_Loaded, _Stamps]:
        """A file that was written while it was being loaded gets no stamp, so the next look loads it again."""
        start = time.time_ns() - _FILE_CLOCK_LAG_NANOSECONDS
        loaded = load()
        stamps = {path: _stamp(path) for path in self._also_read(loaded)}
        return loaded, {path: stamp if stamp and stamp.changed_at < start else None for path, stamp in stamps.items()}

    def _note_loaded(self, before: _Stamps, others: _Stamps) -> None:
        # A file that is no longer read keeps being watched, which at worst causes a needless reload.
        self._other_files = list(dict.fromkeys([*self._other_files, *others]))
        self._seen = others | before

    def _stamps(self) -> _Stamps:
        paths = list(self._other_files)
        with suppress(DecisionError):
            for path in self._files():
                paths.append(path)
        return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> _FileStamp | None:
    """It follows links, which is how Kubernetes swaps a ConfigMap or a Secret."""
    try:
        status = path.stat()
    except OSError:
        return None
    return _FileStamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

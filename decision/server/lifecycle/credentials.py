"""Loads and watches the callers file and the certificates."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from decision.errors import ServiceError
from decision.files import read_text
from decision.server.lifecycle.handover import Handover
from decision.server.lifecycle.reloading import FallBack, WatchedFiles

_Loaded = TypeVar("_Loaded")
_log = logging.getLogger("decision.service")


def load_and_watch(
    name: str,
    paths: list[Path],
    parse: Callable[[list[str]], _Loaded],
    use: Callable[[_Loaded], None],
    handover: Handover,
) -> tuple[_Loaded, WatchedFiles[tuple[list[str], _Loaded]]]:
    """Returns what to start with. `use` is given each later change."""

    def load() -> tuple[list[str], _Loaded]:
        texts = [read_text(path, ServiceError) for path in paths]
        return texts, parse(texts)

    def load_handed_over() -> tuple[list[str], _Loaded]:
        return handover.texts[name], parse(handover.texts[name])

    async def take_up(change: tuple[list[str], _Loaded]) -> None:
        texts, loaded = change
        use(loaded)
        await asyncio.to_thread(handover.report, name, texts)
        _log.info(f"the {name} were reloaded")

    fall_back = FallBack(load_handed_over, "those of the running workers are used") if name in handover.texts else None
    watched = WatchedFiles(name, lambda: paths, load, take_up, fall_back=fall_back)
    texts, loaded = watched.load_first()
    if not watched.is_stale:
        handover.report(name, texts)
    return loaded, watched

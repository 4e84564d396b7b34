"""Loads a serving process's code, and no more than it needs."""

import sys
from collections.abc import Callable

from decision.server.lifecycle.handover import NO_HANDOVER, Handover
from decision.server.settings import ServerSettings


def serve(settings: ServerSettings, on_ready: Callable[[list[str]], None], handover: Handover = NO_HANDOVER) -> None:
    # Numba imports this only to see whether it is there. It takes 35 MB, and no kernel of ours uses it.
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    from decision.server.lifecycle import serve as server

    if sys.modules["scipy.linalg"] is None:
        del sys.modules["scipy.linalg"]
    server.serve(settings, on_ready, handover)

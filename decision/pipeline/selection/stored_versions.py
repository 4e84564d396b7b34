"""The policy versions in a journal, made ready for use. They are kept, because that takes up to a second each."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from decision.errors import ServiceError
from decision.journal.journal import Journal
from decision.pipeline.compiled import CompiledPolicy
from decision.policy.text.bundle import Bundle
from decision.policy.text.includes import read_policy
from decision.policy.text.schema import OutcomeSpec

_Made = TypeVar("_Made")
_MOST_KEPT = {"policy": 32, "outcomes": 4096}
_COMPILING = "an older policy version is still being compiled; try again shortly"


class NotReadyError(ServiceError):
    """Something is being prepared in the background. The work can be tried again when `preparation` is done."""

    def __init__(self, preparation: "Future[Any]", cause: str = _COMPILING) -> None:
        super().__init__(cause)
        self.preparation = preparation


class StoredVersions:
    """It is safe to share between threads. With executors to work in the background, nobody waits: they get NotReadyError."""

    def __init__(self, compiler: Executor | None = None, parser: Executor | None = None) -> None:
        """The `parser` only turns text into plain data, so it can be another process."""
        self._compiler = compiler
        self._parser = parser
        self._lock = threading.Lock()
        self._kept: dict[str, dict[str, Future[Any]]] = {what: {} for what in _MOST_KEPT}  # the latest used is last

    def policy(self, journal: Journal, version: str) -> CompiledPolicy:
        return self._get("policy", journal, version, self._compile, self._compiler)

    def outcomes(self, journal: Journal, version: str) -> dict[str, OutcomeSpec]:
        """The outcomes that the version declares, for which it need not be compiled."""
        return self._get("outcomes", journal, version, _declared_outcomes, self._parser)

    def _compile(self, bundle: Bundle) -> CompiledPolicy:
        policy = CompiledPolicy(bundle)
        if self._compiler:
            policy.warm_up()
        return policy

    def _get(
        self, what: str, journal: Journal, version: str, make: Callable[[Bundle], _Made], background: Executor | None
    ) -> _Made:
        kept = self._kept[what]
        with self._lock:
            future = kept.pop(version, None)
            if future:
                kept[version] = future
        if future is None:
            bundle = journal.bundle(version)
            if background:
                future = background.submit(make, bundle)
            else:
                future = Future()
                future.set_result(make(bundle))
            with self._lock:
                kept[version] = future
                for oldest in [name for name, each in kept.items() if each.done()][: -_MOST_KEPT[what]]:
                    del kept[oldest]
        if not future.done():
            raise NotReadyError(future)
        if isinstance(future.exception(), ServiceError):  # the other process failed, so it is worth another try
            with self._lock:
                kept.pop(version, None)
        made: _Made = future.result()
        return made


def _declared_outcomes(bundle: Bundle) -> dict[str, OutcomeSpec]:
    return read_policy(bundle).spec.outcomes

"""Answers callers' requests: finds the retries, gathers the rest into blocks, and has those decided and logged."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from decision.engine.run.inputs import InputRow
from decision.errors import DecisionError, ForbiddenError, InputError, NotFoundError, ServiceError, shown
from decision.ids import check_id, checked_id, needs_checking
from decision.journal.journal import Journal
from decision.journal.store import LockedError
from decision.pipeline.archive import Archive
from decision.pipeline.commit import answer_to_retry, calls_remote, decide_and_log, locks_by_row
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Answer, Results
from decision.pipeline.follow_up import inherit
from decision.pipeline.history.new_events import NewEvents
from decision.pipeline.history.reader import HistoryNotReadyError
from decision.pipeline.requests import Request, Requests
from decision.pipeline.selection.active import ActivePolicies
from decision.pipeline.selection.experiment import Experiments
from decision.pipeline.selection.stored_versions import NotReadyError, StoredVersions
from decision.times import now, require_plausible

_NOTHING_AMENDED: dict[str, Any] = {}
_NO_IDS: dict[str, str] = {}


class CallsRemoteError(ServiceError):
    """The request's policy has a remote model, and this decider may not wait for one."""

    def __init__(self, policy: str) -> None:
        super().__init__(f"'{policy}' calls a remote model")
        self.policy = policy


class Decider:
    """For one thread at a time.

    A server's deciding thread must never wait on behalf of one request. So it can have such a request answered with
    CallsRemoteError, NotReadyError or LockedError, and try that one again elsewhere or later.
    """

    def __init__(
        self,
        policies: Iterable[CompiledPolicy],
        journal: Journal,
        versions: StoredVersions | None = None,
        may_call_remote: bool = True,
    ) -> None:
        self.journal = journal
        self.archive = Archive(journal, versions)
        self._may_call_remote = may_call_remote
        self.active = ActivePolicies.of(())
        self.use(ActivePolicies.of(policies))
        self.active.store_versions(journal)

    def use(self, active: ActivePolicies) -> None:
        # Follow-ups will soon ask for the versions that have just been replaced.
        self.archive.at_hand = self.active.by_version | active.by_version
        self.active = active

    def decide(self, requests: Sequence[Request]) -> list[Answer]:
        """One answer for each request, all on disk. If the journal fails, so do they all."""
        answers = self.journal.retry_on_duplicate(lambda: self._decide(requests), len(requests))
        return [answers[place] for place in range(len(requests))]

    def log(self, block: Requests) -> Results:
        """The same for requests that are already in columns."""

        def attempt() -> Results:
            earlier = self.archive.by_request(block.details.keys)
            return decide_and_log(self.archive, [block], self.active.experiments, earlier, now())

        return self.journal.retry_on_duplicate(attempt, len(block))

    def to_blocks(
        self, requests: Mapping[int, Request], keys: Sequence[bytes | None], time: int, usual_as_of: int, run: str = ""
    ) -> tuple[list[Requests], dict[int, DecisionError]]:
        """Checks each request, and finds the policy version that decides it. Requests, keys and errors are by place."""
        groups: dict[tuple[CompiledPolicy, tuple[str, ...], bool], list[Any]] = defaultdict(list)
        errors: dict[int, DecisionError] = {}
        for place, request in requests.items():
            try:
                policy, row, details = self._read(request, keys[place], time, usual_as_of)
                groups[policy, row.observed, request.dry_run].append((place, row, details))
            except (InputError, NotFoundError, ForbiddenError, NotReadyError, CallsRemoteError) as error:
                errors[place] = error.with_traceback(None)  # which would keep the whole call alive in a cycle
        return [
            Requests.of(policy, rows, dry_run, run, usual_as_of) for (policy, _, dry_run), rows in groups.items()
        ], errors

    def _decide(self, requests: Sequence[Request]) -> dict[int, Answer]:
        time = now()
        keys = list(map(Request.key, requests))
        fresh = dict(enumerate(requests))
        answers: dict[int, Answer] = {}
        # Retries are found first, so that they are answered even if the policy has changed since.
        if earlier := self.journal.by_request(keys):
            for place, request in enumerate(requests):
                if stored := earlier.get(keys[place]):
                    first = self.archive.unpack(stored) if stored.payload else None
                    answers[place] = answer_to_retry(request.fingerprint(), request.request_id, first)
                    del fresh[place]
        blocks, errors = self.to_blocks(fresh, keys, time, time)
        answers |= errors
        experiments = self.active.experiments
        while True:
            try:
                return answers | decide_and_log(self.archive, blocks, experiments, {}, time).rows()
            except (LockedError, HistoryNotReadyError) as error:
                waiting = _must_wait(blocks, error, experiments)
                if not waiting:
                    raise
                answers |= dict.fromkeys(waiting, error)
                free = (block[np.flatnonzero(~np.isin(block.places, waiting))] for block in blocks)
                blocks = [block for block in free if len(block)]

    def _read(
        self, request: Request, key: bytes | None, time: int, usual_as_of: int
    ) -> tuple[CompiledPolicy, InputRow, tuple[Any, ...]]:
        """The policy, the inputs, and the request's row of `RequestDetails`."""
        fingerprint = request.fingerprint() if key else b""
        if (
            needs_checking(request.request_id)
            or needs_checking(request.subject_id)
            or needs_checking(request.account_id)
        ):
            check_id("request_id", request.request_id)
            subject = checked_id("subject_id", request.subject_id)
            account = checked_id("account_id", request.account_id)
            request = msgspec.structs.replace(request, subject_id=subject, account_id=account)
        as_of = usual_as_of
        if request.as_of is not None:
            as_of = request.as_of
            if not request.dry_run:
                require_plausible(as_of, time, "as_of")
        amended = _NOTHING_AMENDED
        trial = None
        first_id = ""
        if request.previous_decision_id:
            request, version, amended, trial, first_id = inherit(self.archive, request, time, as_of)
            self.active.require_approved(version)
            policy = self.archive.policy(version)
        else:
            policy = self.active.by_name.get(request.policy) or self._no_such_policy(request.policy)
        if not self._may_call_remote and calls_remote(policy, self.active.experiments):
            raise CallsRemoteError(policy.name)
        if not request.subject_id and policy.needs_subject:
            raise InputError.on("subject_id", policy.needs_subject)
        row = policy.encoder.encode(request.inputs, request.observed, as_of, None if request.dry_run else time)
        details = (
            request.subject_id,
            request.account_id,
            policy.ids_in(request.inputs) if policy.definition.ids else _NO_IDS,
            list(map(request.inputs.get, policy.definition.spec.inputs)),
            request.observed,
            key,
            request.request_id,
            fingerprint,
            request.caller,
            request.previous_decision_id,
            first_id,
            amended,
            trial,
            None,
        )
        return policy, row, details

    def _no_such_policy(self, name: str) -> CompiledPolicy:
        if not name:
            raise InputError.on("policy", "policy is required")
        raise NotFoundError(f"no policy {shown(name)}")


def _must_wait(
    blocks: Sequence[Requests], error: LockedError | HistoryNotReadyError, experiments: Experiments
) -> list[int]:
    """The places of the requests that the error holds up, and of their callers' later ones that would see their events."""
    rows: list[tuple[int, bool, str, list[str]]] = []
    for block in blocks:
        locks = locks_by_row(block, experiments)
        if isinstance(error, LockedError):
            is_held_up = [not error.names.isdisjoint(each) for each in locks]
        else:
            codes = zip(*(each.tolist() for each in NewEvents(block).codes.values()), strict=True)
            is_held_up = [not error.codes.isdisjoint(each) for each in codes]
        rows += zip(block.places.tolist(), is_held_up, block.details.callers, locks, strict=True)
    waiting = []
    taken: set[tuple[str, str]] = set()
    for place, is_own, caller, names in sorted(rows):
        wanted = {(caller, name) for name in names}
        if is_own or wanted & taken:
            waiting.append(place)
            taken |= wanted
    if not waiting and isinstance(error, HistoryNotReadyError):  # it is the history of somebody's neighbour
        return [place for place, *_ in rows]
    return waiting

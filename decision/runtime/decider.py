"""The decide path: find retries, evaluate, write, commit. It works on a block of requests."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from decision.engine.cases import Case
from decision.engine.layout import HEADER
from decision.errors import (
    ConflictError,
    DecisionError,
    ForbiddenError,
    InputError,
    NotFoundError,
    PolicyError,
    shown,
    suggest,
)
from decision.journal.journal import Journal
from decision.journal.records import new_ids, new_salts, now
from decision.journal.sqlite import DuplicateError
from decision.runtime.archive import Archive, Logged, Payload
from decision.runtime.policy import Decision, Policy, work_out_together

LONGEST_ID = 256
_canonical = msgspec.msgpack.Encoder(order="sorted").encode


class Request(msgspec.Struct, frozen=True):
    policy: str
    inputs: dict[str, Any]
    observed: dict[str, Any] = {}
    request_id: str = ""
    subject_id: str = ""
    account_id: str = ""
    as_of: int | None = None
    previous_decision_id: str = ""
    dry_run: bool = False
    caller: str = ""

    def key(self) -> bytes | None:
        if self.dry_run or not self.request_id:
            return None
        return hashlib.sha256(_canonical([self.caller, self.policy, self.request_id])).digest()[:16]

    def fingerprint(self) -> bytes:
        """Of what the caller sent, whatever the order of its keys."""
        return hashlib.sha256(_canonical(self)).digest()[:16]


class _Pending(NamedTuple):
    place: int  # in its block
    request: Request
    amended: dict[str, Any]
    case: Case


Answer = Logged | DecisionError


class Decider:
    """For one thread at a time."""

    def __init__(self, policies: Iterable[Policy], journal: Journal) -> None:
        self.archive = Archive(journal)
        self.policies: dict[str, Policy] = {}
        for policy in policies:
            first = self.policies.setdefault(policy.name, policy)
            if first.version != policy.version:
                labels = " and ".join(each.definition.bundle.label for each in (first, policy))
                raise PolicyError(f"{labels} are both named '{policy.name}'")
            journal.add_version(policy.version, policy.name, policy.definition.bundle)

    def decide(self, requests: Sequence[Request]) -> list[Answer]:
        """One answer a request, all on disk. If the journal fails, so does the whole block."""
        for _ in requests:
            # Another process may log one of them meanwhile. The next round finds it as a retry.
            with suppress(DuplicateError):
                return self._decide(requests)
        return self._decide(requests)

    def _decide(self, requests: Sequence[Request]) -> list[Answer]:
        journal = self.archive.journal
        keys = [request.key() for request in requests]
        earlier = {
            key: self.archive.unpack(record) for key, record in journal.by_request([key for key in keys if key]).items()
        }
        answers = self._evaluate(
            {index: request for index, request in enumerate(requests) if keys[index] not in earlier}
        )
        records = []
        for index, (request, key) in enumerate(zip(requests, keys, strict=True)):
            if key in earlier:
                answers[index] = _repeat(request, earlier[key])
            elif isinstance(answer := answers[index], Logged) and not request.dry_run:
                records.append(self.archive.pack(answer, request.caller, key))
                if key:
                    earlier[key] = answer
        if records:
            journal.add_decisions(records)
        return [answers[index] for index in range(len(requests))]

    def revive(self, logged: Logged) -> Decision:
        """A logged decision with its own policy version, so that it can be asked more."""
        policy = self.policy_at(logged.decision.policy, logged.decision.policy_version)
        case = policy.engine.encoder.encode(logged.inputs, logged.payload.observed)
        case = case._replace(remote_scores=dict(logged.payload.remote_scores))
        step = policy.engine.stage(case.observed, list(policy.definition.spec.decisions).index(logged.decision.stage))
        numbers = policy.engine.outputs(step.program, [case])[0].tolist()
        numbers[:HEADER] = logged.decision.numbers[:HEADER]  # a person may have chosen
        return Decision(policy, step, case, numbers)

    def policy_at(self, name: str, version: str) -> Policy:
        serving = self.policies.get(name)
        return serving if serving and serving.version == version else self.archive.policy(version)

    def _evaluate(self, requests: dict[int, Request]) -> dict[int, Answer]:
        time = now()
        answers: dict[int, Answer] = {}
        by_policy: dict[Policy, list[_Pending]] = defaultdict(list)
        for index, sent in requests.items():
            try:
                policy, request, amended = self._resolve(sent, time)
                by_policy[policy].append(
                    _Pending(index, request, amended, policy.engine.encoder.encode(request.inputs, request.observed))
                )
            except (InputError, NotFoundError, ForbiddenError) as error:
                answers[index] = error

        decided: list[tuple[_Pending, Decision]] = []
        for policy, group in by_policy.items():
            for pending, result in zip(group, policy.engine.run([each.case for each in group]), strict=True):
                if isinstance(result, DecisionError):
                    answers[pending.place] = result
                else:
                    decided.append((pending, Decision(policy, result[0], pending.case, result[1])))
        work_out_together(decision for _, decision in decided)

        decided.sort(key=lambda pair: pair[0].place)
        for ((index, request, amended, case), decision), new_id, salt in zip(
            decided, new_ids(len(decided), time), new_salts(len(decided)), strict=True
        ):
            payload = Payload(
                salt=salt,
                fingerprint=requests[index].fingerprint() if request.request_id else b"",
                request_id=request.request_id,
                subject_id=request.subject_id,
                account_id=request.account_id,
                previous_decision_id=request.previous_decision_id,
                inputs=list(map(request.inputs.get, decision.layout.inputs)),
                observed=request.observed,
                numbers=list(decision.numbers),
                new_words=case.new_words,
                plan=decision.plan,
                reasons=decision.reasons,
                remote_scores=case.remote_scores,
                amended=amended,
            )
            as_of = time if request.as_of is None else request.as_of
            answers[index] = Logged("" if request.dry_run else new_id, time, as_of, decision, payload)
        return answers

    def _resolve(self, request: Request, time: int) -> tuple[Policy, Request, dict[str, Any]]:
        """The policy that decides it, the request with all that a follow-up inherits, and what it amends."""
        for name in ("request_id", "subject_id", "account_id"):
            if len(getattr(request, name)) > LONGEST_ID:
                raise InputError.on(name, f"{name} may hold {LONGEST_ID} characters at most")
        if request.previous_decision_id:
            return self._follow_up(request, time)
        if not request.policy:
            raise InputError.on("policy", f"policy is required{suggest('', self.policies)}")
        if request.policy not in self.policies:
            raise NotFoundError(f"no policy {shown(request.policy)}{suggest(request.policy, self.policies)}")
        return self.policies[request.policy], request, {}

    def _follow_up(self, request: Request, time: int) -> tuple[Policy, Request, dict[str, Any]]:
        previous = self.archive.get(request.previous_decision_id)
        decision, payload, before = previous.decision, previous.payload, previous.inputs
        inherited = {"policy": decision.policy, "subject_id": payload.subject_id, "account_id": payload.account_id}
        for name, value in inherited.items():
            if getattr(request, name) not in ("", value):
                raise InputError.on(name, f"{name} differs from that of the previous decision")
        settled = payload.observed | {decision.stage: decision.option}
        for name, value in settled.items():
            if request.observed.get(name, value) != value:
                raise InputError.on(
                    f"observed.{name}", f"'{name}' was {shown(value)}; to choose otherwise, record an override"
                )
        if override := self.archive.override_of(previous.id):
            raise ForbiddenError(f"that decision was overridden; follow up {override.id} instead")
        require_open(previous, time, time if request.as_of is None else request.as_of)
        amended = {name: before.get(name) for name, value in request.inputs.items() if value != before.get(name)}
        whole = msgspec.structs.replace(
            request, **inherited, inputs=before | request.inputs, observed=settled | request.observed
        )
        return self.policy_at(decision.policy, decision.policy_version), whole, amended


def require_open(previous: Logged, time: int, as_of: int) -> None:
    """Both clocks count, so that backdating cannot revive a decision whose facts have gone stale."""
    if max(time - previous.time, as_of - previous.as_of) > previous.lifetime:
        days = previous.decision.layout.expires_after_days
        raise ForbiddenError(f"that decision expired after {days:g} days; ask for a new one")


def _repeat(request: Request, first: Logged) -> Answer:
    if request.fingerprint() == first.payload.fingerprint:
        return first
    return ConflictError(f"the request id {shown(request.request_id)} was already used for other content")

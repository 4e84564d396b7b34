"""The decide path: find retries, evaluate, write, commit. It works on a block of requests."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from decision.engine.cases import Case
from decision.engine.plan import plans
from decision.engine.reasons import reasons
from decision.engine.recommendation import Recommendation
from decision.engine.stage import Stage
from decision.errors import (
    ConflictError,
    DecisionError,
    InputError,
    NotFoundError,
    PolicyError,
    shown,
    suggest,
)
from decision.journal.journal import Journal
from decision.journal.records import new_ids, now
from decision.journal.sqlite import DuplicateError
from decision.runtime.archive import Archive, Logged, Payload
from decision.runtime.policy import Policy

LONGEST_ID = 256
_SALT_BYTES = 16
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

    def _evaluate(self, requests: dict[int, Request]) -> dict[int, Answer]:
        answers: dict[int, Answer] = {}
        by_policy: dict[Policy, list[tuple[int, Request, Case]]] = defaultdict(list)
        for index, sent in requests.items():
            try:
                policy, request = self._resolve(sent)
                by_policy[policy].append(
                    (index, request, policy.engine.encoder.encode(request.inputs, request.observed))
                )
            except (InputError, NotFoundError) as error:
                answers[index] = error

        by_stage: dict[tuple[Policy, Stage], list[tuple[int, Request, Case, list[float]]]] = defaultdict(list)
        for policy, group in by_policy.items():
            for (index, request, case), result in zip(
                group, policy.engine.run([each[2] for each in group]), strict=True
            ):
                if isinstance(result, DecisionError):
                    answers[index] = result
                else:
                    by_stage[policy, result[0]].append((index, request, case, result[1]))

        time = now()
        ids = dict(zip(requests, new_ids(len(requests), time), strict=True))
        salts = os.urandom(_SALT_BYTES * (max(requests, default=0) + 1))
        for (policy, stage), decided in by_stage.items():
            for (index, request, case, numbers), plan in zip(
                decided, plans(policy.engine, stage, [each[2:] for each in decided]), strict=True
            ):
                decision = Recommendation(stage.layout, numbers, case.new_words)
                payload = Payload(
                    salt=salts[_SALT_BYTES * index : _SALT_BYTES * (index + 1)],
                    fingerprint=requests[index].fingerprint() if request.request_id else b"",
                    request_id=request.request_id,
                    subject_id=request.subject_id,
                    account_id=request.account_id,
                    previous_decision_id=request.previous_decision_id,
                    inputs=list(map(request.inputs.get, stage.layout.inputs)),
                    observed=request.observed,
                    numbers=numbers,
                    new_words=case.new_words,
                    plan=plan,
                    reasons=reasons(decision),
                    remote_scores=case.remote_scores,
                )
                as_of = time if request.as_of is None else request.as_of
                answers[index] = Logged("" if request.dry_run else ids[index], time, as_of, decision, payload)
        return answers

    def _resolve(self, request: Request) -> tuple[Policy, Request]:
        """The policy that decides it, and the request with all that a follow-up inherits."""
        for name in ("request_id", "subject_id", "account_id"):
            if len(getattr(request, name)) > LONGEST_ID:
                raise InputError.on(name, f"{name} may hold {LONGEST_ID} characters at most")
        if request.previous_decision_id:
            return self._follow_up(request)
        if not request.policy:
            raise InputError.on("policy", f"policy is required{suggest('', self.policies)}")
        if request.policy not in self.policies:
            raise NotFoundError(f"no policy {shown(request.policy)}{suggest(request.policy, self.policies)}")
        return self.policies[request.policy], request

    def _follow_up(self, request: Request) -> tuple[Policy, Request]:
        previous = self.archive.get(request.previous_decision_id)
        decision, payload = previous.decision, previous.payload
        inherited = {
            "policy": decision.policy,
            "subject_id": payload.subject_id,
            "account_id": payload.account_id,
        }
        for name, value in inherited.items():
            if getattr(request, name) not in ("", value):
                raise InputError.on(name, f"{name} differs from that of the previous decision")
        return self.policy_at(decision.policy, decision.policy_version), msgspec.structs.replace(
            request,
            **inherited,
            inputs=previous.inputs | request.inputs,
            observed=payload.observed | {decision.stage: decision.option} | request.observed,
        )

    def policy_at(self, name: str, version: str) -> Policy:
        serving = self.policies.get(name)
        return serving if serving and serving.version == version else self.archive.policy(version)


def _repeat(request: Request, first: Logged) -> Answer:
    if request.fingerprint() == first.payload.fingerprint:
        return first
    return ConflictError(f"the request id {shown(request.request_id)} was already used for other content")

"""The decide path, on a block of requests: find retries, lock, read history, evaluate, write with reservations, commit."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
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
from decision.journal.records import Event, Record, new_ids, new_salts
from decision.journal.sqlite import DuplicateError
from decision.policy.history import Past
from decision.runtime.archive import Archive, Logged, Payload, Trial
from decision.runtime.experiment import CHAMPION, Experiment, experiment_of
from decision.runtime.pasts import Pasts, events_of
from decision.runtime.policy import Decision, Policy, work_out_together
from decision.times import now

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
    key: bytes | None
    sent: Request
    request: Request  # with all that a follow-up inherits
    amended: dict[str, Any]
    policy: Policy
    as_of: int
    case: Case
    trial: Trial | None


Answer = Logged | DecisionError


class Decider:
    """For one thread at a time."""

    def __init__(self, policies: Iterable[Policy], journal: Journal) -> None:
        self.archive = Archive(journal)
        self.policies: dict[str, Policy] = {}
        self._experiments: dict[Policy, Experiment] = {}
        self._by_version: dict[str, Policy] = {}
        for policy in policies:
            first = self.policies.setdefault(policy.name, policy)
            if first.version != policy.version:
                labels = " and ".join(each.definition.bundle.label for each in (first, policy))
                raise PolicyError(f"{labels} are both named '{policy.name}'")
            if experiment := experiment_of(policy):
                self._experiments[policy] = experiment
            for each in (*(experiment.variants.values() if experiment else ()), policy):
                journal.add_version(each.version, each.name, each.definition.bundle)
                self._by_version[each.version] = each

    def decide(self, requests: Sequence[Request]) -> list[Answer]:
        """One answer a request, all on disk. If the journal fails, so does the whole block."""
        for _ in requests:
            # Another process may log one of them meanwhile. The next round finds it as a retry.
            with suppress(DuplicateError):
                return self._decide(requests)
        return self._decide(requests)

    def revive(self, logged: Logged) -> Decision:
        """A logged decision with its own policy version, so that it can be asked more."""
        policy, payload = self.policy_at(logged.decision.policy_version), logged.payload
        case = policy.engine.encoder.encode(logged.inputs, payload.observed)
        case = policy.engine.encoder.as_logged(case, logged.as_of, payload.history, dict(payload.remote_scores))
        step = policy.engine.stage(case.observed, list(policy.definition.spec.decisions).index(logged.decision.stage))
        numbers = policy.engine.outputs(step.program, [case])[0].tolist()
        numbers[:HEADER] = logged.decision.numbers[:HEADER]  # a person may have chosen
        decision = Decision(policy, step, case, numbers)
        decision.timing = payload.timing
        return decision

    def policy_at(self, version: str) -> Policy:
        return self._by_version.get(version) or self.archive.policy(version)

    def _decide(self, requests: Sequence[Request]) -> list[Answer]:
        archive, time, keys = self.archive, now(), [request.key() for request in requests]
        earlier = {
            key: archive.unpack(record) for key, record in archive.journal.by_request(list(filter(None, keys))).items()
        }
        answers: dict[int, Answer] = {}
        fresh = []
        for place, (request, key) in enumerate(zip(requests, keys, strict=True)):
            try:
                if key in earlier:
                    answers[place] = _repeat(request, earlier[key])
                else:
                    fresh.append(self._prepare(place, key, request, time))
            except (InputError, NotFoundError, ForbiddenError) as error:
                answers[place] = error

        with_history = [each for each in fresh if each.policy.horizons]
        records: list[Record] = []
        events: list[Event] = []
        with archive.transaction() if any(not each.request.dry_run for each in with_history) else nullcontext():
            pasts = Pasts(
                archive.journal, [(each.policy, each.request.subject_id, each.as_of) for each in with_history]
            )
            for wave in _waves(fresh, {each.request.subject_id for each in with_history}):
                answers |= {each.place: _repeat(each.sent, earlier[each.key]) for each in wave if each.key in earlier}
                decided = _evaluate(
                    [each for each in wave if each.key not in earlier], pasts, self._experiments, answers
                )
                for (pending, decision), new_id, salt in zip(
                    decided, new_ids(len(decided), time), new_salts(len(decided)), strict=True
                ):
                    dry_run = pending.request.dry_run
                    logged = answers[pending.place] = Logged(
                        "" if dry_run else new_id, time, pending.as_of, decision, _payload(pending, decision, salt)
                    )
                    if not dry_run:
                        records.append(archive.pack(logged, pending.request.caller, pending.key))
                        events += (added := list(events_of(logged, decision)))
                        pasts.add(added)
                        if pending.key:
                            earlier[pending.key] = logged
            if records:
                with archive.transaction():
                    archive.journal.add_decisions(records)
                    archive.journal.add_events(events)
        return [answers[place] for place in range(len(requests))]

    def _prepare(self, place: int, key: bytes | None, sent: Request, time: int) -> _Pending:
        check_ids(sent, "request_id", "subject_id", "account_id")
        as_of = time if sent.as_of is None else sent.as_of
        if sent.previous_decision_id:
            policy, request, amended, trial = self._follow_up(sent, time, as_of)
        elif sent.policy in self.policies:
            policy, request, amended, trial = self.policies[sent.policy], sent, {}, None
        elif sent.policy:
            raise NotFoundError(f"no policy {shown(sent.policy)}{suggest(sent.policy, self.policies)}")
        else:
            raise InputError.on("policy", f"policy is required{suggest('', self.policies)}")
        if not request.subject_id and (policy.horizons or policy in self._experiments):
            cause = "reads the subject's history" if policy.horizons else "runs an experiment"
            raise InputError.on("subject_id", f"subject_id is required, as '{policy.name}' {cause}")
        return _Pending(
            place,
            key,
            sent,
            request,
            amended,
            policy,
            as_of,
            policy.engine.encoder.encode(request.inputs, request.observed),
            trial,
        )

    def _follow_up(
        self, request: Request, time: int, as_of: int
    ) -> tuple[Policy, Request, dict[str, Any], Trial | None]:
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
        require_open(previous, time, as_of)
        amended = {name: before.get(name) for name, value in request.inputs.items() if value != before.get(name)}
        whole = msgspec.structs.replace(
            request, **inherited, inputs=before | request.inputs, observed=settled | request.observed
        )
        return self.policy_at(decision.policy_version), whole, amended, Trial.following(payload.trial)


def check_ids(holder: object, *names: str) -> None:
    for name in names:
        text = getattr(holder, name)
        if len(text) > LONGEST_ID:
            raise InputError.on(name, f"{name} may hold {LONGEST_ID} characters at most")
        if text != text.strip():  # or "c-17 " would be another person, with a clean history
            raise InputError.on(name, f"{name} cannot start or end with white space")


def require_open(previous: Logged, time: int, as_of: int) -> None:
    """Both clocks count, so that backdating cannot revive a decision whose facts have gone stale."""
    if max(time - previous.time, as_of - previous.as_of) > previous.lifetime:
        days = previous.decision.layout.expires_after_days
        raise ForbiddenError(f"that decision expired after {days:g} days; ask for a new one")


def _waves(block: list[_Pending], watched_subjects: set[str]) -> Iterable[list[_Pending]]:
    """A request waits for an earlier one with its request id, or for a subject whose history is read."""
    waves: dict[int, list[_Pending]] = defaultdict(list)
    next_wave: Counter[object] = Counter()
    for pending in block:
        subject = pending.request.subject_id if pending.request.subject_id in watched_subjects else None
        wave = max(next_wave[pending.key], next_wave[subject])
        waves[wave].append(pending)
        for shared in filter(None, (pending.key, subject)):
            next_wave[shared] = wave + 1
    return [waves[wave] for wave in sorted(waves)]


def _evaluate(
    wave: list[_Pending], pasts: Pasts, experiments: dict[Policy, Experiment], answers: dict[int, Answer]
) -> list[tuple[_Pending, Decision]]:
    """The decisions, in order. An account that fails gets its error in `answers`."""
    by_policy: dict[Policy, list[_Pending]] = defaultdict(list)
    for pending in wave:
        by_policy[pending.policy].append(pending)
    decided = []
    for policy, group in by_policy.items():
        dated, experiment = policy.engine.encoder.dated, experiments.get(policy)
        requests = [each.request for each in group]
        known = [pasts.of(policy, each.subject_id, each.account_id, each.previous_decision_id) for each in requests]
        cases = [dated(each.case, each.as_of, past) for each, past in zip(group, known, strict=True)]
        by_arm = {CHAMPION: policy.decide_cases(cases)}
        for name, variant in experiment.variants.items() if experiment else ():
            by_arm[name] = variant.decide_cases(
                [_for_variant(variant, *each) for each in zip(requests, cases, known, strict=True)]
            )
        for index, pending in enumerate(group):
            result = by_arm[CHAMPION][index]
            if experiment and not pending.request.previous_decision_id:
                assigned = experiment.assign(
                    pending.request.subject_id, {arm: each[index] for arm, each in by_arm.items()}
                )
                result, pending = (
                    (assigned, pending)
                    if isinstance(assigned, DecisionError)
                    else (assigned.decision, pending._replace(trial=assigned.trial))
                )
            if isinstance(result, DecisionError):
                answers[pending.place] = result
            else:
                decided.append((pending, result))
    work_out_together(decision for _, decision in decided)
    return sorted(decided, key=lambda pair: pair[0].place)


def _for_variant(variant: Policy, request: Request, case: Case, past: Past) -> Case | InputError:
    try:
        return variant.engine.encoder.dated(
            variant.engine.encoder.encode(request.inputs, request.observed), case.now, past
        )
    except InputError as error:
        return error


def _payload(pending: _Pending, decision: Decision, salt: bytes) -> Payload:
    request, layout = pending.request, decision.layout
    return Payload(
        salt=salt,
        fingerprint=pending.sent.fingerprint() if pending.key else b"",
        request_id=request.request_id,
        subject_id=request.subject_id,
        account_id=request.account_id,
        previous_decision_id=request.previous_decision_id,
        inputs=list(map(request.inputs.get, layout.inputs)),
        history=decision.history_numbers,
        observed=request.observed,
        numbers=list(decision.numbers),
        new_words=decision.case.new_words,
        plan=decision.plan,
        reasons=decision.reasons,
        timing=decision.timing,
        remote_scores=decision.case.remote_scores,
        amended=pending.amended,
        trial=pending.trial,
    )


def _repeat(request: Request, first: Logged) -> Answer:
    if request.fingerprint() == first.payload.fingerprint:
        return first
    return ConflictError(f"the request id {shown(request.request_id)} was already used for other content")

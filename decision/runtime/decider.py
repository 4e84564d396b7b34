"""Answers requests: finds retries, resolves policies and follow-ups, and gathers the rest into blocks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from decision.engine.cases import Case, Cases
from decision.errors import ForbiddenError, InputError, NotFoundError, PolicyError, shown, suggest
from decision.journal.journal import Journal
from decision.journal.store import DuplicateError
from decision.runtime.archive import Archive, Logged, Trial, has_successor
from decision.runtime.blocks import Answer, log_blocks, repeat
from decision.runtime.experiment import Experiment, experiment_of
from decision.runtime.policy import Decision, Policy
from decision.runtime.requests import Block, Entry, Request, check_id, checked_id
from decision.times import now, require_plausible

_Result = TypeVar("_Result")


def until_alone(work: Callable[[], _Result], items: int) -> _Result:
    """Another writer may store one of the items meanwhile. The next round finds that one as a repeat."""
    for _ in range(items + 1):
        with suppress(DuplicateError):
            return work()
    return work()


@dataclass(frozen=True)
class Lineup:
    """The policies that are served together."""

    policies: dict[str, Policy]
    experiments: dict[Policy, Experiment]
    by_version: dict[str, Policy]  # with their challengers and shadows
    approved: Collection[str] | None  # the versions that may decide, if not all

    @classmethod
    def of(cls, policies: Iterable[Policy], approved: Collection[str] | None = None) -> "Lineup":
        lineup = cls({}, {}, {}, approved)
        for policy in policies:
            first = lineup.policies.setdefault(policy.name, policy)
            if first.version != policy.version:
                labels = " and ".join(each.definition.bundle.label for each in (first, policy))
                raise PolicyError(f"{labels} are both named '{policy.name}'")
            if experiment := experiment_of(policy):
                lineup.experiments[policy] = experiment
            for each in (*(experiment.variants.values() if experiment else ()), policy):
                lineup.by_version[each.version] = each
        return lineup


class Decider:
    """For one thread at a time."""

    def __init__(self, policies: Iterable[Policy], journal: Journal) -> None:
        self.archive, self.lineup = Archive(journal), Lineup.of(policies)
        self._retired: dict[str, Policy] = {}
        self._store_versions(self.lineup)

    @property
    def policies(self) -> dict[str, Policy]:
        return self.lineup.policies

    @property
    def experiments(self) -> dict[Policy, Experiment]:
        return self.lineup.experiments

    def activate(self, lineup: Lineup, who: str) -> list[Policy]:
        """Logs the change, and only then makes it. Returns the policies that are new."""
        journal, old = self.archive.journal, self.lineup
        fresh = [policy for version, policy in lineup.by_version.items() if version not in old.by_version]
        self._store_versions(lineup)
        with journal.transaction():
            for name, policy in lineup.policies.items():
                if (
                    name not in old.policies
                    or old.policies[name].version != policy.version
                    or any(each.name == name for each in fresh)
                ):
                    variants = [
                        version
                        for version, each in lineup.by_version.items()
                        if each.name == name and each is not policy
                    ]
                    journal.add_act("activate", who, policy=name, version=policy.version, variants=variants)
            for name in old.policies.keys() - lineup.policies.keys():
                journal.add_act("retire", who, policy=name, version=old.policies[name].version)
        self.lineup, self._retired = lineup, old.by_version  # follow-ups will ask for these next
        return fresh

    def decide(self, requests: Sequence[Request]) -> list[Answer]:
        """One answer a request, all on disk. If the journal fails, so does the whole block."""
        return until_alone(lambda: self._decide(requests), len(requests))

    def decide_block(self, block: Block) -> dict[int, Answer]:
        """The same for requests that are already in columns, by each entry's place."""

        def attempt() -> dict[int, Answer]:
            earlier = self.archive.by_request([entry.key for entry in block.entries])
            return log_blocks(self.archive, [block], self.experiments, earlier, now())

        return until_alone(attempt, len(block.entries))

    def revive(self, logged: Logged) -> Decision:
        """A logged decision with its own policy version, so that it can be asked more."""
        policy, payload = self.policy_at(logged.decision.policy_version), logged.payload
        case = policy.engine.encoder.encode(logged.inputs, payload.observed)
        case = policy.engine.encoder.as_logged(
            case, logged.as_of, logged.clock, payload.history, dict(payload.remote_scores)
        )
        step = policy.engine.stage(case.observed, list(policy.definition.spec.decisions).index(logged.decision.stage))
        numbers = policy.engine.outputs(step.program, Cases.of([case]))[0].tolist()
        chosen = slice(logged.decision.layout.first_fact)
        numbers[chosen] = logged.decision.numbers[chosen]  # a person or a run's limits may have chosen
        decision = Decision(policy, step, case, numbers)
        decision.timing = payload.timing
        return decision

    def require_approved(self, logged: Logged) -> None:
        if self.lineup.approved is not None and logged.decision.policy_version not in self.lineup.approved:
            raise ForbiddenError("that decision's policy version is no longer approved; ask for a new one")

    def policy_at(self, version: str) -> Policy:
        return self.lineup.by_version.get(version) or self._retired.get(version) or self.archive.policy(version)

    def _store_versions(self, lineup: Lineup) -> None:
        for version, policy in lineup.by_version.items():
            self.archive.journal.add_version(version, policy.name, policy.definition.bundle)

    def _decide(self, requests: Sequence[Request]) -> list[Answer]:
        time, keys = now(), [request.key() for request in requests]
        earlier = self.archive.by_request(keys)
        answers: dict[int, Answer] = {}
        groups: dict[tuple[Policy, tuple[str, ...]], list[tuple[Case, Entry]]] = defaultdict(list)
        for place, (request, key) in enumerate(zip(requests, keys, strict=True)):
            try:
                if key in earlier:
                    answers[place] = repeat(request.fingerprint(), request.request_id, earlier[key])
                else:
                    policy, case, entry = self.prepare(place, key, request, time, time)
                    groups[policy, case.observed].append((case, entry))
            except (InputError, NotFoundError, ForbiddenError) as error:
                answers[place] = error
        blocks = [
            Block(policy, Cases.of([case for case, _ in group]), [entry for _, entry in group])
            for (policy, _), group in groups.items()
        ]
        answers |= log_blocks(self.archive, blocks, self.experiments, {}, time)
        return [answers[place] for place in range(len(requests))]

    def prepare(
        self, place: int, key: bytes | None, sent: Request, time: int, usual_as_of: int
    ) -> tuple[Policy, Case, Entry]:
        """Checks a request, and finds the policy version that decides it."""
        check_id("request_id", sent.request_id)
        fingerprint = sent.fingerprint() if key else b""
        subject = checked_id("subject_id", sent.subject_id)
        account = checked_id("account_id", sent.account_id)
        if (subject, account) != (sent.subject_id, sent.account_id):
            sent = msgspec.structs.replace(sent, subject_id=subject, account_id=account)
        if not sent.dry_run:
            require_plausible(sent.as_of, time, "as_of")
        as_of = usual_as_of if sent.as_of is None else sent.as_of
        if sent.previous_decision_id:
            policy, request, amended, trial = self._follow_up(sent, time, as_of)
        elif sent.policy in self.policies:
            policy, request, amended, trial = self.policies[sent.policy], sent, None, None
        elif sent.policy:
            raise NotFoundError(f"no policy {shown(sent.policy)}{suggest(sent.policy, self.policies)}")
        else:
            raise InputError.on("policy", f"policy is required{suggest('', self.policies)}")
        if not request.subject_id and policy.needs_subject:
            raise InputError.on("subject_id", policy.needs_subject)
        entry = Entry(
            place=place,
            key=key,
            subject_id=request.subject_id,
            account_id=request.account_id,
            inputs=list(map(request.inputs.get, policy.definition.spec.inputs)),
            observed=request.observed,
            request_id=sent.request_id,
            fingerprint=fingerprint,
            caller=sent.caller,
            dry_run=sent.dry_run,
            previous_decision_id=sent.previous_decision_id,
            amended=amended,
            trial=trial,
        )
        case = policy.engine.encoder.encode(request.inputs, request.observed, as_of, None if sent.dry_run else time)
        return policy, case, entry

    def _follow_up(
        self, request: Request, time: int, as_of: int
    ) -> tuple[Policy, Request, dict[str, Any] | None, Trial | None]:
        previous = self.archive.get(request.previous_decision_id)
        decision, payload, before = previous.decision, previous.payload, previous.inputs
        inherited = {"policy": decision.policy, "subject_id": previous.subject_id, "account_id": previous.account_id}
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
            raise has_successor(override.id)
        require_open(previous, time, as_of)
        self.require_approved(previous)
        amended = {name: before.get(name) for name, value in request.inputs.items() if value != before.get(name)}
        whole = msgspec.structs.replace(
            request, **inherited, inputs=before | request.inputs, observed=settled | request.observed
        )
        return self.policy_at(decision.policy_version), whole, amended, Trial.following(payload.trial)


def require_open(previous: Logged, time: int, as_of: int) -> None:
    """Both clocks count, so that backdating cannot revive a decision whose facts have gone stale."""
    if max(time - previous.time, as_of - previous.as_of) > previous.lifetime:
        days = previous.decision.layout.expires_after_days
        raise ForbiddenError(f"that decision expired after {days:g} days; ask for a new one")

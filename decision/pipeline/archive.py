"""Reads logged decisions back, and the policy versions that made them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from decision.engine.run.inputs import InputRows
from decision.errors import ForbiddenError, NotFoundError, shown
from decision.journal.journal import Journal
from decision.journal.payload import unpack_payload
from decision.journal.records import StoredDecision, lock_names, override_key
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decision import Decision, LogEntry, Source
from decision.pipeline.history.reader import EventReader
from decision.pipeline.selection.stored_versions import StoredVersions
from decision.policy.text.schema import OutcomeSpec

EarlierDecisions = dict[bytes | None, Decision | None]  # by request key. None for a decision that was erased


class Archive:
    def __init__(self, journal: Journal, versions: StoredVersions | None = None) -> None:
        self.journal = journal
        self.events = EventReader(journal)
        self.at_hand: dict[str, CompiledPolicy] = {}  # by version: those that need not be compiled again
        self._versions = versions or StoredVersions()

    def policy(self, version: str) -> CompiledPolicy:
        return self.at_hand.get(version) or self._versions.policy(self.journal, version)

    def declared_outcomes(self, version: str) -> dict[str, OutcomeSpec]:
        if policy := self.at_hand.get(version):
            return policy.definition.spec.outcomes
        return self._versions.outcomes(self.journal, version)

    def unpack(self, stored: StoredDecision) -> Decision:
        payload = unpack_payload(stored.payload)
        entry = LogEntry(stored.id, stored.time, stored.as_of, stored.caller, stored.run, payload)
        return Decision(self.journal.layout(stored.layout), payload.numbers, payload.new_words, None, entry)

    def get(self, decision_id: str) -> Decision:
        for stored in self.journal.by_id([decision_id]).values():
            return self.unpack(stored)
        raise no_such_decision(decision_id)

    @contextmanager
    def locked(self, decision_id: str) -> Iterator[Decision]:
        """A transaction in which this decision can be neither erased nor given a successor by anyone else."""
        logged = self.get(decision_id)
        with self.journal.transaction(lock_names(logged.subject_id or decision_id, logged.ids)):
            yield self.get(decision_id)  # it may have been erased while the lock was awaited

    def by_request(self, keys: Sequence[bytes | None]) -> EarlierDecisions:
        found = self.journal.by_request(keys)
        return {key: self.unpack(stored) if stored.payload else None for key, stored in found.items()}

    def override_of(self, decision_id: str) -> Decision | None:
        return next(iter(self.by_request([override_key(decision_id)]).values()), None)

    def ancestors(self, decision: Decision) -> list[Decision]:
        """The decisions that led to this one, oldest first, as far back as they have not been erased."""
        found: list[Decision] = []
        while previous := self.journal.by_id([decision.payload.previous_decision_id]):
            decision = self.unpack(previous[decision.payload.previous_decision_id])
            found.insert(0, decision)
        return found

    def first_id(self, decision: Decision) -> str:
        """The id of the decision that began its case."""
        earlier = self.ancestors(decision) if decision.payload.previous_decision_id else []
        return [*earlier, decision][0].id

    def case_of(self, decision: Decision) -> list[Decision]:
        """The first decision of its case and every follow-up and override, oldest first."""
        steps = [*self.ancestors(decision), decision][:1]
        latest = steps
        while latest := list(map(self.unpack, self.journal.following([each.id for each in latest]))):
            steps = steps + sorted(latest, key=lambda each: each.id)
        return steps

    def rebuild_decision(self, logged: Decision) -> Decision:
        """A logged decision with its own policy version, so that it can be explained or checked again."""
        policy = self.policy(logged.policy_version)
        payload = logged.payload
        row = policy.encoder.encode(logged.inputs, payload.observed)
        row = policy.encoder.as_logged(
            row, logged.entry.as_of, logged.clock, payload.history, dict(payload.remote_scores)
        )
        stage = policy.engine.stage(row.observed, list(policy.definition.spec.decisions).index(logged.stage))
        numbers = policy.engine.outputs(stage.program, InputRows.of([row]))[0].tolist()
        chosen = slice(logged.layout.first_fact)
        numbers[chosen] = logged.numbers[chosen]  # a person or a run's limits may have chosen
        return Decision(stage.layout, numbers, row.new_words, Source(policy, stage, row), logged.entry)


def no_such_decision(decision_id: str) -> NotFoundError:
    return NotFoundError(f"no decision has the id {shown(decision_id)}, or it was erased")


def has_successor(successor_id: str) -> ForbiddenError:
    return ForbiddenError(f"that decision was already followed up or overridden by {successor_id}; go on from that one")

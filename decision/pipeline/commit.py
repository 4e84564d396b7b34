"""Decides blocks of requests and logs them in one commit, with their subjects locked and their contacts reserved."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import repeat
from typing import Any

import numpy as np

from decision.engine.compile.layout import CHOICE, FIRST_NEW_WORD
from decision.errors import ConflictError, DecisionError, shown
from decision.journal.journal import Journal
from decision.journal.payload import Payload, pack_payload
from decision.journal.records import Event, lock_names, new_ids, new_salts
from decision.pipeline.archive import Archive, EarlierDecisions, has_successor, no_such_decision
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Answer, Decisions, Results, decide_dated
from decision.pipeline.decision import Decision, LogEntry
from decision.pipeline.history.histories import Histories
from decision.pipeline.history.new_events import NewEvents
from decision.pipeline.requests import RequestDetails, Requests
from decision.pipeline.selection.experiment import Experiments, needs_of
from decision.pipeline.turns import Turns

_TRIES_WITHOUT_LOCKS = 3


@dataclass
class Commit:
    """What some blocks come to on the history that was read, before it is written."""

    time: int
    histories: Histories | None = None  # None if no policy reads any
    earlier: EarlierDecisions = field(default_factory=dict)
    closed: dict[str, DecisionError] = field(default_factory=dict)  # the decisions that cannot be followed up
    results: Results = field(default_factory=Results)
    events: list[Event] = field(default_factory=list)
    ids: dict[int, str] = field(default_factory=dict)  # by place, so that decisions made in several parts sort in order
    to_log: list[tuple[Decisions, Sequence[bytes | None]]] = field(default_factory=list)  # with their request keys

    def state(self) -> object:
        """Before any deciding, it is equal for two commits only if they read the same from the journal."""
        return self.histories and self.histories.state, set(self.earlier), set(self.closed)

    def decide(self, blocks: Sequence[Requests], experiments: Experiments) -> None:
        """Each request sees what those before it reserve."""
        if self.histories:
            self.histories.attach()
        rounds = list(_rounds(blocks))
        for some in rounds:
            more_follow = some is not rounds[-1]
            fresh = [requests for requests in map(self._without_repeats, some) if len(requests)]
            if self.histories and fresh:
                if some is not rounds[0]:
                    self.histories.put_last(fresh)
                decided = Turns(self.histories, experiments).decide(fresh, more_follow)
            else:
                decided = [(decide_dated(block, experiments.get(block.policy)), block) for block in fresh]
            self.ids.clear()
            if len(decided) > 1:
                places = sorted(place for block in fresh for place in block.places.tolist())
                self.ids |= zip(places, new_ids(len(places), self.time), strict=True)
            for results, requests in decided:
                self.add(results, requests, more_follow)

    def add(self, results: Results, requests: Requests, more_follow: bool = False) -> None:
        """Gives fresh decisions their log entries and their events."""
        self.results.errors |= results.errors
        for part in (each for each in results.parts if len(each.places)):
            self.results.parts.append(part)
            assert part.source is not None
            own = requests
            if len(part.places) < len(requests):
                own = requests[np.flatnonzero(np.isin(requests.places, part.places))]
            details = own.details
            ids = [self.ids[place] for place in part.places.tolist()] if self.ids else None
            part.entries = _log_entries(part, requests, details, self.time, ids)
            part.trials = [entry.payload.trial for entry in part.entries] if any(details.trials) else part.trials
            if requests.dry_run:
                continue
            self.to_log.append((part, details.keys))
            if part.source[0].adds_events:
                added = part.events_added(details.previous_ids)
                self.events += NewEvents(own).for_the_journal(added, [entry.id for entry in part.entries], self.time)
            if more_follow:
                for key, previous_id, decision in zip(details.keys, details.previous_ids, part.rows(), strict=True):
                    if key:
                        self.earlier[key] = decision
                    if previous_id:
                        self.closed[previous_id] = has_successor(decision.id)

    def stored_forms(self, journal: Journal) -> list[tuple[Any, ...]]:
        """The fields of a `StoredDecision` for each decision that is to be logged."""
        stored = []
        for part, keys in self.to_log:
            layout = part.layout
            layout_key = journal.layout_key(layout)
            for (decision_id, time, as_of, caller, run, payload), key in zip(part.entries, keys, strict=True):
                packed = pack_payload(payload)
                option = layout.options[int(payload.numbers[CHOICE])].name
                trial = payload.trial
                arm = trial.arm if trial else ""
                propensity = trial.chances.get(option, 1.0) if trial else 1.0
                digest = sha256(packed).digest()
                envelope = (
                    decision_id,
                    time,
                    as_of,
                    caller,
                    layout.version,
                    layout_key,
                    option,
                    arm,
                    propensity,
                    run,
                    digest,
                )
                ids = (payload.subject_id or None, payload.account_id or None)
                stored.append((*envelope, key, *ids, packed, payload.previous_decision_id or None))
        return stored

    def _without_repeats(self, requests: Requests) -> Requests:
        """Answers the retries, and the follow-ups of cases that have gone on."""
        if requests.dry_run or not (self.earlier or self.closed):
            return requests
        details = requests.details
        answers: dict[int, Answer] = {}
        fresh = []
        for row, place in enumerate(requests.places.tolist()):
            if details.keys[row] in self.earlier:
                first = self.earlier[details.keys[row]]
                answers[place] = answer_to_retry(details.fingerprints[row], details.request_ids[row], first)
            elif details.previous_ids[row] in self.closed:
                answers[place] = self.closed[details.previous_ids[row]]
            else:
                fresh.append(row)
        self.results.add_rows(answers)
        return requests[np.array(fresh, np.int64)] if answers else requests


def decide_and_log(
    archive: Archive, blocks: Sequence[Requests], experiments: Experiments, earlier: EarlierDecisions, time: int
) -> Results:
    """When this returns, the decisions are on disk. `earlier` holds what the requests' keys have logged before."""
    journal = archive.journal
    locks: set[str] = set()
    follow_ups: dict[str, list[bytes | None]] = defaultdict(list)  # their request keys, by previous decision
    for block in blocks:
        if block.dry_run:
            continue
        details = block.details
        block.inputs.clock[:] = time
        if any(details.previous_ids) or _uses_events(block.policy, experiments):
            locks.update(*locks_by_row(block, experiments))
            for previous_id, key in zip(details.previous_ids, details.keys, strict=True):
                if previous_id:
                    follow_ups[previous_id].append(key)

    reads_history = any(needs_of(each.policy, experiments).features for each in blocks)

    def read() -> Commit:
        commit = Commit(time, Histories(archive.events, blocks, experiments) if reads_history else None, dict(earlier))
        if follow_ups:  # another writer may have logged a retry or a successor while the lock was awaited
            commit.earlier |= archive.by_request([key for keys in follow_ups.values() for key in keys])
            commit.closed = closed_cases(journal, list(follow_ups))
        return commit

    def work_out(commit: Commit) -> list[tuple[Any, ...]]:
        commit.decide(blocks, experiments)
        return commit.stored_forms(journal)

    # Slow work is done without the locks, so that others need not wait for it. It holds if what it read is unchanged.
    if any(calls_remote(block.policy, experiments) for block in blocks):
        tries_without_locks = _TRIES_WITHOUT_LOCKS
    else:
        tries_without_locks = 1 if not locks or blocks[0].run else 0
    for _ in range(tries_without_locks):
        commit = read()
        state = commit.state()
        stored = work_out(commit)
        if not stored:
            return commit.results
        with journal.transaction(locks):
            if not locks or read().state() == state:
                journal.add_decisions(stored, commit.events)
                return commit.results
    with journal.transaction(locks):
        commit = read()
        journal.add_decisions(work_out(commit), commit.events)
    return commit.results


def locks_by_row(block: Requests, experiments: Experiments) -> list[list[str]]:
    """For each request, what must be locked while it is decided."""
    details = block.details
    uses_events = _uses_events(block.policy, experiments)
    return [
        lock_names(subject or previous_id, ids) if (uses_events or previous_id) and not block.dry_run else []
        for subject, ids, previous_id in zip(details.subject_ids, details.ids, details.previous_ids, strict=True)
    ]


def _uses_events(policy: CompiledPolicy, experiments: Experiments) -> bool:
    return experiments.get(policy, policy).uses_events


def calls_remote(policy: CompiledPolicy, experiments: Experiments) -> bool:
    return experiments.get(policy, policy.definition).is_remote


def closed_cases(journal: Journal, ids: Sequence[str]) -> dict[str, DecisionError]:
    """For each of these decisions that has been erased or has a successor, the error that a follow-up gets."""
    errors: dict[str, DecisionError] = {key: has_successor(later) for key, later in journal.successors(ids).items()}
    return errors | {key: no_such_decision(key) for key in set(ids) - journal.versions_of(ids).keys()}


def answer_to_retry(fingerprint: bytes, request_id: str, first: Decision | None) -> Answer:
    if first is None:
        return ConflictError("that request was decided before, and its decision has since been erased")
    if fingerprint == first.payload.fingerprint:
        return first
    return ConflictError(f"the request id {shown(request_id)} was already used for other content")


def _rounds(blocks: Sequence[Requests]) -> Iterator[Sequence[Requests]]:
    """A request waits a round for an earlier one with its key or its previous decision."""
    names: list[object] = []
    for block in blocks:
        names += filter(None, block.details.keys)
        names += filter(None, block.details.previous_ids)
    if len(set(names)) == len(names):
        yield blocks
        return
    rounds: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    next_round: Counter[object] = Counter()
    order = [(place, index, row) for index, each in enumerate(blocks) for row, place in enumerate(each.places.tolist())]
    for _, index, row in sorted(order):
        details = blocks[index].details
        own = list(filter(None, (details.keys[row], details.previous_ids[row])))
        number = max((next_round[name] for name in own), default=0)
        rounds[number][index].append(row)
        for name in own:
            next_round[name] = number + 1
    for number in sorted(rounds):
        yield [blocks[index][np.array(rows)] for index, rows in rounds[number].items()]


def _log_entries(
    part: Decisions, requests: Requests, details: RequestDetails, time: int, ids: list[str] | None
) -> list[LogEntry]:
    assert part.source is not None
    layout = part.layout
    inputs = part.source[2]
    count = len(part.places)
    sent = details.inputs
    if part.source[0] is not requests.policy:  # a challenger may list its inputs in another order
        order = list(map(list(requests.policy.definition.spec.inputs).index, layout.inputs))
        sent = [[row[index] for index in order] for row in sent]
    numbers = part.numbers.tolist()
    new_words = part.new_words.tolist()
    if any(new_words):
        new_words = list(map(_own_words, numbers, repeat(layout.text_slots), new_words))
    first = len(layout.inputs)
    payloads = map(
        Payload,
        new_salts(count),
        details.fingerprints,
        details.request_ids,
        details.subject_ids,
        details.account_ids,
        details.previous_ids,
        sent,
        inputs.rows[:, first : first + len(layout.history)].tolist(),
        details.observed,
        numbers,
        new_words,
        part.plans,
        part.reasons,
        part.timings,
        inputs.remote_scores.tolist(),
        details.amended,
        details.overrides,
        [own or inherited for own, inherited in zip(part.trials, details.trials, strict=True)],
        repeat(requests.allocation is not None and layout.limited is not None),
        repeat(not requests.dry_run),
    )
    ids = [""] * count if requests.dry_run else ids or new_ids(count, time)
    return list(map(LogEntry, ids, repeat(time), inputs.now.tolist(), details.callers, repeat(requests.run), payloads))


def _own_words(numbers: list[float], text_slots: list[int], words: list[str]) -> list[str]:
    """Renumbers in place. A table's rows share one list of words, and no record may hold another account's."""
    own: dict[str, int] = {}
    for slot in text_slots:
        if numbers[slot] >= FIRST_NEW_WORD:
            numbers[slot] = FIRST_NEW_WORD + own.setdefault(words[int(numbers[slot]) - FIRST_NEW_WORD], len(own))
    return list(own)

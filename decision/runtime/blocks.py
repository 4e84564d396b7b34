"""The path that every logged decision takes: lock subjects, read history, evaluate, write with reservations, commit."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from decision.engine.cases import objects
from decision.engine.layout import FIRST_NEW_WORD
from decision.engine.recommendation import Recommendation
from decision.errors import ConflictError, DecisionError, shown
from decision.journal.journal import Journal
from decision.journal.records import Event, Record, new_ids, new_salts
from decision.runtime.archive import Archive, Earlier, Logged, Payload, has_successor, no_such_decision
from decision.runtime.experiment import Experiment
from decision.runtime.pasts import Pasts, events_of
from decision.runtime.policy import Decisions, Policy
from decision.runtime.requests import Block, Entry
from decision.times import now

Answer = Logged | DecisionError
Experiments = Mapping[Policy, Experiment]


@dataclass
class _Work:
    """What a set of blocks comes to, on the history that was read."""

    pasts: Pasts
    earlier: Earlier
    closed: dict[str, DecisionError]  # the decisions that cannot be followed up, and why not
    answers: dict[int, Answer] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


def log_blocks(
    archive: Archive,
    blocks: Sequence[Block],
    experiments: Experiments,
    earlier: Earlier,
    time: int,
) -> dict[int, Answer]:
    """An answer for each entry's place, all on disk. `earlier` holds what their keys have logged before."""
    journal = archive.journal
    follow_ups = [each for block in blocks for each in block.entries if each.previous_decision_id and not each.dry_run]
    for block in blocks:
        block.cases.clock[:] = np.where([each.dry_run for each in block.entries], block.cases.now, time)

    def work_out(pasts: Pasts) -> _Work:
        # A retry may have been logged by another writer while the lock was awaited.
        retries = archive.by_request([each.key for each in follow_ups])
        work = _Work(
            pasts, earlier | retries, closed_cases(journal, [each.previous_decision_id for each in follow_ups])
        )
        for wave in _waves(blocks):
            for block in wave:
                _answer(archive, _without_repeats(block, work), experiments, work, time)
        return work

    locks = {each.subject_id for block in blocks if block.policy.horizons for each in block.entries if not each.dry_run}
    locks |= {each.subject_id or each.previous_decision_id for each in follow_ups}
    # A batch works without the locks and then sees whether the history held, so that live calls need not wait for it.
    work = work_out(read_pasts(journal, blocks)) if not locks or (blocks[0].run and not follow_ups) else None
    if work is None or work.records:
        with archive.transaction(locks):
            if work is None or locks:
                pasts = read_pasts(journal, blocks)
                work = work if work and work.pasts.stored == pasts.stored else work_out(pasts)
            if work.records:
                journal.add_decisions(work.records)
                journal.add_events(work.events)
    return work.answers


def closed_cases(journal: Journal, ids: Sequence[str]) -> dict[str, DecisionError]:
    """For each of these decisions that has been erased or has a successor, the error that a follow-up gets."""
    errors: dict[str, DecisionError] = {key: has_successor(later) for key, later in journal.successors(ids).items()}
    return errors | {key: no_such_decision(key) for key in set(ids) - journal.versions_of(ids).keys()}


def read_pasts(journal: Journal | None, blocks: Sequence[Block]) -> Pasts:
    return Pasts(
        journal,
        [
            (block.policy, [entry.subject_id for entry in block.entries], int(block.cases.now.min()))
            for block in blocks
            if block.policy.horizons and block.entries
        ],
    )


def evaluate(
    block: Block, pasts: Pasts, experiment: Experiment | None
) -> tuple[list[Decisions], dict[int, DecisionError]]:
    """Decisions and failures, by row of the block."""
    policy = block.policy
    if policy.horizons:
        known = (
            pasts.of(policy, each.subject_id, each.account_id, each.previous_decision_id) for each in block.entries
        )
        block = replace(block, cases=replace(block.cases, pasts=objects(known)))
    policy.engine.encoder.date_all(block.cases)
    if experiment is None:
        return policy.decide_block(block.cases, block.allotment)
    return experiment.evaluate(block)


def rehearse(block: Block, pasts: Pasts, experiment: Experiment | None) -> Iterator[tuple[Entry, Logged, list[Event]]]:
    """What logging would come to, with each request seeing what those before it would reserve."""
    for (wave,) in _waves([block]):
        for part in evaluate(wave, pasts, experiment)[0]:
            entries = [wave.entries[row] for row in part.places.tolist()]
            for entry, logged in zip(entries, _logged(part, entries, wave, now()), strict=True):
                pasts.add(events := list(events_of(logged, part.source.definition, "")))
                yield entry, logged, events


def repeat(fingerprint: bytes, request_id: str, first: Logged | None) -> Answer:
    if first is None:
        return ConflictError("that request was decided before, and its decision has since been erased")
    if fingerprint == first.payload.fingerprint:
        return first
    return ConflictError(f"the request id {shown(request_id)} was already used for other content")


def _waves(blocks: Sequence[Block]) -> Iterator[Sequence[Block]]:
    """A request waits for an earlier one with its key or its previous decision, or for a subject whose history is read."""
    entries = [entry for block in blocks for entry in block.entries]
    watched = {entry.subject_id for block in blocks if block.policy.horizons for entry in block.entries}
    shared = (
        [entry.key for entry in entries if entry.key],
        [entry.subject_id for entry in entries if entry.subject_id in watched],
        [entry.previous_decision_id for entry in entries if entry.previous_decision_id],
    )
    if all(len(set(each)) == len(each) for each in shared):
        yield blocks
        return
    waves: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    next_wave: Counter[object] = Counter()
    order = sorted((e.place, number, row) for number, each in enumerate(blocks) for row, e in enumerate(each.entries))
    for _, number, row in order:
        entry = blocks[number].entries[row]
        subject = entry.subject_id if entry.subject_id in watched else None
        names = list(filter(None, (entry.key, subject, entry.previous_decision_id)))
        wave = max((next_wave[name] for name in names), default=0)
        waves[wave][number].append(row)
        for name in names:
            next_wave[name] = wave + 1
    for wave in sorted(waves):
        yield [blocks[number][np.array(rows)] for number, rows in waves[wave].items()]


def _without_repeats(block: Block, work: _Work) -> Block:
    if not work.earlier and not work.closed:
        return block
    fresh = []
    for row, entry in enumerate(block.entries):
        if entry.key in work.earlier:
            work.answers[entry.place] = repeat(entry.fingerprint, entry.request_id, work.earlier[entry.key])
        elif entry.previous_decision_id in work.closed and not entry.dry_run:
            work.answers[entry.place] = work.closed[entry.previous_decision_id]
        else:
            fresh.append(row)
    return block[np.array(fresh, np.int64)]


def _answer(archive: Archive, block: Block, experiments: Experiments, work: _Work, time: int) -> None:
    if not block.entries:
        return
    parts, errors = evaluate(block, work.pasts, experiments.get(block.policy))
    work.answers |= {block.entries[row].place: error for row, error in errors.items()}
    for part in parts:
        entries, definition = [block.entries[row] for row in part.places.tolist()], part.source.definition
        made = _logged(part, entries, block, time)
        for entry, logged in zip(entries, made, strict=True):
            work.answers[entry.place] = logged
            if not entry.dry_run:
                work.records.append(archive.pack(logged, entry.caller, entry.key, block.run))
                if entry.key:
                    work.earlier[entry.key] = logged
                if entry.previous_decision_id:
                    work.closed[entry.previous_decision_id] = has_successor(logged.id)
                if entry.subject_id and (logged.decision.chosen.channel or definition.emissions):
                    work.events += (added := list(events_of(logged, definition, entry.caller)))
                    work.pasts.add(added)


def _logged(part: Decisions, entries: list[Entry], block: Block, time: int) -> Iterator[Logged]:
    layout, cases, count = part.step.layout, part.cases, len(entries)
    histories = cases.rows[:, len(layout.inputs) : len(layout.inputs) + len(layout.history)].tolist()
    sent_as = list(block.policy.definition.spec.inputs)  # a challenger may list them in another order
    order = None if sent_as == layout.inputs else list(map(sent_as.index, layout.inputs))
    allotted, text_slots = block.allotment is not None and layout.limited is not None, layout.text_slots
    for entry, new_id, salt, as_of, history, numbers, words, plan, reasons, timing, scores, trial in zip(
        *(entries, new_ids(count, time), new_salts(count), cases.now.tolist(), histories, part.numbers.tolist()),
        *(cases.new_words, part.plans, part.reasons, part.timings, cases.remote_scores, part.trials),
        strict=True,
    ):
        words = _own_words(numbers, text_slots, words) if words else words
        payload = Payload(
            salt=salt,
            fingerprint=entry.fingerprint,
            request_id=entry.request_id,
            subject_id=entry.subject_id,
            account_id=entry.account_id,
            previous_decision_id=entry.previous_decision_id,
            inputs=entry.inputs if order is None else [entry.inputs[index] for index in order],
            history=history,
            observed=entry.observed,
            numbers=numbers,
            new_words=words,
            plan=plan,
            reasons=reasons,
            timing=timing,
            remote_scores=scores,
            amended=entry.amended or {},
            trial=trial or entry.trial,
            allotted=allotted,
            on_both_clocks=not entry.dry_run,
        )
        yield Logged("" if entry.dry_run else new_id, time, as_of, Recommendation(layout, numbers, words), payload)


def _own_words(numbers: list[float], text_slots: list[int], words: list[str]) -> list[str]:
    """Renumbers in place. A table's rows share one list of words, and no record may hold another account's."""
    own: dict[str, int] = {}
    for slot in text_slots:
        if numbers[slot] >= FIRST_NEW_WORD:
            numbers[slot] = FIRST_NEW_WORD + own.setdefault(words[int(numbers[slot]) - FIRST_NEW_WORD], len(own))
    return list(own)

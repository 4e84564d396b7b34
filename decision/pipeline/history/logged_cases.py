"""The histories of decisions that have been logged: as they are now, and as they were when each was made."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.engine.history.columns import EVENT, IS_NOT_A_CONTACT, STORED, TURN
from decision.engine.history.event_set import split_settled
from decision.engine.history.needs import Needs
from decision.engine.history.source import NO_EVENTS, History, HistorySource, KnownEvents, Requesters
from decision.ids import id_code, id_of
from decision.journal.history.outcome_events import outcome_event_id
from decision.pipeline.archive import Archive
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decision import Decision
from decision.pipeline.history.histories import read_source
from decision.policy.history.feature import HistoryFeature
from decision.policy.history.kinds import ACCOUNT, SUBJECT, id_column
from decision.times import CLOCK_SKEW, now


def history_of_case(
    archive: Archive, policy: CompiledPolicy, logged: Decision, as_of: int, replaced: int = 0
) -> History:
    """What is known now, for a logged decision that is checked again or overridden, as of this time or later.

    The decision's own events do not count. Its contact does, unless it has one of the `replaced` flags.
    """
    if not policy.needs.features:
        return NO_EVENTS
    codes = _codes(policy, [logged])
    cells = (0, now() + CLOCK_SKEW, id_code(logged.id), IS_NOT_A_CONTACT | replaced, id_code(archive.first_id(logged)))
    requesters = Requesters(codes, *(np.array([each]) for each in cells))
    names = [logged.subject_id, logged.account_id]
    source = read_source(archive.events, policy.needs, requesters, np.array([as_of]), [codes], names, [])
    archive.events.trim()
    return History(source, 0)


def values_at_the_time(
    archive: Archive, policy: CompiledPolicy, features: Sequence[HistoryFeature], decisions: Sequence[Decision]
) -> Reals:
    """By feature, the value that each of these first decisions would have had, from the events in the journal now."""
    needs = Needs(replace(each, counts_later=False) for each in features)
    times = np.array([each.entry.as_of for each in decisions])
    turns = np.empty(len(decisions), np.int64)
    turns[np.lexsort((np.array([each.id for each in decisions]), times))] = np.arange(len(decisions))
    codes = _codes(policy, decisions)
    requesters = Requesters.of(codes, turns)
    names = [name for each in decisions for name in (each.subject_id, each.account_id)]
    stored = read_source(archive.events, needs, requesters, times, [codes], names, [])
    archive.events.trim()
    # Each decision's own events get its turn, so that only the decisions after it see them.
    turn_of = {}
    for logged, turn in zip(decisions, turns.tolist(), strict=True):
        turn_of[id_code(logged.id)] = turn
        turn_of[id_code(outcome_event_id(logged.id, logged.entry.as_of))] = turn  # one that was known at once
    known = {}
    for scope, each in stored.known.items():
        events = each.all_events(needs.columns).copy()
        events[TURN] = [turn_of.get(code, STORED) for code in events[EVENT].tolist()]
        settled, recent = split_settled(needs.columns, events) if isinstance(scope, str) else (None, events)
        known[scope] = KnownEvents(recent, settled)
    return HistorySource(needs.columns, known, requesters).values(needs.features, np.arange(len(times)), times, times)[
        :, 0
    ]


def _codes(policy: CompiledPolicy, decisions: Sequence[Decision]) -> dict[str, Ints]:
    names = {SUBJECT: [each.subject_id for each in decisions], ACCOUNT: [each.account_id for each in decisions]}
    inputs = [each.inputs for each in decisions] if policy.definition.ids else []
    for name in policy.definition.ids:
        names[id_column(name)] = [_id_or_nothing(each.get(name), name) for each in inputs]
    return {column: np.fromiter(map(id_code, each), np.int64) for column, each in names.items()}


def _id_or_nothing(value: object, name: str) -> str:
    with suppress(ValueError):  # under the case's own version, the input may have had another type
        return id_of(value, name)
    return ""

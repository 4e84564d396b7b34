"""A history from events that are written out, in a policy's test or in a call of `Policy.decide`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from decision.engine.history.columns import word_code
from decision.engine.history.needs import Needs
from decision.engine.history.source import NO_EVENTS, History, HistorySource, KnownEvents, Requesters, Scope
from decision.errors import shown, suggest
from decision.ids import id_code, id_of
from decision.policy.history.binding import converted_values
from decision.policy.history.kinds import (
    ACCOUNT,
    AMOUNT,
    BUILT_IN_KINDS,
    SUBJECT,
    id_column,
    outcome_kind,
    value_column,
)
from decision.policy.text.schema import EventSpec, PolicySpec
from decision.times import DAY, HOUR, parse_timestamp

# The request's subject and account have no names, so any codes will do.
_OWN = 1
_OTHER = 2


def stated_history(
    policy: PolicySpec, needs: Needs, events: Sequence[EventSpec], inputs: Mapping[str, Any], now: int
) -> History:
    """An event is the request's subject's, and has the request's ids, unless it says otherwise. Raises ValueError."""
    if not events:
        return NO_EVENTS
    codes = {SUBJECT: _OWN, ACCOUNT: _OWN} | _id_codes(policy, {name: inputs.get(name) for name in policy.ids})
    matrices = []
    for event in events:
        cells = codes | _cells(policy, needs, event, now)
        matrices.append(needs.columns.matrix(event.times, cells))
        if event.result == "talked":
            matrices.append(needs.columns.matrix(event.times, cells | {"kind": word_code("conversation"), "result": 0}))
    scopes: list[Scope] = [*(need.entity for need in needs.entities), *needs.networks]
    known = dict.fromkeys(scopes, KnownEvents(needs.columns.joined(matrices)))
    requesters = Requesters.of({name: np.array([code]) for name, code in codes.items()}, np.zeros(1, np.int64))
    return History(HistorySource(needs.columns, known, requesters), 0)


def _cells(policy: PolicySpec, needs: Needs, event: EventSpec, now: int) -> dict[str, Any]:
    kinds = {name: outcome_kind(name) for name in policy.outcomes}
    kinds |= {kind: kind for kind in (*BUILT_IN_KINDS, *needs.kinds, *policy.events, *policy.reported_events)}
    if event.kind not in kinds:
        raise ValueError(f"no kind of event {shown(event.kind)}{suggest(event.kind, kinds)}")
    ago = round(event.days_ago * DAY + event.hours_ago * HOUR)
    time = (now if event.time is None else parse_timestamp(event.time, "an event's time")) - ago
    cells: dict[str, Any] = {
        "time": time,
        "decided_at": time,
        "kind": word_code(kinds[event.kind]),
        AMOUNT: event.amount,
    }
    if event.result:
        cells["result"] = word_code(event.result)
    if event.other_account:
        cells[ACCOUNT] = _OTHER
    if event.subject:
        cells[SUBJECT] = id_code(event.subject)
    for name, value in converted_values([policy], event.kind, event.values).items():
        is_word = isinstance(value, str)
        cells[value_column(name, is_word)] = word_code(value) if isinstance(value, str) else value
    return cells | _id_codes(policy, event.ids)


def _id_codes(policy: PolicySpec, ids: Mapping[str, Any]) -> dict[str, int]:
    for name in ids.keys() - policy.ids:
        raise ValueError(f"{shown(name)} is not an input of `type: id`{suggest(name, policy.ids)}")
    return {id_column(name): id_code(id_of(value, name)) for name, value in ids.items()}

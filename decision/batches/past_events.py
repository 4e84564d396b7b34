"""Loads a table of past requests into the journal, as the events that they added and the outcomes that followed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from decision.batches.past_requests import PastRequests
from decision.cases.reports.outcomes import OutcomeReport, find_decisions
from decision.cases.reports.past_outcomes import past_event_id
from decision.engine.history.columns import FOREVER
from decision.errors import DataError, NotFoundError
from decision.garbage import rarely_collected
from decision.ids import is_pseudonym
from decision.journal.history.outcome_events import CaseStart
from decision.journal.journal import Journal
from decision.journal.records import CONFIRMED, Event, EventDetails, Outcome
from decision.pipeline.history.new_events import amounts, known_values
from decision.policy.checker import generated_events
from decision.policy.history.kinds import ACCOUNT, SUBJECT, id_name
from decision.policy.names import Namespace
from decision.tables.table import Table
from decision.times import latest_plausible, now, too_far_ahead

_ROWS_PER_COMMIT = 2000  # few enough that live calls are not held up


@rarely_collected()
def load_past_requests(journal: Journal, names: Namespace, table: Table, who: str) -> tuple[int, int]:
    """Returns how many requests were new, and how many reports of outcomes. Loading again adds nothing.

    Every row is checked before any is stored. One whose request was logged as a decision is left out.
    """
    rows = _Rows(names, table, who)
    added = 0
    outcomes = 0
    for first in range(0, len(rows.keys), _ROWS_PER_COMMIT):
        some = range(first, min(first + _ROWS_PER_COMMIT, len(rows.keys)))
        asked = [OutcomeReport("", {}, request_id=rows.request_ids[row]) for row in some]
        found = zip(some, find_decisions(journal, asked), strict=True)
        starts = {row: rows.start(row) for row, key in found if key == "" or isinstance(key, NotFoundError)}
        with journal.transaction({name for start in starts.values() for name in start.locks()}):
            stored = {
                (each.id, each.kind): each for each in journal.events_by_id([each.id for each in starts.values()])
            }
            fresh = []
            erased = set()
            for row, start in starts.items():
                for event in rows.events(row, start):
                    old = stored.get((event.id, event.kind))
                    if old is None:
                        fresh.append(event)
                    elif is_pseudonym(old.subject_id):
                        erased.add(row)
                    elif old._replace(caller=who, recorded_at=event.recorded_at) not in (event, event.without_ids()):
                        raise table.row_error(row, "that request was loaded with other content")
            journal.add_events(fresh)
            reports = [
                (start, each) for row, start in starts.items() if row not in erased for each in rows.outcomes(row)
            ]
            outcomes += sum(journal.add_past_outcomes(reports))
        added += len({each.id for each in fresh})
    return added, outcomes


class _Rows:
    def __init__(self, names: Namespace, table: Table, who: str) -> None:
        past = PastRequests(names, table, None, None, None)
        self._who = who
        self._clock = now()
        for row in np.flatnonzero(past.times > latest_plausible(self._clock))[:1]:
            raise table.row_error(row, too_far_ahead("as_of"))
        self._times = past.times.tolist()
        self._ids = {column: texts.fill_null("").to_list() for column, texts in past.texts().items()}
        self._subjects = self._ids.pop(SUBJECT)
        self._accounts = self._ids.pop(ACCOUNT)
        self.request_ids = past.request_ids.fill_null("").to_list()
        self.keys = list(_keys(self.request_ids, self._subjects, self._times))

        def amounts_of(name: str | None) -> list[float]:
            return amounts(past.numbers(names.inputs[name])).tolist() if name else [0.0] * len(past.times)

        self._outcome_amounts = amounts_of((names.spec.outcome_amount() or (None,))[0])
        self._events: list[tuple[str, Any, list[float], dict[str, list[Any]]]] = []
        for event in generated_events(names):
            values = {
                field.name: past.words(field).to_list() if field.kind == "category" else past.numbers(field).tolist()
                for field in event.values
            }
            own_amounts = amounts_of(event.amount.name if event.amount else None)
            self._events.append((event.kind, past.rows_that_add(event), own_amounts, values))
        if not self._events:
            raise DataError(
                f"'{names.spec.policy}' declares no `events`, so its past requests add nothing to the history"
            )
        self._spells = {
            name: past.spell(name)
            for name, spec in names.spec.outcomes.items()
            if spec.type == "boolean" and table.find(name) is not None
        }

    def start(self, row: int) -> CaseStart:
        ids = {id_name(column): texts[row] for column, texts in self._ids.items() if texts[row]}
        subject = self._subjects[row]
        return CaseStart(
            self.keys[row], subject, self._accounts[row], self._times[row], self._outcome_amounts[row], ids
        )

    def events(self, row: int, start: CaseStart) -> Iterator[Event]:
        for kind, is_added, own_amounts, values in self._events:
            if is_added[row]:
                details = EventDetails(start.ids, known_values(values, row)).packed()
                about = (start.subject_id, kind, start.as_of, start.id, start.account_id)
                yield Event(*about, own_amounts[row], CONFIRMED, "", self._who, self._clock, details)

    def outcomes(self, row: int) -> Iterator[Outcome]:
        for name, (starts, ends) in self._spells.items():
            for value, time in ((1.0, starts.item(row)), (0.0, ends.item(row))) if starts[row] < ends[row] else ():
                if time != FOREVER:
                    yield Outcome(self.keys[row], 1, name, "boolean", value, time, self._clock, self._who)


def _keys(request_ids: Sequence[str], subjects: Sequence[str], times: Sequence[int]) -> Iterator[str]:
    repeats = Counter[tuple[str, int]]()
    for request_id, subject, time in zip(request_ids, subjects, times, strict=True):
        repeats[subject, time] += 1
        yield past_event_id(request_id, subject, time, repeats[subject, time])

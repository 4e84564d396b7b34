"""The events that decisions add: in columns for the requests that come after them, and as rows for the journal."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from decision.circuit.kernel import Ints, Reals
from decision.engine.history.columns import IS_NOT_A_CONTACT, IS_RESERVED, Columns, word_code
from decision.ids import id_code
from decision.journal.records import CONFIRMED, RESERVED, Event, EventDetails
from decision.pipeline.requests import Requests
from decision.policy.fields import Field
from decision.policy.history.kinds import ACCOUNT, AMOUNT, SUBJECT, GeneratedEvent, id_column, value_column
from decision.policy.text.schema import CHANNELS

Added = tuple[GeneratedEvent, ...]  # by one decision


class NewEvents:
    """Makes the events of one block's decisions."""

    def __init__(self, block: Requests) -> None:
        self._block = block

    @cached_property
    def codes(self) -> dict[str, Ints]:
        """By column, each request's subject, account and ids."""
        details = self._block.details
        names = {SUBJECT: details.subject_ids, ACCOUNT: details.account_ids}
        for name in self._block.policy.definition.ids:
            names[id_column(name)] = [ids.get(name, "") for ids in details.ids]
        return {column: np.fromiter(map(id_code, each), np.int64, len(each)) for column, each in names.items()}

    def in_columns(self, columns: Columns, added: Sequence[Added], turns: Ints) -> list[Ints]:
        matrices = []
        for event, rows in self._rows_by_event(added).items():
            cells: dict[str, Any] = {column: codes[rows] for column, codes in self.codes.items()}
            cells["time"] = self._times(event)[rows]
            cells["kind"] = word_code(event.kind)
            cells["flags"] = IS_RESERVED if event.kind in CHANNELS else IS_NOT_A_CONTACT
            cells["turn"] = turns[rows]
            cells[AMOUNT] = self._amounts(event)[rows]
            for field in event.values:
                if field.kind == "category":
                    words = self._words(field, rows)
                    cells[value_column(field.name, True)] = [word_code(word) if word else 0 for word in words]
                else:
                    cells[value_column(field.name, False)] = self._numbers(field)[rows]
            matrices.append(columns.matrix(len(rows), cells))
        return matrices

    def for_the_journal(self, added: Sequence[Added], decision_ids: Sequence[str], time: int) -> list[Event]:
        details = self._block.details
        events = []
        for event, rows in self._rows_by_event(added).items():
            state = RESERVED if event.kind in CHANNELS else CONFIRMED
            values = {
                field.name: self._words(field, rows)
                if field.kind == "category"
                else self._numbers(field)[rows].tolist()
                for field in event.values
            }
            columns = zip(rows, self._times(event)[rows].tolist(), self._amounts(event)[rows].tolist(), strict=True)
            for index, (row, at, amount) in enumerate(columns):
                carried = EventDetails(details.ids[row], known_values(values, index)).packed()
                subject = details.subject_ids[row]
                account = details.account_ids[row]
                caller = details.callers[row]
                events.append(
                    Event(subject, event.kind, at, decision_ids[row], account, amount, state, "", caller, time, carried)
                )
        return events

    def _rows_by_event(self, added: Sequence[Added]) -> dict[GeneratedEvent, list[int]]:
        rows: dict[GeneratedEvent, list[int]] = {}
        for row, (events, subject) in enumerate(zip(added, self._block.details.subject_ids, strict=True)):
            for event in events if subject else ():
                rows.setdefault(event, []).append(row)
        return rows

    def _times(self, event: GeneratedEvent) -> Ints:
        inputs = self._block.inputs
        return np.maximum(inputs.now, inputs.clock) if event.is_on_the_real_clock else inputs.now

    def _amounts(self, event: GeneratedEvent) -> Reals:
        return np.zeros(len(self._block)) if event.amount is None else amounts(self._numbers(event.amount))

    def _numbers(self, field: Field) -> Reals:
        sent = self._block.inputs.rows[:, self._column(field)]
        return sent if field.default is None else np.where(np.isnan(sent), float(field.default), sent)

    def _words(self, field: Field, rows: Sequence[int]) -> list[Any]:
        column = self._column(field)
        return [field.convert(self._block.details.inputs[row][column]) or field.default for row in rows]

    def _column(self, field: Field) -> int:
        return list(self._block.policy.definition.spec.inputs).index(field.name)


def amounts(numbers: Reals) -> Reals:
    """An event whose amount is missing has the amount 0."""
    return np.where(np.isnan(numbers), 0.0, numbers + 0.0)


def known_values(values: Mapping[str, Sequence[Any]], index: int) -> dict[str, float | str]:
    return {name: value for name, each in values.items() if (value := each[index]) is not None and value == value}

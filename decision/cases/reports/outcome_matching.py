"""Finds the decision that a row of outcomes is about, from its subject and its date. It never guesses between cases."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import polars as pl

from decision.errors import DataError, DecisionError
from decision.ids import stored_id
from decision.journal.journal import Journal
from decision.policy.text.schema import OutcomeSpec
from decision.tables import cells
from decision.tables.table import Table
from decision.times import DAY

_MOST_SHOWN = 3
_time_of = attrgetter("time")


class _Made(NamedTuple):
    time: int
    id: str
    account: str
    previous_id: str | None


def match_by_subject(
    journal: Journal, table: Table, policy: str, times: pl.Series, outcomes: Sequence[Sequence[OutcomeSpec]]
) -> list[str | DecisionError]:
    """For each row, the id of its decision or why it has none. `outcomes` has those that each row reports."""

    def ids(column: pl.Series) -> list[str]:
        return cells.ids(column, table.decimal_mark).or_raise(table).fill_null("").to_list()

    subjects = ids(table.column("subject_id"))
    account_column = table.find("account_id")
    accounts = [None] * len(subjects) if account_column is None else ids(account_column)
    decided = table.find("decided_on")
    days = (
        [None] * len(subjects) if decided is None else cells.moments(decided, table.decimal_mark).or_raise(table) // DAY
    )
    wanted = set(subjects)
    made: dict[tuple[str, str | None], list[_Made]] = defaultdict(list)
    for subject, account, time, key, previous_id in journal.subjects_of(policy):
        if subject and subject in wanted:
            account = stored_id(account or "")
            made[subject, None if account_column is None else account].append(_Made(time, key, account, previous_id))
    for each in made.values():
        each.sort()
    return [
        _match(made.get((subject, account), []), time, day, reported)
        for subject, account, time, day, reported in zip(subjects, accounts, times, days, outcomes, strict=True)
    ]


def _match(
    made: list[_Made], time: int | None, day: float | None, outcomes: Sequence[OutcomeSpec]
) -> str | DecisionError:
    last = -1 if time is None else time if day is None else min(time, (day + 1) * DAY - 1)
    stop = 0 if time is None else bisect_right(made, last, key=_time_of)
    if not stop or (day is not None and made[stop - 1].time // DAY != day):
        return DataError(
            "it matches no decision made by its date" if day is None else "it matches no decision of that day"
        )
    latest = made[stop - 1]
    start = latest.time // DAY * DAY
    # A payment belongs to the account's latest decision. A label such as fraud could belong to any that is still open.
    labels = [each for each in outcomes if not (each.adds_up or each.reward)]
    if day is None:
        start = min([start, *(round(last - each.after_days * DAY) for each in labels if each.type == "boolean")])
    fitting = made[bisect_left(made, start, key=_time_of) : stop]
    followed = {each.previous_id for each in fitting}
    cases = [each for each in fitting if each.id not in followed]
    if len(cases) > 1 and (labels or len({each.account for each in cases}) > 1):
        shown = ", ".join(each.id for each in cases[-_MOST_SHOWN:])
        return DataError(
            f"it fits {len(cases)} decisions, among them {shown}. "
            "Give its request_id or decision_id, or narrow it down with the columns account_id and decided_on"
        )
    return latest.id

"""Deals with what people leave in the rows of a CSV file or an Excel sheet."""

from dataclasses import replace

import polars as pl

from decision.tables import cells
from decision.tables.table import Table

_TOTAL = r"(?i)^(?:(?:grand )?totals?|sum):?$"


def trimmed(text: pl.DataFrame) -> pl.DataFrame:
    """Spaces that nobody can see must not make another id or category."""
    with_no_break = [each.name for each in text if each.str.contains("\xa0", literal=True).any()]  # replacing is slow
    text = text.with_columns(text[name].str.replace_all("\xa0", " ", literal=True) for name in with_no_break)
    return text.select(pl.all().str.strip_chars().replace("", None))


def with_totals_refused(ending: Table) -> Table:
    """Given a file's last rows. A row of sums under them would pass for one very large account."""
    last = len(ending.frame) - 1
    filled = [column for column in ending.frame if last > 0 and column[last] is not None]
    if not filled:
        return ending
    label, *figures = filled
    is_alone = label.str.contains(_TOTAL).arg_true().to_list() == [last]  # or else it is one of the column's categories
    if not is_alone or any(cells.numbers(each[last:], ending.decimal_mark).problems for each in figures):
        return ending
    problem = f"last row: '{label[last]}' marks a row of totals; delete it"
    frame = pl.concat([ending.frame[:last], ending.frame.clear(1)])
    return replace(ending, frame=frame, problems={**ending.problems, last: problem})

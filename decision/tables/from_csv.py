"""Reads CSV. Polars splits the regular lines, once the odd ones have been rewritten or set aside."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from decision.tables.blocks import blocks
from decision.tables.cells import shown_marks
from decision.tables.header import SAMPLE_ROWS, find_header
from decision.tables.table import DecimalMark, Table
from decision.tables.tidy import trimmed, with_totals_refused

_SEPARATORS = ",;\t|"
_MOST_LINES_IN_A_ROW = 1000  # so that a stray quote cannot swallow the file


def csv_pieces(path: Path) -> Iterator[Table]:
    separator, header_lines, names = _layout(path)
    pieces = _split(path, separator, header_lines, names)
    first = next(pieces)
    marks = shown_marks(first.frame)
    if not marks and separator != "," and first.progress < 1:  # decimal commas are likely, so it pays to look on
        marks = next(
            filter(None, (shown_marks(each.frame) for each in _split(path, separator, header_lines, names))), marks
        )
    mark: DecimalMark | None = marks.pop() if len(marks) == 1 else None if separator == ";" else "."
    for piece in chain([first], pieces):
        piece = replace(piece, decimal_mark=mark)
        yield with_totals_refused(piece) if piece.progress == 1 else piece


def _layout(path: Path) -> tuple[str, int, list[str]]:
    """The separator, the number of lines up to the header's last, and the columns' names."""
    lines = next(blocks(path)).text.split("\n", _MOST_LINES_IN_A_ROW)[:_MOST_LINES_IN_A_ROW]

    def sample(separator: str) -> tuple[tuple[int, int], dict[int, list[str]]]:
        """How many rows have the usual width, that width, and by their last line the rows that are no wider."""
        rows: dict[int, list[str]] = {}
        line = 0
        while line < len(lines) and len(rows) < SAMPLE_ROWS:
            cells, taken = _row_at(lines, line, separator)
            line += taken
            if cells and any(cells):
                rows[line] = cells
        widths = Counter(len(row) for row in rows.values() if len(row) > 1)
        usual = max(((count, width) for width, count in widths.items()), default=(0, 1))
        # A row that has gained cells would make the header look like a title.
        return usual, {line: row for line, row in rows.items() if sum(map(bool, row)) <= usual[1] + 2}

    samples = {separator: sample(separator) for separator in _SEPARATORS}
    separator = max(samples, key=lambda each: samples[each][0])
    return separator, *find_header(samples[separator][1], path)


def _split(path: Path, separator: str, header_lines: int, names: list[str]) -> Iterator[Table]:
    lines_before = header_lines
    held = pl.Series(dtype=pl.String)
    skip = header_lines
    for block in blocks(path):
        lines = pl.concat([held, pl.Series([block.text]).str.split("\n")[0][skip:]])
        # The last lines wait for the next block, since a quoted cell may run on into it.
        end = len(lines) if block.progress == 1 else max(len(lines) - _MOST_LINES_IN_A_ROW, 0)
        regular, problems = _regular(lines, end, separator, len(names))
        content = "\n".join((_line([""] * len(names), separator), regular.str.join("\n").item(), "")).encode()
        frame = pl.read_csv(content, separator=separator, has_header=False, schema=dict.fromkeys(names, pl.String))
        frame = trimmed(frame[1 : len(regular) + 1])
        kept = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series().scatter(list(problems), True)
        rows = (kept.cum_sum().gather(list(problems)) - 1).to_list()
        messages = [f"line {lines_before + index + 1}: {problem}" for index, problem in problems.items()]
        yield Table(frame.filter(kept), str(path), None, dict(zip(rows, messages, strict=True)), block.progress)
        lines_before = lines_before + len(regular)
        held = lines[len(regular) :]
        skip = 0


def _regular(lines: pl.Series, end: int, separator: str, width: int) -> tuple[pl.Series, dict[int, str]]:
    """One row of `width` cells for each line of the rows that start before `end`, and the problems by line.

    Bad rows become blank, as do the further lines of a row that has several.
    """
    cell = rf'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
    line = pl.first()
    is_regular = (
        line.str.contains(rf"^{cell}(?:[{separator}]{cell})*$")
        & (line.str.replace_all('"[^"]*"', "").str.count_matches(separator, literal=True) == width - 1)
        & (line != "")
    )
    odd = lines[:end].to_frame().select(~is_regular).to_series().arg_true().to_list()
    if not odd:
        return lines[:end], {}
    text = lines.to_list()
    blank = _line([""] * width, separator)
    problems = {}
    after = 0
    for index in odd:
        if index < after:
            continue
        cells, taken = _row_at(text, index, separator)
        # A row that is short or long has lost or gained a separator, and its cells would land in the wrong columns.
        if cells is None or (len(cells) != width and any(cells if len(cells) < width else cells[width:])):
            problems[index] = (
                "a quote is not closed where its cell ends"
                if cells is None or taken > 1
                else f"{len(cells)} cells under a header of {width}"
            )
            cells = []
            taken = 1
        after = index + taken
        text[index:after] = [_line(cells[:width], separator) if any(cells) else blank] + [blank] * (taken - 1)
    return pl.Series(text[: max(end, after)]), problems


def _row_at(lines: list[str], first: int, separator: str) -> tuple[list[str] | None, int]:
    """The cells of the row that starts on this line, or None if its quotes are wrong, and the lines it takes."""
    following = (lines[index] + "\n" for index in range(first, min(first + _MOST_LINES_IN_A_ROW, len(lines))))
    reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return [cell.strip() for cell in next(reader)], reader.line_num
    except csv.Error:
        return None, 1


def _line(cells: list[str], separator: str) -> str:
    return separator.join('"' + cell.replace('"', '""') + '"' for cell in cells)

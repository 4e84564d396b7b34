"""Reads JSON Lines in two passes: the first finds every key, its type and the bad lines."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import NoneType
from typing import Any

import msgspec
import polars as pl

from decision.errors import DataError
from decision.tables.blocks import blocks
from decision.tables.table import Table

_decode = msgspec.json.Decoder(dict[str, Any]).decode
_MOST_KEYS = 2000  # every key is a column in every row, so keys that are really data would fill the memory
_EXACT = 2**53  # larger whole numbers are ids, which a float would round
_LIST_OF_TEXT = r'^\[("[^"\\]*"(, ?"[^"\\]*")*)?\]$'
# Any other mix is read as text, in which a value of the wrong type is one bad cell.
_DTYPES: dict[frozenset[type], pl.DataType] = {
    frozenset({bool}): pl.Boolean(),
    frozenset({int}): pl.Int64(),
    frozenset({float}): pl.Float64(),
    frozenset({int, float}): pl.Float64(),
    frozenset({list}): pl.List(pl.String),
}


def jsonl_pieces(path: Path) -> Iterator[Table]:
    types, flawed_blocks = _survey(path)
    schema = {key: _DTYPES.get(frozenset(found - {NoneType}), pl.String()) for key, found in types.items()}
    with_some_lists = [key for key in schema if list in types[key] and schema[key] == pl.String]
    lines_before = 0
    for number, block in enumerate(blocks(path)):
        text, problems = _mended(block.text, lines_before) if number in flawed_blocks else (block.text, {})
        frame = pl.read_ndjson(text.encode(), schema=schema) if text else pl.DataFrame(schema=schema)
        yield Table(
            frame.with_columns(map(_lists_with_bars, with_some_lists)), str(path), ".", problems, block.progress
        )
        lines_before += block.text.count("\n") + 1


def _survey(path: Path) -> tuple[dict[str, set[type]], set[int]]:
    """The types found under each key, and the blocks that have a bad or blank line."""
    types: dict[str, set[type]] = defaultdict(set)
    flawed_blocks = set()
    for number, block in enumerate(blocks(path)):
        for line in block.text.split("\n"):
            if isinstance(row := _object(line), str):
                flawed_blocks.add(number)
                continue
            for key, value in row.items():
                kind = type(value)
                if (kind is int and not -_EXACT <= value <= _EXACT) or (
                    kind is list and not all(type(each) is str for each in value)
                ):
                    kind = object
                types[key].add(kind)
            if len(types) > _MOST_KEYS:
                raise DataError(f"{path} has more than {_MOST_KEYS:,} different keys, and each would be a column")
    if not types:
        _, problems = _mended(next(blocks(path)).text, 0)
        raise DataError(f"{path}, {problems[min(problems)]}" if problems else f"{path} is empty")
    return types, flawed_blocks


def _object(line: str) -> dict[str, Any] | str:
    """Or else what is wrong with the line."""
    try:
        return _decode(line)
    except (msgspec.DecodeError, RecursionError) as error:
        return f"not one JSON object ({error})"


def _mended(text: str, lines_before: int) -> tuple[str, dict[int, str]]:
    """Without blank lines and with an empty object for each bad one, and the problems by row."""
    lines: list[str] = []
    problems = {}
    for number, line in enumerate(text.split("\n"), lines_before + 1):
        if line.strip():
            if isinstance(problem := _object(line), str):
                problems[len(lines)] = f"line {number}: {problem}"
                line = "{}"
            lines.append(line)
    return "\n".join(lines), problems


def _lists_with_bars(key: str) -> pl.Expr:
    """In a column of text, Polars gives a list as JSON. This spells it as CSV does."""
    cell = pl.col(key)
    joined = cell.str.replace_all(r'", ?"', "|").str.strip_chars('[]"')
    return pl.when(cell.str.contains(_LIST_OF_TEXT)).then(joined).otherwise(cell)

"""Decides a whole table, in columns."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from decision.circuit.kernel import Reals
from decision.engine.engine import Engine
from decision.engine.layout import CHOICE, DEGRADED, EXPECTED_VALUE, FAILED, FALLBACK, FIRST_NEW_WORD, NOT_DUE
from decision.engine.stage import Stage
from decision.errors import InputError, suggest
from decision.policy.definition import NOW
from decision.policy.expression import TIMES, Kind
from decision.policy.fields import Field
from decision.tables import cells
from decision.tables.table import Table


def decide_table(engine: Engine, frame: Any, observed: Sequence[str], threads: int | None, now: int) -> pl.DataFrame:
    definition, nodes = engine.definition, tuple(sorted(observed))
    for name in set(nodes) - definition.nodes.keys():
        raise InputError.on("observed", f"unknown node '{name}'{suggest(name, definition.nodes)}")
    block = _Block(
        engine, Table.of(frame), [*definition.inputs.values(), *(definition.nodes[name] for name in nodes)], now
    )
    rows, matrix = np.arange(len(block.matrix)), block.matrix
    parts: list[tuple[Any, pl.DataFrame]] = []
    for stage in engine.stages(nodes):
        outputs = stage.program.run(matrix, "F", threads, engine.ask)
        if not parts:
            outputs[list(block.errors), CHOICE] = FAILED
        failed = [index for index in np.flatnonzero(outputs[:, CHOICE] == FAILED) if rows[index] not in block.errors]
        if failed:
            errors = engine.diagnose(stage, matrix[failed], list(block.new_words), engine.ask)
            block.errors |= dict(zip(rows[failed].tolist(), map(str, errors), strict=True))
        later = outputs[:, CHOICE] == NOT_DUE
        parts.append((rows[~later], _results(stage, outputs[~later] if later.any() else outputs, block)))
        if not later.any():
            break
        rows, matrix = rows[later], matrix[later]
    results = parts[0][1]
    if len(parts) > 1:
        order = np.argsort(np.concatenate([part[0] for part in parts]))
        results = pl.concat([part[1] for part in parts], how="diagonal_relaxed")[order]
    messages = pl.repeat(None, len(results), dtype=pl.String, eager=True)
    if block.errors:
        messages = messages.scatter(sorted(block.errors), [text for _, text in sorted(block.errors.items())])
    return results.with_columns(error=messages)


class _Block:
    """A table as a matrix of numbers, with an error for each row that has a cell of the wrong type."""

    def __init__(self, engine: Engine, table: Table, fields: list[Field], now: int) -> None:
        self._words = engine.words
        self.new_words: dict[str, int] = {}
        self.errors: dict[int, str] = {}
        self.matrix = np.empty((len(table.frame), len(fields)), order="F")
        for index, field in enumerate(fields):
            may_be_absent = field.default is not None or field.name in engine.definition.spec.history
            column = (
                None if field.name == NOW else table.find(field.name) if may_be_absent else table.column(field.name)
            )
            self.matrix[:, index] = (
                self._numbers(field, column, table) if column is not None else now if field.name == NOW else np.nan
            )

    def _numbers(self, field: Field, column: pl.Series, table: Table) -> Reals:
        if field.kind in (*TIMES, "time_zones"):
            return self._one_by_one(field, column)
        read = cells.read(column, field.kind, table.decimal_mark)
        self.errors = read.problems | self.errors
        if field.kind != "category":
            return read.values.cast(pl.Float64).to_numpy()
        codes = {word: self._code(word) for word in read.values.drop_nulls().unique()}
        return cells.coded(read.values, codes)

    def _one_by_one(self, field: Field, column: pl.Series) -> Reals:
        numbers, convert = np.full(len(column), np.nan), lru_cache(4096)(field.convert)
        for row, cell in enumerate(column.to_list()):
            try:
                numbers[row] = convert(tuple(cell) if isinstance(cell, list) else cell)
            except ValueError as error:
                self.errors.setdefault(row, str(error))
        return numbers

    def _code(self, word: str) -> int:
        if word in self._words:
            return self._words[word]
        return self.new_words.setdefault(word, FIRST_NEW_WORD + len(self.new_words))

    def decode(self, values: pl.Series, kind: Kind) -> pl.Series:
        if kind in TIMES:
            return (
                values.cast(pl.Int64)
                .cast(pl.Datetime("us", "UTC"))
                .cast(pl.Date if kind == "date" else pl.Datetime("us", "UTC"))
            )
        if kind != "category":
            return values.cast({"number": pl.Float64, "integer": pl.Int64, "boolean": pl.Boolean}[kind], strict=False)
        words = {code: word for word, code in (self._words | self.new_words).items()}
        return values.cast(pl.Int64).replace_strict(words, return_dtype=pl.String)


def _results(stage: Stage, outputs: Reals, block: _Block) -> pl.DataFrame:
    options = stage.layout.options
    failed = outputs[:, CHOICE] == FAILED
    choice = np.where(failed, 0, outputs[:, CHOICE]).astype(np.uint32)
    outputs[failed] = np.nan

    def column(slots: list[int | None]) -> pl.Series:
        """For each row, the output in the slot of its option."""
        if len(set(slots)) == 1 and slots[0] is not None:
            return pl.Series(np.ascontiguousarray(outputs[:, slots[0]]), nan_to_null=True)
        taken = np.array([-1 if slot is None else slot for slot in slots])[choice]
        return pl.Series(np.where(taken < 0, np.nan, outputs[np.arange(len(taken)), taken]), nan_to_null=True)

    chosen = column([CHOICE]).cast(pl.UInt32)
    results = {
        "option": pl.Series([option.name for option in options]).gather(chosen),
        "action": pl.Series([option.action for option in options]).gather(chosen),
        "expected_value": column([EXPECTED_VALUE]),
        **{f"ev_{option.name}": column([option.value]) for option in options},
        **{name: column([option.scores.get(name) for option in options]) for name in stage.definition.scores},
    }
    for name in dict.fromkeys(name for option in options for name in option.terms):
        terms = [option.terms.get(name) for option in options]
        kinds = {term[1] for term in terms if term}
        values = column([term[0] if term else None for term in terms])
        results[f"term_{name}"] = block.decode(
            values, kinds.pop() if len(kinds) == 1 else "timestamp" if kinds == TIMES else "number"
        )
    results["adverse"] = column([option.adverse for option in options]).cast(pl.Boolean)
    results["fallback"] = column([FALLBACK]).cast(pl.Boolean)
    results["degraded"] = column([DEGRADED]).cast(pl.Boolean)
    return pl.DataFrame(results)

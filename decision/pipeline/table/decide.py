"""Decides a whole table, and lays decisions out as one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from decision.circuit.kernel import Ints, Reals
from decision.engine.compile.layout import CHOICE, DEGRADED, EXPECTED_VALUE, FALLBACK, Layout, of_choice, words_in
from decision.engine.run.allocation import limit_names, limiting
from decision.engine.run.inputs import Objects
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import decide
from decision.pipeline.table.inputs import TableInputs
from decision.policy.expressions.expression import TIMES, Kind
from decision.tables.table import Table

TIMESTAMP = pl.Datetime("us", "UTC")


def decide_table(
    policy: CompiledPolicy, frame: Any, observed: Sequence[str], threads: int | None, as_of: int
) -> pl.DataFrame:
    read = TableInputs(policy, Table.of(frame), observed, as_of)
    results = decide(read.requests(), threads=threads)
    if not results.parts:  # no decision is left to take
        raise next(iter(results.errors.values()))
    scores = list(policy.definition.scores)
    frames = [
        (part.places, result_columns(part.layout, part.numbers, part.new_words, scores)) for part in results.parts
    ]
    return in_order(frames, read.errors | results.errors)


def in_order(parts: list[tuple[Ints, pl.DataFrame]], errors: Mapping[int, object]) -> pl.DataFrame:
    """One table from the rows that each part holds. A row that failed has only its `error`."""
    failed = pl.Series("error", list(map(str, errors.values())), pl.String).to_frame()
    table = pl.concat([*(frame for _, frame in parts), failed], how="diagonal_relaxed")
    rows = np.concatenate([*(rows for rows, _ in parts), np.array(list(errors), np.int64)])
    return table if (rows[1:] > rows[:-1]).all() else table[np.argsort(rows)]


def result_columns(layout: Layout, numbers: Reals, new_words: Objects, scores: Sequence[str]) -> pl.DataFrame:
    """The columns that `decide_table` and a batch give for decisions that share a layout."""
    options = layout.options
    choice = numbers[:, CHOICE].astype(np.uint32)

    def column(name: str, slots: Sequence[int | None], kind: Kind = "number") -> pl.Series:
        """`slots` says where each option keeps the value."""
        chosen = of_choice(numbers, choice, slots)
        if kind == "category":
            return _picked(name, *words_in(layout, chosen, new_words))
        return typed_column(name, chosen, kind)

    columns = [
        _picked("option", [option.name for option in options], choice),
        _picked("action", [option.action for option in options], choice),
        column("expected_value", [EXPECTED_VALUE]),
        *(column(f"ev_{option.name}", [option.value]) for option in options),
        *(column(name, [option.scores.get(name) for option in options]) for name in scores),
    ]
    for name in dict.fromkeys(name for option in options for name in option.terms):
        terms = [option.terms.get(name) for option in options]
        kinds = {term[1] for term in terms if term}
        kind = kinds.pop() if len(kinds) == 1 else "timestamp" if kinds == TIMES else "number"
        columns.append(column(f"term_{name}", [term[0] if term else None for term in terms], kind))
    columns.append(column("adverse", [option.adverse for option in options], "boolean"))
    columns.append(column("fallback", [FALLBACK], "boolean"))
    columns.append(column("degraded", [DEGRADED], "boolean"))
    if layout.limits:
        masks, indices = np.unique(limiting(layout, numbers), return_inverse=True)
        names = ["|".join(limit_names(layout, mask)) or None for mask in masks.tolist()]
        columns.append(_picked("limited_by", names, indices))
    return pl.DataFrame(columns)


def typed_column(name: str, numbers: Reals, kind: Kind) -> pl.Series:
    """For anything but text."""
    values = pl.Series(name, numbers, nan_to_null=True)
    if kind in TIMES:
        return values.cast(pl.Int64).cast(TIMESTAMP).cast(pl.Date if kind == "date" else TIMESTAMP)
    if kind == "number":
        return values
    return values.cast(pl.Int64 if kind == "integer" else pl.Boolean, strict=False)


def _picked(name: str, words: Sequence[str | None], indices: Any) -> pl.Series:
    return pl.Series(name, words, pl.String)[np.asarray(indices)]

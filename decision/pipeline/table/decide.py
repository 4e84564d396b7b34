"""Decides a whole table, and lays decisions out as one."""

from collections.abc import Mapping, Sequence
from functools import partial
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
    if errors:
        parts = [*parts, (np.array(list(errors)), pl.DataFrame({"error": list(map(str, errors.values()))}))]
    table = pl.concat(
        [*(frame for _, frame in parts), pl.DataFrame(schema={"error": pl.String})], how="diagonal_relaxed"
    )
    rows = np.concatenate([np.empty(0, np.int64), *(rows for rows, _ in parts)])
    return table if (rows[1:] > rows[:-1]).all() else table[np.argsort(rows)]


def result_columns(layout: Layout, numbers: Reals, new_words: Objects, scores: Sequence[str]) -> pl.DataFrame:
    options, choice = layout.options, numbers[:, CHOICE].astype(np.uint32)

    chosen = partial(of_choice, numbers, choice)

    def column(slots: Sequence[int | None], kind: Kind = "number") -> pl.Series:
        if kind == "category":
            words, indices = words_in(layout, chosen(slots), new_words)
            return pl.Series(words, dtype=pl.String).gather(indices)
        values = pl.Series(chosen(slots), nan_to_null=True)
        if kind in TIMES:
            return values.cast(pl.Int64).cast(TIMESTAMP).cast(pl.Date if kind == "date" else TIMESTAMP)
        return values.cast({"number": pl.Float64, "integer": pl.Int64, "boolean": pl.Boolean}[kind], strict=False)

    results = {
        "option": pl.Series([option.name for option in options]).gather(choice),
        "action": pl.Series([option.action for option in options]).gather(choice),
        "expected_value": column([EXPECTED_VALUE]),
        **{f"ev_{option.name}": column([option.value]) for option in options},
        **{name: column([option.scores.get(name) for option in options]) for name in scores},
    }
    for name in dict.fromkeys(name for option in options for name in option.terms):
        terms = [option.terms.get(name) for option in options]
        kinds = {term[1] for term in terms if term}
        kind = kinds.pop() if len(kinds) == 1 else "timestamp" if kinds == TIMES else "number"
        results[f"term_{name}"] = column([term[0] if term else None for term in terms], kind)
    results["adverse"] = column([option.adverse for option in options], "boolean")
    results["fallback"], results["degraded"] = column([FALLBACK], "boolean"), column([DEGRADED], "boolean")
    if layout.limits:
        masks, indices = np.unique(limiting(layout, numbers), return_inverse=True)
        names = ["|".join(limit_names(layout, mask)) or None for mask in masks.tolist()]
        results["limited_by"] = pl.Series(names, dtype=pl.String).gather(indices)
    return pl.DataFrame(results)

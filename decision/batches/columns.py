"""A batch's output columns."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from decision.engine.explain.reasons import Reason
from decision.engine.run.allocation import segments_of
from decision.pipeline.decide import Decisions
from decision.pipeline.table.decide import TIMESTAMP, result_columns


def output_columns(part: Decisions, scores: Sequence[str]) -> pl.DataFrame:
    ids = pl.Series([each.id for each in part.entries]) if part.entries else None
    arms = pl.Series([each and each.arm for each in part.trials], dtype=pl.String) if any(part.trials) else None
    stage = {} if "stage" in scores else {"stage": pl.lit(part.layout.decision)}  # a model may have that name
    return result_columns(part.layout, part.numbers, part.new_words, scores).with_columns(
        **stage,
        decision_id=pl.lit(ids, pl.String),
        policy_version=pl.lit(part.layout.version),
        **_reason_columns(part.reasons),
        valid_until=pl.Series([each.valid_until for each in part.timings], dtype=pl.Int64).cast(TIMESTAMP),
        arm=pl.lit(arms, pl.String),
    )


def segment_column(part: Decisions, limit: str) -> pl.Series:
    words, indices = segments_of(part.layout, limit, part.numbers, part.new_words)
    return pl.Series(words, dtype=pl.String).gather(indices)


def _reason_columns(reasons: Sequence[list[Reason]]) -> dict[str, pl.Series]:
    """Rows with the same causes mostly share one list, which is then converted once."""
    _, first, spread = np.unique(np.fromiter(map(id, reasons), np.int64), return_index=True, return_inverse=True)
    distinct = [reasons[row] for row in first.tolist()]
    flat = pl.DataFrame(
        [(row, each.text, each.code) for row, some in enumerate(distinct) for each in some],
        {"row": pl.Int64, "reasons": pl.String, "reason_codes": pl.String},
        orient="row",
    )
    lists = pl.DataFrame({"row": np.arange(len(distinct))}).join(
        flat.group_by("row").all(), "row", "left", maintain_order="left"
    )
    return {name: lists[name].fill_null([]).gather(spread) for name in ("reasons", "reason_codes")}

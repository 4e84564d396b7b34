"""What a run really used of each limit, added up over its parts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from decision.batches.columns import segment_column
from decision.engine.compile.layout import CHOICE
from decision.engine.run.allocation import uses_of
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import Decisions
from decision.policy.definition import Limit

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Usage:
    """Of one limit in one segment."""

    limit: str
    segment: str
    side: str  # at_most or at_least
    bound: float
    used: float | None  # None for a mean over no accounts
    accounts: int | None  # that a mean or a share is over
    price: float
    met: bool


def used_schema(limits: Iterable[str]) -> dict[str, type[pl.DataType]]:
    kinds = {"in": pl.String, "use": pl.Float64, "counts": pl.Boolean}
    return {f" {name} {what}": kind for name in limits for what, kind in kinds.items()}


def used(part: Decisions, policy: CompiledPolicy) -> list[pl.Series]:
    """Working columns with what each row's final option uses."""
    if not part.layout.limits:
        return []
    choice = part.numbers[:, CHOICE].astype(np.int64)
    columns = []
    for name, uses in zip(part.layout.limits, uses_of(part.layout, part.numbers), strict=True):
        averaged_over = policy.definition.limits[name].averaged_over
        counts = np.array(averaged_over[part.layout.decision] if averaged_over else [True] * uses.shape[1])
        columns += [
            segment_column(part, name).alias(f" {name} in"),
            pl.Series(f" {name} use", uses[np.arange(len(choice)), choice]),
            pl.Series(f" {name} counts", counts[choice]),
        ]
    return columns


def totals(limit: str, results: pl.DataFrame) -> pl.DataFrame:
    segment, use, counts = (pl.col(f" {limit} {what}") for what in ("in", "use", "counts"))
    return results.group_by(segment=segment).agg(
        use=use.sum(), size=use.abs().sum(), accounts=counts.cast(pl.Int64).sum()
    )


def usages(limit: Limit, parts: list[pl.DataFrame], prices: Mapping[str, float]) -> list[Usage]:
    whole = pl.concat(parts).group_by("segment").sum()
    found = []
    rows = whole.rows_by_key("segment", unique=True)
    for segment in bounded_segments(limit, whole["segment"]):
        (use, size, accounts) = rows.get(segment, (0.0, 0.0, 0))
        bound = limit.bound_of(segment) or 0.0
        mean = bound + limit.sign * use / accounts if accounts else None
        found.append(
            Usage(
                limit=limit.name,
                segment=segment,
                side=limit.side,
                bound=bound,
                used=mean if limit.averaged_over else limit.sign * use + 0.0,
                accounts=accounts if limit.averaged_over else None,
                price=prices.get(segment, 0.0),
                met=use <= limit.room(segment) + _ROUNDING * size,
            )
        )
    return found


def bounded_segments(limit: Limit, occurring: pl.Series) -> list[str]:
    """A floor binds a segment that it names even if the run has no such account."""
    if isinstance(limit.bound, dict):
        return list(limit.bound)
    return occurring.drop_nulls().unique().sort().to_list() if limit.segment else [""]

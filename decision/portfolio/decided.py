"""Decisions on a part of a table, whether fresh or from the journal, and the columns that show them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from decision.circuit.kernel import Ints, Reals
from decision.engine.allotment import segments_of
from decision.engine.cases import Objects, objects
from decision.engine.layout import Layout
from decision.engine.reasons import Reason
from decision.runtime.archive import Logged, Trial
from decision.runtime.policy import Decisions
from decision.runtime.table import TIMESTAMP, result_columns


class Decided(NamedTuple):
    """Rows that share a layout."""

    layout: Layout
    places: Ints
    numbers: Reals
    new_words: Objects
    trials: Sequence[Trial | None]
    source: Decisions | list[Logged]

    @classmethod
    def fresh(cls, part: Decisions, places: Ints) -> "Decided":
        return cls(part.step.layout, places[part.places], part.numbers, part.cases.new_words, part.trials, part)

    @classmethod
    def logged(cls, by_place: Mapping[int, Logged]) -> list["Decided"]:
        groups: dict[Layout, list[int]] = defaultdict(list)
        for place, each in by_place.items():
            groups[each.decision.layout].append(place)
        parts = []
        for layout, places in groups.items():
            logged = list(map(by_place.__getitem__, places))
            payloads = [each.payload for each in logged]
            numbers, words = np.array([each.numbers for each in payloads]), objects(each.new_words for each in payloads)
            parts.append(cls(layout, np.array(places), numbers, words, [each.trial for each in payloads], logged))
        return parts

    def segments(self, limit: str) -> pl.Series:
        words, indices = segments_of(self.layout, limit, self.numbers, self.new_words)
        return pl.Series(words, dtype=pl.String).gather(indices)

    def columns(self, scores: Sequence[str], with_arm: bool) -> pl.DataFrame:
        if isinstance(self.source, Decisions):
            ids, reasons, timings = None, self.source.reasons, self.source.timings
        else:
            ids = pl.Series([each.id for each in self.source])
            reasons, timings = ([getattr(each.payload, name) for each in self.source] for name in ("reasons", "timing"))
        return result_columns(self.layout, self.numbers, self.new_words, scores).with_columns(
            decision_id=pl.lit(ids, pl.String),
            stage=pl.lit(self.layout.decision),
            policy_version=pl.lit(self.layout.version),
            **_reason_columns(reasons),
            valid_until=pl.Series([each.valid_until for each in timings], dtype=pl.Int64).cast(TIMESTAMP),
            **{"arm": pl.Series([each and each.arm for each in self.trials], dtype=pl.String)} if with_arm else {},
        )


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

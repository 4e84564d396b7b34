"""A scorecard as a table with the columns `feature`, `bin` and `points`, read and written."""

import math
import re
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from decision.errors import DataError, ModelError, shown
from decision.models.card import Card
from decision.models.features import Binning, Feature
from decision.models.model import Model
from decision.models.scorecard import POINTS_FACTOR, POINTS_OFFSET, Bin, Characteristic, Scorecard
from decision.tables import cells
from decision.tables.table import Table

_NUMBER = r"[-+]?(?:inf|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_INTERVAL = re.compile(rf"([\[(])\s*({_NUMBER})\s*[,;]\s*({_NUMBER})\s*([\])])", re.IGNORECASE)
_CATCH_ALLS = ("missing", "other")


class PointsScale(NamedTuple):
    """`points` stand for good:bad odds of `odds` to 1, and `to_double` more double the odds."""

    points: float = 600
    odds: float = 50
    to_double: float = 20


def points_table(model: Model) -> pl.DataFrame:
    """The points of an account's bins add up to its score: 600 points at odds of 50 to 1, and 20 to double the odds."""
    card = model.predictor
    if not isinstance(card, Scorecard):
        raise ModelError(f"this is a {model.kind} model, which has no points table")
    share = (POINTS_OFFSET - POINTS_FACTOR * (model.slope * card.intercept + model.shift)) / len(model.features)
    rows = [
        (
            feature.name,
            one.label,
            share - POINTS_FACTOR * model.slope * one.log_odds,
            one.weight_of_evidence,
            one.rows,
            one.events,
        )
        for feature, each in zip(model.features, card.characteristics, strict=True)
        for one in each.bins
        if one.log_odds is not None
    ]
    return pl.DataFrame(rows, ["feature", "bin", "points", "weight_of_evidence", "rows", "events"], orient="row")


def from_points_table(table: Table, scale: PointsScale) -> Model:
    if min(scale.odds, scale.to_double) <= 0:
        raise DataError("the odds, and the points that double them, must be above 0")
    factor = scale.to_double / math.log(2)
    intercept = (scale.points - factor * math.log(scale.odds)) / factor
    names, labels = (table.column(name).cast(pl.String) for name in ("feature", "bin"))
    points = cells.numbers(table.column("points"), table.decimal_mark).or_raise(table)
    bins: dict[str, list[Bin]] = defaultdict(list)
    for row, (name, label, earned) in enumerate(zip(names, labels, points, strict=True)):
        is_base = not label and (name or "").casefold() in ("base", "basepoints", "base points", "intercept")
        if earned is None or not math.isfinite(earned) or not (is_base or (name and label)):
            raise table.row_error(row, "a feature, a bin and its points are needed")
        if is_base:
            intercept -= earned / factor
        else:
            bins[name].append(Bin(label, -earned / factor))
    spellings: dict[str, str] = {}
    for name in bins:
        if (first := spellings.setdefault(name.strip().casefold(), name)) != name:
            raise DataError(f"{table.name} spells one feature two ways: {shown(first)} and {shown(name)}")
    if not bins:
        raise DataError(f"{table.name} has no bins")
    features, characteristics = zip(*(_characteristic(name, each) for name, each in bins.items()), strict=True)
    limits = [
        "A value that no bin covers has no score.",
        f"{scale.points:g} points were read as good:bad odds of {scale.odds:g} to 1, "
        f"and {scale.to_double:g} more points as doubling the odds.",
    ]
    predictor = Scorecard(intercept, list(characteristics))
    return Model(
        kind="scorecard",
        features=list(features),
        predictor=predictor,
        link="logistic",
        card=Card(data="imported from a points table", limits=limits),
    )


def _characteristic(name: str, bins: list[Bin]) -> tuple[Feature, Characteristic]:
    catch_all: dict[str, int] = {}
    parts: dict[str, int] = {}
    for index, each in enumerate(bins):
        for part in map(str.strip, each.label.split(" | ")):
            home, key = (catch_all, part.casefold()) if part.casefold() in _CATCH_ALLS else (parts, part)
            if home.setdefault(key, index) != index:
                raise DataError(f"'{name}' has {shown(part)} in two bins")
    other, missing = (catch_all.get(word, len(bins)) for word in ("other", "missing"))
    bins = [*bins, Bin("not covered", None)]
    if {part.casefold() for part in parts} == {"false", "true"}:
        by_truth = [index for _, index in sorted((part.casefold(), index) for part, index in parts.items())]
        return Feature(name, "boolean"), Characteristic(Binning([0.0], by_truth, other, missing), bins)
    if not any(map(_INTERVAL.fullmatch, parts)):
        for part in parts:
            if re.fullmatch(rf"[<>]=?\s*{_NUMBER}|[\[(][\d\s.,;-]+[\])]", part):
                raise DataError(
                    f"write the bin {shown(part)} of '{name}' as an interval, such as (-inf, 25] or [25, 40)"
                )
        return Feature(name, "category", list(parts)), Characteristic(
            Binning([], list(parts.values()), other, missing), bins
        )
    return Feature(name, "number"), Characteristic(_number_binning(name, parts, other, missing), bins)


def _number_binning(name: str, parts: dict[str, int], other: int, missing: int) -> Binning:
    # Each span or special value covers what is above its first number, up to its second.
    spans = []
    special = []
    for part, index in parts.items():
        if interval := _INTERVAL.fullmatch(part):
            low = float(interval[2])
            high = float(interval[3])
            if low > high:
                raise DataError(f"the bin {shown(part)} of '{name}' is empty")
            spans.append(
                (_below(low) if interval[1] == "[" else low, _below(high) if interval[4] == ")" else high, part, index)
            )
        elif re.fullmatch(_NUMBER, part):
            special.append((_below(float(part)), float(part), part, index))
        else:
            raise DataError(f"the bin {shown(part)} of '{name}' is not an interval, a number, 'missing' or 'other'")
    for earlier, later in pairwise(sorted(spans)):
        if later[0] < earlier[1]:
            raise DataError(f"the bins {shown(earlier[2])} and {shown(later[2])} of '{name}' overlap")
    edges = sorted({end for span in spans + special for end in span[:2] if math.isfinite(end)})
    slots = [
        next((index for low, high, _, index in special + spans if low < edge <= high), other)
        for edge in [*edges, math.inf]
    ]
    return Binning(edges, slots, other, missing)


def _below(number: float) -> float:
    return math.nextafter(number, -math.inf) if math.isfinite(number) else number

"""From a table to a calibrated model."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np
from scipy.special import expit, logit

from decision.circuit.kernel import Reals
from decision.errors import DataError, suggest
from decision.models.features import Distribution, Feature
from decision.models.model import Model
from decision.runtime.scoring import feature_matrix
from decision.stats import calibration, ranking
from decision.tables import cells
from decision.tables.read import as_table
from decision.tables.table import Table
from decision.training.boosted import fit_boosted
from decision.training.calibrate import platt_slope, population_weights, shift_to
from decision.training.dataset import Dataset, event_column, infer_features, require_both_classes
from decision.training.scorecard import fit_scorecard
from decision.training.settings import Fit, Settings

LEARNERS: dict[str, Callable[[Dataset, Settings], Fit]] = {"scorecard": fit_scorecard, "boosted": fit_boosted}


def train(data: Any, target: str, kind: str = "boosted", **options: Any) -> Model:
    """Fit a model to a file, or a Polars, Arrow or pandas table. `options` are the fields of `Settings`."""
    settings = Settings(target=target, kind=kind, **options)
    if kind not in LEARNERS:
        raise DataError(f"unknown kind '{kind}'{suggest(kind, LEARNERS)}")
    if settings.population_rate is not None and not 0 < settings.population_rate < 1:
        raise DataError("the population rate must lie between 0 and 1, such as 0.05")
    notes: list[str] = []
    rows = _prepare(as_table(data), settings, notes)
    predictor, held_out = LEARNERS[kind](rows, settings)

    rate = float(np.average(rows.target, weights=rows.weights))
    slope, weights = platt_slope(held_out, rows.target, rows.weights), rows.weights
    shift = shift_to(rate, slope * held_out, weights)
    if settings.population_rate is not None:
        shift += float(logit(settings.population_rate) - logit(rate))
        weights = population_weights(rows.target, weights, settings.population_rate)
    scores = expit(slope * held_out + shift)
    settings.progress(1.0)
    return Model(
        kind=kind,
        features=[
            msgspec.structs.replace(feature, reference=_distribution(values, weights, feature))
            for feature, values in zip(rows.features, rows.matrix.T, strict=True)
        ],
        predictor=predictor,
        link="logistic",
        slope=slope,
        shift=shift,
        reference=_distribution(scores, weights),
        training={
            "target": target,
            "positive": settings.positive,
            "rows": len(rows),
            "events": int(rows.target.sum()),
            "population_rate": settings.population_rate,
            "seed": settings.seed,
            "auc": asdict(ranking.auc(rows.target, scores, weights)),
            "notes": notes,
        },
    )


def _prepare(table: Table, settings: Settings, notes: list[str]) -> Dataset:
    target = event_column(table, settings.target, settings.positive).to_numpy()
    weights = np.ones(len(target))
    if settings.weight is not None:
        weights = cells.numbers(table.column(settings.weight), table.decimal_mark).or_raise(table).to_numpy()
        for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
            raise DataError(f"{table.name}, data row {row + 1}: the weight must be 0 or more")
    if unknown := int(np.isnan(target).sum()):
        notes.append(f"{unknown:,} rows without '{settings.target}' were left out")
    usable = ~np.isnan(target) & (weights > 0)
    require_both_classes(target[usable], settings.target)
    unused = {table.column(name).name for name in (settings.target, settings.weight, *settings.exclude) if name}
    names = [name for name in table.frame.columns if name not in unused]
    features = infer_features(table, names, [table.column(name).name for name in settings.categories], notes)
    return Dataset(features, feature_matrix(features, table), target, weights)[usable]


def _distribution(values: Reals, weights: Reals, feature: Feature | None = None) -> Distribution:
    present = ~np.isnan(values)
    known, mass = values[present], weights[present]
    missing = [float(weights[~present].sum() / weights.sum())]
    if feature and feature.type == "category":
        shares = np.bincount(known.astype(np.int64), mass, len(feature.levels) + 1) / weights.sum()
        return Distribution([], shares.tolist() + missing)
    if not len(known):
        return Distribution([], [0.0, *missing])
    edges = calibration.quantile_edges(known, 10, mass)
    shares = np.bincount(np.searchsorted(edges, known), mass, len(edges) + 1) / weights.sum()
    mean = float(np.average(known, weights=mass))
    return Distribution(
        edges.tolist(),
        shares.tolist() + missing,
        mean,
        float(np.average((known - mean) ** 2, weights=mass) ** 0.5),
    )

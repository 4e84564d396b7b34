"""Scores a table with one model, on the same kernel that decides."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from decision.circuit.graph import Graph
from decision.circuit.kernel import Reals
from decision.circuit.program import Program, assemble
from decision.errors import DataError
from decision.models.features import Feature
from decision.models.model import Model, load_model
from decision.tables import cells
from decision.tables.read import as_table
from decision.tables.table import Table


def score(model: Model | str | PathLike[str], data: Any, threads: int | None = None) -> Reals:
    """One score for each row of a file, or of a Polars, Arrow or pandas table."""
    model = model if isinstance(model, Model) else load_model(model)
    return scorer(model).run(feature_matrix(model.features, as_table(data)), threads=threads)[:, 0]


def scorer(model: Model) -> Program:
    """The circuit from a `feature_matrix` to the score."""
    graph = Graph()
    return assemble(graph, [model.build(graph, [graph.input(index) for index in range(len(model.features))])])


def feature_matrix(features: Sequence[Feature], table: Table) -> Reals:
    """One column a feature. A category is the index of its level, and an unseen word the index after the last."""
    matrix = np.empty((len(table.frame), len(features)), order="F")
    for index, feature in enumerate(features):
        column = table.column(feature.name)
        kind = "boolean" if feature.type == "number" and column.dtype == pl.Boolean else feature.type
        values = cells.read(column, kind, table.decimal_mark).or_raise(table)
        if feature.type == "category":
            matrix[:, index] = cells.coded(
                values, {level: i for i, level in enumerate(feature.levels)}, len(feature.levels)
            )
        else:
            matrix[:, index] = values.cast(float).to_numpy()
        for row in np.flatnonzero(np.isinf(matrix[:, index]))[:1]:
            raise DataError(f"{table.name}, data row {row + 1}: {feature.name} must be finite")
    return matrix

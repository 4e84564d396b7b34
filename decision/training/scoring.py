"""Scores a table with one model, on the same kernel that decides."""

import re
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from decision.circuit.graph import Graph
from decision.circuit.kernel import Reals
from decision.circuit.program import Program, assemble
from decision.errors import DataError
from decision.models.features import Feature
from decision.models.model import Model, Window, load_model
from decision.models.scorecard import POINTS_FACTOR, POINTS_OFFSET
from decision.plurals import counted
from decision.tables import cells
from decision.tables.read import as_table
from decision.tables.table import Table


def score(model: Model | str | PathLike[str], data: Any, threads: int | None = None) -> Reals:
    """Scores each row of a table with a model.

    Args:
        model: A model, or the path of a model file.
        data: The path of a data file, or a Polars, Arrow or pandas table, with a column for each of the model's features.
        threads: The most cores to use. By default, all.

    Returns:
        A NumPy array with a score for each row. It holds NaN where the model cannot score a row.

    Raises:
        DataError: A column is missing, or a value has the wrong type.
        ModelError: The model file cannot be read.

    Example:
        >>> import decision
        >>> scores = decision.score("policies/german-credit/models/pd.json", "policies/german-credit/loans.csv")
        >>> scores.shape
        (1000,)
        >>> bool(0 < scores.min() < scores.max() < 1)
        True
    """
    model = model if isinstance(model, Model) else load_model(model)
    return scorer(model).run(_matrix(model, as_table(data)), threads=threads)[:, 0]


def score_columns(model: Model, table: Table, grades: bool = False) -> tuple[pl.DataFrame, list[str]]:
    """`score`, with an uplift model's other arms and perhaps points and grades; and what the user should know."""
    matrix = _matrix(model, table)
    program = scorer(model)
    columns = {"score": pl.Series(program.run(matrix, threads=None)[:, 0], nan_to_null=True)}
    notes = [
        f"{counted(count, 'row has', 'rows have')} a value of '{feature.name}' that the model did not see in training"
        for feature, values in zip(model.features, matrix.T, strict=True)
        if feature.type == "category" and (count := int((values == len(feature.levels)).sum()))
    ]
    if unknown := columns["score"].null_count():
        notes.append(
            f"{counted(unknown, 'row has', 'rows have')} no score: the model cannot take a missing or unseen value"
        )
    if model.arms:
        arms = model.features[-1].levels
        for index, arm in enumerate(arms):
            matrix[:, -1] = index
            columns[f"score_{arm}"] = pl.Series(program.run(matrix, threads=None)[:, 0])
        control = columns[f"score_{model.arms.control}"]
        columns |= {f"uplift_{arm}": columns[f"score_{arm}"] - control for arm in arms if arm != model.arms.control}
    if grades:
        if not model.grades:
            raise DataError("this model has no rating grades; only a scorecard from `decision train` has them")
        scores = columns["score"]
        columns["points"] = POINTS_OFFSET + POINTS_FACTOR * ((1 - scores) / scores).log()
        bands = np.searchsorted([grade.up_to for grade in model.grades[:-1]], scores.to_numpy())
        columns["grade"] = pl.Series([grade.name for grade in model.grades]).gather(bands)
    return pl.DataFrame(columns), notes


def scorer(model: Model) -> Program:
    """The circuit from a `feature_matrix` to the score."""
    graph = Graph()
    count = len(model.features)
    return assemble(graph, [model.build(graph, [graph.input(index) for index in range(count)])], count)


def feature_matrix(features: Sequence[Feature], table: Table) -> Reals:
    """One column a feature. A category is the index of its level, and an unseen word the index after the last."""
    matrix = np.empty((len(table.frame), len(features)), order="F")
    for index, feature in enumerate(features):
        column = table.column(feature.name)
        kind = "boolean" if feature.type == "number" and column.dtype == pl.Boolean else feature.type
        values = cells.read(column, kind, table.decimal_mark).or_raise(table)
        if feature.type == "category":
            codes = {level: code for code, level in enumerate(feature.levels)}
            matrix[:, index] = cells.coded(values, codes, len(codes))
        else:
            matrix[:, index] = values.cast(float).to_numpy()
        for row in np.flatnonzero(np.isinf(matrix[:, index]))[:1]:
            raise table.row_error(row, f"{feature.name} must be finite")
    return matrix


def with_window(table: Table, window: Window, names: Sequence[str]) -> Table:
    """Adds each named column such as `x_prev2`: the `x` of the same account, two records earlier."""
    account = cells.ids(table.column(window.account), table.decimal_mark).or_raise(table)
    time = cells.moments(table.column(window.time), table.decimal_mark).or_raise(table)
    for column, name in ((account, window.account), (time, window.time)):
        for row in column.is_null().arg_true()[:1]:
            raise table.row_error(row, f"'{name}' is missing, and the moving window needs it")
    keys = pl.DataFrame({"account": account, "time": time}).with_row_index("row").sort("account", "time", "row")
    earlier = [
        keys.select(
            pl.when(pl.col("account").shift(lag) == pl.col("account")).then(pl.col("row").shift(lag)).sort_by("row")
        ).to_series()
        for lag in range(window.size + 1)
    ]
    parts = (re.fullmatch(r"(.+)_prev(\d+)", name) for name in names)
    lagged = {
        part[0]: table.column(part[1]).gather(earlier[int(part[2])])
        for part in parts
        if part and int(part[2]) <= window.size
    }
    return replace(table, frame=table.frame.with_columns(**lagged))


def _matrix(model: Model, table: Table) -> Reals:
    absent = [feature.name for feature in model.features if table.find(feature.name) is None]
    if model.window and any("_prev" in name for name in absent):
        table = with_window(table, model.window, absent)
    if model.arms and model.features[-1].name in absent:
        table = replace(
            table, frame=table.frame.with_columns(pl.lit(model.arms.control).alias(model.features[-1].name))
        )
    return feature_matrix(model.features, table)

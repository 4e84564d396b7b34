"""A model in another library, beside its translation; and the check that the two agree."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np

from decision.circuit.kernel import Reals
from decision.errors import ModelError
from decision.models.card import Card
from decision.models.ensemble import Ensemble
from decision.models.model import Model
from decision.training.scoring import scorer

_ROWS = 2000


@dataclass(frozen=True)
class Translation:
    library: str
    model: Model
    predict: Callable[[Reals], Reals]  # the library's own scores, from a feature matrix
    tolerance: float = 1e-9


def verified(translation: Translation, sample: Reals | None = None) -> Model:
    """The translation, if it gives the library's scores on the user's sample and on generated edge cases."""
    model = translation.model
    rng = np.random.default_rng(0)
    rows = _edge_case_rows(translation, rng)
    blocks = {"on or next to a threshold": rows, **({} if sample is None else {"from the sample": sample})}
    for column, feature in enumerate(model.features):
        for what, value in (("missing", np.nan), *([("unseen", len(feature.levels))] if feature.levels else [])):
            blocks[f"with '{feature.name}' {what}"] = block = rows[rng.choice(len(rows), 40)]
            block[:, column] = value
    program = scorer(model)
    checked = 0
    refused = []
    for what, block in blocks.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                theirs = translation.predict(block)
                theirs = np.where(np.isinf(theirs), np.nan, theirs)  # an overflow is unknown here
        except ValueError as error:
            if not what.startswith("with"):
                raise ModelError(f"{translation.library} cannot score rows {what}: {error}") from None
            refused.append(what)
            continue
        ours = program.run(block)[:, 0]
        for row in np.flatnonzero(
            ~np.isclose(ours, theirs, translation.tolerance, translation.tolerance, equal_nan=True)
        )[:1]:
            raise ModelError(
                f"the import was refused: on a row {what}, {translation.library} gives {theirs[row]:.9g} and the "
                f"translation {ours[row]:.9g}. Convert the model to ONNX, or serve it remotely"
            )
        checked += len(block)
    card = Card(
        data=f"imported from {translation.library}",
        split=f"{checked:,} rows agree with {translation.library} to {translation.tolerance:g}",
        warnings=[f"{translation.library} refuses rows {', '.join(refused)}, so those could not be checked"]
        if refused
        else [],
        limits=["Its training data are not known here, and its scores were not recalibrated."],
    )
    return msgspec.structs.replace(model, card=card)


def _edge_case_rows(translation: Translation, rng: np.random.Generator) -> Reals:
    features = translation.model.features
    predictor = translation.model.predictor
    rows = rng.normal(size=(_ROWS, len(features))) * 10.0 ** rng.integers(-3, 5, (_ROWS, 1))
    cuts: list[list[float]] = [[] for _ in features]
    for tree in predictor.trees if isinstance(predictor, Ensemble) else ():
        for node in tree.splits():
            if abs(tree.value[node]) < 1e36:
                cuts[tree.feature[node]].append(tree.value[node])
    for column, feature in enumerate(features):
        if feature.type != "number":
            rows[:, column] = rng.integers(len(feature.levels) or 2, size=_ROWS)
        elif cuts[column]:
            on = rng.choice([*cuts[column], 0.0], _ROWS)
            rows[:, column] = np.nextafter(on, on + rng.integers(-1, 2, _ROWS) * (np.abs(on) + 1))
    return rows

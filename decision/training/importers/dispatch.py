"""`decision import`: tells what kind of model it is given, and hands it to its importer."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import joblib
import msgspec
import numpy as np

from decision.errors import DecisionError, ModelError
from decision.extras import need
from decision.models.model import Model
from decision.tables.read import as_table, read_table
from decision.training.assess import with_references
from decision.training.importers.boosters import from_lightgbm, from_xgboost
from decision.training.importers.classes import event_index
from decision.training.importers.onnx_file import from_onnx
from decision.training.importers.points_table import PointsScale, from_points_table
from decision.training.importers.scikit_learn import from_scikit_learn
from decision.training.importers.translation import Translation, verified
from decision.training.scoring import feature_matrix


def import_model(
    source: Any,
    features: Sequence[str] = (),
    positive: str | None = None,
    sample: Any = None,
    allow_pickle: bool = False,
    scale: tuple[float, float, float] = (600, 50, 20),
) -> Model:
    """Imports a model that was trained elsewhere.

    A LightGBM, XGBoost or scikit-learn model is translated, and refused unless it reproduces the original's scores.

    Args:
        source: A fitted LightGBM, XGBoost or scikit-learn object, or the path of a file that holds one. The path of an
            ONNX file or of a points table in CSV is also accepted.
        features: New names for the features, in order.
        positive: The class that counts as the event. Classes of true/false, yes/no or 1/0 need none.
        sample: A file or table of typical rows. A translated model is also checked on these, and records their
            distribution for reasons and drift tests.
        allow_pickle: Whether to open a pickle file, which can run any code.
        scale: For a points table, the base score, the good:bad odds at that score and the points to double the odds.

    Returns:
        The model, without recalibration. `save` writes it to a file.

    Raises:
        ModelError: The source cannot be read or translated, or the scores differ.
        DataError: The points table or the sample is not valid.

    Example:
        >>> import decision
        >>> import pandas as pd
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> loans = pd.read_csv("policies/german-credit/loans.csv")
        >>> inputs = loans[["credit_amount", "duration_in_month"]]
        >>> tree = DecisionTreeClassifier(max_depth=3).fit(inputs, loans["creditability"])
        >>> model = decision.import_model(tree, positive="bad")
        >>> [feature.name for feature in model.features]
        ['credit_amount', 'duration_in_month']
    """
    if isinstance(source, str | PathLike):
        path = Path(source)
        if path.suffix.lower() == ".csv":
            return _renamed(from_points_table(read_table(path), PointsScale(*scale)), features)
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from None
        if path.suffix.lower() == ".onnx":
            return _renamed(from_onnx(content, features, positive), features)
        source = _open(path, content, allow_pickle)
    translation = _translate(source)
    rows = None if sample is None else feature_matrix(_renamed(translation.model, features).features, as_table(sample))
    model = _renamed(verified(translation, rows), features)
    if rows is not None and len(rows):  # reasons and drift tests need to know the typical values
        model = msgspec.structs.replace(model, features=with_references(model.features, rows, np.ones(len(rows))))
    classes = getattr(source, "classes_", [0, 1])
    if event_index(list(classes), positive) == 0:
        shift = -model.shift if model.link == "logistic" else 1 - model.shift
        return msgspec.structs.replace(model, slope=-model.slope, shift=shift)
    return model


def _open(path: Path, content: bytes, allow_pickle: bool) -> Any:
    start = content[:100].removeprefix(b"\xef\xbb\xbf").lstrip()
    try:
        if start.startswith(b"tree"):
            return need("lightgbm", "import").Booster(model_str=content.decode("utf-8-sig").replace("\r\n", "\n"))
        if start.startswith(b"{") and b"learner" in content:
            return need("xgboost", "import").Booster(model_file=bytearray(content[content.index(b"{") :]))
        if start.startswith(b"\x80") or path.suffix.lower() in (".pkl", ".pickle", ".joblib"):
            if not allow_pickle:
                raise ModelError(f"{path} is a pickle, which can run any code. If you trust it, pass --allow-pickle")
            return joblib.load(path)
    except DecisionError:
        raise
    except Exception as error:  # each library, and any pickle, has errors of its own
        raise ModelError(
            f"cannot load {path}: {str(error).splitlines()[0] if str(error) else type(error).__name__}"
        ) from None
    raise ModelError(f"{path} is not a LightGBM text file, an XGBoost JSON or UBJSON file, a pickle, a .onnx or a .csv")


def _translate(source: Any) -> Translation:
    match type(source).__module__.split(".")[0]:
        case "lightgbm":
            return from_lightgbm(getattr(source, "booster_", source))
        case "xgboost":
            return from_xgboost(source.get_booster() if hasattr(source, "get_booster") else source)
    return from_scikit_learn(source)


def _renamed(model: Model, names: Sequence[str]) -> Model:
    if not names:
        return model
    if len(set(names)) != len(model.features) or len(names) != len(model.features):
        raise ModelError(
            f"the model has {len(model.features)} features, but {len(set(names))} different names were given"
        )
    features = [
        msgspec.structs.replace(feature, name=name) for feature, name in zip(model.features, names, strict=True)
    ]
    return msgspec.structs.replace(model, features=features)

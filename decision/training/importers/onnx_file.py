"""An ONNX graph, wrapped as a model file."""

from collections.abc import Sequence

import numpy as np

from decision.errors import ModelError
from decision.extras import need
from decision.models.card import Card
from decision.models.features import Feature
from decision.models.model import Model
from decision.models.onnx import Onnx
from decision.training.importers.classes import event_index
from decision.training.scoring import scorer


def from_onnx(content: bytes, names: Sequence[str], positive: str | None) -> Model:
    session = Onnx(content, "", 0).session
    inputs = session.get_inputs()
    graph = need("onnx", "onnx").load_from_string(content).graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    # Words pass through to the graph, so it does no harm that every text input gets all that it mentions.
    words = sorted(
        {word.decode() for each in attributes if each.name in ("cats_strings", "keys_strings") for word in each.strings}
    )
    width = inputs[0].shape[-1] if len(inputs) == 1 and len(inputs[0].shape) > 1 else 1
    if width != 1:
        if len(names) != width and (isinstance(width, int) or not names):
            raise ModelError(f"the graph takes a matrix of {width} columns: name them in order with --features")
        features = [Feature(name, "number") for name in names]
    else:
        features = [
            Feature(each.name, "category", words) if each.type == "tensor(string)" else Feature(each.name, "number")
            for each in inputs
        ]
    outputs = [each for each in session.get_outputs() if "float" in each.type or "double" in each.type]
    if len(outputs) != 1:
        raise ModelError(f"the graph has {len(outputs)} floating-point outputs, but it must have exactly one")
    labels = next(
        (
            [*each.ints] or [word.decode() for word in each.strings]
            for each in attributes
            if each.name.startswith("classlabels")
        ),
        None,
    )
    columns = outputs[0].shape[-1] if len(outputs[0].shape) > 1 else 1
    classes = labels or list(range(columns if isinstance(columns, int) else 1))
    event = event_index(classes, positive) if len(classes) > 1 else 0
    column = classes[event] if outputs[0].type.startswith("seq") else event
    texts = {index: words for index, feature in enumerate(features) if feature.type == "category"}
    card = Card(data="imported from ONNX", limits=["ONNX Runtime scores it. Its training data are not known here."])
    model = Model(
        kind="imported",
        features=features,
        predictor=Onnx(content, outputs[0].name, column, words=texts),
        link="identity",
        card=card,
    )
    if np.isnan(scorer(model).run(np.zeros((2, len(features))))).any():
        raise ModelError("ONNX Runtime cannot score a row with this graph")
    return model

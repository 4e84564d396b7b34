"""A model that ONNX Runtime scores."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from decision.circuit.graph import Graph, Ref
from decision.circuit.kernel import Op, Reals
from decision.errors import ModelError
from decision.extras import need
from decision.models.features import Feature, ModelPart
from decision.models.linear import Term

_DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}
_NEVER_SEEN = "\0unseen"
LEAST_PROBABILITY = 1e-4


class Onnx(ModelPart, frozen=True, dict=True, eq=False, tag="onnx"):
    """The graph takes one matrix, or one input for each feature."""

    graph: bytes
    output: str
    column: int | str  # of the output: an index, or a class where the graph returns a mapping
    log_odds: bool = False  # turn a probability into log-odds, for calibration
    design: list[Term] = []  # the matrix's columns, if they are not the features as they come
    words: dict[int, list[str]] = {}  # the levels of each input that takes text

    def check(self, features: Sequence[Feature]) -> None:
        for term in self.design:
            term.check(features)

    def build(self, graph: Graph, features: Sequence[Feature], values: Sequence[Ref]) -> Ref:
        columns = [term.build(graph, features, values) for term in self.design] or values
        inputs = self.session.get_inputs()
        if len(inputs) > 1 and len(inputs) != len(columns):
            raise ModelError(f"the ONNX graph has {len(inputs)} inputs for {len(columns)} features")
        score = graph.external(self, columns)
        if self.log_odds:
            score = graph.clip(score, graph.constant(LEAST_PROBABILITY), graph.constant(1 - LEAST_PROBABILITY))
            return graph.apply(Op.LOG, graph.divide(score, graph.negate(score)))
        return score

    @cached_property
    def session(self) -> Any:
        runtime = need("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        try:
            return runtime.InferenceSession(self.graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors have no base of their own
            raise ModelError(f"ONNX Runtime cannot load the model: {error}") from None

    def __call__(self, matrix: Reals) -> Reals:
        """Scores the rows. The score is unknown if the graph refuses the row, or an integer input is missing."""
        inputs = self.session.get_inputs()
        known = np.ones(len(matrix), bool)
        feed = {}
        for index, entry in enumerate(inputs):
            values = matrix if len(inputs) == 1 else matrix[:, index : index + 1]
            if index in self.words:
                words = np.array([*self.words[index], _NEVER_SEEN, ""], object)
                values = words[np.nan_to_num(values, nan=-1).astype(np.int64)]
            elif entry.type == "tensor(int64)":
                known &= (values == np.floor(values)).all(axis=1)
                values = np.nan_to_num(values)
            with np.errstate(over="ignore", invalid="ignore"):
                feed[entry.name] = values.astype(_DTYPES.get(entry.type, object)).reshape(
                    -1 if len(entry.shape) == 1 else values.shape
                )
        try:
            (result,) = self.session.run([self.output], feed)
        except Exception:
            if len(matrix) == 1:
                return np.array([np.nan])
            return np.concatenate([self(half) for half in np.array_split(matrix, 2)])
        scores = (
            [row[self.column] for row in result]
            if isinstance(result, list)
            else result.reshape(len(matrix), -1)[:, self.column]
        )
        return np.where(known & np.isfinite(scores), np.asarray(scores, np.float64), np.nan)

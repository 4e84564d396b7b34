"""A fitted model, and its file: versioned JSON, never a pickle."""

import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Literal

import msgspec

from decision.circuit.graph import Graph, Ref
from decision.circuit.kernel import Op
from decision.errors import ModelError
from decision.files import read_text, replacing
from decision.models.bayesnet import BayesNet
from decision.models.card import Card, Grade
from decision.models.ensemble import Ensemble
from decision.models.features import Distribution, Feature, ModelPart
from decision.models.linear import Linear
from decision.models.onnx import Onnx
from decision.models.scorecard import Scorecard

FORMAT = "decision-model"
FORMAT_VERSION = 1

Predictor = Ensemble | Scorecard | Linear | BayesNet | Onnx
Link = Literal["logistic", "identity", "exp"]


class Window(ModelPart, frozen=True):
    """The feature `x_prev2` is the column `x` of the same account, two records earlier."""

    account: str
    time: str
    size: int


class Arms(ModelPart, frozen=True):
    """An uplift model's last feature is the arm. The score is unknown for an arm that it was not fitted on."""

    control: str


class Model(ModelPart, frozen=True, kw_only=True):
    """A fitted model, as `decision.train`, `decision.import_model` and `decision.load_model` give it.

    Its score is `link(slope * predictor + shift)`, where the slope and the shift hold the calibration. To score a
    table, use `decision.score`. The methods `build`, `margin` and `linked` compile the model into a policy.

    Attributes:
        kind: The kind of model, such as "scorecard" or "boosted".
        features: What the model reads, with each feature's name and type.
        grades: The rating grades, if the model has any.
        card: Where the model came from, and how well it did on rows that it was not fitted on.

    Example:
        >>> import decision
        >>> model = decision.load_model("policies/german-credit/models/pd.json")
        >>> model.features[1].name
        'duration_in_month'
        >>> 0.5 < model.card.metrics["AUC"].value < 1
        True
    """

    kind: str
    features: list[Feature]
    predictor: Predictor
    link: Link
    slope: float = 1.0
    shift: float = 0.0
    reference: Distribution | None = None
    window: Window | None = None
    arms: Arms | None = None
    grades: list[Grade] = []
    card: Card = Card()

    def __post_init__(self) -> None:
        self.predictor.check(self.features)

    def build(self, graph: Graph, values: Sequence[Ref]) -> Ref:
        """Adds the score to a circuit, and returns its node.

        Args:
            graph: The circuit to add to.
            values: One node for each feature. A category is given as the index of its level.

        Example:
            >>> import decision
            >>> from decision.circuit.graph import Graph
            >>> model = decision.load_model("policies/german-credit/models/pd.json")
            >>> graph = Graph()
            >>> values = [graph.input(column) for column in range(len(model.features))]
            >>> score = model.build(graph, values)
            >>> values[0] in graph.needed_for([score])
            True
        """
        return self.linked(graph, self.margin(graph, values))

    def margin(self, graph: Graph, values: Sequence[Ref]) -> Ref:
        """Adds the score before its link to a circuit, and returns its node. For a probability, that is the log-odds.

        Args:
            graph: The circuit to add to.
            values: One node for each feature. A category is given as the index of its level.

        Example:
            >>> import decision
            >>> from decision.circuit.graph import Graph
            >>> model = decision.load_model("policies/german-credit/models/pd.json")
            >>> graph = Graph()
            >>> values = [graph.constant(0) for _ in model.features]
            >>> model.linked(graph, model.margin(graph, values)) == model.build(graph, values)
            True
        """
        raw = self.predictor.build(graph, self.features, values)
        scaled = graph.add(graph.multiply(graph.constant(self.slope), raw), graph.constant(self.shift))
        if self.arms:
            return graph.add(
                scaled, graph.lookup(values[-1], [0.0] * len(self.features[-1].levels), math.nan, math.nan)
            )
        return scaled

    def linked(self, graph: Graph, scaled: Ref) -> Ref:
        """Adds the link function to a circuit, and returns the node of the score.

        Args:
            graph: The circuit to add to.
            scaled: The node of a margin, such as the log-odds.

        Example:
            >>> import decision
            >>> from decision.circuit.graph import Graph
            >>> model = decision.load_model("policies/german-credit/models/pd.json")
            >>> graph = Graph()
            >>> graph.value_of(model.linked(graph, graph.constant(0)))
            0.5
        """
        if self.link == "identity":
            return scaled
        return graph.logistic(scaled) if self.link == "logistic" else graph.apply(Op.EXP, scaled)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the model to a JSON file, which a policy can name and `decision.load_model` can read.

        Args:
            path: The file to write. If it exists, it is replaced.

        Example:
            >>> import tempfile
            >>> import decision
            >>> model = decision.load_model("policies/german-credit/models/pd.json")
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     model.save(f"{folder}/pd.json")
            ...     decision.load_model(f"{folder}/pd.json").kind
            'scorecard'
        """
        with replacing(Path(path)) as draft:
            draft.write_bytes(msgspec.json.encode(_File(FORMAT, FORMAT_VERSION, self)) + b"\n")


class _Header(msgspec.Struct):
    format: str
    format_version: int


class _File(_Header):
    model: Model


def parse_model(text: str, name: str) -> Model:
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT:
            raise ModelError(f"{name} is not a model file: its format is '{header.format}'")
        if header.format_version > FORMAT_VERSION:
            raise ModelError(
                f"{name} has format version {header.format_version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade decision"
            )
        return msgspec.json.decode(text, type=_File).model
    except msgspec.DecodeError as error:
        raise ModelError(f"{name} is not a valid model file: {error}") from None


def load_model(path: str | PathLike[str]) -> Model:
    """Reads a model file.

    Args:
        path: A file that `decision train`, `decision import` or `Model.save` wrote.

    Raises:
        ModelError: The file cannot be read, is not a model file, or needs a newer release.

    Example:
        >>> import decision
        >>> decision.load_model("policies/german-credit/models/pd.json").card.target
        'creditability'
    """
    return parse_model(read_text(Path(path), ModelError), str(path))

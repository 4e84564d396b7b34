"""Binds a model, from a file or on another server, to the expressions that feed it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from decision.circuit.graph import UNKNOWN, Graph, Ref
from decision.errors import DecisionError, suggest
from decision.models.features import TRUTH_WORDS, Feature
from decision.models.model import Model, parse_model
from decision.models.onnx import Onnx
from decision.policy.definition import Score
from decision.policy.expressions.expression import (
    BOOLEAN,
    INTEGER,
    NUMBER,
    NUMERIC,
    Expression,
    ExpressionError,
    Type,
    applied,
)
from decision.policy.text.bundle import Bundle
from decision.policy.text.document import Place
from decision.policy.text.schema import ModelSpec, RemoteSpec

Fit = Callable[[Expression], Expression]
FindFeature = Callable[[str, str, Place, Fit], Expression]  # from the names of the model and the feature


@dataclass(frozen=True, eq=False)
class Remote:
    name: str
    spec: RemoteSpec

    @property
    def features(self) -> list[Feature]:
        levels = self.spec.levels
        return [
            Feature(name, "category" if name in levels else "number", levels.get(name, []))
            for name in self.spec.features
        ]

    def build(self, graph: Graph, values: tuple[Ref, ...]) -> Ref:
        if UNKNOWN in values:  # the option lacks a term that the model reads, so there is nothing to ask
            return UNKNOWN
        sent = [
            graph.lookup(value, range(len(feature.levels)), math.nan, math.nan) if feature.levels else value
            for feature, value in zip(self.features, values, strict=True)
        ]
        return graph.external(self, sent)


def bind_model(name: str, spec: ModelSpec, place: Place, bundle: Bundle, find: FindFeature) -> Score:
    model = _load(name, spec, place, bundle)
    names = [feature.name for feature in model.features]
    for unused in spec.with_.keys() - names:
        raise (place / "with" / unused).key_error(f"the model has no feature '{unused}'{suggest(unused, names)}")
    features = tuple(find(name, feature.name, place, partial(_fit, feature)) for feature in model.features)
    expression = applied(NUMBER, lambda graph, *values: model.build(graph, values), *features)
    expression = replace(expression, direct_inputs=frozenset(), models=expression.models | {name})
    labels = tuple(text if (text := spec.with_.get(each, each).strip()).isidentifier() else each for each in names)
    return Score(model if isinstance(model, Model) else None, features, labels, expression)


def _load(name: str, spec: ModelSpec, place: Place, bundle: Bundle) -> Model | Remote:
    if spec.remote is not None and spec.file is None:
        return Remote(name, spec.remote)
    if spec.remote is not None or spec.file is None:
        raise place.key_error("a model needs either `file` or `remote`, but not both")
    try:
        model = parse_model(bundle.read(spec.file), spec.file)
        if isinstance(model.predictor, Onnx):
            model.predictor.session.get_inputs()  # so that a graph that cannot load is an error here
    except DecisionError as error:
        raise (place / "file").error(str(error)) from None
    return model


def _fit(feature: Feature, expression: Expression) -> Expression:
    """The value in the form that the model reads."""
    kind = expression.type.kind
    words = expression.type.words
    if feature.type == "category" and kind == "category":
        if words and not set(words) & set(feature.levels):
            known = ", ".join(feature.levels[:8])
            raise ExpressionError(f"the model knows none of the values of '{feature.name}'; it knows: {known}")
        return applied(INTEGER, feature.level_of, expression)
    if feature.type == "boolean" and words and all(word.casefold() in TRUTH_WORDS for word in words):
        return applied(BOOLEAN, partial(feature.truth_of, words=words), expression)
    if feature.type == "category" or kind not in NUMERIC:
        raise ExpressionError(f"the model's feature '{feature.name}' is {Type(feature.type)}, not {expression.type}")
    return expression

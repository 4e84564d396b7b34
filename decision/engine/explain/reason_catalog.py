"""What can be named as a reason at one decision: inputs, features made of several inputs, and findings."""

import math
from dataclasses import replace

import numpy as np

from decision.circuit.kernel import Reals
from decision.engine.compile.stage import Stage
from decision.engine.explain.asked import AskedOptions
from decision.engine.explain.reason_factor import ReasonFactor
from decision.engine.explain.reason_sides import usual_wordings
from decision.engine.explain.what_if import WhatIf
from decision.engine.run.engine import Engine
from decision.models.features import Feature
from decision.models.scorecard import Scorecard
from decision.policy.definition import CLOCKS, Definition
from decision.policy.expressions.expression import Value
from decision.policy.fields import Field
from decision.policy.wording import NO_WORDING, Wording


class ReasonCatalog:
    """`all` starts with one factor for each column of an account's row. The features of several inputs follow."""

    def __init__(self, engine: Engine, stage: Stage, asked: AskedOptions, what_if: WhatIf) -> None:
        definition = stage.definition
        self._engine = engine
        inputs = [self._of_input(field) for field in definition.inputs.values()]
        wordings = usual_wordings(engine, inputs)
        self.all = [replace(factor, wording=wording) for factor, wording in zip(inputs, wordings, strict=True)]
        self.all += [self._of_node(definition.nodes[name]) for name in stage.observed]
        self.columns = len(self.all)
        self.findings = [index for index, factor in enumerate(self.all) if factor.name in definition.chance]
        self.index = {factor.name: index for index, factor in enumerate(self.all)}
        # By option and model, the factor behind each feature, or -1.
        self.behind_features = [
            {
                name: [self._behind(name, place, inputs) for place, inputs in enumerate(columns.inputs)]
                for name, columns in models.items()
            }
            if option in (*asked.candidates, *asked.may_be_adverse)
            else {}
            for option, models in enumerate(what_if.model_columns)
        ]
        needs_own_words = any(pack.needs_reasons for pack in definition.packs.values())
        self.texts = [factor.texts(needs_own_words) for factor in self.all]
        self._defaults = np.array([factor.default for factor in self.all[: self.columns]])

    def values(self, rows: Reals) -> Reals:
        """By account and factor, with defaults filled in. The features of several inputs are left unknown."""
        values = np.full((len(rows), len(self.all)), np.nan)
        values[:, : self.columns] = np.where(np.isnan(rows), self._defaults, rows)
        return values

    def _of_input(self, field: Field) -> ReasonFactor:
        definition = self._engine.definition
        is_history = field.name in definition.spec.history
        minimum = 0 if is_history and field.kind == "integer" else field.minimum
        readers = [score.model for score in definition.scores.values() if field.name in score.expression.inputs]
        only_scorecards = all(model and isinstance(model.predictor, Scorecard) for model in readers)
        return ReasonFactor(
            name=field.name,
            section="history" if is_history else "inputs",
            kind=field.kind,
            wording=field.wording,
            typical=self._number(_typical(definition, field)),
            by_average_points=bool(readers) and only_scorecards and field.typical is None,
            minimum=-math.inf if minimum is None else minimum,
            maximum=math.inf if field.maximum is None else field.maximum,
            default=self._number(field.default),
            states=self._states(field),
            protected=field.protected or field.name in CLOCKS,
            is_feature=bool(readers),
        )

    def _of_node(self, field: Field) -> ReasonFactor:
        is_finding = field.name in self._engine.definition.chance
        wording = field.wording if is_finding else Wording(internal=True)
        return ReasonFactor(field.name, "chance", field.kind, wording, states=self._states(field))

    def _behind(self, model: str, place: int, inputs: set[str]) -> int:
        if len(inputs) <= 1:
            return self.index[min(inputs)] if inputs else -1
        # A feature made of several inputs is a reason in its own right: naming them all might name one that helped.
        definition = self._engine.definition
        score = definition.scores[model]
        assert score.model is not None
        name = score.labels[place]
        feature = score.model.features[place]
        if name not in self.index:
            self.index[name] = len(self.all)
            typical = _typical_in_training(feature) if feature.type == "number" else None
            wording = definition.value_wordings.get(name, NO_WORDING)
            self.all.append(ReasonFactor(name, "values", feature.type, wording, self._number(typical), is_feature=True))
        index = self.index[name]
        factor = self.all[index]
        if index >= self.columns and score.features[place] not in factor.expressions:
            self.all[index] = replace(factor, expressions=(*factor.expressions, score.features[place]))
        return index

    def _states(self, field: Field) -> tuple[float, ...]:
        return tuple(map(self._number, field.states)) if field.values or field.kind == "boolean" else ()

    def _number(self, value: Value | None) -> float:
        return float(self._engine.encoder.number(value, []))


def _typical(definition: Definition, field: Field) -> Value | None:
    """An input's typical value: the declared one, or that in a model's training data, or else its default."""
    if field.typical is not None:
        return field.typical
    for score in definition.scores.values():
        for feature, label in zip(score.model.features if score.model else (), score.labels, strict=False):
            if label != field.name or (field.kind == "category" and not feature.levels):
                continue
            typical = _typical_in_training(feature)
            if typical is not None:
                return typical
    return field.default


def _typical_in_training(feature: Feature) -> Value | None:
    """The commonest word or truth value, or about the median."""
    spread = feature.reference
    if spread is None:
        return None
    if feature.levels:
        return feature.levels[int(np.argmax(spread.shares[: len(feature.levels)]))]
    if spread.mean is None:
        return None
    if feature.type == "boolean":
        return spread.mean >= 0.5
    below = np.cumsum(spread.shares[:-1])
    halfway = int(np.searchsorted(below, below[-1] / 2 - 1e-3))
    return spread.edges[halfway] if halfway < len(spread.edges) else spread.mean

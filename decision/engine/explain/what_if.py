"""A stage's circuit with extra inputs, called handles, that shift each model's margin and replace inputs.

Models that can say what each feature contributes are scored once and then held, so a replaced input acts only
on the economics and on the other models.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from decision.circuit.graph import UNKNOWN, Graph, Ref
from decision.circuit.kernel import Op, Reals
from decision.circuit.program import assemble
from decision.engine.compile.factor import Factor
from decision.engine.compile.lowering import Lowering
from decision.engine.compile.stage import Stage
from decision.engine.explain.approval_gap import ApprovalGap
from decision.engine.explain.asked import AskedOptions
from decision.policy.definition import CLOCKS, Score


@dataclass(frozen=True)
class ModelColumns:
    """Where a model's margin and features under one option stand among the outputs of `WhatIf.held`."""

    margin: int
    features: list[int]
    inputs: list[set[str]]  # those behind each feature


class WhatIf:
    """The programs that decide an account again with some scores shifted or some inputs replaced.

    `held` runs on an account's row. The others run on that row, then `held`'s outputs, shifts and replacements.

    `choices` gives the index of the option chosen, and then each option's scores. `gap_program` gives the outputs of
    `approval_gap`, which takes much less work, because it values no review.
    """

    def __init__(self, stage: Stage, asked: AskedOptions) -> None:
        definition = stage.definition
        self._choice = stage.choice
        self.graph = graph = Graph(stage.words)
        self._names = list(definition.inputs)
        self._width = len(definition.inputs) + len(stage.observed)
        plain, varied = (Lowering(definition, graph, stage.observed, stage.due, math.inf) for _ in range(2))
        self.models = list(definition.scores)
        self._columns: dict[Ref, int] = {}
        margins = {name: self._margins(plain, score) for name, score in definition.scores.items() if score.attribution}
        self.model_columns = [
            {
                name: columns
                for name, factor in margins.items()
                if (columns := self._model_columns(plain, definition.scores[name], factor, index))
            }
            for index in range(len(self._choice.options))
        ]

        # Inputs of the kernel are numbered once the held outputs are known, so these are placeholders until then.
        shifts = [graph.input(-1 - index) for index in range(len(self.models))]
        replacements = [graph.input(-1 - len(shifts) - index) for index in range(len(self._names))]
        for expression, replacement in zip(definition.readings.values(), replacements, strict=True):
            varied.define(expression, Factor.of(graph.coalesce(replacement, plain.factor(expression).ref)))
        for name, score in sorted(definition.scores.items(), key=lambda item: len(item[1].expression.models)):
            margin = margins[name] if name in margins else self._margins(varied, score)
            varied.define(
                score.expression, varied.map(partial(self._shifted, score, shifts[self.models.index(name)]), margin)
            )
        self.approval_gap = ApprovalGap(varied, stage, asked)
        choices = [self.approval_gap.choice, *self._scores(varied, stage)]

        handles = {*shifts, *replacements}
        held = {int(ref) for factor in margins.values() for ref in factor.cells.flat}
        used = set(graph.needed_for([*choices, *self.approval_gap.outputs], held))
        for ref in sorted(used & held):
            self._column(ref)
        weighed = set(graph.needed_for(self.approval_gap.measures, held))
        self.replaceable = [name for name, ref in zip(self._names, replacements, strict=True) if ref in weighed]
        # The kernel reads every handle that is used, so those that no caller needs come last.
        order = [*self._columns, *shifts, *(ref for ref in replacements if ref in weighed)]
        order += [ref for ref in replacements if ref in used - weighed]
        given = {ref: self._width + i for i, ref in enumerate(order) if ref in used & (held | handles)}
        self._handles = len(order) - len(self._columns)
        self.held = assemble(graph, list(self._columns), self._width)
        self.choices = assemble(graph, choices, self._width + len(order), given=given)
        self.gap_program = assemble(graph, self.approval_gap.outputs, self._width + len(order), given=given)

    def rows(self, accounts: Reals, held: Reals, variants: int) -> tuple[Reals, Reals, Reals]:
        """Rows by account and variant, with nothing changed yet; and views of their shifts and replacements."""
        fixed = np.hstack([accounts, held])
        count = len(self.models)
        rows = np.full((len(accounts), variants, fixed.shape[1] + self._handles), np.nan)
        rows[:, :, : fixed.shape[1]] = fixed[:, None]
        handles = rows[:, :, fixed.shape[1] :]
        handles[:, :, :count] = 0.0
        return rows, handles[:, :, :count], handles[:, :, count:]

    def split(self, outputs: Reals) -> tuple[Reals, Reals]:
        """From the outputs of `choices`: the choice, and the scores by option and model."""
        return outputs[:, 0], outputs[:, 1:].reshape(len(outputs), len(self._choice.options), len(self.models))

    def _margins(self, lowering: Lowering, score: Score) -> Factor:
        if (model := score.model) is None:
            return lowering.factor(score.expression)
        return lowering.map(lambda *values: model.margin(self.graph, values), *map(lowering.factor, score.features))

    def _shifted(self, score: Score, shift: Ref, margin: Ref) -> Ref:
        shifted = self.graph.add(margin, shift)
        return shifted if score.model is None else score.model.linked(self.graph, shifted)

    def _model_columns(self, lowering: Lowering, score: Score, margins: Factor, option: int) -> ModelColumns | None:
        def here(factor: Factor) -> Ref:
            return lowering.settled(self._choice, factor, None).at(self._choice.name, option).ref

        if (margin := here(margins)) == UNKNOWN:
            return None
        features = [here(lowering.factor(feature)) for feature in score.features]
        return ModelColumns(
            self._column(margin), list(map(self._column, features)), list(map(self._inputs_behind, features))
        )

    def _inputs_behind(self, ref: Ref) -> set[str]:
        nodes = (self.graph.nodes[each] for each in self.graph.needed_for([ref]))
        names = {self._names[node.data] for node in nodes if node.op == Op.INPUT and node.data < len(self._names)}
        return names - set(CLOCKS)

    def _column(self, ref: Ref) -> int:
        return self._columns.setdefault(ref, len(self._columns))

    def _scores(self, lowering: Lowering, stage: Stage) -> list[Ref]:
        scores = [lowering.known_at(self._choice, each.expression, None) for each in stage.definition.scores.values()]
        return [
            score.at(self._choice.name, index).ref for index in range(len(self._choice.options)) for score in scores
        ]

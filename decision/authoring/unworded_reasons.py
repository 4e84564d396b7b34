"""Finds each reason that could reach a customer without words of the policy's own, where a pack needs specific reasons."""

import math
from collections.abc import Iterator
from itertools import compress

from decision.circuit.graph import UNKNOWN, Graph
from decision.engine.compile.factor import Factor
from decision.engine.compile.lowering import Lowering
from decision.engine.compile.stage import Stage
from decision.engine.explain.asked import is_cutoff, leaves_a_review
from decision.engine.explain.reason_factor import ReasonFactor
from decision.errors import PolicyError
from decision.pipeline.compiled import CompiledPolicy
from decision.policy.expressions.expression import Expression
from decision.policy.text.document import Place


def unworded_reasons(policy: CompiledPolicy) -> list[PolicyError]:
    if not any(pack.needs_reasons for pack in policy.definition.packs.values()):
        return []
    faults = [fault for stage in policy.engine.usual_stages for fault in _WordingCheck(policy, stage).faults()]
    return list({str(fault): fault for fault in faults}.values())


class _WordingCheck:
    """Checks one stage. It asks the reasoner which factors can be named, so that the two always agree."""

    def __init__(self, policy: CompiledPolicy, stage: Stage) -> None:
        self._stage = stage
        self._definition = policy.definition
        self._reasoner = policy.reasoner(stage)
        self._asked = self._reasoner.asked
        factors = self._reasoner.factors
        behind = [factors.behind_features[option] for option in self._asked.candidates]
        self._scored = {
            factors.all[index].name for models in behind for each in models.values() for index in each if index >= 0
        }
        self._scored |= {
            name
            for score in self._definition.scores.values()
            if not score.attribution
            for name in score.expression.inputs
        }
        self._weighed = self._scored | set(self._reasoner.what_if.replaceable)
        probabilities = (each for node in self._definition.chance.values() for each in node.probabilities)
        self._in_probabilities = {name for each in probabilities for name in each.direct_inputs}
        unnamed = [rule.removes for rule in compress(self._asked.rules, ~self._asked.is_named)]
        caps = [stage.choice.options[index].adverse for index in self._asked.candidates]
        self._behind_unnamed = {name for each in (*unnamed, *caps) for name in each.direct_inputs}
        self._optional = [
            name
            for name in self._definition.spec.inputs
            if not self._definition.inputs[name].required and self._definition.inputs[name].default is None
        ]

    def faults(self) -> Iterator[PolicyError]:
        if not self._asked.may_be_adverse:
            return
        yield from self._of_rules()
        yield from self._of_factors()
        yield from self._of_missing_values()
        for name in self._stage.layout.limits:
            spec = self._definition.spec.limits[name]
            if not spec.reason and not spec.internal:
                cause = f"the limit '{name}' can cause an adverse decision: give it a `reason`, or `internal: true`"
                yield (self._definition.place / "limits" / name).key_error(cause)

    def _of_rules(self) -> Iterator[PolicyError]:
        for rule, is_named in zip(self._asked.rules, self._asked.is_named, strict=True):
            if self._definition.spec.rules[rule.name].internal:
                if not rule.removes.models and not leaves_a_review(self._stage, rule):
                    yield rule.place.key_error(
                        f"the rule '{rule.name}' declines with no review, so the customer must be told of it: remove `internal`"
                    )
            elif not rule.reason and (is_named or is_cutoff(rule)):
                yield rule.place.key_error(
                    f"the rule '{rule.name}' can be given to a customer as a reason: give it a `reason`"
                )

    def _of_factors(self) -> Iterator[PolicyError]:
        nameable = {*self._weighed, *self._behind_unnamed, *self._definition.chance}
        for factor in self._reasoner.factors.all:
            if factor.name not in nameable or factor.protected:
                continue
            if factor.name in self._scored and factor.wording.internal:
                cause = f"a model scores '{factor.name}', so it cannot be `internal`: give it a `reason`"
                yield self._place(factor).key_error(cause)
            elif factor.name in self._in_probabilities and factor.wording.internal:
                cause = f"'{factor.name}' changes a probability, so it cannot be `internal`: give it a `reason`"
                yield self._place(factor).key_error(cause)
            elif not factor.wording.has_words and not factor.wording.internal:
                advice = "" if factor.name in self._scored | self._in_probabilities else ", or `internal: true`"
                cause = f"'{factor.name}' can count against a customer: {self._how_to_word(factor)}{advice}"
                yield self._place(factor).key_error(cause)

    def _of_missing_values(self) -> Iterator[PolicyError]:
        for factor in self._reasoner.factors.all:
            if factor.wording.missing:
                continue
            if factor.section == "values":
                can_be_named = factor.name in self._scored and any(
                    self._is_unknown_without(name, each) for name in self._optional for each in factor.expressions
                )
            else:
                is_ranked = factor.name in self._scored or factor.name in self._behind_unnamed
                is_ranked |= factor.name in self._weighed and not math.isnan(factor.typical)
                can_be_named = factor.name in self._optional and (
                    (is_ranked and not factor.wording.internal and not factor.protected)
                    or any(self._is_unknown_without(factor.name, rule.removes) for rule in self._asked.rules)
                )
            if can_be_named:
                cause = f"a customer can be told that '{factor.name}' is missing: give it a `reason_if_missing`"
                yield self._place(factor).key_error(cause)

    def _is_unknown_without(self, name: str, expression: Expression) -> bool:
        """Whether a missing input can leave the expression unknown. `missing` and `coalesce` prevent that."""
        if name not in expression.direct_inputs:
            return False
        stage = self._stage
        graph = Graph(stage.words)
        lowering = Lowering(self._definition, graph, stage.observed, stage.due, math.inf)
        lowering.define(self._definition.readings[name], Factor.of(UNKNOWN))
        for score in self._definition.scores.values():  # a model has its own way with a missing feature
            lowering.define(score.expression, Factor.of(graph.input(-1)))
        known = lowering.known_at(stage.choice, expression, None)
        return UNKNOWN in graph.needed_for(known.at(stage.choice.name, each).ref for each in self._asked.candidates)

    def _how_to_word(self, factor: ReasonFactor) -> str:
        if factor.section == "values" and factor.name not in self._definition.spec.values:
            return "make this feature one of the `values`, with a `reason`"
        if factor.is_number:
            return "give it a `reason_if_high`, a `reason_if_low` or a `reason`"
        if factor.kind == "boolean":
            return "give it a `reason_if_true`, a `reason_if_false` or a `reason`"
        return "give it a `reason`"

    def _place(self, factor: ReasonFactor) -> Place:
        if factor.name in getattr(self._definition.spec, factor.section):
            return self._definition.place / factor.section / factor.name
        return self._definition.place / "models"

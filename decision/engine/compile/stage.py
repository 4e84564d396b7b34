"""The circuit for one decision, given which nodes the caller has observed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from decision.circuit.graph import FALSE, TRUE, UNKNOWN, ZERO, Graph, Ref
from decision.circuit.program import Program, assemble
from decision.engine.compile.elimination import Summand, best_option, solve
from decision.engine.compile.factor import MOST_WORK, Factor
from decision.engine.compile.faults import Fault, due_faults, field_faults, history_faults
from decision.engine.compile.layout import FAILED, HEADER, NOT_DUE, Layout, LimitLayout, OptionLayout, RuleText
from decision.engine.compile.lowering import Lowering, size_errors_at
from decision.engine.compile.permissions import permissions
from decision.engine.compile.pricing import best_at_prices, limit_uses
from decision.policy.binding import Remote
from decision.policy.definition import Definition
from decision.policy.expressions.expression import Expression
from decision.policy.text.document import Place


@dataclass(frozen=True)
class Itemised:
    """A slower circuit for explanations. It has an output for each fault, then one for each utility and option."""

    program: Program
    faults: list[Fault]
    field_faults: int  # how many of the first faults are about single fields


class Stage:
    def __init__(
        self,
        definition: Definition,
        words: dict[str, int],
        observed: Sequence[str],
        due: int,
        scored: Sequence[str] = (),
    ) -> None:
        """A row holds the inputs, the `observed` nodes, and then the scores of the models that are `scored` already."""
        self.definition = definition
        self.observed = observed
        self.due = due
        self.scored = scored
        self.choice = definition.choices[due]
        self.words = words
        circuit = _Circuit(self, Graph(words), itemised=False)
        self.layout, outputs = circuit.lay_out()
        self.program = circuit.assemble(outputs)
        self.adverse_slots = np.array([option.adverse for option in self.layout.options])
        self.contacts = frozenset(index for index, option in enumerate(self.layout.options) if option.is_contact)
        self.leads_on = circuit.leads_on()

    @cached_property
    def itemised(self) -> Itemised:
        circuit = _Circuit(self, Graph(self.words), itemised=True)
        outputs = [fault.test for fault in circuit.faults]
        for name in self.definition.utilities:
            outputs += circuit.solution.summands.get(Summand("utility", name), [ZERO] * len(self.choice.options))
        return Itemised(circuit.assemble(outputs), circuit.faults, circuit.field_faults)


class _Outputs(NamedTuple):
    """What an option returns beside its value."""

    adverse: Ref
    terms: dict[str, Ref]
    scores: dict[str, Ref]


class _Circuit:
    def __init__(self, stage: Stage, graph: Graph, itemised: bool) -> None:
        self.graph = graph
        self._stage = stage
        self._choice = stage.choice
        # Itemising multiplies work that has already passed the limit once.
        budget = math.inf if itemised else MOST_WORK
        self._lowering = lowering = Lowering(stage.definition, graph, stage.observed, stage.due, budget)
        self._columns = len(stage.definition.inputs) + len(stage.observed) + len(stage.scored)
        for column, name in enumerate(stage.scored, self._columns - len(stage.scored)):
            lowering.define(stage.definition.scores[name].expression, Factor.of(graph.input(column)))
        self.solution = solve(lowering, itemised)
        with size_errors_at(self._choice.name, self._choice.place):
            self._due = lowering.when(self._choice).ref
            self._options = [self._outputs(index) for index in range(len(self._choice.options))]
            self._unanswered = self._remote_failures()
            self._degraded = graph.any(self._unanswered.values())
            self._rules = permissions(lowering, self._choice, self.solution.best_if_open, closed=self._degraded)
            self.faults = list(field_faults(lowering, stage.observed))
            self.field_faults = len(self.faults)
            self.faults += history_faults(lowering, stage.observed)
        if self._choice is stage.definition.choices[-1]:
            self.faults.append(Fault(graph.negate(self._due), "observed", lambda row: "no decision is left to take"))
        for fault in due_faults(lowering, stage.observed, self.solution, self._rules, self._unanswered):
            self.faults.append(Fault(graph.all([self._due, fault.test]), fault.field, fault.describe))

    def assemble(self, outputs: Sequence[Ref]) -> Program:
        malformed = self.graph.any(fault.test for fault in self.faults[: self.field_faults])
        return assemble(self.graph, outputs, self._columns, malformed)

    def lay_out(self) -> tuple[Layout, list[Ref]]:
        graph = self.graph
        choice = self._choice
        definition = self._stage.definition
        values = self.solution.summands.get(Summand("utility", ""), [ZERO] * len(choice.options))
        usable = [each.ref for each in self._rules.usable]
        on_limits = limit_uses(self._lowering, self.solution, len(values))
        best = best_at_prices(graph, values, usable, on_limits)
        indices = list(map(graph.constant, range(len(values))))
        failed = graph.first([fault.test for fault in self.faults], [TRUE] * len(self.faults) + [FALSE])
        chosen = graph.first(best, indices)
        limited = graph.negate(graph.equal(chosen, graph.first(best_option(graph, values, usable), indices)))
        chosen = graph.pick(failed, graph.constant(FAILED), graph.pick(self._due, chosen, graph.constant(NOT_DUE)))
        header = [
            chosen,
            graph.first(best, values),
            self._rules.none_allowed.ref,
            self.solution.evidence,
            self._degraded,
        ]
        if on_limits:  # a run overwrites these, so they share no slot
            header += [limited, *(limit_use.price for limit_use in on_limits.values())]
        slots: dict[Ref, int] = {}

        def slot(ref: Ref) -> int:
            return slots.setdefault(ref, len(header) + len(slots))

        options = []
        for index, option in enumerate(choice.options):
            adverse, terms, scores = self._options[index]
            options.append(
                OptionLayout(
                    name=option.name,
                    action=option.action,
                    channel=option.channel,
                    value=slot(values[index]),
                    allowed=slot(self._rules.allowed[index].ref),
                    adverse=slot(adverse),
                    terms={name: (slot(ref), option.terms[name].type.kind) for name, ref in terms.items()},
                    scores={name: slot(ref) for name, ref in scores.items() if ref != UNKNOWN},
                    rules={rule.name: slot(removal.ref) for rule, removal in self._rules.removals[index]},
                )
            )
        limits = {
            name: LimitLayout(
                uses=list(map(slot, limit_use.uses)),
                price=HEADER + 1 + index,
                segment=slot(limit_use.segment) if definition.limits[name].segment else None,
                reason=definition.limits[name].reason,
            )
            for index, (name, limit_use) in enumerate(on_limits.items())
        }
        layout = Layout(
            policy=definition.spec.policy,
            version=definition.version,
            decision=choice.name,
            inputs=list(definition.spec.inputs),
            history={name: definition.inputs[name].kind for name in definition.spec.history},
            options=options,
            rules={rule.name: RuleText(rule.reason, rule.source, rule.legal) for rule in choice.rules},
            scores_by_option=[
                name for name in definition.scores if len({each.scores.get(name) for each in options}) > 1
            ],
            expires_after_days=choice.expires_after_days,
            words=[],
            limits=limits,
            limited=HEADER if limits else None,
            ids=definition.ids,
            amount=definition.spec.outcome_amount(),
        )
        layout.words.extend(graph.words if layout.text_slots else ())
        return layout, [*header, *slots]

    def leads_on(self) -> list[bool]:
        """For each option, whether another decision can follow it."""
        later = [self._lowering.when(each) for each in self._stage.definition.choices[self._stage.due + 1 :]]
        return [
            any((when.at(self._choice.name, index).cells != FALSE).any() for when in later)
            for index in range(len(self._choice.options))
        ]

    def _outputs(self, index: int) -> _Outputs:
        option = self._choice.options[index]
        scores = self._stage.definition.scores
        place = self._choice.place / "options" / option.family
        return _Outputs(
            self.graph.coalesce(self._for_option(index, option.adverse, place / "adverse"), TRUE),
            {name: self._for_option(index, term, place / name) for name, term in option.terms.items()},
            {name: self._for_option(index, score.expression) for name, score in scores.items()},
        )

    def _remote_failures(self) -> dict[str, Ref]:
        """For each remote model, whether any score that this decision asks of it is missing."""
        used = [self._due, *(ref for refs in self.solution.summands.values() for ref in refs)]
        used += [each.ref for each in permissions(self._lowering, self._choice, self.solution.best_if_open).allowed]
        used += [ref for each in self._options for ref in (each.adverse, *each.terms.values(), *each.scores.values())]
        failures: dict[str, Ref] = {}
        for ref in self.graph.needed_for(used):
            if isinstance(remote := self.graph.nodes[ref].data, Remote):
                failures[remote.name] = self.graph.any([failures.get(remote.name, FALSE), self.graph.missing(ref)])
        return failures

    def _for_option(self, index: int, expression: Expression, place: Place | None = None) -> Ref:
        return self._lowering.known_at(self._choice, expression, place).at(self._choice.name, index).ref

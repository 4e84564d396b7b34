"""The outputs that say how near an account is to the option that it asked for."""

import sys

import numpy as np

from decision.circuit.graph import FALSE, ONE, UNKNOWN, ZERO, Ref
from decision.circuit.kernel import Op
from decision.engine.compile.elimination import Summand, solve
from decision.engine.compile.lowering import Lowering
from decision.engine.compile.permissions import permissions
from decision.engine.compile.pricing import best_at_prices, limit_uses
from decision.engine.compile.stage import Stage
from decision.engine.explain.asked import AskedOptions


class ApprovalGap:
    """`values`, `scores`, `obstacles`, `best_offer` and `evidence` are columns of `outputs`."""

    def __init__(self, lowering: Lowering, stage: Stage, asked: AskedOptions) -> None:
        graph = lowering.graph
        choice = stage.choice
        options = range(len(choice.options))
        solution = solve(lowering, itemised=False)
        rules = permissions(lowering, choice, solution.best_if_open)
        values = solution.summands.get(Summand("utility", ""), [ZERO] * len(options))
        adverse = [
            graph.coalesce(lowering.known_at(choice, option.adverse, None).at(choice.name, index).ref, ONE)
            for index, option in enumerate(choice.options)
        ]
        usable = [each.ref for each in rules.usable]
        best = best_at_prices(graph, values, usable, limit_uses(lowering, solution, len(options)))
        self.choice = graph.first(best, [*map(graph.constant, options), UNKNOWN])
        # A review is not yet an answer, so it does not count as getting what was asked for.
        is_granted = [FALSE if stage.leads_on[index] else graph.negate(adverse[index]) for index in options]
        self.is_granted = graph.first(best, [*is_granted, FALSE])

        columns: dict[Ref, int] = {}

        def column(ref: Ref) -> int:
            return columns.setdefault(ref, len(columns))

        compared = {*asked.candidates, *asked.may_be_adverse}
        self.values = np.array([column(values[index] if index in compared else UNKNOWN) for index in options])

        read = [rule.removes for rule in asked.rules] + [choice.options[index].adverse for index in asked.candidates]
        self.cutoff_models = [name for name in stage.definition.scores if any(name in each.models for each in read)]
        scores = [
            lowering.known_at(choice, stage.definition.scores[name].expression, None) for name in self.cutoff_models
        ]
        self.scores = np.array(  # by option and model
            [[column(score.at(choice.name, index).ref) for score in scores] for index in options], int
        )
        self.measures = list(columns)  # the values and scores alone

        # The fewest obstacles that any option asked for has. Each rule against it is one, and so is a cap.
        counts = [
            graph.add(adverse[index], *(graph.coalesce(removal.ref, ONE) for _, removal in rules.removals[index]))
            for index in asked.candidates
        ]
        self.obstacles = column(graph.fold(Op.MIN, counts, counts[0]))
        # The value of the best of them that has none, such as the loan at this account's own price.
        lowest = graph.constant(-sys.float_info.max / 4)
        offers = [
            graph.pick(graph.equal(count, ZERO), values[index], lowest)
            for index, count in zip(asked.candidates, counts, strict=True)
        ]
        self.best_offer = column(graph.fold(Op.MAX, offers, lowest))
        self.evidence = column(solution.evidence)
        self.outputs = list(columns)

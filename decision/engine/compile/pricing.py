"""A decision's choice as a circuit: the best option, once each has paid for what it uses of the policy's limits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from decision.circuit.graph import UNKNOWN, ZERO, Graph, Ref
from decision.engine.compile.elimination import Solution, Summand, best_option
from decision.engine.compile.lowering import Lowering
from decision.policy.definition import BySegment, Limit


class LimitUse(NamedTuple):
    """How much of one limit each option uses.

    More use is always worse. For a floor the amount is negated, and for a mean it is the excess over the bound.
    """

    segment: Ref
    price: Ref
    uses: list[Ref]  # one for each option


def limit_uses(lowering: Lowering, solution: Solution, options: int) -> dict[str, LimitUse]:
    return {limit.name: _limit_use(limit, lowering, solution, options) for limit in lowering.definition.limits.values()}


def best_at_prices(graph: Graph, values: Sequence[Ref], usable: Sequence[Ref], uses: dict[str, LimitUse]) -> list[Ref]:
    """Conditions for `Graph.first` that choose the best option after the limits' prices are charged."""
    for limit_use in uses.values():
        if limit_use.price != ZERO:
            values = [
                graph.subtract(value, graph.multiply(limit_use.price, use))
                for value, use in zip(values, limit_use.uses, strict=True)
            ]
    return best_option(graph, values, usable)


def _limit_use(limit: Limit, lowering: Lowering, solution: Solution, options: int) -> LimitUse:
    graph = lowering.graph
    segment = lowering.factor(limit.segment).ref if limit.segment else UNKNOWN

    def own(figures: BySegment, other: float) -> Ref:
        return graph.translate(segment, figures, other) if isinstance(figures, dict) else graph.constant(figures)

    bound = own(limit.bound, math.nan)
    averaged_over = limit.averaged_over and limit.averaged_over[lowering.definition.choices[lowering.due].name]
    uses = []
    for index, amount in enumerate(solution.summands.get(Summand("limit", limit.name), [ZERO] * options)):
        excess = graph.subtract(amount, bound) if averaged_over and averaged_over[index] else amount
        uses.append(graph.pick(graph.missing(bound), ZERO, graph.multiply(graph.constant(limit.sign), excess)))
    # A case pays its price at the first decision. Only a run that takes a later one puts a price on that.
    return LimitUse(segment, own(limit.price, 0.0) if lowering.due == 0 else ZERO, uses)

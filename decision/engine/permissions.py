"""Which options the rules leave at a decision."""

from dataclasses import dataclass

from decision.circuit.graph import FALSE, Ref
from decision.engine.factor import Factor
from decision.engine.lowering import Lowering, blaming
from decision.policy.definition import Choice, Rule


@dataclass(frozen=True)
class Permissions:
    """Each list has one entry an option."""

    # True where the rule removes the option, and unknown where it does so because it cannot be checked.
    removals: list[list[tuple[Rule, Factor]]]
    allowed: list[Factor]
    usable: list[Factor]  # allowed, or the fallback when nothing is
    none_allowed: Factor
    dead_end: Factor


def permissions(lowering: Lowering, choice: Choice, closed: Ref = FALSE) -> Permissions:
    """Where `closed` is true, no option is allowed."""
    graph = lowering.graph
    removals: list[list[tuple[Rule, Factor]]] = [[] for _ in choice.options]
    for rule in choice.rules:
        with blaming(rule.name, rule.place):
            removal = lowering.known_at(choice, rule.removes, rule.place / "when")
        for index, each in enumerate(removals):
            factor = removal.at(choice.name, index)
            if factor.nodes or factor.ref != FALSE:
                each.append((rule, factor))

    def none_of(conditions: list[Factor]) -> Factor:
        return lowering.map(lambda *cells: graph.coalesce(graph.negate(graph.any(cells)), FALSE), *conditions)

    allowed = [none_of([Factor.of(closed), *(factor for _, factor in each)]) for each in removals]
    usable, none_allowed = list(allowed), none_of(allowed)
    if choice.fallback is not None:
        unforbidden = none_of([factor for rule, factor in removals[choice.fallback] if not rule.requires])
        usable[choice.fallback] = lowering.map(graph.pick, none_allowed, unforbidden, allowed[choice.fallback])
    return Permissions(removals, allowed, usable, none_allowed, none_of(usable))

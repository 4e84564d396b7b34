"""Which options the rules leave at a decision."""

from collections.abc import Mapping
from dataclasses import dataclass

from decision.circuit.graph import FALSE, TRUE, Ref
from decision.engine.compile.factor import Factor
from decision.engine.compile.lowering import Lowering, size_errors_at
from decision.policy.definition import Choice, Rule

_Removals = list[list[tuple[Rule, Factor]]]


@dataclass(frozen=True)
class Permissions:
    """Each list has one entry for each option."""

    # True where the rule removes the option, and unknown where it does so because it cannot be checked.
    removals: _Removals
    allowed: list[Factor]
    usable: list[Factor]  # allowed, or the fallback when nothing is
    none_allowed: Factor
    dead_end: Factor


def permissions(
    lowering: Lowering, choice: Choice, best_if_open: Mapping[str, Factor] | None = None, closed: Ref = FALSE
) -> Permissions:
    """Where `closed` is true, no option is allowed.

    `best_if_open` holds, by decision, the option that is chosen under `permissions_if_open`. Without it, the rules
    that need it are left out.
    """
    graph = lowering.graph
    removals = _removals(lowering, choice)
    for rule in choice.rules:
        if rule.opens is None or best_if_open is None:
            continue
        adverse = lowering.known_at(choice, rule.removes, None)
        for index, each in enumerate(removals):
            is_best = lowering.map(graph.equal, best_if_open[choice.name], Factor.of(graph.constant(index)))
            is_adverse = lowering.map(graph.coalesce, adverse.at(choice.name, index), Factor.of(TRUE))
            removal = lowering.map(graph.pick, is_best, Factor.of(FALSE), is_adverse)
            if removal.nodes or removal.ref != FALSE:
                each.append((rule, removal))
    return _what_is_left(lowering, choice, removals, closed)


def permissions_if_open(lowering: Lowering, choice: Choice) -> Permissions:
    """As if no rule closed the options that `adverse_only_if_best_with` names.

    A rule that requires a block still holds: it does not close a contact, but decides the case by itself.
    """
    removals = _removals(lowering, choice)
    for index in range(len(choice.options)):
        if any(rule.opens and rule.opens[index] for rule in choice.rules):
            removals[index] = [(rule, removal) for rule, removal in removals[index] if rule.requires_block]
    return _what_is_left(lowering, choice, removals, FALSE)


def _removals(lowering: Lowering, choice: Choice) -> _Removals:
    removals: _Removals = [[] for _ in choice.options]
    for rule in choice.rules:
        if rule.opens is not None:
            continue
        with size_errors_at(rule.name, rule.place):
            removal = lowering.known_at(choice, rule.removes, rule.place / "when")
        for index, each in enumerate(removals):
            factor = removal.at(choice.name, index)
            if factor.nodes or factor.ref != FALSE:
                each.append((rule, factor))
    return removals


def _what_is_left(lowering: Lowering, choice: Choice, removals: _Removals, closed: Ref) -> Permissions:
    graph = lowering.graph

    def none_of(conditions: list[Factor]) -> Factor:
        return lowering.map(lambda *cells: graph.coalesce(graph.negate(graph.any(cells)), FALSE), *conditions)

    allowed = [none_of([Factor.of(closed), *(factor for _, factor in each)]) for each in removals]
    usable = list(allowed)
    none_allowed = none_of(allowed)
    if choice.fallback is not None:
        unforbidden = none_of([factor for rule, factor in removals[choice.fallback] if not rule.requires])
        usable[choice.fallback] = lowering.map(graph.pick, none_allowed, unforbidden, allowed[choice.fallback])
    return Permissions(removals, allowed, usable, none_allowed, none_of(usable))

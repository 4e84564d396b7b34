"""Every way in which an account can fail, each as a test in the circuit and a message."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from decision.circuit.graph import TRUE, ZERO, Ref
from decision.engine.compile.elimination import Part, Solution
from decision.engine.compile.lowering import Lowering
from decision.engine.compile.permissions import Permissions
from decision.errors import shown
from decision.policy.definition import SKIPPED, Definition
from decision.policy.expressions.expression import Expression, Value
from decision.policy.fields import Complaint

REMOTE_FIELD = "models"  # a fault here is not the caller's
Row = Mapping[str, Value | None]


@dataclass(frozen=True)
class Fault:
    test: Ref
    field: str
    describe: Callable[[Row], str]


def field_faults(lowering: Lowering, observed: Sequence[str]) -> Iterator[Fault]:
    definition, graph = lowering.definition, lowering.graph
    fields = [("inputs", field) for field in definition.inputs.values()]
    fields += [("observed", definition.nodes[name]) for name in observed]
    for column, (group, field) in enumerate(fields):
        for test, complaint in field.faults(graph, graph.input(column)):
            yield Fault(test, f"{group}.{field.name}", partial(_complain, complaint, field.name))


def history_faults(lowering: Lowering, observed: Sequence[str]) -> Iterator[Fault]:
    """Earlier decisions must have been taken exactly when they were due, and this one must be known to be."""
    definition, graph = lowering.definition, lowering.graph
    for index, choice in enumerate(definition.choices[: lowering.due + 1]):
        when, field = lowering.when(choice).ref, f"observed.{choice.name}"
        if index < lowering.due:
            skipped = graph.equal(lowering.known[choice.name], graph.word(SKIPPED), 0)
            yield _plain(graph.all([when, skipped]), field, f"observed needs the option taken at '{choice.name}'")
            not_due = graph.negate(graph.any([when, skipped]))
            yield _plain(not_due, field, f"'{choice.name}' was skipped, so no option can have been taken there")
        yield _part_fault(definition, Part("when", choice.name), graph.missing(when))


def due_faults(
    lowering: Lowering, observed: Sequence[str], solution: Solution, rules: Permissions, unanswered: Mapping[str, Ref]
) -> Iterator[Fault]:
    """These count only where the decision is due."""
    definition, graph = lowering.definition, lowering.graph
    choice, so_far = definition.choices[lowering.due], definition.choices[: lowering.due + 1]
    findings = [name for name in observed if name in definition.chance]
    for each in so_far:
        for name in each.observes if each is choice or each.name in observed else ():
            if name not in findings:
                yield _plain(TRUE, f"observed.{name}", f"observed needs '{name}' to decide '{choice.name}'")
    for name in findings:
        if not any(name in each.observes for each in so_far):
            yield _plain(TRUE, f"observed.{name}", f"'{name}' is not known when '{choice.name}' is decided")

    def impossible(row: Row) -> str:
        seen = ", ".join(f"{name} = {shown(row[name])}" for name in findings)
        return f"the observation {seen} is impossible: the policy gives it probability 0 for these inputs"

    yield Fault(graph.equal(solution.evidence, ZERO, 0), "observed", impossible)
    for name, failed in unanswered.items():
        cause = f"the remote model '{name}' gave no score, and '{choice.name}' has no fallback that it may take"
        yield _plain(graph.all([failed, rules.dead_end.ref]), REMOTE_FIELD, cause)
    yield _part_fault(definition, Part("dead end", choice.name), rules.dead_end.ref)
    allowed = [each.ref for each in rules.allowed]
    for part, values in solution.parts.items():
        if part.kind == "limit" and lowering.due > 0:  # a later option may lack the term, and then uses nothing
            continue
        counts = [TRUE] * len(values) if part.strict else allowed
        unknown = graph.any(graph.all([a, graph.missing(value)]) for a, value in zip(counts, values, strict=True))
        yield _part_fault(definition, part, unknown)


def _complain(complaint: Complaint, name: str, row: Row) -> str:
    return complaint(row[name])


def _plain(test: Ref, field: str, message: str) -> Fault:
    return Fault(test, field, lambda row: message)


def _part_fault(definition: Definition, part: Part, test: Ref) -> Fault:
    return Fault(test, "inputs", partial(_describe_part, definition, part))


def _describe_part(definition: Definition, part: Part, row: Row) -> str:
    def lacking(*expressions: Expression | None) -> list[str]:
        read = {name for each in expressions if each is not None for name in each.inputs}
        return [
            name
            for name, field in definition.inputs.items()
            if name in read and row[name] is None and field.default is None
        ]

    def unknown(what: str, *expressions: Expression | None) -> str:
        if missing := lacking(*expressions):
            return f"{what} is unknown without {', '.join(missing)}"
        return f"{what} is unknown: it divides by zero or the like, or reads a term that an option lacks"

    choices = {choice.name: choice for choice in definition.choices}
    match part.kind:
        case "utility":
            return unknown(f"the utility '{part.name}'", definition.utilities[part.name])
        case "limit":
            return unknown(
                f"the amount or segment of the limit '{part.name}'", *definition.limits[part.name].amounts.values()
            )
        case "probability":
            return unknown(f"the probability of '{part.name}'", *definition.chance[part.name].probabilities)
        case "when":
            return unknown(f"whether '{part.name}' is due (its `when`)", choices[part.name].when)
        case "range":
            return f"a probability of '{part.name}' is outside 0..1"
        case "sum":
            return f"the probabilities of '{part.name}' do not sum to 1"
    choice = choices[part.name]
    missing = lacking(*(rule.removes for rule in choice.rules))
    return (
        f"the rules of '{part.name}' ({', '.join(rule.name for rule in choice.rules)}) leave no option, and "
        + ("it has no fallback" if choice.fallback is None else "its fallback is forbidden")
        + (f"; missing: {', '.join(missing)}" if missing else "")
    )

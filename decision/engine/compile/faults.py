"""Every way in which an account can fail, each as a test in the circuit and a message."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from decision.circuit.graph import TRUE, ZERO, Ref
from decision.engine.compile.elimination import Solution, Summand
from decision.engine.compile.lowering import Lowering
from decision.engine.compile.permissions import Permissions
from decision.errors import shown
from decision.policy.definition import SKIPPED, Definition
from decision.policy.expressions.expression import Expression, Value
from decision.policy.fields import FaultMessage

REMOTE_FIELD = "models"  # a fault here is not the caller's
Row = Mapping[str, Value | None]


@dataclass(frozen=True)
class Fault:
    test: Ref
    field: str
    describe: Callable[[Row], str]


def field_faults(lowering: Lowering, observed: Sequence[str]) -> Iterator[Fault]:
    definition = lowering.definition
    graph = lowering.graph
    fields = [("inputs", field) for field in definition.inputs.values()]
    fields += [("observed", definition.nodes[name]) for name in observed]
    for column, (group, field) in enumerate(fields):
        for test, message in field.faults(graph, graph.input(column)):
            yield Fault(test, f"{group}.{field.name}", partial(_describe_field, message, field.name))


def history_faults(lowering: Lowering, observed: Sequence[str]) -> Iterator[Fault]:
    """Earlier decisions must have been taken exactly when they were due, and this one must be known to be."""
    definition = lowering.definition
    graph = lowering.graph
    for index, choice in enumerate(definition.choices[: lowering.due + 1]):
        when = lowering.when(choice).ref
        field = f"observed.{choice.name}"
        if index < lowering.due:
            skipped = graph.equal(lowering.known[choice.name], graph.word(SKIPPED), 0)
            yield _plain(graph.all([when, skipped]), field, f"observed needs the option taken at '{choice.name}'")
            not_due = graph.negate(graph.any([when, skipped]))
            yield _plain(not_due, field, f"'{choice.name}' was skipped, so no option can have been taken there")
        yield _summand_fault(definition, Summand("when", choice.name), graph.missing(when))


def due_faults(
    lowering: Lowering, observed: Sequence[str], solution: Solution, rules: Permissions, unanswered: Mapping[str, Ref]
) -> Iterator[Fault]:
    """The faults that count only where the decision is due."""
    definition = lowering.definition
    graph = lowering.graph
    choice = definition.choices[lowering.due]
    so_far = definition.choices[: lowering.due + 1]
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
    yield _summand_fault(definition, Summand("dead end", choice.name), rules.dead_end.ref)
    allowed = [each.ref for each in rules.allowed]
    for summand, values in solution.summands.items():
        if summand.kind == "limit" and lowering.due > 0:  # a later option may lack the term, and then uses nothing
            continue
        counts = [TRUE] * len(values) if summand.strict else allowed
        unknown = graph.any(graph.all([a, graph.missing(value)]) for a, value in zip(counts, values, strict=True))
        yield _summand_fault(definition, summand, unknown)


def _describe_field(message: FaultMessage, name: str, row: Row) -> str:
    return message(row[name])


def _plain(test: Ref, field: str, message: str) -> Fault:
    return Fault(test, field, lambda row: message)


def _summand_fault(definition: Definition, summand: Summand, test: Ref) -> Fault:
    return Fault(test, "inputs", partial(_describe_summand, definition, summand))


def _describe_summand(definition: Definition, summand: Summand, row: Row) -> str:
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
        cause = "it divides by zero, has another undefined result, or reads a term that an option does not have"
        return f"{what} is unknown: {cause}"

    choices = {choice.name: choice for choice in definition.choices}
    match summand.kind:
        case "utility":
            return unknown(f"the utility '{summand.name}'", definition.utilities[summand.name])
        case "limit":
            return unknown(
                f"the amount or segment of the limit '{summand.name}'",
                *definition.limits[summand.name].amounts.values(),
            )
        case "probability":
            return unknown(f"the probability of '{summand.name}'", *definition.chance[summand.name].probabilities)
        case "when":
            return unknown(f"whether '{summand.name}' is due (its `when`)", choices[summand.name].when)
        case "range":
            return f"a probability of '{summand.name}' is outside 0..1"
        case "sum":
            return f"the probabilities of '{summand.name}' do not sum to 1"
    choice = choices[summand.name]
    missing = lacking(*(rule.removes for rule in choice.rules))
    return (
        f"the rules of '{summand.name}' ({', '.join(rule.name for rule in choice.rules)}) leave no option, and "
        + ("it has no fallback" if choice.fallback is None else "its fallback is forbidden")
        + (f"; missing: {', '.join(missing)}" if missing else "")
    )

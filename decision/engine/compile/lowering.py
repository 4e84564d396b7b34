"""Turns a policy's expressions into factors, given which nodes the caller has observed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from decision.circuit.graph import TRUE, UNKNOWN, Graph, Ref
from decision.engine.compile.factor import MOST_WORK, Algebra, DiagramTooLargeError, Factor
from decision.policy.definition import SKIPPED, Choice, Definition
from decision.policy.expressions.expression import Expression
from decision.policy.text.document import Place


@contextmanager
def size_errors_at(name: str, place: Place) -> Iterator[None]:
    """Reports a diagram that is too large or too deep as a PolicyError at this place."""
    try:
        yield
    except DiagramTooLargeError as error:
        cause = f"the diagram is too large to compile: '{name}' needs a table of {error}"
        raise place.key_error(cause[:500]) from None
    except RecursionError:
        raise place.key_error(f"the chain of values behind '{name}' is too long") from None


class Lowering:
    """A row holds the inputs and then the `observed` nodes. Those nodes are values, not axes."""

    def __init__(
        self,
        definition: Definition,
        graph: Graph,
        observed: Sequence[str],
        due: int,
        budget: float = MOST_WORK,
    ) -> None:
        self.definition = definition
        self.graph = graph
        self.due = due
        self.algebra = Algebra({name: len(node.states) for name, node in definition.nodes.items()}, budget)
        self.known = {name: graph.input(len(definition.inputs) + i) for i, name in enumerate(observed)}
        for choice in definition.choices[:due]:
            self.known.setdefault(choice.name, graph.word(SKIPPED))
        self._factors: dict[Expression, Factor] = {}

    def factor(self, expression: Expression) -> Factor:
        if expression not in self._factors:
            arguments = [self.factor(argument) for argument in expression.arguments]
            if expression.node is not None:
                factor = self.by_state(expression.node, arguments)
            else:
                assert expression.build is not None
                factor = self.map(partial(expression.build, self.graph), *arguments)
            self._factors[expression] = factor
        return self._factors[expression]

    def define(self, expression: Expression, factor: Factor) -> None:
        """Puts something else in an expression's place, before it is first used."""
        self._factors[expression] = factor

    def map(self, function: Callable[..., Ref], *factors: Factor) -> Factor:
        return self.algebra.map(function, *factors)

    def by_state(self, node: str, branches: Sequence[Factor]) -> Factor:
        if node not in self.known:
            return self.algebra.stack(node, branches)
        field = self.definition.nodes[node]
        tests = [field.is_state(self.graph, self.known[node], state) for state in field.states]
        return self.map(lambda *cells: self.graph.first(tests, cells), *branches)

    def when(self, choice: Choice) -> Factor:
        if choice.when is None:
            return Factor.of(TRUE)
        return self.known_at(choice, choice.when, choice.place / "when", candidate=False)

    def known_at(self, choice: Choice, expression: Expression, place: Place | None, candidate: bool = True) -> Factor:
        return self.settled(choice, self.factor(expression), place, candidate)

    def settled(self, choice: Choice, factor: Factor, place: Place | None, candidate: bool = True) -> Factor:
        """The factor as it is known when this decision is taken.

        If it depends on something that is not known then, that is an error at `place`. Without a place, it is unknown.
        """
        choices = self.definition.choices
        index = choices.index(choice)
        for later in reversed(choices[index + 1 :]):
            if later.when is not None and later.name in factor.nodes:
                factor = self.map(self.graph.pick, self.factor(later.when), factor, factor.at(later.name, -1))
        seen = {node for each in choices[: index + 1] for node in (*each.observes, each.name)}
        seen -= set() if candidate else {choice.name}
        # A caller may leave out what only a skipped decision observes.
        left_out = {node for each in choices[: self.due + 1] for node in each.observes}
        for node in factor.nodes:
            if node not in seen and place is not None:
                raise place.error(f"this depends on '{node}', which is not known when '{choice.name}' is decided")
            if node not in seen or node in left_out:
                branches = self.algebra.unstack(node, factor)
                factor = self.map(lambda *cells: cells[0] if len(set(cells)) == 1 else UNKNOWN, *branches)
        return factor

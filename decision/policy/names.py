"""The policy's one namespace. Each name is worked out when first used, so order does not matter."""

from collections.abc import Callable
from functools import partial
from typing import Any

from decision.circuit.graph import Graph, Ref
from decision.errors import did_you_mean, suggest
from decision.policy.binding import bind_model
from decision.policy.declarations import DeclaredOption, chance_field, expand_options, input_field
from decision.policy.definition import CLOCKS, NOW, SKIPPED, Score
from decision.policy.expressions.expression import (
    NUMBER,
    NUMERIC,
    Expression,
    ExpressionError,
    Type,
    by_state,
    common_type,
    condition,
    constant,
    literal,
    unknown,
)
from decision.policy.expressions.parser import Lookup, Meaning, parse
from decision.policy.fields import Field
from decision.policy.history.binding import bind_history
from decision.policy.text.bundle import Bundle
from decision.policy.text.document import Place
from decision.policy.text.includes import read_policy
from decision.policy.text.schema import ACTIONS, CHANNELS, PolicySpec, as_text
from decision.policy.wording import wording_of

_SECTIONS = ("inputs", "history", "parameters", "models", "values", "chance", "decisions", "utilities")
_RESERVED = ("option", NOW, "true", "false")
Check = Callable[[Expression], object]


class Namespace:
    """Making one checks the inputs and the history. No model is loaded until a name needs it."""

    def __init__(self, spec: PolicySpec, root: Place, bundle: Bundle) -> None:
        self.spec = spec
        self.root = root
        self._bundle = bundle
        self._section = self._index_names()
        self._meanings: dict[str, Meaning] = {}
        self._unfinished: list[str] = []
        self.options = {name: expand_options(spec, name, root) for name in spec.decisions}
        self.inputs = {name: input_field(name, each, root / "inputs" / name) for name, each in spec.inputs.items()}
        self.history = bind_history(spec, root, partial(self.lookup, attribute=None))
        for each in self.history:
            wording = wording_of(spec.history[each.name], each.kind, root / "history" / each.name)
            self.inputs[each.name] = Field(each.name, each.kind, required=False, wording=wording)
        self.nodes = {name: chance_field(name, each, root / "chance" / name) for name, each in spec.chance.items()}
        for name, declared_options in self.options.items():
            skippable = [] if spec.decisions[name].when is None else [SKIPPED]
            self.nodes[name] = Field(name, "category", (*(declared.name for declared in declared_options), *skippable))
        self.scores: dict[str, Score] = {}
        for name in bundle.parameters.keys() - spec.parameters.keys():
            raise (root / "parameters").key_error(f"no parameter '{name}'{suggest(name, spec.parameters)}")

    @classmethod
    def of(cls, bundle: Bundle) -> "Namespace":
        merged = read_policy(bundle)
        return cls(merged.spec, merged.root, bundle)

    def define_all(self) -> None:
        """Finds the faults of names that nothing uses, too."""
        for name in self._section:
            self.lookup(name, None)
        if self.history:
            self.clock(NOW)

    def expression(self, text: object, place: Place, check: Check, lookup: Lookup | None = None) -> Expression:
        text = as_text(text)
        if not isinstance(text, str):
            raise place.error("an expression is needed here")
        return parse(text, place, lookup or self.lookup, check)

    def unprotected(self, expression: Expression, what: str) -> Expression:
        for name in sorted(expression.inputs):
            if self.inputs[name].protected:
                raise ExpressionError(
                    f"the protected input '{name}' reaches {what}, but a protected input must not affect a model, "
                    "a probability, a term or a utility. Remove it from there, or from the value that passes it on. "
                    "If it is a model's feature, train the model without it"
                )
        return expression

    def amount(self, cell: object, place: Place, what: str) -> Expression:
        """Reads a probability or a utility."""

        def check(expression: Expression) -> None:
            if self.unprotected(expression, what).type.kind not in NUMERIC:
                raise ExpressionError(f"{what} must be a number, not {expression.type}")

        return self.expression(cell, place, check)

    def table(self, given: list[str], rows: Any, place: Place, cell: Callable[[Any, Place], Expression]) -> Expression:
        """The cell that belongs to the states of the nodes in `given`. `place` holds both."""
        for index, node in enumerate(given):
            if node not in self.nodes or node in given[:index]:
                cause = f"'{node}' is not a chance node or a decision{suggest(node, self.nodes)}"
                raise (place / "given" / index).error(f"'{node}' appears twice" if node in self.nodes else cause)
        return self._nested(given, rows, place / "table", cell)

    def lookup(self, name: str, attribute: str | None) -> Meaning:
        if name == "option":
            raise ExpressionError("`option` is only for rules and terms; here, use the decision's name")
        if name == NOW and attribute is None:
            return self.clock(NOW)
        if name not in self._section:
            raise ExpressionError(f"unknown name '{name}'{suggest(name, self._section)}")
        if attribute is None:
            return self._once(name, partial(self._define, name))
        if name not in self.options:
            raise ExpressionError(f"'{name}' is not a decision, so it has no attribute '{attribute}'")
        return self._attribute(name, attribute, [name])

    def clock(self, name: str) -> Expression:
        """Reads one of the two clocks. Both are added as the last inputs when either is first read."""
        for each in CLOCKS:
            self.inputs.setdefault(each, Field(each, "timestamp", required=False))
        meaning = self._once(name, partial(self._input, self.inputs[name], list(self.inputs).index(name)))
        assert isinstance(meaning, Expression)
        return meaning

    def single(self, name: str) -> Expression:
        meaning = self.lookup(name, None)
        if isinstance(meaning, list):
            raise ExpressionError(f"'{name}' is a list, which can only follow `in`")
        return meaning

    def candidate_lookup(self, decision: str, peers: list[str]) -> Lookup:
        """The lookup for a rule, in which `option` is an option of `decision` and has the attributes of all `peers`."""

        def lookup(name: str, attribute: str | None) -> Meaning:
            if name != "option":
                return self.lookup(name, attribute)
            if attribute is not None:
                return self._attribute(decision, attribute, peers)
            return self._state(decision, common_type(self.nodes[peer].type for peer in peers))

        return lookup

    def term(self, decision: str, declared: DeclaredOption, attribute: str) -> Expression:
        """One attribute of one option. It may read the others as `option.name`."""

        def lookup(name: str, other: str | None) -> Meaning:
            if name == "option" and other is None:
                return literal(declared.name)
            if name == "option" and other is not None:
                if other not in declared.attributes:
                    raise ExpressionError(f"this option has no '{other}'{suggest(other, declared.attributes)}")
                return self.term(decision, declared, other)
            return self.lookup(name, other)

        def check(expression: Expression) -> None:
            if attribute == "adverse":
                condition(expression)
            if expression.type.kind in ("time_zones", "id"):
                raise ExpressionError(f"a term cannot be {expression.type}")
            self.unprotected(expression, f"the term '{attribute}'")

        text = declared.attributes[attribute]
        place = declared.place / attribute
        meaning = self._once(
            f"{decision}.{declared.name}.{attribute}", lambda: self.expression(text, place, check, lookup)
        )
        assert isinstance(meaning, Expression)
        return meaning

    def _index_names(self) -> dict[str, str]:
        sections: dict[str, str] = {}
        for section in _SECTIONS:
            for name in getattr(self.spec, section):
                place = self.root / section / name
                if name in sections:
                    raise place.key_error(f"'{name}' is already a name in `{sections[name]}`")
                if name in _RESERVED:
                    raise place.key_error(f"'{name}' is a reserved word")
                sections[name] = section
        return sections

    def _once(self, key: str, define: Callable[[], Meaning]) -> Meaning:
        if key in self._unfinished:
            loop = " -> ".join([*self._unfinished[self._unfinished.index(key) :], key])
            raise ExpressionError(f"'{key}' depends on itself: {loop}")
        if key not in self._meanings:
            self._unfinished.append(key)
            self._meanings[key] = define()
            self._unfinished.pop()
        return self._meanings[key]

    def _define(self, name: str) -> Meaning:
        place = self.root / self._section[name] / name
        match self._section[name]:
            case "inputs" | "history":
                return self._input(self.inputs[name], list(self.inputs).index(name))
            case "parameters":
                return self._parameter(name, place)
            case "models":
                self.scores[name] = bind_model(name, self.spec.models[name], place, self._bundle, self._feature)
                return self.scores[name].expression
            case "values":
                return self.expression(
                    self.spec.values[name].value,
                    place / "value" if place.holds_mapping() else place,
                    lambda expression: None,
                )
            case "utilities":
                utility = self.spec.utilities[name]
                cell = partial(self.amount, what="a utility")
                if place.holds_mapping():
                    return self.table(utility.given, utility.table, place, cell)
                return cell(utility.table, place)
        return self._state(name, self.nodes[name].type)

    def _state(self, node: str, type_: Type) -> Expression:
        return by_state(type_, node, [literal(state) for state in self.nodes[node].states])

    def _input(self, field: Field, column: int) -> Expression:
        def build(graph: Graph) -> Ref:
            value = graph.input(column)
            return value if field.default is None else graph.coalesce(value, constant(graph, field.default))

        return Expression(
            field.type, build=build, inputs=frozenset({field.name}), direct_inputs=frozenset({field.name})
        )

    def _parameter(self, name: str, place: Place) -> Meaning:
        value = self._bundle.parameters.get(name, self.spec.parameters[name])
        items: list[Any] = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) or (isinstance(item, int | float) and abs(item) < 1e300) for item in items):
            raise place.error("a parameter must be a finite number, true or false, a word, or a list of these")
        meanings = [literal(item) for item in items]
        return meanings if isinstance(value, list) else meanings[0]

    def _attribute(self, decision: str, attribute: str, peers: list[str]) -> Expression:
        owners = [(peer, declared) for peer in peers for declared in self.options[peer]]
        types = [self.term(*owner, attribute).type for owner in owners if attribute in owner[1].attributes]
        if attribute == "action":
            type_ = Type("category", (*ACTIONS, SKIPPED))
        elif attribute == "channel":
            type_ = Type("category", CHANNELS)
        elif types:
            type_ = common_type(types)
        else:
            known = dict.fromkeys(name for _, declared in owners for name in declared.attributes)
            raise ExpressionError(f"no option has the attribute '{attribute}'{suggest(attribute, known)}")
        branches = [
            self.term(decision, declared, attribute) if attribute in declared.attributes else unknown(type_)
            for declared in self.options[decision]
        ]
        if self.spec.decisions[decision].when is not None:
            branches.append(literal(SKIPPED) if attribute == "action" else unknown(type_))
        return by_state(type_, decision, branches)

    def _nested(
        self, given: list[str], rows: Any, place: Place, cell: Callable[[Any, Place], Expression]
    ) -> Expression:
        if not given:
            return cell(rows, place)
        keys = [str(as_text(state)) for state in self.nodes[given[0]].states]
        if not isinstance(rows, dict):
            raise place.error(f"a row is needed here for each state of '{given[0]}': {', '.join(keys)}")
        for key in rows:
            if key not in keys:
                raise (place / key).key_error(f"'{key}' is not a state of '{given[0]}'{suggest(key, keys)}")
        for key in keys:
            if key not in rows:
                raise place.key_error(f"the table has no row for {given[0]} = {key}")
        return by_state(NUMBER, given[0], [self._nested(given[1:], rows[key], place / key, cell) for key in keys])

    def _feature(self, model: str, name: str, place: Place, fit: Callable[[Expression], Expression]) -> Expression:
        def checked(expression: Expression) -> Expression:
            return fit(self.unprotected(expression, f"the model '{model}'"))

        text = self.spec.models[model].with_.get(name)
        if text is not None:
            return checked(self.expression(text, place / "with" / name, checked))
        if name not in self._section:
            raise place.key_error(
                f"the model '{model}' needs '{name}': declare it as an input or a value, or give it under `with`"
                + did_you_mean(name, self.inputs)
                + ". `decision init NAME --model FILE` drafts them all"
            )
        try:
            return checked(self.single(name))
        except ExpressionError as error:
            raise place.key_error(str(error)) from None

"""What a policy declares before any expression is read: inputs, states and options."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from decision.circuit.graph import TRUE, Graph
from decision.errors import suggest
from decision.policy.definition import SKIPPED
from decision.policy.expressions.expression import Value, common_type, constant, literal
from decision.policy.fields import Field
from decision.policy.text.document import Place
from decision.policy.text.schema import ChanceSpec, InputSpec, OptionSpec, PolicySpec, as_text
from decision.policy.wording import wording_of

MOST_OPTIONS = 500
BUILT_IN_ATTRIBUTES = ("action", "channel", "adverse")


def input_field(name: str, spec: InputSpec, place: Place) -> Field:
    if spec.values is not None and spec.type != "category":
        raise (place / "values").key_error("only a category has `values`")
    if (spec.min, spec.max) != (None, None) and spec.type not in ("number", "integer"):
        raise place.key_error("only a number or an integer has `min` and `max`")
    if spec.min is not None and spec.max is not None and spec.min > spec.max:
        raise (place / "min").error("`min` is above `max`")
    if spec.type == "id" and (spec.default is not None or spec.typical is not None or spec.changeable):
        raise place.key_error("an id cannot have `default`, `typical` or `changeable`")
    required = not spec.optional and spec.default is None
    values = None if spec.values is None else tuple(spec.values)
    if spec.changeable and (spec.protected or spec.type in ("date", "timestamp", "time_zones")):
        raise (place / "changeable").key_error("a protected input or a time cannot be suggested as something to change")
    field = Field(
        name=name,
        kind=spec.type,
        values=values,
        minimum=spec.min,
        maximum=spec.max,
        required=required,
        protected=spec.protected,
        changeable=spec.changeable,
        wording=wording_of(spec, spec.type, place, spec.changeable),
    )
    return replace(
        field,
        default=_stated(field, "default", spec.default, place),
        typical=_stated(field, "typical", spec.typical, place),
    )


def _stated(field: Field, key: str, given: object, place: Place) -> Value | None:
    try:
        if (value := field.convert(given)) is not None:
            graph = Graph()
            for wrong, message in field.faults(graph, constant(graph, value)):
                if wrong == TRUE:
                    raise ValueError(message(value))
    except ValueError as error:
        raise (place / key).error(f"the {key} of {error}") from None
    return value


def chance_field(name: str, spec: ChanceSpec, place: Place) -> Field:
    field = _with_states(name, spec, place)
    return replace(field, wording=wording_of(spec, "boolean" if field.kind == "boolean" else "category", place))


def _with_states(name: str, spec: ChanceSpec, place: Place) -> Field:
    has_table = spec.states is not None and spec.table is not None
    if (spec.probability is None) != has_table or (not has_table and (spec.states or spec.table or spec.given)):
        raise place.key_error("a chance node needs either `probability`, or `states` and `table`")
    if spec.states is None:
        return Field(name, "boolean")
    if not all(isinstance(state, str | int | float) for state in spec.states):
        raise (place / "states").error("each state must be a word or a number")
    if len({str(as_text(state)) for state in spec.states}) < len(spec.states):
        raise (place / "states").error("a state appears twice")
    if any(isinstance(state, str) for state in spec.states):
        return Field(name, "category", tuple(str(as_text(state)) for state in spec.states))
    return Field(name, common_type(literal(state).type for state in spec.states).kind, tuple(spec.states))


@dataclass(frozen=True)
class DeclaredOption:
    """An option whose attributes are still the text of their expressions."""

    name: str
    family: str  # its name in the file, which all points of a grid share
    action: str
    channel: str | None
    attributes: dict[str, str]
    place: Place

    def kinds(self) -> set[str]:
        return {self.action, *([self.channel, "contact"] if self.channel else [])}

    def selectors(self) -> set[str]:
        """The words by which a policy's own rule can select this option."""
        return {self.name, self.family, *self.kinds()}


def expand_options(spec: PolicySpec, decision: str, root: Place) -> list[DeclaredOption]:
    declared_options: dict[str, DeclaredOption] = {}
    for family, option in spec.decisions[decision].options.items():
        place = root / "decisions" / decision / "options" / family
        attributes = {
            "action": repr(option.action),
            **({"channel": repr(option.channel)} if option.channel else {}),
            "adverse": option.adverse or str(option.action == "block"),
            **(option.model_extra or {}),
        }
        for point in _grid_points(spec, option, place):
            name = "_".join([family, *point.values()])
            if name == SKIPPED or name in declared_options:
                raise place.key_error(f"the option name '{name}' is taken")
            declared_options[name] = DeclaredOption(
                name, family, option.action, option.channel, attributes | point, place
            )
            if len(declared_options) > MOST_OPTIONS:
                raise place.key_error(f"a decision may have {MOST_OPTIONS} options at most")
    return list(declared_options.values())


def _grid_points(spec: PolicySpec, option: OptionSpec, place: Place) -> Iterator[dict[str, str]]:
    if option.grid is not None and option.grid not in spec.grids:
        raise (place / "grid").error(f"no grid '{option.grid}'{suggest(option.grid, spec.grids)}")
    grid = {} if option.grid is None else spec.grids[option.grid]
    for term in grid.keys() & {*BUILT_IN_ATTRIBUTES, *(option.model_extra or {})}:
        raise (place / "grid").error(f"'{term}' is set both by the option and by its grid")
    for point in product(*grid.values()):
        yield {term: f"{value:.12g}" for term, value in zip(grid, point, strict=True)}

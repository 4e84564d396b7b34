"""Checks a policy's `history` against its inputs, events and outcomes."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from decision.errors import shown, suggest
from decision.policy.expressions.expression import (
    NUMERIC,
    TIMES,
    Expression,
    ExpressionError,
    Kind,
    Type,
    common_type,
    condition,
)
from decision.policy.expressions.parser import Meaning, parse
from decision.policy.fields import Field
from decision.policy.history.feature import UNITS, Condition, HistoryFeature, Network, Selection
from decision.policy.history.kinds import (
    ACCOUNT,
    AMOUNT,
    BUILT_IN_KINDS,
    SUBJECT,
    id_column,
    is_outcome,
    list_kinds,
    outcome_kind,
    value_column,
)
from decision.policy.text.document import Place
from decision.policy.text.schema import CHANNELS, HistorySpec, PolicySpec
from decision.times import DAY, HOUR

_OVER_A_WINDOW = ("per", "ends_days_ago", "where", "reset_by", "except_results")
_OVER_A_NETWORK = ("through", "most_shared", "of")
# Each measure, with the keys that it can have besides `days` and `hours`.
_MEASURES = {
    **dict.fromkeys(("count", "last", *UNITS), _OVER_A_WINDOW),
    **dict.fromkeys(("sum", "mean", "max", "distinct", "latest"), (*_OVER_A_WINDOW, "of")),
    "listed": ("per",),
    "linked": (*_OVER_A_NETWORK, "hops"),
    "triangles": _OVER_A_NETWORK,
}
_KEYS = {key for keys in _MEASURES.values() for key in keys}
_RESULT_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("count", "distinct", "linked", "triangles"), "integer"),
    "last": "timestamp",
    "listed": "boolean",
}
Parameter = Callable[[str], Meaning]


def carried_values(policy: PolicySpec, kind: str) -> dict[str, Type]:
    """The named values of the events of one kind, and their types."""
    carried = {name: Type(type_) for name, type_ in policy.reported_events.get(kind, {}).items()}
    for name in policy.events[kind].values if kind in policy.events else ():
        spec = policy.inputs[name]
        carried[name] = Type(spec.type, tuple(spec.values) if spec.values else None)
    return carried | {"amount": Type("number")}


def converted_values(policies: Iterable[PolicySpec], kind: str, sent: Mapping[str, object]) -> dict[str, float | str]:
    """An event's named values as they are stored, without those that are missing. Raises ValueError."""
    if not sent:
        return {}
    declared = {name: type_ for policy in policies for name, type_ in carried_values(policy, kind).items()}
    declared.pop("amount", None)
    values: dict[str, float | str] = {}
    for name, given in sent.items():
        if name not in declared:
            hint = "; send it as the event's own `amount`" if name == "amount" else suggest(name, declared)
            raise ValueError(f"no policy declares a value {shown(name)} for events of the kind {shown(kind)}{hint}")
        value = Field(name, declared[name].kind).convert(given)
        if isinstance(value, str):
            values[name] = value
        elif value is not None:
            if math.isinf(value):
                raise ValueError(f"{name} must be finite")
            values[name] = float(value)
    return values


def bind_history(policy: PolicySpec, root: Place, parameter: Parameter) -> tuple[HistoryFeature, ...]:
    _check_declarations(policy, root)
    binder = _Binder(policy, parameter)
    return tuple(binder.feature(name, spec, root / "history" / name) for name, spec in policy.history.items())


def _check_declarations(policy: PolicySpec, root: Place) -> None:
    for name in {SUBJECT, ACCOUNT}.intersection(policy.ids):
        raise (root / "inputs" / name).key_error(f"an id cannot be named '{name}', which `per` uses already")
    numbers = [name for name, each in policy.inputs.items() if each.type in ("number", "integer")]
    for kind, spec in policy.events.items():
        place = root / "events" / kind
        if spec.amount is not None and spec.amount not in numbers:
            raise (place / "amount").error(f"'{spec.amount}' is not a number input{suggest(spec.amount, numbers)}")
        for name in spec.values:
            if name not in policy.inputs:
                raise (place / "values").error(f"'{name}' is not an input{suggest(name, policy.inputs)}")
            if name == "amount":
                raise (place / "values").error("give an event its amount with `amount: amount`")
            if policy.inputs[name].type in ("id", "time_zones"):
                raise (place / "values").error(f"'{name}' cannot be a value. Every event carries all the ids already")
            if policy.inputs[name].protected:
                raise (place / "values").error(f"'{name}' is protected, so it must not reach a model through history")


class _Binder:
    def __init__(self, policy: PolicySpec, parameter: Parameter) -> None:
        self._policy = policy
        self._parameter = parameter
        self._events = [*BUILT_IN_KINDS, *policy.events, *policy.reported_events]
        self._outcomes = [name for name, each in policy.outcomes.items() if each.type == "boolean"]
        self._conditions: dict[tuple[str, tuple[str, ...]], Condition] = {}  # so that equal tests are made once

    def feature(self, name: str, spec: HistorySpec, place: Place) -> HistoryFeature:
        measures = [each for each in _MEASURES if getattr(spec, each)]
        if len(measures) != 1:
            raise place.key_error(f"a history value needs exactly one of: {', '.join(_MEASURES)}")
        (measure,) = measures
        for key in sorted(_KEYS.intersection(spec.model_fields_set).difference(_MEASURES[measure])):
            raise (place / key).key_error(f"`{key}` cannot be used with `{measure}`")
        feature = HistoryFeature(
            name=name,
            measure=measure,
            kind=_RESULT_KINDS.get(measure, "number"),
            counted=Selection(()),
            window=round(spec.days * DAY + spec.hours * HOUR) or math.inf,
            delay=round(spec.ends_days_ago * DAY),
            per=spec.per if spec.per in (SUBJECT, ACCOUNT) else self._id(spec.per, place / "per"),
            resets=Selection(self._kinds(spec.reset_by, place)) if spec.reset_by else None,
        )
        if measure == "listed":
            added, removed = list_kinds(spec.listed)
            return replace(feature, counted=Selection((added,)), resets=Selection((removed,)))
        words: list[str] = getattr(spec, measure)
        if measure in ("linked", "triangles"):
            network = self._network(spec, feature.window, place)
            return replace(feature, counted=Selection(self._kinds(words, place)), network=network, hops=spec.hops)
        if spec.of:
            return self._of_a_value(feature, spec, words, place)
        if measure in ("distinct", "latest"):
            raise place.key_error(f"`{measure}` names a value, so it needs `of` to name the kind of event")
        column = AMOUNT if measure in ("sum", "mean", "max") else None
        return replace(feature, counted=self._selection(words, spec, column, place))

    def _of_a_value(self, feature: HistoryFeature, spec: HistorySpec, words: list[str], place: Place) -> HistoryFeature:
        measure = feature.measure
        if len(words) > 1:
            raise (place / measure).error(f"with `of`, `{measure}` names one value")
        (name,) = words
        events = self._selection(spec.of, spec, None, place)
        carried = self._carried(events.kinds)
        if measure == "distinct" and name in (SUBJECT, ACCOUNT, *self._policy.ids):
            column = name if name in (SUBJECT, ACCOUNT) else id_column(name)
            return replace(feature, counted=events._replace(column=column))
        if name not in carried and name in self._outcomes and measure in ("sum", "mean"):
            return self._of_an_outcome(feature, name, events, place)
        if name not in carried:
            hint = suggest(name, [*carried, *self._policy.ids]) or "; list it under the event's `values`"
            raise (place / measure).error(f"`{measure}` needs a value that these events carry, not '{name}'{hint}")
        kind = carried[name].kind
        if measure != "distinct" and kind not in (NUMERIC | TIMES if measure in ("max", "latest") else NUMERIC):
            raise (place / measure).error(f"`{measure}` cannot read '{name}', which is {carried[name]}")
        counted = events._replace(column=value_column(name, kind == "category"))
        return replace(feature, counted=counted, kind=kind if measure in ("max", "latest") else feature.kind)

    def _of_an_outcome(self, feature: HistoryFeature, name: str, events: Selection, place: Place) -> HistoryFeature:
        """The number or the share of the cases in the window whose outcome is known to be true."""
        spec = self._policy.events.get(events.kinds[0])
        if spec is None or spec.options or spec.decision or len(events.kinds) > 1 or events.condition or feature.resets:
            raise place.key_error(
                f"'{name}' is an outcome, so `of` must be one event that every decision adds, "
                "without `where` or `reset_by`"
            )
        outcomes = Selection((outcome_kind(name),), by_decision_time=True)
        if feature.measure == "sum":
            return replace(feature, measure="count", kind="integer", counted=outcomes)
        return replace(feature, counted=outcomes, share_of=events)

    def _network(self, spec: HistorySpec, window: float, place: Place) -> Network:
        if not spec.through:
            raise place.key_error("say which ids link customers, such as `through: [card, device]`")
        through = sorted({self._id(name, place / "through") for name in spec.through})
        uses = self._kinds(spec.of or [*self._policy.events, *self._policy.reported_events], place)
        if any(map(is_outcome, uses)):
            raise (place / "of").error("an outcome does not count as using an id")
        if not uses:
            raise place.key_error(
                "links are found from events that carry ids: add one, as in `events: {transaction: {}}`"
            )
        return Network(tuple(through), tuple(sorted(uses)), window, spec.most_shared)

    def _id(self, name: str, place: Place) -> str:
        if name not in self._policy.ids:
            raise place.error(f"'{name}' is not an input of `type: id`{suggest(name, self._policy.ids)}")
        return id_column(name)

    def _kinds(self, words: list[str], place: Place) -> tuple[str, ...]:
        """A misspelt kind would count nothing, and so never stop a contact."""
        kinds: list[str] = []
        for word in words:
            if word == "contact":
                kinds += CHANNELS
            elif word in self._events:
                kinds.append(word)
            elif word in self._outcomes:
                kinds.append(outcome_kind(word))
            elif word in self._policy.outcomes:
                raise place.key_error(
                    f"the outcome '{word}' is a number, and only a boolean outcome counts as an event"
                )
            else:
                raise place.key_error(
                    f"no kind of event '{word}'{suggest(word, [*self._events, *self._outcomes])}; "
                    "list your own under `events` or `reported_events`"
                )
        return tuple(dict.fromkeys(kinds))

    def _selection(self, words: list[str], spec: HistorySpec, column: str | None, place: Place) -> Selection:
        kinds = self._kinds(words, place)
        test = None
        if spec.where is not None:
            if (spec.where, kinds) not in self._conditions:
                self._conditions[spec.where, kinds] = self._condition(spec.where, kinds, place / "where")
            test = self._conditions[spec.where, kinds]
        return Selection(kinds, tuple(spec.except_results), test, column)

    def _carried(self, kinds: tuple[str, ...]) -> dict[str, Type]:
        """The values that all these kinds carry, with types that fit together."""
        of_kind = [carried_values(self._policy, "" if is_outcome(kind) else kind) for kind in kinds]
        shared = {
            name: [each[name] for each in of_kind] for name in of_kind[0] if all(name in each for each in of_kind)
        }
        return {
            name: common_type(types)
            for name, types in shared.items()
            if any({each.kind for each in types} <= family for family in ({"category"}, NUMERIC, TIMES))
        }

    def _condition(self, text: str, kinds: tuple[str, ...], place: Place) -> Condition:
        carried = self._carried(kinds)
        columns: list[str] = []
        parameters = []

        def lookup(name: str, attribute: str | None) -> Meaning:
            if name in carried and attribute is None:
                place_in_row = len(columns)
                columns.append(value_column(name, carried[name].kind == "category"))
                return Expression(carried[name], build=lambda graph: graph.input(place_in_row))
            if name in self._policy.parameters and attribute is None:
                meaning = self._parameter(name)
                parameters.append([each.literal for each in (meaning if isinstance(meaning, list) else [meaning])])
                return meaning
            hint = suggest(name, carried) or "; list it under the event's `values`"
            raise ExpressionError(f"`where` reads parameters and what the event carries, and '{name}' is neither{hint}")

        expression = parse(text, place, lookup, condition)
        return Condition(expression, tuple(columns), f"{text} {parameters}")

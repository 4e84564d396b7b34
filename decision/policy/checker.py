"""Checks a policy as a whole and puts its diagram together."""

from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from decision.circuit.graph import Graph
from decision.errors import suggest
from decision.policy.declarations import BUILT_IN_ATTRIBUTES
from decision.policy.definition import CLOCKS, Chance, Choice, Definition, Option, Rule
from decision.policy.expressions.expression import (
    NUMBER,
    Expression,
    ExpressionError,
    Type,
    applied,
    common_type,
    condition,
)
from decision.policy.history.feature import HistoryFeature
from decision.policy.history.kinds import BUILT_IN_KINDS, NOTICE_KINDS, GeneratedEvent
from decision.policy.limits import bind_limit
from decision.policy.names import Namespace
from decision.policy.rules import bind_rules
from decision.policy.text.bundle import Bundle
from decision.policy.text.document import Place
from decision.policy.text.includes import read_policy
from decision.policy.text.schema import PolicySpec
from decision.policy.wording import wording_of

SUM_TOLERANCE = 1e-9
_RESULT_COLUMNS = (
    *("action", "expected_value", "adverse", "fallback", "degraded", "error", "limited_by", "reasons", "reason_codes"),
    *("decision_id", "policy_version", "valid_until", "arm"),
)


def check_policy(bundle: Bundle) -> Definition:
    merged = read_policy(bundle)
    spec = merged.spec
    root = merged.root
    for name in spec.models:
        if name in _RESULT_COLUMNS or name.startswith(("ev_", "term_")):
            raise (root / "models" / name).key_error(f"'{name}' would clash with a column of the results")
    names = Namespace(spec, root, bundle)
    names.define_all()
    chance = {name: _chance(name, spec, root / "chance" / name, names) for name in spec.chance}
    rules = bind_rules(merged, names)
    choices = tuple(_choice(name, spec, root / "decisions" / name, names, rules[name]) for name in spec.decisions)
    limits = {name: bind_limit(name, spec, root / "limits" / name, names) for name in spec.limits}
    _check_outcomes(spec, root)
    return Definition(
        spec=spec,
        packs=dict(zip(merged.included_as, merged.packs, strict=True)),
        bundle=bundle,
        version=bundle.version(),
        place=root,
        inputs=names.inputs,
        history=_with_contact_limits(names.history, choices),
        generated_events=generated_events(names),
        readings={name: names.clock(name) if name in CLOCKS else names.single(name) for name in names.inputs},
        nodes=names.nodes,
        scores={name: names.scores[name] for name in spec.models},
        chance={name: chance[name] for name in _causal_order(chance, choices) if name in chance},
        choices=choices,
        utilities={name: names.single(name) for name in spec.utilities},
        limits=limits,
        value_wordings={
            name: wording_of(each, names.single(name).type.kind, root / "values" / name)
            for name, each in spec.values.items()
        },
    )


def _chance(name: str, policy: PolicySpec, place: Place, names: Namespace) -> Chance:
    spec = policy.chance[name]
    if spec.states is None:
        true = names.amount(spec.probability, place / "probability", "a probability")
        if isinstance(true.literal, int | float) and not 0 <= true.literal <= 1:
            raise (place / "probability").error(f"the probability of '{name}' is outside 0..1")
        return Chance(name, (true, applied(NUMBER, Graph.negate, true)), place)
    states = len(spec.states)

    def cell(state: int, row: Any, at: Place) -> Expression:
        if not isinstance(row, list) or len(row) != states:
            raise at.error(f"a list of {states} probabilities is needed here, one for each state of '{name}'")
        plain = state == 0 and all(isinstance(entry, int | float) for entry in row)
        if plain and (min(row) < 0 or abs(sum(row) - 1) > SUM_TOLERANCE):
            raise at.error(f"the probabilities of '{name}' must be in 0..1 and sum to 1; these sum to {sum(row):.12g}")
        return names.amount(row[state], at / state, "a probability")

    columns = [names.table(spec.given, spec.table, place, partial(cell, state)) for state in range(states)]
    return Chance(name, tuple(columns), place)


def _choice(name: str, policy: PolicySpec, place: Place, names: Namespace, rules: list[Rule]) -> Choice:
    spec = policy.decisions[name]
    declared_options = names.options[name]
    options = tuple(
        Option(
            declared.name,
            declared.family,
            declared.action,
            declared.channel,
            names.term(name, declared, "adverse"),
            {key: names.term(name, declared, key) for key in declared.attributes if key not in BUILT_IN_ATTRIBUTES},
        )
        for declared in declared_options
    )
    types: dict[str, Type] = {}
    for option in options:
        for key, term in option.terms.items():
            try:
                types[key] = common_type([types.get(key, term.type), term.type])
            except ExpressionError as error:
                raise (place / "options" / option.family / key).error(
                    f"across the options, {error} in '{key}'"
                ) from None
    for index, node in enumerate(spec.observes):
        if node not in policy.chance:
            raise (place / "observes" / index).error(f"'{node}' is not a chance node{suggest(node, policy.chance)}")
    fallback = None
    if spec.fallback is not None:
        listed = [option.name for option in options]
        if spec.fallback not in listed:
            raise (place / "fallback").error(f"no option '{spec.fallback}'{suggest(spec.fallback, listed)}")
        fallback = listed.index(spec.fallback)
        if options[fallback].action not in ("review", "no_action") or options[fallback].channel:
            raise (place / "fallback").error("a fallback must be `review` or `no_action`, without a channel")
    when = None if spec.when is None else names.expression(spec.when, place / "when", condition)
    known = {word for declared in declared_options for word in declared.selectors()}
    for word in set(spec.asked) - known:
        raise (place / "asked").error(f"'{word}' matches no option, action or channel{suggest(word, known)}")
    asked = tuple(
        tuple(index for index, declared in enumerate(declared_options) if not declared.selectors().isdisjoint(words))
        for words in (spec.asked, ["approve"], ["no_action"], known)
    )
    return Choice(
        name,
        options,
        tuple(spec.observes),
        when,
        fallback,
        tuple(rules),
        asked,
        spec.expires_after_days,
        spec.contact_valid_hours,
        place,
    )


def generated_events(names: Namespace) -> tuple[GeneratedEvent, ...]:
    return tuple(_generated_event(kind, names.spec, names.root / "events" / kind, names) for kind in names.spec.events)


def _generated_event(kind: str, policy: PolicySpec, place: Place, names: Namespace) -> GeneratedEvent:
    spec = policy.events[kind]
    for name in set(spec.decision) - names.options.keys():
        raise (place / "decision").error(f"no decision '{name}'{suggest(name, names.options)}")
    declared_options = [
        (decision, declared) for decision in spec.decision or names.options for declared in names.options[decision]
    ]
    if kind in (*BUILT_IN_KINDS, "contact", "confirm", "release") and kind not in (*NOTICE_KINDS, "conversation"):
        raise place.key_error(f"'{kind}' is a built-in kind of event: choose another name")
    known = {word for _, declared in declared_options for word in declared.selectors()}
    for word in set(spec.options) - known:
        raise (place / "options").error(f"'{word}' matches no option, action or channel{suggest(word, known)}")
    words = set(spec.options or (known if spec.decision else ()))
    options = frozenset(
        (decision, declared.name) for decision, declared in declared_options if declared.selectors() & words
    )
    amount = None if spec.amount is None else names.inputs[spec.amount]
    return GeneratedEvent(kind, options, amount, tuple(names.inputs[name] for name in spec.values))


def _with_contact_limits(
    history: tuple[HistoryFeature, ...], choices: tuple[Choice, ...]
) -> tuple[HistoryFeature, ...]:
    """Where a rule reads contacts, opt-outs or legal notices, those dated after the decision count too."""
    in_rules = {name for choice in choices for rule in choice.rules for name in rule.removes.direct_inputs}
    return tuple(
        replace(each, counts_later=True)
        if each.name in in_rules and not each.delay and set(each.counted.kinds) & set(BUILT_IN_KINDS)
        else each
        for each in history
    )


def _causal_order(chance: dict[str, Chance], choices: tuple[Choice, ...]) -> list[str]:
    parents = {name: sorted(node.parents) for name, node in chance.items()}
    parents |= {choice.name: list(choice.observes) for choice in choices}
    for earlier, later in pairwise(choices):
        parents[later.name].append(earlier.name)
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        loop: list[str] = error.args[1]
        path = " -> ".join(loop)
        for choice in choices:
            for node in set(choice.observes) & set(loop) if choice.name in loop else ():
                cause = f"'{choice.name}' cannot observe '{node}', which is only known after that decision: {path}"
                raise (choice.place / "observes").error(cause) from None
        raise chance[loop[0]].place.key_error(f"'{loop[0]}' depends on itself: {path}") from None


def _check_outcomes(policy: PolicySpec, root: Place) -> None:
    predictions = [*policy.models, *(name for name, spec in policy.inputs.items() if spec.type == "number")]
    known = [
        *policy.models,
        *policy.inputs,
        *(
            term
            for each in policy.decisions.values()
            for option in each.options.values()
            for term in option.model_extra or ()
        ),
        *policy.approval_terms(),
    ]
    for name in set(policy.risk.names() if policy.risk else ()) - set(known):
        raise (root / "risk").key_error(f"'{name}' is not a model, a term or an input{suggest(name, known)}")
    for name, spec in policy.outcomes.items():
        place = root / "outcomes" / name
        if spec.adds_up and spec.type != "number":
            raise (place / "adds_up").key_error("only an outcome of type number can have `adds_up`")
        if spec.if_unreported is not None and isinstance(spec.if_unreported, bool) != (spec.type == "boolean"):
            wanted = "true or false" if spec.type == "boolean" else "a number"
            raise (place / "if_unreported").error(f"`if_unreported` must be {wanted}, as the outcome is")
        if spec.if_unreported is not None and not spec.after_days:
            raise (place / "if_unreported").key_error("`if_unreported` needs `after_days`, which says how long to wait")
        if spec.tests is not None and spec.tests not in predictions:
            cause = f"'{spec.tests}' is not a model or a number input{suggest(spec.tests, predictions)}"
            raise (place / "tests").error(cause)
        for role in ("reward", "weight"):
            holders = [other for other, each in policy.outcomes.items() if getattr(each, role)]
            if name in holders and (spec.type != "number" or name != holders[0]):
                raise (place / role).key_error(f"only one outcome can be the {role}, and it must be of type number")

"""Binds each rule to the decisions that have an option it names."""

from itertools import compress

from decision.circuit.graph import TRUE, Graph, Ref
from decision.errors import suggest
from decision.policy.definition import CLOCK, NOW, Rule
from decision.policy.expressions.expression import BOOLEAN, Expression, applied, by_state, condition, literal
from decision.policy.names import Namespace
from decision.policy.text.document import Place
from decision.policy.text.includes import MergedPolicy
from decision.policy.text.schema import ACTIONS, CHANNELS, PolicySpec, RuleSpec
from decision.times import HOUR, parse_date

# A rule is in force from when its first date begins anywhere on Earth until its last date has ended everywhere.
_FIRST_ZONE = -14 * HOUR
_LAST_ZONE = (24 + 12) * HOUR


def bind_rules(merged: MergedPolicy, names: Namespace) -> dict[str, list[Rule]]:
    _check_needs(merged, names)
    by_decision: dict[str, list[Rule]] = {name: [] for name in merged.spec.decisions}
    for name, spec in merged.spec.rules.items():
        place = merged.root / "rules" / name
        in_pack = any(name in pack.rules for pack in merged.packs)
        matches = _matches(spec, place, merged.spec, names, in_pack)
        for decision, marks in matches.items():
            when = names.expression(
                spec.when, place / "when", condition, names.candidate_lookup(decision, list(matches))
            )
            when = _all([*_in_force(spec, place, names, is_law=spec.legal or in_pack), when])
            removals = _removals(spec, when, marks, decision, names)
            if merged.spec.decisions[decision].when is not None:
                removals.append(literal(False))  # for a decision that is skipped
            named = compress(names.options[decision], marks)
            rule = Rule(
                name=name,
                removes=by_state(BOOLEAN, decision, removals),
                requires=bool(spec.require),
                names=tuple(marks),
                reason=spec.reason,
                source=spec.source,
                legal=spec.legal,
                place=place,
                opens=tuple(marks) if spec.adverse_only_if_best_with else None,
                requires_block=bool(spec.require) and all(declared.action == "block" for declared in named),
            )
            by_decision[decision].append(rule)
    return by_decision


def _all(conditions: list[Expression]) -> Expression:
    return applied(BOOLEAN, lambda graph, *parts: graph.all(parts), *conditions)


def _removals(spec: RuleSpec, when: Expression, marks: list[bool], decision: str, names: Namespace) -> list[Expression]:
    """For each option, the condition on which the rule removes it."""
    never = literal(False)
    if spec.adverse_only_if_best_with:
        return [_all([when, names.term(decision, declared, "adverse")]) for declared in names.options[decision]]
    if spec.require:
        if_unknown = applied(BOOLEAN, Graph.branch, when, never, never)  # then it removes even what it names
        return [if_unknown if mark else when for mark in marks]
    return [when if mark else never for mark in marks]


def _matches(
    spec: RuleSpec, place: Place, policy: PolicySpec, names: Namespace, in_pack: bool
) -> dict[str, list[bool]]:
    """For each decision that the rule binds, which options it names. A pack names only actions and channels."""
    keys = [key for key in ("forbid", "require", "adverse_only_if_best_with") if getattr(spec, key)]
    if len(keys) != 1:
        raise place.key_error("a rule needs exactly one of `forbid`, `require` and `adverse_only_if_best_with`")
    for index, decision in enumerate(spec.decision):
        if decision not in policy.decisions:
            raise (place / "decision" / index).error(f"no decision '{decision}'{suggest(decision, policy.decisions)}")
    words = {
        decision: [declared.kinds() if in_pack else declared.selectors() for declared in names.options[decision]]
        for decision in spec.decision or policy.decisions
    }
    known = (
        [*ACTIONS, *CHANNELS] if in_pack else sorted({word for each in words.values() for one in each for word in one})
    )
    listed = getattr(spec, keys[0])
    for index, word in enumerate(listed):
        if word not in known:
            cause = f"'{word}' matches no {'' if in_pack else 'option, '}action or channel{suggest(word, known)}"
            raise (place / keys[0] / index).error(cause)
    marks = {decision: [not one.isdisjoint(listed) for one in each] for decision, each in words.items()}
    return {decision: each for decision, each in marks.items() if any(each) or spec.adverse_only_if_best_with}


def _in_force(spec: RuleSpec, place: Place, names: Namespace, is_law: bool) -> list[Expression]:
    """The condition that the rule's dates set, if it has any. A law binds if it is in force on either clock."""

    def moment(key: str, text: str | None, offset: int) -> int | None:
        try:
            return None if text is None else parse_date(text, f"`{key}`") + offset
        except ValueError as error:
            raise (place / key).error(str(error)) from None

    start = moment("from", spec.from_, _FIRST_ZONE)
    end = moment("until", spec.until, _LAST_ZONE)
    if start is None and end is None:
        return []

    def on(graph: Graph, time: Ref) -> Ref:
        has_begun = TRUE if start is None else graph.negate(graph.less(time, graph.constant(start), 0))
        goes_on = TRUE if end is None else graph.less(time, graph.constant(end), 0)
        return graph.all([has_begun, goes_on])

    clocks = [names.clock(NOW), names.clock(CLOCK)] if is_law else [names.clock(NOW)]
    return [applied(BOOLEAN, lambda graph, *times: graph.any(on(graph, time) for time in times), *clocks)]


def _check_needs(merged: MergedPolicy, names: Namespace) -> None:
    for pack in merged.packs:
        if pack.needs_reasons and not merged.spec.ranked_reasons:
            raise (merged.root / "ranked_reasons").error(
                f"the pack {pack.pack} needs specific reasons, so this cannot be 0"
            )
        has_contact_rules = any({"contact", *CHANNELS} & {*rule.forbid, *rule.require} for rule in pack.rules.values())
        for declared in (declared for declared_options in names.options.values() for declared in declared_options):
            if has_contact_rules and declared.action == "contact" and declared.channel is None:
                raise declared.place.key_error(
                    f"with the pack {pack.pack}, the contact '{declared.family}' must name its channel"
                )
            needed_terms = [
                term for kind, terms in pack.needs_terms.items() if kind in declared.kinds() for term in terms
            ]
            if missing := [term for term in dict.fromkeys(needed_terms) if term not in declared.attributes]:
                example = ", ".join(f"{term}: ..." for term in missing)
                raise declared.place.key_error(
                    f"the pack {pack.pack} needs the option '{declared.family}' to state {', '.join(missing)}. "
                    "A term is a detail of an option, such as its rate. Write each beside the option's action, "
                    f"as a constant or an expression: {{action: {declared.action}, {example}}}. "
                    "docs/rules.md defines the terms of the built-in packs"
                )
        # A pack may be written for any parameter or value of the right type, and a misspelt word would slip past its rules.
        for name, needed in pack.inputs.items():
            for word in set(names.single(name).type.words or ()) - set(needed.values or ()) if needed.values else ():
                raise (merged.root / "include").error(
                    f"the pack {pack.pack} does not know '{word}' as a value of '{name}'"
                )

"""Binds each rule to the decisions that have an option it names."""

from collections.abc import Iterator

from decision.circuit.graph import Graph
from decision.errors import suggest
from decision.policy.definition import NOW, Rule
from decision.policy.document import Place
from decision.policy.expression import BOOLEAN, Expression, applied, by_state, condition, literal
from decision.policy.includes import Merged
from decision.policy.names import Namespace
from decision.policy.schema import ACTIONS, CHANNELS, PolicySpec, RuleSpec
from decision.times import HOUR, parse_date

# A rule is in force while it is one of its dates anywhere on Earth.
_FIRST_ZONE, _LAST_ZONE = -14 * HOUR, (24 + 12) * HOUR


def bind_rules(merged: Merged, names: Namespace) -> dict[str, list[Rule]]:
    _check_needs(merged, names)
    by_decision: dict[str, list[Rule]] = {name: [] for name in merged.spec.decisions}
    for name, spec in merged.spec.rules.items():
        place, in_pack = merged.root / "rules" / name, any(name in pack.rules for pack in merged.packs)
        matches = _matches(spec, place, merged.spec, names, in_pack)
        for decision, marks in matches.items():
            when = names.expression(
                spec.when, place / "when", condition, names.candidate_lookup(decision, list(matches))
            )
            when = applied(BOOLEAN, lambda graph, *parts: graph.all(parts), *_in_force(spec, place, names), when)
            never = literal(False)
            # An unknown requirement removes even the options that it names.
            named, other = (applied(BOOLEAN, Graph.branch, when, never, never), when) if spec.require else (when, never)
            skipped = [] if merged.spec.decisions[decision].when is None else [never]
            removes = by_state(BOOLEAN, decision, [named if mark else other for mark in marks] + skipped)
            by_decision[decision].append(
                Rule(name, removes, bool(spec.require), spec.reason, spec.source, spec.legal, place)
            )
    return by_decision


def _matches(
    spec: RuleSpec, place: Place, policy: PolicySpec, names: Namespace, in_pack: bool
) -> dict[str, list[bool]]:
    """For each decision that the rule binds, which options it names. A pack cannot know their own names."""
    if bool(spec.forbid) == bool(spec.require):
        raise place.key_error("a rule has either `forbid` or `require`")
    for index, decision in enumerate(spec.decision):
        if decision not in policy.decisions:
            raise (place / "decision" / index).error(f"no decision '{decision}'{suggest(decision, policy.decisions)}")
    words = {
        decision: [draft.kinds() if in_pack else draft.answers_to() for draft in names.options[decision]]
        for decision in spec.decision or policy.decisions
    }
    known = (
        [*ACTIONS, *CHANNELS] if in_pack else sorted({word for each in words.values() for one in each for word in one})
    )
    listed = spec.forbid or spec.require
    for index, word in enumerate(listed):
        if word not in known:
            cause = f"'{word}' matches no {'' if in_pack else 'option, '}action or channel{suggest(word, known)}"
            raise (place / ("forbid" if spec.forbid else "require") / index).error(cause)
    marks = {decision: [not one.isdisjoint(listed) for one in each] for decision, each in words.items()}
    return {decision: each for decision, each in marks.items() if any(each)}


def _in_force(spec: RuleSpec, place: Place, names: Namespace) -> Iterator[Expression]:
    def before(key: str, text: str, offset: int) -> Expression:
        try:
            moment = parse_date(text, f"`{key}`") + offset
        except ValueError as error:
            raise (place / key).error(str(error)) from None
        return applied(BOOLEAN, lambda graph, now: graph.less(now, graph.constant(moment), 0), names.single(NOW))

    if spec.from_ is not None:
        yield applied(BOOLEAN, Graph.negate, before("from", spec.from_, _FIRST_ZONE))
    if spec.until is not None:
        yield before("until", spec.until, _LAST_ZONE)


def _check_needs(merged: Merged, names: Namespace) -> None:
    for pack in merged.packs:
        if pack.needs_reasons and not merged.spec.ranked_reasons:
            raise (merged.root / "ranked_reasons").error(
                f"the pack {pack.pack} needs specific reasons, so this cannot be 0"
            )
        has_contact_rules = any({"contact", *CHANNELS} & {*rule.forbid, *rule.require} for rule in pack.rules.values())
        for draft in (draft for drafts in names.options.values() for draft in drafts):
            if has_contact_rules and draft.action == "contact" and draft.channel is None:
                raise draft.place.key_error(
                    f"with the pack {pack.pack}, the contact '{draft.family}' must name its channel"
                )
            needed_terms = [term for kind, terms in pack.needs_terms.items() if kind in draft.kinds() for term in terms]
            for term in needed_terms:
                if term not in draft.attributes:
                    raise draft.place.key_error(
                        f"the pack {pack.pack} needs '{draft.family}' to have the term `{term}`"
                    )
        # A pack may be written for any parameter or value of the right type, and a misspelt word would slip past its rules.
        for name, needed in pack.inputs.items():
            for word in set(names.single(name).type.words or ()) - set(needed.values or ()) if needed.values else ():
                raise (merged.root / "include").error(
                    f"the pack {pack.pack} does not know '{word}' as a value of '{name}'"
                )

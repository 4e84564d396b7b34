"""Limits over a whole run, such as a budget. They apply to whichever decision the run takes for a row."""

from decision.circuit.graph import UNKNOWN, Graph, Ref
from decision.errors import suggest
from decision.policy.definition import BySegment, Limit
from decision.policy.expressions.expression import (
    NUMBER,
    Expression,
    ExpressionError,
    applied,
    by_state,
    literal,
    numeric,
)
from decision.policy.names import Namespace
from decision.policy.text.document import Place
from decision.policy.text.schema import LimitSpec, PolicySpec

_MEASURES = ("count", "share", "sum", "mean")


def bind_limit(name: str, policy: PolicySpec, place: Place, names: Namespace) -> Limit:
    spec = policy.limits[name]
    first = next(iter(policy.decisions))
    measures = [each for each in _MEASURES if getattr(spec, each)]
    if len(measures) != 1:
        raise place.key_error(f"a limit needs exactly one of: {', '.join(_MEASURES)}")
    if (spec.at_most is None) == (spec.at_least is None):
        raise place.key_error("a limit needs either `at_most` or `at_least`, but not both")
    (measure,) = measures
    side = "at_least" if spec.at_most is None else "at_most"
    if measure in ("count", "share") and spec.over:
        raise (place / "over").key_error(f"`{measure}` already names its options, so remove `over`")
    key = measure if measure in ("count", "share") else "over"
    _check_words(getattr(spec, key), first, place / key, names)
    named = {each: _named(getattr(spec, key), each, names) for each in policy.decisions}
    amounts = {each: _amount(name, measure, each, named[each], policy, place, names) for each in policy.decisions}
    segment = _segment(name, spec, place, names)
    if segment:
        amounts = {each: applied(NUMBER, _if_known, segment, amount) for each, amount in amounts.items()}
    everyone = {each: (True,) * len(marks) for each, marks in named.items()}
    bound, price = (_figures(spec, key, place / key, segment, names) for key in (side, "price"))
    if isinstance(bound, dict) and segment and not segment.type.words:
        raise (place / side).error(f"list the `values` of '{spec.per}', or a misspelt segment would have no limit")
    if measure == "share" and not all(0 <= each <= 1 for each in _all(bound)):
        raise (place / side).error("a share must be between 0 and 1")
    if any(each < 0 for each in _all(price)):
        raise (place / "price").error("a price cannot be negative")
    return Limit(
        name=name,
        amounts=amounts,
        averaged_over={"mean": named, "share": everyone}.get(measure),
        sign=1 if side == "at_most" else -1,
        segment=segment,
        bound=bound,
        price=price,
        reason="" if spec.internal else spec.reason,
    )


def _check_words(words: list[str], decision: str, place: Place, names: Namespace) -> None:
    known = sorted({word for declared in names.options[decision] for word in declared.selectors()})
    for word in set(words) - set(known):
        raise place.error(f"'{word}' matches no option, action or channel of '{decision}'{suggest(word, known)}")


def _named(words: list[str], decision: str, names: Namespace) -> tuple[bool, ...]:
    """For each option, whether it is meant. With no words, all are."""
    return tuple(not words or not declared.selectors().isdisjoint(words) for declared in names.options[decision])


def _amount(
    name: str, measure: str, decision: str, named: tuple[bool, ...], policy: PolicySpec, place: Place, names: Namespace
) -> Expression:
    """What a row adds when the run takes this decision for it."""
    spec = policy.limits[name]
    order = list(policy.decisions)
    amount = literal(1)
    if measure in ("sum", "mean"):
        amount = names.expression(
            getattr(spec, measure),
            place / measure,
            lambda expression: numeric(names.unprotected(expression, f"the limit '{name}'")),
            names.candidate_lookup(decision, order[:1]),
        )
    earlier = order[: order.index(decision)]
    is_spent = not amount.nodes.isdisjoint(earlier) and amount.nodes.isdisjoint(order[len(earlier) :])
    if measure == "sum" and is_spent and not spec.over:  # the run that took the earlier decision has counted it
        amount = literal(0)
    branches = [amount if each else literal(0) for each in named]
    if policy.decisions[decision].when is not None:
        branches.append(literal(0))  # for a decision that is skipped
    return by_state(NUMBER, decision, branches)


def _if_known(graph: Graph, segment: Ref, amount: Ref) -> Ref:
    return graph.pick(graph.missing(segment), UNKNOWN, amount)


def _segment(name: str, spec: LimitSpec, place: Place, names: Namespace) -> Expression | None:
    def check(expression: Expression) -> None:
        if expression.type.kind != "category" or expression.nodes:
            raise ExpressionError("`per` must be a category that is known before anything is decided")
        names.unprotected(expression, f"the segments of '{name}'")

    return None if spec.per is None else names.expression(spec.per, place / "per", check)


def _figures(spec: LimitSpec, key: str, place: Place, segment: Expression | None, names: Namespace) -> BySegment:
    def figure(text: str, at: Place) -> float:
        value = names.expression(text, at, numeric).literal
        if not isinstance(value, int | float):
            raise at.error(f"`{key}` must be a number or a parameter")
        return float(value)

    given = getattr(spec, key)
    if not isinstance(given, dict):
        return 0.0 if given is None else figure(given, place)
    if segment is None:
        raise place.error("a value for each segment needs `per`, to say which category gives the segments")
    for word in given.keys() - set(segment.type.words or given):
        raise (place / word).key_error(f"'{spec.per}' is never '{word}'{suggest(word, segment.type.words or ())}")
    return {word: figure(text, place / word) for word, text in given.items()}


def _all(figures: BySegment) -> list[float]:
    return list(figures.values()) if isinstance(figures, dict) else [figures]

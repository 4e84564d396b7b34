"""The functions that expressions may call."""

import inspect
import math
from collections.abc import Callable
from functools import partial, reduce

from decision.circuit.graph import ONE, UNKNOWN, ZERO, Graph, Ref
from decision.circuit.kernel import Op
from decision.errors import suggest
from decision.policy.expressions.expression import (
    BOOLEAN,
    INTEGER,
    NUMBER,
    TIMES,
    Build,
    Expression,
    ExpressionError,
    applied,
    common_type,
    numeric,
)
from decision.policy.expressions.time_functions import TIME_FUNCTIONS


def floor(graph: Graph, x: Ref) -> Ref:
    """2.9999999999999996 compares equal to 3, so it rounds down to 3."""
    nearest = graph.apply(Op.FLOOR, graph.add(x, graph.constant(0.5)))
    return graph.pick(graph.equal(x, nearest), nearest, graph.apply(Op.FLOOR, x))


def _ceil(graph: Graph, x: Ref) -> Ref:
    return graph.subtract(ZERO, floor(graph, graph.subtract(ZERO, x)))


def _round(graph: Graph, x: Ref, digits: Ref = ZERO) -> Ref:
    """Halves go away from zero, as money is rounded."""
    scale = graph.apply(Op.POWER, graph.constant(10), digits)
    size = graph.divide(floor(graph, graph.add(graph.multiply(graph.abs(x), scale), graph.constant(0.5))), scale)
    return graph.pick(graph.less(x, ZERO, 0), graph.subtract(ZERO, size), size)


def _sqrt(graph: Graph, x: Ref) -> Ref:
    return graph.apply(Op.POWER, x, graph.constant(0.5))


def _apr(graph: Graph, rate: Ref, months: Ref, fee_share: Ref = ZERO) -> Ref:
    """Twelve times the monthly rate at which the instalments repay what the borrower really received."""
    twelve = graph.constant(12)
    annuity = graph.apply(Op.ANNUITY, graph.divide(rate, twelve), months)
    received = graph.multiply(annuity, graph.subtract(ONE, fee_share))
    return graph.multiply(twelve, graph.apply(Op.YIELD, received, months))


def _ead(graph: Graph, drawn: Ref, limit: Ref, ccf: Ref) -> Ref:
    return graph.add(drawn, graph.multiply(ccf, graph.apply(Op.MAX, graph.subtract(limit, drawn), ZERO)))


_FIXED_CORRELATION = {"mortgage": 0.15, "revolving": 0.04, "qrre": 0.04}
_ASSET_CLASSES = (*_FIXED_CORRELATION, "other")


def _basel_capital(graph: Graph, pd: Ref, lgd: Ref, asset_class: Ref | None = None) -> Ref:
    """Capital per unit of retail exposure (Basel Framework CRE31), without floors."""
    decay = graph.apply(Op.EXP, graph.multiply(graph.constant(-35), pd))
    share = graph.divide(graph.subtract(ONE, decay), graph.constant(1 - math.exp(-35)))
    correlation = graph.subtract(graph.constant(0.16), graph.multiply(graph.constant(0.16 - 0.03), share))
    if asset_class is not None:
        correlation = graph.coalesce(graph.translate(asset_class, _FIXED_CORRELATION, math.nan), correlation)
        correlation = graph.pick(graph.missing(asset_class), UNKNOWN, correlation)
    shock = graph.multiply(_sqrt(graph, correlation), graph.apply(Op.NORMAL_QUANTILE, graph.constant(0.999)))
    stressed = graph.add(graph.apply(Op.NORMAL_QUANTILE, pd), shock)
    stressed = graph.apply(Op.NORMAL_CDF, graph.divide(stressed, _sqrt(graph, graph.subtract(ONE, correlation))))
    certain = graph.any([graph.equal(pd, ZERO), graph.equal(pd, ONE)])  # no loss is unexpected then
    return graph.multiply(lgd, graph.pick(certain, ZERO, graph.subtract(stressed, pd)))


def _of_many(combine: Callable[[Graph, Ref, Ref], Ref]) -> Build:
    return lambda graph, a, b, *more: reduce(partial(combine, graph), (a, b, *more))


FUNCTIONS: dict[str, Build] = {
    "min": _of_many(lambda graph, a, b: graph.apply(Op.MIN, a, b)),
    "max": _of_many(lambda graph, a, b: graph.apply(Op.MAX, a, b)),
    "clip": lambda graph, x, low, high: graph.clip(x, low, high),
    "abs": Graph.abs,
    "floor": floor,
    "ceil": _ceil,
    "round": _round,
    "sqrt": _sqrt,
    "exp": lambda graph, x: graph.apply(Op.EXP, x),
    "log": lambda graph, x: graph.apply(Op.LOG, x),
    "logistic": lambda graph, x: graph.logistic(x),
    "missing": lambda graph, x: graph.missing(x),
    "coalesce": _of_many(Graph.coalesce),
    "annuity": lambda graph, rate, periods: graph.apply(Op.ANNUITY, rate, periods),
    "apr": _apr,
    "ead": _ead,
    "basel_capital": _basel_capital,
}


def call(name: str, arguments: list[Expression]) -> Expression:
    if name not in FUNCTIONS:
        raise ExpressionError(f"unknown function '{name}'{suggest(name, [*FUNCTIONS, *TIME_FUNCTIONS])}")
    build = FUNCTIONS[name]
    signature = inspect.signature(build)
    try:
        signature.bind(None, *arguments)
    except TypeError:
        usage = ", ".join(list(signature.parameters)[1:]).replace("more", "...")
        raise ExpressionError(f"wrong number of arguments: write {name}({usage})") from None
    if name == "missing":
        return applied(BOOLEAN, build, *arguments)
    if name == "coalesce" or (name in ("min", "max") and arguments[0].type.kind in TIMES):
        return applied(common_type(argument.type for argument in arguments), build, *arguments)
    numbers = arguments
    if name == "basel_capital" and len(arguments) == 3:
        numbers = arguments[:2]
        words = arguments[2].type.words
        if not words or not set(words) <= set(_ASSET_CLASSES):
            raise ExpressionError(f"the asset class must be one of: {', '.join(map(repr, _ASSET_CLASSES))}")
    type_ = common_type([INTEGER, *(numeric(argument).type for argument in numbers)])
    if name in ("floor", "ceil"):
        type_ = INTEGER
    elif name not in ("min", "max", "clip", "abs"):
        type_ = NUMBER
    return applied(type_, build, *arguments)

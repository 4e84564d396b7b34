"""The functions that read the clock. A function that changes in steps tells the graph when it next changes."""

from collections.abc import Callable

from decision.circuit.graph import ZERO, Graph, Ref
from decision.circuit.kernel import Op
from decision.policy.expressions import zones
from decision.policy.expressions.expression import (
    BOOLEAN,
    INTEGER,
    NUMBER,
    Build,
    Expression,
    ExpressionError,
    Type,
    applied,
    date_or_timestamp,
    numeric,
)
from decision.times import DAY, HOUR, MINUTE, parse_date


def _since(unit: int) -> Build:
    return lambda graph, now, then: graph.divide(graph.subtract(now, then), graph.constant(unit))


def _within_hours(graph: Graph, now: Ref, where: Ref, start: Ref, end: Ref) -> Ref:
    left = graph.external(zones.minutes_of_hours_left, [now, where, start, end])
    minute = graph.constant(MINUTE)
    graph.steps[left] = graph.multiply(
        minute, graph.add(graph.apply(Op.FLOOR, graph.divide(now, minute)), graph.abs(left))
    )
    return graph.less(ZERO, left)


def _local_days_since(graph: Graph, now: Ref, then: Ref, where: Ref) -> Ref:
    days = graph.external(zones.local_days, [now, then, where])
    graph.steps[days] = graph.external(zones.next_midnight, [now, where])
    return days


def _timestamp(argument: Expression) -> Expression:
    if argument.type.kind != "timestamp":
        raise ExpressionError(f"a timestamp is needed here, not {argument.type}")
    return argument


def _zones(argument: Expression) -> Expression:
    if isinstance(argument.literal, str):
        return _stated(Type("time_zones"), zones.code_of, argument.literal)
    if argument.type.kind != "time_zones":
        raise ExpressionError(f"time zones are needed here, not {argument.type}")
    return argument


def _stated(type_: Type, read: Callable[[object, str], int | None], text: object) -> Expression:
    try:
        number = read(text, "this text")
    except ValueError as error:
        raise ExpressionError(str(error)) from None
    if number is None:
        raise ExpressionError("a date or a time zone is needed here, but the text is empty")
    return Expression(type_, build=lambda graph: graph.constant(number))


_Argument = Callable[[Expression], Expression]
TIME_FUNCTIONS: dict[str, tuple[Type, Build, dict[str, _Argument]]] = {
    "days_since": (NUMBER, _since(DAY), {"time": date_or_timestamp}),
    "hours_since": (NUMBER, _since(HOUR), {"time": date_or_timestamp}),
    "local_days_since": (INTEGER, _local_days_since, {"timestamp": _timestamp, "zones": _zones}),
    "within_hours": (BOOLEAN, _within_hours, {"zones": _zones, "start": numeric, "end": numeric}),
}


def call_with_clock(name: str, now: Expression, arguments: list[Expression]) -> Expression:
    type_, build, checks = TIME_FUNCTIONS[name]
    if len(arguments) != len(checks):
        raise ExpressionError(f"wrong number of arguments: write {name}({', '.join(checks)})")
    return applied(type_, build, now, *(check(each) for check, each in zip(checks.values(), arguments, strict=True)))


def date_literal(text: str) -> Expression:
    return _stated(Type("date"), parse_date, text)

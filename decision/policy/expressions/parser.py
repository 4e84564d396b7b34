"""Reads an expression with Python's own parser and an allow-list. The text is never executed."""

import ast
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from decision.circuit.graph import ZERO, Graph, Ref
from decision.circuit.kernel import TOLERANCE, Op
from decision.errors import suggest
from decision.policy.definition import NOW
from decision.policy.expressions.expression import (
    BOOLEAN,
    INTEGER,
    NUMBER,
    NUMERIC,
    TIMES,
    Build,
    Expression,
    ExpressionError,
    applied,
    common_type,
    condition,
    date_or_timestamp,
    literal,
    numeric,
)
from decision.policy.expressions.functions import call, floor
from decision.policy.expressions.time_functions import TIME_FUNCTIONS, call_with_clock, date_literal
from decision.policy.text.document import Place

MOST_CHARACTERS = 10_000
Meaning = Expression | list[Expression]  # a list is for `in`
Lookup = Callable[[str, str | None], Meaning]  # from a name and perhaps its attribute


def _floor_divide(graph: Graph, a: Ref, b: Ref) -> Ref:
    return floor(graph, graph.divide(a, b))


_ARITHMETIC: dict[type[ast.operator], Build] = {
    ast.Add: Graph.add,
    ast.Sub: Graph.subtract,
    ast.Mult: Graph.multiply,
    ast.Div: Graph.divide,
    ast.Pow: lambda graph, a, b: graph.apply(Op.POWER, a, b),
    ast.FloorDiv: _floor_divide,
    ast.Mod: lambda graph, a, b: graph.subtract(a, graph.multiply(b, _floor_divide(graph, a, b))),
}


def parse(text: str, place: Place, lookup: Lookup, check: Callable[[Expression], object]) -> Expression:
    """`check` raises an ExpressionError if the result is not what its place needs."""
    if len(text) > MOST_CHARACTERS:
        raise place.error(f"an expression may hold {MOST_CHARACTERS:,} characters at most")
    line = re.sub(r"\s", " ", text).lstrip()
    if "#" in re.sub(r"\"[^\"]*\"|'[^']*'", "", line):  # on one line, it would swallow all that follows
        raise place.error("an expression cannot hold a comment", text.index("#"))
    indent = len(text) - len(line)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(line, mode="eval").body
        expression = _Reader(line, indent, place, lookup).read(tree)
        check(expression)
    except SyntaxError as error:
        hint = "; use == to compare" if re.search(r"[^=!<>]=[^=]", line) else ""
        if "never closed" in error.msg:
            hint = "; inside {...}, quote any text that holds a comma"
        raise place.error(f"{error.msg} in '{line[:80]}'{hint}", indent + (error.offset or len(line)) - 1) from None
    except ExpressionError as error:
        raise place.error(str(error)) from None
    except (RecursionError, MemoryError):
        raise place.error("this expression, or the chain of values behind it, is nested too deeply") from None
    return expression


@dataclass(frozen=True)
class _Reader:
    line: str
    indent: int
    place: Place
    lookup: Lookup

    def read(self, tree: ast.expr, check: Callable[[Expression], Expression] = lambda e: e) -> Expression:
        try:
            meaning = self._meaning(tree)
            if isinstance(meaning, list):
                raise ExpressionError("a list can only follow `in`")
            return check(meaning)
        except ExpressionError as error:
            offset = len(self.line.encode()[: tree.col_offset].decode())  # the parser counts bytes
            raise self.place.error(str(error), self.indent + offset) from None

    def _meaning(self, tree: ast.expr) -> Meaning:
        match tree:
            case ast.Constant(str() as word):
                return literal(word)
            case ast.Constant(int() | float() as number) if abs(number) < 1e300:
                return literal(number)
            case ast.Name("true" | "false" as word):
                return literal(word == "true")
            case ast.Name(name):
                return self.lookup(name, None)
            case ast.Attribute(ast.Name(name), attribute):
                return self.lookup(name, attribute)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return [self.read(item) for item in items]
            case ast.UnaryOp(ast.Not(), operand):
                return applied(BOOLEAN, Graph.negate, self.read(operand, condition))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.read(operand, numeric)
            case ast.UnaryOp(ast.USub(), operand):
                value = self.read(operand, numeric)
                if isinstance(value.literal, int | float):
                    return literal(-value.literal)
                return applied(common_type([INTEGER, value.type]), lambda g, x: g.subtract(ZERO, x), value)
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                a = self.read(left, numeric)
                b = self.read(right, numeric)
                fractional = isinstance(operator, ast.Div | ast.Pow)
                type_ = common_type([NUMBER if fractional else INTEGER, a.type, b.type])
                return applied(type_, _ARITHMETIC[type(operator)], a, b)
            case ast.BoolOp(operator, operands):
                join = _all if isinstance(operator, ast.And) else _any
                return join([self.read(operand, condition) for operand in operands])
            case ast.Compare(left, operators, others):
                pairs = zip(operators, pairwise([left, *others]), strict=True)
                return _all([self._compare(a, operator, b) for operator, (a, b) in pairs])
            case ast.IfExp(test, body, otherwise):
                a = self.read(body)
                test_value = self.read(test, condition)
                b = self.read(otherwise)
                return applied(common_type([a.type, b.type]), Graph.branch, test_value, a, b)
            case ast.Call(ast.Name("date"), [ast.Constant(str() as text)], []):
                return date_literal(text)
            case ast.Call(ast.Name(name), arguments, []) if name in TIME_FUNCTIONS:
                now = self.read(ast.copy_location(ast.Name(NOW), tree))
                return call_with_clock(name, now, [self.read(argument) for argument in arguments])
            case ast.Call(ast.Name(name), arguments, []):
                return call(name, [self.read(argument) for argument in arguments])
        hints = {ast.BitXor: "; use ** for a power", ast.BitAnd: "; use `and`", ast.BitOr: "; use `or`"}
        hint = hints.get(type(tree.op), "") if isinstance(tree, ast.BinOp) else ""
        raise ExpressionError(f"'{ast.unparse(tree)[:60]}' is not allowed in an expression{hint}")

    def _compare(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Expression:
        if isinstance(operator, ast.Is | ast.IsNot):
            raise ExpressionError("`is` is not allowed: use == or missing(...)")
        if isinstance(operator, ast.In | ast.NotIn):
            result = self._is_in(self.read(left), right)
        elif isinstance(operator, ast.Eq | ast.NotEq):
            a = self.read(left)
            result = self.read(right, lambda b: _equal(a, b))
        else:
            a = self.read(left, lambda each: each if each.type.kind in TIMES else numeric(each))
            b = self.read(right, date_or_timestamp if a.type.kind in TIMES else numeric)
            if isinstance(operator, ast.Gt | ast.LtE):
                a, b = b, a
            tolerance = _tolerance(a, b)
            result = applied(BOOLEAN, lambda graph, x, y: graph.less(x, y, tolerance), a, b)
        negated = isinstance(operator, ast.NotIn | ast.NotEq | ast.LtE | ast.GtE)
        return applied(BOOLEAN, Graph.negate, result) if negated else result

    def _is_in(self, value: Expression, tree: ast.expr) -> Expression:
        if isinstance(tree, ast.List | ast.Tuple | ast.Set):
            return _any([self.read(item, lambda b: _equal(value, b)) for item in tree.elts])
        items = self._meaning(tree)
        if not isinstance(items, list):
            raise ExpressionError("`in` needs a list, such as [1, 2]")
        return _any([_equal(value, item) for item in items])


def _all(conditions: list[Expression]) -> Expression:
    return applied(BOOLEAN, lambda graph, *each: graph.all(each), *conditions)


def _any(conditions: list[Expression]) -> Expression:
    return applied(BOOLEAN, lambda graph, *each: graph.any(each), *conditions)


def _tolerance(a: Expression, b: Expression) -> float:
    return TOLERANCE if NUMBER in (a.type, b.type) else 0.0


def _equal(a: Expression, b: Expression) -> Expression:
    if not any({a.type.kind, b.type.kind} <= kinds for kinds in ({"category"}, NUMERIC, TIMES)):
        raise ExpressionError(f"cannot compare {a.type} with {b.type}")
    if a.type.words and b.type.words and not set(a.type.words) & set(b.type.words):
        word, other = (a, b) if a.literal is not None else (b, a)
        if not isinstance(word.literal, str):
            raise ExpressionError("the two sides of this comparison have no value in common, so they are never equal")
        # A text parameter against a word is a switch, and may well be off.
        if other.literal is None:
            known = other.type.words or ()
            raise ExpressionError(f"'{word.literal}' is not a possible value{suggest(word.literal, known)}")
    tolerance = _tolerance(a, b)
    return applied(BOOLEAN, lambda graph, x, y: graph.equal(x, y, tolerance), a, b)

"""The one compiled interpreter that runs every circuit.

Every value is a float64: NaN is *unknown*, 0 and 1 are false and true, and text is a code.
Registers hold a block of rows each, so the cost of reading an instruction is shared by the block.

Numba's cache does not notice a change in another file: after editing this one, touch `shapley.py` too.
Indices are unsigned because signed ones get a wraparound test that stops loops from vectorising.
"""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]
Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
_Function = TypeVar("_Function", bound=Callable[..., Any])

BLOCK = 256
TOLERANCE = 1e-12
MISSING_BIN = 255
_SWEEP_FROM_ROWS = 44  # measured: below this, walking is faster
_WALK_LANES = 64
_at = np.uint64
_byte = np.uint8


class Op(IntEnum):
    """Instructions. Those before `CONSTANT` read nothing but up to three operands a, b and c."""

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    WEIGH = auto()  # a * b, and 0 where a is 0: what cannot happen need not be known
    SHARE = auto()  # a / b, and 0 where b is 0
    MIN = auto()
    MAX = auto()
    LESS = auto()  # by more than the relative tolerance c
    EQUAL = auto()  # within the relative tolerance c
    AND = auto()
    OR = auto()
    IF = auto()  # b if a else c, and unknown where a is
    PICK = auto()  # b where a is true, otherwise c
    MISSING = auto()
    FLOOR = auto()
    EXP = auto()
    LOG = auto()
    NORMAL_CDF = auto()
    NORMAL_QUANTILE = auto()
    ANNUITY = auto()  # present value of 1 a period, at rate a for b periods
    YIELD = auto()  # the rate at which ANNUITY over b periods is worth a
    CONSTANT = auto()
    INPUT = auto()
    OUTPUT = auto()
    RANK = auto()  # how many of the c sorted edges at reals[b] lie below a
    LOOKUP = auto()  # entry a of the c entries at reals[b]; then come one for any other a, and one for unknown
    FOREST = auto()  # the sum of the trees at ints[b], on the registers listed at ints[a]
    EXTERNAL = auto()  # a score from outside. It never reaches the kernel, which reads it as one more input


def jit(signature: str | None = None, inline: bool = False) -> Callable[[_Function], _Function]:
    compiler = numba.njit(signature, nogil=True, cache=True, error_model="numpy", forceinline=inline)
    return cast(Callable[[_Function], _Function], compiler)


@jit()
def _finite(value: float) -> float:
    return value if abs(value) < math.inf else math.nan


@jit()
def _slack(x: float, y: float, tolerance: float) -> float:
    return tolerance * max(1.0, abs(x), abs(y))


@jit()
def _unless_unknown(x: float, y: float, value: float) -> float:
    return value if (x == x) & (y == y) else math.nan


@jit()
def _normal_cdf(x: float) -> float:
    return 0.5 * math.erfc(-x / math.sqrt(2.0))


@jit()
def _normal_quantile(p: float) -> float:
    if not 0.0 < p < 1.0:
        return math.nan
    # Newton's method on log(cdf), which is concave, so it converges from this start in the lower tail.
    log_tail = math.log(min(p, 1.0 - p))
    x = -math.sqrt(-2.0 * log_tail - math.log(4.0))
    for _ in range(20):
        cdf = _normal_cdf(x)
        move = (math.log(cdf) - log_tail) * cdf * math.sqrt(2.0 * math.pi) * math.exp(0.5 * x * x)
        x -= move
        if abs(move) < 1e-9:
            break
    return x if p < 0.5 else -x


@jit()
def _annuity(rate: float, periods: float) -> float:
    return periods if rate == 0.0 else -math.expm1(-periods * math.log1p(rate)) / rate


@jit()
def _yield(value: float, periods: float) -> float:
    if not (value > 0.0 and periods > 0.0):
        return math.nan
    # The secant method between log(1 + rate) and log(annuity), which is close to a straight line.
    last = 0.0
    last_gap = math.log(periods / value)
    growth = 2.0 * last_gap / (periods + 1.0)
    for _ in range(60):
        gap = math.log(_annuity(math.expm1(growth), periods) / value)
        if abs(gap) < 1e-15 or gap == last_gap:
            return math.expm1(growth)
        growth, last, last_gap = growth - gap * (growth - last) / (gap - last_gap), growth, gap
    return math.nan


@jit("void(int64, float64[::1], uint64, uint64, uint64, uint64, uint64)", inline=True)
def arithmetic(op: int, r: Reals, out: Any, a: Any, b: Any, c: Any, rows: Any) -> None:
    """Run one instruction from before `Op.CONSTANT`. The operands are offsets into the registers."""
    if op == Op.ADD:
        for i in range(rows):
            r[out + i] = _finite(r[a + i] + r[b + i])
    elif op == Op.SUBTRACT:
        for i in range(rows):
            r[out + i] = _finite(r[a + i] - r[b + i])
    elif op == Op.MULTIPLY:
        for i in range(rows):
            r[out + i] = _finite(r[a + i] * r[b + i])
    elif op == Op.DIVIDE:
        for i in range(rows):
            r[out + i] = _finite(r[a + i] / r[b + i])
    elif op == Op.POWER:
        for i in range(rows):
            r[out + i] = _unless_unknown(r[a + i], r[b + i], _finite(r[a + i] ** r[b + i]))
    elif op == Op.WEIGH:
        for i in range(rows):
            x, y = r[a + i], r[b + i]
            r[out + i] = 0.0 if x == 0.0 else x * y
    elif op == Op.SHARE:
        for i in range(rows):
            x, y = r[a + i], r[b + i]
            r[out + i] = 0.0 if y == 0.0 else x / y
    elif op == Op.MIN:
        for i in range(rows):
            x, y = r[a + i], r[b + i]
            r[out + i] = _unless_unknown(x, y, min(x, y))
    elif op == Op.MAX:
        for i in range(rows):
            x, y = r[a + i], r[b + i]
            r[out + i] = _unless_unknown(x, y, max(x, y))
    elif op == Op.LESS:
        for i in range(rows):
            x, y = r[a + i], r[b + i]
            r[out + i] = _unless_unknown(x, y, 1.0 if y - x > _slack(x, y, r[c + i]) else 0.0)
    elif op == Op.EQUAL:
        for i in range(rows):
            x, y = r[a + i], r[b + i]
            r[out + i] = _unless_unknown(x, y, 1.0 if abs(x - y) <= _slack(x, y, r[c + i]) else 0.0)
    elif op == Op.AND:
        for i in range(rows):
            x, y = r[a + i], r[b + i]
            r[out + i] = 0.0 if (x == 0.0) | (y == 0.0) else x * y
    elif op == Op.OR:
        for i in range(rows):
            x, y = r[a + i], r[b + i]
            r[out + i] = 1.0 if (x == 1.0) | (y == 1.0) else x + y
    elif op == Op.IF:
        for i in range(rows):
            x, y, z = r[a + i], r[b + i], r[c + i]
            r[out + i] = _unless_unknown(x, x, y if x == 1.0 else z)
    elif op == Op.PICK:
        for i in range(rows):
            x, y, z = r[a + i], r[b + i], r[c + i]
            r[out + i] = y if x == 1.0 else z
    elif op == Op.MISSING:
        for i in range(rows):
            r[out + i] = 0.0 if r[a + i] == r[a + i] else 1.0
    elif op == Op.FLOOR:
        for i in range(rows):
            r[out + i] = np.floor(r[a + i])
    elif op == Op.EXP:
        for i in range(rows):
            r[out + i] = _finite(math.exp(r[a + i]))
    elif op == Op.LOG:
        for i in range(rows):
            r[out + i] = _finite(math.log(r[a + i]))
    elif op == Op.NORMAL_CDF:
        for i in range(rows):
            r[out + i] = _normal_cdf(r[a + i])
    elif op == Op.NORMAL_QUANTILE:
        for i in range(rows):
            r[out + i] = _normal_quantile(r[a + i])
    elif op == Op.ANNUITY:
        for i in range(rows):
            r[out + i] = _finite(_annuity(r[a + i], r[b + i]))
    elif op == Op.YIELD:
        for i in range(rows):
            r[out + i] = _finite(_yield(r[a + i], r[b + i]))


@jit()
def _rank(r: Reals, out: Any, a: Any, reals: Reals, edges: Any, count: Any, rows: Any, base: Ints) -> None:
    # A binary search without branches, all rows in step, so that their loads overlap.
    for i in range(rows):
        base[i] = edges
    while count > 1:
        half = count >> _at(1)
        for i in range(rows):
            base[i] += np.int64(half) * (reals[_at(base[i]) + half - _at(1)] < r[a + i])
        count -= half
    for i in range(rows):
        x = r[a + i]
        r[out + i] = _unless_unknown(x, x, float(base[i] - np.int64(edges) + (reals[_at(base[i])] < x)))


@jit()
def _entry(index: float, count: Any) -> Any:
    return _at(index) if index < count else _at(count) + _at(index != index)


@jit()
def goes_right(node: Any, value: Any) -> Any:
    """A split's test. `forest.py` says how splits on numbers and on categories both come to this."""
    return _byte(_byte(value + _byte((node >> 16) & 1)) & _byte(node >> 8)) > _byte(node)


@jit()
def column_of(node: Any) -> Any:
    return _at((node >> 17) & 0x7FFF)


@jit()
def fill_columns(
    r: Reals, stride: int, operands: int, ints: Ints, reals: Reals, forest: int, rows: Any, width: Any
) -> Bytes:
    count = ints[forest]
    table = ints[forest + 1]
    columns = np.zeros((count + 1) * np.int64(width), np.uint8)
    for column in range(count):
        entry = table + 3 * column
        source = _at(ints[operands + ints[entry]] * stride)
        start = ints[entry + 1]
        levels = ints[entry + 2]
        target = _at(column) * width
        if levels < 0:
            for i in range(rows):
                rank = r[source + i] - start
                columns[target + i] = np.int32(min(max(rank, 0.0), 254.0) if rank == rank else MISSING_BIN)
        else:
            for i in range(rows):
                columns[target + i] = np.int32(reals[_at(start) + _entry(r[source + i], levels)])
    return columns


@jit()
def _sweep(r: Reals, out: Any, ints: Ints, reals: Reals, forest: int, columns: Bytes, rows: Any) -> None:
    """Put each split to a whole block at once. That tests every node, but 64 rows an instruction."""
    trees = ints[forest + 2]
    table = ints[forest + 3]
    to_leaf = ints[forest + 4]
    place = np.empty(BLOCK, np.uint8)
    for tree in range(trees):
        root = ints[table + 4 * tree]
        splits = ints[table + 4 * tree + 2]
        count = ints[table + 4 * tree + 3]
        for i in range(_at(BLOCK)):
            place[i] = 0
        for split in range(splits, splits + count):
            here = _byte(ints[_at(split)])
            node = ints[_at(root + here)]
            source = column_of(node) * _at(BLOCK)
            left = _byte((node >> 32) - root)
            for i in range(_at(BLOCK)):
                child = _byte(left + _byte(goes_right(node, columns[source + i])))
                now = place[i]
                place[i] = child if now == here else now
        leaves = _at(root + to_leaf)
        for i in range(rows):
            r[out + i] += reals[leaves + _at(place[i])]


@jit()
def _walk(r: Reals, out: Any, ints: Ints, reals: Reals, forest: int, columns: Bytes, rows: Any) -> None:
    """Follow each row's own path, many paths in step so that their loads overlap. Leaves lead to themselves."""
    trees = ints[forest + 2]
    table = ints[forest + 3]
    to_leaf = ints[forest + 4]
    together: Any = max(1, _WALK_LANES // np.int64(rows))
    place = np.empty(together * np.int64(rows), np.int64)
    row = np.empty_like(place)
    for lane in range(len(row)):
        row[lane] = lane % np.int64(rows) if rows > 1 else 0
    for first in range(0, trees, together):
        lanes = _at(0)
        depth = 0
        for tree in range(first, min(first + together, trees)):
            depth = max(depth, ints[_at(table + 4 * tree + 1)])
            for i in range(rows):
                place[lanes + i] = ints[_at(table + 4 * tree)]
            lanes += rows
        for _ in range(depth):
            for i in range(lanes):
                node = ints[_at(place[i])]
                place[i] = (node >> 32) + goes_right(node, columns[column_of(node) * rows + _at(row[i])])
        for i in range(lanes):
            r[out + _at(row[i])] += reals[_at(place[i] + to_leaf)]


@jit("void(int64[:, ::1], int64[::1], float64[::1], int64, float64[:, :], float64[:, :])")
def run(code: Ints, ints: Ints, reals: Reals, registers: int, inputs: Reals, outputs: Reals) -> None:
    """Run `code` on each row of `inputs`, filling the same row of `outputs`."""
    stride = min(len(inputs), BLOCK)
    r = np.empty(registers * stride)
    scratch = np.empty(stride, np.int64)
    for first in range(0, len(inputs), BLOCK):
        rows = _at(min(BLOCK, len(inputs) - first))
        for line in range(len(code)):
            op = code[line, 0]
            a = code[line, 2]
            b = code[line, 3]
            c = code[line, 4]
            out = _at(code[line, 1] * stride)
            source = _at(a * stride)
            if op < Op.CONSTANT:
                arithmetic(op, r, out, source, _at(b * stride), _at(c * stride), rows)
            elif op == Op.CONSTANT:
                for i in range(rows):
                    r[out + i] = reals[b]
            elif op == Op.INPUT:
                for i in range(rows):
                    r[out + i] = inputs[_at(first) + i, _at(b)]
            elif op == Op.OUTPUT:
                for i in range(rows):
                    outputs[_at(first) + i, _at(b)] = r[source + i]
            elif op == Op.RANK:
                _rank(r, out, source, reals, _at(b), _at(c), rows, scratch)
            elif op == Op.LOOKUP:
                for i in range(rows):
                    r[out + i] = reals[_at(b) + _entry(r[source + i], c)]
            else:
                for i in range(rows):
                    r[out + i] = 0.0
                # Both add the trees in the same order, so a row's score does not depend on the other rows of its block.
                if rows >= _SWEEP_FROM_ROWS and ints[b + 5]:
                    columns = fill_columns(r, stride, a, ints, reals, b, rows, _at(BLOCK))
                    _sweep(r, out, ints, reals, b, columns, rows)
                else:
                    columns = fill_columns(r, stride, a, ints, reals, b, rows, rows)
                    _walk(r, out, ints, reals, b, columns, rows)

"""The least and greatest value of an integer operation, from those of its operands.

An index type is taken to be unbounded, as it is assumed not to overflow.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from forgeline.arith.fold import euclidean_div
from forgeline.ir.expr import Expr, Op
from forgeline.ir.types import Type

Range = tuple[Any, Any]  # Each an int, or an infinity.
INF = math.inf
EVERYTHING: Range = (-INF, INF)


def type_range(type_: Type) -> Range:
    return EVERYTHING if type_.is_index or type_.is_float else (type_.minimum, type_.maximum)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _magnitude(a: Range) -> Any:
    return max(-a[0], a[1])


def _quotient(a: Range, b: Range) -> Range:
    if b[0] <= 0 or b[1] == INF:
        return (0, a[1]) if a[0] >= 0 and b[0] >= 0 else (-_magnitude(a), _magnitude(a))
    corners = [x if x in EVERYTHING else euclidean_div(x, y) for x in a for y in b]
    return min(corners), max(corners)


def _remainder(a: Range, b: Range) -> Range:
    high = max(_magnitude(b) - 1, 0)
    return 0, min(high, a[1]) if a[0] >= 0 else high


def _bitwise_and(a: Range, b: Range) -> Range:
    highs = [side[1] for side in (a, b) if side[0] >= 0]
    return (0, min(highs)) if highs else EVERYTHING


def _bitwise_or(a: Range, b: Range) -> Range:
    high = max(a[1], b[1])
    if min(a[0], b[0]) < 0:
        return EVERYTHING
    return 0, high if high == INF else (1 << high.bit_length()) - 1


def _inclusive_or(a: Range, b: Range) -> Range:
    low, high = _bitwise_or(a, b)
    return (max(a[0], b[0]) if low == 0 else low), high


def _absolute(a: Range) -> Range:
    return max(a[0], -a[1], 0), _magnitude(a)


def _sum(a: Range, b: Range) -> Range:
    return a[0] + b[0], a[1] + b[1]


def _difference(a: Range, b: Range) -> Range:
    return a[0] - b[1], a[1] - b[0]


def _hull(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), max(a[1], b[1])


_OPERATIONS: dict[Op | str, Callable[..., Range]] = {
    Op.ADD: _sum,
    Op.SUB: _difference,
    Op.MUL: _product,
    Op.DIV: _quotient,
    Op.MOD: _remainder,
    Op.MIN: lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    Op.MAX: lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    Op.AND: _bitwise_and,
    Op.OR: _inclusive_or,
    Op.XOR: _bitwise_or,
    Op.SELECT: lambda _, a, b: _hull(a, b),
    Op.CAST: lambda a: a,
    Op.LIKELY: lambda a: a,
    Op.BROADCAST: lambda a: a,
    Op.GPU_ID: lambda: (0, INF),
    "abs": _absolute,
    "absd": lambda a, b: _absolute(_difference(a, b)),
    "halving_add": _hull,
    "rounding_halving_add": _hull,
}
_SATURATING: dict[str, Callable[..., Range]] = {
    "saturating_add": _sum,
    "saturating_sub": _difference,
    "saturating_cast": lambda a: a,
}
_PLAIN = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.MIN, Op.MAX})  # By far the most common.
_BIT_COUNTS = ("popcount", "count_leading_zeros", "count_trailing_zeros")


def _shifted(expr: Expr, value: Range, count: Range) -> Range:
    if count[0] < 0 or count[1] >= expr.type.bits:
        return (0, value[1]) if expr.op is Op.SHR and value[0] >= 0 else EVERYTHING
    return (_product if expr.op is Op.SHL else _quotient)(value, (1 << count[0], 1 << count[1]))


def exact_range(expr: Expr, range_of: Callable[[Expr], Range]) -> Range:
    """The range that the operation would have if its type never wrapped."""
    if expr.op in _PLAIN:
        return _OPERATIONS[expr.op](range_of(expr.args[0]), range_of(expr.args[1]))
    if expr.op is Op.CONST:
        return expr.data, expr.data
    type_, name = expr.type, expr.data if expr.op is Op.INTRINSIC else expr.op
    if name in _BIT_COUNTS:
        return 0, type_.bits
    if name in _SATURATING:
        low, high = _SATURATING[name](*[range_of(arg) for arg in expr.args])
        return min(max(low, type_.minimum), type_.maximum), max(min(high, type_.maximum), type_.minimum)
    if name is Op.SHL or name is Op.SHR:
        return _shifted(expr, range_of(expr.args[0]), range_of(expr.args[1]))
    if name is Op.CAST and expr.args[0].type.is_index:
        low, high = range_of(expr.args[0])
        return max(low, expr.args[0].type.minimum), min(high, expr.args[0].type.maximum)
    operation = _OPERATIONS.get(name)
    return operation(*[range_of(arg) for arg in expr.args]) if operation else EVERYTHING


def operation_range(expr: Expr, range_of: Callable[[Expr], Range]) -> Range:
    type_ = expr.type
    if not type_.is_integer:
        return (expr.data, expr.data) if expr.op is Op.CONST and type_.is_bool else type_range(type_)
    low, high = exact_range(expr, range_of)
    cannot_wrap = type_.is_index and expr.op is not Op.CAST and expr.op is not Op.SHL
    return (low, high) if cannot_wrap or (type_.minimum <= low and high <= type_.maximum) else type_range(type_)

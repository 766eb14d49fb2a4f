"""The value of an operation whose operands are all constants."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

from forgeline.ir.expr import Expr, Op, const
from forgeline.ir.types import Number, Type


def euclidean_mod(a: int, b: int) -> int:
    return a % abs(b) if b else 0


def euclidean_div(a: int, b: int) -> int:
    return (a - a % abs(b)) // b if b else 0


_ANY_TYPE: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.MIN: lambda a, b: a if a < b else b,
    Op.MAX: lambda a, b: a if a > b else b,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.LIKELY: lambda a: a,
}
_ON_INTEGERS: dict[Op, Callable[..., Any]] = {
    **_ANY_TYPE,
    Op.DIV: euclidean_div,
    Op.MOD: euclidean_mod,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
}
_ON_FLOATS: dict[Op, Callable[..., Any]] = {**_ANY_TYPE, Op.DIV: lambda a, b: a / b if b else None}

# Only functions with one right answer: the others would differ from what the same call gives at run time.
_EXACT_INTRINSICS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "absd": lambda a, b: abs(a - b),
    "floor": lambda a: math.copysign(math.floor(a), a),
    "ceil": lambda a: math.copysign(math.ceil(a), a),
    "trunc": lambda a: math.copysign(math.trunc(a), a),
    "round": lambda a: math.copysign(round(a), a),
}
_FLOAT_LAYOUTS = {32: ("<f", "<I"), 64: ("<d", "<Q")}


def _cast(value: Number, to: Type) -> Number | None:
    if isinstance(value, float) and to.is_integer and not to.minimum - 1 < value < to.maximum + 1:
        return None
    rounds_twice = to.is_float and to.bits < 64 and isinstance(value, int) and abs(value) > 1 << 53
    return None if rounds_twice else value


def _bitcast(value: Number, source: Type, to: Type) -> Number | None:
    if source.is_integer and to.is_integer:
        return value
    if source.kind == "float" and to.is_integer and source.bits in _FLOAT_LAYOUTS and math.isfinite(value):
        as_float, as_bits = _FLOAT_LAYOUTS[source.bits]
        return int(struct.unpack(as_bits, struct.pack(as_float, value))[0])
    return None


def _value(expr: Expr, values: list[Any]) -> Any:
    op, source = expr.op, expr.args[0].type
    if op is Op.CAST:
        return _cast(values[0], expr.type)
    if op is Op.BITCAST:
        return _bitcast(values[0], source, expr.type)
    if op is Op.NOT:
        return not values[0] if source.is_bool else ~values[0]
    if op is Op.SHL or op is Op.SHR:
        return (operator.lshift if op is Op.SHL else operator.rshift)(values[0], values[1] % source.bits)
    if op is Op.INTRINSIC:
        function = _EXACT_INTRINSICS.get(expr.data) if all(map(math.isfinite, values)) else None
    else:
        function = (_ON_FLOATS if source.is_float else _ON_INTEGERS).get(op)
    return function(*values) if function else None


def fold(expr: Expr) -> Expr | None:
    """The constant that a scalar operation on constants equals, if it is known."""
    if not expr.args or expr.type.lanes > 1 or any(arg.op is not Op.CONST for arg in expr.args):
        return None
    value = _value(expr, [arg.data for arg in expr.args])
    return None if value is None else const(value, expr.type)

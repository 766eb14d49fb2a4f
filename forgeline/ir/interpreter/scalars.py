"""What each operation does to one lane. Results are exact, and the caller wraps or rounds them to their type."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from forgeline.ir.expr import Expr, Op
from forgeline.ir.types import HANDLE, Number, Type

LaneFunction = Callable[..., Any]

_SOME_ADDRESS = 1 << 32  # Of a string or a descriptor: all that matters is that it is not null.
_FLOAT_LAYOUTS = {16: "<e", 32: "<f", 64: "<d"}


def to_bits(value: Number, type_: Type) -> int:
    if type_.kind == "handle" and not hasattr(value, "__index__"):
        return _SOME_ADDRESS
    if not type_.is_float:
        return int(value) & (1 << type_.bits) - 1
    if type_.kind == "bfloat":
        return int.from_bytes(struct.pack("<f", value)[2:], "little")
    return int.from_bytes(struct.pack(_FLOAT_LAYOUTS[type_.bits], value), "little")


def from_bits(bits: int, type_: Type) -> Number:
    bits &= (1 << type_.bits) - 1
    if not type_.is_float:
        return type_.wrap(bits)
    if type_.kind == "bfloat":
        return float(struct.unpack("<f", (bits << 16).to_bytes(4, "little"))[0])
    return float(struct.unpack(_FLOAT_LAYOUTS[type_.bits], bits.to_bytes(type_.bytes, "little"))[0])


def _ieee(function: Callable[..., Any]) -> LaneFunction:
    """NumPy gives infinities and NaNs where Python raises."""

    def quietly(*args: float) -> float:
        with np.errstate(all="ignore"):
            return float(function(*map(np.float64, args)))

    return quietly


_floor, _ieee_divide, _sqrt = _ieee(np.floor), _ieee(np.divide), _ieee(np.sqrt)


def _divide(a: float, b: float) -> float:
    return a / b if b else float(_ieee_divide(a, b))


def _euclidean_remainder(a: int, b: int) -> int:
    return a % abs(b) if b else 0


def _euclidean_quotient(a: int, b: int) -> int:
    return (a - a % abs(b)) // b if b else 0


def _truncated_quotient(a: int, b: int) -> int:
    return int(Fraction(a, b)) if b else 0


def _fused(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _saturate(value: Number, to: Type) -> Number:
    if to.is_float:
        return value
    return 0 if math.isnan(value) else int(max(to.minimum, min(to.maximum, value)))


_OPERATIONS: dict[Op | str, LaneFunction] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: _euclidean_quotient,
    Op.MOD: _euclidean_remainder,
    Op.MIN: lambda a, b: a if a < b else b,
    Op.MAX: lambda a, b: a if a > b else b,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.NOT: operator.invert,
    **{name: _ieee(getattr(np, name)) for name in ("floor", "ceil", "trunc", "sqrt", "sinh", "cosh", "tanh", "tan")},
    **{fast + name: _ieee(getattr(np, name)) for name in ("exp", "log", "sin", "cos") for fast in ("", "fast_")},
    **{"a" + name: _ieee(getattr(np, "arc" + name)) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **dict.fromkeys(("pow", "fast_pow"), _ieee(np.power)),
    "round": _ieee(np.rint),
    "erf": math.erf,
    "fast_exp2": _ieee(np.exp2),
    "fast_tanh": _ieee(np.tanh),
    "fast_inverse": lambda x: _divide(1.0, x),
    "fast_inverse_sqrt": lambda x: _divide(1.0, _sqrt(x)),
    "fma": _fused,
    "is_nan": math.isnan,
    "is_inf": math.isinf,
    "is_finite": math.isfinite,
    "abs": abs,
    "absd": lambda a, b: abs(a - b),
    "halving_add": lambda a, b: (a + b) >> 1,
    "rounding_halving_add": lambda a, b: (a + b + 1) >> 1,
    "halving_sub": lambda a, b: (a - b) >> 1,
    "div_round_to_zero": _truncated_quotient,
    "mod_round_to_zero": lambda a, b: a - b * _truncated_quotient(a, b) if b else 0,
}

# These also take the type of the result.
_TYPED_OPERATIONS: dict[Op | str, LaneFunction] = {
    Op.SHL: lambda a, count, type_: a << count % type_.bits,
    Op.SHR: lambda a, count, type_: a >> count % type_.bits,
    "saturating_cast": _saturate,
    "saturating_add": lambda a, b, type_: _saturate(a + b, type_),
    "saturating_sub": lambda a, b, type_: _saturate(a - b, type_),
    "popcount": lambda a, type_: to_bits(a, type_).bit_count(),
    "count_leading_zeros": lambda a, type_: type_.bits - to_bits(a, type_).bit_length(),
    "count_trailing_zeros": lambda a, type_: (a & -a).bit_length() - 1 if a else type_.bits,
}


def _exact_function(key: Op | str, type_: Type) -> LaneFunction:
    wrap = type_.wrap
    if type_.is_float and key is Op.DIV:
        return _divide
    if type_.is_float and key is Op.MOD:
        return lambda a, b: a - wrap(b * _floor(wrap(_divide(a, b))))
    if key in _TYPED_OPERATIONS:
        return lambda *args: _TYPED_OPERATIONS[key](*args, type_)
    return _OPERATIONS[key]


def lane_function(key: Op | str, type_: Type) -> LaneFunction:
    """The operation or intrinsic on scalars, for a result of this type."""
    exact, wrap = _exact_function(key, type_.element), type_.wrap
    if type_.is_float:
        return lambda *args: wrap(exact(*args))
    # Arithmetic on bools wraps too, where a cast to bool compares with zero.
    low, mask = int(type_.minimum), (1 << type_.bits) - 1
    return lambda *args: ((exact(*args) - low) & mask) + low


def cast_function(expr: Expr) -> LaneFunction:
    if expr.args[0].type.kind == "handle":
        return lambda value: expr.type.wrap(to_bits(value, HANDLE))
    return expr.type.wrap

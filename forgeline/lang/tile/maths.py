"""Element-wise functions, with PyTorch's names."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from forgeline.ir.types import BOOL, FLOAT32, INT32
from forgeline.lang.tile import dtypes
from forgeline.lang.tile.elementwise import Operand, apply, common_type, converted, lifted, rounded
from forgeline.lang.tile.errors import TypeInferenceError
from forgeline.lang.tile.value import plain_number
from forgeline.lang.types import Type

_EXPONENT_WIDTHS = {"float16": 5, "bfloat16": 8, "float32": 8, "float64": 11}
_MOST_MULTIPLIED_POWER = 64
_EXPONENT_BITS = 7  # Any integer but -1, 0 and 1 has overflowed by the power 64.


def _unary(name: str) -> Callable[[Operand], Any]:
    return lambda input: apply(name, input)


def _binary(name: str) -> Callable[[Operand, Operand], Any]:
    return lambda input, other: apply(name, input, other)


def _rounding(name: str) -> Callable[[Operand], Any]:
    return lambda input: apply(name, input) if lifted(input).type.is_float else input


neg, abs, bitwise_not, isnan, isinf = map(_unary, ("neg", "abs", "bitwise_not", "isnan", "isinf"))
exp, log, sqrt, erf, sin, cos, tan = map(_unary, ("exp", "log", "sqrt", "erf", "sin", "cos", "tan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
asin, acos, atan = map(_unary, ("asin", "acos", "atan"))
floor, ceil, trunc, round = map(_rounding, ("floor", "ceil", "trunc", "round"))
mul, floor_divide, remainder, atan2, copysign = map(_binary, ("mul", "floor_divide", "remainder", "atan2", "copysign"))
minimum, maximum, eq, ne, lt, le = map(_binary, ("minimum", "maximum", "eq", "ne", "lt", "le"))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ("bitwise_and", "bitwise_or", "bitwise_xor"))
bitwise_left_shift, bitwise_right_shift = map(_binary, ("bitwise_left_shift", "bitwise_right_shift"))


def scaled(value: Operand, factor: Operand) -> Any:
    return value if plain_number(factor) == 1 else mul(value, factor)


def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Any:
    return apply("add", input, scaled(other, alpha))


def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Any:
    return apply("sub", input, scaled(other, alpha))


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode not in (None, "floor", "trunc"):
        raise TypeInferenceError(f"rounding_mode is None, 'floor' or 'trunc', not {rounding_mode!r}")
    if rounding_mode == "trunc":
        is_float = common_type([input, other]).is_float
        return trunc(div(input, other)) if is_float else floor_divide(sub(input, fmod(input, other)), other)
    return apply("floor_divide" if rounding_mode else "div", input, other)


def fmod(input: Operand, other: Operand) -> Any:
    size = remainder(abs(input), abs(other))
    return where(lt(input, 0), neg(size), size)


def gt(input: Operand, other: Operand) -> Any:
    return lt(other, input)


def ge(input: Operand, other: Operand) -> Any:
    return le(other, input)


def where(condition: Operand, input: Operand, other: Operand) -> Any:
    return apply("where", condition, input, other)


def masked_fill(input: Operand, mask: Operand, value: Operand) -> Any:
    return where(mask, converted(value, lifted(input).type), input)


def clamp(input: Operand, min: Operand = None, max: Operand = None) -> Any:
    raised = input if min is None else maximum(input, min)
    return raised if max is None else minimum(raised, max)


def clamp_min(input: Operand, min: Operand) -> Any:
    return maximum(input, min)


def clamp_max(input: Operand, max: Operand) -> Any:
    return minimum(input, max)


def to(input: Operand, dtype: object) -> Any:
    """Convert. This is where a 16-bit float is rounded: arithmetic on one is done in float32."""
    return rounded(input, dtypes.parsed(getattr(dtype, "dtype", dtype) if hasattr(dtype, "dims") else dtype))


def dtype(input: Operand) -> Any:
    """`input.dtype`."""
    return (input if hasattr(input, "dims") else lifted(input)).dtype


def promote_types(type1: object, type2: object) -> Any:
    return Type._of(dtypes.joined(dtypes.parsed(type1), dtypes.parsed(type2)))


class Limits(NamedTuple):
    bits: int
    min: float
    max: float
    eps: float = 1
    tiny: float = 1


def finfo(type: object) -> Limits:
    """The finite range of a type of float, the gap above 1, and the least normal number."""
    type_ = dtypes.parsed(type)
    if not type_.is_float:
        raise TypeInferenceError(f"finfo needs a type of float, not {type_}; there is iinfo")
    exponent_bits = _EXPONENT_WIDTHS[type_.name]
    eps, top = 2.0 ** (exponent_bits + 1 - type_.bits), 2 ** (exponent_bits - 1) - 1
    return Limits(type_.bits, -(2 - eps) * 2.0**top, (2 - eps) * 2.0**top, eps, 2.0 ** (1 - top))


def iinfo(type: object) -> Limits:
    type_ = dtypes.parsed(type)
    if not type_.is_integer:
        raise TypeInferenceError(f"iinfo needs a type of integer, not {type_}; there is finfo")
    return Limits(type_.bits, type_.minimum, type_.maximum)


def clone(input: Operand) -> Any:
    return lifted(input)


def logical_not(input: Operand) -> Any:
    return bitwise_not(converted(input, BOOL))


def logical_and(input: Operand, other: Operand) -> Any:
    return bitwise_and(converted(input, BOOL), converted(other, BOOL))


def logical_or(input: Operand, other: Operand) -> Any:
    return bitwise_or(converted(input, BOOL), converted(other, BOOL))


def logical_xor(input: Operand, other: Operand) -> Any:
    return bitwise_xor(converted(input, BOOL), converted(other, BOOL))


def isfinite(input: Operand) -> Any:
    return lt(abs(real(input)), math.inf)


def real(input: Operand) -> Any:
    return input if lifted(input).type.is_float else converted(input, FLOAT32)


def pow(input: Operand, exponent: Operand) -> Any:
    type_, known = common_type([input, exponent]), plain_number(exponent)
    base = converted(input, INT32 if type_.is_bool else type_)
    if known in (0.5, -0.5):
        return sqrt(base) if known == 0.5 else rsqrt(base)
    if known is not None and builtins.abs(known) <= _MOST_MULTIPLIED_POWER and known == int(known):
        result = where(True, 1, base) if known == 0 else base
        for digit in f"{builtins.abs(int(known)):b}"[1:]:
            result = mul(mul(result, result), base) if digit == "1" else mul(result, result)
        return reciprocal(result) if known < 0 else result
    if type_.is_float:
        return apply("pow", input, exponent)
    result, square = converted(1, base.type), base
    for bit in range(_EXPONENT_BITS):
        result = where(ne(bitwise_and(exponent, 1 << bit), 0), mul(result, square), result)
        square = mul(square, square)
    is_beyond = logical_or(lt(exponent, 0), ge(exponent, 1 << _EXPONENT_BITS))
    return where(logical_and(is_beyond, ne(abs(base), 1)), 0, result)


def square(input: Operand) -> Any:
    return mul(input, input)


def reciprocal(input: Operand) -> Any:
    return div(1.0, input)


def rsqrt(input: Operand) -> Any:
    return reciprocal(sqrt(input))


def exp2(input: Operand) -> Any:
    return exp(mul(real(input), math.log(2)))


def log2(input: Operand) -> Any:
    return mul(log(input), 1 / math.log(2))


def log10(input: Operand) -> Any:
    return mul(log(input), 1 / math.log(10))


def log1p(input: Operand) -> Any:
    """2 atanh(x / (2 + x)) keeps the digits of a small x."""
    return where(lt(abs(input), 0.5), mul(atanh(div(input, add(input, 2.0))), 2.0), log(add(input, 1.0)))


def expm1(input: Operand) -> Any:
    """tanh(x / 2) (exp(x) + 1) keeps the digits of a small x."""
    return mul(tanh(mul(input, 0.5)), add(exp(input), 1.0))


def sign(input: Operand) -> Any:
    return where(gt(input, 0), 1, where(lt(input, 0), -1, input))


def sigmoid(input: Operand) -> Any:
    return reciprocal(add(exp(neg(real(input))), 1.0))


def relu(input: Operand, inplace: bool = False) -> Any:
    return maximum(input, 0)


def leaky_relu(input: Operand, negative_slope: Operand = 0.01, inplace: bool = False) -> Any:
    return where(lt(input, 0), mul(input, negative_slope), input)


def silu(input: Operand, inplace: bool = False) -> Any:
    return div(input, add(exp(neg(real(input))), 1.0))


def softplus(input: Operand) -> Any:
    return add(relu(input), log1p(exp(neg(abs(real(input))))))


def logaddexp(input: Operand, other: Operand) -> Any:
    gap = where(eq(input, other), 0.0, abs(sub(input, other)))  # Two infinities of one sign have no difference.
    return add(maximum(input, other), log1p(exp(neg(gap))))


def gelu(input: Operand, approximate: str = "none") -> Any:
    if approximate not in ("none", "tanh"):
        raise TypeInferenceError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    if approximate == "tanh":
        step = tanh(mul(add(input, mul(pow(input, 3), 0.044715)), math.sqrt(2 / math.pi)))
    else:
        step = erf(mul(input, math.sqrt(0.5)))
    return mul(mul(input, 0.5), add(step, 1.0))


def lerp(input: Operand, end: Operand, weight: Operand) -> Any:
    return add(input, mul(sub(end, input), weight))


def cdiv(a: Operand, b: Operand) -> Any:
    """Division that rounds up, by a positive divisor."""
    return (a + (b - 1)) // b


def next_power_of_2(n: Operand) -> Any:
    """The least power of two that is at least `n`, and at least 1."""
    if isinstance(n, int):
        return n * 0 + (1 << builtins.max(n - 1, 0).bit_length())  # A `RunTimeInt` stays one.
    type_ = lifted(n).type
    if not type_.is_integer:
        raise TypeInferenceError(f"next_power_of_2 needs an integer, not {type_}")
    bits = sub(maximum(n, 1), 1)
    for step in range((type_.bits - 1).bit_length()):
        bits = bitwise_or(bits, bitwise_right_shift(bits, 1 << step))
    return add(bits, 1)

"""Halide's rules for mixing types, on IR nodes.

A float beats an integer; otherwise the wider type wins, and is signed if either is. A Python int beside an
expression takes that expression's type, provided that it fits.
"""

from __future__ import annotations

import math

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.types import BOOL, FLOAT32, FLOAT64, INT32, UINT8, Type, literal_type
from forgeline.lang.sites import fail, warn

_FLOAT32_DIGITS = 7


def int_literal(value: int) -> ir.Expr:
    if type_ := literal_type(value):
        return ir.const(value, type_)
    fail(f"an integer constant of {value.bit_length()} bits does not fit in any type")


def float_literal(value: float, beside: Type = FLOAT32) -> ir.Expr:
    constant = ir.const(value, FLOAT32)
    # A short decimal such as 0.1 is inexact in any width, so it deserves a warning only where float64 was meant.
    is_short = float(f"{value:.{_FLOAT32_DIGITS}g}") == value
    if math.isfinite(value) and constant.data != value and (beside is FLOAT64 or not is_short):
        warn(
            f"The floating-point value {value!r} will be interpreted as a float32 and lose precision; "
            "wrap it in f32() or f64() to say which is meant.",
            RuntimeWarning,
        )
    return constant


def coerce_int(value: int, type_: Type) -> ir.Expr:
    """A Python int as an operand beside a value of `type_`."""
    if not INT32.minimum <= value <= INT32.maximum:
        return int_literal(value)
    constant = ir.const(value & 1 if type_.is_bool else value, type_)
    if constant.data != value:
        fail(
            f"Integer constant {value} will be implicitly coerced to type {type_}, which changes its value to "
            f"{constant.data}. Cast one of the operands."
        )
    return constant


def cast(type_: Type, value: ir.Expr) -> ir.Expr:
    if value.type is type_:
        return value
    if "handle" in (type_.kind, value.type.kind):
        fail(f"Can't cast {value.type} to {type_}; use reinterpret() between a handle and a 64-bit integer.")
    if type_.is_bool and value.type.is_integer:  # Like any other narrowing, it keeps the low bits.
        return ir.const(value.data & 1, BOOL) if value.op is Op.CONST else ir.ne(value & 1, 0)
    return ir.const(value.data, type_) if value.op is Op.CONST else ir.cast(type_, value)


def lossless_cast(type_: Type, value: ir.Expr) -> ir.Expr | None:
    """`value` as `type_`, or None if that could change it."""
    while value.op is Op.CAST and not type_.holds(value.type) and value.type.holds(value.args[0].type):
        value = value.args[0]
    if type_.holds(value.type) or (value.op is Op.CONST and type_.wrap(value.data) == value.data):
        return cast(type_, value)
    return None


def common_type(a: Type, b: Type) -> Type:
    if "handle" in (a.kind, b.kind):
        fail(f"Can't do arithmetic on opaque pointer types: the operands have types {a} and {b}.")
    if a is b:
        return a
    if a.is_float and b.is_float:
        return a if a.bits > b.bits else b
    if a.is_float or b.is_float:
        return a if a.is_float else b
    return Type("uint" if a.kind == b.kind == "uint" else "int", max(a.bits, b.bits))


def match_types(a: ir.Expr, b: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    type_ = common_type(a.type, b.type)
    return cast(type_, a), cast(type_, b)


def match_bits(a: ir.Expr, b: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """Widen the narrower integer, keeping the signedness of each."""
    bits = max(a.type.bits, b.type.bits)
    return cast(a.type.with_bits(bits), a), cast(b.type.with_bits(bits), b)


def arithmetic(op: Op, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """One of ADD to LE, after promotion."""
    a, b = match_types(a, b)
    if not a.type.is_bool or op in (Op.EQ, Op.NE):
        return ir.binary(op, a, b)
    if op in (Op.MIN, Op.MAX, Op.MUL):
        return a | b if op is Op.MAX else a & b
    return cast(BOOL, ir.binary(op, cast(UINT8, a), cast(UINT8, b)))


def floor_divide(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    quotient = arithmetic(Op.DIV, a, b)
    return ir.intrinsic("floor", quotient.type, quotient) if quotient.type.is_float else quotient


def negate(value: ir.Expr) -> ir.Expr:
    if value.op is Op.CONST and value.type.is_integer:
        return ir.const(-value.data, value.type)
    return arithmetic(Op.SUB, ir.const(0, value.type), value)


def require_integer(value: ir.Expr, what: str) -> ir.Expr:
    if not (value.type.is_integer or value.type.is_bool):
        fail(f"{what} must be an integer, but has type {value.type}.")
    return value


def require_bool(value: ir.Expr, what: str) -> ir.Expr:
    if not value.type.is_bool:
        fail(f"{what} must be a boolean, but has type {value.type}. Compare it with something, as in `e != 0`.")
    return value


def bitwise(op: Op, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    what = f"bitwise {op.name.lower()}"
    require_integer(a, f"The first argument to {what}")
    require_integer(b, f"The second argument to {what}")
    if a.type.kind != b.type.kind:
        fail(f"Arguments to {what} must both be signed or both be unsigned, but have types {a.type} and {b.type}.")
    return ir.binary(op, *match_bits(a, b))


def shift(op: Op, value: ir.Expr, count: ir.Expr) -> ir.Expr:
    """SHL or SHR. A negative count shifts the other way."""
    require_integer(value, "A shifted value")
    require_integer(count, "A shift count")
    type_ = value.type.with_bits(max(value.type.bits, count.type.bits, 8))
    value = cast(type_, value)
    opposite = Op.SHR if op is Op.SHL else Op.SHL
    if count.op is Op.CONST:
        return shift_by(op, value, count.data) if count.data >= 0 else shift_by(opposite, value, -count.data)
    forward = ir.binary(op, value, cast(type_, count))
    if count.type.kind == "uint":
        return forward
    return ir.select(ir.lt(count, 0), ir.binary(opposite, value, cast(type_, negate(count))), forward)


def shift_by(op: Op, value: ir.Expr, count: int) -> ir.Expr:
    if count < value.type.bits:
        return ir.binary(op, value, count)
    if op is Op.SHR and value.type.kind == "int":
        return ir.binary(op, value, value.type.bits - 1)
    return ir.const(0, value.type)


def as_float(value: ir.Expr) -> ir.Expr:
    """The operand of a maths function: float16 and float64 stay, and all else becomes float32."""
    return value if value.type.kind == "float" else cast(FLOAT32, value)


def power(base: ir.Expr, exponent: ir.Expr, function: str = "pow") -> ir.Expr:
    if exponent.op is Op.CONST and exponent.type.kind == "int":
        return _integer_power(base, exponent.data)
    base = as_float(base)
    return ir.intrinsic(function, base.type, base, cast(base.type, exponent))


def _integer_power(base: ir.Expr, exponent: int) -> ir.Expr:
    one = ir.const(1, base.type)
    if exponent == 0:
        return one
    result = base
    for bit in f"{abs(exponent):b}"[1:]:
        result = arithmetic(Op.MUL, result, result)
        if bit == "1":
            result = arithmetic(Op.MUL, result, base)
    return result if exponent > 0 else arithmetic(Op.DIV, one, result)

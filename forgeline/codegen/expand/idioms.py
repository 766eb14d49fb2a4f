"""Recognise fixed-point arithmetic that is written with casts, shifts and clamps."""

from __future__ import annotations

from forgeline.codegen.expand.terms import apply, narrowed, narrowest
from forgeline.ir.expr import Expr, Op, const, constant_of
from forgeline.ir.types import INT16, Type


def saturated_value(expr: Expr) -> Expr | None:
    """The integer that `expr` clamps to the range of its own type, if that is what it does."""
    value = expr.args[0]
    if not (expr.type.is_integer and value.type.is_integer and value.type.bits > expr.type.bits):
        return None
    if expr.op is Op.INTRINSIC:
        return value
    bounds = {Op.MIN: expr.type.maximum, Op.MAX: expr.type.minimum}
    while value.op in bounds and constant_of(value.args[1]) == bounds[value.op]:
        del bounds[value.op]
        value = value.args[0]
    never_negative = value.type.kind == "uint" or (value.op is Op.ADD and narrowed_pair(value, expr.type) is not None)
    if expr.type.kind == "uint":
        if never_negative:
            bounds.pop(Op.MAX, None)
        elif value.op is Op.SUB and narrowed_pair(value, expr.type) is not None:
            bounds.pop(Op.MIN, None)
    return None if bounds else value


def narrowed_pair(expr: Expr, first: Type, second: Type | None = None) -> tuple[Expr, Expr] | None:
    a, b = narrowed(expr.args[0], first), narrowed(expr.args[1], second or first)
    return None if a is None or b is None else (a, b)


def _is_exact_product(expr: Expr) -> bool:
    """Whether the types that its operands were widened from keep it from wrapping."""
    if expr.op is not Op.MUL or not expr.type.is_integer:
        return False
    a, b = ((each.type.minimum, each.type.maximum) for each in map(narrowest, expr.args))
    return all(expr.type.minimum <= x * y <= expr.type.maximum for x in a for y in b)


def factors(expr: Expr, first: Type, second: Type) -> tuple[Expr, Expr] | None:
    """The operands of a product, in either order, as these narrower types."""
    if expr.op is Op.CAST and _is_exact_product(expr.args[0]) and expr.type.holds(expr.args[0].type):
        expr = expr.args[0]
    if expr.op is not Op.MUL:
        return None
    return narrowed_pair(expr, first, second) or narrowed_pair(expr.with_args(expr.args[::-1]), first, second)


def factors_or_itself(expr: Expr, first: Type, second: Type) -> tuple[Expr, Expr] | None:
    """The same, taking a widened value as its product with 1."""
    alone = narrowed(expr, first)
    one = const(1, second.with_lanes(expr.type.lanes))
    return factors(expr, first, second) or (None if alone is None else (alone, one))


def _shift_right(expr: Expr) -> tuple[Expr, int]:
    """The value and the count, which is 0 if it is no shift by a constant."""
    known = constant_of(expr.args[1]) if expr.op in (Op.SHR, Op.DIV) and expr.type.is_integer else None
    if known is None or known <= 0 or (expr.op is Op.DIV and known.bit_count() != 1):
        return expr, 0
    return expr.args[0], known % expr.type.bits if expr.op is Op.SHR else known.bit_length() - 1


def rounding_shift(expr: Expr) -> tuple[Expr, int] | None:
    """The v and n of (v >> n) + (v >> n - 1 & 1), which rounds to nearest and cannot overflow."""
    for shifted, carry in (expr.args, expr.args[::-1]) if expr.op is Op.ADD else ():
        value, count = _shift_right(shifted)
        is_low_bit = carry.op in (Op.AND, Op.MOD) and constant_of(carry.args[1]) == (1 if carry.op is Op.AND else 2)
        if (
            count
            and is_low_bit
            and (_shift_right(carry.args[0]) if count > 1 else (carry.args[0], 0)) == (value, count - 1)
        ):
            return value, count
    return None


def rounded_q15_factors(expr: Expr) -> tuple[Expr, Expr] | None:
    """The int16 a and b of a saturated a * b / 2^15, rounded to nearest."""
    value = saturated_value(expr) if expr.type.element is INT16 else None
    if value is None or value.type.kind != "int":
        return None
    total, count = _shift_right(value)
    if count == 15 and total.op is Op.ADD and constant_of(total.args[1]) == 2**14:
        return factors(total.args[0], INT16, INT16)
    product, count = rounding_shift(value) or (value, 0)
    return factors(product, INT16, INT16) if count == 15 else None


def saturating_sum(expr: Expr) -> Expr | None:
    value = saturated_value(expr)
    if value is None or not (value.op is Op.ADD or (value.op is Op.SUB and value.type.kind == "int")):
        return None
    operands = narrowed_pair(value, expr.type)
    return operands and apply("saturating_add" if value.op is Op.ADD else "saturating_sub", *operands)

"""Integer division that never traps, and that multiplies where the divisor is a constant."""

from __future__ import annotations

from forgeline.codegen.expand.terms import (
    SIGNED_QUOTIENT,
    UNSIGNED_QUOTIENT,
    Rule,
    apply,
    as_unsigned,
    exact,
    shift_right,
    widen,
    xor,
)
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op, bitcast, cast, const, constant_of, eq, lt, maximum, ne, node, select
from forgeline.ir.types import FLOAT32, FLOAT64


def _divide(expr: Expr, machine: Machine) -> Expr | None:
    if expr.type.is_float:
        return None
    a, b = expr.args
    if expr.type.is_bool:
        return a & b
    divisor = constant_of(b)
    if divisor is not None:
        return _divide_by_constant(a, divisor)
    quotient = _toward_zero(a, b, machine)
    if expr.type.kind == "uint":
        return quotient
    step = select(lt(b, 0), const(1, expr.type), const(-1, expr.type))
    is_short = lt(_remainder(a, b, quotient), 0)
    return bitcast(expr.type, as_unsigned(quotient) + as_unsigned(select(is_short, step, 0)))


def _modulo(expr: Expr, _: Machine) -> Expr:
    a, b = expr.args
    if expr.type.is_float:
        whole = apply("floor", node(Op.DIV, expr.type, (a, b), expr.data))
        return node(Op.SUB, expr.type, (a, node(Op.MUL, expr.type, (b, whole), expr.data)), expr.data)
    if expr.type.is_bool:
        return const(0, expr.type)
    divisor: int | None = constant_of(b)
    if divisor is not None and abs(divisor).bit_count() == 1:
        return a & (abs(divisor) - 1)
    return _remainder(a, b, a // b)


def _remainder(a: Expr, b: Expr, quotient: Expr) -> Expr:
    remainder = bitcast(a.type, as_unsigned(a) - as_unsigned(quotient) * as_unsigned(b))
    return remainder if constant_of(b) else select(ne(b, 0), remainder, 0)


def _negated(value: Expr) -> Expr:
    return bitcast(value.type, -as_unsigned(value))


def _divide_by_constant(a: Expr, divisor: int) -> Expr:
    if divisor == 0:
        return const(0, a.type)
    if divisor < 0:
        return _negated(_divide_by_constant(a, -divisor))
    if divisor.bit_count() == 1:
        return shift_right(a, divisor.bit_length() - 1)
    if a.type.kind == "uint":
        return apply(UNSIGNED_QUOTIENT, a, const(divisor, a.type))
    # For a negative a, floor(a / d) is ~(~a / d), and ~a is not negative.
    sign = shift_right(a, a.type.bits - 1)
    return xor(bitcast(a.type, _divide_natural(as_unsigned(xor(a, sign)), divisor)), sign)


def _divide_natural(a: Expr, divisor: int) -> Expr:
    """With the top bit of `a` clear, a multiplier of its own width is always precise enough."""
    bits = a.type.bits
    if bits == 64:
        return apply(UNSIGNED_QUOTIENT, a, const(divisor, a.type))
    shift = divisor.bit_length() - 1
    multiplier = -(-(1 << bits + shift) // divisor)
    return shift_right(cast(a.type, shift_right(widen(a) * multiplier, bits)), shift)


def _toward_zero(a: Expr, b: Expr, machine: Machine) -> Expr:
    if a.type.kind == "uint":
        return select(ne(b, 0), _safe_quotient(a, maximum(b, 1), machine), 0)
    # The lowest number divided by -1 traps, as a divisor of 0 does.
    quotient = _safe_quotient(a, select(lt(as_unsigned(b) + 1, 2), 1, b), machine)
    return select(ne(b, 0), select(eq(b, -1), _negated(a), quotient), 0)


def _safe_quotient(a: Expr, b: Expr, machine: Machine) -> Expr:
    has_float_vectors = machine.family in ("x86", "arm64", "wasm")
    if has_float_vectors and a.type.lanes >= 4 and a.type.bits <= 32 and constant_of(b) is None:
        # These have no vector integer division. A float with spare bits never rounds a quotient up to a whole number.
        real = FLOAT32 if a.type.bits <= 16 else FLOAT64
        return cast(a.type, exact(Op.DIV, cast(real, a), cast(real, b)))
    return apply(SIGNED_QUOTIENT if a.type.kind == "int" else UNSIGNED_QUOTIENT, a, b)


RULES: dict[Op | str, Rule] = {
    Op.DIV: _divide,
    Op.MOD: _modulo,
    "div_round_to_zero": lambda expr, machine: _toward_zero(expr.args[0], expr.args[1], machine),
    "mod_round_to_zero": lambda expr, _: _remainder(expr.args[0], expr.args[1], apply("div_round_to_zero", *expr.args)),
}

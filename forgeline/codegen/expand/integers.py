"""Integer intrinsics, in the forms that LLVM's back ends recognise."""

from __future__ import annotations

from forgeline.codegen.expand.terms import Rule, as_unsigned, native, shift_right, widen, xor
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import FALSE, Expr, Op, bitcast, cast, maximum, minimum
from forgeline.ir.types import Type


def _signed_or_not(name: str) -> Rule:
    return lambda expr, _: native(("s" if expr.type.kind == "int" else "u") + name, *expr.args)


def _count_zeros(name: str) -> Rule:
    return lambda expr, _: native(name, expr.args[0], FALSE)


def absolute(value: Expr) -> Expr:
    return as_unsigned(native("abs", value, FALSE)) if value.type.kind == "int" else value


def absolute_difference(a: Expr, b: Expr) -> Expr:
    return as_unsigned(maximum(a, b)) - as_unsigned(minimum(a, b))


def saturate(value: Expr, to: Type) -> Expr:
    """An integer, clamped to the range of another integer type and cast to it."""
    if value.type.minimum < to.minimum:
        value = maximum(value, to.minimum)
    if value.type.maximum > to.maximum:
        value = minimum(value, to.maximum)
    return cast(to, value)


def _halving_add(expr: Expr, _: Machine) -> Expr:
    a, b = expr.args
    return (a & b) + shift_right(xor(a, b), 1)


def _rounding_halving_add(expr: Expr, _: Machine) -> Expr:
    a, b = expr.args
    if expr.type.bits <= 16:
        return cast(expr.type, shift_right(widen(a) + widen(b) + 1, 1))
    return (a | b) - shift_right(xor(a, b), 1)


def _halving_sub(expr: Expr, _: Machine) -> Expr:
    a, b = expr.args
    return bitcast(expr.type, as_unsigned(shift_right(xor(a, b), 1)) - as_unsigned(~a & b))


def _shift(expr: Expr, _: Machine) -> Expr | None:
    return expr.args[0] if expr.type.is_bool else None


RULES: dict[Op | str, Rule] = {
    "saturating_add": _signed_or_not("add.sat"),
    "saturating_sub": _signed_or_not("sub.sat"),
    "halving_add": _halving_add,
    "rounding_halving_add": _rounding_halving_add,
    "halving_sub": _halving_sub,
    "popcount": lambda expr, _: native("ctpop", *expr.args),
    "count_leading_zeros": _count_zeros("ctlz"),
    "count_trailing_zeros": _count_zeros("cttz"),
    Op.SHL: _shift,
    Op.SHR: _shift,
}

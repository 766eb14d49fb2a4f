"""Rounding, classifying and saturating, and the intrinsics that take integers and floats alike."""

from __future__ import annotations

import math

from forgeline.codegen.expand import integers
from forgeline.codegen.expand.terms import Rule, apply, exact, native
from forgeline.codegen.llvm.syntax import suffix
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op, cast, const, eq, intrinsic, le, lt, maximum, minimum, ne, select
from forgeline.ir.types import Type

_FRACTION_BITS = {32: 23, 64: 52}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "roundeven"}


def _rounding(expr: Expr, machine: Machine) -> Expr:
    (value,) = expr.args
    if machine.can_round:
        return native(_ROUNDINGS[expr.data], value)
    # From this size up a float has no fraction, so adding it to a smaller one rounds that.
    whole = 2.0 ** _FRACTION_BITS[value.type.bits]
    size = native("fabs", value)
    nearest = select(lt(size, whole), exact(Op.SUB, exact(Op.ADD, size, whole), whole), size)
    if expr.data == "trunc":
        nearest = select(lt(size, nearest), nearest - 1, nearest)
    elif expr.data != "round":
        signed = native("copysign", nearest, value)
        is_floor = expr.data == "floor"
        overshot = lt(value, signed) if is_floor else lt(signed, value)
        nearest = select(overshot, signed + (-1 if is_floor else 1), signed)
    return native("copysign", nearest, value)


def _absolute(expr: Expr, _: Machine) -> Expr:
    (value,) = expr.args
    return native("fabs", value) if value.type.is_float else integers.absolute(value)


def _absolute_difference(expr: Expr, _: Machine) -> Expr:
    a, b = expr.args
    return native("fabs", exact(Op.SUB, a, b)) if a.type.is_float else integers.absolute_difference(a, b)


def _saturating_cast(expr: Expr, machine: Machine) -> Expr:
    (value,) = expr.args
    if expr.type.is_float:
        return cast(expr.type, value)
    if not value.type.is_float:
        return integers.saturate(value, expr.type)
    if expr.type.is_bool:
        return le(1, value)
    if machine.family == "arm64":
        conversion = "fptosi" if expr.type.kind == "int" else "fptoui"
        return intrinsic(f"llvm.{conversion}.sat.{suffix(expr.type)}.{suffix(value.type)}", expr.type, value)
    return _saturate_float(value, expr.type)


def _saturate_float(value: Expr, to: Type) -> Expr:
    raised = maximum(value, to.minimum)  # NaN becomes the minimum.
    if value.type.holds(to):
        clamped = minimum(raised, to.maximum)
        result = cast(to, clamped)
    else:
        result = select(lt(raised, to.maximum + 1), cast(to, raised), const(to.maximum, to))
    return select(eq(value, value), result, 0) if to.kind == "int" else result


def _extreme(expr: Expr, machine: Machine) -> Expr | None:
    name = "min" if expr.op is Op.MIN else "max"
    if not expr.type.is_float:
        return native(("s" if expr.type.kind == "int" else "u") + name, *expr.args)
    if machine.family in ("arm64", "riscv", "gpu") and not machine.is_strict:
        # One instruction there. It differs only for zeros of unlike sign, and for a NaN as the second operand.
        return native(f"{name}num", *expr.args)
    a, b = expr.args
    return select(lt(a, b) if expr.op is Op.MIN else lt(b, a), a, b)


RULES: dict[Op | str, Rule] = {
    **dict.fromkeys(_ROUNDINGS, _rounding),
    Op.MIN: _extreme,
    Op.MAX: _extreme,
    "abs": _absolute,
    "absd": _absolute_difference,
    "saturating_cast": _saturating_cast,
    "sqrt": lambda expr, _: native("sqrt", *expr.args),
    "fma": lambda expr, _: native("fma", *expr.args),
    "is_nan": lambda expr, _: ne(expr.args[0], expr.args[0]),
    "is_inf": lambda expr, _: eq(apply("abs", *expr.args), math.inf),
    "is_finite": lambda expr, _: lt(apply("abs", *expr.args), math.inf),
}

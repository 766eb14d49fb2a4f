"""RISC-V vectors. QEMU 7.2, which many test with, stops at their truncating conversions, so those are avoided."""

from __future__ import annotations

from forgeline.codegen.expand.terms import Rule, apply, as_unsigned, exact
from forgeline.codegen.llvm.syntax import suffix
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op, cast, const, intrinsic, le, select
from forgeline.ir.types import INT32, INT64, UINT64, Type


def _rounded(value: Expr, to: Type) -> Expr:
    to = to.with_lanes(value.type.lanes)
    return intrinsic(f"llvm.lrint.{suffix(to)}.{suffix(value.type)}", to, value)


def _float_to_integer(expr: Expr, _: Machine) -> Expr | None:
    (value,) = expr.args
    if not (value.type.is_float and expr.type.is_integer and expr.type.lanes > 1):
        return None
    whole = apply("trunc", value)
    if expr.type.element is not UINT64:
        return cast(expr.type, _rounded(whole, INT32 if INT32.holds(expr.type) else INT64))
    is_high = le(2**63, whole)
    low_bits = _rounded(select(is_high, exact(Op.SUB, whole, 2**63), whole), INT64)
    return as_unsigned(low_bits) | select(is_high, const(2**63, expr.type), 0)


RULES: dict[Op | str, Rule] = {Op.CAST: _float_to_integer}

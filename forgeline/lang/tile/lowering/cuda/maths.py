"""Use the GPU's own approximations in float32, where they are within a few units in the last place."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from forgeline.contract.target import Target
from forgeline.ir.expr import STRICT, Expr, Op, binary, constant_of, intrinsic, lt, select
from forgeline.ir.types import BOOL, FLOAT32
from forgeline.ir.visit import rewrite
from forgeline.lang.tile import program as p

_LN2 = FLOAT32.wrap(math.log(2))


def with_quick_maths(loop: p.Loop, target: Target) -> p.Loop:
    return loop if target.has("strict_float") else _Quickener(target).operation(loop)


def _is_call(expr: Expr, name: str) -> bool:
    return expr.op is Op.INTRINSIC and expr.data == name


def _call(name: str, *args: Expr) -> Expr:
    return intrinsic(name, FLOAT32, *args)


def _is_logistic(divisor: Expr) -> bool:
    terms = divisor.args if divisor.op is Op.ADD else ()
    return any(constant_of(term) == 1 for term in terms) and any(_is_call(term, "fast_exp2") for term in terms)


class _Quickener:
    def __init__(self, target: Target) -> None:
        self._has_estimates = not target.has("cuda_emulated")  # A CPU's have half the bits.

    def operation(self, op: Any) -> Any:
        if isinstance(op, p.Map):
            return dataclasses.replace(op, expr=rewrite(rewrite(op.expr, self._quick), self._root))
        return dataclasses.replace(op, **{name: tuple(map(self.operation, getattr(op, name))) for name in op.BODIES})

    def _quick(self, expr: Expr) -> Expr:
        if expr.type is not FLOAT32:
            return expr
        if _is_call(expr, "exp"):
            (power,) = expr.args
            is_binary = power.op is Op.MUL and constant_of(power.args[1]) == _LN2
            return _call("fast_exp2", power.args[0] if is_binary else power * math.log2(math.e))
        if _is_call(expr, "tanh"):
            return _call("fast_tanh", *expr.args)
        return self._quotient(*expr.args) if expr.op is Op.DIV and expr.data != STRICT else expr

    def _quotient(self, dividend: Expr, divisor: Expr) -> Expr:
        """A row's elements share the inverse. A step of correction makes 6 / 3 and x / x exact, without a branch."""
        inverse = self._inverse(divisor)
        if _is_call(divisor, "sqrt") or _is_logistic(divisor):
            return inverse if constant_of(dividend) == 1 else dividend * inverse
        rough = inverse if constant_of(dividend) == 1 else dividend * inverse
        corrected = _call("fma", _call("fma", -divisor, rough, dividend), inverse, rough)
        return select(intrinsic("is_finite", BOOL, corrected), corrected, rough)

    def _root(self, expr: Expr) -> Expr:
        """In the same way, for the square roots that no quotient has taken."""
        if expr.type is not FLOAT32 or not _is_call(expr, "sqrt") or not self._has_estimates:
            return expr
        (square,) = expr.args
        inverse = self._inverse(expr)
        rough = square * inverse
        corrected = _call("fma", _call("fma", -rough, rough, square), inverse * 0.5, rough)
        return select(intrinsic("is_finite", BOOL, corrected), corrected, select(lt(square, 0), math.nan, square))

    def _inverse(self, divisor: Expr) -> Expr:
        if not self._has_estimates or divisor.op is Op.CONST:
            return binary(Op.DIV, 1, divisor)
        return (
            _call("fast_inverse_sqrt", *divisor.args) if _is_call(divisor, "sqrt") else _call("fast_inverse", divisor)
        )

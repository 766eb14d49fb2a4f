"""Use the GPU's own approximations in float32, where they are within a few units in the last place."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from forgeline.contract.target import Target
from forgeline.ir.expr import STRICT, Expr, Op, binary, constant_of, intrinsic
from forgeline.ir.types import FLOAT32
from forgeline.ir.visit import postorder, rewrite
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit

_LN2 = FLOAT32.wrap(math.log(2))
_ROUNDINGS = ("floor", "ceil", "trunc", "round")


def with_quick_maths(loop: p.Loop, target: Target) -> p.Loop:
    return loop if target.has("strict_float") else _Quickener(loop, target).operation(loop)  # type: ignore[no-any-return]


def _is_call(expr: Expr, *names: str) -> bool:
    return expr.op is Op.INTRINSIC and expr.data in names


def _rounds(expr: Expr) -> bool:
    return _is_call(expr, *_ROUNDINGS) or (expr.op is Op.CAST and expr.type.is_integer and expr.args[0].type.is_float)


class _Quickener:
    def __init__(self, loop: p.Loop, target: Target) -> None:
        self._values = visit.values(loop.body)
        maps = [each for each in visit.walk(loop.body) if isinstance(each, p.Map)]
        self._definitions = {each.result.element: each.expr for each in maps}
        self._axes = {axis.name for value in self._values.values() for axis in value.shape}
        # Where a quotient is rounded, 6 / 3 must not come out as 1.9999999.
        self._divides_exactly = any(map(_rounds, postorder(self._definitions.values())))
        self._has_estimates = not target.has("cuda_emulated")  # A CPU's have half the bits.

    def operation(self, op: Any) -> Any:
        if isinstance(op, p.Map):
            return dataclasses.replace(op, expr=rewrite(op.expr, self._quick))
        return dataclasses.replace(op, **{name: tuple(map(self.operation, getattr(op, name))) for name in op.BODIES})

    def _varies_along(self, expr: Expr) -> set[str]:
        shapes = [self._values[name].shape for name in expr.free if name in self._values]
        return {axis.name for shape in shapes for axis in shape} | (expr.free & self._axes)

    def _defined(self, expr: Expr) -> Expr:
        while expr in self._definitions:
            expr = self._definitions[expr]
        return expr

    def _is_logistic(self, divisor: Expr) -> bool:
        """1 + exp(x) is never so small that its estimated inverse overflows."""
        total = self._defined(divisor)
        terms = [self._defined(term) for term in total.args] if total.op is Op.ADD else []
        return any(constant_of(term) == 1 for term in terms) and any(
            _is_call(term, "exp", "fast_exp2") for term in terms
        )

    def _quick(self, expr: Expr) -> Expr:
        if expr.type is not FLOAT32:
            return expr
        if _is_call(expr, "exp"):
            (power,) = expr.args
            is_binary = power.op is Op.MUL and constant_of(power.args[1]) == _LN2
            return intrinsic("fast_exp2", FLOAT32, power.args[0] if is_binary else power * math.log2(math.e))
        if expr.op is not Op.DIV or expr.data == STRICT or self._divides_exactly:
            return expr
        dividend, divisor = expr.args
        if self._has_estimates and self._is_logistic(divisor):
            return dividend * intrinsic("fast_inverse", FLOAT32, divisor)
        is_shared = self._varies_along(divisor) < self._varies_along(expr)
        return dividend * binary(Op.DIV, 1, divisor) if is_shared else expr

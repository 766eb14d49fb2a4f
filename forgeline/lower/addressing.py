"""Write index arithmetic the way that makes the cheapest code.

    f[x + 1 + y * stride]      ->      f[(y * stride + x) + 1]

Terms that change least often come first, so that their sum leaves the inner loops, and the constant last, so that
it becomes a displacement. Division of what cannot be negative becomes unsigned.
"""

from __future__ import annotations

import dataclasses

from forgeline.arith.affine import affine_of, atom_order, sum_in_order
from forgeline.arith.prover import is_at_most_zero
from forgeline.ir.expr import ACCESSES, Expr, Op, binary, cast, constant_of
from forgeline.ir.stmt import Atomic, Block, For, Let, Prefetch, Stmt, Store
from forgeline.ir.types import INT32
from forgeline.lower.scoped import ScopedRewriter

_SUMS = (Op.ADD, Op.SUB)


def order_arithmetic(block: Block) -> Block:
    return _Orderer().block(block)


class _Orderer(ScopedRewriter):
    def __init__(self) -> None:
        super().__init__()
        self._depths: dict[str, int] = {}  # The innermost loop that each variable changes with.
        self._depth = 1  # 0 is the host's, and 1 a GPU thread's.
        self._memo: dict[Expr, Expr] = {}

    def block(self, block: Block) -> Block:
        outer, self._memo = self._memo, {}
        result = super().block(block)
        self._memo = outer
        return result

    def statement(self, stmt: Stmt) -> Block:
        outer = self._depth
        if isinstance(stmt, For):
            self._depths[stmt.name] = self._depth = outer + 1
        elif isinstance(stmt, Let):
            self._depths[stmt.name] = self._depth_of(stmt.value)
        changed = self.descend(stmt)
        self._depth = outer
        if isinstance(stmt, Store | Atomic | Prefetch) and isinstance(changed, Store | Atomic | Prefetch):
            changed = dataclasses.replace(changed, indices=(self._offset(stmt.indices[0]),))
        return (changed,)

    def _depth_of(self, expr: Expr) -> int:
        return (
            self._depth + 1
            if expr.reads
            else max([self._depths.get(name, 0) for name in expr.free], default=int(expr.op is Op.GPU_ID))
        )

    def expression(self, expr: Expr) -> Expr:
        if not expr.args:
            return expr
        result = self._memo.get(expr)
        if result is None:
            if expr.op in ACCESSES:
                result = expr.with_args([*map(self.expression, expr.args[:-1]), self._offset(expr.args[-1])])
            elif expr.op in _SUMS and expr.type is INT32 and not expr.reads:
                result = self._offset(expr)
            else:
                result = expr.with_args([self.expression(arg) for arg in expr.args])
                if expr.op in (Op.DIV, Op.MOD) and expr.type.kind == "int" and self._needs_no_sign(*expr.args):
                    a, b = (cast(expr.type.with_kind("uint"), arg) for arg in result.args)
                    result = cast(expr.type, binary(expr.op, a, b))
            self._memo[expr] = result
        return result

    def _offset(self, offset: Expr) -> Expr:
        if offset.op is Op.RAMP:
            return offset.with_args([self._offset(offset.args[0]), self.expression(offset.args[1])])
        if offset.type is not INT32:
            return self.expression(offset)
        form = affine_of(offset)
        terms = sorted(form.terms.items(), key=lambda t: (self._depth_of(t[0]), t[1] < 0, atom_order(t[0])))
        return sum_in_order([(self.expression(atom), k) for atom, k in terms], form.constant, INT32)

    def _needs_no_sign(self, numerator: Expr, divisor: Expr) -> bool:
        known = constant_of(divisor)
        if (known is not None and known & (known - 1) == 0) or self.facts.range_of(divisor)[0] < 0:
            return False  # A power of two is a shift or a mask whatever the sign.
        if numerator.type is INT32:
            return is_at_most_zero(affine_of(numerator).times(-1), self.facts)
        return bool(self.facts.range_of(numerator)[0] >= 0)

"""Reductions across the lanes of a vector, and across the threads of a warp."""

from __future__ import annotations

from forgeline.codegen.expand.terms import Rule, xor
from forgeline.codegen.llvm.syntax import suffix
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op, binary, intrinsic, node, shuffle
from forgeline.ir.gpus import warp_shuffle
from forgeline.ir.types import INT32

LANE_ID = ".lane_id"  # An intrinsic without operands: the thread's place in its warp.


def _reduce(expr: Expr, _: Machine) -> Expr:
    (vector,) = expr.args
    op, lanes = Op(expr.data), expr.type.lanes
    group = vector.type.lanes // lanes
    if group == 1:
        return vector
    if lanes == 1 and not vector.type.is_float:
        sign = ("s" if vector.type.kind == "int" else "u") if op in (Op.MIN, Op.MAX) else ""
        return intrinsic(f"llvm.vector.reduce.{sign}{op.name.lower()}.{suffix(vector.type)}", expr.type, vector)
    # The order is fixed, so that floats round alike on every machine.
    if lanes == 1 and group % 2 == 0:
        parts = [shuffle((vector,), range(start, start + group // 2)) for start in (0, group // 2)]
    else:
        step = 2 if group % 2 == 0 else group
        parts = [shuffle((vector,), range(start, vector.type.lanes, step)) for start in range(step)]
    total = parts[0]
    for part in parts[1:]:
        total = binary(op, total, part)
    return node(Op.REDUCE, expr.type, (total,), expr.data)


def _reduce_warp(expr: Expr, _: Machine) -> Expr:
    (total,) = expr.args
    for distance in (16, 8, 4, 2, 1):
        partner = xor(intrinsic(LANE_ID, INT32), distance)
        total = binary(Op(expr.data), total, warp_shuffle(total, partner))
    return total


RULES: dict[Op | str, Rule] = {Op.REDUCE: _reduce, Op.WARP_REDUCE: _reduce_warp}

"""Calls of routines on vectors, as loops over their lanes, which the passes inline and vectorise again.

out[r] = steps(in[r])      ->      a[0:8] = in[r]
                                   for lane in vectorized(0, 8): b[lane] = steps(a[lane])
                                   out[r] = b[0:8]
"""

from __future__ import annotations

import itertools

from forgeline.ir.expr import ZERO, Expr, Op, const, load, node, ramp, var
from forgeline.ir.stmt import Allocate, Block, For, LoopKind, Memory, Stmt, Store
from forgeline.ir.types import INT64
from forgeline.ir.visit import map_stmt, map_stmts, rewrite


def with_scalar_calls(body: Block) -> Block:
    numbers = itertools.count()

    def statement(stmt: Stmt) -> Block:
        before: list[Stmt] = []

        def by_lanes(call: Expr) -> Expr:
            lanes = call.type.lanes
            if call.op is not Op.CALL or lanes == 1:
                return call
            prefix = f".call.{next(numbers)}"
            lane, whole = var(f"{prefix}.lane"), ramp(ZERO, 1, lanes)
            result, *args = (
                load(f"{prefix}.{n}", each.type.element, lane) for n, each in enumerate((call, *call.args))
            )
            before.extend(
                Allocate(each.data, each.type, const(lanes, INT64), (), Memory.STACK) for each in (result, *args)
            )
            before.extend(Store(each.data, (whole,), arg) for each, arg in zip(args, call.args, strict=True))
            work = Store(result.data, (lane,), node(Op.CALL, result.type, tuple(args), call.data))
            before.append(For(lane.data, ZERO, const(lanes), (work,), LoopKind.VECTORIZED))
            return load(result.data, call.type, whole)

        memo: dict[Expr, Expr] = {}
        changed = map_stmt(stmt, lambda expr: rewrite(expr, by_lanes, lambda part: part.has(Op.CALL), memo))
        return (*before, changed)

    return map_stmts(body, statement)

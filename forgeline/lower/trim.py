"""Shorten a loop whose whole body is guarded by a bound on its variable.

for x in 0..8:                      for x in 0..min(8, w - 8 * xo):
    if 8 * xo + x < w: body             body
"""

from __future__ import annotations

import dataclasses
import functools

from forgeline.arith.affine import excess, operands
from forgeline.arith.intervals import without_hints
from forgeline.arith.monotonic import solve
from forgeline.ir.expr import TRUE, Expr, Op, all_of, maximum, minimum
from forgeline.ir.stmt import Block, For, If, Let, LoopKind, Stmt
from forgeline.ir.types import INT32
from forgeline.ir.visit import map_stmt, substitute
from forgeline.lower.hints import Position


def trim_loops(block: Block, position: Position | None = None) -> Block:
    position = position or Position((), {})
    result = []
    for stmt in block:
        changed = map_stmt(stmt, None, functools.partial(trim_loops, position=position.note(stmt)))
        result.append(trimmed(changed, position) if isinstance(changed, For) else changed)
    return tuple(result)


def trimmed(loop: For, position: Position | None = None) -> Stmt:
    if loop.kind not in (LoopKind.SERIAL, LoopKind.PARALLEL) or not loop.body:
        return loop
    *lets, guard = loop.body
    values: dict[str, Expr] = {}
    for let in lets:
        if not isinstance(let, Let) or let.value.reads:
            return loop
        values[let.name] = substitute(let.value, values)
    if not isinstance(guard, If) or guard.otherwise:
        return loop
    begins, ends, left = [loop.begin], [loop.end], []
    for condition in operands(without_hints(guard.condition, Op.LIKELY), Op.AND):
        is_usable = not condition.reads and (not position or position.is_uniform_at(loop, position.moving(condition)))
        form = None if not is_usable else excess(substitute(condition, values))
        solution = solve(form, loop.name) if form and condition.args[0].type is INT32 else None
        if solution is None or not solution.is_exact or solution.conditions:
            left.append(condition)
        else:
            begins += solution.lows
            ends += [high + 1 for high in solution.highs]
    if len(begins) + len(ends) == 2:
        return loop
    body = (*lets, *(guard.then if (rest := all_of(left)) is TRUE else (If(rest, guard.then),)))
    begin, end = (without_hints(functools.reduce(*each), Op.LIKELY) for each in ((maximum, begins), (minimum, ends)))
    return trimmed(dataclasses.replace(loop, begin=begin, end=end, body=body), position)

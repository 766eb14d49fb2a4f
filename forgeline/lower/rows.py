"""Partition a row of vectors at single elements, so that only the true edge leaves the fast code.

    for xo in 0..(w + 7) // 8:                      for x in 0..1, then w - 1..w:
        vectorized xi in 0..8:                          out[x] = inp[clamp(x - 1)] + inp[clamp(x + 1)]
            x = min(8 * xo, w - 8) + xi             for x in 1, then 8, 16, ..., then w - 9:
            out[x] = inp[clamp(x - 1)] + ...            out[x : x + 8] = inp[x - 1 : x + 7] + inp[x + 1 : x + 9]

The first and last vectors overlap their neighbours, which is harmless as the row does not read what it writes.
There is one copy of the vector code, no gather, and the vectors in between keep their alignment.
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

from forgeline.arith.affine import affine_of, constant_difference
from forgeline.arith.intervals import without_hints
from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import FALSE, IMPURE, ONE, ZERO, Expr, Op, all_of, const, eq, le, likely, lt, select, var
from forgeline.ir.stmt import Allocate, Block, For, Free, If, Let, LoopKind, Stage, Stmt, Store
from forgeline.ir.visit import (
    all_exprs,
    find,
    free_names,
    map_exprs,
    map_stmts,
    own_blocks,
    postorder,
    rewrite,
    substitute,
    substitute_block,
    walk,
)
from forgeline.lower.hints import Hint, Position
from forgeline.lower.reindex import buffers_read, buffers_written
from forgeline.lower.simplify import without_dead_lets
from forgeline.lower.steady import SteadyState, around
from forgeline.lower.widen import slope

_REPEATABLE = (Let, Store, For, If, Stage, Allocate, Free)
_SCALAR_WORK_PER_GATHER = 16  # With more arithmetic than this for each clamped load, the edge is better in vectors.
_MATHS_WORK = 12
_FEWEST_REALIGNED_VECTORS = 16  # Getting back into alignment costs one more.


class Row(NamedTuple):
    elements: For  # The same work as a serial loop over single elements.
    lanes: For
    has_work: Expr


def mark_clamps(block: Block) -> Block:
    """Treat a clamp on the lanes of a load as a boundary condition, whether or not it says `likely`."""

    def marked(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, For) or stmt.kind is not LoopKind.VECTORIZED:
            return stmt
        memo: dict[Expr, Expr] = {}

        def clamp(expr: Expr) -> Expr:
            moving = [arg for arg in expr.args if stmt.name in arg.free]
            if expr.op not in (Op.MIN, Op.MAX) or len(moving) != 1 or expr.has(Op.LIKELY) or expr.reads:
                return expr
            is_line = expr.type.is_index and slope(moving[0], stmt.name) is not None
            return expr.with_args([likely(arg) if arg is moving[0] else arg for arg in expr.args]) if is_line else expr

        def access(expr: Expr) -> Expr:
            if expr.op is not Op.LOAD:
                return expr
            return expr.with_args(
                [rewrite(arg, clamp, lambda e: stmt.name in e.free and not e.reads) for arg in expr.args]
            )

        return dataclasses.replace(
            stmt, body=map_exprs(stmt.body, lambda e: rewrite(e, access, lambda part: part.reads, memo))
        )

    return map_stmts(block, marked)


def as_row(loop: For, simplify: Simplifier) -> Row | None:
    """The loop as a row, if all it does is move one vectorized loop along."""
    lanes = _only_vector_loop(loop.body) if loop.kind is LoopKind.SERIAL else None
    if lanes is None or not _can_repeat(loop.body):
        return None
    name, start = f"{loop.name}.element", var(loop.name) * lanes.end
    base = shifted = start
    for let in loop.body:
        if isinstance(let, Let) and let.value.op is Op.MIN and loop.name in let.value.free:
            moving = [without_hints(arg, Op.LIKELY) for arg in let.value.args if loop.name in arg.free]
            if len(moving) == 1 and constant_difference(moving[0], start) == 0:
                base, shifted = var(let.name), without_hints(let.value, Op.LIKELY)
    body = map_stmts(loop.body, lambda s: s.body if isinstance(s, For) and s.name == lanes.name else s)
    with simplify.scope():
        body = without_dead_lets(map_exprs(substitute_block(body, {lanes.name: var(name) - base}), simplify))
    inner_names = {stmt.name for stmt in walk(loop.body) if isinstance(stmt, Let)}
    if loop.name in free_names(body) or not inner_names.isdisjoint(shifted.free) or _is_heavy(body, name):
        return None
    begin, last = (substitute(shifted, {loop.name: turn}) for turn in (loop.begin, loop.end - 1))
    return Row(For(name, begin, last + lanes.end, body), lanes, lt(loop.begin, loop.end))


def _only_vector_loop(block: Block) -> For | None:
    work = [stmt for stmt in block if not isinstance(stmt, Let)]
    if len(work) != 1:
        return None
    if isinstance(work[0], For) and work[0].kind is LoopKind.VECTORIZED:
        return work[0]
    inner = [each for each in own_blocks(work[0]) if each]
    return _only_vector_loop(inner[0]) if len(inner) == 1 else None


def _can_repeat(body: Block) -> bool:
    own = {stmt.name for stmt in walk(body) if isinstance(stmt, Allocate)}
    is_parallel = any(isinstance(stmt, For) and stmt.kind is LoopKind.PARALLEL for stmt in walk(body))
    is_plain = all(isinstance(stmt, _REPEATABLE) for stmt in walk(body)) and not is_parallel
    return is_plain and buffers_read(body).isdisjoint((buffers_written(body) - own) | {IMPURE})


def _is_heavy(body: Block, name: str) -> bool:
    data = postorder(all_exprs(body), lambda expr: expr.reads)
    gathers = sum(
        expr.op is Op.LOAD and any(name in at.free and at.has(Op.LIKELY) for at in expr.args) for expr in data
    )
    work = sum(_MATHS_WORK if expr.op is Op.INTRINSIC else 1 for expr in data)
    return gathers > 0 and work > (gathers + 2) * _SCALAR_WORK_PER_GATHER


def _period(row: Row, simplify: Simplifier) -> int:
    """Vectors must start at a multiple of this for the row's divisions to split evenly over their lanes."""
    period, element = 1, var(row.elements.name)
    for division in find(all_exprs(row.elements.body), Op.DIV, Op.MOD):
        value, divisor = division.args
        if divisor.op is Op.CONST and divisor.type.is_index and element in affine_of(value).terms and divisor.data > 0:
            modulus, _ = simplify.facts.alignment_of(substitute(value, {element.data: ZERO}))
            period = math.lcm(period, math.gcd(modulus, divisor.data))
    return math.gcd(period, row.lanes.end.data)


def row_loops(row: Row, outside: Position, simplify: Simplifier) -> Block:
    elements, width, period = row.elements, row.lanes.end, _period(row, simplify)

    def wanted(hint: Hint, at: Position) -> bool:
        return elements.name in at.moving(hint.condition) or at.belongs_to(elements, hint)

    state = SteadyState(simplify, elements, outside.note(elements), wanted)
    limits, (first, last) = state.limits, state.span()
    start, stop = var(f"{elements.name}.start"), var(f"{elements.name}.stop")
    is_realigned = bool(limits.lows) and period < width.data
    vectors = _vectors(row, state.body, start, stop, period, is_realigned=is_realigned)
    if period == 1 and not (limits.lows or limits.highs or limits.conditions):
        return (If(row.has_work, (Let(start.data, first), Let(stop.data, last), *vectors)),)
    low, high = (first + period - 1) // period * period, last // period * period
    is_wide = all_of([*limits.conditions, le(low + width, high)])
    lets = [Let(name.data, select(is_wide, end, elements.begin)) for name, end in ((start, low), (stop, high))]
    return (
        If(row.has_work, (*lets, *around(elements, vectors, start, stop, has_head=bool(limits.lows) or period > 1))),
    )


def _vectors(row: Row, body: Block, start: Expr, stop: Expr, period: int, *, is_realigned: bool) -> Block:
    """Cover a span in up to three pieces: a vector at its start, those that follow each other, and one at its stop."""
    name, width = row.elements.name, row.lanes.end
    piece, origin, step, lane = (var(f"{name}.{part}") for part in ("piece", "origin", "step", "lane"))
    is_long = le(start + width * _FEWEST_REALIGNED_VECTORS, stop) if is_realigned else FALSE
    first = select(is_long, (start + width - 1) // width * width, start)
    whole = (stop - first) // width
    is_needed = select(eq(piece, 0), lt(start, first), lt(first + whole * width, stop))
    count = select(eq(piece, 1), whole, select(is_needed, ONE, ZERO))
    position = Let(name, origin * period + step * width + lane)
    run = (
        Let(origin.data, select(eq(piece, 1), first, select(eq(piece, 0), start, stop - width)) // period),
        For(step.data, ZERO, count, (dataclasses.replace(row.lanes, name=lane.data, body=(position, *body)),)),
    )
    return (For(piece.data, const(0 if is_realigned else 1), const(2 if period == width.data else 3), run),)

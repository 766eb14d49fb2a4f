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
from forgeline.ir.expr import (
    FALSE,
    IMPURE,
    ONE,
    ZERO,
    Expr,
    Op,
    all_of,
    const,
    eq,
    le,
    likely,
    lt,
    maximum,
    minimum,
    select,
    var,
)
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
_LIGHT_WORK = 48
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


def _work(body: Block) -> int:
    """Roughly how many operations on data there are."""
    return sum(_MATHS_WORK if expr.op is Op.INTRINSIC else 1 for expr in postorder(all_exprs(body), lambda e: e.reads))


def _is_heavy(body: Block, name: str) -> bool:
    loads = find(all_exprs(body), Op.LOAD)
    gathers = sum(any(name in index.free and index.has(Op.LIKELY) for index in load.args) for load in loads)
    return gathers > 0 and _work(body) > (gathers + 2) * _SCALAR_WORK_PER_GATHER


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
    is_long = le(start + width * _FEWEST_REALIGNED_VECTORS, stop) if limits.lows and period < width.data else FALSE
    is_light = _work(state.body) <= _LIGHT_WORK and not any(_is_serial(stmt) for stmt in walk(state.body))
    vectors = (_in_pieces if is_light else _in_one_loop)(_Span(row, state.body, start, stop, period, is_long))
    if period == 1 and not (limits.lows or limits.highs or limits.conditions):
        return (If(row.has_work, (Let(start.data, first), Let(stop.data, last), *vectors)),)
    low, high = (first + period - 1) // period * period, last // period * period
    is_wide = all_of([*limits.conditions, le(low + width, high)])
    lets = [Let(name.data, select(is_wide, end, elements.begin)) for name, end in ((start, low), (stop, high))]
    edges = around(elements, (), start, stop, has_head=bool(limits.lows) or period > 1)
    return (If(row.has_work, (*lets, *vectors, If(lt(stop - start, elements.end - elements.begin), edges))),)


def _is_serial(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind is LoopKind.SERIAL


class _Span(NamedTuple):
    """Elements to cover with vectors: none, or at least one vector's worth. Both ends are multiples of `period`."""

    row: Row
    body: Block
    start: Expr
    stop: Expr
    period: int
    is_realigned: Expr

    def variable(self, name: str) -> Expr:
        return var(f"{self.row.elements.name}.{name}")

    def vector_at(self, position: Expr) -> For:
        lane = self.variable("lane")
        body = (Let(self.row.elements.name, position + lane), *self.body)
        return dataclasses.replace(self.row.lanes, name=lane.data, body=body)


def _in_one_loop(span: _Span) -> Block:
    """Each vector is clamped into the span, which costs little for each row and something for each vector."""
    width, step, origin = span.row.lanes.end, span.variable("step"), span.variable("origin")
    first = select(span.is_realigned, span.start // width * width, span.start)
    position = minimum(first + step * width, span.stop - width)
    position = position if span.is_realigned is FALSE else maximum(position, span.start)
    body = (Let(origin.data, position // span.period), span.vector_at(origin * span.period))
    return (For(step.data, ZERO, (span.stop - first + width - 1) // width, body),)


def _in_pieces(span: _Span) -> Block:
    """A vector at the start, those that follow each other, and one at the stop: the tightest inner loop."""
    width, start, stop = span.row.lanes.end, span.start, span.stop
    piece, origin, step = map(span.variable, ("piece", "origin", "step"))
    first = select(span.is_realigned, (start + width - 1) // width * width, start)
    whole = (stop - first) // width
    is_needed = select(eq(piece, 0), lt(start, first), lt(first + whole * width, stop))
    count = select(eq(piece, 1), whole, select(is_needed, ONE, ZERO))
    run = (
        Let(origin.data, select(eq(piece, 1), first, select(eq(piece, 0), start, stop - width)) // span.period),
        For(step.data, ZERO, count, (span.vector_at(origin * span.period + step * width),)),
    )
    return (For(piece.data, const(int(span.is_realigned is FALSE)), const(2 if span.period == width.data else 3), run),)

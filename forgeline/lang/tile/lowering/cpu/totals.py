"""Reduce each tile as it comes, where a wide accumulator is only ever reduced. It then lives in registers.

for i in serial(0, n, 4096) carrying lanes[r, i] = 0:       for i in serial(0, n, 4096) carrying s[r] = 0:
    next lanes = lanes + x[r, i]                        ->      next s = s + reduce add(x over i)
s[r] = reduce add(lanes over i)
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from forgeline.ir.expr import Expr, Op, binary, constant_of
from forgeline.lang.tile import program as p
from forgeline.lang.tile.visit import own_exprs, walk

_NARROWEST = 512  # Below this, joining the lanes of each tile costs more than keeping them in memory.


def with_early_totals(program: p.Program) -> p.Program:
    reads = Counter(name for op in walk(program.body) for expr in own_exprs(op) for name in expr.free)
    return replace(program, body=_changed(program.body, reads))


def _changed(body: p.Operations, reads: Counter[str]) -> p.Operations:
    done: list[p.Operation] = []
    for op in body:
        if isinstance(op, p.Loop | p.If):
            inner: dict[str, Any] = {name: _changed(getattr(op, name), reads) for name in op.BODIES}
            op = replace(op, **inner)
        moved = _moved(op, done, reads) if isinstance(op, p.Reduce) and reads[op.source.name] == 1 else None
        done = moved or [*done, op]
    return tuple(done)


def _moved(total: p.Reduce, earlier: list[p.Operation], reads: Counter[str]) -> list[p.Operation] | None:
    """What takes the place of `earlier` and `total`, if that can go into one of those loops."""
    loops = [(op, carry) for op in earlier if isinstance(op, p.Loop) for carry in op.carries]
    loop, carry = next((pair for pair in loops if pair[1].result == total.source), (None, None))
    if loop is None or carry is None or reads[carry.value.name] != 1 or reads[carry.update.name] != 1:
        return None
    start, step = _definition(carry.initial, earlier), _definition(carry.update, list(loop.body))
    if start is None or step is None or not _is_neutral(start.expr, total.op) or not _has_wide_lanes(carry, total):
        return None
    terms = [arg for arg in step.expr.args if carry.value.name not in arg.free]
    if step.expr.op is not total.op or len(terms) != 1 or carry.value.element not in step.expr.args:
        return None
    initial, value, part, update = (
        replace(total.result, name=f"{total.result.name}${role}") for role in ("initial", "value", "part", "update")
    )
    steps = (
        replace(step, expr=terms[0]),
        p.Reduce(part, step.result, total.op, tuple(a for a in step.result.shape if a not in part.shape), total.site),
        p.Map(update, binary(total.op, value.element, part.element), step.site),
    )
    body = tuple(new for op in loop.body for new in (steps if op is step else (op,)))
    carries = tuple(p.Carry(value, initial, update, total.result) if each is carry else each for each in loop.carries)
    instead = (p.Map(initial, start.expr, start.site), replace(loop, body=body, carries=carries))
    kept = [op for op in earlier if op is not start or reads[carry.initial.name] > 1]
    return [new for op in kept for new in (instead if op is loop else (op,))]


def _definition(value: p.Value, body: list[p.Operation]) -> p.Map | None:
    return next((op for op in body if isinstance(op, p.Map) and op.result == value), None)


def _is_neutral(start: Expr, op: Op) -> bool:
    """Whether it makes no difference how many lanes start from it."""
    return start.op is Op.CONST and (op in (Op.MIN, Op.MAX) or start.data == p.identity(op, start.type))


def _has_wide_lanes(carry: p.Carry, total: p.Reduce) -> bool:
    lanes = [axis for axis in carry.result.shape if axis not in carry.value.shape]
    is_whole = all(axis.size is axis.length and (constant_of(axis.size) or _NARROWEST) >= _NARROWEST for axis in lanes)
    return is_whole and tuple(lanes) == total.axes == carry.result.shape[-1:]

"""Ramps, broadcasts and shuffles."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.codegen.emit.function import ExprTable, Function, OperandTable
from forgeline.codegen.llvm import lanes
from forgeline.codegen.llvm.syntax import Value, literal, type_name, vector_literal
from forgeline.ir.expr import Expr, Op, broadcast, const, constant_of, ramp


def _ramp(fn: Function, expr: Expr) -> Value:
    base, stride = expr.args
    first, step, count = constant_of(base), constant_of(stride), expr.type.lanes
    if first is not None and step is not None:
        numbers = [base.type.wrap(first + base.type.wrap(lane * step)) for lane in range(count)]
        return vector_literal(type_name(base.type), (literal(base.type, number).text for number in numbers))
    zero = const(0, base.type)
    if step is not None:
        return fn.value(broadcast(base, count) + ramp(zero, stride, count))
    return fn.value(broadcast(base, count) + ramp(zero, 1, count) * stride)


def _picks(expr: Expr) -> list[tuple[Expr, int]]:
    """For each lane of a shuffle, the operand and the lane that it comes from."""
    if len(expr.args) == 1:
        return [(expr.args[0], lane) for lane in expr.data]
    sources = [(arg, lane) for arg in expr.args for lane in range(arg.type.lanes)]
    return [sources[position] for position in expr.data]


def _sources(_: Function, expr: Expr) -> Sequence[Expr]:
    if len(expr.args) == 1:
        return expr.args
    used = {source for source, _ in _picks(expr)}
    return [arg for arg in dict.fromkeys(expr.args) if arg in used]


def _shuffle(fn: Function, expr: Expr) -> Value:
    picks, sources = _picks(expr), _sources(fn, expr)
    width = max(source.type.lanes for source in sources)
    if len(picks) == 1 or width == 1:
        return lanes.pack(fn, [lanes.extract(fn, fn.value(source), lane) for source, lane in picks])
    starts = {source: position * width for position, source in enumerate(sources)}
    parts = [lanes.pad(fn, fn.value(source), width) for source in sources]
    # A tree of concatenations under one shuffle is the shape in which LLVM recognises an interleaving store.
    while len(parts) > 2:
        pairs = [parts[position : position + 2] for position in range(0, len(parts), 2)]
        width *= 2
        parts = [
            lanes.permute(fn, pair[0], pair[1], range(width)) if len(pair) == 2 else lanes.pad(fn, pair[0], width)
            for pair in pairs
        ]
    return lanes.permute(fn, parts[0], parts[1] if parts[1:] else None, (starts[each] + lane for each, lane in picks))


EXPRESSIONS: ExprTable = {
    Op.RAMP: _ramp,
    Op.BROADCAST: lambda fn, expr: lanes.splat(fn, fn.value(expr.args[0]), expr.type.lanes),
    Op.SHUFFLE: _shuffle,
}
OPERANDS: OperandTable = {Op.SHUFFLE: _sources}

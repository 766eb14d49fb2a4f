"""What a tile program does outside its parallel loops: scalars, checks, scratch memory and their control flow."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from forgeline.ir import stmt as s
from forgeline.ir.expr import ZERO, Expr, cast, const, load, maximum, minimum
from forgeline.ir.types import INT64
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.grid import serial_loops

_TOO_MANY_ELEMENTS = 2**31


def lower_host(program: p.Program, parallel: Callable[[p.Loop], s.Block]) -> s.Block:
    """The body of a flat module. `parallel` gives what runs a parallel loop."""
    return program.opening + _block(program.body, parallel)


def element_count(extents: Sequence[Expr]) -> Expr:
    """As an int64, which cannot overflow but may be too large to allocate."""
    wide = [cast(INT64, maximum(extent, 0)) for extent in extents] or [const(1, INT64)]
    if len(wide) <= 2:
        return functools.reduce(operator.mul, wide)
    return functools.reduce(lambda product, extent: minimum(product, _TOO_MANY_ELEMENTS) * extent, wide)


def _block(body: p.Operations, parallel: Callable[[p.Loop], s.Block]) -> s.Block:
    return tuple(stmt for operation in body for stmt in _statements(operation, parallel))


def _statements(op: p.Operation, parallel: Callable[[p.Loop], s.Block]) -> s.Block:
    match op:
        case p.Map():
            return (s.Let(op.result.name, op.expr),)
        case p.Check():
            return (s.Assert(op.condition, op.fault, op.message),)
        case p.Print():
            return (s.Print(op.message),)
        case p.Allocate():
            return (s.Allocate(op.array.name, op.array.type, element_count(op.array.shape), site=op.site),)
        case p.Loop(is_parallel=True):
            return parallel(op)
        case p.Loop():
            return _carrying(op, _block(op.body, parallel))
        case p.If():
            return _merging(op, _block(op.then, parallel), _block(op.otherwise, parallel))
    raise TypeError(op)


def _cell(result: p.Value) -> s.Allocate:
    return s.Allocate(f"{result.name}.cell", result.type, const(1, INT64), memory=s.Memory.STACK)


def _put(result: p.Value, value: p.Value) -> s.Store:
    return s.Store(_cell(result).name, (ZERO,), value.element)


def _get(result: p.Value, value: p.Value) -> s.Let:
    return s.Let(value.name, load(_cell(result).name, result.type, ZERO))


def _carrying(loop: p.Loop, body: s.Block) -> s.Block:
    carries = loop.carries
    turn = (*(_get(c.result, c.value) for c in carries), *body, *(_put(c.result, c.update) for c in carries))
    before = [stmt for c in carries for stmt in (_cell(c.result), _put(c.result, c.initial))]
    return (*before, *serial_loops(loop.ranges, turn), *(_get(c.result, c.result) for c in carries))


def _merging(branch: p.If, then: s.Block, otherwise: s.Block) -> s.Block:
    merges = branch.merges
    then += tuple(_put(m.result, m.then) for m in merges)
    otherwise += tuple(_put(m.result, m.otherwise) for m in merges)
    cells, results = [_cell(m.result) for m in merges], [_get(m.result, m.result) for m in merges]
    return (*cells, s.If(branch.condition, then, otherwise), *results)

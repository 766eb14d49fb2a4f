"""The statements that hold no others and never wait."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from forgeline.ir import stmt as s
from forgeline.ir.expr import TRUE, Expr, Op
from forgeline.ir.interpreter.expressions import Frame, coordinates_by_lane, describe, lanes_of
from forgeline.ir.interpreter.memory import Buffer, Shape
from forgeline.ir.interpreter.outcome import CallFailed, Event, InterpreterError, UndefinedValueError
from forgeline.ir.types import Type


def shape_of(frame: Frame, dims: Iterable[Iterable[Expr]]) -> Shape:
    return tuple(tuple(frame.defined(*dim)) for dim in dims)


def _holding(frame: Frame, name: str, type_: Type) -> Buffer:
    buffer = frame.buffer(name)
    if buffer.type is not type_.element:
        raise InterpreterError(f"{name} holds {buffer.type}, and is given {type_}")
    return buffer


def _store(frame: Frame, stmt: s.Store) -> None:
    type_, mask = stmt.value.type, stmt.mask or TRUE
    buffer = _holding(frame, stmt.buffer, type_)
    value, masks, *indices = frame.values((stmt.value, mask, *stmt.indices))
    rows = coordinates_by_lane(indices, stmt.indices, type_.lanes)
    for lane, is_set, row in zip(lanes_of(value, type_), lanes_of(masks, mask.type, type_.lanes), rows, strict=True):
        if is_set is None:
            raise UndefinedValueError(f"the mask of a store to {stmt.buffer} is undefined")
        if is_set and not (lane is None and stmt.value.has(Op.UNDEF)):
            buffer.write(buffer.offset(row, frame.is_flat), lane)


def _atomic(frame: Frame, stmt: s.Atomic) -> None:
    buffer = _holding(frame, stmt.buffer, stmt.value.type)
    offset = buffer.offset(frame.values(stmt.indices), frame.is_flat)
    outer = frame.variables
    frame.variables = outer | {stmt.old: buffer.read(offset)}
    buffer.write(offset, frame.values((stmt.value,))[0])
    frame.variables = outer


def _text(frame: Frame, message: s.Message) -> str:
    return "".join(part if isinstance(part, str) else describe(frame.values((part,))[0], part.type) for part in message)


def _assert(frame: Frame, stmt: s.Assert) -> None:
    if frame.defined(stmt.condition)[0]:
        return
    if frame.ids is None:
        code = None if stmt.code is None else frame.defined(stmt.code)[0]
        raise CallFailed(stmt.fault, _text(frame, stmt.message), code)
    frame.outcome.device_faults.append(stmt.fault)


def _require(frame: Frame, stmt: s.Require) -> None:
    needed = shape_of(frame, stmt.bounds)
    if any(high < low for low, high in needed):
        return
    for dimension, ((low, high), (start, extent, _)) in enumerate(
        zip(needed, frame.buffer(stmt.buffer).shape, strict=True)
    ):
        if low < start or high >= start + extent:
            have = f"{start} to {start + extent - 1}"
            message = f"{stmt.buffer} is accessed from {low} to {high} in dimension {dimension}, and covers {have}"
            raise CallFailed(s.Fault.OUT_OF_BOUNDS, message)


def _propose(frame: Frame, stmt: s.Propose) -> None:
    if stmt.buffer in frame.outcome.proposed:
        frame.outcome.proposed[stmt.buffer] = shape_of(frame, stmt.dims)


def _print(frame: Frame, stmt: s.Print) -> None:
    frame.outcome.printed += _text(frame, stmt.message)


def _trace(frame: Frame, stmt: s.Trace) -> None:
    value = stmt.value and frame.values((stmt.value,))[0]
    frame.outcome.events.append(Event(stmt.event, stmt.func, tuple(frame.values(stmt.coordinates)), value))


def _transfer(frame: Frame, stmt: s.Transfer) -> None:
    buffer = frame.buffer(stmt.buffer)
    if stmt.move is s.Move.WROTE_HOST:
        buffer.current_on = "host"
    elif stmt.move is s.Move.WROTE_DEVICE:
        buffer.current_on = "device"
    elif buffer.current_on == ("host" if stmt.move is s.Move.TO_DEVICE else "device"):
        buffer.current_on = "both"


class _Tile:
    def __init__(self, frame: Frame, first: Expr, stride: Expr) -> None:
        self.buffer = frame.buffer(first.data)
        self._start, self._stride = frame.defined(*first.args, stride)

    def offset(self, row: int, column: int) -> int:
        return self.buffer.offset((self._start + row * self._stride + column,), is_flat=True)

    def read(self, row: int, column: int) -> Any:
        return self.buffer.read(self.offset(row, column))


def _tile_product(frame: Frame, stmt: s.TileProduct) -> None:
    result, left, right = (_Tile(frame, *tile) for tile in (stmt.result, stmt.left, stmt.right))
    (rows, columns), (depth,) = stmt.shape, frame.defined(stmt.depth)
    wrap = result.buffer.type.wrap
    for row, column in itertools.product(range(rows), range(columns)):
        total = wrap(0) if stmt.replaces else result.read(row, column)
        for step in range(depth):
            a, b = left.read(row, step), right.read(step, column)
            total = None if None in (total, a, b) else wrap(total + wrap(wrap(a) * wrap(b)))
        result.buffer.write(result.offset(row, column), total)


EFFECTS: dict[type[s.Stmt], Callable[[Frame, Any], object]] = {
    s.Store: _store,
    s.Atomic: _atomic,
    s.Evaluate: lambda frame, stmt: frame.values((stmt.value,)),
    s.Assert: _assert,
    s.Require: _require,
    s.Propose: _propose,
    s.Print: _print,
    s.Trace: _trace,
    s.Prefetch: lambda frame, stmt: frame.values(stmt.indices),
    s.Transfer: _transfer,
    s.TileProduct: _tile_product,
}

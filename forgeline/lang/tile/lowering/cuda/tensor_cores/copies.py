"""Filling a tile in shared memory by the block's own threads, a piece of 16 bytes each at a time."""

from __future__ import annotations

from typing import NamedTuple

from forgeline.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Expr,
    Op,
    address_of,
    binary,
    clamp,
    concat,
    const,
    load_if,
    lt,
    ramp,
    select,
    var,
)
from forgeline.ir.stmt import For, Store
from forgeline.ir.visit import substitute
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.alignment import elements
from forgeline.lang.tile.lowering.cuda.layout import Bit, Layout, bits_of, blocked, log2
from forgeline.lang.tile.lowering.cuda.tensor_cores.multiply import run
from forgeline.lang.tile.lowering.cuda.tensor_cores.shared_tile import ELEMENT_BYTES, PIECE, Placed, SharedTile
from forgeline.lang.tile.lowering.cuda.thread import (
    THREAD,
    Thread,
    both,
    from_thread_bits,
    is_first_copy,
    plus,
    position,
    times,
)

_PIECE_BITS = log2(PIECE)
_TOGETHER_BITS = 1  # The loads of two pieces are under way at once, in a loop that is not written out.


class _Piece(NamedTuple):
    offset: Expr  # In shared memory.
    positions: dict[p.Axis, Expr]


def _pieces_layout(tile: SharedTile, warps: int) -> Layout:
    """Its elements are whole pieces."""
    bits = bits_of(*tile.shape[::-1])[_PIECE_BITS:]
    template = blocked((), 1, warps)
    threads: list[Bit | None] = [*bits, *template.threads][: len(template.threads)]
    lanes = len(template.lanes)
    return Layout(tuple(bits[len(threads) :]), tuple(threads[:lanes]), tuple(threads[lanes:]))


def _pieces(placed: Placed, layout: Layout, outer: tuple[Bit, ...] = (), counter: Expr = ZERO) -> list[_Piece]:
    """The bits of `counter` supply `outer`, which the layout lacks."""

    def counted(weights: list[int]) -> Expr:
        return substitute(from_thread_bits(weights), {THREAD.data: counter})

    tile, positions = placed.tile, {}
    for axis in tile.shape:
        first = plus(position(layout, axis.name), counted([(name == axis.name) << bit for name, bit in outer]))
        positions[axis] = [plus(first, offset) for offset in layout.offsets(axis.name)]
    flips = counted([tile.weights[bit] for bit in outer])
    offsets = placed._replace(start=ZERO).offsets(layout)
    return [
        _Piece(
            plus(placed.start, binary(Op.XOR, offset, flips) if outer else offset),
            {axis: each[number] for axis, each in positions.items()},
        )
        for number, offset in enumerate(offsets)
    ]


def _exists(axis: p.Axis, at: Expr) -> Expr:
    return TRUE if axis.length is const(elements((axis,))) else lt(at, axis.length)


def _source(load: p.Load, piece: _Piece, dense: p.Axis | None) -> Expr:
    total = ZERO
    for index, dim in zip(load.indices, load.array.dims[::-1], strict=True):
        at = plus(index.offset, piece.positions[index.axis]) if index.axis else index.offset
        total = plus(total, times(at, ONE if dense and index.axis == dense else dim.stride))
    return total


def start_copies(thread: Thread, load: p.Load, placed: Placed) -> None:
    """Asynchronously, from dense and aligned rows. What does not exist becomes zero."""
    inner, layout = placed.tile.inner, _pieces_layout(placed.tile, thread.warps)
    copies = []
    for piece in _pieces(placed, layout):
        exists = both(_exists(axis, at) for axis, at in piece.positions.items() if axis != inner)
        count = clamp(inner.length - piece.positions[inner], 0, PIECE) * ELEMENT_BYTES
        source = address_of(load.array.name, _source(load, piece, inner))
        copies.append(run("copy", address_of(placed.buffer, piece.offset), source, select(exists, count, ZERO)))
    thread.add_if(is_first_copy(layout), copies)


def _in_a_loop(thread: Thread, placed: Placed) -> tuple[Layout, list[_Piece], For]:
    layout, counter = _pieces_layout(placed.tile, thread.warps), var(thread.name("piece"))
    outer = layout.registers[_TOGETHER_BITS:]
    pieces = _pieces(placed, layout._replace(registers=layout.registers[:_TOGETHER_BITS]), outer, counter)
    return layout, pieces, For(counter.data, ZERO, const(1 << len(outer)), ())


def copy_elements(thread: Thread, load: p.Load, placed: Placed) -> None:
    """At once, from an array of any strides."""
    inner, array = placed.tile.inner, load.array
    stride = next(dim.stride for index, dim in zip(load.indices, array.dims[::-1], strict=True) if index.axis == inner)
    layout, pieces, loop = _in_a_loop(thread, placed)
    with thread.nested() as body:
        stores = []
        for piece in pieces:
            exists = both(_exists(axis, at) for axis, at in piece.positions.items() if axis != inner)
            room = thread.let(select(exists, inner.length - piece.positions[inner], ZERO))
            first = thread.let(_source(load, piece, None))
            reads = [(lt(const(step), room), plus(first, times(const(step), stride))) for step in range(PIECE)]
            values = thread.lets([load_if(array.name, array.type, *read) for read in reads])
            stores.append(Store(placed.buffer, (ramp(piece.offset, 1, PIECE),), concat(values)))
        thread.add(*stores)
    thread.add_if(is_first_copy(layout), [For(loop.name, loop.begin, loop.end, tuple(body))])


def clear_beyond(thread: Thread, load: p.Load, placed: Placed, axis: p.Axis) -> None:
    """Zero the elements that lie past an axis's length."""
    layout, pieces, loop = _in_a_loop(thread, placed)
    step, zero = var(thread.name("step")), const(0, load.array.type)
    stores = tuple(
        Store(placed.buffer, (piece.offset + step,), zero, ~lt(plus(piece.positions[axis], along), axis.length))
        for along in [step if axis == placed.tile.inner else ZERO]
        for piece in pieces
    )
    elementwise = For(step.data, ZERO, const(PIECE), stores)
    thread.add_if(is_first_copy(layout), [For(loop.name, loop.begin, loop.end, (elementwise,))])

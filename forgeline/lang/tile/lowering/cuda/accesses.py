"""Loads, stores and atomic updates of arrays, and the barriers that keep them in order among a block's threads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from forgeline.arith.affine import affine_of
from forgeline.ir.expr import FALSE, ONE, ZERO, Expr, binary, concat, const, load_if, ramp, var
from forgeline.ir.stmt import Atomic, Store
from forgeline.ir.types import INT32
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.alignment import Access, Alignment, inner_axis, shape_of
from forgeline.lang.tile.lowering.cuda.layout import Fragment, Layout, log2
from forgeline.lang.tile.lowering.cuda.thread import both, is_first_copy, plus, times, unpacked
from forgeline.lang.tile.lowering.cuda.tiles import Tiles
from forgeline.lang.tile.lowering.uses import Uses


class _Piece(NamedTuple):
    """What one instruction moves."""

    registers: list[int]
    offsets: Expr
    mask: Expr


def _pieces(tiles: Tiles, alignment: Alignment, access: Access, layout: Layout) -> Iterator[_Piece]:
    axis, shape = inner_axis(access), shape_of(access)
    run = alignment.widen(access, layout.run(axis.name)) if axis else 1
    together = [(axis.name, bit) for bit in range(log2(run))] if axis else []
    starts = layout.without(together)
    strides = [dim.stride for dim in access.array.dims[::-1]]
    if run > 1:
        strides[-1] = ONE
    offsets = [ZERO] * starts.size
    groups = layout.groups(together)
    for index, stride in zip(access.indices, strides, strict=True):
        if index.axis is None:
            each = tiles.evaluate(index.offset, layout, shape)
            coordinates = [each[group[0]] for group in groups]
        else:
            coordinates = [plus(index.offset, at) for at in tiles.positions(index.axis.name, starts)]
        offsets = [plus(offset, times(at, stride)) for offset, at in zip(offsets, coordinates, strict=True)]
    masks = tiles.evaluate(access.mask, layout, shape)
    for group, offset, exists in zip(groups, offsets, tiles.exist(shape, starts), strict=True):
        yield _Piece(group, ramp(offset, 1, run), both([exists, masks[group[0]]]))


def load_tile(tiles: Tiles, alignment: Alignment, load: p.Load, layout: Layout) -> Fragment:
    """Elements that do not exist are 0."""
    type_ = load.array.type
    values = [const(0, type_)] * layout.size
    for registers, index, mask in _pieces(tiles, alignment, load, layout):
        if mask is not FALSE:
            loaded = load_if(load.array.name, type_.with_lanes(len(registers)), mask, index)
            for register, value in zip(registers, unpacked(tiles.thread.let(loaded, "loaded")), strict=True):
                values[register] = value
    return Fragment(layout, tuple(values))


def store_tile(tiles: Tiles, alignment: Alignment, store: p.Store, layout: Layout) -> None:
    values, name = tiles.get(store.value, layout), store.array.name
    tiles.thread.needs_all_warps |= any(layout.warps)
    for registers, index, own_mask in _pieces(tiles, alignment, store, layout):
        value, mask = concat([values[register] for register in registers]), both([is_first_copy(layout), own_mask])
        if store.combine is not None:
            old = var(tiles.thread.name("old"), value.type)
            tiles.thread.add_if(mask, [Atomic(name, (index,), old.data, binary(store.combine, old, value))])
        elif mask is not FALSE:
            tiles.thread.add(Store(name, (index,), value, mask))


def conflict(earlier: Access, later: Access, uses: Uses) -> bool:
    """Whether two accesses need a barrier between them, since different threads may touch one element."""
    if not uses.may_alias(earlier.array.name, later.array.name):
        return False
    if isinstance(earlier, p.Store) and isinstance(later, p.Store):
        return earlier.combine is None or earlier.combine is not later.combine
    return isinstance(earlier, p.Store) or isinstance(later, p.Store)


def are_apart_between_turns(a: Access, b: Access, loop: p.Loop) -> bool:
    """Whether both touch only the loop's current tile of one array."""
    common = [own for own, other in zip(a.indices, b.indices, strict=False) if own == other and a.array == b.array]
    tiled = {(index.axis, affine_of(index.offset).to_expr(INT32)) for index in common}
    return all({(each.axis, each.axis.begin), (None, each.axis.begin)} & tiled for each in loop.ranges)

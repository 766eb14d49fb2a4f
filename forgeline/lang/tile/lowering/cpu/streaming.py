"""Write large outputs past the caches, which saves reading each line before it is overwritten.

That needs aligned addresses, so a row is done in two parts: up to its first aligned element, and from there on.
ARM processors notice such writes by themselves.
"""

from __future__ import annotations

import functools
import operator

from forgeline.ir.expr import FALSE, TRUE, Expr, address_of, bitcast, cast, constant_of, le, select
from forgeline.ir.types import INT32, UINT64
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.elements import Elements, Tiles
from forgeline.lang.tile.lowering.cpu.processor import LINE_BYTES
from forgeline.lang.tile.lowering.cpu.workspace import LONG_ROW

_LEAST_BYTES = 16 << 20


def is_streamed(tiles: Tiles, store: p.Store, axis: p.Axis) -> Expr:
    """The condition, at run time, for a store whose vectors run along this axis."""
    array, size = store.array, constant_of(axis.size)
    is_plain = store.mask is TRUE and store.combine is None and not tiles.uses.is_loaded(array)
    along = [index.axis == axis or axis.name in index.offset.free for index in store.indices]
    is_row = along[-1:] == [True] and sum(along) == 1 and store.indices[-1].axis == axis
    is_regular = all(index.offset.free.isdisjoint(tiles.uses.values) for index in store.indices)
    if not (tiles.processor.streams and is_plain and is_row and is_regular) or (size and size < LONG_ROW):
        return FALSE
    elements = functools.reduce(operator.mul, array.shape)
    return le(_LEAST_BYTES // array.type.bytes, elements) & le(LONG_ROW, axis.length)


def unaligned_count(first: Elements, store: p.Store, lanes: int, streams: Expr) -> Expr:
    """How many elements of the row that starts there come before the first from which vectors are aligned."""
    size = store.array.type.bytes
    address = address_of(store.array.name, first.offset(store.array, store.indices))
    element = cast(INT32, bitcast(UINT64, address) % LINE_BYTES) // size
    return select(streams, (-element) % min(lanes, LINE_BYTES // size), 0)

"""Rectangles of arrays as box copies, which the hardware swizzles and clips by itself.

A map's extents end where the access's loops do, wherever the host knows that. Then a partial tile needs no mask.
"""

from __future__ import annotations

from collections.abc import Mapping

from forgeline.arith.affine import affine_of
from forgeline.ir.expr import ONE, ZERO, Expr, const, eq, le, lt, minimum, select, var
from forgeline.ir.module import TensorMap
from forgeline.ir.types import HANDLE, INT32
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.alignment import Access, elements
from forgeline.lang.tile.lowering.cuda.tensor_cores.scalars import Scalars
from forgeline.lang.tile.lowering.cuda.tensor_cores.shared_tile import ELEMENT_BYTES, PIECE
from forgeline.lang.tile.lowering.cuda.thread import plus

TALLEST_BOX = 256


def _limit(index: p.Index, scalars: Scalars) -> Expr | None:
    """A coordinate, known on the host, from which on no element of any tile exists, and below which all do."""
    axis = index.axis
    if axis is None:
        return None
    span = scalars.spans.get(axis)
    end = index.offset + (axis.length if span is None else span.end - axis.begin)
    end = affine_of(scalars.expanded(end)).to_expr(INT32)
    return end if scalars.is_on_host(end) else None


class Boxes:
    """`sizes` has the box's two axes, the dense one first. It is one element thick along all others."""

    def __init__(self, name: str, access: Access, sizes: Mapping[p.Axis, int], scalars: Scalars) -> None:
        order = {axis: place for place, axis in enumerate(sizes)}
        pairs = zip(access.indices[::-1], access.array.dims, strict=True)
        self._pairs = sorted(
            pairs, key=lambda pair: order.get(pair[0].axis, len(order)) if pair[0].axis else len(order)
        )
        box = (*sizes.values(), *[1] * (len(self._pairs) - len(sizes)))
        self.map = TensorMap(name, access.array.name, box, box[0] * ELEMENT_BYTES)
        self.tile_axes = tuple(sizes)
        self.handle = var(name, HANDLE)
        self.axes: list[tuple[Expr, Expr]] = []
        self.conditions: list[Expr] = []
        self._unclipped: dict[p.Axis, Expr] = {}
        for place, (index, dim) in enumerate(self._pairs):
            limit = _limit(index, scalars)
            extent = dim.extent if limit in (None, dim.extent) else minimum(dim.extent, limit or ZERO)
            if index.axis and limit is None and index.axis.length is not const(elements((index.axis,))):
                length = index.axis.length
                self._unclipped[index.axis] = lt(length, elements((index.axis,))) & lt(index.offset + length, extent)
            self.conditions.append(lt(ZERO, extent))
            if index.axis is None:  # It may be repeated, with a stride of 0.
                extent = select(eq(dim.stride, 0), ONE, extent)
            self.conditions += [le(int(index.axis is not None), dim.stride) | le(extent, 1)] * (place > 0)
            self.axes.append((extent, select(le(extent, 1), PIECE, dim.stride) if place else ONE))

    def overreaches(self, axis: p.Axis) -> Expr | None:
        """When a box takes in real elements that lie past the length of an axis. None if it never does."""
        return self._unclipped.get(axis)

    def coordinates(self, corner: Mapping[str, Expr]) -> list[Expr]:
        """Of the box that starts at these positions in the tile."""
        return [
            plus(index.offset, corner[index.axis.name]) if index.axis else select(eq(dim.stride, 0), ZERO, index.offset)
            for index, dim in self._pairs
        ]

"""How a matrix of 16-bit floats lies in shared memory, for tensor cores to read and box copies to fill.

It is cut along its inner axis into panels, whose rows are at most 128 bytes long. Within a panel the pieces of 16 bytes
are swizzled, so that eight rows of a column are in different banks.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from forgeline.contract.frozen import frozen
from forgeline.ir.expr import Expr, address_of, concat, ramp
from forgeline.ir.instructions import swizzled
from forgeline.ir.stmt import Store
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.exchange import addresses
from forgeline.lang.tile.lowering.cuda.layout import Bit, Fragment, Layout, bits_of, in_binary, log2
from forgeline.lang.tile.lowering.cuda.thread import Thread, is_first_copy, plus

ELEMENT_BYTES = 2
PIECE = 8  # The elements in 16 bytes.
WIDEST_PANEL = 64
TILE_ALIGNMENT = 1024  # The swizzle's pattern follows the address, and repeats after this many bytes.


@frozen
class SharedTile:
    inner: p.Axis
    rows: p.Axis
    batch: p.Shape
    width: int  # Of a panel, in elements.

    @property
    def shape(self) -> p.Shape:
        return (*self.batch, self.rows, self.inner)

    @property
    def swizzle(self) -> int:
        return self.width * ELEMENT_BYTES

    @cached_property
    def bits(self) -> list[Bit]:
        """Those of an offset before the swizzle, lowest first."""
        inner, count = bits_of(self.inner), log2(self.width)
        return [*inner[:count], *bits_of(self.rows), *inner[count:], *bits_of(*self.batch)]

    @property
    def size(self) -> int:
        return 1 << len(self.bits)

    @property
    def bytes(self) -> int:
        return self.size * ELEMENT_BYTES

    @cached_property
    def steps(self) -> dict[Bit, int]:
        """What each bit adds to an offset that the hardware will swizzle."""
        return in_binary(self.bits)

    @cached_property
    def weights(self) -> dict[Bit, int]:
        """What each bit flips in the true offset."""
        return swizzled_weights(self.steps, self.width)


def swizzled_weights(steps: dict[Bit, int], width: int) -> dict[Bit, int]:
    return {bit: swizzled(step * ELEMENT_BYTES, width * ELEMENT_BYTES) // ELEMENT_BYTES for bit, step in steps.items()}


class Placed(NamedTuple):
    """A tile, at an offset in a buffer that may hold several."""

    tile: SharedTile
    buffer: str
    start: Expr

    def at(self, offset: Expr | int) -> Expr:
        return address_of(self.buffer, plus(self.start, offset))

    def offsets(self, layout: Layout) -> list[Expr]:
        return [plus(self.start, offset) for offset in addresses(layout, self.tile.weights)]


def write_fragment(thread: Thread, placed: Placed, fragment: Fragment) -> None:
    layout, inner = fragment.layout, placed.tile.inner
    run = bits_of(inner)[: log2(min(layout.run(inner.name), PIECE))]
    offsets = placed.offsets(layout)
    stores = [
        Store(placed.buffer, (ramp(offsets[group[0]], 1, len(group)),), concat([fragment.values[r] for r in group]))
        for group in layout.groups(run)
    ]
    thread.add_if(is_first_copy(layout), stores)

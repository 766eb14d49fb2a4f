"""The memory in which a task keeps tiles. It is allocated once, and serves all of the task's turns."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import ONE, ZERO, Expr, clamp, const, constant_of, load, select
from forgeline.ir.expr import eq as equal
from forgeline.ir.stmt import Allocate, Block, Memory, Store
from forgeline.ir.types import INT32, INT64, Type
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.processor import LINE_BYTES
from forgeline.lang.tile.lowering.cpu.vectors import offset_of
from forgeline.lang.tile.lowering.host import element_count

MOST_BYTES = 64 << 20
LONGEST_WHOLE_AXIS = 1 << 20  # A `:` of a larger constant size is walked in pieces.
LONG_ROW = 256  # In a row of this many elements, a vector may be read from any of them.
_STACK_BYTES = 16 << 10
_ALIASING_BYTES = 1024  # Rows that are a multiple of this apart compete for a few sets of the cache.


class Temporary(NamedTuple):
    """A tile in memory. Its rows are padded, so a vector that starts within one may be read and written whole."""

    name: str
    type: Type
    strides: tuple[Expr, ...] = ()  # One for each axis of the shape.
    inner: int = 0  # Which axis has neighbouring elements.

    def load(self, positions: Sequence[Expr] = ()) -> Expr:
        offset = offset_of(positions, self.strides)
        return load(self.name, self.type.with_lanes(offset.type.lanes), offset)

    def store(self, positions: Sequence[Expr], value: Expr) -> Store:
        return Store(self.name, (offset_of(positions, self.strides),), value)


def rounded_up(size: Expr, step: int) -> Expr:
    known = constant_of(size)
    return (size + (step - 1)) // step * step if known is None else const(-(-known // step) * step)


def _product(a: Expr, b: Expr) -> Expr:
    x, y = constant_of(a), constant_of(b)
    return a * b if x is None or y is None else const(min(x * y, INT32.maximum))


class Workspace:
    def __init__(self, loop: p.Loop, widest: int) -> None:
        """`widest` is the number of lanes that rows are padded to."""
        self._prefix, self._widest, self._site = loop.ranges[0].axis.name, widest, loop.site
        self._longest = {span.axis: clamp(span.end - span.begin, 1, span.axis.size) for span in loop.ranges}
        self._numbers = itertools.count()
        self._allocations: list[Allocate] = []
        self._stack_bytes = self._bytes = 0

    @property
    def allocations(self) -> Block:
        return tuple(self._allocations)

    def fresh(self, name: str) -> str:
        return f"{name}${self._prefix}${next(self._numbers)}"

    def register(self, name: str, type_: Type) -> Allocate:
        """A scalar or a vector that changes. It is local to the block that holds this statement."""
        return Allocate(self.fresh(name), type_.element, const(type_.lanes, INT64), memory=Memory.STACK)

    def tile(self, value: p.Value, inner: p.Axis | None = None, multiples: Sequence[int] = ()) -> Temporary:
        """Its last sizes are rounded up to `multiples`. By default the last axis that has a length is innermost."""
        shape, sizes = value.shape, [axis.size for axis in value.shape]
        if any(constant_of(size) is None for size in sizes):  # Its rows may be very long, and there may be few.
            sizes = [axis.size if axis.size is ONE else self._longest.get(axis, axis.size) for axis in shape]
        for at, multiple in enumerate(multiples, len(sizes) - len(multiples)):
            sizes[at] = rounded_up(sizes[at], multiple)
        longer = [at for at, size in enumerate(sizes) if size is not ONE]
        innermost = shape.index(inner) if inner in shape else max(longer, default=len(shape) - 1)
        return self.array(value.name, value.type, sizes, innermost)

    def array(self, name: str, type_: Type, sizes: Sequence[Expr], inner: int) -> Temporary:
        padded = list(sizes)
        if padded:
            padded[inner] = self._pitch(padded[inner], type_)
        strides, stride = [ZERO] * len(padded), ONE
        for at in sorted(range(len(padded)), key=lambda at: (at != inner, -at)):
            strides[at], stride = stride, _product(stride, padded[at])
        count = constant_of(stride)
        if count is None:
            memory, size = Memory.HEAP, element_count(padded) + self._widest
        else:
            count += self._widest * (count >= LONG_ROW)
            memory, size = self._place(count * type_.bytes), const(count, INT64)
        self._allocations.append(Allocate(name := self.fresh(name), type_, size, memory=memory, site=self._site))
        return Temporary(name, type_, tuple(strides), inner)

    def _pitch(self, size: Expr, type_: Type) -> Expr:
        known, line = constant_of(size), max(LINE_BYTES // type_.bytes, self._widest)
        if known is None:
            size = rounded_up(size, self._widest)
            return select(equal(size % (_ALIASING_BYTES // type_.bytes), 0), size + line, size)
        known = constant_of(rounded_up(size, min(self._widest, 1 << (known - 1).bit_length())))
        return const(known + line * (known * type_.bytes % _ALIASING_BYTES == 0))

    def _place(self, size: int) -> Memory:
        self._bytes += size
        if self._bytes > MOST_BYTES:
            raise ForgelineError(
                f"the tiles of this loop need {self._bytes / 2**20:,.0f} MiB or more for each thread, and the limit "
                f"on a CPU is {MOST_BYTES >> 20} MiB. Choose smaller block_sizes, or give reduction_loops.",
                self._site,
            )
        if self._stack_bytes + size > _STACK_BYTES:
            return Memory.HEAP
        self._stack_bytes += size
        return Memory.STACK

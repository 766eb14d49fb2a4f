"""A tile in shared memory, where any thread can read any element."""

from __future__ import annotations

from collections.abc import Mapping

from forgeline.ir.expr import ZERO, Expr, concat, const, ramp
from forgeline.ir.stmt import Store
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.alignment import elements
from forgeline.lang.tile.lowering.cuda.exchange import load_run
from forgeline.lang.tile.lowering.cuda.layout import WIDEST_BYTES, Fragment, Layout, log2
from forgeline.lang.tile.lowering.cuda.thread import Thread, is_first_copy, plus, position, times


class Staged:
    """In the order of its shape. Rows are 16 bytes longer than they need be, so that columns cross the banks."""

    def __init__(self, thread: Thread, shape: p.Shape, fragment: Fragment) -> None:
        """Writes it. A barrier must follow."""
        self._thread, self._shape = thread, shape
        self.type = fragment.values[0].type
        self._widest = 1 if self.type.is_bool else WIDEST_BYTES // self.type.bytes
        self._strides: dict[str, int] = {}
        size = 1
        for axis in reversed(shape):
            self._strides[axis.name] = size
            size *= elements((axis,))
            size += self._widest if axis is shape[-1] and size > self._widest else 0
        self.name = thread.reserve(self.type, size).name
        stores = [
            Store(self.name, (ramp(first, 1, len(group)),), concat([fragment.values[register] for register in group]))
            for group, first in self._runs(fragment.layout, ZERO)
        ]
        thread.add_if(is_first_copy(fragment.layout), stores)

    def offset(self, positions: Mapping[str, Expr]) -> Expr:
        total = ZERO
        for name, at in positions.items():
            total = plus(total, times(at, const(self._strides[name])))
        return total

    def _runs(self, layout: Layout, start: Expr) -> list[tuple[list[int], Expr]]:
        inner = self._shape[-1].name if self._shape else ""
        together = [(inner, bit) for bit in range(log2(min(layout.run(inner), self._widest)))]
        first = plus(start, self.offset({name: position(layout, name) for name in self._strides}))
        steps = [0]
        for name, bit in layout.registers:
            steps += [step + (self._strides[name] << bit) for step in steps]
        return [(group, plus(first, steps[group[0]])) for group in layout.groups(together)]

    def read(self, layout: Layout, start: Expr) -> Fragment:
        """The part that begins at an `offset`, which supplies only bits that the layout does not."""
        values: dict[int, Expr] = {}
        for group, first in self._runs(layout, start):
            values.update(zip(group, load_run(self._thread, self.name, self.type, first, len(group)), strict=True))
        return Fragment(layout, tuple(values[register] for register in range(layout.size)))

"""Reductions and scans: within each thread, then between lanes by shuffles, then between warps."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from forgeline.ir.expr import FALSE, TRUE, Expr, Op, binary, const, eq, ne, select
from forgeline.ir.types import Type
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.exchange import convert
from forgeline.lang.tile.lowering.cuda.layout import Bit, Fragment, Layout, bits_of, in_binary
from forgeline.lang.tile.lowering.cuda.thread import THREAD, Thread, from_thread_bits
from forgeline.lang.tile.lowering.cuda.tiles import Tiles

_FEW_LOADS = 4  # Up to this many, each thread reads every warp's part, which takes less time than more shuffles.


def _tree(op: Op, values: Sequence[Expr]) -> Expr:
    half = len(values) // 2
    return binary(op, _tree(op, values[:half]), _tree(op, values[half:])) if half else values[0]


def masked(exists: Expr, value: Expr, otherwise: Expr) -> Expr:
    return value if exists is TRUE else otherwise if exists is FALSE else select(exists, value, otherwise)


def reduce_in_threads(tiles: Tiles, fragment: Fragment, op: Op, axes: p.Shape) -> Fragment:
    """Join each thread's own registers, leaving out the elements that do not exist."""
    layout, type_ = fragment.layout, fragment.values[0].type
    bits = [bit for bit in bits_of(*axes) if bit in layout.registers]
    exist, nothing = tiles.exist(axes, layout), const(p.identity(op, type_), type_)
    totals = []
    for group in layout.groups(bits):
        by_mask: dict[Expr, list[Expr]] = {}
        for register in group:
            by_mask.setdefault(exist[register], []).append(fragment.values[register])
        totals.append(_tree(op, [masked(mask, _tree(op, values), nothing) for mask, values in by_mask.items()]))
    return Fragment(layout.without(bits), tiles.thread.lets(totals))


def _reduce_in_warps(tiles: Tiles, fragment: Fragment, op: Op, axes: p.Shape) -> Fragment:
    layout, values = fragment
    bits = [bit for bit in bits_of(*axes) if bit in layout.lanes]
    for bit in bits:
        place = layout.lanes.index(bit)
        values = tuple(binary(op, value, tiles.thread.from_partner(value, place)) for value in values)
    return Fragment(layout.without(bits), tiles.thread.lets(values))


def _gathered(layout: Layout, bits: Sequence[Bit], *, uses_lanes: bool) -> Layout:
    """With these bits of the warp's number taken over by idle lanes, or else by registers."""
    rest, left = layout.without(bits), list(bits)
    lanes = tuple(left.pop(0) if bit is None and left and uses_lanes else bit for bit in rest.lanes)
    return Layout((*left, *rest.registers), lanes, rest.warps)


def reduce_across_threads(tiles: Tiles, fragment: Fragment, op: Op, axes: p.Shape) -> Fragment:
    """Finish what `reduce_in_threads` began. Every thread that had a part gets the result."""
    fragment = _reduce_in_warps(tiles, fragment, op, axes)
    bits = [bit for bit in bits_of(*axes) if bit in fragment.layout.warps]
    if not bits:
        return fragment
    layout = _gathered(fragment.layout, bits, uses_lanes=fragment.layout.size << len(bits) > _FEW_LOADS)
    # The masks now leave out the parts of any warps that were not launched.
    return _reduce_in_warps(
        tiles, reduce_in_threads(tiles, convert(tiles.thread, fragment, layout), op, axes), op, axes
    )


def scan(tiles: Tiles, fragment: Fragment, op: Op, axis: p.Axis) -> Fragment:
    """Elements that do not exist come last, so they reach none that does."""
    scanner = _Scanner(tiles.thread, op, fragment.values[0].type)
    before, _ = scanner.before(fragment, bits_of(axis))
    return Fragment(fragment.layout, tiles.thread.lets(list(map(scanner.joined, before, fragment.values))))


class _Scanner:
    """Each step gives, for each register, the total of what comes before it in some bits; and the totals over them."""

    def __init__(self, thread: Thread, op: Op, type_: Type) -> None:
        self._thread, self._op = thread, op
        self._nothing = const(p.identity(op, type_), type_)

    def joined(self, a: Expr, b: Expr) -> Expr:
        return b if a is self._nothing else a if b is self._nothing else binary(self._op, a, b)

    def before(self, parts: Fragment, bits: Sequence[Bit]) -> tuple[Sequence[Expr], Fragment]:
        """The lowest bits that are of one kind go first, and then the rest, on the totals of those."""
        layout = parts.layout
        if not bits:
            return [self._nothing] * layout.size, parts
        steps = ((layout.registers, self._in_registers), (layout.lanes, self._in_lanes), (layout.warps, self._in_warps))
        kind, step = next(pair for pair in steps if bits[0] in pair[0])
        lowest = list(itertools.takewhile(kind.__contains__, bits))
        near, middle = step(parts, lowest)
        far, totals = self.before(middle, bits[len(lowest) :])
        return list(map(self.joined, Fragment(middle.layout, tuple(far)).spread(layout), near)), totals

    def _in_registers(self, parts: Fragment, bits: Sequence[Bit]) -> tuple[Sequence[Expr], Fragment]:
        before, totals = {}, []
        for group in parts.layout.groups(bits):
            total = self._nothing
            for register in group:
                before[register], total = total, self.joined(total, parts.values[register])
            totals.append(total)
        return [before[each] for each in sorted(before)], Fragment(parts.layout.without(bits), tuple(totals))

    def _in_lanes(self, parts: Fragment, bits: Sequence[Bit]) -> tuple[Sequence[Expr], Fragment]:
        before, totals = [], []
        for total in parts.values:
            own = self._nothing
            for place in map(parts.layout.lanes.index, bits):
                other = self._thread.from_partner(total, place)
                own = self._thread.let(select(ne(THREAD & 1 << place, 0), self.joined(other, own), own))
                total = self.joined(total, other)
            before.append(own)
            totals.append(total)
        return before, Fragment(parts.layout.without(bits), tuple(totals))

    def _in_warps(self, parts: Fragment, bits: Sequence[Bit]) -> tuple[Sequence[Expr], Fragment]:
        """Each warp scans the parts of all, and picks out its own."""
        layout = parts.layout
        everyone = convert(self._thread, parts, _gathered(layout, bits, uses_lanes=True))
        gathered, (before, totals) = everyone.layout, self.before(everyone, bits)
        in_registers = [bit for bit in bits if bit in gathered.registers]
        lane_steps, register_steps = in_binary(gathered.lanes), in_binary(in_registers)
        lane, register = (
            from_thread_bits([steps.get(bit, 0) if bit else 0 for bit in layout.threads])
            for steps in (lane_steps, register_steps)
        )
        own = []
        for group in gathered.groups(in_registers):
            picked = before[group[0]]
            for number, other in enumerate(group[1:], start=1):
                picked = select(eq(register, number), before[other], picked)
            own.append(picked if len(in_registers) == len(bits) else self._thread.from_lane(picked, lane))
        return own, totals

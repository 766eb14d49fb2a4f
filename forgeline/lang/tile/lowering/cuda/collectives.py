"""Reductions and scans: within each thread, then between lanes by shuffles, then between warps."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from forgeline.ir.expr import FALSE, TRUE, Expr, Op, binary, const, lt, ne, select
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.exchange import convert
from forgeline.lang.tile.lowering.cuda.layout import Bit, Fragment, Layout, bits_of, in_binary
from forgeline.lang.tile.lowering.cuda.thread import THREAD, from_thread_bits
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
    """Bit by bit, from the lowest: an element whose bit is set gains the total of the half that lies before it.

    Elements that do not exist come last, so they reach none that does.
    """
    layout, type_ = fragment.layout, fragment.values[0].type
    nothing = const(p.identity(op, type_), type_)
    totals, remaining = fragment, bits_of(axis)
    gains: list[Sequence[Expr]] = []
    while remaining:
        count = 1
        while remaining[0] in layout.warps and count < len(remaining) and remaining[count] in layout.warps:
            count += 1
        bits, remaining = remaining[:count], remaining[count:]
        gain, totals = _scan_step(tiles, totals, op, bits, nothing)
        gains.append(gain.spread(layout))

    def joined(a: Expr, b: Expr) -> Expr:
        return b if a is nothing else a if b is nothing else binary(op, a, b)

    # From the highest bit, so that neighbours share their sums.
    values = [functools.reduce(joined, parts) for parts in zip(*gains[::-1], fragment.values, strict=True)]
    return Fragment(layout, tiles.thread.lets(values))


def _scan_step(tiles: Tiles, totals: Fragment, op: Op, bits: list[Bit], nothing: Expr) -> tuple[Fragment, Fragment]:
    """What each part gains from those that come before it in these bits, and the totals without the bits."""
    (layout, values), thread = totals, tiles.thread
    if bits[0] in layout.registers:
        pairs = layout.groups(bits)
        before = {second: values[first] for first, second in pairs}
        gain = [before.get(register, nothing) for register in range(layout.size)]
        sums = [binary(op, values[first], values[second]) for first, second in pairs]
    elif bits[0] in layout.lanes:
        place = layout.lanes.index(bits[0])
        others = [thread.from_partner(value, place) for value in values]
        gain = [select(ne(THREAD & 1 << place, 0), other, nothing) for other in others]
        sums = [binary(op, value, other) for value, other in zip(values, others, strict=True)]
    else:
        everyone = convert(thread, totals, _gathered(layout, bits, uses_lanes=False))
        own = from_thread_bits([in_binary(bits).get(bit, 0) if bit else 0 for bit in layout.threads])
        groups = [[everyone.values[register] for register in group] for group in everyone.layout.groups(bits)]
        gain = [_tree(op, [select(lt(n, own), part, nothing) for n, part in enumerate(parts[:-1])]) for parts in groups]
        sums = [_tree(op, parts) for parts in groups]
    return Fragment(layout, thread.lets(gain)), Fragment(layout.without(bits), thread.lets(sums))

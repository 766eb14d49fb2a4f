"""The ways to run a loop whose `:` axes have lengths that only the call gives.

A row that fits stays in registers and is read once. One kernel serves all such lengths, since the host launches only
the warps that the row reaches. Short rows have a kernel of their own, with a warp for each. Longer ones are walked in
pieces.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forgeline.ir.expr import ONE, Expr, Op, const, le, maximum
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.alignment import Access, elements, shape_of
from forgeline.lang.tile.lowering.cuda.layout import WARP_SIZE, log2, most_registers
from forgeline.lang.tile.lowering.cuda.maths import with_quick_maths
from forgeline.lang.tile.lowering.cuda.online import OnlineRoller
from forgeline.lang.tile.lowering.cuda.variant import Elastic, Variant
from forgeline.lang.tile.lowering.rolling import Roller
from forgeline.lang.tile.lowering.uses import Uses

# The elements of a tile that a thread takes. An access of one element costs more registers and code than one of many.
_HELD = {True: 32, False: 16}
_WALKED = {True: 16, False: 8}
_SHORT, _LEAST = 8, 4
_PRODUCT_CAPACITY, _PRODUCT_PIECE = 128, 32


class Way(NamedTuple):
    variant: Variant
    conditions: tuple[Expr, ...] = ()
    scratch: p.Operations = ()  # The allocations that it needs.


def _shapes(loop: p.Loop) -> list[p.Shape]:
    shapes = [value.shape for value in visit.values(loop.body).values()]
    shapes += [shape_of(each) for each in visit.walk(loop.body) if isinstance(each, Access)]
    return list(dict.fromkeys([(), *shapes]))


def _largest(shapes: Sequence[p.Shape], long: Sequence[p.Axis], size: int) -> int:
    """Of the tiles that have some of these axes, if each were of this size."""
    counts = [(sum(axis in long for axis in shape), [axis for axis in shape if axis not in long]) for shape in shapes]
    return max(elements(others) << log2(size) * count for count, others in counts if count)


def _capacity(shapes: Sequence[p.Shape], long: Sequence[p.Axis], budget: int) -> int:
    size = 1
    while _largest(shapes, long, 2 * size) <= budget:
        size *= 2
    return size


def _is_too_long(axis: p.Axis, shapes: Sequence[p.Shape], threads: int, has_products: bool) -> bool:
    """For an axis of constant size."""
    size = axis.size.data
    if axis.size is not axis.length or axis.piece or has_products:
        return bool(axis.size is axis.length and size > (axis.piece or 2 * _PRODUCT_CAPACITY))
    tiles = [[each for each in shape if each.size.op is Op.CONST] for shape in shapes if axis in shape]
    return bool(size > WARP_SIZE and max(map(elements, tiles)) > 2 * threads * _HELD[True])


def ways(general: Variant, *, is_wide: bool) -> Iterator[Way]:
    """In the order in which to try them. The last takes any length."""
    variant = general._replace(is_wide=is_wide)
    shapes, threads = _shapes(variant.loop), variant.warps * WARP_SIZE
    products = [each for each in visit.walk(variant.loop.body) if isinstance(each, p.Dot)]
    owned = {span.axis for each in visit.walk((variant.loop,)) if isinstance(each, p.Loop) for span in each.ranges}
    whole = list(dict.fromkeys(axis for shape in shapes for axis in shape if axis not in owned))
    unknown = [axis for axis in whole if axis.size.op is not Op.CONST]
    cut = [axis for axis in whole if axis not in unknown and _is_too_long(axis, shapes, threads, bool(products))]
    if not unknown and not cut:
        yield Way(_fitted(variant))
        return
    if not cut and not products:
        yield from _in_registers(variant, unknown)
    elif not cut and any(axis in each.result.shape for each in products for axis in unknown):
        # A product's operands pass through shared memory anyway, so only its result is worth keeping whole.
        held = _HELD[True] * (4 if any(each.left.type.bits == 16 for each in products) else 2)
        capacity = min(_capacity(shapes, unknown, threads * held), _PRODUCT_CAPACITY)
        yield _held(variant, {axis: axis.piece or capacity for axis in unknown})
    yield _walked(variant, unknown + cut, is_product=bool(products))


def _walked(variant: Variant, long: Sequence[p.Axis], *, is_product: bool) -> Way:
    budget = variant.warps * WARP_SIZE * _WALKED[variant.is_wide]
    piece = _PRODUCT_PIECE if is_product else _capacity(_shapes(variant.loop), long, budget)
    roller = Roller if variant.target.has("strict_float") else OnlineRoller
    rolling = roller(variant.loop, lambda axis: axis.piece or piece if axis in long else None, variant.signature)
    loop = dataclasses.replace(variant.loop, body=rolling.block(variant.loop.body))
    return Way(_fitted(variant._replace(name=f"{variant.name}_long", loop=loop)), (), tuple(rolling.allocations))


def _fitted(variant: Variant) -> Variant:
    """With the GPU's own maths, and without warps that would have next to nothing to do."""
    variant = variant._replace(loop=with_quick_maths(variant.loop, variant.target))
    if any(isinstance(each, p.Dot) for each in visit.walk(variant.loop.body)):
        return variant
    needed = max(map(elements, _shapes(variant.loop))) // (WARP_SIZE * _LEAST)
    return variant._replace(warps=max(min(variant.warps, needed), 1))


def _held(variant: Variant, capacities: dict[p.Axis, int]) -> Way:
    sized = {axis.name: dataclasses.replace(axis, size=const(size)) for axis, size in capacities.items()}
    loop = visit.map_axes(variant.loop, lambda axis: sized.get(axis.name, axis))
    return Way(_fitted(variant._replace(loop=loop)), tuple(le(axis.size, size) for axis, size in capacities.items()))


def _spare_warp_bits(variant: Variant, long: Sequence[p.Axis]) -> int:
    """Warps go to the rows of a tile first. Those that are left divide the row, if the other tiles can do without."""
    needed = 1
    for shape in _shapes(variant.loop):
        places = [place for place, axis in enumerate(shape) if axis in long]
        if len(places) > 1:
            return 0
        needed = max(needed, elements(shape[: places[0]]) if places else elements(shape) // (WARP_SIZE * _HELD[True]))
    return max(log2(variant.warps) - log2(needed), 0)


def _held_by_a_thread(variant: Variant, long: Sequence[p.Axis]) -> int:
    """Fewer elements, where several rows must wait for one reduction and would not fit in the registers together."""
    uses = Uses(variant.loop, variant.signature)
    lives = [
        (uses.definitions[name].time, uses.last_time(value), max(value.type.bytes // 4, 1))
        for name, value in uses.values.items()
        if any(axis in long for axis in value.shape)
    ]
    waits = [each for each in uses.definitions.values() if isinstance(each.operation, p.Reduce | p.Scan | p.Loop)]
    words = max((sum(size for start, end, size in lives if start <= at.time < end) for at in waits), default=1)
    fitting = most_registers(variant.warps) // 2 >> log2(words)
    return max(min(_HELD[variant.is_wide], fitting if variant.is_wide else fitting // 2), _LEAST)


def _in_registers(variant: Variant, long: Sequence[p.Axis]) -> Iterator[Way]:
    shapes = _shapes(variant.loop)
    capacity = _capacity(shapes, long, variant.warps * WARP_SIZE * _held_by_a_thread(variant, long))
    capacities = {axis: axis.piece or capacity for axis in long}
    held, least = _held(variant, capacities), min(capacities.values())
    variant = variant._replace(warps=held.variant.warps)
    bits = min(_spare_warp_bits(variant, long), log2(least))
    few = variant.warps >> bits if bits else max(variant.warps // _SHORT, 1)
    short = _capacity(shapes, long, few * WARP_SIZE * _SHORT)
    if variant.is_wide and _SHORT <= short <= least // _LEAST:
        yield _held(variant._replace(name=f"{variant.name}_short", warps=few), dict.fromkeys(long, short))
    if bits:
        reached = [(axis.size - 1) // (size >> bits) + 1 for axis, size in capacities.items()]
        elastic = Elastic(tuple(axis.name for axis in long), bits, functools.reduce(maximum, reached, ONE))
        held = held._replace(variant=held.variant._replace(elastic=elastic))
    yield held

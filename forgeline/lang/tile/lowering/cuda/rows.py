"""The ways to run a loop whose `:` axes have lengths that only the call gives.

A row that fits stays in registers and is read once. One kernel serves all such lengths, since the host launches only
the warps that the row reaches. Short rows have a kernel of their own, with a warp for each. Longer ones are walked in
pieces.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forgeline.ir.expr import Expr, Op, const, le
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.alignment import Access, elements, shape_of
from forgeline.lang.tile.lowering.cuda.layout import WARP_SIZE, log2
from forgeline.lang.tile.lowering.cuda.variant import Variant
from forgeline.lang.tile.lowering.rolling import roll_axes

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
    return max(size**count * elements(others) for count, others in counts if count)


def _capacity(shapes: Sequence[p.Shape], long: Sequence[p.Axis], budget: int) -> int:
    size = 1
    while _largest(shapes, long, 2 * size) <= budget:
        size *= 2
    return size


def ways(general: Variant, *, is_wide: bool) -> Iterator[Way]:
    """In the order in which to try them. The last takes any length."""
    variant = general._replace(is_wide=is_wide)
    shapes, threads = _shapes(variant.loop), variant.warps * WARP_SIZE
    products = [each for each in visit.walk(variant.loop.body) if isinstance(each, p.Dot)]
    owned = {span.axis for each in visit.walk((variant.loop,)) if isinstance(each, p.Loop) for span in each.ranges}
    whole = list(dict.fromkeys(axis for shape in shapes for axis in shape if axis not in owned))
    unknown = [axis for axis in whole if axis.size.op is not Op.CONST]
    most = _PRODUCT_CAPACITY * 2 if products else threads * _HELD[True]
    cut = [
        axis
        for axis in whole
        if axis.size is axis.length and axis not in unknown and axis.size.data > (axis.piece or most)
    ]
    if not unknown and not cut:
        yield Way(_fitted(variant))
        return
    # A product's operands pass through shared memory anyway, so only its result is worth keeping whole.
    if not cut and (not products or any(axis in each.result.shape for each in products for axis in unknown)):
        capacity = _PRODUCT_CAPACITY if products else _capacity(shapes, unknown, threads * _HELD[is_wide])
        held = _held(variant, {axis: axis.piece or capacity for axis in unknown})
        if len(unknown) == 1 and not products:
            held = held._replace(variant=_elastic(held.variant, unknown[0].name))
            yield from _short(variant, unknown[0], held.variant) if is_wide else ()
        yield held
    long = unknown + cut
    piece = _PRODUCT_PIECE if products else _capacity(shapes, long, threads * _WALKED[is_wide])
    *scratch, loop = roll_axes(
        variant.loop, lambda axis: axis.piece or piece if axis in long else None, variant.signature
    )
    assert isinstance(loop, p.Loop)
    yield Way(_fitted(variant._replace(name=f"{variant.name}_long", loop=loop)), (), tuple(scratch))


def _fitted(variant: Variant) -> Variant:
    """Without warps that would have next to nothing to do."""
    if any(isinstance(each, p.Dot) for each in visit.walk(variant.loop.body)):
        return variant
    needed = max(map(elements, _shapes(variant.loop))) // (WARP_SIZE * _LEAST)
    return variant._replace(warps=max(min(variant.warps, needed), 1))


def _held(variant: Variant, capacities: dict[p.Axis, int]) -> Way:
    sized = {axis.name: dataclasses.replace(axis, size=const(size)) for axis, size in capacities.items()}
    loop = visit.map_axes(variant.loop, lambda axis: sized.get(axis.name, axis))
    return Way(_fitted(variant._replace(loop=loop)), tuple(le(axis.length, size) for axis, size in capacities.items()))


def _elastic(variant: Variant, name: str) -> Variant:
    """Warps go to the rows of a tile first. Those that are left divide the row, if the other tiles can do without."""
    shapes = _shapes(variant.loop)
    axis = next(each for shape in shapes for each in shape if each.name == name)
    rows = max(elements(shape[: shape.index(axis)]) for shape in shapes if axis in shape)
    others = max(elements(shape) for shape in shapes if axis not in shape) // (WARP_SIZE * _HELD[True])
    bits = min(log2(variant.warps) - log2(max(rows, others)), log2(axis.size.data))
    is_known = not axis.length.free & visit.values(variant.loop.body).keys()
    return variant._replace(elastic=axis, elastic_bits=bits) if bits > 0 and is_known else variant


def _short(variant: Variant, axis: p.Axis, held: Variant) -> Iterator[Way]:
    shapes, warps = _shapes(variant.loop), held.warps >> held.elastic_bits
    capacity = _capacity(shapes, [axis], warps * WARP_SIZE * _SHORT)
    if held.elastic and _SHORT <= capacity < held.elastic.size.data:
        yield _held(variant._replace(name=f"{variant.name}_short", warps=warps), {axis: capacity})

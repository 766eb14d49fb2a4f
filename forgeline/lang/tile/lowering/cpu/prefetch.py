"""Keep memory busy during a pass over a tile that is already in the cache.

In a softmax the first pass waits for memory, the second computes, and the third waits again to write. So the second
nest of a shape asks for what the next turn will load, and for the lines that this turn will store to.
"""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.ir.expr import ONE, TRUE, Expr
from forgeline.ir.stmt import Block, Prefetch
from forgeline.ir.types import Type
from forgeline.ir.visit import substitute
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.elements import Elements, Lanes, Tiles
from forgeline.lang.tile.lowering.cpu.sinks import Sink
from forgeline.lang.tile.lowering.cpu.vectors import offset_of

_LINE_BYTES = 64
_MOST_STREAMS = 4

_Place = tuple[p.Array, tuple[p.Index, ...]]


def lookahead(tiles: Tiles, loop: p.Loop, sinks: Sequence[Sink]) -> list[Sink]:
    """For a nest in this loop's own body, a sink that prefetches, if there is anything to ask for."""
    shape, own = set(sinks[0].shape), [sink.access for sink in sinks]
    fastest = loop.ranges[loop.order[-1] if loop.order else -1].axis
    advance = {fastest.begin.data: fastest.begin + fastest.size}
    places: dict[_Place, None] = {}
    for op in loop.body:
        if not isinstance(op, p.Load | p.Store) or not _is_regular(tiles, op) or any(op is each for each in own):
            continue
        names = {name for index in op.indices for name in index.offset.free}
        if {index.axis for index in op.indices} - {None} != shape:
            continue
        if isinstance(op, p.Store):
            places[op.array, op.indices] = None
        elif fastest.begin.data in names:
            places[op.array, tuple(p.Index(substitute(i.offset, advance), i.axis) for i in op.indices)] = None
    return [_Fetch(sinks[0].shape, list(places)[:_MOST_STREAMS])] if places else []


def rows_ahead(tiles: Tiles, value: p.Value, axis: p.Axis, distance: int) -> Sink:
    """Ask for what a fused value loads some rows on. The processor does not foresee a step from page to page."""
    places = [
        (op.array, tuple(p.Index(i.offset + distance, axis) if i.axis == axis else i for i in op.indices))
        for op in tiles.sources([value.element]).loads
        if axis in (index.axis for index in op.indices) and _is_regular(tiles, op)
    ]
    return _Fetch(value.shape, places[:_MOST_STREAMS])


def _is_regular(tiles: Tiles, op: p.Load | p.Store) -> bool:
    return op.mask is TRUE and all(index.offset.free.isdisjoint(tiles.uses.values) for index in op.indices)


class _Fetch(Sink):
    def __init__(self, shape: p.Shape, places: list[_Place]) -> None:
        self.shape, self.reads, self._places = shape, [], places

    def step(self, at: Lanes) -> None:
        for array, indices in self._places if at.exists is None else ():
            if indices[-1].axis == at.axis:
                first = Elements(at.tiles, at.positions | {at.axis.name: at.start})
                strides = [*(dim.stride for dim in array.dims[:0:-1]), ONE]
                offset = offset_of([first.of(index.expr) for index in indices], strides)
                at.statements += line_prefetches(array.name, offset, at.lanes, array.type)


def line_prefetches(buffer: str, offset: Expr, count: int, type_: Type) -> Block:
    return tuple(Prefetch(buffer, (offset + at,)) for at in range(0, count, _LINE_BYTES // type_.bytes))

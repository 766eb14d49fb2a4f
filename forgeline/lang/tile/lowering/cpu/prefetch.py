"""Keep memory busy during a pass over a tile that is already in the cache.

In a softmax the first pass waits for memory, the second computes, and the third waits again to write. So the second
asks for what the next turn will load, and for the lines that this turn will store to. Where no pass computes much,
the one that writes asks for the next loads, so that at least reading and writing overlap.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from forgeline.ir.expr import FALSE, ONE, TRUE, Expr, minimum, select
from forgeline.ir.stmt import Block, Prefetch
from forgeline.ir.types import Type
from forgeline.ir.visit import substitute
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.elements import Elements, Lanes, Tiles
from forgeline.lang.tile.lowering.cpu.fusion import WORTH_STORING, cost
from forgeline.lang.tile.lowering.cpu.nests import sources_of
from forgeline.lang.tile.lowering.cpu.processor import LINE_BYTES
from forgeline.lang.tile.lowering.cpu.sinks import Sink
from forgeline.lang.tile.lowering.cpu.streaming import is_streamed
from forgeline.lang.tile.lowering.cpu.vectors import offset_of

ROWS_AHEAD = 4
_MOST_STREAMS = 4


class _Place(NamedTuple):
    array: p.Array
    indices: tuple[p.Index, ...]
    is_skipped: Expr = FALSE


class Lookahead:
    """Chooses what each nest in the body of a loop asks for."""

    def __init__(self, tiles: Tiles, loop: p.Loop) -> None:
        self._tiles, self._loop = tiles, loop
        self._passes: Counter[frozenset[p.Axis]] = Counter()
        self._has_loaded: set[frozenset[p.Axis]] = set()

    def sinks(self, nest: Sequence[Sink]) -> list[Sink]:
        """For the next nest."""
        shape, own = frozenset(nest[0].shape), [sink.access for sink in nest]
        self._passes[shape] += 1
        if len(shape) > 1 and self._passes[shape] == 1:
            return self._gathered_rows(nest)
        if not shape or self._passes[shape] == 1:
            return []
        accesses = [op for op in self._loop.body if isinstance(op, p.Load | p.Store) and self._covers(op, shape)]
        stores = [op for op in accesses if isinstance(op, p.Store)]
        is_writing = any(isinstance(access, p.Store) for access in own)
        is_costly = cost(sources_of(self._tiles, nest).exprs) >= WORTH_STORING
        places = []
        if shape not in self._has_loaded and (is_costly or is_writing or not stores):
            self._has_loaded.add(shape)
            places += [place for op in accesses if isinstance(op, p.Load) and (place := self._in_next_turn(op))]
        if self._passes[shape] == 2 and not is_writing:
            places += [_Place(op.array, op.indices, is_streamed(self._tiles, op, op.shape[-1])) for op in stores]
        return [_Fetch(nest[0].shape, places)] if places else []

    def _gathered_rows(self, nest: Sequence[Sink]) -> list[Sink]:
        *outer, last = nest[0].shape

        def is_chosen_earlier(op: p.Load) -> bool:
            """Then its indices have been computed and checked for the whole tile."""
            sources = self._tiles.sources(index.offset for index in op.indices)
            return all(last not in value.shape for value in (*sources.stored, *(each.result for each in sources.loads)))

        gathers = [op for op in sources_of(self._tiles, nest).loads if op.indices and not _is_regular(self._tiles, op)]
        places = [
            _Place(op.array, op.indices) for op in gathers if op.indices[-1].axis == last and is_chosen_earlier(op)
        ]
        return [_Fetch(nest[0].shape, places, outer[-1])] if places else []

    def _covers(self, op: p.Load | p.Store, shape: frozenset[p.Axis]) -> bool:
        return _is_regular(self._tiles, op) and {index.axis for index in op.indices} - {None} == shape

    def _in_next_turn(self, load: p.Load) -> _Place | None:
        fastest = self._loop.ranges[self._loop.order[-1] if self._loop.order else -1].axis
        advance = {fastest.begin.data: fastest.begin + fastest.size}
        indices = tuple(p.Index(substitute(index.offset, advance), index.axis) for index in load.indices)
        return None if indices == load.indices else _Place(load.array, indices)


def rows_ahead(tiles: Tiles, value: p.Value, axis: p.Axis, distance: int) -> Sink:
    """Ask for what a fused value loads some rows on. The processor does not foresee a step from page to page."""
    places = [
        _Place(op.array, tuple(p.Index(i.offset + distance, axis) if i.axis == axis else i for i in op.indices))
        for op in tiles.sources([value.element]).loads
        if axis in (index.axis for index in op.indices) and _is_regular(tiles, op)
    ]
    return _Fetch(value.shape, places)


def _is_regular(tiles: Tiles, op: p.Load | p.Store) -> bool:
    return op.mask is TRUE and all(index.offset.free.isdisjoint(tiles.uses.values) for index in op.indices)


class _Fetch(Sink):
    def __init__(self, shape: p.Shape, places: list[_Place], later: p.Axis | None = None) -> None:
        """With `later`, they are taken some positions on along that axis, but within the tile."""
        self._later = later
        self.shape, self.reads, self._places = shape, [], list(dict.fromkeys(places))[:_MOST_STREAMS]

    def step(self, at: Lanes) -> None:
        positions = at.positions | {at.axis.name: at.start}
        if (later := self._later) and later != at.axis:
            positions[later.name] = minimum(positions[later.name] + ROWS_AHEAD, later.length - 1)
        first = Elements(at.tiles, positions)
        for array, indices, is_skipped in self._places if at.exists is None else ():
            if indices[-1].axis == at.axis:
                strides = [*(dim.stride for dim in array.dims[:0:-1]), ONE]
                offset = offset_of([first.of(index.expr) for index in indices], strides)
                at.statements += line_prefetches(array.name, select(is_skipped, 0, offset), at.lanes, array.type)


def line_prefetches(buffer: str, offset: Expr, count: int, type_: Type) -> Block:
    return tuple(Prefetch(buffer, (offset + at,)) for at in range(0, count, LINE_BYTES // type_.bytes))

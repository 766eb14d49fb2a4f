"""Start loads before they are needed, so that a block does not sit idle while they travel."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from forgeline.ir.expr import Expr, concat, const, load, lt, ramp
from forgeline.ir.stmt import Stage, Store
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.accesses import load_tile
from forgeline.lang.tile.lowering.cuda.alignment import Alignment, inner_axis
from forgeline.lang.tile.lowering.cuda.layout import WIDEST_BYTES, Fragment, Layout, log2
from forgeline.lang.tile.lowering.cuda.thread import both, unpacked
from forgeline.lang.tile.lowering.cuda.tiles import Tiles
from forgeline.lang.tile.lowering.grid import enter_tile, tile_count


def with_small_loads_first(body: p.Operations, is_small: Callable[[p.Value], bool]) -> p.Operations:
    """Move small loads, and what their indices need, above the first reduction of a stretch without effects."""
    end = next((at for at, op in enumerate(body) if op.BODIES or isinstance(op, p.Store | p.Print)), len(body))
    start = next((at for at, op in enumerate(body[:end]) if isinstance(op, p.Reduce | p.Scan)), end)
    early: list[p.Operation] = []
    late: list[p.Operation] = []
    waiting: set[str] = set()
    for op in body[start:end]:
        is_ready = all(waiting.isdisjoint(expr.free) for expr in visit.own_exprs(op))
        if isinstance(op, p.Map | p.Load) and is_ready and is_small(op.result) and _has_known_shape(op.result, waiting):
            early.append(op)
        else:
            late.append(op)
            waiting.update(value.name for value in visit.results(op))
    return (*body[:start], *early, *late, *body[end:])


def _has_known_shape(value: p.Value, waiting: set[str]) -> bool:
    return all(waiting.isdisjoint(axis.length.free) for axis in value.shape)


def can_run_ahead(load_: p.Load, loop: p.Loop) -> bool:
    """Whether only the loop's place decides what it loads, provided that nothing writes the array."""
    own = visit.values((loop,)).keys()
    exprs = [*visit.own_exprs(load_), *(axis.length for axis in load_.result.shape)]
    return len(loop.ranges) == 1 and all(own.isdisjoint(expr.free) for expr in exprs)


class Ahead:
    """A load of a serial loop that is made one turn early. It waits in registers, packed as it came."""

    def __init__(self, tiles: Tiles, alignment: Alignment, load_: p.Load, span: p.Range, layout: Layout) -> None:
        """Comes before the loop."""
        self._tiles, self._alignment, self._load, self._span, self._layout = tiles, alignment, load_, span, layout
        axis, type_ = inner_axis(load_), load_.array.type
        run = min(layout.run(axis.name), WIDEST_BYTES // type_.bytes) if axis and not type_.is_bool else 1
        self._groups = layout.groups([(axis.name, bit) for bit in range(log2(run))] if axis else [])
        self._buffer = tiles.thread.registers(type_, layout.size)
        self._fetch(const(0))

    def _fetch(self, number: Expr) -> None:
        thread = self._tiles.thread
        mask = both([self._load.mask, lt(number, tile_count(self._span))])
        with thread.nested() as statements:
            thread.add(*enter_tile(self._span, number))
            fragment = load_tile(self._tiles, self._alignment, dataclasses.replace(self._load, mask=mask), self._layout)
            for place, group in enumerate(self._groups):
                thread.add(Store(self._buffer, (self._index(place),), concat([fragment.values[r] for r in group])))
        thread.add(Stage("ahead", tuple(statements)))

    def _index(self, place: int) -> Expr:
        run = len(self._groups[0])
        return ramp(const(place * run), 1, run)

    def take(self, number: Expr) -> Fragment:
        """This turn's tile. The next one's load starts."""
        values: dict[int, Expr] = {}
        for place, group in enumerate(self._groups):
            vector = load(self._buffer, self._load.array.type.with_lanes(len(group)), self._index(place))
            values.update(zip(group, unpacked(self._tiles.thread.let(vector)), strict=True))
        self._fetch(number + 1)
        return Fragment(self._layout, tuple(values[register] for register in range(self._layout.size)))

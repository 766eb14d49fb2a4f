"""Copy the operands of a product into the layout that its inner loop reads.

Packing computes whatever is fused into an operand, and widens it to the result's type. Past an edge it repeats the
last row, or fills in ones. Zeros would leave any subnormal garbage in the result's padding as it is, and some
processors are a hundred times slower on that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from forgeline.ir.expr import FALSE, TRUE, ZERO, Expr, all_of, cast, const, eq, minimum, ramp, select, var
from forgeline.ir.stmt import Block, For
from forgeline.ir.types import Type
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.elements import Lanes, Tiles
from forgeline.lang.tile.lowering.cpu.nests import Span, row, vector_axis
from forgeline.lang.tile.lowering.cpu.prefetch import ROWS_AHEAD, line_prefetches, rows_ahead
from forgeline.lang.tile.lowering.cpu.sinks import Sink
from forgeline.lang.tile.lowering.cpu.vectors import transposed
from forgeline.lang.tile.lowering.cpu.workspace import Temporary, rounded_up
from forgeline.lang.tile.lowering.grid import steps


class Side(NamedTuple):
    """The part of one of an operand's two axes that is packed."""

    axis: p.Axis
    span: Span


def is_dense_along(tiles: Tiles, value: p.Value, axis: p.Axis, other: p.Axis) -> Expr:
    """Whether it is better read along `axis` than along `other`. For an argument, that is known only at run time."""
    sources = tiles.sources([value.element])
    is_usual = vector_axis(tiles, (other, axis), sources) == axis
    strides = [
        dim.stride
        for each in sources.loads
        if {axis, other} <= set(each.result.shape) and not each.array.is_scratch
        for index, dim in zip(each.indices, reversed(each.array.dims), strict=True)
        if index.axis == (other if is_usual else axis)
    ]
    if not strides:
        return TRUE if is_usual else FALSE
    is_turned = all_of(eq(stride, 1) for stride in strides)
    return ~is_turned if is_usual else is_turned


class _Pack(Sink):
    def __init__(self, value: p.Value, tile: Temporary, place: Callable[[Expr], list[Expr]], ahead: int = 0) -> None:
        """`place` gives the position in the tile of the first lane, from that on the operand's axis."""
        self.shape, self.reads = value.shape, [value.element]
        self._tile, self._place, self._ahead = tile, place, ahead

    def step(self, at: Lanes) -> None:
        element = cast(self._tile.type, at.vector(self.reads[0]))
        element = element if at.exists is None else select(at.exists, element, 1)
        *outer, first = self._place(at.start)
        at.statements.append(self._tile.store([*outer, ramp(first, 1, at.lanes)], element))
        if self._ahead and at.exists is None:
            place = self._tile.load([*outer, first + self._ahead]).args[0]
            at.statements += line_prefetches(self._tile.name, place, at.lanes, self._tile.type)


class Packer:
    def __init__(self, tiles: Tiles, value: p.Value, type_: Type, positions: Mapping[str, Expr]) -> None:
        """`positions` are those on the batch axes."""
        self._tiles, self._value, self._type, self._positions = tiles, value, type_, dict(positions)
        self._lanes = tiles.processor.lanes(type_)

    def _counter(self, name: str) -> Expr:
        return var(self._tiles.workspace.fresh(name))

    def rows(self, along: Side, axis: p.Axis, first: Expr, count: int, tile: Temporary) -> Block:
        """Those from position `first` on `axis` become the rows of the tile."""
        number, most = self._counter("row"), along.span.most or 1
        positions = self._positions | {axis.name: minimum(first + number, axis.length - 1)}
        sink = _Pack(self._value, tile, lambda start: [number, start - along.span.begin])
        narrow = min(self._lanes, 1 << (most - 1).bit_length())
        wide = next((narrow * factor for factor in (4, 2) if most % (narrow * factor) == 0), narrow)
        sinks = [sink, rows_ahead(self._tiles, self._value, axis, count)]
        return (For(number.data, ZERO, const(count), row(self._tiles, sinks, positions, *along, (wide, narrow))),)

    def panels(self, along: Side, down: Side, width: int, tile: Temporary) -> Block:
        """Each row of the tile is a panel, which holds `width` neighbours for one position after another."""
        number, first = self._counter("depth"), along.span.begin
        sink = _Pack(self._value, tile, lambda start: [(start - first) // width, number * width], ROWS_AHEAD * width)
        positions = self._positions | {down.axis.name: down.span.begin + number}
        sinks = [sink, rows_ahead(self._tiles, self._value, down.axis, ROWS_AHEAD)]
        return (For(number.data, ZERO, down.span.length, row(self._tiles, sinks, positions, *along, (width, width))),)

    def turned(
        self, along: Side, down: Side, multiples: tuple[int, int], tile: Temporary, place: Callable[..., list[Expr]]
    ) -> Block:
        """Pack a few rows at a time, and transpose them in squares of vectors. Counts are filled up to `multiples`.

        `place` gives a vector's position in the tile from its position along, and the number of its group down.
        """
        lanes, group, square = self._lanes, self._counter("group"), self._counter("square")
        width = rounded_up(const(along.span.most or 1), lanes)
        staged = self._tiles.workspace.array("staged", self._type, [const(lanes), width], 1)
        packing = self.rows(along, down.axis, down.span.begin + group * lanes, lanes, staged)
        source = square if multiples[0] == 1 else minimum(square, (along.span.length - 1) // lanes)
        columns = transposed([staged.load([const(at), ramp(source * lanes, 1, lanes)]) for at in range(lanes)])
        stores = tuple(tile.store(place(square * lanes + at, group), column) for at, column in enumerate(columns))
        squares = For(square.data, ZERO, steps(rounded_up(along.span.length, multiples[0]), lanes), stores)
        return (For(group.data, ZERO, steps(rounded_up(down.span.length, multiples[1]), lanes), (*packing, squares)),)

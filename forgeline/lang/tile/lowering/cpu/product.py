"""Matrix products, blocked for the caches and for the registers.

    for each piece of the columns, and of the depth:
        pack the right operand into panels, each as wide as the register block      stays in the second-level cache
        for each strip of rows, as high as the register block:
            pack the left operand's strip                                           stays in the first-level cache
            for each panel:  tile_product(result, strip, panel)                     stays in registers

Packing computes whatever is fused into an operand, and widens it to the result's type. The edges run the same code
as the rest: the result is padded, a strip repeats its last row, and a panel is filled up with ones. Zeros would leave
any subnormal garbage in the padding as it is, and some processors are a hundred times slower on that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from forgeline.ir.expr import ZERO, Expr, Op, all_of, cast, const, constant_of, eq, le, minimum, ramp, select, var
from forgeline.ir.stmt import Block, For, If, Let, TileProduct
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.elements import Lanes, Tiles
from forgeline.lang.tile.lowering.cpu.nests import Span, nest, row, vector_axis
from forgeline.lang.tile.lowering.cpu.prefetch import line_prefetches, rows_ahead
from forgeline.lang.tile.lowering.cpu.processor import Processor
from forgeline.lang.tile.lowering.cpu.sinks import Copy, Sink, Total
from forgeline.lang.tile.lowering.cpu.vectors import transposed
from forgeline.lang.tile.lowering.cpu.workspace import Temporary, rounded_up

_MOST_DEPTH_BYTES = 2048
_MOST_THIN_ROWS = 2
_ROWS_AHEAD = 4
_PIPELINED_PRODUCTS = 8  # With fewer totals than this, each waits for its last sum.


class RegisterBlock(NamedTuple):
    rows: int
    columns: int


def register_block(processor: Processor, dot: p.Dot) -> RegisterBlock:
    """The totals share the registers with a row of the panel and an element of the strip."""
    height, width = (constant_of(axis.size) for axis in dot.result.shape[-2:])
    lanes = processor.lanes(dot.result.type)
    # Narrow vectors are cheap to load from the second-level cache, and wide ones are not.
    vectors = {8: 1, 16: 2, 32: 4 if processor.vector_bytes == 16 else 2}[processor.registers]
    while vectors > 1 and width and width <= lanes * vectors // 2:
        vectors //= 2
    most = min((processor.registers - vectors - 2) // vectors, 14)

    def cycles(rows: int) -> int:
        return -(-(height or 240) // rows) * (4 * max(rows * vectors, _PIPELINED_PRODUCTS) + vectors + 1)

    return RegisterBlock(min(range(1, most + 1), key=cycles), lanes * vectors)


def result_tile(tiles: Tiles, dot: p.Dot) -> Temporary:
    return tiles.workspace.tile(dot.result, dot.result.shape[-1], register_block(tiles.processor, dot))


class _Pack(Sink):
    def __init__(self, value: p.Value, tile: Temporary, place: Callable[[Expr], list[Expr]], ahead: int = 0) -> None:
        """`place` gives the position in the tile of the first lane, from that on the operand's axis."""
        self.shape, self.reads, self._tile, self._place = value.shape, [value.element], tile, place
        self._ahead = ahead

    def step(self, at: Lanes) -> None:
        element = cast(self._tile.type, at.vector(self.reads[0]))
        element = element if at.exists is None else select(at.exists, element, 1)
        *outer, first = self._place(at.start)
        at.statements.append(self._tile.store([*outer, ramp(first, 1, at.lanes)], element))
        if self._ahead and at.exists is None:
            place = self._tile.load([*outer, first + self._ahead]).args[0]
            at.statements += line_prefetches(self._tile.name, place, at.lanes, self._tile.type)


class _Product:
    def __init__(self, tiles: Tiles, dot: p.Dot, result: Temporary) -> None:
        self._tiles, self._dot, self._result = tiles, dot, result
        *batch, self._m, self._n = dot.result.shape
        self._batch = {axis: self._counter(axis.name) for axis in batch}
        self._positions = {axis.name: position for axis, position in self._batch.items()}
        self._block = register_block(tiles.processor, dot)
        self._type = type_ = dot.result.type
        self._lanes = tiles.processor.lanes(type_)
        self._depth = self._piece(dot.axis, _MOST_DEPTH_BYTES // type_.bytes)
        fitting = tiles.processor.cache_bytes // 2 // type_.bytes // (self._depth.most or 1)
        self._columns = self._piece(self._n, max(1 << fitting.bit_length() - 1, self._block.columns))
        depth = rounded_up(const(self._depth.most or 1), self._lanes)
        panels = const(-(-(self._columns.most or 1) // self._block.columns))
        self._strip = tiles.workspace.array("strip", type_, [const(self._block.rows), depth], 1)
        self._panels = tiles.workspace.array("panels", type_, [panels, const(depth.data * self._block.columns)], 1)
        self._depth_size = depth

    def _counter(self, name: str) -> Expr:
        return var(self._tiles.workspace.fresh(name))

    def _piece(self, axis: p.Axis, most: int) -> Span:
        size = constant_of(axis.size)
        if size is not None and size <= most:
            return Span.whole(axis)
        return Span(self._counter(f"{axis.name}.first"), self._counter(f"{axis.name}.count"), most)

    def _over_pieces(self, axis: p.Axis, span: Span, body: Block) -> Block:
        if span.begin is ZERO:
            return body
        piece, size = self._counter(f"{axis.name}.piece"), span.most or 1
        lets = Let(span.begin.data, piece * size), Let(span.count.data, minimum(axis.length - span.begin, size))
        return (For(piece.data, ZERO, _steps(axis.length, size), lets + body),)

    def statements(self) -> Block:
        dot, height = self._dot, constant_of(self._m.size)
        if dot.addend is None:
            start = nest(self._tiles, [Copy(const(0, self._type), dot.result.shape, self._result)])
        elif self._tiles.stored.get(dot.addend.name) != self._result:
            start = nest(self._tiles, [Copy(dot.addend.element, dot.result.shape, self._result)])
        else:
            start = ()
        if height is not None and height <= _MOST_THIN_ROWS:
            return start + self._thin()
        is_fresh = dot.addend is None and self._depth.begin is ZERO
        thin, blocked = (start if is_fresh else ()) + self._thin(), self._blocked(is_fresh)
        return (*(() if is_fresh else start), If(le(self._m.length, _MOST_THIN_ROWS), thin, blocked))

    def _thin(self) -> Block:
        """With so few rows, packing the right operand would cost more than using it."""
        dot, tiles = self._dot, self._tiles
        terms = p.Value(tiles.workspace.fresh("terms"), self._type, (*dot.result.shape[:-1], dot.axis, self._n))
        tiles.uses.values[terms.name] = terms
        tiles.fused[terms.name] = p.Map(terms, cast(self._type, dot.left.element) * cast(self._type, dot.right.element))

        def along(axis: p.Axis, other: p.Axis) -> Block:
            total = Total(p.Reduce(dot.result, terms, Op.ADD, (dot.axis,)), self._result)
            return nest(tiles, [total, rows_ahead(tiles, dot.right, other, _ROWS_AHEAD)], axis)

        return self._by_layout(lambda: along(self._n, dot.axis), lambda: along(dot.axis, self._n))

    def _blocked(self, is_fresh: bool) -> Block:
        packing = self._by_layout(self._pack_across, self._pack_down)
        body = self._over_pieces(self._dot.axis, self._depth, packing + self._strips(is_fresh))
        body = self._over_pieces(self._n, self._columns, body)
        for axis, position in reversed(self._batch.items()):
            body = (For(position.data, ZERO, axis.length, body),)
        return body

    def _strips(self, is_fresh: bool) -> Block:
        (rows, columns), strip, panel = self._block, self._counter("strip"), self._counter("panel")
        corner = [*self._batch.values(), strip * rows, self._columns.begin + panel * columns]
        product = TileProduct(
            (self._result.load(corner), self._result.strides[-2]),
            (self._strip.load([ZERO, ZERO]), self._strip.strides[0]),
            (self._panels.load([panel, ZERO]), const(columns)),
            (rows, columns),
            self._depth.count,
            replaces=is_fresh,
        )
        packing = self._pack_rows(self._dot.left, self._m, strip * rows, self._strip, rows)
        products = For(panel.data, ZERO, _steps(self._columns.count, columns), (product,))
        return (For(strip.data, ZERO, _steps(self._m.length, rows), (*packing, products)),)

    def _pack_rows(self, value: p.Value, axis: p.Axis, first: Expr, tile: Temporary, rows: int) -> Block:
        """Rows along the depth, for some positions on the operand's other axis."""
        number, depth = self._counter("row"), self._depth
        positions = self._positions | {axis.name: minimum(first + number, axis.length - 1)}
        sink = _Pack(value, tile, lambda start: [number, start - depth.begin])
        narrow = min(self._lanes, 1 << ((depth.most or 1) - 1).bit_length())
        wide = next(
            narrow * factor for factor in (4, 2, 1) if factor == 1 or (depth.most or 1) % (narrow * factor) == 0
        )
        body = row(
            self._tiles,
            [sink, rows_ahead(self._tiles, value, axis, rows)],
            positions,
            self._dot.axis,
            depth,
            (wide, narrow),
        )
        return (For(number.data, ZERO, const(rows), body),)

    def _by_layout(self, across: Callable[[], Block], down: Callable[[], Block]) -> Block:
        """Go along whichever axis the right operand is dense on. For an argument, that is known only at run time."""
        right = self._dot.right
        sources = self._tiles.sources([right.element])
        is_across = vector_axis(self._tiles, (self._dot.axis, self._n), sources) == self._n
        usual, other = (across, down) if is_across else (down, across)
        unusual = self._dot.axis if is_across else self._n
        strides = [
            dim.stride
            for each in sources.loads
            if {self._dot.axis, self._n} <= set(each.result.shape) and not each.array.is_scratch
            for index, dim in zip(each.indices, reversed(each.array.dims), strict=True)
            if index.axis == unusual
        ]
        return (If(all_of(eq(stride, 1) for stride in strides), other(), usual()),) if strides else usual()

    def _pack_across(self) -> Block:
        number, width, first = self._counter("depth"), self._block.columns, self._columns.begin
        sink = _Pack(
            self._dot.right, self._panels, lambda start: [(start - first) // width, number * width], _ROWS_AHEAD * width
        )
        positions = self._positions | {self._dot.axis.name: self._depth.begin + number}
        body = row(
            self._tiles,
            [sink, rows_ahead(self._tiles, self._dot.right, self._dot.axis, _ROWS_AHEAD)],
            positions,
            self._n,
            self._columns,
            (width, width),
        )
        return (For(number.data, ZERO, self._depth.count, body),)

    def _pack_down(self) -> Block:
        """A few columns at a time are packed as rows, and then transposed in squares of vectors."""
        lanes, width = self._lanes, self._block.columns
        staged = self._tiles.workspace.array("columns", self._type, [const(lanes), self._depth_size], 1)
        group, square = self._counter("group"), self._counter("square")
        packing = self._pack_rows(self._dot.right, self._n, self._columns.begin + group * lanes, staged, lanes)
        rows = [staged.load([const(at), ramp(square * lanes, 1, lanes)]) for at in range(lanes)]
        panel, column = group // (width // lanes), group % (width // lanes) * lanes
        stores = tuple(
            self._panels.store([panel, ramp((square * lanes + at) * width + column, 1, lanes)], vector)
            for at, vector in enumerate(transposed(rows))
        )
        squares = For(square.data, ZERO, _steps(self._depth.count, lanes), stores)
        return (For(group.data, ZERO, _steps(self._columns.count, width) * (width // lanes), (*packing, squares)),)


def _steps(count: Expr, size: int) -> Expr:
    return (count - 1) // size + 1


def multiply(tiles: Tiles, dot: p.Dot, result: Temporary) -> Block:
    """`result` is from `result_tile`. It may hold the addend, or what the addend is computed from."""
    return _Product(tiles, dot, result).statements()

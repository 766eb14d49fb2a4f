"""Matrix products, blocked for the caches and for the registers.

    for each piece of the columns, and of the depth:
        pack the right operand into panels, each as wide as the register block      stays in the second-level cache
        for each strip of rows, as high as the register block:
            pack the left operand's strip                                           stays in the first-level cache
            for each panel:  tile_product(result, strip, panel)                     stays in registers

The edges run the same code as the rest, since the result and the packed operands are padded.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from forgeline.ir.expr import (
    FALSE,
    TRUE,
    ZERO,
    Expr,
    Op,
    cast,
    const,
    constant_of,
    eq,
    le,
    minimum,
    ramp,
    select,
    var,
)
from forgeline.ir.stmt import Block, For, If, Let, TileProduct
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.elements import Tiles
from forgeline.lang.tile.lowering.cpu.nests import Span, nest
from forgeline.lang.tile.lowering.cpu.packing import Packer, Side, is_dense_along
from forgeline.lang.tile.lowering.cpu.prefetch import ROWS_AHEAD, rows_ahead
from forgeline.lang.tile.lowering.cpu.processor import Processor
from forgeline.lang.tile.lowering.cpu.sinks import Copy, Total
from forgeline.lang.tile.lowering.cpu.workspace import Temporary, rounded_up
from forgeline.lang.tile.lowering.grid import steps

_MOST_DEPTH_BYTES = 2048
_MOST_THIN_ROWS = 2
_BAND_ROWS = 60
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


def _either(condition: Expr, then: Callable[[], Block], otherwise: Callable[[], Block]) -> Block:
    if condition is TRUE or condition is FALSE:
        return then() if condition is TRUE else otherwise()
    return (If(condition, then(), otherwise()),)


class _Product:
    def __init__(self, tiles: Tiles, dot: p.Dot, result: Temporary) -> None:
        self._tiles, self._dot, self._result = tiles, dot, result
        *batch, self._m, self._n = dot.result.shape
        self._batch = {axis: self._counter(axis.name) for axis in batch}
        self._block = register_block(tiles.processor, dot)
        self._type = type_ = dot.result.type
        self._lanes = tiles.processor.lanes(type_)
        self._depth = self._piece(dot.axis, _MOST_DEPTH_BYTES // type_.bytes)
        self._depth_size = rounded_up(const(self._depth.most or 1), self._lanes)
        fitting = tiles.processor.cache_bytes // 2 // type_.bytes // (self._depth.most or 1)
        self._columns = self._piece(self._n, max(1 << fitting.bit_length() - 1, self._block.columns))

    def _packer(self, operand: p.Value) -> Packer:
        positions = {axis.name: position for axis, position in self._batch.items()}
        return Packer(self._tiles, operand, self._type, positions)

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
        lets = Let(span.begin.data, piece * size), Let(span.length.data, minimum(axis.length - span.begin, size))
        return (For(piece.data, ZERO, steps(axis.length, size), lets + body),)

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
            return nest(tiles, [total, rows_ahead(tiles, dot.right, other, ROWS_AHEAD)], axis)

        is_across = is_dense_along(tiles, dot.right, self._n, dot.axis)
        return _either(is_across, lambda: along(self._n, dot.axis), lambda: along(dot.axis, self._n))

    def _blocked(self, is_fresh: bool) -> Block:
        width = self._block.columns
        sizes = [const(-(-(self._columns.most or 1) // width)), const(self._depth_size.data * width)]
        panels = self._tiles.workspace.array("panels", self._type, sizes, 1)
        body = self._pack_right(panels) + self._strips(panels, is_fresh)
        body = self._over_pieces(self._n, self._columns, self._over_pieces(self._dot.axis, self._depth, body))
        for axis, position in reversed(self._batch.items()):
            body = (For(position.data, ZERO, axis.length, body),)
        return body

    def _pack_right(self, panels: Temporary) -> Block:
        dot, lanes, width = self._dot, self._lanes, self._block.columns
        packer, columns, depth = self._packer(dot.right), Side(self._n, self._columns), Side(dot.axis, self._depth)

        def place(step: Expr, group: Expr) -> list[Expr]:
            return [group // (width // lanes), ramp(step * width + group % (width // lanes) * lanes, 1, lanes)]

        return _either(
            is_dense_along(self._tiles, dot.right, self._n, dot.axis),
            lambda: packer.panels(columns, depth, width, panels),
            lambda: packer.turned(depth, columns, (1, width), panels, place),
        )

    def _strips(self, panels: Temporary, is_fresh: bool) -> Block:
        """A left operand that is dense along its rows is packed a band of strips at a time, to use whole lines."""
        dot, lanes, (rows, columns) = self._dot, self._lanes, self._block
        strip, panel = self._counter("strip"), self._counter("panel")
        packer, depth, first = self._packer(dot.left), Side(dot.axis, self._depth), strip * rows
        is_plain = is_dense_along(self._tiles, dot.left, dot.axis, self._m)
        band = 1 if is_plain is TRUE else -(-min(constant_of(self._m.size) or _BAND_ROWS, _BAND_ROWS) // rows)
        height = const(rows) if is_plain is TRUE else rounded_up(const(band * rows), lanes)
        strips = self._tiles.workspace.array("strips", self._type, [height, self._depth_size], 1)

        def turned() -> Block:
            own = Side(self._m, Span(first, minimum(self._m.length - first, band * rows), band * rows))
            packing = packer.turned(
                own, depth, (rows, 1), strips, lambda at, group: [at, ramp(group * lanes, 1, lanes)]
            )
            return (If(eq(strip % band, 0), packing),)

        packing = _either(is_plain, lambda: packer.rows(depth, self._m, first, rows, strips), turned)
        corner = [*self._batch.values(), first, self._columns.begin + panel * columns]
        product = TileProduct(
            (self._result.load(corner), self._result.strides[-2]),
            (strips.load([select(is_plain, 0, strip % band * rows), ZERO]), strips.strides[0]),
            (panels.load([panel, ZERO]), const(columns)),
            (rows, columns),
            self._depth.length,
            replaces=is_fresh,
        )
        products = For(panel.data, ZERO, steps(self._columns.length, columns), (product,))
        return (For(strip.data, ZERO, steps(self._m.length, rows), (*packing, products)),)


def multiply(tiles: Tiles, dot: p.Dot, result: Temporary) -> Block:
    """`result` is from `result_tile`. It may hold the addend, or what the addend is computed from."""
    return _Product(tiles, dot, result).statements()

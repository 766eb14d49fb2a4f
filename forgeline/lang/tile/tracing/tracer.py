"""The engine that turns operations on tiles into a program."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from forgeline.ir import expr as ir
from forgeline.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Op, cast, const, constant_of, le, var
from forgeline.ir.stmt import Fault, Message
from forgeline.ir.types import BOOL, INT32, UINT32, Type
from forgeline.ir.visit import substitute
from forgeline.lang import routines
from forgeline.lang.script.code import folded
from forgeline.lang.script.values import mapped
from forgeline.lang.tile import dtypes, maths
from forgeline.lang.tile import program as p
from forgeline.lang.tile.elementwise import PRIMITIVES, converted, lifted
from forgeline.lang.tile.engine import Callee, Engine
from forgeline.lang.tile.errors import IncorrectTileUsage, ShapeMismatch, TypeInferenceError
from forgeline.lang.tile.knobs import LARGEST_BLOCK
from forgeline.lang.tile.loops import Span, Tile, Tiling
from forgeline.lang.tile.tracing.axes import Axes, expr_of, is_fixed, shape_of, size_of
from forgeline.lang.tile.tracing.builder import Builder, Level
from forgeline.lang.tile.value import UNIT, Dim, Size, TileValue, shape_text

_DEEPEST_INLINE = 12
_EUCLIDEAN = {"floor_divide": Op.DIV, "remainder": Op.MOD}  # The same as Python's, for a positive divisor.
_NEUTRAL = {Op.ADD: 0, Op.SUB: 0, Op.MUL: 1, Op.DIV: 1, Op.OR: 0, Op.XOR: 0}


class Text(str):
    """An f-string that holds run-time values."""

    parts: Sequence[object]


def _reduced(expr: Expr) -> Expr:
    """Without an outermost operation that does nothing."""
    expr = folded(expr)
    known = [constant_of(arg) for arg in expr.args]
    if expr.op is Op.SELECT and known[0] is not None:
        return expr.args[1 if known[0] else 2]
    if expr.type.is_bool and expr.op in (Op.AND, Op.OR):
        absorbing, neutral = (FALSE, TRUE) if expr.op is Op.AND else (TRUE, FALSE)
        others = [arg for arg in expr.args if arg is not neutral]
        return absorbing if absorbing in others else others[0] if len(others) == 1 else expr
    if expr.op is Op.NOT and expr.args[0].op is Op.NOT:
        return expr.args[0].args[0]
    if expr.op in _NEUTRAL and (expr.type.is_integer or expr.op in (Op.MUL, Op.DIV)):
        if known[1] == _NEUTRAL[expr.op]:
            return expr.args[0]
        if known[0] == _NEUTRAL[expr.op] and expr.op not in (Op.SUB, Op.DIV):
            return expr.args[1]
    return expr


def _cast(type_: Type, expr: Expr) -> Expr:
    if expr.op is Op.CAST and expr.type.holds(expr.args[0].type) and expr.type.is_float == expr.args[0].type.is_float:
        expr = expr.args[0] if expr.args[0].type is type_ else expr
    return folded(cast(type_, expr))


class Tracer(Engine):
    def __init__(self) -> None:
        super().__init__()
        self.builder = Builder()
        self.axes = Axes(self.builder)
        self.block_sizes: dict[int, p.BlockSize] = {}
        self.loop_numbers: dict[str, int] = {}  # Entries of `loop_orders`, by the name of the loop's first axis.
        self.loop_ranks: dict[int, int] = {}
        self._tiles: list[Tile] = []

    @property
    def is_in_loop(self) -> bool:
        return self.builder.host_levels < len(self.builder.levels)

    def known(self, value: TileValue) -> bool | int | float | None:
        number: int | float | None = constant_of(value.data)
        return bool(number) if number is not None and value.type.is_bool else number

    def is_true(self, condition: Any) -> bool:
        return self.builder.proves(converted(condition, BOOL).data)

    def simplified(self, size: Size) -> Size:
        return size_of(self.builder.simplify(expr_of(converted(size, INT32))))

    def constant(self, number: bool | int | float, type_: Type) -> Expr:
        return const(number, type_)

    def _held(self, expr: Expr, dims: Sequence[Dim]) -> Expr:
        """Arithmetic on indices and on arguments stays in view. Anything else is computed once, under a name."""
        builder = self.builder
        builder.visible_depth([expr])
        axes, is_plain = builder.axes_in([expr]), builder.values.keys().isdisjoint(expr.free)
        is_light = not expr.type.is_float and (expr.depth < _DEEPEST_INLINE or not axes)
        if expr.op in (Op.VAR, Op.CONST) or is_light or (is_plain and not axes):
            return expr
        return self._named(expr, [dim for dim in dims if dim.axis in axes]).element

    def _named(self, expr: Expr, dims: Sequence[Dim]) -> p.Value:
        """A value with these axes, in the order that its operands have them in memory."""
        builder, shape = self.builder, shape_of(dims)
        own = [builder.values[name].shape for name in sorted(expr.free) if name in builder.values]
        return builder.mapped(expr, next((each for each in own if set(each) == set(shape)), shape))

    def cast(self, value: TileValue, type_: Type) -> Expr:
        narrow = _cast(type_, value.data)
        return value.data if narrow is value.data else _cast(dtypes.working(type_), self._held(narrow, value.dims))

    def apply(self, name: str, operands: Sequence[TileValue], type_: Type) -> TileValue:
        aligned = self.axes.aligned(operands)
        args = [each.data for each in aligned]
        if name in _EUCLIDEAN and type_.is_integer and self.builder.proves(ir.lt(0, args[1])):
            expr = _reduced(ir.binary(_EUCLIDEAN[name], *args))
        else:
            expr = _reduced(PRIMITIVES[name].traced(*args))
        is_operand = any(expr is each.data for each in aligned)
        return TileValue(type_, aligned[0].dims, expr if is_operand else self._held(expr, aligned[0].dims))

    def call(self, callee: Callee, tiles: Sequence[TileValue]) -> Any:
        aligned = self.axes.aligned(list(tiles))
        dims, used = aligned[0].dims, self.builder.axes_in([each.data for each in aligned])
        exists = ir.all_of(ir.lt(axis.position, axis.length) for axis in used)

        def result(expr: Expr) -> TileValue:
            named = self._named(routines.only_where(exists, expr), [dim for dim in dims if dim.axis in used])
            return TileValue(expr.type, dims, cast(dtypes.working(expr.type), named.element))

        return mapped(result, callee.on_elements(*(_cast(each.type, each.data) for each in aligned)))

    def arranged(self, value: TileValue, order: Sequence[int | None]) -> Any:
        return value.data

    def dim(self, length: Size, block: Size | None = None, most: Size | None = None) -> Dim:
        builder, expr = self.builder, expr_of(length)
        tiles = [tile._dim for tile in self._tiles if tile._dim and tile._dim.axis]
        expr = expr if expr.op is Op.VAR else builder.simplify(expr)
        if own := next((dim for dim in tiles if expr_of(dim.length) is expr), None):
            return own
        full = substitute(expr, {expr_of(dim.length).data: expr_of(dim.size) for dim in tiles})
        bounds = [expr, *[full] * builder.proves(le(expr, full)), *(expr_of(e) for e in (block, most) if e is not None)]
        size = next(filter(is_fixed, bounds), None) or next(filter(builder.is_on_host, bounds), None)
        if size is None and (bound := builder.simplify.upper_bound(expr)) is not None and bound <= LARGEST_BLOCK:
            size = const(max(bound, 1))
        if size is None:
            raise TypeInferenceError("a size must be known before the loops start, or be that of a Tile")
        return self.axes.dim(expr, size)

    def tiles_from(self, begin: Size) -> list[Tile]:
        sized = [tile for tile in self._tiles if tile._dim is not None and tile._dim.is_tile]
        return [tile for tile in sized if isinstance(begin, TileValue) and begin.data is tile.begin.data]

    def positions(self, dim: Dim) -> TileValue:
        return TileValue(INT32, (dim,), dim.axis.position if dim.axis else ZERO)

    def expanded(self, value: TileValue, dims: Sequence[Dim]) -> TileValue:
        return self.axes.moved(value, self.axes.common([value, TileValue(BOOL, tuple(dims), TRUE)]))

    def reduce(self, value: TileValue, op: Op, axes: Sequence[int]) -> TileValue:
        dims = tuple(UNIT if place in axes else dim for place, dim in enumerate(value.dims))
        along = shape_of([value.dims[place] for place in axes])
        if not along:
            return TileValue(value.type, dims, value.data)
        used = self.builder.axes_in([value.data])
        source = self._named(value.data, [dim for dim in value.dims if dim.axis in used or dim.axis in along])
        result = self.builder.value("reduced", source.type, tuple(each for each in source.shape if each not in along))
        self.builder.emit(p.Reduce(result, source, op, tuple(a for a in source.shape if a in along), self.builder.site))
        return TileValue(value.type, dims, result.element)

    def scan(self, value: TileValue, op: Op, axis: int) -> TileValue:
        along = value.dims[axis].axis
        if along is None:
            return value
        source = self._named(value.data, value.dims)
        result = self.builder.value("scanned", source.type, source.shape)
        self.builder.emit(p.Scan(result, source, op, along, self.builder.site))
        return TileValue(value.type, value.dims, result.element)

    def dot(self, left: TileValue, right: TileValue, type_: Type) -> TileValue:
        mismatch = f"cannot multiply the shapes {shape_text(left.dims)} and {shape_text(right.dims)}"
        if left.dims[-1].is_unit != right.dims[-2].is_unit:
            raise ShapeMismatch(mismatch)
        places = [[(left, a), (right, b)] for a, b in zip(left.dims[:-2], right.dims[:-2], strict=True)]
        places += [[(left, left.dims[-2])], [(right, right.dims[-1])], [(left, left.dims[-1]), (right, right.dims[-2])]]
        chosen: dict[int, Dim] = {}
        for place in (*range(left.ndim - 1), left.ndim, left.ndim - 1):
            chosen[place] = self.axes.chosen(places[place], chosen.values(), mismatch)
        *batch, rows, columns, depth = (chosen[place] for place in range(len(places)))
        left, right = self.axes.moved(left, [*batch, rows, depth]), self.axes.moved(right, [*batch, depth, columns])
        if rows.axis is None or columns.axis is None or depth.axis is None:
            terms = converted(left, type_)[..., None] * converted(right, type_)[..., None, :, :]
            return self.reduce(terms, Op.ADD, [left.ndim - 1]).arranged([*range(left.ndim - 1), left.ndim])
        used = [self.builder.axes_in([each.data]) for each in (left, right)]
        a, b = (
            self._named(_cast(each.type, each.data), [*(dim for dim in batch if dim.axis in own), *each.dims[-2:]])
            for each, own in zip((left, right), used, strict=True)
        )
        shape = shape_of([*(dim for dim in batch if dim.axis in used[0] + used[1]), rows, columns])
        result = self.builder.value("product", type_, shape)
        self.builder.emit(p.Dot(result, a, b, depth.axis, None, self.builder.site))
        return TileValue(type_, (*batch, rows, columns), result.element)

    def take(self, value: TileValue, indices: Sequence[TileValue]) -> TileValue:
        if not indices:
            return value
        aligned = self.axes.aligned(indices)
        return TileValue(value.type, aligned[0].dims, self.axes.taken(value, [each.data for each in aligned]))

    def _access(self, indices: Sequence[TileValue], dims: Sequence[Dim]) -> tuple[list[p.Index], p.Shape]:
        """The indices, and the axes in the order of the memory that they run along."""
        found = [self.axes.index(each.data) for each in indices]
        used = [self.builder.axes_in([index.expr]) for index in found]
        shape = shape_of(dims)
        last = {axis: max((n for n, own in enumerate(used) if axis in own), default=-1) for axis in shape}
        return found, tuple(sorted(shape, key=last.__getitem__))

    def _guarded(self, mask: Expr, memory: p.Array, indices: Sequence[p.Index]) -> Expr:
        """The passes may rearrange a signed comparison as if no sum overflowed, but never an unsigned one."""
        builder = self.builder
        own = {each.axis.begin.data for level in builder.levels for each in level.ranges} | builder.axes.keys()
        for index, size in zip(indices, memory.shape, strict=True) if mask is not TRUE else ():
            expr = index.expr
            may_wrap = expr.op in (Op.ADD, Op.SUB, Op.MUL) and not expr.free <= own
            if may_wrap and not builder.proves(le(0, expr) & ir.lt(expr, size)):
                mask = mask & ir.lt(cast(UINT32, expr), cast(UINT32, size))
        return mask

    def load(self, memory: p.Array, indices: Sequence[TileValue], mask: TileValue) -> TileValue:
        *indices, mask = self.axes.aligned([*indices, mask])
        used = self.builder.axes_in([mask.data, *(each.data for each in indices)])
        found, shape = self._access(indices, [dim for dim in mask.dims if dim.axis in used])
        result = self.builder.loaded(memory, found, self._guarded(mask.data, memory, found), shape)
        return TileValue(memory.type, mask.dims, cast(dtypes.working(memory.type), result.element))

    def store(
        self, memory: p.Array, indices: Sequence[TileValue], mask: TileValue, value: TileValue, combine: Op | None
    ) -> None:
        builder = self.builder
        value, mask, *indices = self.axes.aligned([value, mask, *indices])
        builder.visible_depth([mask.data, *(each.data for each in indices)])
        found, shape = self._access(indices, mask.dims)
        used = builder.axes_in([value.data])
        stored = self._named(_cast(memory.type, value.data), [dim for dim in value.dims if dim.axis in used])
        builder.emit(
            p.Store(memory, tuple(found), shape, stored, self._guarded(mask.data, memory, found), combine, builder.site)
        )

    def allocate(self, type_: Type, shape: Sequence[Size]) -> p.Array:
        array = p.Array(self.builder.fresh_name("scratch"), type_, tuple(map(expr_of, shape)), is_scratch=True)
        self.builder.written.add(array.name)
        self.builder.emit(p.Allocate(array, self.builder.site))
        return array

    def _message(self, parts: Sequence[object]) -> Message:
        message: list[str | Expr] = []
        for part in parts:
            if isinstance(part, Text | Tile):
                message += self._message(
                    part.parts if isinstance(part, Text) else ["Tile(", part.begin, ":", part.end, ")"]
                )
            elif isinstance(part, TileValue) and not self.builder.axes_in([part.data]):
                self.builder.visible_depth([part.data])
                message.append(part.data)
            else:
                message.append(str(part))
        return tuple(message)

    def check(self, condition: Any, fault: Fault, *message: object) -> bool:
        return self.builder.check(converted(condition, BOOL).data, fault, self._message(message))

    def print(self, *message: object) -> None:
        """With a tile among them, a line for each element."""
        wide = next((part for part in message if isinstance(part, TileValue) and shape_of(part.dims)), None)
        if wide is None:
            spaced = [each for part in message for each in (" ", part)][1:]
            self.builder.emit(p.Print(self._message([*spaced, "\n"]), self.builder.site))
            return

        def line(tiles: list[Tile]) -> None:
            element = self.take(wide, [lifted(tile.begin) for tile in tiles])
            self.print(*(element if part is wide else part for part in message))

        self.repeat(Tiling(tuple(Span(0, dim.length, 1) for dim in wide.dims), list), line)

    def block_size(self, number: int, low: int, most: Size | None, extent: Size) -> Size:
        builder, variable = self.builder, p.block_variable(number)
        known = constant_of(builder.simplify(expr_of(extent)))
        high = maths.next_power_of_2(min(most, LARGEST_BLOCK)) if isinstance(most, int) else None
        entry = p.BlockSize(None, low, high, known, builder.site)
        earlier = self.block_sizes.setdefault(number, entry)
        if earlier.extent != known:  # One line of an unrolled loop may cut up several lengths.
            self.block_sizes[number] = replace(earlier, extent=None)
        builder.levels[0].names.add(variable.data)
        builder.assume(le(earlier.low, variable))
        self.axes.labels[variable] = f"block_sizes[{number}]"
        return size_of(variable)

    def ranges(self, tiling: Tiling, labels: Sequence[str] = ()) -> tuple[tuple[p.Range, ...], list[Tile]]:
        """A new loop's axes."""
        builder, ranges, tiles = self.builder, [], []
        for place, span in enumerate(tiling.spans):
            size, label = expr_of(span.block_size), labels[place] if place < len(labels) else "tile"
            builder.visible_depth([size, expr_of(span.begin), expr_of(span.end)])
            if not builder.is_on_host(size):
                raise IncorrectTileUsage("a block size must be known before the loops start")
            name = builder.fresh_name(label if label.isascii() and label[0] != "_" else "tile")
            axis = p.Axis(name, size, var(f"{name}.length"))

            def dim(tile: Tile, axis: p.Axis = axis, label: str = label) -> Dim:
                if axis.size is ONE:
                    return Dim(1, 1, label, tile)
                if not is_fixed(axis.size):
                    return Dim(size_of(axis.length), size_of(axis.size), label)
                return self.axes.add(Dim(size_of(axis.length), size_of(axis.size), label, tile, axis))

            ranges.append(p.Range(axis, expr_of(span.begin), expr_of(span.end)))
            tiles.append(Tile(span, size_of(axis.begin), dim))
        if tiling.number is not None:
            self.loop_numbers[ranges[0].axis.name] = tiling.number
            self.loop_ranks[tiling.number] = len(ranges)
        return tuple(ranges), tiles

    @contextmanager
    def inside(self, tiling: Tiling, ranges: tuple[p.Range, ...], tiles: list[Tile]) -> Iterator[Level]:
        builder, outer = self.builder, self._tiles
        self._tiles = [*outer, *tiles]
        try:
            with builder.inside(Level("serial" if self.is_in_loop or tiling.is_range else "parallel", ranges)) as level:
                for each in ranges:
                    axis = each.axis
                    builder.declare(axis.begin.data)
                    builder.declare(axis.length.data)
                    builder.assume(le(each.begin, axis.begin) & ir.lt(axis.begin, each.end))
                    if axis.size is not ONE:
                        builder.assume(le(1, axis.length) & le(axis.length, axis.size))
                        builder.assume(le(axis.begin + axis.length, each.end))
                yield level
        finally:
            self._tiles = outer

    def repeat(self, tiling: Tiling, body: Callable[[Any], None]) -> None:
        ranges, tiles = self.ranges(tiling)
        with self.inside(tiling, ranges, tiles) as level:
            body(tiling.item(tiles))
        self.builder.emit(p.Loop(ranges, tuple(level.operations), level.kind == "parallel", site=self.builder.site))

    def turns(self, tiling: Tiling) -> NoReturn:
        raise IncorrectTileUsage(
            "tl.tile, tl.grid and a range of run-time length must be looped over directly, by a `for` statement"
        )

"""How a CPU reaches each kind of place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from forgeline.ir.expr import (
    FALSE,
    ZERO,
    Expr,
    Op,
    all_of,
    as_index,
    broadcast,
    cast,
    clamp,
    concat,
    const,
    eq,
    le,
    lt,
    maximum,
    ramp,
    reduce_lanes,
    select,
    shuffle,
)
from forgeline.ir.stmt import Assert, Fault, If
from forgeline.ir.types import FLOAT64, INT32, INT64, UINT32
from forgeline.lang.element.lowering.call import Call, padded
from forgeline.lang.element.lowering.code import Array, Cell, lanes_of, pieces
from forgeline.lang.element.lowering.cpu.transposes import Rows, load_columns, stores, streaming_stores, zipped
from forgeline.lang.element.lowering.dataflow import Dataflow
from forgeline.lang.element.model import CHUNK_BYTES, COUNT, Access, Action, Chunk, Place, is_zero

_LINE_BYTES = 64
_LINES_AHEAD = 192  # Of all streams together, which share the first cache.
_FEWEST_LINES_AHEAD, _MOST_LINES_AHEAD = 16, 64  # Of one.
_ELEMENTS_AHEAD = 32
_CACHED_BYTES = 1 << 20
_UNCACHEABLE_BYTES = 16 << 20


@dataclass(frozen=True)
class Span:
    first: Expr
    count: Expr


class Vector(NamedTuple):
    """The elements in hand."""

    first: Expr
    lanes: int


def _is_read_in_order(access: Access) -> bool:
    return access.place is Place.SEQUENTIAL and access.stride == 1 and access.action is not Action.WRITE


class Reach:
    """One access. Its methods are listed, and called, in the order of the code that they write."""

    def __init__(self, call: Call, access: Access, flow: Dataflow, lanes: int) -> None:
        self.call, self.code, self.access, self.lanes = call, call.code, access, lanes
        self.array = call.arrays[access.name]
        self.streams = FALSE  # Whether whole vectors are written past the caches.
        self.chunks = [part.chunk for part in (*flow.reads, *flow.writes) if part.access.name == access.name]

    def before(self, wave_blocks: Expr) -> None:
        pass

    def begin_task(self) -> None:
        pass

    def begin_block(self, block: Span, turn: Expr) -> None:
        """`turn` counts the blocks of the wave."""

    def prefetch(self, vector: Vector) -> None:
        """Ask for the memory of a later vector."""

    def rows(self, chunk: Chunk, vector: Vector) -> Rows:
        raise NotImplementedError

    def read(self, chunk: Chunk, vector: Vector) -> list[Expr]:
        return load_columns(self.code, self.rows(chunk, vector))[: chunk.size]

    def write(self, chunk: Chunk, vector: Vector, values: list[Expr]) -> None:
        rows = self.rows(chunk, vector)
        vectors = zipped(self.code, rows, padded(values, chunk))
        plain = stores(rows, vectors, adds=self.access.action is Action.ADD)
        may_stream = vector.lanes > 1 and self.streams is not FALSE
        self.code.add(*([If(self.streams, streaming_stores(rows, vectors), plain)] if may_stream else plain))

    def end_block(self, number: Expr) -> None:
        pass

    def end_wave(self, wave: Span, threads: Expr) -> None:
        pass

    def after(self) -> None:
        pass

    def check_index(self, value: Expr) -> None:
        access, capacity = self.access, self.array.capacity
        message = (f"{access.indices} has the index ", value, f", but {access.name} has a capacity of ", capacity)
        self.code.add(Assert(lt(value, cast(UINT32, capacity)), Fault.OUT_OF_BOUNDS, message))


class Affine(Reach):
    def before(self, wave_blocks: Expr) -> None:
        self.streams = self.code.let(self._is_worth_streaming(), "streams")
        if self.access.default:
            self._find_inside()

    def _is_worth_streaming(self) -> Expr:
        """Whether to write past the caches, which spares reading the lines that are about to be replaced."""
        access, size = self.access, self.access.type.bytes
        is_replaced = access.action is Action.WRITE and access.step == 1 and not access.after
        if not is_replaced or self.call.target.arch != "x86" or self.lanes * size < CHUNK_BYTES:
            return FALSE
        firsts = [self.array.row(chunk, as_index(access.start)) for chunk in self.chunks]
        is_large = le(_UNCACHEABLE_BYTES // (access.rows * size), COUNT)
        return is_large & all_of(eq(first.address() % CHUNK_BYTES, 0) for first in firsts)

    def _find_inside(self) -> None:
        """Which `i` lie inside the array. Those that stride backwards are counted from its other end."""
        start, step, capacity = (
            cast(INT64, as_index(each)) for each in (self.access.start, self.access.step, self.array.capacity)
        )
        is_inside, limit = le(0, start) & lt(start, capacity), cast(INT64, COUNT) + 1
        start, step = select(lt(step, 0), capacity - 1 - start, start), maximum(step, -step)
        low = select(eq(step, 0), const(0, INT64), pieces(-start, step))
        high = select(eq(step, 0), select(is_inside, limit, 0), pieces(capacity - start, step))
        self._low, self._high = (self.code.let(cast(INT32, clamp(each, 0, limit)), "inside") for each in (low, high))

    def prefetch(self, vector: Vector) -> None:
        """Processors follow a stream only to the end of its page."""
        if not _is_read_in_order(self.access):
            return
        streams = sum(len(each.chunks) for each in self.call.body.accesses if _is_read_in_order(each))
        lines = min(max(_LINES_AHEAD // max(streams, 1), _FEWEST_LINES_AHEAD), _MOST_LINES_AHEAD)
        for chunk in self.chunks:
            row, size = self.array.row(chunk, vector.first + self.access.start), self.access.type.bytes
            for within in range(0, vector.lanes * chunk.width * size, _LINE_BYTES):
                self.code.add(row.at((lines * _LINE_BYTES + within) // size).prefetch())

    def _rows(self, chunk: Chunk, vector: Vector, turn: Callable[[int], Expr], *, is_dense: bool = False) -> Rows:
        return Rows(lambda lane: self.array.row(chunk, self._position(turn(lane))), vector.lanes, chunk.width, is_dense)

    def _position(self, number: Expr) -> Expr:
        """With a default, the product may overflow though the sum does not. Only unsigned numbers may wrap."""
        type_ = UINT32 if self.access.default else INT32
        number, step, start = (cast(type_, as_index(each)) for each in (number, self.access.step, self.access.start))
        return cast(INT32, number * step + start)

    def rows(self, chunk: Chunk, vector: Vector) -> Rows:
        return self._rows(chunk, vector, vector.first.__add__, is_dense=self.access.step == 1)

    def read(self, chunk: Chunk, vector: Vector) -> list[Expr]:
        sides = [vector, vector._replace(first=vector.first + 1)][: 1 + self.access.is_pair]
        read = self._or_default if self.access.default else super().read
        return [column for side in sides for column in read(chunk, side)]

    def _or_default(self, chunk: Chunk, vector: Vector) -> list[Expr]:
        code, low, high, (first, lanes) = self.code, self._low, self._high, vector
        defaults = [broadcast(self.access.default[k], lanes) for k in chunk.scalars]
        cells = [code.cell(each) for each in defaults]
        is_inside = le(low, first) & le(first + lanes, high)
        with code.when(is_inside):
            code.add(*map(Cell.set, cells, super().read(chunk, vector)))
        if lanes > 1:
            with code.when(~is_inside & lt(maximum(first, low), high) & lt(low, first + lanes)):
                columns = load_columns(code, self._rows(chunk, vector, lambda lane: clamp(first + lane, low, high - 1)))
                mask = code.let(le(low, ramp(first, 1, lanes)) & lt(ramp(first, 1, lanes), high))
                for cell, column, default in zip(cells, columns, defaults, strict=False):
                    code.add(cell.set(select(mask, cast(default.type, column), default)))
        return [cell.value for cell in cells]


class Indexed(Reach):
    def begin_block(self, block: Span, turn: Expr) -> None:
        """One check of the largest index spares the main loop any."""
        code, lanes = self.code, 2 * self.lanes
        self._indices = Array(self.access.indices, UINT32)
        own, largest = self._indices.at(block.first), code.cell(const(0, UINT32.with_lanes(lanes)), "largest")
        with code.loop("vector", 0, block.count // lanes) as at:
            code.add(largest.set(maximum(largest.value, own.at(at * lanes).load(lanes))))
        with code.loop("element", block.count // lanes * lanes, block.count) as at:
            code.add(largest.set(maximum(largest.value, own.at(at).load())))
        self.check_index(code.let(reduce_lanes(Op.MAX, largest.value), "index"))

    def prefetch(self, vector: Vector) -> None:
        cached = _CACHED_BYTES // (self.access.rows * self.access.type.bytes)
        first = vector.first + _ELEMENTS_AHEAD
        with self.code.when(lt(cached, self.array.capacity) & le(first + vector.lanes, COUNT)):
            for chunk in self.chunks:
                rows = self.rows(chunk, Vector(first, vector.lanes))
                self.code.add(*(rows.of(lane).prefetch() for lane in range(vector.lanes)))

    def rows(self, chunk: Chunk, vector: Vector) -> Rows:
        indices = [self._indices.at(vector.first + lane).load() for lane in range(vector.lanes)]
        return Rows(lambda lane: self.array.row(chunk, cast(INT32, indices[lane])), vector.lanes, chunk.width)


class Pairs(Affine):
    """Each lane takes the second value of the lane before it."""

    def before(self, wave_blocks: Expr) -> None:
        super().before(wave_blocks)
        self._edges = self.call.scratch_for(self.access, "edges", self.call.blocks)

    def begin_block(self, block: Span, turn: Expr) -> None:
        zero = const(0, self.call.body.type.with_lanes(self.lanes))
        self._seconds = {k: self.code.cell(zero, "second") for chunk in self.chunks for k in chunk.scalars}

    def write(self, chunk: Chunk, vector: Vector, values: list[Expr]) -> None:
        sums = []
        for k, first, second in zip(chunk.scalars, values, values[chunk.size :], strict=False):
            earlier, last = self._seconds[k], self.lanes - 1
            shifted = shuffle([earlier.value, second], range(last, last + vector.lanes))
            sums.append(self.code.let(first + shifted))
            self.code.add(earlier.set(broadcast(second, self.lanes)))
        super().write(chunk, vector, sums)

    def end_block(self, number: Expr) -> None:
        for chunk in self.chunks:
            last = [lanes_of(self._seconds[k].value, self.lanes - 1) for k in chunk.scalars]
            self.code.add(self._edges.row(chunk, number).store(concat(padded(last, chunk))))

    def after(self) -> None:
        self.call.add_pair_edges(self.access, self._edges, self.call.body.block_size)


class Sums(Reach):
    """Each lane keeps its own sums until the block ends."""

    def before(self, wave_blocks: Expr) -> None:
        if self.access.place is Place.TOTAL:
            self._partial = self.code.allocate(
                f"{self.access.name}.partial", FLOAT64, self.call.blocks, self.access.size
            )

    def begin_block(self, block: Span, turn: Expr) -> None:
        type_ = max(self.access.type, self.call.body.type, key=lambda each: each.bits)
        self._zero = const(0, type_)
        live = [k for k, value in enumerate(self.access.values) if not is_zero(value)]
        self._sums = {k: self.code.cell(broadcast(self._zero, self.lanes), "sum") for k in live}

    def write(self, chunk: Chunk, vector: Vector, values: list[Expr]) -> None:
        for k, value in zip(chunk.scalars, values, strict=True):
            if k in self._sums:
                term = concat([cast(self._zero.type, value), *[self._zero] * (self.lanes - vector.lanes)])
                self.code.add(self._sums[k].set(self._sums[k].value + term))

    def end_block(self, number: Expr) -> None:
        access = self.access
        for chunk in self.chunks:
            sums = [reduce_lanes(Op.ADD, self._sums[k].value) if k in self._sums else self._zero for k in chunk.scalars]
            if access.place is Place.TOTAL:
                self.code.add(self._partial.at(number * access.size + chunk.start).store(concat(sums)))
                continue
            row, total = self.array.row(chunk, number), cast(access.type, concat(padded(sums, chunk)))
            self.code.add(row.store(row.load(chunk.width) + total if access.action is Action.ADD else total))

    def after(self) -> None:
        access, code = self.access, self.code
        for chunk in self.chunks if access.place is Place.TOTAL else ():
            out, zero = self.array.memory.at(chunk.start), const(0, FLOAT64.with_lanes(chunk.size))
            total = code.cell(cast(FLOAT64, out.load(chunk.size)) if access.action is Action.ADD else zero, "total")
            with code.loop("block", ZERO, self.call.blocks) as block:
                code.add(total.set(total.value + self._partial.at(block * access.size + chunk.start).load(chunk.size)))
            code.add(out.store(total.value))

"""How a GPU thread reaches each kind of place."""

from __future__ import annotations

from typing import TYPE_CHECKING

from forgeline.ir.expr import (
    TRUE,
    ZERO,
    Expr,
    Op,
    as_index,
    binary,
    cast,
    concat,
    const,
    eq,
    le,
    lt,
    maximum,
    minimum,
    ne,
    select,
    var,
)
from forgeline.ir.gpus import WARP_SIZE
from forgeline.ir.stmt import Assert, Atomic, Fault
from forgeline.ir.types import FLOAT64, INT32, INT64, UINT32, UINT64
from forgeline.lang.element.lowering.call import padded
from forgeline.lang.element.lowering.code import Array, Code, lanes_of, pieces
from forgeline.lang.element.lowering.cuda.threads import FEW_THREADS, Threads
from forgeline.lang.element.lowering.dataflow import Dataflow
from forgeline.lang.element.model import CHUNK_BYTES, COUNT, Access, Action, Chunk, Place, chunks_of, is_zero

if TYPE_CHECKING:
    from forgeline.lang.element.lowering.cuda import CudaCall
    from forgeline.lang.element.lowering.cuda.shared import Exchange


class Element:
    """A thread's element in the turn that starts at `first`. Past the end, it reads the last one and writes nothing."""

    def __init__(self, code: Code, first: Expr, rank: Expr) -> None:
        self.first = first
        self.is_active = code.let(lt(first + rank, COUNT), "is_active")
        self.number = code.let(minimum(first + rank, COUNT - 1), "i")
        self.loaded: dict[tuple[str, int], list[Expr]] = {}


def atomic_add(where: Array, value: Expr) -> Atomic:
    return Atomic(where.buffer, (where.origin,), "$old", var("$old", where.type) + cast(where.type, value))


def is_among(number: Expr, chosen: list[bool]) -> Expr:
    """For a number below their count, which is 32 at most."""
    mask = const(sum(is_chosen << at for at, is_chosen in enumerate(chosen)), UINT32)
    return TRUE if all(chosen) else ne(binary(Op.SHR, mask, cast(UINT32, number)) & 1, 0)


class Reach:
    """One access. Its methods are listed, and called, in the order of the code that they write."""

    def __init__(self, call: CudaCall, access: Access, flow: Dataflow) -> None:
        self.call, self.code, self.access = call, call.code, access
        self.array = call.arrays[access.name]

    @property
    def can_load_ahead(self) -> bool:
        """Whether `loaded` gives rows that are needed: an input's, or those that an output adds to."""
        return self.access.action is not Action.WRITE

    def before(self, threads: int) -> None:
        """On the host, as is `after`."""

    def begin_block(self, threads: Threads, exchange: Exchange) -> None:
        self.threads, self.exchange = threads, exchange

    def begin_element(self, element: Element) -> None:
        pass

    def position(self, element: Element) -> tuple[Expr, Expr]:
        """An element of the array that can be read, and whether it is the one to write."""
        raise NotImplementedError

    def load(self, chunk: Chunk, element: Element) -> list[Expr]:
        return [self.array.row(chunk, self.position(element)[0]).load(chunk.width)]

    def loaded(self, chunk: Chunk, element: Element) -> list[Expr]:
        """One row, or two for a pair that is read."""
        key = self.access.name, chunk.start
        if key not in element.loaded:
            element.loaded[key] = [self.code.let(row, self.access.name) for row in self.load(chunk, element)]
        return element.loaded[key]

    def read(self, chunk: Chunk, element: Element) -> list[Expr]:
        return [lanes_of(row, k) for row in self.loaded(chunk, element) for k in range(chunk.size)]

    def write(self, chunk: Chunk, element: Element, values: list[Expr]) -> None:
        row = self.row_of(chunk, values)
        if self.access.action is Action.ADD:
            row = self.loaded(chunk, element)[0] + row
        position, is_written = self.position(element)
        with self.code.when(is_written):
            self.code.add(self.array.row(chunk, position).store(row))

    def end_element(self, element: Element) -> None:
        pass

    def end_block(self) -> None:
        pass

    def after(self) -> None:
        pass

    def row_of(self, chunk: Chunk, values: list[Expr]) -> Expr:
        return concat(padded([cast(self.access.type, value) for value in values], chunk))


class Affine(Reach):
    def position(self, element: Element) -> tuple[Expr, Expr]:
        if self.access.place is Place.UNIQUE:
            return ZERO, TRUE
        return element.number * self.access.step + self.access.start, element.is_active

    def load(self, chunk: Chunk, element: Element) -> list[Expr]:
        access = self.access
        sides = range(2 if access.is_pair and access.action is Action.READ else 1)
        if access.default:
            return [self._or_default(chunk, element.number + side) for side in sides]
        return [self.array.row(chunk, self.position(element)[0] + side).load(chunk.width) for side in sides]

    def _or_default(self, chunk: Chunk, number: Expr) -> Expr:
        access, code = self.access, self.code
        position = code.let(
            cast(INT64, number) * cast(INT64, as_index(access.step)) + cast(INT64, as_index(access.start))
        )
        default = concat(padded([access.default[k] for k in chunk.scalars], chunk))
        is_inside = code.let(lt(cast(UINT64, position), cast(UINT64, self.array.capacity)), "is_inside")
        row = self.array.row(chunk, select(is_inside, cast(INT32, position), 0)).load_if(is_inside, chunk.width)
        return select(is_inside, cast(default.type, row), default)


class Indexed(Reach):
    def begin_element(self, element: Element) -> None:
        if (self.access.indices, 0) not in element.loaded:
            given = Array(self.access.indices, UINT32).at(element.number).load()
            element.loaded[self.access.indices, 0] = [self.code.let(given, "index")]

    def _given(self, element: Element) -> tuple[Expr, Expr]:
        (given,) = element.loaded[self.access.indices, 0]
        return cast(INT32, given), lt(given, cast(UINT32, self.array.capacity))

    def position(self, element: Element) -> tuple[Expr, Expr]:
        given, is_inside = self._given(element)
        return select(is_inside, given, 0), is_inside & element.is_active

    def end_element(self, element: Element) -> None:
        self.code.add(Assert(self._given(element)[1], Fault.OUT_OF_BOUNDS, (f"{self.access.indices} is out of range",)))


class Pairs(Affine):
    """Each thread takes the second value of the thread before it."""

    def before(self, threads: int) -> None:
        self._span = threads
        self._edges = self.call.scratch_for(self.access, "edges", pieces(COUNT, threads))

    def write(self, chunk: Chunk, element: Element, values: list[Expr]) -> None:
        code, threads, width = self.code, self.threads, chunk.width
        second = code.let(self.row_of(chunk, values[chunk.size :]), "second")
        seconds = threads.shared("seconds", self.access.type, threads.size * width)
        code.add(seconds.at(threads.rank * width).store(second))
        with code.when(element.is_active & (eq(threads.rank, threads.size - 1) | eq(element.number, COUNT - 1))):
            code.add(self._edges.row(chunk, element.first // threads.size).store(second))
        threads.barrier()
        earlier = code.let(select(lt(0, threads.rank), seconds.at(maximum(threads.rank - 1, 0) * width).load(width), 0))
        sums = [cast(self.access.type, first) + lanes_of(earlier, k) for k, first in enumerate(values[: chunk.size])]
        super().write(chunk, element, sums)

    def after(self) -> None:
        self.call.add_pair_edges(self.access, self._edges, self._span)


class Sums(Reach):
    """Each thread keeps its own sums until the block ends."""

    can_load_ahead = False

    def before(self, threads: int) -> None:
        access, call = self.access, self.call
        self._is_ordered = access.place is Place.TOTAL and call.body.deterministic
        if self._is_ordered:
            self._partial = self.code.allocate(f"{access.name}.partial", FLOAT64, call.blocks, access.size)
        elif access.place is Place.TOTAL and access.action is Action.WRITE:
            with call.each("zero", access.size) as k:
                self.code.add(self.array.memory.at(k).store(const(0, access.type)))

    def begin_block(self, threads: Threads, exchange: Exchange) -> None:
        super().begin_block(threads, exchange)
        self._zero = const(0, max(self.access.type, self.call.body.type, key=lambda each: each.bits))
        live = [k for k, value in enumerate(self.access.values) if not is_zero(value)]
        self._sums = {k: self.code.cell(self._zero, "sum") for k in live}

    def write(self, chunk: Chunk, element: Element, values: list[Expr]) -> None:
        for k, value in zip(chunk.scalars, values, strict=True):
            if cell := self._sums.get(k):
                self.code.add(cell.set(cell.value + select(element.is_active, cast(self._zero.type, value), 0)))

    def end_block(self) -> None:
        access, threads = self.access, self.threads
        writes_all = self._is_ordered or (access.place is Place.BLOCK and access.action is Action.WRITE)
        for start in range(0, access.rows, WARP_SIZE):
            scalars = range(start, min(start + WARP_SIZE, access.rows))
            is_wanted = [writes_all or k in self._sums for k in scalars]
            if any(is_wanted):
                sums = [self.code.let(self._sums[k].value) if k in self._sums else self._zero for k in scalars]
                with threads.summed(sums) as total, self.code.when(is_among(threads.rank, is_wanted)):
                    self._deliver(threads.rank + start, total)

    def _deliver(self, k: Expr, total: Expr) -> None:
        access, block = self.access, self.threads.block
        if self._is_ordered:
            self.code.add(self._partial.at(k * self.call.blocks + block).store(total))
        elif access.place is Place.TOTAL:
            self.code.add(atomic_add(self.array.memory.at(k), total))
        else:
            full, last = CHUNK_BYTES // access.type.bytes, chunks_of(access.size, access.type.bytes)[-1]
            width = select(le(last.start, k), const(last.width), full)
            out = self.array.memory.at(k // full * full * self.array.capacity + block * width + k % full)
            self.code.add(out.store(out.load() + cast(access.type, total) if access.action is Action.ADD else total))

    def after(self) -> None:
        if not self._is_ordered:
            return
        code, blocks = self.code, self.call.blocks
        with self.call.launched("total", const(self.access.size), FEW_THREADS) as threads:
            own = code.cell(const(0, FLOAT64), "sum")
            with code.loop("turn", 0, pieces(blocks - threads.rank, FEW_THREADS)) as turn:
                partial = self._partial.at(threads.block * blocks + turn * FEW_THREADS + threads.rank)
                code.add(own.set(own.value + partial.load()))
            with threads.summed([code.let(own.value)]) as total:
                out = self.array.memory.at(threads.block)
                code.add(out.store(cast(FLOAT64, out.load()) + total if self.access.action is Action.ADD else total))

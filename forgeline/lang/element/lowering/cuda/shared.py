"""The shared accessors on a GPU, where thread t has element t of the block and row t of its indices.

To read, thread t fetches the t-th distinct element into shared memory, and each thread takes its own from there.

To add, the values are exchanged so that thread t has the t-th in sorted order. Each warp sums its runs of equal indices
with shuffles; a run that began in earlier warps collects what they left; and the totals go through shared memory once
more, so that neighbouring threads add to neighbouring scalars. Several chunks share the three barriers that this takes.
"""

from __future__ import annotations

from typing import NamedTuple

from forgeline.ir.expr import (
    Expr,
    Op,
    binary,
    cast,
    concat,
    const,
    eq,
    intrinsic,
    le,
    lt,
    maximum,
    minimum,
    ne,
    select,
)
from forgeline.ir.gpus import WARP_SIZE, warp_reduce
from forgeline.ir.stmt import Assert, Fault
from forgeline.ir.types import INT32, UINT32
from forgeline.lang.element.lowering.code import Array, Cell, lanes_of
from forgeline.lang.element.lowering.cuda.exact import ExactSums
from forgeline.lang.element.lowering.cuda.places import Element, Reach, atomic_add, is_among
from forgeline.lang.element.lowering.cuda.threads import Threads
from forgeline.lang.element.lowering.dataflow import Dataflow, Part
from forgeline.lang.element.model import COUNT, NO_INDEX, Chunk, Place, is_zero

_NO_INDEX = const(NO_INDEX, UINT32)


class _Row(NamedTuple):
    """Places are masked, which keeps even damaged indices inside the block."""

    distinct: Expr
    place: Expr
    order: Expr


class _Waiting(NamedTuple):
    reach: SharedSums
    chunk: Chunk
    values: Array  # Each element's, and later each distinct index's total.
    carries: Array  # The sum of each warp's last run.


class _Runs(NamedTuple):
    """Of equal indices, in sorted order, within a warp."""

    place: Expr  # Among the distinct indices.
    position: Expr  # How many lanes before this one are in its run.
    is_last: Expr


class _Round(NamedTuple):
    """Chunks that wait to be added, and that have the same indices."""

    places: Array  # Each element's, and later the distinct indices.
    ends: Array  # The place of each warp's first and last run.
    chunks: list[_Waiting]


class Exchange:
    def __init__(self, threads: Threads, base: Expr, count: Expr, flow: Dataflow) -> None:
        self._threads, self._code, self._base = threads, threads.code, base
        self._is_active = lt(threads.rank, count)
        self._count = count
        self._unread = [part for part in flow.reads if part.access.place is Place.SHARED]
        self._readers: dict[str, SharedReads] = {}
        self._rounds: dict[str, _Round] = {}
        self.rows: dict[str, _Row] = {}
        threads.settle = self.flush

    def join(self, reach: Reach) -> None:
        code, threads, name = self._code, self._threads, reach.access.indices
        if isinstance(reach, SharedReads):
            self._readers[reach.access.name] = reach
        if name not in self.rows:
            row = code.let(Array(name, UINT32).at((self._base + minimum(threads.rank, self._count - 1)) * 2).load(2))
            places = cast(INT32, lanes_of(row, 1))
            fields = (
                select(self._is_active, lanes_of(row, 0), _NO_INDEX),
                places & threads.size - 1,
                select(self._is_active, binary(Op.SHR, places, 16) & threads.size - 1, threads.rank),
            )
            self.rows[name] = _Row(*map(code.let, fields, _Row._fields))

    def fetch(self, wanted: tuple[str, int], element: Element) -> None:
        """This chunk, and those after it for which there is room."""
        code, threads = self._code, self._threads
        self._unread.sort(key=lambda part: part.key != wanted)
        threads.make_room(self._bytes(self._unread[0]))
        tables: list[tuple[Part, Array]] = []
        while self._unread and threads.has_room(self._bytes(part := self._unread[0])):
            tables.append(
                (self._unread.pop(0), threads.shared("table", part.access.type, threads.size * part.chunk.width))
            )
        rows = [self._readers[part.access.name].distinct_row(part.chunk) for part, _ in tables]
        for (part, table), row in zip(tables, rows, strict=True):
            with code.when(ne(self.rows[part.access.indices].distinct, _NO_INDEX)):
                code.add(table.at(threads.rank * part.chunk.width).store(row))
        threads.barrier()
        for part, table in tables:
            own = table.at(self.rows[part.access.indices].place * part.chunk.width).load(part.chunk.width)
            element.loaded[part.key] = [code.let(own, part.access.name)]

    def _bytes(self, part: Part) -> int:
        return self._threads.size * part.chunk.width * part.access.type.bytes

    def add(self, reach: SharedSums, chunk: Chunk, row: Expr) -> None:
        code, threads, name, type_ = self._code, self._threads, reach.access.indices, reach.access.type
        sizes = [count * chunk.width * type_.bytes for count in (threads.size, threads.warps)]
        threads.make_room(*sizes, *([] if name in self._rounds else [threads.size * 4, threads.warps * 8]))
        if name not in self._rounds:
            places, ends = (
                threads.shared("places", UINT32, threads.size),
                threads.shared("ends", INT32, 2 * threads.warps),
            )
            code.add(places.at(threads.rank).store(self.rows[name].place))
            self._rounds[name] = _Round(places, ends, [])
        values, carries = (
            threads.shared("sums", type_, count * chunk.width) for count in (threads.size, threads.warps)
        )
        code.add(values.at(threads.rank * chunk.width).store(row))
        self._rounds[name].chunks.append(_Waiting(reach, chunk, values, carries))

    def flush(self) -> None:
        rounds, self._rounds = self._rounds, {}
        if not rounds:
            return
        self._threads.barrier()
        summed = {name: self._sum_runs(each, self.rows[name]) for name, each in rounds.items()}
        self._threads.barrier()
        for name, each in rounds.items():
            self._join_runs(each, *summed[name])
            self._code.add(each.places.at(self._threads.rank).store(self.rows[name].distinct))
        self._threads.barrier()
        for each in rounds.values():
            for waiting in each.chunks:
                waiting.reach.add_totals(waiting.chunk, waiting.values, each.places, self._base)

    def _sum_runs(self, round_: _Round, row: _Row) -> tuple[_Runs, list[Cell]]:
        code, threads, lane = self._code, self._threads, self._threads.lane
        place = code.let(select(self._is_active, cast(INT32, round_.places.at(row.order).load()), ~lane), "place")
        sums = [
            code.cell(each.values.at(row.order * each.chunk.width).load(each.chunk.width), "sum")
            for each in round_.chunks
        ]
        is_first = eq(lane, 0) | ne(threads.from_lane(place, lane - 1), place)
        bit = binary(Op.SHL, cast(UINT32, is_first), cast(UINT32, lane))
        firsts = code.let(warp_reduce(Op.OR, bit), "firsts")
        up_to_here = binary(Op.SHL, firsts, cast(UINT32, const(WARP_SIZE - 1) - lane))
        position = code.let(cast(INT32, intrinsic("count_leading_zeros", UINT32, up_to_here)), "position")
        is_last = eq(lane, WARP_SIZE - 1) | ne(binary(Op.SHR, firsts, cast(UINT32, lane)) & 2, 0)
        longer = code.let(~firsts, "longer")  # It has a bit set if some run is longer than the distance.
        for distance in (1, 2, 4, 8, 16):
            with code.when(ne(longer, 0)):
                for waiting, cell in zip(round_.chunks, sums, strict=True):
                    own = code.let(cell.value)
                    terms = [
                        threads.from_lane(lanes_of(own, k), lane - distance) if is_live else const(0, own.type.element)
                        for k, is_live in enumerate(waiting.reach.live(waiting.chunk))
                    ]
                    code.add(cell.set(select(le(distance, position), own + concat(terms), own)))
            longer = code.let(longer & binary(Op.SHR, longer, distance), "longer")
        with code.when(eq(lane, 0)):
            code.add(round_.ends.at(threads.warp * 2).store(place))
        with code.when(eq(lane, WARP_SIZE - 1)):
            code.add(round_.ends.at(threads.warp * 2 + 1).store(place))
            for waiting, cell in zip(round_.chunks, sums, strict=True):
                code.add(waiting.carries.at(threads.warp * waiting.chunk.width).store(cell.value))
        return _Runs(place, position, code.let(is_last, "is_last")), sums

    def _join_runs(self, round_: _Round, runs: _Runs, sums: list[Cell]) -> None:
        code, threads = self._code, self._threads
        following = round_.ends.at(minimum(threads.warp + 1, threads.warps - 1) * 2).load()
        goes_on = eq(threads.lane, WARP_SIZE - 1) & lt(threads.warp, threads.warps - 1) & eq(following, runs.place)
        with code.when(self._is_active & runs.is_last & ~goes_on):
            with code.when(eq(runs.position, threads.lane)):
                earlier = code.cell(threads.warp - 1, "warp")
                with code.repeat(
                    le(0, earlier.value) & eq(round_.ends.at(maximum(earlier.value, 0) * 2 + 1).load(), runs.place)
                ):
                    for waiting, cell in zip(round_.chunks, sums, strict=True):
                        code.add(cell.set(cell.value + waiting.carries.at(earlier.value * cell.lanes).load(cell.lanes)))
                    code.add(earlier.set(earlier.value - 1))
            for waiting, cell in zip(round_.chunks, sums, strict=True):
                code.add(waiting.values.at(runs.place * cell.lanes).store(cell.value))


class _Shared(Reach):
    can_load_ahead = False

    def begin_block(self, threads: Threads, exchange: Exchange) -> None:
        super().begin_block(threads, exchange)
        exchange.join(self)

    def is_inside(self, distinct: Expr) -> Expr:
        return lt(distinct, cast(UINT32, self.array.capacity))

    def end_block(self) -> None:
        code, name, threads = self.code, self.access.indices, self.threads
        distinct = self.exchange.rows[name].distinct
        code.add(
            Assert(
                self.is_inside(distinct) | eq(distinct, _NO_INDEX), Fault.OUT_OF_BOUNDS, (f"{name} is out of range",)
            )
        )
        with code.when(eq(threads.block | threads.rank, 0)):
            made_for = code.let(Array(name, UINT32).at(COUNT * 2).load(2))
            suits = eq(lanes_of(made_for, 0), threads.size) & eq(lanes_of(made_for, 1), cast(UINT32, COUNT))
            code.add(Assert(suits, Fault.CONSTRAINT, (f"{name} was made for another block size",)))


class SharedReads(_Shared):
    def distinct_row(self, chunk: Chunk) -> Expr:
        distinct = self.exchange.rows[self.access.indices].distinct
        is_inside = self.is_inside(distinct)
        row = self.array.row(chunk, select(is_inside, cast(INT32, distinct), 0))
        return self.code.let(row.load_if(is_inside, chunk.width), "distinct")

    def load(self, chunk: Chunk, element: Element) -> list[Expr]:
        self.exchange.fetch((self.access.name, chunk.start), element)
        return element.loaded[self.access.name, chunk.start]


class SharedSums(_Shared):
    def before(self, threads: int) -> None:
        self._exact = ExactSums(self.call, self.access) if self.call.body.deterministic else None

    def live(self, chunk: Chunk) -> list[bool]:
        return [not is_zero(value) for value in self.access.values_in(chunk)] + [False] * (chunk.width - chunk.size)

    def write(self, chunk: Chunk, element: Element, values: list[Expr]) -> None:
        self.exchange.add(self, chunk, self.row_of(chunk, values))

    def add_totals(self, chunk: Chunk, totals: Array, indices: Array, base: Expr) -> None:
        code, threads = self.code, self.threads
        k = code.let(threads.rank % chunk.width, "k")
        for turn in range(chunk.width):
            place = code.let(threads.rank // chunk.width + turn * threads.size // chunk.width, "place")
            distinct = code.let(indices.at(place).load(), "index")
            with code.when(self.is_inside(distinct) & is_among(k, self.live(chunk))):
                total = code.let(totals.at(threads.rank + turn * threads.size).load(), "total")
                if self._exact:
                    self._exact.note(chunk, k, base + place, cast(INT32, distinct), total)
                else:
                    code.add(atomic_add(self.array.row(chunk, cast(INT32, distinct)).at(k), total))

    def after(self) -> None:
        if self._exact:
            self._exact.finish({chunk: self.live(chunk) for chunk in self.access.chunks})

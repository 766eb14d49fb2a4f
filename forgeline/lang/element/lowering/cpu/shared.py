"""The shared accessors on a CPU. A block has a table with a row for each of its distinct indices."""

from __future__ import annotations

import functools
import operator

from forgeline.ir.expr import (
    FALSE,
    Expr,
    Op,
    Operand,
    as_index,
    binary,
    cast,
    concat,
    const,
    eq,
    lt,
    maximum,
    minimum,
    reduce_lanes,
    select,
)
from forgeline.ir.stmt import Assert, Fault, If, LoopKind
from forgeline.ir.types import INT32, INT64, UINT32
from forgeline.lang.element.lowering.call import Packed, padded
from forgeline.lang.element.lowering.code import Array, lanes_of, pieces
from forgeline.lang.element.lowering.cpu.places import Reach, Span, Vector
from forgeline.lang.element.lowering.cpu.transposes import Rows, stores, zipped
from forgeline.lang.element.model import COUNT, NO_INDEX, Chunk, indices_argument

_ROWS_WORTH_A_THREAD = 2048
_FEWEST_LANES_WORTH_SUMMING = 4
_FEWEST_ROWS_AHEAD = 256
_WORDS_OF_A_LINE = 16


class _Shared(Reach):
    _table: Packed

    def word(self, row: Operand, which: int) -> Expr:
        return Array(self.access.indices, UINT32).at(as_index(row) * 2 + which).load()

    def before(self, wave_blocks: Expr) -> None:
        name, size = self.access.indices, self.call.body.block_size
        if name == indices_argument(self.access.name):
            made_for = self.word(COUNT, 0), self.word(COUNT, 1)
            made = (f"{name} was made for a block size of ", made_for[0], " and n = ", made_for[1])
            message = (*made, f", but this call has {size} and ", COUNT, f"; use shared_indices(indices, {size})")
            self.code.add(
                Assert(eq(made_for[0], size) & eq(made_for[1], cast(UINT32, COUNT)), Fault.CONSTRAINT, message)
            )

    def prefetch(self, vector: Vector) -> None:
        """A block begins by searching its indices, which would wait for memory at each step."""
        if self.access.indices == indices_argument(self.access.name):
            words = Array(self.access.indices, UINT32).at(vector.first * 2)
            ahead = 2 * max(self.call.body.block_size, _FEWEST_ROWS_AHEAD)
            self.code.add(*(words.at(ahead + at).prefetch() for at in range(0, 2 * vector.lanes, _WORDS_OF_A_LINE)))

    def rows_below(self, rows: Span, limit: Expr) -> Expr:
        """How many of the distinct indices in these rows, of which there is at least one, are below the limit."""
        code = self.code
        found, left = code.cell(const(0), "found"), code.cell(rows.count, "left")
        with code.repeat(lt(1, left.value)):
            half = code.let(binary(Op.SHR, left.value, 1), "half")
            is_below = lt(self.word(rows.first + found.value + half - 1, 0), limit)
            code.add(found.set(select(is_below, found.value + half, found.value)), left.set(left.value - half))
        return code.let(found.value + cast(INT32, lt(self.word(rows.first + found.value, 0), limit)), "rows")

    def count_distinct(self, block: Span) -> Expr:
        return self.rows_below(block, const(NO_INDEX, UINT32))

    def rows(self, chunk: Chunk, vector: Vector) -> Rows:
        """The mask takes the low half of the word, and keeps even damaged indices inside the table."""
        places = [self.word(vector.first + lane, 1) & self.call.body.block_size - 1 for lane in range(vector.lanes)]
        return Rows(lambda lane: self._table.row(chunk, cast(INT32, places[lane])), vector.lanes, chunk.width)


class SharedReads(_Shared):
    def begin_task(self) -> None:
        size = self.call.body.block_size
        memory = self.code.allocate(f"{self.access.name}.table", self.access.type, size, self.access.rows)
        self._table = Packed(memory, const(size))

    def begin_block(self, block: Span, turn: Expr) -> None:
        code = self.code
        with code.loop("distinct", 0, self.count_distinct(block)) as place:
            self.check_index(element := code.let(self.word(block.first + place, 0), "index"))
            for chunk in self.chunks:
                code.add(
                    self._table.row(chunk, place).store(self.array.row(chunk, cast(INT32, element)).load(chunk.width))
                )


class SharedSums(_Shared):
    """Each block sums into its own table. Then each thread takes a range of `out`, and adds the tables in order."""

    def before(self, wave_blocks: Expr) -> None:
        super().before(wave_blocks)
        access, code, size = self.access, self.code, self.call.body.block_size
        self._tables = code.allocate(f"{access.name}.tables", access.type, wave_blocks, size * access.rows)
        self._counts = code.allocate(f"{access.name}.counts", INT32, wave_blocks)

    def _table_of(self, turn: Expr) -> Packed:
        size = self.call.body.block_size
        return Packed(self._tables.at(turn * (size * self.access.rows)), const(size))

    def begin_block(self, block: Span, turn: Expr) -> None:
        code, distinct = self.code, self.count_distinct(block)
        self._table = self._table_of(turn)
        code.add(self._counts.at(turn).store(distinct))
        with code.loop("distinct", 0, distinct) as place:
            self.check_index(code.let(self.word(block.first + place, 0), "index"))
            for chunk in self.chunks:
                code.add(self._table.row(chunk, place).store(const(0, self.access.type.with_lanes(chunk.width))))

    def write(self, chunk: Chunk, vector: Vector, values: list[Expr]) -> None:
        """Within a long run of one index, each addition would wait for the last, so the lanes are summed first."""
        code, lanes, rows = self.code, vector.lanes, self.rows(chunk, vector)
        vectors = zipped(code, rows, padded(values, chunk))
        if lanes < _FEWEST_LANES_WORTH_SUMMING:
            code.add(*stores(rows, vectors, adds=True))
            return
        size = self.call.body.block_size
        words = Array(self.access.indices, UINT32).at(vector.first * 2).load(2 * lanes)
        mask = concat([const(each, UINT32) for each in (0, size - 1) * lanes])
        first, is_one_run = self.word(vector.first, 1), code.cell(FALSE, "is_one_run")
        # Where all the words are loaded at once, LLVM takes each row's place from their lanes, which is slow.
        with code.when(eq(binary(Op.XOR, first, self.word(vector.first + lanes - 1, 1)) & size - 1, 0)):
            code.add(is_one_run.set(eq(reduce_lanes(Op.OR, binary(Op.XOR, words, first) & mask), 0)))
        total = functools.reduce(operator.add, vectors)
        while (half := total.type.lanes // 2) >= chunk.width:
            total = lanes_of(total, 0, half) + lanes_of(total, half, half)
        at_once = rows.of(0).store(rows.of(0).load(chunk.width) + total)
        code.add(If(is_one_run.value, (at_once,), stores(rows, vectors, adds=True)))

    def _distinct_rows(self, wave: Span, turn: Expr) -> Span:
        first = self.code.let((wave.first + turn) * self.call.body.block_size, "base")
        return Span(first, self.code.let(self._counts.at(turn).load(), "distinct"))

    def end_wave(self, wave: Span, threads: Expr) -> None:
        code = self.code
        low, high, total = (
            code.cell(self.array.capacity, "low"),
            code.cell(const(0), "high"),
            code.cell(const(0), "rows"),
        )
        with code.loop("block", 0, wave.count) as turn:
            rows = self._distinct_rows(wave, turn)
            with code.when(lt(0, rows.count)):
                code.add(
                    low.set(minimum(low.value, cast(INT32, self.word(rows.first, 0)))),
                    high.set(maximum(high.value, cast(INT32, self.word(rows.first + rows.count - 1, 0)) + 1)),
                    total.set(total.value + rows.count),
                )
        ranges = code.let(minimum(pieces(total.value, _ROWS_WORTH_A_THREAD), threads), "ranges")
        start, length = code.let(low.value, "low"), code.let(cast(INT64, high.value - low.value), "length")
        with code.loop("range", 0, ranges, LoopKind.PARALLEL) as part:
            cuts = [cast(INT64, each) * length // cast(INT64, ranges) for each in (part, part + 1)]
            limits = [code.let(cast(UINT32, start + cast(INT32, cut)), "limit") for cut in cuts]
            with code.loop("block", 0, wave.count) as turn:
                rows = self._distinct_rows(wave, turn)
                with code.when(lt(0, rows.count)):
                    self._add_table(self._table_of(turn), rows, limits)

    def _add_table(self, table: Packed, rows: Span, limits: list[Expr]) -> None:
        code = self.code
        with code.loop("distinct", self.rows_below(rows, limits[0]), self.rows_below(rows, limits[1])) as place:
            element = code.let(cast(INT32, self.word(rows.first + place, 0)), "index")
            for chunk in self.chunks:
                row = self.array.row(chunk, element)
                code.add(row.store(row.load(chunk.width) + table.row(chunk, place).load(chunk.width)))

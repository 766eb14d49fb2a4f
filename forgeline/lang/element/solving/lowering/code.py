"""Statements that read symbolic reals from memory and write them back, 16 bytes at a time."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.ir import expr as ir
from forgeline.ir.builder import Builder
from forgeline.ir.expr import Expr
from forgeline.ir.module import shape_var
from forgeline.ir.stmt import Allocate, Memory, Store
from forgeline.ir.types import INT32, INT64, Type
from forgeline.lang.element.solving.model import Pool, chunk_size, padded, symbols
from forgeline.lang.element.values import algebra


def extent(buffer: str) -> Expr:
    return shape_var(buffer, "extent", 0)


def count_of(pool: Pool) -> Expr:
    return extent(pool.buffer("is_free"))


def integer(buffer: str, at: Expr) -> Expr:
    return ir.load(buffer, INT32, at)


def span(at: Expr | int, lanes: int) -> Expr:
    return ir.ramp(ir.as_index(at), 1, lanes)


class Code(Builder):
    """What one thread of a kernel, or one turn of a loop, does."""

    def __init__(self, real: Type, prefix: str = "") -> None:
        super().__init__(prefix + "{}.{}")
        self.real, self.chunk = real, real.with_lanes(chunk_size(real))
        self.bindings: dict[str, Expr] = {}

    def registers(self, type_: Type, count: int) -> list[Expr]:
        """A load of each of some variables that start at zero."""
        name = self.name("sum")
        self.add(Allocate(name, type_.element, ir.const(count * type_.lanes, INT64), memory=Memory.STACK))
        places = [span(k * type_.lanes, type_.lanes) for k in range(count)]
        self.add(*(Store(name, (place,), ir.const(0, type_)) for place in places))
        return [ir.load(name, type_, place) for place in places]

    def assign(self, register: Expr, value: Expr) -> None:
        self.add(Store(register.data, register.args, value))

    def symbol(self, value: Expr) -> Expr:
        """A real that stands for a value of the IR."""
        [symbol] = symbols(self.name("value"), 1)
        self.bindings[symbol.data] = self.let(ir.cast(self.real, value), "value")
        return symbol

    def concrete(self, values: Sequence[Expr]) -> list[Expr]:
        return algebra.concretise(values, self.real, self.bindings)

    def chunks_at(self, buffer: str, at: Expr, size: int) -> list[Expr]:
        lanes = self.chunk.lanes
        return [ir.load(buffer, self.chunk, span(at + k, lanes)) for k in range(0, size, lanes)]

    def unpacked(self, chunks: Sequence[Expr], size: int) -> list[Expr]:
        names, held = symbols(self.name("read"), size), [self.let(chunk, "chunk") for chunk in chunks]
        for k, name in enumerate(names):
            self.bindings[name.data] = ir.shuffle([held[k // self.chunk.lanes]], [k % self.chunk.lanes])
        return names

    def read(self, buffer: str, at: Expr, size: int) -> list[Expr]:
        return self.unpacked(self.chunks_at(buffer, at, size), size)

    def packed(self, scalars: Sequence[Expr]) -> list[Expr]:
        lanes = self.chunk.lanes
        filled = [*scalars, *[ir.const(0, self.real)] * (-len(scalars) % lanes)]
        return [ir.shuffle(filled[k : k + lanes], range(lanes)) for k in range(0, len(filled), lanes)]

    def store_chunks(self, buffer: str, at: Expr, chunks: Sequence[Expr]) -> None:
        lanes = self.chunk.lanes
        self.add(*(Store(buffer, (span(at + k * lanes, lanes),), chunk) for k, chunk in enumerate(chunks)))

    def write(self, buffer: str, at: Expr, values: Sequence[Expr]) -> None:
        self.store_chunks(buffer, at, self.packed(self.concrete(values)))


class Variable:
    """One variable of a pool, and its parts of the work array: `own["step"]` reads one, and can be assigned to."""

    def __init__(self, code: Code, pool: Pool, index: Expr) -> None:
        self.code, self.pool, self.index = code, pool, index
        self._sections = pool.sections(code.real)

    def _place(self, name: str) -> tuple[str, Expr, int]:
        if name in ("values", "trial"):
            size = self.pool.manifold.size
            return self.pool.buffer(name), self.index * padded(size, self.code.real), size
        start, size, stride = self._sections[name]
        return self.pool.buffer("work"), count_of(self.pool) * start + self.index * stride, size

    def __getitem__(self, name: str) -> list[Expr]:
        return self.code.read(*self._place(name))

    def __setitem__(self, name: str, values: Sequence[Expr]) -> None:
        self.code.write(*self._place(name)[:2], values)

    def is_free(self) -> Expr:
        """As a condition on reals."""
        return algebra.truth(self.code.symbol(integer(self.pool.buffer("is_free"), self.index)))

    def gathered(self, size: int) -> list[Expr]:
        """The sum of the rows that the last sweeps wrote for it."""
        code, starts = self.code, self.pool.buffer("starts")
        totals = code.registers(code.chunk, -(-size // code.chunk.lanes))
        with code.loop("row", integer(starts, self.index), integer(starts, self.index + 1)) as row:
            chunks = code.chunks_at(self.pool.buffer("rows"), row * padded(size, code.real), size)
            for total, chunk in zip(totals, chunks, strict=True):
                code.assign(total, total + chunk)
        return code.unpacked(totals, size)

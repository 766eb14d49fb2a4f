"""Writing flat IR, statement by statement."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from forgeline.ir.expr import (
    ZERO,
    Expr,
    Op,
    Operand,
    address_of,
    bitcast,
    cast,
    const,
    load,
    load_if,
    maximum,
    ramp,
    shuffle,
    var,
)
from forgeline.ir.stmt import Allocate, Block, For, If, Let, LoopKind, Memory, Prefetch, Stmt, Store, While
from forgeline.ir.types import INT32, INT64, UINT64, Type


def index(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else const(value)


def pieces(count: Expr, size: Operand) -> Expr:
    """How many of that size it takes."""
    return (count - 1) // size + 1


def lanes_of(vector: Expr, start: int, count: int = 1) -> Expr:
    return vector if count == vector.type.lanes else shuffle([vector], range(start, start + count))


class Array(NamedTuple):
    """Scalars that lie one after another in a buffer, from `origin` on."""

    buffer: str
    type: Type
    origin: Expr = ZERO

    def at(self, offset: Operand) -> Array:
        return self._replace(origin=index(offset) if self.origin is ZERO else self.origin + offset)

    def load(self, lanes: int = 1) -> Expr:
        return load(self.buffer, self.type.with_lanes(lanes), ramp(self.origin, 1, lanes))

    def load_if(self, condition: Expr, lanes: int) -> Expr:
        """Zeros, and no access, unless the condition holds."""
        return load_if(self.buffer, self.type.with_lanes(lanes), condition, ramp(self.origin, 1, lanes))

    def address(self) -> Expr:
        return bitcast(UINT64, address_of(self.buffer, self.origin))

    def prefetch(self) -> Prefetch:
        return Prefetch(self.buffer, (self.origin,))

    def store(self, value: Expr) -> Store:
        return Store(self.buffer, (ramp(self.origin, 1, value.type.lanes),), cast(self.type, value))


class Cell(NamedTuple):
    """A value that can be changed. It stays in registers."""

    memory: Array
    lanes: int

    @property
    def value(self) -> Expr:
        return self.memory.load(self.lanes)

    def set(self, value: Expr) -> Store:
        return self.memory.store(value)


class Code:
    def __init__(self) -> None:
        self._open: list[list[Stmt]] = [[]]
        self._numbers = itertools.count()

    def finished(self) -> Block:
        return tuple(self._open[0])

    def name(self, hint: str) -> str:
        return f"{hint}${next(self._numbers)}"

    def add(self, *statements: Stmt) -> None:
        self._open[-1] += statements

    def let(self, value: Expr, hint: str = "t") -> Expr:
        if value.op in (Op.VAR, Op.CONST):
            return value
        name = self.name(hint)
        self.add(Let(name, value))
        return var(name, value.type)

    def allocate(self, hint: str, type_: Type, *factors: Operand, memory: Memory = Memory.AUTO) -> Array:
        size, name = const(1, INT64), self.name(hint)
        for factor in factors:
            is_known = size.op is Op.CONST and isinstance(factor, int)
            size = const(size.data * factor, INT64) if is_known else size * cast(INT64, maximum(index(factor), 1))
        self.add(Allocate(name, type_, size, memory=memory))
        return Array(name, type_)

    def cell(self, first: Expr, hint: str = "cell") -> Cell:
        lanes = first.type.lanes
        cell = Cell(self.allocate(hint, first.type.element, lanes, memory=Memory.STACK), lanes)
        self.add(cell.set(first))
        return cell

    @contextmanager
    def apart(self) -> Iterator[list[Stmt]]:
        """What is added meanwhile goes to the list."""
        self._open.append([])
        try:
            yield self._open[-1]
        finally:
            self._open.pop()

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.apart() as body:
            yield
        self.add(If(condition, tuple(body)))

    @contextmanager
    def repeat(self, condition: Expr) -> Iterator[None]:
        with self.apart() as body:
            yield
        self.add(While(condition, tuple(body)))

    @contextmanager
    def loop(self, hint: str, begin: Operand, end: Operand, kind: LoopKind = LoopKind.SERIAL) -> Iterator[Expr]:
        name = self.name(hint)
        with self.apart() as body:
            yield var(name, INT32)
        self.add(For(name, index(begin), index(end), tuple(body), kind))

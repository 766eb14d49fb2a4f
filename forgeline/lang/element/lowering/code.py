"""The arrays and changing values of an element kernel, in flat IR."""

from __future__ import annotations

from typing import NamedTuple

from forgeline.ir.builder import Builder
from forgeline.ir.expr import (
    ZERO,
    Expr,
    Op,
    Operand,
    address_of,
    as_index,
    bitcast,
    cast,
    const,
    load,
    load_if,
    maximum,
    ramp,
    shuffle,
)
from forgeline.ir.stmt import Allocate, Memory, Prefetch, Store
from forgeline.ir.types import INT64, UINT64, Type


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
        return self._replace(origin=as_index(offset) if self.origin is ZERO else self.origin + offset)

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


class Code(Builder):
    def allocate(self, hint: str, type_: Type, *factors: Operand, memory: Memory = Memory.AUTO) -> Array:
        size, name = const(1, INT64), self.name(hint)
        for factor in factors:
            is_known = size.op is Op.CONST and isinstance(factor, int)
            size = const(size.data * factor, INT64) if is_known else size * cast(INT64, maximum(as_index(factor), 1))
        self.add(Allocate(name, type_, size, memory=memory))
        return Array(name, type_)

    def cell(self, first: Expr, hint: str = "cell") -> Cell:
        lanes = first.type.lanes
        cell = Cell(self.allocate(hint, first.type.element, lanes, memory=Memory.STACK), lanes)
        self.add(cell.set(first))
        return cell

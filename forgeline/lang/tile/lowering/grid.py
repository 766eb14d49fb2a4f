"""Which tiles a loop visits, and in what order."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from forgeline.ir.expr import ONE, ZERO, Expr, as_index, cast, le, maximum, minimum, var
from forgeline.ir.stmt import Assert, Block, Fault, For, Let, Stmt
from forgeline.ir.types import INT32, INT64, UINT32
from forgeline.lang.tile import program as p


def tile_count(span: p.Range) -> Expr:
    """For a kernel's own code. The passes would rewrite it as a sum that may overflow, so they get `steps`."""
    return maximum((span.end - span.begin - 1) // span.axis.size + 1, 0)


def steps(count: Expr, size: Expr | int) -> Expr:
    """How many pieces of this size cover a count, however near that is to the largest int32."""
    size = cast(UINT32, as_index(size))
    return cast(INT32, (cast(UINT32, maximum(count, 0)) + (size - 1)) // size)


def enter_tile(span: p.Range, number: Expr) -> Block:
    """Bind where the tile of this number, from 0, begins, and its length."""
    axis = span.axis
    length = ONE if axis.size is ONE else minimum(axis.size, span.end - axis.begin)
    return Let(axis.begin.data, span.begin + number * axis.size), Let(f"{axis.name}.length", length)


def serial_loops(ranges: Sequence[p.Range], body: Block) -> Block:
    for span in reversed(ranges):
        number = var(f"{span.axis.name}.tile")
        body = (For(number.data, ZERO, steps(span.end - span.begin, span.axis.size), enter_tile(span, number) + body),)
    return body


class Grid:
    """The turns of a parallel loop, numbered from 0 in the order of its `order` and `l2_grouping`.

    `opening` runs on the host, and binds `counts`, the number of tiles in each range, and their product, `turns`.
    """

    def __init__(self, loop: p.Loop) -> None:
        self._loop = loop
        self._name = loop.ranges[0].axis.name
        self.counts = [var(f"{span.axis.name}.tiles") for span in loop.ranges]
        self.turns = var(f"{self._name}.turns")

    @property
    def opening(self) -> Block:
        spans = zip(self.counts, self._loop.ranges, strict=True)
        stmts: list[Stmt] = [Let(count.data, steps(span.end - span.begin, span.axis.size)) for count, span in spans]
        if len(self.counts) > 1:
            wide = [cast(INT64, count) for count in self.counts]
            total = functools.reduce(lambda product, count: minimum(product * count, INT32.maximum + 1), wide)
            message = ("A loop has more than 2^31 - 1 tiles. Give it larger block sizes.",)
            stmts.append(Assert(le(total, INT32.maximum), Fault.TOO_LARGE, message))
        return (*stmts, Let(self.turns.data, functools.reduce(operator.mul, self.counts)))

    def enter(self, turn: Expr) -> Block:
        """Bind each range's `begin` and `length` for one turn."""
        numbers = self._tile_numbers(turn)
        return tuple(let for at, span in enumerate(self._loop.ranges) for let in enter_tile(span, numbers[at]))

    def _tile_numbers(self, turn: Expr) -> dict[int, Expr]:
        order = list(self._loop.order or range(len(self.counts)))
        numbers, band = {}, self._loop.l2_grouping or 1
        if band > 1 and len(order) > 1:
            inner, outer = order.pop(), order.pop()
            plane = self.counts[outer] * self.counts[inner]
            place, turn = (turn % plane, turn // plane) if order else (turn, ZERO)
            first = place // self.counts[inner] // band * band
            height, within = minimum(self.counts[outer] - first, band), place - first * self.counts[inner]
            numbers = {outer: first + within % height, inner: within // height}
        for at in reversed(order):
            numbers[at] = turn if at == order[0] else turn % self.counts[at]
            turn //= self.counts[at]
        return numbers

"""Keep the tensor cores busy from one turn of a loop into the next, by awaiting group products as late as can be.

If a loop only adds products to what it carries, each turn's are awaited once the next turn's are under way. If it does
other work between its first product and its last, as attention does, the last is awaited with the next turn's first.
Two groups of warps then take turns, so that one multiplies while the other does that work:

    group 0:   p @ v, q @ k  |  softmax        |  p @ v, q @ k  |  softmax
    group 1:   softmax       |  p @ v, q @ k   |  softmax       |  p @ v, q @ k
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import NamedTuple

from forgeline.ir import stmt as s
from forgeline.ir.expr import ZERO, Expr, Op, binary, const, lt
from forgeline.ir.visit import map_stmts, walk
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.layout import LANE_BITS, WARP_SIZE
from forgeline.lang.tile.lowering.cuda.tensor_cores.hopper import HopperWriter
from forgeline.lang.tile.lowering.cuda.tensor_cores.multiply import (
    WARP_START,
    Operand,
    awaiting,
    group_products,
    run,
)
from forgeline.lang.tile.lowering.cuda.tensor_cores.plan import GROUP_BITS, Fetch, Product
from forgeline.lang.tile.lowering.cuda.tensor_cores.shared_tile import Placed
from forgeline.lang.tile.lowering.cuda.writer import tile_number
from forgeline.lang.tile.lowering.grid import tile_count

_TWO_GROUPS = 2 << GROUP_BITS
_GROUP = binary(Op.SHR, WARP_START, LANE_BITS + GROUP_BITS)
_BOTH_GROUPS = const(_TWO_GROUPS * WARP_SIZE)
# Each group has a barrier of its own. Number 1 is that of all the warps which multiply.
_AWAIT_TURN = run("partial_barrier", _GROUP + 2, _BOTH_GROUPS)
_PASS_TURN = run("pass_barrier", -_GROUP + 3, _BOTH_GROUPS)


class _Overlap(NamedTuple):
    """Of the loop that is being written."""

    carries: dict[str, p.Carry]  # By the result of each product that goes on into the next turn.
    held: list[Fetch]  # The loop's own tiles that those read.
    number: Expr
    body: p.Operations
    first: p.Dot | None = None  # The product with which they are awaited, if there is one.
    alternates: bool = False


def _reads(loop: p.Loop, operations: p.Operations) -> Counter[str]:
    exprs = [expr for each in (loop, *visit.walk(operations)) for expr in visit.own_exprs(each)]
    return Counter(name for expr in exprs for name in expr.free)


def _can_alternate(block: s.Block) -> bool:
    """A group that has the turn would wait for ever at a barrier for the other."""
    has_turn = True
    for stmt in walk(block):
        if stmt in (_AWAIT_TURN, _PASS_TURN):
            has_turn = stmt == _AWAIT_TURN
        elif has_turn and isinstance(stmt, s.Barrier):
            return False
    return True


class OverlappingWriter(HopperWriter):
    _overlap: _Overlap | None = None
    _is_hurry_due = False

    def _carry_of(self, dot: p.Dot, loop: p.Loop) -> p.Carry | None:
        """The one that is all that takes the product's result, if its registers can be the accumulator."""
        product = self.plan.products[dot.result.name]
        carry = next((each for each in loop.carries if each.update == dot.result), None)
        if carry is None or _reads(loop, loop.body)[dot.result.name] > 1 or dot.right.name not in self.plan.fetches:
            return None
        is_masked = any(span.axis in carry.value.shape for span in loop.ranges)
        return carry if not is_masked and self.assignment.homes[carry.value.name] == product.layout else None

    def _planned(self, loop: p.Loop, span: p.Range) -> _Overlap | None:
        dots = [each for each in loop.body if isinstance(each, p.Dot)]
        products = [
            self.plan.products.get(each.result.name) for each in visit.walk(loop.body) if isinstance(each, p.Dot)
        ]
        own = self.fetches_in(loop.body)
        rings = [self.rings.get(fetch.load.result.name) for fetch in own]
        if not dots or len(dots) < len(products) or not all(each and each.is_group for each in products):
            return None
        if not all(ring and ring.stages > 1 for ring in rings):
            return None
        carries = {dot.result.name: carry for dot in dots if (carry := self._carry_of(dot, loop))}
        reads = _reads(loop, loop.body)

        def only_adds(dot: p.Dot) -> bool:
            carry = carries.get(dot.result.name)
            is_private = carry is not None and dot.addend == carry.value and reads[carry.value.name] == 1
            return is_private and dot.left.name in self.plan.fetches

        if all(map(only_adds, dots)):
            return _Overlap(carries, own, tile_number(span), loop.body)
        first, last = dots[0], dots[-1]
        carry, opening = carries.get(last.result.name), loop.body[: loop.body.index(first) + 1]
        if first is last or not carry or _reads(loop, opening)[carry.value.name]:
            return None
        if first.result.name not in self.assignment.wanted:
            return None
        held = [fetch for fetch in own if fetch.load.result in (last.left, last.right)]
        alternates = self.variant.warps == _TWO_GROUPS
        return _Overlap({last.result.name: carry}, held, tile_number(span), loop.body, first, alternates)

    def innermost(self, loop: p.Loop, span: p.Range) -> None:
        outer, thread = self._overlap, self.thread
        self._overlap = overlap = self._planned(loop, span)
        if overlap is None:
            super().innermost(loop, span)
            self._overlap = outer
            return
        others = tuple(carry for carry in loop.carries if carry not in overlap.carries.values())
        with thread.nested() as block:
            super().innermost(dataclasses.replace(loop, carries=others), span)
            thread.add_if(lt(_GROUP, 1), [_PASS_TURN] * overlap.alternates)
            self._await_carries(overlap)
            thread.add(*(self.rings[fetch.load.result.name].give_back() for fetch in overlap.held))
        written = tuple(block)
        if not _can_alternate(written):
            written = map_stmts(written, lambda stmt: () if stmt in (_AWAIT_TURN, _PASS_TURN) else stmt)
        # An empty loop must go round the wait too, or ptxas sees accumulators being set while products run.
        thread.add_if(lt(ZERO, tile_count(span)), written)
        self._overlap = outer

    def _await_carries(self, overlap: _Overlap) -> None:
        for name, carry in overlap.carries.items():
            self.thread.add(awaiting(self.plan.products[name], self.carried[carry.value.name]))

    def _give_back_earlier(self, overlap: _Overlap, done: p.Operations) -> None:
        """The tiles of the turn before, once the operations that are `done` have been written."""
        earlier = [self.rings[each.load.result.name].give_back(age=int(each.load in done)) for each in overlap.held]
        self.thread.add_if(lt(ZERO, overlap.number), earlier)

    def step(self, loop: p.Loop, span: p.Range, number: Expr, count: Expr) -> None:
        super().step(loop, span, number, count)
        if self._overlap and not self._overlap.first:
            self.thread.add(run("commit_products"), run("await_products", options=[0, 1]))
            self._give_back_earlier(self._overlap, loop.body)

    def release(self, fetch: Fetch) -> None:
        if not self._overlap or fetch not in self._overlap.held:
            super().release(fetch)

    def operation(self, operation: p.Operation) -> None:
        overlap, thread = self._overlap, self.thread
        if overlap and self._is_hurry_due:
            self._is_hurry_due = False
            thread.add(self.rings[overlap.held[0].load.result.name].hurry())
        if not overlap or not isinstance(operation, p.Dot) or operation.result.name not in overlap.carries:
            super().operation(operation)
            return
        product = self.plan.products[operation.result.name]
        sums = self.carried[overlap.carries[operation.result.name].value.name]
        issued = group_products(thread, product, *self.operands(product), sums)
        if overlap.first and operation.addend:
            self._keep(sums, self.tiles.get(operation.addend, product.layout))
        thread.add(*[_AWAIT_TURN] * overlap.alternates, *issued, *[run("commit_products")] * bool(overlap.first))

    def multiply(self, product: Product, left: Operand, right: Placed, sums: str) -> None:
        overlap, thread = self._overlap, self.thread
        if not overlap or product.dot is not overlap.first:
            super().multiply(product, left, right, sums)
            return
        thread.add(*group_products(thread, product, left, right, sums), run("commit_products"))
        if overlap.alternates:  # Group 0 goes first, so group 1 has nothing to wait for in the first turn.
            thread.add_if(lt(ZERO, overlap.number + _GROUP), [_PASS_TURN])
        thread.add(awaiting(product, sums))
        self._await_carries(overlap)
        self._give_back_earlier(overlap, overlap.body[: overlap.body.index(product.dot)])
        self._is_hurry_due = bool(overlap.held)
        for carry in overlap.carries.values():
            self._recall(self.carried[carry.value.name], carry.value)

"""Write a turn whose products run on tensor cores. This much works for arrays of any strides and alignment."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.ir import stmt as s
from forgeline.ir.expr import ZERO, Expr, const, lt, maximum
from forgeline.ir.types import FLOAT32
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.collectives import masked
from forgeline.lang.tile.lowering.cuda.layout import Fragment, Layout
from forgeline.lang.tile.lowering.cuda.tensor_cores import copies
from forgeline.lang.tile.lowering.cuda.tensor_cores.multiply import Operand, multiply_in_warps
from forgeline.lang.tile.lowering.cuda.tensor_cores.plan import Fetch, Plan, Product
from forgeline.lang.tile.lowering.cuda.tensor_cores.shared_tile import (
    TILE_ALIGNMENT,
    Placed,
    SharedTile,
    write_fragment,
)
from forgeline.lang.tile.lowering.cuda.variant import Variant
from forgeline.lang.tile.lowering.cuda.writer import Writer, tile_number
from forgeline.lang.tile.lowering.grid import enter_tile, tile_count


def _multiplies(operation: p.Operation, name: str) -> bool:
    dots = (each for each in visit.walk((operation,)) if isinstance(each, p.Dot))
    return any(name in (dot.left.name, dot.right.name) for dot in dots)


class ProductWriter(Writer):
    def __init__(self, variant: Variant, plan: Plan) -> None:
        self.plan = plan
        self.placed: dict[str, Placed] = {}  # Where each fetched value is.
        self._is_unshared = False  # Whether threads have written to shared memory what others must yet see.
        super().__init__(variant, plan.layouts)

    def fetches_in(self, operations: p.Operations) -> list[Fetch]:
        names = [each.result.name for each in operations if isinstance(each, p.Load)]
        return [self.plan.fetches[name] for name in names if name in self.plan.fetches]

    def body(self, operations: p.Operations) -> None:
        held: list[Fetch] = []
        for place, operation in enumerate(operations):
            for fetch in self.fetches_in((operation,)):
                held.append(fetch)
                self.placed[fetch.load.result.name] = self.fetch(fetch)
            if operation.BODIES:
                self.share()
            super().body((operation,))
            for fetch in list(held):
                if not any(_multiplies(later, fetch.load.result.name) for later in operations[place + 1 :]):
                    held.remove(fetch)
                    self.release(fetch)

    def fetch(self, fetch: Fetch) -> Placed:
        placed = self.reserve(fetch.load.result, fetch.tile)
        copies.copy_elements(self.thread, fetch.load, placed)
        return placed

    def release(self, fetch: Fetch) -> None:
        """After the last product that reads it has been written."""
        self.thread.release(self.placed[fetch.load.result.name].buffer)

    def reserve(self, value: p.Value, tile: SharedTile) -> Placed:
        self._is_unshared = True
        return Placed(tile, self.thread.reserve(value.type, tile.size, TILE_ALIGNMENT).name, ZERO)

    def share(self) -> None:
        """Let every warp's tensor cores see the tiles that were filled since the last time."""
        if self._is_unshared:
            self.publish()
        self._is_unshared = False

    def publish(self) -> None:
        self.thread.barrier()

    def operation(self, operation: p.Operation) -> None:
        if not isinstance(operation, p.Dot) or operation.result.name not in self.plan.products:
            super().operation(operation)
            return
        product, thread = self.plan.products[operation.result.name], self.thread
        left, right = self.operands(product)
        sums = thread.registers(FLOAT32, product.layout.size)
        if operation.addend:
            self._keep(sums, self.tiles.get(operation.addend, product.layout))
        self.multiply(product, left, right, sums)
        if operation.right.name not in self.plan.fetches:
            thread.release(right.buffer)
        self._recall(sums, operation.result)

    def multiply(self, product: Product, left: Operand, right: Placed, sums: str) -> None:
        """`sums` holds the addend if there is one."""
        if not product.dot.addend:
            self._keep(sums, [const(0, FLOAT32)] * product.layout.size)
        multiply_in_warps(self.thread, product, left, right, sums)

    def operands(self, product: Product) -> tuple[Operand, Placed]:
        dot = product.dot
        left = self.placed.get(dot.left.name) or self._cleared(dot.left, product.left_layout, dot.axis)
        right = self.placed.get(dot.right.name)
        if right is None:
            layout = self.assignment.natural(dot.right)
            inner = [axis for axis in dot.right.shape if axis in (dot.axis, product.columns)][-1]
            right = self.reserve(dot.right, product.shared_tile(dot.right, inner))
            write_fragment(self.thread, right, self._cleared(dot.right, layout, dot.axis))
        self.share()
        return left, right

    def _cleared(self, value: p.Value, layout: Layout, depth: p.Axis) -> Fragment:
        pairs = zip(self.tiles.exist((depth,), layout), self.tiles.get(value, layout), strict=True)
        return Fragment(layout, tuple(masked(exists, each, const(0, value.type)) for exists, each in pairs))

    def ranges(self, loop: p.Loop, ranges: Sequence[p.Range]) -> None:
        if len(ranges) == 1:
            self.innermost(loop, ranges[0])
        else:
            super().ranges(loop, ranges)

    def innermost(self, loop: p.Loop, span: p.Range) -> None:
        """Masks would cost as much as the other work between two products, so a last, partial tile stands apart."""
        thread, number, axis = self.thread, tile_number(span), span.axis
        count, peels = thread.let(tile_count(span)), self._peels(loop, axis)
        whole = thread.let(maximum(span.end - span.begin, 0) // axis.size) if peels else count
        if peels:
            self.tiles.known_lengths[axis.name] = axis.size
        with thread.nested(is_loop=True) as body:
            thread.add(*enter_tile(span, number))
            self.step(loop, span, number, count)
        thread.add(s.For(number.data, ZERO, whole, tuple(body)))
        if peels:
            del self.tiles.known_lengths[axis.name]
            with thread.nested(is_loop=True) as rest:
                thread.add(s.Let(number.data, whole), *enter_tile(span, number))
                self.step(loop, span, number, count)
            thread.add_if(lt(whole, count), rest)

    def _peels(self, loop: p.Loop, axis: p.Axis) -> bool:
        if axis.name in self.tiles.known_lengths:
            return False
        operations = list(visit.walk(loop.body))
        has_products = any(isinstance(each, p.Dot) and each.result.name in self.plan.products for each in operations)
        in_registers = (value for name, value in visit.values(loop.body).items() if name in self.assignment.wanted)
        is_innermost = not any(isinstance(each, p.Loop) for each in operations)
        return self.variant.is_wide and has_products and is_innermost and any(axis in v.shape for v in in_registers)

    def step(self, loop: p.Loop, span: p.Range, number: Expr, count: Expr) -> None:
        """The turn of this number, of `count` along the loop's innermost range."""
        self.turn(loop)

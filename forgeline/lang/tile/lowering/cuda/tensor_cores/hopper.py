"""Kernels for sm_90: one thread fetches tiles by box copies, and the other warps multiply them by wgmma.

    if this is the fetching thread:              else:
        for turn, for depth:                         for turn:
            wait until a stage is empty                  for depth:
            copy a and b into it                             wait until a stage is full; start acc += a @ b
                                                             wait for the product before; its stage is empty
                                                         wait for the last product; store acc

The fetching side is the program without its tiles. It runs ahead as far as the rings allow, even into the next turn.
"""

from __future__ import annotations

import dataclasses
from collections import Counter

from forgeline.ir import stmt as s
from forgeline.ir.expr import ZERO, Expr, lt
from forgeline.ir.instructions import MOST_BOX_RANK
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.accesses import are_apart_between_turns
from forgeline.lang.tile.lowering.cuda.alignment import Access, Alignment
from forgeline.lang.tile.lowering.cuda.layout import Layout
from forgeline.lang.tile.lowering.cuda.tensor_cores import box_stores, copies
from forgeline.lang.tile.lowering.cuda.tensor_cores.boxes import Boxes
from forgeline.lang.tile.lowering.cuda.tensor_cores.multiply import Operand, accumulators, multiply_in_groups, run
from forgeline.lang.tile.lowering.cuda.tensor_cores.plan import (
    Fetch,
    Plan,
    Product,
    dense_conditions,
    is_fragment_layout,
    is_rectangle,
)
from forgeline.lang.tile.lowering.cuda.tensor_cores.rings import Ring
from forgeline.lang.tile.lowering.cuda.tensor_cores.shared_tile import TILE_ALIGNMENT, Placed
from forgeline.lang.tile.lowering.cuda.tensor_cores.writer import ProductWriter
from forgeline.lang.tile.lowering.cuda.variant import Variant
from forgeline.lang.tile.lowering.grid import serial_loops

_MOST_RINGS, _MOST_STORES = 12, 4  # The runtime takes 16 tensor maps.


def boxed_fetches(plan: Plan) -> list[Fetch]:
    fetches = [each for each in plan.fetches.values() if each.conditions is not None]
    return [each for each in fetches if len(each.load.indices) <= MOST_BOX_RANK][:_MOST_RINGS]


class HopperWriter(ProductWriter):
    """`stages` has those of each load's ring."""

    def __init__(self, variant: Variant, plan: Plan, stages: dict[str, int], *, stores_boxes: bool) -> None:
        self.stored: dict[int, Boxes] = {}  # By the id of the store.
        self._stores_boxes = stores_boxes
        self.turn_body: list[s.Stmt] = []
        self._operations = list(visit.walk(variant.loop.body))
        self._in_flight: dict[str, str] = {}  # The products of this loop that go on into its next turn, and their sums.
        super().__init__(variant, plan)
        thread = self.thread
        self.rings = {name: Ring(thread, plan.fetches[name], count, plan.scalars) for name, count in stages.items()}
        size = variant.warps * box_stores.BUFFERS * box_stores.BUFFER_SIZE
        types = dict.fromkeys(each.array.type for each in self._operations if id(each) in self.stored)
        self._outgoing = {type_: thread.reserve(type_, size, TILE_ALIGNMENT).name for type_ in types}
        self.set_up = tuple(stmt for ring in self.rings.values() for stmt in ring.reserve_signals(thread))
        self.boxes = [*(ring.boxes for ring in self.rings.values()), *self.stored.values()]
        for name in self.rings:
            self.alignment.conditions += plan.fetches[name].conditions or ()
        self.alignment.conditions += [condition for each in self.boxes for condition in each.conditions]

    def stores_from(self, store: p.Store, layout: Layout) -> bool:
        if id(store) not in self.stored and self._stores_boxes and len(self.stored) < _MOST_STORES:
            self._consider(store, layout)
        return id(store) in self.stored

    def _consider(self, store: p.Store, layout: Layout) -> None:
        type_, scalars = store.array.type, self.plan.scalars
        columns = store.indices[-1].axis if store.indices else None
        rows = next((axis for axis in store.shape if (axis.name, 0) == layout.lanes[2]), None)
        if not (columns and rows and is_fragment_layout(layout, rows, columns) and type_.is_float and type_.bits == 16):
            return
        if store.combine or len(store.indices) > MOST_BOX_RANK or not is_rectangle(store, store.shape, scalars):
            return
        conditions = dense_conditions(Alignment(self.variant), store, columns)
        boxes = Boxes(self.thread.name("map"), store, box_stores.box_sizes(layout, rows, columns), scalars)
        if conditions is not None and self._is_alone(store) and not any(map(boxes.overreaches, store.shape)):
            self.stored[id(store)] = boxes
            self.alignment.conditions += conditions

    def _is_alone(self, store: p.Store) -> bool:
        """Nothing keeps a box copy in order with other accesses to the same elements."""
        accesses = [each for each in self._operations if isinstance(each, Access) and each.array == store.array]
        loops = [each for each in self._operations if isinstance(each, p.Loop)]
        around = [loop for loop in loops if any(each is store for each in visit.walk(loop.body))]
        return len(accesses) == 1 and all(are_apart_between_turns(store, store, loop) for loop in around)

    def fetching(self, body: p.Operations) -> s.Block:
        """What the fetching thread does for these operations."""
        block: list[s.Stmt] = []
        for operation in body:
            block += self.plan.scalars.binding(operation)
            loads = (each for each in visit.walk((operation,)) if isinstance(each, p.Load))
            if not any(load.result.name in self.rings for load in loads):
                continue
            match operation:
                case p.Load(result):
                    block += self.rings[result.name].fill()
                case p.Loop(ranges, inner):
                    block += serial_loops(ranges, self.fetching(inner))
                case p.If(condition, then, otherwise):
                    block.append(s.If(condition, self.fetching(then), self.fetching(otherwise)))
        return tuple(block)

    def fetch(self, fetch: Fetch) -> Placed:
        ring, thread = self.rings.get(fetch.load.result.name), self.thread
        if ring is None:
            return super().fetch(fetch)
        thread.add(*ring.take())
        for axis in fetch.tile.shape:
            overreaches = ring.boxes.overreaches(axis)
            if overreaches and axis in fetch.depths and axis.name not in self.tiles.known_lengths:
                with thread.nested() as block:
                    copies.clear_beyond(thread, fetch.load, ring.placed, axis)
                    self.publish()
                thread.add(s.If(overreaches, tuple(block), odds=s.Odds.RARE))
        return ring.placed

    def release(self, fetch: Fetch) -> None:
        ring = self.rings.get(fetch.load.result.name)
        if ring is None:
            super().release(fetch)
        elif not self._in_flight:
            self.thread.add(ring.give_back())

    def publish(self) -> None:
        self.thread.add(run("publish_shared"))
        super().publish()

    def operation(self, operation: p.Operation) -> None:
        if isinstance(operation, p.Store) and id(operation) in self.stored:
            layout, buffer = self.assignment.of_store(operation), self._outgoing[operation.array.type]
            values = self.tiles.get(operation.value, layout)
            box_stores.store_boxes(self.thread, buffer, operation, self.stored[id(operation)], layout, values)
        elif isinstance(operation, p.Dot) and operation.result.name in self._in_flight:
            product, sums = self.plan.products[operation.result.name], self._in_flight[operation.result.name]
            multiply_in_groups(self.thread, product, *self.operands(product), sums, adds=True)
        else:
            super().operation(operation)

    def multiply(self, product: Product, left: Operand, right: Placed, sums: str) -> None:
        if not product.is_group:
            super().multiply(product, left, right, sums)
            return
        multiply_in_groups(self.thread, product, left, right, sums, adds=product.dot.addend is not None)
        self.thread.add(run("commit_products"))
        self._await(product, sums)

    def _await(self, product: Product, sums: str) -> None:
        self.thread.add(run("await_products", *accumulators(product, sums), options=[product.width // 2, 0]))

    def _only_accumulated(self, loop: p.Loop) -> dict[str, str]:
        """The products of a loop, with their sums, if it does nothing with any but add to them in each turn."""
        operations = list(visit.walk(loop.body))
        dots = [each for each in operations if isinstance(each, p.Dot)]
        reads = Counter(name for each in (loop, *operations) for expr in visit.own_exprs(each) for name in expr.free)
        carries = {(each.value, each.update): each for each in loop.carries}
        own = [fetch.load.result.name for fetch in self.fetches_in(loop.body)]
        if not all(name in self.rings and self.rings[name].stages > 1 for name in own):
            return {}
        found = {}
        for dot in dots:
            product, carry = (
                self.plan.products.get(dot.result.name),
                dot.addend and carries.get((dot.addend, dot.result)),
            )
            if not (product and product.is_group and carry and any(dot is each for each in loop.body)):
                return {}
            is_private = reads[carry.value.name] == reads[carry.update.name] == 1
            is_in_place = self.assignment.homes[carry.value.name] == product.layout
            is_masked = any(span.axis in carry.value.shape for span in loop.ranges)
            if (
                not is_private
                or not is_in_place
                or is_masked
                or {dot.left.name, dot.right.name} - set(self.plan.fetches)
            ):
                return {}
            found[dot.result.name] = self.carried[carry.value.name]
        return found

    def innermost(self, loop: p.Loop, span: p.Range) -> None:
        if self._in_flight:
            super().innermost(loop, span)
            return
        self._in_flight = in_flight = self._only_accumulated(loop)
        others = tuple(carry for carry in loop.carries if carry.update.name not in in_flight)
        super().innermost(dataclasses.replace(loop, carries=others), span)
        self._in_flight = {}
        for name, sums in in_flight.items():
            self._await(self.plan.products[name], sums)
        if in_flight:
            self.thread.when(lt(span.begin, span.end), [ring.give_back() for ring in self._rings_in(loop)])

    def _rings_in(self, loop: p.Loop) -> list[Ring]:
        return [self.rings[fetch.load.result.name] for fetch in self.fetches_in(loop.body)]

    def step(self, loop: p.Loop, span: p.Range, number: Expr, count: Expr) -> None:
        super().step(loop, span, number, count)
        if any(isinstance(each, p.Dot) and each.result.name in self._in_flight for each in loop.body):
            self.thread.add(run("commit_products"), run("await_products", options=[0, 1]))
            self.thread.when(lt(ZERO, number), [ring.give_back(age=1) for ring in self._rings_in(loop)])

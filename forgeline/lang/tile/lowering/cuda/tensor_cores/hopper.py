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

from forgeline.ir import stmt as s
from forgeline.ir.instructions import MOST_BOX_RANK
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.accesses import are_apart_between_turns
from forgeline.lang.tile.lowering.cuda.alignment import Access, Alignment, elements
from forgeline.lang.tile.lowering.cuda.layout import Layout
from forgeline.lang.tile.lowering.cuda.tensor_cores import box_stores, copies
from forgeline.lang.tile.lowering.cuda.tensor_cores.boxes import TALLEST_BOX, Boxes
from forgeline.lang.tile.lowering.cuda.tensor_cores.multiply import Operand, awaiting, group_products, run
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
        super().__init__(variant, plan)
        thread = self.thread
        self.rings: dict[str, Ring] = {}  # By the name of a load's result. Several may have one.
        self._loaded: dict[str, Boxes] = {}
        for fetches in plan.apart(plan.fetches[name] for name in stages):
            names, size = [each.load.result.name for each in fetches], fetches[0].tile.size
            self.rings |= dict.fromkeys(names, Ring(thread, fetches[0].load.array.type, size, stages[names[0]]))
            self._loaded |= {name: self._boxes_of(each) for name, each in zip(names, fetches, strict=True)}
        self.distinct_rings = list(dict.fromkeys(self.rings.values()))
        size = variant.warps * box_stores.BUFFERS * box_stores.BUFFER_SIZE
        stores = [each for each in self._operations if isinstance(each, p.Store) and id(each) in self.stored]
        types = dict.fromkeys(each.array.type for each in stores)
        self._outgoing = {type_: thread.reserve(type_, size, TILE_ALIGNMENT).name for type_ in types}
        self.set_up = tuple(stmt for ring in self.distinct_rings for stmt in ring.reserve_signals(thread))
        self.boxes = [*self._loaded.values(), *self.stored.values()]
        for name in self.rings:
            self.alignment.conditions += plan.fetches[name].conditions or ()
        self.alignment.conditions += [condition for each in self.boxes for condition in each.conditions]

    def _boxes_of(self, fetch: Fetch) -> Boxes:
        tile = fetch.tile
        sizes = {tile.inner: tile.width, tile.rows: min(elements((tile.rows,)), TALLEST_BOX)}
        return Boxes(self.thread.name("map"), fetch.load, sizes, self.plan.scalars)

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
                    block += self.rings[result.name].fill(
                        self.plan.fetches[result.name].tile, self._loaded[result.name]
                    )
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
            overreaches = self._loaded[fetch.load.result.name].overreaches(axis)
            if overreaches and axis in fetch.depths and axis.name not in self.tiles.known_lengths:
                with thread.nested() as block:
                    copies.clear_beyond(thread, fetch.load, ring.placed(fetch.tile), axis)
                    self.publish()
                thread.add(s.If(overreaches, tuple(block), odds=s.Odds.RARE))
        return ring.placed(fetch.tile)

    def release(self, fetch: Fetch) -> None:
        ring = self.rings.get(fetch.load.result.name)
        if ring is None:
            super().release(fetch)
        else:
            self.thread.add(ring.give_back())

    def publish(self) -> None:
        self.thread.add(run("publish_shared"))
        super().publish()

    def operation(self, operation: p.Operation) -> None:
        if isinstance(operation, p.Store) and id(operation) in self.stored:
            layout, buffer = self.assignment.of_store(operation), self._outgoing[operation.array.type]
            values = self.tiles.get(operation.value, layout)
            box_stores.store_boxes(self.thread, buffer, operation, self.stored[id(operation)], layout, values)
        else:
            super().operation(operation)

    def multiply(self, product: Product, left: Operand, right: Placed, sums: str) -> None:
        if not product.is_group:
            super().multiply(product, left, right, sums)
            return
        issued = group_products(self.thread, product, left, right, sums)
        self.thread.add(*issued, run("commit_products"), awaiting(product, sums))

"""Write what one thread does for one turn of a parallel loop."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence

from forgeline.arith.affine import affine_of
from forgeline.ir import stmt as s
from forgeline.ir.expr import ONE, TRUE, ZERO, Expr, Op, const, load, var
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda import accesses, collectives
from forgeline.lang.tile.lowering.cuda.alignment import Access, Alignment
from forgeline.lang.tile.lowering.cuda.assignment import Assignment, ProductLayouts, renamed
from forgeline.lang.tile.lowering.cuda.early_loads import Ahead, can_run_ahead, with_small_loads_first
from forgeline.lang.tile.lowering.cuda.exchange import convert, load_run
from forgeline.lang.tile.lowering.cuda.layout import Fragment, Layout, most_registers
from forgeline.lang.tile.lowering.cuda.plain_product import plain_layouts, plain_product
from forgeline.lang.tile.lowering.cuda.staging import Staged
from forgeline.lang.tile.lowering.cuda.thread import Thread, both, is_first_copy
from forgeline.lang.tile.lowering.cuda.tiles import Tiles
from forgeline.lang.tile.lowering.cuda.variant import Variant
from forgeline.lang.tile.lowering.grid import enter_tile, tile_count
from forgeline.lang.tile.lowering.uses import Uses

_SMALL_TILE = 2  # In registers.


def tile_number(span: p.Range) -> Expr:
    return var(f"{span.axis.name}.number")


class Writer:
    """`products` gives the layouts of those that a subclass writes in its own way."""

    def __init__(self, variant: Variant, products: Mapping[str, ProductLayouts] | None = None) -> None:
        self.variant = variant
        self.thread = Thread(variant.warps)
        self.alignment = Alignment(variant)
        dots = [each for each in visit.walk(variant.loop.body) if isinstance(each, p.Dot)]
        layouts = {each.result.name: plain_layouts(each, variant.warps) for each in dots} | dict(products or {})
        this = weakref.proxy(self)  # A cycle would leave all that is written to the garbage collector.
        self.assignment = Assignment(variant, self.alignment, layouts, lambda *store: this.stores_from(*store))
        self.tiles = Tiles(self.thread, self.assignment, self.alignment.runs)
        self.carried: dict[str, str] = {}  # The buffer of registers behind each carry's `value`.
        self._early_loads: dict[str, tuple[Ahead, Expr]] = {}  # With the number of their loop's turn.
        self._uses = Uses(variant.loop, variant.signature)
        self._unfenced: list[Access] = []  # The accesses that some threads may not have made yet.

    def stores_from(self, store: p.Store, layout: Layout) -> bool:
        """Whether a subclass writes this store in its own way, straight from the layout that its value has."""
        return False

    def note_whole_tiles(self, loop: p.Loop) -> None:
        for span in loop.ranges:
            extent, size = affine_of(span.end - span.begin), span.axis.size
            if size is ONE or (size.op is Op.CONST and not extent.terms and extent.constant % size.data == 0):
                self.tiles.known_lengths[span.axis.name] = size

    def body(self, operations: p.Operations) -> None:
        for operation in with_small_loads_first(operations, self._is_small):
            results = visit.results(operation)
            if operation.BODIES or not results or results[0].name in self.assignment.wanted:
                self.operation(operation)

    def _is_small(self, value: p.Value) -> bool:
        return sum(layout.size for layout in self.assignment.computed_in(value)) <= _SMALL_TILE

    def operation(self, operation: p.Operation) -> None:
        tiles, assignment = self.tiles, self.assignment
        match operation:
            case p.Map(result, expr):
                for layout in assignment.computed_in(result):
                    tiles.define(result, Fragment(layout, self.thread.lets(tiles.evaluate(expr, layout))))
            case p.Load():
                self.load(operation)
            case p.Store():
                self.order(operation)
                accesses.store_tile(tiles, self.alignment, operation, assignment.of_store(operation))
            case p.Reduce(result, source, op, axes):
                partial = collectives.reduce_in_threads(tiles, self._natural(source), op, axes)
                whole = collectives.reduce_across_threads(tiles, partial, op, axes)
                tiles.define(result, convert(self.thread, whole, assignment.homes[result.name]))
            case p.Scan(result, source, op, axis):
                tiles.define(result, collectives.scan(tiles, self._natural(source), op, axis))
            case p.Dot(result):
                tiles.define(result, plain_product(tiles, operation))
            case p.Take():
                self._take(operation)
            case p.Check():
                self._check(operation)
            case p.Print(message):
                self.thread.add_if(is_first_copy(assignment.uniform), [s.Print(message)])
            case p.Loop():
                self.loop(operation)
            case p.If():
                self._branch(operation)

    def _natural(self, value: p.Value) -> Fragment:
        layout = self.assignment.natural(value)
        return Fragment(layout, self.tiles.get(value, layout))

    def order(self, access: Access) -> None:
        """Call this before making an access."""
        if any(accesses.conflict(earlier, access, self._uses) for earlier in self._unfenced):
            self.thread.barrier()
            self._unfenced = []
        self._unfenced = [*self._unfenced, access]

    def load(self, operation: p.Load) -> None:
        self.order(operation)
        loaded: dict[Layout, Fragment] = {}
        if operation.result.name in self._early_loads:
            ahead, number = self._early_loads[operation.result.name]
            fragment = ahead.take(number)
            loaded[fragment.layout] = fragment
        for layout in self.assignment.computed_in(operation.result):
            direct = self.assignment.of_access(operation, layout)
            if direct not in loaded:
                loaded[direct] = accesses.load_tile(self.tiles, self.alignment, operation, direct)
            self.tiles.define(operation.result, convert(self.thread, loaded[direct], layout))

    def _take(self, take: p.Take) -> None:
        thread, shape = self.thread, take.source.shape
        staged = Staged(thread, shape, self._natural(take.source))
        thread.barrier()
        for layout in self.assignment.computed_in(take.result):
            each = [self.tiles.evaluate(at, layout, take.result.shape) for at in take.positions]
            values = []
            for exists, *positions in zip(self.tiles.exist(take.result.shape, layout), *each, strict=True):
                offset = staged.offset({axis.name: at for axis, at in zip(shape, positions, strict=True)})
                values += load_run(thread, staged.name, staged.type, collectives.masked(exists, offset, ZERO), 1)
            self.tiles.define(take.result, Fragment(layout, tuple(values)))
        thread.release(staged.name)

    def _check(self, check: p.Check) -> None:
        layout = self.assignment.of_check(check)
        holds = self.tiles.evaluate(check.condition, layout, check.shape)
        pairs = zip(self.tiles.exist(check.shape, layout), holds, strict=True)
        condition = both(each if exists is TRUE else each | ~exists for exists, each in pairs)
        self.thread.needs_all_warps |= any(layout.warps)
        self.thread.add(s.Assert(condition, check.fault, check.message))

    def _keep(self, buffer: str, values: Sequence[Expr]) -> None:
        self.thread.add(*(s.Store(buffer, (const(register),), value) for register, value in enumerate(values)))

    def _recall(self, buffer: str, value: p.Value) -> None:
        layout = self.assignment.homes[value.name]
        loads = [load(buffer, value.type, const(register)) for register in range(layout.size)]
        self.tiles.define(value, Fragment(layout, self.thread.lets(loads)))

    def loop(self, loop: p.Loop) -> None:
        homes = self.assignment.homes
        for carry in loop.carries:
            layout = renamed(homes[carry.value.name], carry.value.shape, carry.result.shape)
            self.carried[carry.value.name] = self.thread.registers(carry.value.type, layout.size)
            self._keep(self.carried[carry.value.name], self.tiles.get(carry.initial, layout))
        before = self._unfenced
        self.note_whole_tiles(loop)
        self._start_loads(loop)
        self.ranges(loop, loop.ranges)
        self._unfenced = before + self._unfenced
        for carry in loop.carries:
            self._recall(self.carried[carry.value.name], carry.result)

    def _start_loads(self, loop: p.Loop) -> None:
        """With more than one stage, loads run a turn ahead, as far as there are registers to spare."""
        stores = [each for each in visit.walk(self.variant.loop.body) if isinstance(each, p.Store)]
        spare = 0 if self.variant.stages == 1 else most_registers(self.variant.warps) // 4
        for each in loop.body:
            if not isinstance(each, p.Load) or not can_run_ahead(each, loop):
                continue
            layouts = {self.assignment.of_access(each, at) for at in self.assignment.computed_in(each.result)}
            if len(layouts) != 1 or any(accesses.conflict(store, each, self._uses) for store in stores):
                continue
            (layout,), (span,) = layouts, loop.ranges
            spare -= layout.size * (each.array.type.bytes if self.variant.is_wide else 4) // 4
            if spare < 0:
                break
            self._early_loads[each.result.name] = (
                Ahead(self.tiles, self.alignment, each, span, layout),
                tile_number(span),
            )

    def ranges(self, loop: p.Loop, ranges: Sequence[p.Range]) -> None:
        if not ranges:
            self.turn(loop)
            return
        number = tile_number(ranges[0])
        with self.thread.nested(is_loop=True) as body:
            self.thread.add(*enter_tile(ranges[0], number))
            self.ranges(loop, ranges[1:])
        self.thread.add(s.For(number.data, ZERO, tile_count(ranges[0]), tuple(body)))

    def turn(self, loop: p.Loop) -> None:
        for carry in loop.carries:
            self._recall(self.carried[carry.value.name], carry.value)
        self.body(loop.body)
        for carry in loop.carries:
            self._keep(self.carried[carry.value.name], self._updated(loop, carry))
        own = [each for each in visit.walk(loop.body) if isinstance(each, Access)]
        pairs = [(a, b) for a in self._unfenced for b in own if any(a is each for each in own)]
        if any(
            accesses.conflict(a, b, self._uses) and not accesses.are_apart_between_turns(a, b, loop) for a, b in pairs
        ):
            self.thread.barrier()
            self._unfenced = []

    def _updated(self, loop: p.Loop, carry: p.Carry) -> list[Expr]:
        layout = self.assignment.homes[carry.value.name]
        exist = self.tiles.exist([each.axis for each in loop.ranges if each.axis in carry.value.shape], layout)
        new, old = self.tiles.get(carry.update, layout), self.tiles.get(carry.value, layout)
        return [collectives.masked(*choice) for choice in zip(exist, new, old, strict=True)]

    def _branch(self, branch: p.If) -> None:
        layouts = [self.assignment.homes[merge.result.name] for merge in branch.merges]
        buffers = [self.thread.registers(m.result.type, at.size) for m, at in zip(branch.merges, layouts, strict=True)]
        before, after, blocks = self._unfenced, [], []
        for operations, side in ((branch.then, "then"), (branch.otherwise, "otherwise")):
            self._unfenced = before
            with self.thread.nested() as block:
                self.body(operations)
                for merge, layout, buffer in zip(branch.merges, layouts, buffers, strict=True):
                    self._keep(buffer, self.tiles.get(getattr(merge, side), layout))
            after += self._unfenced
            blocks.append(tuple(block))
        self._unfenced = after
        self.thread.add(s.If(branch.condition, blocks[0], blocks[1]))
        for merge, buffer in zip(branch.merges, buffers, strict=True):
            self._recall(buffer, merge.result)

"""Feed products through rings of tiles that the block's own threads fill some turns ahead, with cp.async.

copy tiles 0 and 1
for turn:
    wait for all copies but the last;  barrier
    copy tile turn + 2, into the place of the one that was just used
    multiply tile turn
"""

from __future__ import annotations

from forgeline.ir import stmt as s
from forgeline.ir.expr import ZERO, Expr, cast, const, lt, var
from forgeline.ir.types import INT32, UINT32
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.tensor_cores import copies
from forgeline.lang.tile.lowering.cuda.tensor_cores.multiply import run
from forgeline.lang.tile.lowering.cuda.tensor_cores.plan import Fetch, Plan
from forgeline.lang.tile.lowering.cuda.tensor_cores.shared_tile import TILE_ALIGNMENT, Placed
from forgeline.lang.tile.lowering.cuda.tensor_cores.writer import ProductWriter
from forgeline.lang.tile.lowering.cuda.variant import Variant
from forgeline.lang.tile.lowering.grid import enter_tile, tile_count


class AmpereWriter(ProductWriter):
    def __init__(self, variant: Variant, plan: Plan, stages: int) -> None:
        super().__init__(variant, plan)
        self._stages = stages
        self._rings: dict[str, str] = {}  # The buffer of each load whose loop is being written.
        self._are_copies_due = False
        for fetch in plan.fetches.values():
            self.alignment.conditions += fetch.conditions or ()

    def _copied_ahead(self, loop: p.Loop) -> list[Fetch]:
        return [fetch for fetch in self.fetches_in(loop.body) if fetch.conditions is not None and self._stages > 1]

    def _in_ring(self, fetch: Fetch, number: Expr) -> Placed:
        stage = cast(INT32, cast(UINT32, number) % self._stages)
        return Placed(fetch.tile, self._rings[fetch.load.result.name], self.thread.let(stage * fetch.tile.size))

    def _copy_tile(self, loop: p.Loop, span: p.Range, number: Expr, count: Expr) -> None:
        thread = self.thread
        with thread.nested() as block:
            thread.add(*enter_tile(span, number))
            thread.add(*(let for operation in loop.body for let in self.plan.scalars.binding(operation)))
            for fetch in self._copied_ahead(loop):
                copies.start_copies(thread, fetch.load, self._in_ring(fetch, number))
        thread.add_if(lt(number, count), block)
        thread.add(run("commit_copies"))

    def innermost(self, loop: p.Loop, span: p.Range) -> None:
        thread, fetches = self.thread, self._copied_ahead(loop)
        for fetch in fetches:
            size = fetch.tile.size * self._stages
            self._rings[fetch.load.result.name] = thread.reserve(fetch.load.array.type, size, TILE_ALIGNMENT).name
        if fetches:
            number = var(thread.name("ahead"))
            with thread.nested() as opening:
                self._copy_tile(loop, span, number, tile_count(span))
            thread.add(s.For(number.data, ZERO, const(self._stages - 1), tuple(opening)))
        super().innermost(loop, span)
        for fetch in fetches:
            thread.release(self._rings.pop(fetch.load.result.name))

    def step(self, loop: p.Loop, span: p.Range, number: Expr, count: Expr) -> None:
        if fetches := self._copied_ahead(loop):
            self.thread.add(run("await_copies", options=[self._stages - 2]))
            self.thread.barrier()
            self._copy_tile(loop, span, number + (self._stages - 1), count)
            self.placed |= {fetch.load.result.name: self._in_ring(fetch, number) for fetch in fetches}
        super().step(loop, span, number, count)

    def fetch(self, fetch: Fetch) -> Placed:
        if fetch.load.result.name in self._rings:
            return self.placed[fetch.load.result.name]
        if fetch.conditions is None:
            return super().fetch(fetch)
        placed = self.reserve(fetch.load.result, fetch.tile)
        copies.start_copies(self.thread, fetch.load, placed)
        self._are_copies_due = True
        return placed

    def release(self, fetch: Fetch) -> None:
        if fetch.load.result.name not in self._rings:
            self.share()  # In case no product was needed after all: its copies must not land in what comes next.
            super().release(fetch)

    def publish(self) -> None:
        if self._are_copies_due:
            self.thread.add(run("commit_copies"), run("await_copies", options=[0]))
        self._are_copies_due = False
        super().publish()

"""Split a loop so that its middle part runs without boundary checks.

    for x in 0..w:                      for x in 0..1:    out[x] = inp[max(x - 1, 0)]
        out[x] = inp[max(x - 1, 0)]     for x in 1..w:    out[x] = inp[x - 1]

The general code at the ends is not partitioned further, unless `always_partition` asks. No hint is left afterwards.
"""

from __future__ import annotations

import dataclasses

from forgeline.arith.intervals import without_hints
from forgeline.ir.expr import Op, all_of, le, lt, select, var
from forgeline.ir.stmt import Block, For, If, Let, LoopKind, Partition
from forgeline.ir.visit import map_exprs, walk
from forgeline.lower.hints import Position, PositionedRewriter, homes
from forgeline.lower.rows import as_row, mark_clamps, row_loops
from forgeline.lower.steady import SteadyState, around


def partition_loops(block: Block) -> Block:
    block = mark_clamps(block)
    block = _Partitioner(homes(block, Position((), {}))).block(block)
    return map_exprs(block, lambda expr: without_hints(expr, Op.LIKELY))


class _Partitioner(PositionedRewriter):
    def __init__(self, wanted: set[str]) -> None:
        super().__init__()
        self._wanted = wanted

    def loop(self, loop: For) -> Block:
        if loop.name not in self._wanted:
            return (self.descend(loop),)
        outside = Position(self.position.loops[:-1], self.position.sources)
        if row := as_row(loop, self.simplify):
            return row_loops(row, outside, self.simplify)
        state = SteadyState(self.simplify, loop, self.position, lambda hint, at: at.belongs_to(loop, hint))
        if not any((home := at.home(hint)) and home.name == loop.name for hint, at in state.taken):
            return (self.descend(loop),)
        steady = self.descend(dataclasses.replace(loop, body=state.body))
        # Its ends may be long, or be where a sliding window is first filled, so the loops inside them count too.
        if any(isinstance(stmt, For) and stmt.partition is Partition.ALWAYS for stmt in walk((loop,))):
            loop = self.descend(loop)
        start, stop, counter = var(f"{loop.name}.start"), var(f"{loop.name}.stop"), var(loop.name)
        first, last = state.span()
        lets = (Let(start.data, first), Let(stop.data, select(all_of(state.limits.conditions), last, start)))
        if loop.kind is LoopKind.PARALLEL:
            choice = If(le(start, counter) & lt(counter, stop), steady.body, loop.body)
            return (*lets, dataclasses.replace(loop, body=(choice,)))
        middle = (dataclasses.replace(steady, begin=start, end=stop),)
        return (*lets, *around(loop, middle, start, stop, has_head=bool(state.limits.lows)))

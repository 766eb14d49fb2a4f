"""A parallel loop as tasks for the thread pool. A task takes enough turns to repay starting it."""

from __future__ import annotations

import functools
import operator

from forgeline.contract.signature import Signature
from forgeline.ir.expr import ZERO, Expr, cast, clamp, const, maximum, minimum, var
from forgeline.ir.stmt import Block, For, Let, LoopKind
from forgeline.ir.types import FLOAT32, INT32
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.elements import Tiles
from forgeline.lang.tile.lowering.cpu.processor import Processor
from forgeline.lang.tile.lowering.cpu.turn import lower_turn
from forgeline.lang.tile.lowering.cpu.workspace import Workspace
from forgeline.lang.tile.lowering.grid import Grid, tile_count
from forgeline.lang.tile.lowering.uses import Uses
from forgeline.lang.tile.visit import walk

_ELEMENTS_A_TASK = 32768
_TURN_OVERHEAD = 64  # In elements.
_PRODUCTS_AN_ELEMENT = 8
_TASKS_OF_UNKNOWN_WORK = 1024


def lower_parallel(loop: p.Loop, processor: Processor, signature: Signature) -> Block:
    name, grid, uses = loop.ranges[0].axis.name, Grid(loop), Uses(loop, signature)
    workspace = Workspace(loop, processor.lanes(FLOAT32))
    task, turn, share = (var(f"{name}.{part}") for part in ("task", "turn", "share"))
    body = grid.enter(task * share + turn) + lower_turn(loop, Tiles(processor, workspace, uses))
    turns = For(turn.data, ZERO, minimum(share, grid.turns - task * share), body)
    tasks = For(task.data, ZERO, (grid.turns - 1) // share + 1, (*workspace.allocations, turns), LoopKind.PARALLEL)
    return (*grid.opening, Let(share.data, _turns_a_task(loop, uses, grid.turns)), tasks)


def _turns_a_task(loop: p.Loop, uses: Uses, turns: Expr) -> Expr:
    loops = [op for op in walk((loop,)) if isinstance(op, p.Loop)]
    spans = [span for each in loops for span in each.ranges]
    local = {*uses.values, *(f"{span.axis.name}.{part}" for span in spans for part in ("begin", "length"))}
    if any(not local.isdisjoint((span.end - span.begin).free) for span in spans):
        return maximum(turns // _TASKS_OF_UNKNOWN_WORK, 1)
    sizes = {span.axis: clamp(span.end - span.begin, 0, span.axis.size) for span in spans}
    work = _work(loop.body, sizes) + _TURN_OVERHEAD
    return cast(INT32, maximum(const(_ELEMENTS_A_TASK, FLOAT32) // work, 1))


def _work(body: p.Operations, sizes: dict[p.Axis, Expr]) -> Expr:
    """Roughly how many elements it touches, as a float."""

    def product(counts: list[Expr]) -> Expr:
        return functools.reduce(operator.mul, [cast(FLOAT32, count) for count in counts], const(1, FLOAT32))

    def elements(shape: p.Shape) -> Expr:
        return product([sizes.get(axis, axis.size) for axis in shape])

    total = const(0, FLOAT32)
    for op in body:
        if isinstance(op, p.Load | p.Store | p.Reduce):
            total += elements(
                op.shape
                if isinstance(op, p.Store)
                else op.source.shape
                if isinstance(op, p.Reduce)
                else op.result.shape
            )
        elif isinstance(op, p.Dot):
            total += elements((*op.result.shape, op.axis)) * (1 / _PRODUCTS_AN_ELEMENT)
        elif isinstance(op, p.Loop):
            total += product([tile_count(span) for span in op.ranges]) * (_work(op.body, sizes) + 1)
        elif isinstance(op, p.If):
            total += maximum(_work(op.then, sizes), _work(op.otherwise, sizes))
    return total

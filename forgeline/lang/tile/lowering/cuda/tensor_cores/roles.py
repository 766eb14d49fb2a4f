"""Assemble a kernel for sm_90: the threads that fetch and those that multiply, and the turns that each block takes."""

from __future__ import annotations

import dataclasses

from forgeline.ir import stmt as s
from forgeline.ir.expr import ZERO, const, eq, lt, minimum, var
from forgeline.ir.gpus import BLOCK_ID, THREAD_ID, most_shared_bytes, warp_shuffle
from forgeline.ir.instructions import HOPPER
from forgeline.ir.module import GPU_ARCH, GPU_PROCESSORS
from forgeline.ir.visit import map_stmts
from forgeline.lang.tile.lowering.cuda.kernel import TURN, Choice, finish
from forgeline.lang.tile.lowering.cuda.layout import WARP_SIZE
from forgeline.lang.tile.lowering.cuda.tensor_cores.box_stores import finish_stores
from forgeline.lang.tile.lowering.cuda.tensor_cores.hopper import HopperWriter
from forgeline.lang.tile.lowering.cuda.tensor_cores.multiply import WARP_START, run
from forgeline.lang.tile.lowering.cuda.tensor_cores.plan import Plan
from forgeline.lang.tile.lowering.cuda.thread import THREAD
from forgeline.lang.tile.lowering.cuda.variant import Variant
from forgeline.lang.tile.lowering.grid import Grid

_GROUP_THREADS = 4 * WARP_SIZE
# By the number of multiplying warps: the registers of a thread that fetches, and of one that multiplies. Together
# they are what the block was launched with. With fewer warps there are enough for all.
_REGISTERS = {8: (40, 232), 16: (24, 112)}
_BLOCK_OVERHEAD_BYTES = 1024
MOST_WORKING_WARPS = max(_REGISTERS)


def _is_even(variant: Variant, plan: Plan) -> bool:
    """Whether all turns take about as long."""
    inner = [span for span in plan.scalars.spans.values() if span not in variant.loop.ranges]
    extents = [plan.scalars.expanded(span.end - span.begin) for span in inner]
    return all(map(plan.scalars.is_on_host, extents))


def specialised_choice(writer: HopperWriter) -> Choice:
    """The writer has written its `turn_body`."""
    variant, plan, (limit, _) = writer.variant, writer.plan, most_shared_bytes([HOPPER])
    workers, grid = variant.warps * WARP_SIZE, Grid(variant.loop)
    resident = 2 if variant.warps <= 4 and 2 * writer.thread.shared_memory()[1] + _BLOCK_OVERHEAD_BYTES <= limit else 1
    blocks = var(f"{variant.name}.blocks")
    is_even = _is_even(variant, plan)

    def for_each_turn(body: s.Block) -> s.Block:
        """Even turns are dealt out to blocks that stay. Others are left to the hardware, the last and longest first."""
        places = tuple(stmt for ring in writer.distinct_rings for stmt in ring.start())
        if not is_even:
            return *places, s.Let(TURN.data, grid.turns - 1 - BLOCK_ID), *body
        number, count = var(".round"), (grid.turns - 1 - BLOCK_ID) // blocks + 1
        return *places, s.For(number.data, ZERO, count, (s.Let(TURN.data, number * blocks + BLOCK_ID), *body))

    working = (*for_each_turn(tuple(writer.turn_body)), *[finish_stores()] * bool(writer.stored))
    body, threads = working, workers
    if writer.rings:
        fetching = for_each_turn((*grid.enter(TURN), *writer.fetching(variant.loop.body)))
        body, threads = _specialised(variant.warps, writer.set_up, fetching, working)
    start = warp_shuffle(THREAD, ZERO)
    body = (s.Let(THREAD.data, THREAD_ID), s.Let(WARP_START.data, start), *body)
    conditions, kernel, launch = finish(writer, body, blocks, const(threads), threads, [HOPPER])
    maps = tuple(each.map for each in writer.boxes)
    scalars = tuple(each for each in kernel.scalars if each not in [boxes.handle for boxes in writer.boxes])
    kernel = dataclasses.replace(kernel, scalars=scalars, maps=maps, oldest_arch=HOPPER, resident_blocks=resident)
    count = minimum(grid.turns, GPU_PROCESSORS * resident) if is_even else grid.turns
    launch = dataclasses.replace(
        launch,
        grid=(count, *launch.grid[1:]),
        scalars=tuple(count if each is blocks else each for each in scalars),
        maps=tuple(tuple(each.axes) for each in writer.boxes),
    )
    return Choice((eq(GPU_ARCH, HOPPER), *conditions), kernel, launch)


def _specialised(warps: int, set_up: s.Block, fetching: s.Block, working: s.Block) -> tuple[s.Block, int]:
    """The body of a kernel with further threads, of which one fetches, and the number of all threads."""
    workers = warps * WARP_SIZE
    among_workers = run("partial_barrier", const(1), const(workers))
    working = map_stmts(working, lambda stmt: among_workers if isinstance(stmt, s.Barrier) else stmt)
    fetching = (s.If(eq(THREAD, workers), fetching),)
    if warps in _REGISTERS:
        few, many = _REGISTERS[warps]
        fetching = (run("resize_registers", options=[few, False]), *fetching)
        working = (run("resize_registers", options=[many, True]), *working)
    opening = (s.If(eq(THREAD, 0), set_up), run("publish_shared"), s.Barrier())
    threads = workers + (_GROUP_THREADS if warps in _REGISTERS else WARP_SIZE)
    return (*opening, s.If(lt(WARP_START, workers), working, fetching)), threads

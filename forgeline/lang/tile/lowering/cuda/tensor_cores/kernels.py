"""The kernels that a loop with products on tensor cores gets, for each kind of GPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import TypeVar

from forgeline.contract.target import DEFAULT_CUDA_ARCHS
from forgeline.ir import stmt as s
from forgeline.ir.expr import ZERO, Op, const, eq, lt, minimum, ne, node, var
from forgeline.ir.instructions import AMPERE, HOPPER
from forgeline.ir.module import GPU_ARCH, GPU_PROCESSORS
from forgeline.ir.types import INT32
from forgeline.ir.visit import map_stmts
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.kernel import BLOCK_ID, THREAD_ID, TURN, Choice, build, finish, write_turn
from forgeline.lang.tile.lowering.cuda.layout import WARP_SIZE, log2, most_registers
from forgeline.lang.tile.lowering.cuda.tensor_cores.ampere import AmpereWriter
from forgeline.lang.tile.lowering.cuda.tensor_cores.box_stores import finish_stores
from forgeline.lang.tile.lowering.cuda.tensor_cores.hopper import HopperWriter, boxed_fetches
from forgeline.lang.tile.lowering.cuda.tensor_cores.multiply import WARP_START, run
from forgeline.lang.tile.lowering.cuda.tensor_cores.overlap import OverlappingWriter
from forgeline.lang.tile.lowering.cuda.tensor_cores.plan import Plan, suits_tensor_cores
from forgeline.lang.tile.lowering.cuda.tensor_cores.writer import ProductWriter
from forgeline.lang.tile.lowering.cuda.thread import THREAD
from forgeline.lang.tile.lowering.cuda.variant import Variant
from forgeline.lang.tile.lowering.cuda.writer import Writer
from forgeline.lang.tile.lowering.grid import Grid
from forgeline.lower.gpu.kernels import USUAL_SHARED_BYTES, shared_bytes_on

AnyWriter = TypeVar("AnyWriter", bound=Writer)

_MOST_STAGES = 4  # Unless the config asks for more.
_FEW_SUMS, _MOST_WARPS = 32, 16
_GROUP_THREADS = 4 * WARP_SIZE
# By the number of multiplying warps: the registers of a thread that fetches, and of one that multiplies. Together
# they are what the block was launched with. With fewer warps there are enough for all.
_REGISTERS = {8: (40, 232), 16: (24, 112)}
_BLOCK_OVERHEAD_BYTES = 1024


def uses_tensor_cores(variant: Variant) -> bool:
    dots = (each for each in visit.walk(variant.loop.body) if isinstance(each, p.Dot))
    return variant.target.cubin_archs[0] >= AMPERE and any(map(suits_tensor_cores, dots))


def general_choice(variant: Variant) -> Choice:
    """More warps hide the wait for its loads, and leave each thread less code, which is quicker to compile."""
    plan = Plan(variant, has_groups=False)
    sums = sum(product.layout.size for product in plan.products.values())
    if not plan.keeps_rows and sums > _FEW_SUMS:
        warps = min(variant.warps << log2(sums // _FEW_SUMS), max(_MOST_WARPS, variant.warps))
        if sums * variant.warps // warps <= most_registers(warps) // 2:
            variant = variant._replace(warps=warps)
            plan = Plan(variant, has_groups=False)
    return build(variant, ProductWriter(variant, plan))


def fast_choices(variant: Variant) -> Iterator[Choice]:
    """Those for dense and aligned arrays."""
    archs = variant.target.cubin_archs
    has_hopper = HOPPER in archs and variant.warps <= max(_REGISTERS)
    for number, turned in enumerate(_orders(variant)) if has_hopper else ():
        named = variant._replace(name=f"{variant.name}_hopper{number or ''}")
        yield _hopper_choice(named, Plan(named, has_groups=True, turned=turned))
    if archs != [HOPPER] or not has_hopper:
        conditions, kernel, launch = _ampere_choice(variant, is_only_one=not has_hopper)
        if has_hopper:
            conditions, kernel = (ne(GPU_ARCH, HOPPER), *conditions), dataclasses.replace(kernel, skipped_arch=HOPPER)
        yield Choice(conditions, kernel, launch)


def _orders(variant: Variant) -> list[tuple[str, ...]]:
    """The loads to expect in column-major order: none, and in a plain product also the right one, as in `x @ w.T`."""
    plan = Plan(variant, has_groups=True)
    rights = tuple(product.dot.right.name for product in plan.products.values())
    lefts = tuple(product.dot.left.name for product in plan.products.values())
    return [(), rights] if {*lefts, *rights} <= plan.fetches.keys() else [()]


def _in_loops(variant: Variant) -> set[str]:
    """The values that a turn loads many times."""
    loops = [each for each in visit.walk(variant.loop.body) if isinstance(each, p.Loop)]
    return {name for loop in loops for name in visit.values(loop.body)}


def _stage_counts(variant: Variant, plan: Plan, limit: int, *, is_binding: bool) -> range:
    """Those to try, most first. A number in the config is kept to if it `is_binding`, and is otherwise a bound."""
    if variant.stages and is_binding:
        return range(variant.stages, variant.stages - 1, -1)
    repeated = _in_loops(variant)
    each = sum(fetch.tile.bytes for name, fetch in plan.fetches.items() if name in repeated)
    once = sum(fetch.tile.bytes for fetch in plan.fetches.values()) - each
    return range(max(min(variant.stages or _MOST_STAGES, (limit - once) // max(each, 1)), 1), 0, -1)


def _first_that_fits(attempts: list[Callable[[], AnyWriter]], limit: int) -> AnyWriter:
    """Or else the last, which will be refused."""
    for attempt in attempts:
        writer = attempt()
        if writer.thread.shared_memory()[1] <= limit:
            break
    return writer


def _ampere_choice(variant: Variant, *, is_only_one: bool) -> Choice:
    archs = [arch for arch in variant.target.cubin_archs if arch != HOPPER or is_only_one]
    limit = min(map(shared_bytes_on, archs))
    # The code for sm_80 also runs on its smaller relatives, unless the platform has named its GPUs.
    is_shared = variant.target.cuda_archs == DEFAULT_CUDA_ARCHS
    wanted = min(limit, USUAL_SHARED_BYTES) if is_shared else limit
    plan = Plan(variant, has_groups=False)

    def written(stages: int) -> AmpereWriter:
        writer = AmpereWriter(variant, plan, stages)
        write_turn(writer)
        return writer

    counts = _stage_counts(variant, plan, wanted, is_binding=is_only_one and not is_shared)
    writer = _first_that_fits([lambda stages=stages: written(stages) for stages in counts], wanted)  # type: ignore[misc]
    body = (s.Let(THREAD.data, THREAD_ID), s.Let(TURN.data, BLOCK_ID), *writer.thread.statements)
    threads = variant.warps * WARP_SIZE
    return finish(writer, body, Grid(variant.loop).turns, const(threads), threads, archs)


def _hopper_writer(variant: Variant, plan: Plan, stages: int, *, stores_boxes: bool) -> HopperWriter:
    repeated = _in_loops(variant)
    names = [fetch.load.result.name for fetch in boxed_fetches(plan)]
    counts = {name: stages if name in repeated or repeated.isdisjoint(names) else 1 for name in names}
    writer = OverlappingWriter(variant, plan, counts, stores_boxes=stores_boxes)
    if writer.thread.shared_memory()[1] <= shared_bytes_on(HOPPER):
        with writer.thread.nested(is_loop=True) as writer.turn_body:
            write_turn(writer)
    return writer


def _is_even(variant: Variant, plan: Plan) -> bool:
    """Whether all turns take about as long."""
    inner = [span for span in plan.scalars.spans.values() if span not in variant.loop.ranges]
    extents = [plan.scalars.expanded(span.end - span.begin) for span in inner]
    return all(map(plan.scalars.is_on_host, extents))


def _hopper_choice(variant: Variant, plan: Plan) -> Choice:
    limit = shared_bytes_on(HOPPER)
    counts = _stage_counts(variant, plan, limit, is_binding=True)
    # Stores by box copies are worth a third stage, but not the second.
    settings = [(count, True) for count in counts if count > 1] + [(count, False) for count in counts[-2:]]
    attempts = [lambda n=n, boxes=boxes: _hopper_writer(variant, plan, n, stores_boxes=boxes) for n, boxes in settings]
    writer: HopperWriter = _first_that_fits(attempts, limit)  # type: ignore[arg-type]
    workers, grid = variant.warps * WARP_SIZE, Grid(variant.loop)
    resident = 2 if variant.warps <= 4 and 2 * writer.thread.shared_memory()[1] + _BLOCK_OVERHEAD_BYTES <= limit else 1
    blocks = var(f"{variant.name}.blocks")
    is_even = _is_even(variant, plan)

    def for_each_turn(body: s.Block) -> s.Block:
        """Even turns are dealt out to blocks that stay. Others are left to the hardware, the last and longest first."""
        places = tuple(stmt for ring in writer.rings.values() for stmt in ring.start())
        if not is_even:
            return *places, s.Let(TURN.data, grid.turns - 1 - BLOCK_ID), *body
        number, count = var(".round"), (grid.turns - 1 - BLOCK_ID) // blocks + 1
        return *places, s.For(number.data, ZERO, count, (s.Let(TURN.data, number * blocks + BLOCK_ID), *body))

    working = (*for_each_turn(tuple(writer.turn_body)), *[finish_stores()] * bool(writer.stored))
    body, threads = working, workers
    if writer.rings:
        fetching = for_each_turn((*grid.enter(TURN), *writer.fetching(variant.loop.body)))
        body, threads = _specialised(variant.warps, writer.set_up, fetching, working)
    start = node(Op.WARP_SHUFFLE, INT32, (THREAD, ZERO))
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

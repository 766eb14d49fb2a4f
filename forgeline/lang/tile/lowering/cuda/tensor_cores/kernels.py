"""The kernels that a loop with products on tensor cores gets, for each kind of GPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from forgeline.contract.target import DEFAULT_CUDA_ARCHS
from forgeline.ir import stmt as s
from forgeline.ir.expr import const, ne
from forgeline.ir.gpus import BLOCK_ID, THREAD_ID, USUAL_SHARED_BYTES, most_shared_bytes
from forgeline.ir.instructions import AMPERE, HOPPER
from forgeline.ir.module import GPU_ARCH, Effort
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.kernel import TURN, Choice, build, finish, write_turn
from forgeline.lang.tile.lowering.cuda.layout import WARP_SIZE, log2, most_registers
from forgeline.lang.tile.lowering.cuda.tensor_cores.ampere import AmpereWriter
from forgeline.lang.tile.lowering.cuda.tensor_cores.hopper import HopperWriter, boxed_fetches
from forgeline.lang.tile.lowering.cuda.tensor_cores.overlap import OverlappingWriter
from forgeline.lang.tile.lowering.cuda.tensor_cores.plan import Plan, suits_tensor_cores
from forgeline.lang.tile.lowering.cuda.tensor_cores.roles import MOST_WORKING_WARPS, specialised_choice
from forgeline.lang.tile.lowering.cuda.tensor_cores.writer import ProductWriter
from forgeline.lang.tile.lowering.cuda.thread import THREAD
from forgeline.lang.tile.lowering.cuda.variant import Variant
from forgeline.lang.tile.lowering.cuda.writer import Writer
from forgeline.lang.tile.lowering.grid import Grid

_MOST_STAGES = 4  # Unless the config asks for more.
_FEW_SUMS, _MOST_WARPS = 32, 16


def uses_tensor_cores(variant: Variant) -> bool:
    dots = (each for each in visit.walk(variant.loop.body) if isinstance(each, p.Dot))
    return variant.target.cubin_archs[0] >= AMPERE and any(map(suits_tensor_cores, dots))


def _with_effort(choice: Choice, effort: Effort) -> Choice:
    return choice._replace(kernel=dataclasses.replace(choice.kernel, effort=effort))


def general_choice(variant: Variant) -> Choice:
    """More warps hide the wait for its loads, and leave each thread less code, which is quicker to compile."""
    plan = Plan(variant, has_groups=False)
    sums = sum(product.layout.size for product in plan.products.values())
    if not plan.keeps_rows and sums > _FEW_SUMS:
        warps = min(variant.warps << log2(sums // _FEW_SUMS), max(_MOST_WARPS, variant.warps))
        if sums * variant.warps // warps <= most_registers(warps) // 2:
            variant = variant._replace(warps=warps)
            plan = Plan(variant, has_groups=False)
    return _with_effort(build(variant, ProductWriter(variant, plan)), "peepholes")


def fast_choices(variant: Variant) -> Iterator[Choice]:
    """Those for dense and aligned arrays."""
    archs = variant.target.cubin_archs
    has_hopper = HOPPER in archs and variant.warps <= MOST_WORKING_WARPS
    others = [arch for arch in archs if arch != HOPPER or not has_hopper]
    orders = _orders(variant)
    for suffix, turned in orders.items():
        if has_hopper:
            named = variant._replace(name=f"{variant.name}_hopper{suffix}")
            writer = _fitting_hopper_writer(named, Plan(named, has_groups=True, turned=turned))
            # The loop of a plain product, which alone has several orders, does nothing but start the tensor cores.
            yield _with_effort(specialised_choice(writer), "peepholes" if len(orders) > 1 else "function")
        if others:
            named = variant._replace(name=variant.name + suffix)
            conditions, kernel, launch = _ampere_choice(named, Plan(named, has_groups=False, turned=turned), others)
            if has_hopper:
                conditions, kernel = (
                    (ne(GPU_ARCH, HOPPER), *conditions),
                    dataclasses.replace(kernel, skipped_arch=HOPPER),
                )
            yield _with_effort(Choice(conditions, kernel, launch), "function")


def _orders(variant: Variant) -> dict[str, tuple[str, ...]]:
    """The loads to expect in column-major order: none, and in a plain product also the right one, as in `x @ w.T`."""
    plan = Plan(variant, has_groups=False)
    rights = tuple(product.dot.right.name for product in plan.products.values())
    lefts = tuple(product.dot.left.name for product in plan.products.values())
    return {"": (), "_turned": rights} if {*lefts, *rights} <= plan.fetches.keys() else {"": ()}


def _stage_counts(variant: Variant, plan: Plan, limit: int, *, is_binding: bool) -> range:
    """Those to try, most first. A number in the config is kept to if it `is_binding`, and is otherwise a bound."""
    if variant.stages and is_binding:
        return range(variant.stages, variant.stages - 1, -1)
    distinct = [group[0] for group in plan.apart(plan.fetches.values())]
    each = sum(fetch.tile.bytes for fetch in distinct if plan.loops_around[fetch.load.result.name])
    once = sum(fetch.tile.bytes for fetch in distinct) - each
    return range(max(min(variant.stages or _MOST_STAGES, (limit - once) // max(each, 1)), 1), 0, -1)


def _fits(writer: Writer, limit: int) -> bool:
    return writer.thread.shared_memory()[1] <= limit


def _ampere_choice(variant: Variant, plan: Plan, archs: list[int]) -> Choice:
    """A config is made for the newest GPU, so the others get as many of its stages as they have room for."""
    limit, _ = most_shared_bytes(archs)
    if variant.target.cuda_archs == DEFAULT_CUDA_ARCHS:  # Then the code for sm_80 is for its smaller relatives too.
        limit = min(limit, USUAL_SHARED_BYTES)
    for stages in _stage_counts(variant, plan, limit, is_binding=archs == variant.target.cubin_archs[-1:]):
        writer = AmpereWriter(variant, plan, stages)
        write_turn(writer)
        if _fits(writer, limit):
            break
    body = (s.Let(THREAD.data, THREAD_ID), s.Let(TURN.data, BLOCK_ID), *writer.thread.statements)
    threads = variant.warps * WARP_SIZE
    return finish(writer, body, Grid(variant.loop).turns, const(threads), threads, archs)


def _fitting_hopper_writer(variant: Variant, plan: Plan) -> HopperWriter:
    """If none fits, the smallest, which will be refused."""
    limit, _ = most_shared_bytes([HOPPER])
    counts = _stage_counts(variant, plan, limit, is_binding=True)
    names = [fetch.load.result.name for fetch in boxed_fetches(plan)]
    repeated = [name for name in names if plan.loops_around[name]] or names
    # Stores by box copies are worth a third stage, but not the second.
    for count, stores_boxes in [*((n, True) for n in counts if n > 1), *((n, False) for n in counts[-2:])]:
        stages = {name: count if name in repeated else 1 for name in names}
        writer = OverlappingWriter(variant, plan, stages, stores_boxes=stores_boxes)
        if _fits(writer, limit):
            with writer.thread.nested(is_loop=True) as writer.turn_body:
                write_turn(writer)
        if _fits(writer, limit):
            break
    return writer

"""Make several kernels of each parallel loop, and the host code that launches the best one that the arguments allow.

if rows are dense and aligned, and n <= 32768:  launch softmax_0_wide
elif rows are dense and aligned:                launch softmax_0_wide_long
elif n <= 16384:                                launch softmax_0
else:                                           launch softmax_0_long
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from forgeline.contract.errors import ForgelineError
from forgeline.contract.target import Target
from forgeline.ir import stmt as s
from forgeline.ir.expr import TRUE
from forgeline.ir.module import Kernel, Module
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.defaults import suggested_configs
from forgeline.lang.tile.lowering.cuda.foresight import Foresight
from forgeline.lang.tile.lowering.cuda.kernel import Choice, build_plain
from forgeline.lang.tile.lowering.cuda.rows import Way, ways
from forgeline.lang.tile.lowering.cuda.tensor_cores.kernels import fast_choices, general_choice, uses_tensor_cores
from forgeline.lang.tile.lowering.cuda.thread import both
from forgeline.lang.tile.lowering.cuda.variant import Variant
from forgeline.lang.tile.lowering.grid import Grid
from forgeline.lang.tile.lowering.host import element_count, lower_host


def lower_program(program: p.Program, name: str, target: Target) -> Module:
    warps = program.num_warps or suggested_configs(program, target)[0]["num_warps"]
    kernels: list[Kernel] = []
    numbers, foresight = itertools.count(), Foresight(program, target)

    def parallel(loop: p.Loop) -> s.Block:
        general = Variant(f"loop{next(numbers)}", loop, program.signature, target, warps, False, program.num_stages)
        chain: s.Block = ()
        for way, choice in reversed(list(_choices(general, foresight))):
            kernels.append(choice.kernel)
            launch = (*map(_allocation, way.scratch), choice.launch)
            condition = both(choice.conditions)
            chain = launch if condition is TRUE else (s.If(condition, launch, chain),)
        return Grid(loop).opening + chain

    work = lower_host(replace(program, opening=()), parallel)
    body = program.opening + foresight.guard + work
    return Module(name, target, program.signature, body, kernels=tuple(kernels), is_flat=True)


def _choices(general: Variant, foresight: Foresight) -> Iterator[tuple[Way, Choice]]:
    """Best first, each with its way's conditions among its own. The last has none."""
    for is_wide in (True, False):
        is_first = True
        for way in ways(general._replace(name=general.name + "_wide" * is_wide), is_wide=is_wide):
            if not uses_tensor_cores(way.variant) and foresight.rules_out(way.conditions):
                continue
            try:
                choices = _built(way.variant, is_first=is_first)
            except ForgelineError:
                if not way.conditions:
                    raise
                continue  # Rows that would not fit whole are walked in pieces.
            is_first = False
            for choice in choices:
                conditions = (*way.conditions, *choice.conditions)
                if not foresight.rules_out(conditions):
                    unsettled = foresight.unsettled(conditions)
                    yield way, choice._replace(conditions=unsettled)
                    if not unsettled:
                        return


def _built(variant: Variant, *, is_first: bool) -> list[Choice]:
    if not uses_tensor_cores(variant):
        return [build_plain(variant)]
    if not variant.is_wide:
        return [general_choice(variant)]
    return list(fast_choices(variant)) if is_first else []


def _allocation(operation: p.Operation) -> s.Allocate:
    assert isinstance(operation, p.Allocate)
    array = operation.array
    return s.Allocate(array.name, array.type, element_count(array.shape), site=operation.site)

"""The CPU back end: a parallel loop's turns are tasks, and a tile is loops over vectors."""

from __future__ import annotations

import dataclasses

from forgeline.contract.target import Target
from forgeline.ir.expr import constant_of
from forgeline.ir.module import Module
from forgeline.lang.tile.lowering.cpu.checked import without_checked_masks
from forgeline.lang.tile.lowering.cpu.processor import Processor
from forgeline.lang.tile.lowering.cpu.tasks import lower_parallel
from forgeline.lang.tile.lowering.cpu.totals import with_early_totals
from forgeline.lang.tile.lowering.cpu.workspace import LONGEST_WHOLE_AXIS
from forgeline.lang.tile.lowering.host import lower_host
from forgeline.lang.tile.lowering.rolling import rolled
from forgeline.lang.tile.program import Axis, Program

_PIECE = 4096


def _piece(axis: Axis) -> int | None:
    is_huge = axis.size is axis.length and (constant_of(axis.size) or 0) > LONGEST_WHOLE_AXIS
    return axis.piece or (_PIECE if is_huge else None)


def lower(program: Program, name: str, target: Target) -> Module:
    processor = Processor.of(target)
    if not target.has("no_asserts"):
        program = dataclasses.replace(program, body=without_checked_masks(program.body))
    program = rolled(with_early_totals(program), _piece)
    body = lower_host(program, lambda loop: lower_parallel(loop, processor, program.signature))
    return Module(name, target, program.signature, body, is_flat=True, is_hoisted=True)

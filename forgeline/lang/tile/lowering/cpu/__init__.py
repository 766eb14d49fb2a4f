"""The CPU back end: a parallel loop's turns are tasks, and a tile is loops over vectors."""

from __future__ import annotations

import dataclasses

from forgeline.contract.target import Target
from forgeline.ir.module import Module
from forgeline.lang.tile.lowering.cpu.checked import without_checked_masks
from forgeline.lang.tile.lowering.cpu.processor import Processor
from forgeline.lang.tile.lowering.cpu.tasks import lower_parallel
from forgeline.lang.tile.lowering.host import lower_host
from forgeline.lang.tile.lowering.rolling import rolled
from forgeline.lang.tile.program import Program


def lower(program: Program, name: str, target: Target) -> Module:
    processor = Processor.of(target)
    if not target.has("no_asserts"):
        program = dataclasses.replace(program, body=without_checked_masks(program.body))
    program = rolled(program, lambda axis: axis.piece)
    body = lower_host(program, lambda loop: lower_parallel(loop, processor, program.signature))
    return Module(name, target, program.signature, body, is_flat=True, is_hoisted=True)

"""The CUDA back end of tile kernels. This file stays light, since evaluating a kernel needs only `defaults`."""

from __future__ import annotations

from forgeline.contract.target import Target
from forgeline.ir.module import Module
from forgeline.lang.tile.program import Program


def lower(program: Program, name: str, target: Target) -> Module:
    from forgeline.lang.tile.lowering.cuda.dispatch import lower_program

    return lower_program(program, name, target)

"""From an element kernel to flat IR. The checks and the order of operations are common; each back end does the rest."""

from __future__ import annotations

from dataclasses import replace

from forgeline.contract.target import Target
from forgeline.ir.module import Module
from forgeline.lang import routines
from forgeline.lang.element.lowering.checks import check_arguments
from forgeline.lang.element.lowering.cpu import CpuCall
from forgeline.lang.element.lowering.cuda import CudaCall
from forgeline.lang.element.model import ElementBody
from forgeline.lang.vector_calls import with_scalar_calls


def lower_kernel(body: ElementBody, name: str, target: Target) -> Module:
    for routine in body.routines:
        routines.declare(routine)
    call = (CudaCall if target.has("cuda") else CpuCall)(body, target)
    check_arguments(call)
    call.copy_overwritten_inputs()
    call.run()
    module = Module(name, target, body.signature, call.code.finished(), kernels=tuple(call.kernels), is_flat=True)
    if not body.routines:
        return module
    called = (*body.routines, *map(routines.guarded, body.routines))
    return replace(module, body=with_scalar_calls(module.body), routines=called)

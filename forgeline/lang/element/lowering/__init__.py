"""From an element kernel to flat IR. The checks and the order of operations are common; each back end does the rest."""

from __future__ import annotations

from forgeline.contract.target import Target
from forgeline.ir.module import Module
from forgeline.lang.element.lowering.checks import check_arguments
from forgeline.lang.element.lowering.cpu import CpuCall
from forgeline.lang.element.lowering.cuda import CudaCall
from forgeline.lang.element.model import ElementBody


def lower_kernel(body: ElementBody, name: str, target: Target) -> Module:
    call = (CudaCall if target.has("cuda") else CpuCall)(body, target)
    check_arguments(call)
    call.copy_overwritten_inputs()
    call.run()
    return Module(name, target, body.signature, call.code.finished(), kernels=tuple(call.kernels), is_flat=True)

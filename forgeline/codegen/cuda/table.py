"""The `fl_rt_module_t` through which the runtime finds a function's kernels."""

from __future__ import annotations

import re

from forgeline.codegen.cuda.emulated import define_emulated_kernel
from forgeline.codegen.cuda.kernel import can_fault, entry_name
from forgeline.codegen.cuda.ptx import Assemblies
from forgeline.codegen.cuda.toolkit import assemble
from forgeline.codegen.emit.program import Program
from forgeline.codegen.llvm.syntax import NULL, Value, i32
from forgeline.codegen.llvm.unit import struct
from forgeline.ir.module import emulated_arch

_IMAGE_ALIGNMENT = 16


def _images(program: Program, assemblies: Assemblies) -> list[Value]:
    unit, module = program.unit, program.module
    ptx = assemblies.for_arch(assemblies.fallback_arch)
    archs = module.target.cubin_archs
    launched = [kernel.name for kernel in module.kernels if kernel.is_outside]
    linked = [
        each for each in module.outside if each.name in launched or re.search(rf"\.extern .*\b{each.name}\b", ptx)
    ]
    # Beside any other module, even an empty one, a kernel is compiled as part of a program and comes out slower.
    texts = {arch: "" if len(launched) == len(module.kernels) else assemblies.for_arch(arch) for arch in archs}
    cubins = assemble(texts, archs, module.name, linked)
    images = [(cubin, arch, False) for cubin, arch in zip(cubins, archs, strict=True)]
    if not linked:  # NVVM's PTX is of a version that only the newest drivers read.
        images.append((ptx.encode() + b"\0", assemblies.fallback_arch, True))
    return [struct([unit.data(data, _IMAGE_ALIGNMENT), i32(arch), i32(is_ptx)]) for data, arch, is_ptx in images]


def device_module(program: Program, metadata: Value, ptx: Assemblies | None) -> Value:
    """Without `ptx`, any kernels are compiled for the emulated device."""
    unit, module = program.unit, program.module
    rows = []
    for position, kernel in enumerate(module.kernels):
        name = entry_name(module, position)
        is_emulated = ptx is None and kernel.runs_on(emulated_arch(module.target))
        emulated = define_emulated_kernel(program, kernel, name) if is_emulated else NULL
        takes_fault_flag = ptx is None or can_fault(kernel, module.target)
        count = len(kernel.scalars) + len(kernel.buffers)
        label = unit.string(module.name if kernel.is_outside else kernel.name)
        fields = [unit.string(name), emulated, i32(count), i32(takes_fault_flag), label, i32(len(kernel.maps))]
        rows.append(struct(fields))
    images = [] if ptx is None else _images(program, ptx)
    driver = "fl_rt_emulated_driver" if module.target.has("cuda_emulated") else "fl_rt_cuda_driver"
    tables = [unit.constant(struct(table)) if table else NULL for table in (rows, images)]
    return unit.variable(
        struct([NULL, unit.function_address(driver, "ptr"), metadata, *tables, i32(len(rows)), i32(len(images))])
    )

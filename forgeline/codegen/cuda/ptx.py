"""Kernels as PTX."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from functools import partial

from forgeline.codegen.cuda import kernel as kernels
from forgeline.codegen.cuda import predicated
from forgeline.codegen.cuda.instructions import emit_instruction
from forgeline.codegen.cuda.printing import print_on_device
from forgeline.codegen.cuda.toolkit import device_library
from forgeline.codegen.emit.calls import DEVICE_LIBRARY_PREFIX
from forgeline.codegen.emit.function import Function
from forgeline.codegen.emit.memory import from_stored
from forgeline.codegen.emit.program import Program, host_address
from forgeline.codegen.llvm.backend import Optimized
from forgeline.codegen.llvm.syntax import Value, global_name, i32, stored_type_name
from forgeline.codegen.machine import gpu_machine
from forgeline.contract.target import OLDEST_GPU
from forgeline.ir.expr import Op
from forgeline.ir.gpus import WARP_SIZE
from forgeline.ir.instructions import AMPERE, HOPPER
from forgeline.ir.module import Kernel, Module
from forgeline.ir.stmt import Barrier, Instruction, Print, Store
from forgeline.ir.types import BFLOAT16

_SHARED = Value("ptr addrspace(3)", "@shared_memory")
_TENSOR_MAP = 'ptr byval([128 x i8]) align 64 "nvvm.grid_constant"'
_AXES = "xyz"
_MOST_THREADS = (1024, 1024, 64)
_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_WHOLE_WARP = i32(-1)
# NVIDIA's assembler takes the result of abs.s16 to be positive, even for -32768. LLVM makes it of many patterns.
_SHORT_ABS = re.compile(r"^\tabs\.s16\s+(%\w+), (%\w+);$", re.MULTILINE)
_WIDENED_ABS = r"\t{ .reg .b32 wide; cvt.s32.s16 wide, \2; abs.s32 wide, wide; cvt.u16.u32 \1, wide; }"
_GLOBAL_ATOMIC = re.compile(r"\batom((?:\.relaxed)?(?:\.gpu)?\.global\.(?:add|min|max|and|or|xor)\.\w+\s+)(%\w+), ")


def _barrier(fn: Function, _: Barrier) -> None:
    fn.call("void", "llvm.nvvm.barrier0")


def _shuffle_word(fn: Function, word: Value, lane: Value) -> Value:
    return fn.call("i32", "llvm.nvvm.shfl.sync.idx.i32", _WHOLE_WARP, word, lane, i32(WARP_SIZE - 1))


_PLAIN = kernels.kernel_dialect(_barrier, _shuffle_word)
_DIALECT = dataclasses.replace(
    _PLAIN, statements={**_PLAIN.statements, Instruction: emit_instruction, Print: print_on_device}
)


def _special_register(fn: Function, register: str, limit: int) -> Value:
    if limit <= 1:
        return i32(0)
    name = f"llvm.nvvm.read.ptx.sreg.{register}"
    fn.unit.declare(name, f"declare i32 @{name}()")
    return fn.assign("i32", f"call range(i32 0, {limit}) i32 @{name}()")


def _resolve(kernel: Kernel, fn: Function, name: str) -> Value | None:
    if name == kernels.SHARED_MEMORY:
        fn.unit.declare(_SHARED.text, f"{_SHARED.text} = external addrspace(3) global [0 x i8], align 1024")
        return _SHARED
    registers = {kernels.LANE: ("laneid", WARP_SIZE)}
    for axis, letter in enumerate(_AXES):
        registers[kernels.id_name("thread", axis)] = (f"tid.{letter}", (kernel.threads or _MOST_THREADS)[axis])
        registers[kernels.id_name("block", axis)] = (f"ctaid.{letter}", _MOST_BLOCKS[axis])
    return _special_register(fn, *registers[name]) if name in registers else fn.program.constant_address(name)


def start_function(program: Program, kernel: Kernel) -> tuple[Function, list[Value]]:
    """A function for the GPU, and the parameters that the kernel's scalars are bound to."""
    load_if = partial(predicated.load_if, predicated.movable_loads(kernel, program))
    dialect = dataclasses.replace(
        _DIALECT,
        expressions={**_DIALECT.expressions, Op.LOAD_IF: load_if},
        statements={**_DIALECT.statements, Store: predicated.store},
    )
    fn = Function(program, dialect, partial(_resolve, kernel))
    parameters = []
    for scalar in kernel.scalars:
        parameters.append(Value(stored_type_name(scalar.type), fn.name()))
        fn.bind(scalar.data, from_stored(fn, parameters[-1], scalar.type))
    return fn, parameters


def _define_kernel(program: Program, kernel: Kernel, name: str) -> None:
    fn, parameters = start_function(program, kernel)
    for position, each in enumerate(kernel.maps):
        parameters.insert(position, Value(_TENSOR_MAP, fn.name()))
        fn.bind(each.name, Value("ptr", parameters[position].text))
    for buffer in kernel.buffers:
        # A parameter that is both lets loads go through the read-only cache.
        qualities = ["noalias"] * (len(program.aliases(buffer.name)) == 1) + ["readonly"] * (not buffer.is_written)
        parameters.append(Value(" ".join([predicated.GLOBAL_POINTER, *qualities]), fn.name()))
        fn.bind(host_address(buffer.name), Value(predicated.GLOBAL_POINTER, parameters[-1].text))
    if kernels.can_fault(kernel, program.module.target):
        parameters.append(Value("ptr", fn.name()))
        fn.bind(kernels.FAULT_FLAG, parameters[-1])
    kernels.emit_body(fn, kernel)
    fn.finish("ptx_kernel void", name, parameters, "convergent")
    for letter, count in zip(_AXES, kernel.threads or (), strict=False):
        program.unit.annotate("nvvm.annotations", f'ptr {global_name(name)}, !"maxntid{letter}", i32 {max(count, 1)}')
    if kernel.resident_blocks:
        program.unit.annotate("nvvm.annotations", f'ptr {global_name(name)}, !"minctasm", i32 {kernel.resident_blocks}')


class Assemblies:
    """A module's PTX for each architecture. A kernel that does not run there only traps.

    Architectures share LLVM's work where they can: it does not look into the instructions that set them apart.
    """

    def __init__(self, module: Module) -> None:
        self._module = module
        self._texts: dict[int, str] = {}
        self._newest_level = min(max(map(_best_level, module.kernels)), AMPERE)
        # Of the PTX that is shipped for GPUs without a cubin.
        self.fallback_arch = min(*(kernel.oldest_arch for kernel in module.kernels), AMPERE)

    def for_arch(self, arch: int) -> str:
        module, level = self._module, self._newest_level if arch >= AMPERE else OLDEST_GPU
        if level not in self._texts:
            program = Program(module, gpu_machine(module.target, level))
            for position, kernel in enumerate(module.kernels):
                if not kernel.is_outside:
                    kept = kernel if min(kernel.oldest_arch, AMPERE) <= level else _emptied(kernel)
                    _define_kernel(program, kept, kernels.entry_name(module, position))
            self._texts[level] = assembly_of(program)
        text = self._texts[level]
        for position, kernel in enumerate(module.kernels):
            if not kernel.runs_on(arch):
                heading = rf"(\.entry {re.escape(kernels.entry_name(module, position))}\(.*?\n\{{\n)"
                text = re.sub(rf"{heading}.*?(\n\}}\n)", r"\1\ttrap;\2", text, count=1, flags=re.DOTALL)
            elif kernel.oldest_arch == HOPPER:
                text = text.replace(f".target sm_{level}\n", f".target sm_{HOPPER}a\n", 1)
        return text


def _best_level(kernel: Kernel) -> int:
    """From sm_80 on, one instruction rounds to bfloat16."""
    has_bfloats = kernel.is_final and any(buffer.type is BFLOAT16 for buffer in kernel.buffers)
    return AMPERE if has_bfloats else kernel.oldest_arch


def _emptied(kernel: Kernel) -> Kernel:
    return dataclasses.replace(kernel, body=(), maps=())


def assembly_of(program: Program) -> str:
    needs_library = any(name.startswith(DEVICE_LIBRARY_PREFIX) for name in program.unit.declared)
    libraries = [device_library()] if needs_library else []
    module = program.module
    efforts = {kernels.entry_name(module, position): kernel.effort for position, kernel in enumerate(module.kernels)}
    # Every thread runs a kernel's set-up, so none of its code is cold.
    thorough = needs_library or not efforts or "module" in efforts.values()
    ptx = Optimized(program.unit, libraries, thorough=thorough, efforts=efforts).assembly()
    functions = (_SHORT_ABS.sub(_WIDENED_ABS, ptx) if "abs.s16" in ptx else ptx).split("\n}\n")
    return "\n}\n".join(map(_without_unused_replies, functions))


def _without_unused_replies(function: str) -> str:
    """`red` is an `atom` that sends nothing back. ptxas chooses it where it can, but the linker does not."""
    if "atom" not in function:
        return function
    uses = Counter(re.findall(r"%\w+", function))
    return _GLOBAL_ATOMIC.sub(lambda atomic: f"red{atomic[1]}" if uses[atomic[2]] == 1 else atomic[0], function)

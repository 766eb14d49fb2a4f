"""The way in: a lowered module, or a list of variants, as machine code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from forgeline.abi.mangle import symbols
from forgeline.codegen.cuda.ptx import compile_ptx
from forgeline.codegen.cuda.table import device_module
from forgeline.codegen.emit.effort import has_unrolled_scalars
from forgeline.codegen.emit.program import Program
from forgeline.codegen.host.body import module_metadata
from forgeline.codegen.host.device import needs_device
from forgeline.codegen.host.dispatcher import dispatcher_unit
from forgeline.codegen.host.entry import define_callee, define_entry_points
from forgeline.codegen.llvm.backend import Optimized
from forgeline.codegen.llvm.syntax import Value
from forgeline.codegen.machine import cpu_machine
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.ir.depth import deep_recursion
from forgeline.ir.module import Module
from forgeline.ir.visit import walk


class Artifacts:
    """The forms of one flat module, each made when it is first asked for. `symbol` is the name that it exports."""

    def __init__(self, module: Module, symbol: str | None = None, namespace: str = "") -> None:
        self._module = module
        self._machine = cpu_machine(module.target)
        self._symbols = symbols(module.signature, symbol or module.name, namespace, module.target)

    @cached_property
    def ptx(self) -> str:
        """Empty if there are no kernels."""
        with deep_recursion():
            return compile_ptx(self._module) if self._module.kernels else ""

    @cached_property
    def host(self) -> Optimized:
        module, program = self._module, Program(self._module, self._machine)
        with deep_recursion():
            for number, (symbol, callee) in enumerate(module.callees):
                own = Artifacts(replace(callee, outside=module.outside, identity=f"{number:03}{module.identity}"))
                own_program = Program(own._module, self._machine, program.unit)
                define_callee(own_program, symbol, own._device_module(own_program))
            define_entry_points(program, self._symbols, self._device_module(program))
        called = [each.host_code for each in module.outside if each.host_code and each.name in program.unit.declared]
        thorough = not module.is_scheduled or has_unrolled_scalars(module.body)
        return Optimized(program.unit, called, thorough=thorough, schedules_loops=not module.is_scheduled)

    def _device_module(self, program: Program) -> Value | None:
        if not any(map(needs_device, walk(self._module.body))):
            return None
        ptx = None if self._module.target.has("cuda_emulated") else self.ptx or None
        return device_module(program, module_metadata(program), ptx)


def dispatcher_object(signature: Signature, name: str, variants: Sequence[tuple[Target, str]], namespace: str) -> bytes:
    return Optimized(dispatcher_unit(signature, name, variants, namespace)).object()

"""The way in: a lowered module, or a list of variants, as machine code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from forgeline.abi.mangle import symbols
from forgeline.codegen.emit.effort import has_unrolled_scalars, is_bound_by_memory
from forgeline.codegen.emit.program import Program
from forgeline.codegen.host.body import module_metadata
from forgeline.codegen.host.device import needs_device
from forgeline.codegen.host.dispatcher import dispatcher_unit
from forgeline.codegen.host.entry import define_callee, define_entry_points, define_shape_variant
from forgeline.codegen.llvm.backend import Optimized
from forgeline.codegen.llvm.syntax import Value
from forgeline.codegen.llvm.unit import Unit
from forgeline.codegen.machine import cpu_machine
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.ir.depth import deep_recursion
from forgeline.ir.module import Module, Sizes
from forgeline.ir.visit import walk

if TYPE_CHECKING:  # The CUDA back end is loaded only for code that needs it.
    from forgeline.codegen.cuda.ptx import Assemblies


class Artifacts:
    """The forms of one flat module, each made when it is first asked for. `symbol` is the name that it exports."""

    def __init__(
        self,
        module: Module,
        symbol: str | None = None,
        namespace: str = "",
        shapes: Sequence[tuple[Sizes, Module | None]] = (),
    ) -> None:
        """With `shapes`, each call runs the module of the nearest, where None stands for `module`."""
        self._shapes = [(sizes, other and Artifacts(other)) for sizes, other in shapes]
        self._module = module
        self._machine = cpu_machine(module.target)
        self._symbols = symbols(module.signature, symbol or module.name, namespace, module.target)

    @cached_property
    def _assemblies(self) -> Assemblies | None:
        if not self._module.kernels:
            return None
        from forgeline.codegen.cuda.ptx import Assemblies

        return Assemblies(self._module)

    @cached_property
    def ptx(self) -> str:
        """For the newest of the target's GPUs. Empty if there are no kernels."""
        with deep_recursion():
            return self._assemblies.for_arch(self._module.target.cubin_archs[-1]) if self._assemblies else ""

    @property
    def all_ptx(self) -> str:
        return "\n".join(filter(None, [self.ptx, *(other.ptx for _, other in self._shapes if other)]))

    @cached_property
    def host(self) -> Optimized:
        module, program = self._module, Program(self._module, self._machine)
        with deep_recursion():
            self._define_callees(program.unit)
            shapes = [(sizes, other._define_variant(program.unit) if other else None) for sizes, other in self._shapes]
            define_entry_points(program, self._symbols, self._device_module(program), shapes)
        called = [each.host_code for each in module.outside if each.host_code and each.name in program.unit.declared]
        bodies = [module.body, *(other._module.body for _, other in self._shapes if other)]
        if module.is_hoisted:
            program.unit.need_all_passes.clear()
        if not module.is_scheduled:
            callees = [callee.body for _, callee in module.callees]
            program.unit.prefers_wide_vectors = not all(map(is_bound_by_memory, [*bodies, *callees]))
        thorough = not module.is_scheduled or (not module.is_hoisted and any(map(has_unrolled_scalars, bodies)))
        return Optimized(program.unit, called, thorough=thorough, schedules_loops=not module.is_scheduled)

    def _define_callees(self, unit: Unit) -> None:
        module = self._module
        for number, (symbol, callee) in enumerate(module.callees):
            if not unit.defines(symbol):
                own = Artifacts(replace(callee, outside=module.outside, identity=f"{number:03}{module.identity}"))
                own_program = Program(own._module, self._machine, unit)
                define_callee(own_program, symbol, own._device_module(own_program))

    def _define_variant(self, unit: Unit) -> str:
        self._define_callees(unit)
        program = Program(self._module, self._machine, unit)
        return define_shape_variant(program, self._device_module(program))

    def _device_module(self, program: Program) -> Value | None:
        if not any(map(needs_device, walk(self._module.body))):
            return None
        from forgeline.codegen.cuda.table import device_module

        ptx = None if self._module.target.has("cuda_emulated") else self._assemblies
        return device_module(program, module_metadata(program), ptx)


def dispatcher_object(signature: Signature, name: str, variants: Sequence[tuple[Target, str]], namespace: str) -> bytes:
    return Optimized(dispatcher_unit(signature, name, variants, namespace)).object()

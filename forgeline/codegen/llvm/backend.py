"""Optimise LLVM text, and turn it into machine code."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from forgeline.codegen.llvm.unit import Unit
from forgeline.ir.module import Effort


@cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@cache
def _target_machine(triple: str, cpu: str, features: tuple[str, ...], abi: str) -> Any:
    initialize()
    is_position_independent = not triple.startswith(("nvptx", "wasm"))
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu,
        features=",".join(name if name.startswith("-") else f"+{name}" for name in features),
        opt=3,
        reloc="pic" if is_position_independent else "default",
        codemodel="default",
        abiname=abi,
    )


def _dispose(module: Any, context: Any) -> None:
    """The order matters, and the collector keeps none."""
    module.close()
    context.close()


def _public_definitions(module: Any) -> list[Any]:
    hidden = (llvm.Linkage.private, llvm.Linkage.internal, llvm.Linkage.appending)
    symbols = [*module.functions, *module.global_variables]
    return [symbol for symbol in symbols if not symbol.is_declaration and symbol.linkage not in hidden]


class Optimized:
    """A unit that has been through LLVM's passes. It takes in what it calls of `libraries`: bitcode or text.

    With `thorough`, that is LLVM's whole pipeline. Otherwise it is three quick passes, and more only where needed;
    or for each function, those that `efforts` asks for.
    Vectorising and unrolling loops are the schedule's to ask for; `schedules_loops` is for code that has none.
    """

    def __init__(
        self,
        unit: Unit,
        libraries: Sequence[bytes | str] = (),
        *,
        thorough: bool = False,
        schedules_loops: bool = False,
        efforts: Mapping[str, Effort] = {},
    ) -> None:
        self._schedules_loops = schedules_loops
        machine = unit.machine
        self._machine = _target_machine(machine.triple, machine.cpu, machine.features, machine.abi)
        layout = str(self._machine.target_data)
        # A context of its own: names of types and metadata in a shared one would depend on earlier modules.
        self._context = llvm.create_context()
        self._module = llvm.parse_assembly(f'target datalayout = "{layout}"\n{unit.text()}', self._context)
        weakref.finalize(self, _dispose, self._module, self._context)
        self._module.name = "forgeline"
        self._module.verify()
        for library in libraries:
            self._link(library, machine.triple, layout)
        if thorough:
            with (
                self._pass_builder(packs_scalars=machine.family != "gpu") as builder,
                builder.getModulePassManager() as passes,
            ):
                passes.run(self._module, builder)
        elif efforts:
            for name, effort in efforts.items():
                self._optimize_function(name, effort)
        else:
            self._optimize_functions(unit.need_all_passes)

    def _link(self, code: bytes | str, triple: str, layout: str) -> None:
        library = (llvm.parse_assembly if isinstance(code, str) else llvm.parse_bitcode)(code, self._context)
        library.triple, library.data_layout = triple, layout
        for definition in _public_definitions(library):
            definition.linkage = "linkonce_odr"  # Only those that are used get linked.
        ours = {definition.name for definition in _public_definitions(self._module)}
        self._module.link_in(library)
        for definition in _public_definitions(self._module):
            if definition.name not in ours:
                definition.linkage = "internal"

    def _pass_builder(self, *, packs_scalars: bool = False) -> Any:
        """It serves for one run only."""
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = self._schedules_loops
        options.slp_vectorization = packs_scalars
        return llvm.create_pass_builder(self._machine, options)

    def _optimize_functions(self, need_all_passes: list[str]) -> None:
        with self._pass_builder() as builder, llvm.create_new_module_pass_manager() as passes:
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_instruction_combine_pass()
            passes.run(self._module, builder)
        for name in need_all_passes:
            self._optimize_function(name, "function")

    def _optimize_function(self, name: str, effort: Effort) -> None:
        is_quick = effort in ("none", "peepholes")
        with (
            self._pass_builder() as builder,
            llvm.create_new_function_pass_manager() if is_quick else builder.getFunctionPassManager() as passes,
        ):
            if is_quick:
                passes.add_sroa_pass()
            if effort == "peepholes":
                passes.add_simplify_cfg_pass()
                passes.add_instruction_combine_pass()
                passes.add_loop_rotate_pass()
                passes.add_simplify_cfg_pass()
            passes.run(self._module.get_function(name), builder)

    # Making machine code changes a module, so each of these works on a copy.

    def object(self) -> bytes:
        with self._module.clone() as copy:
            return bytes(self._machine.emit_object(copy))

    def assembly(self) -> str:
        with self._module.clone() as copy:
            return str(self._machine.emit_assembly(copy))

    def text(self) -> str:
        return str(self._module)

    def bitcode(self) -> bytes:
        return bytes(self._module.as_bitcode())

"""Which of its pointers a kernel from another compiler never stores through."""

from __future__ import annotations

from collections.abc import Sequence

import llvmlite.binding as llvm

from forgeline.codegen.llvm.backend import initialize

_NO_STORES = (b"readonly", b"readnone")


def unwritten_parameters(modules: Sequence[str], entry: str) -> set[int]:
    """The positions that LLVM can prove it for, given NVVM's text. It proves nothing of text that it cannot read."""
    initialize()
    with llvm.create_context() as context:
        try:
            whole, *others = [llvm.parse_assembly(text, context) for text in modules]
        except RuntimeError:
            return set()
        with whole:
            for other in others:
                for function in other.functions:
                    function.linkage = "external"  # Nothing is inferred from a body that a linker may replace.
                whole.link_in(other)
            _infer_attributes(whole)
            parameters = whole.get_function(entry).arguments
            return {position for position, each in enumerate(parameters) if set(each.attributes) & set(_NO_STORES)}


def _infer_attributes(module: llvm.ModuleRef) -> None:
    machine = llvm.Target.from_triple(module.triple).create_target_machine()
    module.data_layout = str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    with llvm.create_pass_builder(machine, options) as builder, builder.getModulePassManager() as passes:
        passes.run(module, builder)

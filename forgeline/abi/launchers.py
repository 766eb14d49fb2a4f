"""The header of a library of GPU kernels, whose callers choose the grid, the block and the stream."""

from __future__ import annotations

from collections.abc import Mapping

from forgeline.abi.header import c_header, c_parameters, in_scope, include_guard
from forgeline.abi.identifiers import c_parameter_names
from forgeline.contract.signature import Argument, Signature

# The last arguments of each kernel's function.
LAUNCH_ARGUMENTS = (
    *(Argument(f"grid_{axis}", "scalar", "int32", minimum=0) for axis in "xyz"),
    *(Argument(f"block_{axis}", "scalar", "int32", minimum=1) for axis in "xyz"),
    Argument("shared_bytes", "scalar", "int32", minimum=0),
)


def launchers_header(kernels: Mapping[str, Signature], namespace: str = "") -> str:
    """Declare each kernel's function as any other, and define `<kernel>_launch` on top of it."""
    parts = [
        c_header(signature, name, namespace) + _launcher(signature, name, namespace)
        for name, signature in kernels.items()
    ]
    return "\n".join(['#include "forgeline_runtime.h"\n', *parts])


def _launcher(signature: Signature, name: str, namespace: str) -> str:
    own = Signature(signature.arguments[: -len(LAUNCH_ARGUMENTS)])
    # The prefix keeps these apart from the kernel's own names.
    parameters = ["fl_dim3_t fl_grid", "fl_dim3_t fl_block", "int32_t fl_shared_bytes", "void *fl_stream"]
    names = [each + "_" * (each == name) for each in c_parameter_names(own)]
    shape = [f"fl_{part}.{axis}" for part in ("grid", "block") for axis in "xyz"]
    definition = f"""\
/* Enqueue {name} on a CUstream or cudaStream_t, like {name}[grid, block, stream, shared_bytes](...) in Python. */
static inline int {name}_launch(
    {", ".join([*parameters, *c_parameters(own, names)])}) {{
    void *fl_outer_stream = fl_cuda_get_stream();
    fl_cuda_set_stream(fl_stream);
    const int fl_status = {name}({", ".join([*names, *shape, "fl_shared_bytes"])});
    fl_cuda_set_stream(fl_outer_stream);
    return fl_status;
}}"""
    guard = include_guard(name, namespace) + "_LAUNCH"
    return f"\n#ifndef {guard}\n#define {guard}\n\n{in_scope(definition, namespace)}\n\n#endif\n"

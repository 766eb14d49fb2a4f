"""Which parts of the C runtime a program needs, and how to compile and link them.

Each part is one translation unit in the runtime's folder, which includes the files in the folder of the same name.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from forgeline.contract.target import Target

PUBLIC_HEADER = "forgeline_runtime.h"
CORE = "core.c"
CUDA = "cuda.c"
EMULATED = "emulated.c"
PYTHON = "python.c"


def sources(targets: Iterable[Target], *, python: bool = False) -> tuple[str, ...]:
    """The parts that serve all of `targets` at once; with `python`, also the glue that an extension needs."""
    targets = tuple(targets)
    needed = {
        CORE: True,
        CUDA: any(target.has("cuda") for target in targets),
        EMULATED: any(target.has("cuda_emulated") for target in targets),
        PYTHON: python,
    }
    return tuple(source for source, is_needed in needed.items() if is_needed)


def compile_flags(target: Target) -> tuple[str, ...]:
    """Flags for every part, besides the toolchain's own. No include path is needed."""
    position_independent = () if target.os in ("windows", "wasmrt") else ("-fPIC",)
    return ("-std=c99", "-O2", *position_independent)


def link_flags(target: Target) -> tuple[str, ...]:
    """The system libraries that the runtime and generated code use."""
    return {"linux": ("-lpthread", "-ldl", "-lm"), "android": ("-ldl", "-lm")}.get(target.os, ())


def all_files(runtime_dir: Path) -> list[Path]:
    """Every file that a part may include, in a fixed order."""
    return sorted(path for path in runtime_dir.rglob("*") if path.suffix in (".c", ".h"))

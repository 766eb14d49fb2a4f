"""The two parts of NVIDIA's toolkit that compiling needs. Neither needs a GPU or a driver."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from forgeline.codegen.llvm.syntax import quoted
from forgeline.contract.errors import ForgelineError
from forgeline.ir.outside import Outside

_REMEDY = "install it with: pip install 'forgeline[cuda]'"
_DEVICE_LIBRARY = "nvvm/libdevice/libdevice.10.bc"
_NVVM_HEADING = """target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32-f64:64:64-\
v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{i32 2, i32 0}
"""


def _toolkit_folders() -> Iterator[Path]:
    wheels = importlib.util.find_spec("nvidia")
    for folder in (wheels and wheels.submodule_search_locations) or ():
        yield from (Path(folder, "cu13"), Path(folder, "cuda_nvcc"))
    yield from (Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ)
    yield Path("/usr/local/cuda")


@cache
def device_library() -> bytes:
    """The bitcode of NVIDIA's maths functions."""
    for folder in _toolkit_folders():
        if (folder / _DEVICE_LIBRARY).is_file():
            return (folder / _DEVICE_LIBRARY).read_bytes()
    raise ForgelineError(f"compiling this maths for CUDA needs NVIDIA's libdevice; {_REMEDY}")


def _linker() -> Any:
    try:
        from cuda.bindings import nvjitlink

        nvjitlink.version()
    except (ImportError, RuntimeError):
        raise ForgelineError(f"compiling for CUDA needs NVIDIA's nvJitLink; {_REMEDY}") from None
    return nvjitlink


def _as_whole_program(ptx: bytes, arch: str) -> bytes:
    """The same code as LTO IR, in which it is module-level assembly.

    The linker compiles PTX as one part of a program, and then ignores setmaxnreg. It compiles LTO IR as all of one.
    """
    from cuda.bindings import nvvm

    code = quoted(ptx.rstrip(b"\0").split(b".address_size 64", 1)[1])
    text = f"{_NVVM_HEADING}module asm {code}\n".encode()
    try:
        program = nvvm.create_program()
    except RuntimeError:
        raise ForgelineError(f"compiling for sm_{arch} needs NVIDIA's libNVVM; {_REMEDY}") from None
    try:
        nvvm.add_module_to_program(program, text, len(text), "kernels")
        nvvm.compile_program(program, 2, [f"-arch=compute_{arch}", "-gen-lto"])
        result = bytearray(nvvm.get_compiled_result_size(program))
        nvvm.get_compiled_result(program, result)
    finally:
        nvvm.destroy_program(program)
    return bytes(result)


def _assemble(linker: Any, ptx: bytes, arch: int, name: str, outside: Sequence[Outside]) -> bytes:
    objects = [each for code in outside for each in code.device_objects if each.arch == arch]
    specific = "a" if f".target sm_{arch}a\n".encode() in ptx else ""
    options = [f"-arch=sm_{arch}{specific}", "-O3", "-no-cache"]
    is_whole = b"setmaxnreg" in ptx and not objects
    options += ["-lto"] * (is_whole or any(each.kind == "ltoir" for each in objects))
    options += [f"-maxrregcount={code.most_registers}" for code in outside if code.most_registers]
    try:
        handle = linker.create(len(options), options)
    except linker.nvJitLinkError:
        raise ForgelineError(f"the installed nvJitLink cannot compile for sm_{arch}; {_REMEDY}") from None
    try:
        if is_whole:
            whole = _as_whole_program(ptx, f"{arch}{specific}")
            linker.add_data(handle, linker.InputType.LTOIR, whole, len(whole), "kernels.ltoir")
        elif ptx:
            linker.add_data(handle, linker.InputType.PTX, ptx, len(ptx), "kernels.ptx")
        for each in objects:
            data = each.data.rstrip(b"\0") + b"\0" if each.kind == "ptx" else each.data
            kind = getattr(linker.InputType, each.kind.upper())
            linker.add_data(handle, kind, data, len(data), f"outside.{each.kind}")
        linker.complete(handle)
        cubin = bytearray(linker.get_linked_cubin_size(handle))
        linker.get_linked_cubin(handle, cubin)
    except linker.nvJitLinkError:
        log = bytearray(linker.get_error_log_size(handle))
        linker.get_error_log(handle, log)
        reason = log.decode(errors="replace").strip("\0\n ")
        raise ForgelineError(f"{name}: its kernels cannot be assembled for sm_{arch}:\n{reason}") from None
    finally:
        linker.destroy(handle)
    return bytes(cubin)


def assemble(
    ptx: str | Mapping[int, str], archs: Sequence[int], name: str, outside: Sequence[Outside] = ()
) -> list[bytes]:
    """A cubin for each architecture, linked with the code of `outside`. `ptx` may be empty, or one for each."""
    texts = dict.fromkeys(archs, ptx) if isinstance(ptx, str) else ptx
    linker, sources = _linker(), {arch: text.encode() + b"\0" if text else b"" for arch, text in texts.items()}

    def cubin(arch: int) -> bytes:
        return _assemble(linker, sources[arch], arch, name, outside)

    if len(archs) == 1:
        return [cubin(archs[0])]
    from concurrent.futures import ThreadPoolExecutor  # It brings in `logging`, which nothing else needs.

    with ThreadPoolExecutor(len(archs)) as pool:
        return list(pool.map(cubin, archs))

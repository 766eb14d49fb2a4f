"""The commands that compile, archive and link C and C++ for a platform, and the names of what they make.

Pass a command through `contract.tools.resolve` to run it. Its output path is always a word of its own. Linkers write
the output's base name into some formats, so a staging path must differ from the final one in its folder only.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Literal

from forgeline.contract.platforms import ZIG, Platform
from forgeline.contract.resources import cache_dir, write_atomically
from forgeline.contract.runtime_files import link_flags
from forgeline.contract.target import Target
from forgeline.contract.tools import PROJECT_ROOT, ZIG_HEADERS, identity

Product = Literal["c_library", "executable", "shared_library", "extension"]

CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C")

# The oldest systems that zig's output runs on. Wheels are tagged with them.
GLIBC_VERSION = "2.28"
MACOS_VERSION = "13.0"

_ZIG_ARCHITECTURES = {
    ("x86", 64): "x86_64",
    ("x86", 32): "x86",
    ("arm", 64): "aarch64",
    ("arm", 32): "arm",
    ("riscv", 64): "riscv64",
    ("wasm", 32): "wasm32",
}
_ZIG_SYSTEMS = {
    "windows": "windows-gnu",
    "osx": f"macos.{MACOS_VERSION}",
    "ios": "ios.15.0",
    "android": "linux-android",
    "wasmrt": "wasi",
}
_SDKS = {"android": "the Android NDK", "ios": "the iOS SDK"}
_APPLE = ("osx", "ios")
_WASM_STACK_BYTES = 8 << 20


def unsuitable(platform: Platform, product: Product, *, cuda: bool = False) -> str | None:
    """Say why a platform cannot make this product, or return None if it can. Generator libraries suit all."""
    system = platform.target.os
    if system in _SDKS and platform.uses_zig:
        return f"C code for {platform.name} needs {_SDKS[system]}; name its compiler as cc in a toolchain file"
    if product == "extension" and system not in ("linux", "osx", "windows"):
        return f"Python extensions are built for Linux, macOS and Windows, not for {platform.name}"
    if platform.libc == "musl" and (cuda or product in ("shared_library", "extension")):
        return f'{platform.name} links musl statically; CUDA, shared libraries and extensions need libc = "glibc"'
    return None


def file_name(platform: Platform, product: Product, name: str) -> str:
    system = platform.target.os
    if product == "c_library":
        return f"lib{name}.a"
    if product == "extension":
        return f"{name}.pyd" if system == "windows" else f"{name}.abi3.so"
    if product == "executable":
        return f"{name}.exe" if system == "windows" else name
    if system in _APPLE:
        return f"lib{name}.dylib"
    return {"windows": f"{name}.dll", "wasmrt": f"{name}.wasm"}.get(system, f"lib{name}.so")


def is_cxx(source: str) -> bool:
    return source.endswith(CXX_SUFFIXES)


def compile_command(
    platform: Platform, source: str, output: str, *, includes: Sequence[str] = (), copts: Sequence[str] = ()
) -> list[str]:
    """Compile one C or C++ file, for the baseline processor. Later flags win: ours, the platform's, then `copts`."""
    flags = ["-O2", "-g0", f"-ffile-prefix-map={PROJECT_ROOT}=."]
    if platform.target.os == "wasmrt":
        # WASI's C++ library cannot throw.
        flags += ["-fvisibility=default", *(["-fno-exceptions"] if is_cxx(source) else [])]
    elif platform.target.os != "windows":
        flags += ["-fPIC", "-pthread"]
    elif platform.uses_zig:
        flags += ["-Xclang", "-object-file-name="]  # Else the object holds its own absolute path, even under -g0.
    if platform.uses_zig:
        # Optimising makes zig define NDEBUG, which would switch off the assertions of a test.
        flags += ["-UNDEBUG", *_borrowed_headers(platform.target)]
    include_flags = [f"-I{folder}" for folder in includes]
    compiler = _compiler(platform, is_cxx(source))
    return [*compiler, *flags, *platform.copts, *copts, *include_flags, "-c", _operand(source), "-o", output]


def archive_command(platform: Platform, objects: Sequence[str], output: str) -> list[str]:
    """Make a static library, free of dates and owners. `output` must not exist."""
    is_apples = platform.target.os in _APPLE and platform.ar == ("ar",)
    return [*platform.ar, "qcs" if is_apples else "qcsD", output, *map(_operand, objects)]


def merge_command(platform: Platform, objects: Sequence[str], output: str) -> list[str]:
    """Join ELF objects into one object."""
    linker = [ZIG, "ld.lld"] if platform.uses_zig else [*platform.cc, "-nostdlib"]
    return [*linker, "-r", "-o", output, *map(_operand, objects)]


def link_command(
    platform: Platform,
    product: Product,
    inputs: Sequence[str],
    output: str,
    *,
    whole_archives: Sequence[str] = (),
    library_folders: Sequence[str] = (),
    cxx: bool = False,
    linkopts: Sequence[str] = (),
) -> list[str]:
    """Link objects, then archives and shared libraries with each before those that it needs.

    All of `whole_archives` is kept and exported: a shared library's deps. `library_folders`, relative to the output's
    folder, are searched for shared libraries at run time. `cxx` says that some input is C++.
    """
    system = platform.target.os
    kept = [_operand(path) for path in whole_archives]
    if kept and system in _APPLE:
        kept = [word for path in kept for word in ("-Xlinker", "-force_load", "-Xlinker", path)]
    elif kept:
        kept = ["-Wl,--whole-archive", *kept, "-Wl,--no-whole-archive"]
    origin = "@loader_path" if system in _APPLE else "$ORIGIN"
    searched = [] if system in ("windows", "wasmrt") else library_folders
    flags = [
        *_product_flags(platform, product, os.path.basename(output)),
        *(word for folder in searched for word in ("-Xlinker", "-rpath", "-Xlinker", f"{origin}/{folder}")),
    ]
    if platform.uses_zig:
        # The debug information of zig's own libraries holds the path that zig is installed at.
        flags += ["-O2"] if "-g" in (*platform.copts, *platform.linkopts, *linkopts) else ["-O2", "-s"]
    operands = [*kept, *map(_operand, inputs)]
    libraries = link_flags(platform.target)
    return [*_compiler(platform, cxx), *flags, "-o", output, *operands, *platform.linkopts, *linkopts, *libraries]


def first_link_note(platform: Platform) -> str | None:
    """Explain the wait, if zig has not yet linked anything for this platform here. Says so once."""
    if not platform.uses_zig:
        return None
    marker = cache_dir() / "linked" / f"{identity(platform, platform.cc)[:16]}-{_zig_triple(platform)}"
    if marker.exists():
        return None
    with contextlib.suppress(OSError):
        write_atomically(marker, b"")
    library = f"the C library for {_zig_triple(platform)}"
    return f"the first link for {platform.name} builds {library}, which can take a minute; later links are quick"


def _product_flags(platform: Platform, product: Product, name: str) -> list[str]:
    system = platform.target.os
    if system == "wasmrt":
        exports = ["-mexec-model=reactor", "-rdynamic", "-Wl,--export=malloc", "-Wl,--export=free"]
        return [f"-Wl,-z,stack-size={_WASM_STACK_BYTES}", *([] if product == "executable" else exports)]
    if product == "executable":
        return ["-static"] if platform.libc == "musl" else []
    if system == "windows":
        return ["-shared"]
    if system in _APPLE:
        python = ["-undefined", "dynamic_lookup"] if product == "extension" else []
        return ["-shared", "-Xlinker", "-install_name", "-Xlinker", f"@rpath/{name}", *python]
    # An extension keeps to its own runtime even where another was loaded globally.
    binding = ["-Wl,-Bsymbolic"] if product == "extension" else []
    return ["-shared", "-Xlinker", "-soname", "-Xlinker", name, *binding]


def _compiler(platform: Platform, cxx: bool) -> list[str]:
    compiler = platform.cxx if cxx else platform.cc
    if not platform.uses_zig or "-target" in compiler:
        return list(compiler)
    return [*compiler, "-target", _zig_triple(platform), f"-mcpu={_zig_cpu(platform.target)}"]


def _zig_triple(platform: Platform) -> str:
    target = platform.target
    abi = "eabihf" if (target.arch, target.bits) == ("arm", 32) else ""
    linux = f"linux-musl{abi}" if platform.libc == "musl" else f"linux-gnu{abi}.{GLIBC_VERSION}"
    system = _ZIG_SYSTEMS.get(target.os, linux)
    if target.os == "android" and abi:
        system += "eabi"
    return f"{_ZIG_ARCHITECTURES[target.arch, target.bits]}-{system}"


def _zig_cpu(target: Target) -> str:
    if (target.arch, target.bits) == ("arm", 32):
        return "generic+v7a+vfp3d16" if target.has("no_neon") else "generic+v7a+vfp3+neon"
    return "baseline"


def _borrowed_headers(target: Target) -> list[str]:
    """Headers for the runtime on systems that zig has none for. All that it uses is laid out alike in these."""
    machine = _ZIG_ARCHITECTURES[target.arch, target.bits]
    folders = {"ios": ["any-darwin-any"], "android": [f"{machine}-linux-musl", "generic-musl"]}.get(target.os, [])
    return [word for folder in folders for word in ("-isystem", f"{ZIG_HEADERS}/{folder}")]


def _operand(path: str) -> str:
    """Keep a file whose name starts with - or @ from being read as an option."""
    return f"./{path}" if path.startswith(("-", "@")) else path

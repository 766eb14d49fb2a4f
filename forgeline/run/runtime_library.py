"""The C runtime and its Python glue as one shared library, built on first use and kept in the user's cache."""

from __future__ import annotations

import ctypes
import hashlib
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from forgeline.contract import runtime_files, toolchain, tools
from forgeline.contract.catalog import Catalog
from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import host_target
from forgeline.contract.platforms import Platform
from forgeline.contract.resources import runtime_dir
from forgeline.contract.user_cache import cached_library

_HEADERS = (runtime_files.PUBLIC_HEADER, "forgeline_internal.h")


@cache
def runtime() -> ctypes.CDLL:
    """The loaded library. Its symbols are not global, so extensions and other libraries keep their own runtimes."""
    path = library_path()
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        remedy = "Set FL_CACHE_DIR to a folder whose programs may run."
        raise ForgelineError(f"cannot load the runtime: {error}. {remedy}") from None


@cache
def runtime_symbols() -> dict[str, int]:
    """The address of every function that the runtime's headers declare."""
    declarations = "".join((runtime_dir() / header).read_text(encoding="utf-8") for header in _HEADERS)
    names = re.findall(r"^(?!typedef)\w[\w ]* \*?(fl_\w+)\(", declarations, re.MULTILINE)
    return {name: ctypes.cast(runtime()[name], ctypes.c_void_p).value or 0 for name in names}


@cache
def library_path() -> Path:
    """Processes that race to build it each write a whole file, of the same content."""
    platform = Catalog().for_target(host_target())
    name = toolchain.file_name(platform, "shared_library", "forgeline_runtime")
    return cached_library(f"runtime/{_digest(platform, name)}", name, lambda: _build(platform, name))


def _commands(platform: Platform, sources: Path, name: str) -> tuple[list[list[str]], list[str]]:
    parts = runtime_files.sources([platform.target.with_features("cuda_emulated")], python=True)
    flags = runtime_files.compile_flags(platform.target)
    compiles = [toolchain.compile_command(platform, str(sources / part), f"{part}.o", copts=flags) for part in parts]
    return compiles, toolchain.link_command(platform, "extension", [f"{part}.o" for part in parts], name)


def _digest(platform: Platform, name: str) -> str:
    digest = hashlib.sha256(repr((_commands(platform, Path(), name), tools.identity(platform, platform.cc))).encode())
    for path in runtime_files.all_files(runtime_dir()):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:32]


def _build(platform: Platform, name: str) -> bytes:
    compiles, link = _commands(platform, runtime_dir(), name)
    with tempfile.TemporaryDirectory(prefix="forgeline-") as scratch, ThreadPoolExecutor() as pool:
        folder = Path(scratch)
        for compiled in [pool.submit(tools.run, platform, command, folder) for command in compiles]:
            compiled.result()
        tools.run(platform, link, folder)
        return (folder / name).read_bytes()

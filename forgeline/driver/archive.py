"""Build the runtime and static libraries outside a build graph, for `main()` and `compile_to_*`."""

from __future__ import annotations

import hashlib
import struct
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from forgeline.contract import runtime_files, toolchain, tools
from forgeline.contract.catalog import Catalog
from forgeline.contract.platforms import Platform
from forgeline.contract.resources import runtime_dir
from forgeline.contract.target import Target
from forgeline.contract.user_cache import cached_bytes

_SYMBOL_TABLE = 2  # SHT_SYMTAB
_GLOBAL, _WEAK = 1, 2  # The high half of a symbol's st_info.


def runtime_objects(targets: Sequence[Target], *, python: bool = False) -> dict[str, bytes]:
    """The parts of the runtime that serve all of `targets`, as objects by the part's name. They are cached."""
    platform = _platform_for(targets[0])
    return {Path(part).stem: _compile_part(platform, part) for part in runtime_files.sources(targets, python=python)}


def static_library(target: Target, objects: Mapping[str, bytes]) -> bytes:
    """Archive objects, given by name without a suffix."""
    platform = _platform_for(target)
    return _combine(platform, objects, lambda inputs, output: toolchain.archive_command(platform, inputs, output))


def can_merge(target: Target) -> bool:
    return target.os in ("linux", "android")


def merged_object(target: Target, objects: Mapping[str, bytes], runtime: Mapping[str, bytes]) -> bytes:
    """Join ELF objects and the runtime's into one. The runtime is weak in it, so that several link together."""
    platform = _platform_for(target)
    inputs = {**objects, **{f"forgeline_{part}": _weakened(content) for part, content in runtime.items()}}
    return _combine(platform, inputs, lambda paths, output: toolchain.merge_command(platform, paths, output))


def _platform_for(target: Target) -> Platform:
    return Catalog().for_target(target)


def _compile_part(platform: Platform, part: str) -> bytes:
    sources = runtime_dir()
    command = toolchain.compile_command(platform, part, "part.o", copts=runtime_files.compile_flags(platform.target))
    digest = hashlib.sha256(repr((command, tools.identity(platform, platform.cc))).encode())
    for path in runtime_files.all_files(sources):
        digest.update(hashlib.sha256(path.read_bytes()).digest())

    def compile_it() -> bytes:
        with tempfile.TemporaryDirectory(prefix="forgeline-") as folder:
            output = Path(folder, "part.o")
            tools.run(platform, [str(output) if word == output.name else word for word in command], sources)
            return output.read_bytes()

    return cached_bytes(f"runtime-objects/{digest.hexdigest()[:32]}", compile_it)


def _combine(platform: Platform, objects: Mapping[str, bytes], command: Callable[[list[str], str], list[str]]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="forgeline-") as name:
        folder = Path(name)
        for stem, content in objects.items():
            (folder / f"{stem}.o").write_bytes(content)
        tools.run(platform, command([f"{stem}.o" for stem in objects], "combined.out"), folder)
        return (folder / "combined.out").read_bytes()


def _weakened(elf: bytes) -> bytes:
    """Make each global definition of a little-endian ELF object weak."""
    is_64_bit = elf[4] == 2
    header, section = ("<40xQ10xHH", "<4xI16xQQ16xQ") if is_64_bit else ("<32xI10xHH", "<4xI8xII12xI")
    info_offset = 4 if is_64_bit else 12
    sections, section_size, section_count = struct.unpack_from(header, elf)
    patched = bytearray(elf)
    for index in range(section_count):
        kind, start, size, symbol_size = struct.unpack_from(section, elf, sections + index * section_size)
        if kind == _SYMBOL_TABLE:
            for place in range(start + info_offset, start + size, symbol_size):
                info, defined_in = struct.unpack_from("<BxH", elf, place)
                if info >> 4 == _GLOBAL and defined_in:
                    patched[place] = _WEAK << 4 | info & 0xF
    return bytes(patched)

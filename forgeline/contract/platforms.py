"""A platform: a target, its dispatch variants, and the tools that build and run programs for it."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import field, replace
from functools import cache, cached_property
from pathlib import Path

from forgeline.contract.errors import ForgelineError
from forgeline.contract.features import CUDA_CAPABILITY, without_implied
from forgeline.contract.frozen import frozen
from forgeline.contract.host import host_target, with_local_gpus
from forgeline.contract.target import Target

Command = tuple[str, ...]

ZIG = "zig"
_LONGEST_NAME = 48

_SUPPORTED_SYSTEMS = {
    ("x86", 64): ("linux", "windows", "osx", "android", "ios"),
    ("x86", 32): ("linux", "windows", "android"),
    ("arm", 64): ("linux", "windows", "osx", "android", "ios"),
    ("arm", 32): ("linux", "android", "ios"),
    ("riscv", 64): ("linux",),
    ("wasm", 32): ("wasmrt",),
}


@frozen
class Platform:
    """Commands name their tool as the user wrote it; `contract.tools.resolve` finds it."""

    name: str
    target: Target
    lineage: tuple[str, ...] = ()  # its own name, then those of the platforms that it extends
    variants: tuple[frozenset[str], ...] = (frozenset(),)  # the features that each adds, best first
    cuda_archs: tuple[int, ...] = ()  # used whenever a target has CUDA
    cc: Command = (ZIG, "cc")
    cxx: Command = (ZIG, "c++")
    ar: Command = (ZIG, "ar")
    libc: str = "auto"
    copts: Command = ()
    linkopts: Command = ()
    runner: Command = ()  # always runs the platform's programs
    emulator: Command = ()  # runs them where this machine cannot
    files: tuple[Path, ...] = field(default=(), compare=False)  # the toolchain files that define it
    root: Path = Path()  # relative tool paths start here

    @property
    def folder(self) -> str:
        """Its folder under build/."""
        return shortened(self.name)

    @property
    def uses_zig(self) -> bool:
        return self.cc[0] == ZIG

    @property
    def is_native(self) -> bool:
        """Whether its programs are of this machine's kind."""
        return self.target.is_same_kind(host_target())

    @cached_property
    def for_plain_programs(self) -> Platform:
        """The platform to build a program's C with, if it needs neither CUDA nor a shared library.

        Under `libc = "auto"` such a program is static, so that it runs under qemu or on any distribution. C objects
        are then not interchangeable with this platform's own (their `libc` differs); generated objects are.
        """
        static = self.libc == "auto" and self.uses_zig and self.target.os == "linux" and "host" not in self.lineage
        return replace(self, libc="musl") if static else self

    def targets(self, features: Iterable[str] = ()) -> tuple[Target, ...]:
        """The target of each variant, best first, with a rule's features, leaving out any that those make needless."""
        return _variant_targets(self, tuple(features))

    def base_target(self, features: Iterable[str] = ()) -> Target:
        """What all variants have in common: the target for the runtime, and for `select()`."""
        target = self.target.with_features(*features)
        if not target.has("cuda") or any(name.startswith(CUDA_CAPABILITY) for name in target.features):
            return target
        if "host" in self.lineage and not self.cuda_archs:
            target = with_local_gpus(target)
        return target.with_features(*(f"{CUDA_CAPABILITY}{arch}" for arch in self.cuda_archs or target.cuda_archs))


@cache
def _variant_targets(platform: Platform, features: tuple[str, ...]) -> tuple[Target, ...]:
    base = platform.base_target(features)
    targets: list[Target] = []
    for variant in platform.variants:
        target = base.with_features(*variant)
        if not any(better.cpu_features <= target.cpu_features for better in targets):
            targets.append(target)
    return tuple(targets)


def check_supported(target: Target) -> None:
    """Refuse a target that parses but that we make no code for."""
    systems = _SUPPORTED_SYSTEMS.get((target.arch, target.bits), ())
    if target.os not in systems:
        choices = [f"{target.arch}-{target.bits}-{system}" for system in systems]
        choices = choices or [f"{arch}-{bits}" for arch, bits in _SUPPORTED_SYSTEMS]
        raise ForgelineError(f"target '{target}' is not supported; these are: {', '.join(choices)}")


def check_variants(targets: Sequence[Target]) -> None:
    """Refuse a list of targets that one archive cannot choose among at run time."""
    for index, target in enumerate(targets):
        for better in targets[:index]:
            if not better.is_same_kind(target):
                raise ForgelineError(f"variants '{better}' and '{target}' must have one architecture and system")
            if better.cpu_features <= target.cpu_features:
                raise ForgelineError(
                    f"variant '{target}' can never be chosen: '{better}' comes before it and runs on every "
                    "processor that it does; list the variants best first, each needing different CPU features"
                )
            if target.arch == "wasm":
                raise ForgelineError("WebAssembly cannot choose a variant at run time; make a platform for each")


def variant_name(target: Target) -> str:
    """A short C identifier that tells the variants of one archive apart, such as `avx2` or `baseline`."""
    return shortened("_".join(sorted(without_implied(target.cpu_features))) or "baseline")


def shortened(name: str) -> str:
    """Keep a name made of many features short enough for any file system."""
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 9]}_{zlib.crc32(name.encode()):08x}"

"""A target as LLVM names it, and what its instruction set can do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Literal

from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen
from forgeline.contract.target import OLDEST_GPU, Target

Family = Literal["x86", "arm32", "arm64", "riscv", "wasm", "gpu"]


@frozen
class Machine:
    target: Target
    family: Family
    triple: str
    cpu: str
    features: tuple[str, ...]
    tune: str = ""
    abi: str = ""

    def has(self, feature: str) -> bool:
        """Whether LLVM is given this feature, by LLVM's name for it."""
        return feature in self.features

    @property
    def gpu_arch(self) -> int:
        """The oldest GPU that the code must run on, or 0 for a CPU."""
        return int(self.cpu.removeprefix("sm_")) if self.family == "gpu" else 0

    @property
    def is_strict(self) -> bool:
        return self.target.has("strict_float")

    @property
    def can_round(self) -> bool:
        """Whether floor and its kin need no call to the C library."""
        return self.family in ("arm64", "wasm", "gpu") or self.has("sse4.1")

    @property
    def fuses(self) -> bool:
        """Whether a product and a sum may be one instruction, which rounds once."""
        return not self.is_strict and (self.family in ("arm64", "riscv", "gpu") or self.has("fma") or self.has("fma4"))

    @property
    def converts_halves(self) -> bool:
        """Whether there are instructions between float16 and float32."""
        return self.family in ("arm64", "gpu") or self.has("f16c")


_TRIPLES: dict[tuple[str, int, str], str] = {
    ("x86", 64, "linux"): "x86_64-unknown-linux-gnu",
    ("x86", 64, "windows"): "x86_64-w64-windows-gnu",
    ("x86", 64, "osx"): "x86_64-apple-macosx13.0.0",
    ("x86", 64, "android"): "x86_64-unknown-linux-android",
    ("x86", 32, "linux"): "i686-unknown-linux-gnu",
    ("x86", 32, "windows"): "i686-w64-windows-gnu",
    ("x86", 32, "android"): "i686-unknown-linux-android",
    ("arm", 64, "linux"): "aarch64-unknown-linux-gnu",
    ("arm", 64, "windows"): "aarch64-w64-windows-gnu",
    ("arm", 64, "osx"): "arm64-apple-macosx13.0.0",
    ("arm", 64, "ios"): "arm64-apple-ios15.0.0",
    ("arm", 64, "android"): "aarch64-unknown-linux-android",
    ("arm", 32, "linux"): "armv7-unknown-linux-gnueabihf",
    ("arm", 32, "ios"): "armv7-apple-ios10.0.0",
    ("arm", 32, "android"): "armv7-unknown-linux-androideabi",
    ("riscv", 64, "linux"): "riscv64-unknown-linux-gnu",
    ("wasm", 32, "wasmrt"): "wasm32-unknown-wasi",
}

# For each of our features, the ones that LLVM may use because of it.
_X86_FEATURES = {
    "sse41": "ssse3 sse4.1",
    "avx": "sse4.2 popcnt avx",
    "f16c": "f16c",
    "fma": "fma",
    "fma4": "fma4",
    "avx2": "avx2 bmi bmi2 lzcnt",
    "avxvnni": "avxvnni",
    "avx512": "avx512f avx512cd",
    "avx512_skylake": "avx512vl avx512bw avx512dq",
    "avx512_cannonlake": "avx512ifma avx512vbmi",
    "avx512_zen4": "avx512vnni avx512bitalg avx512vbmi2 avx512vpopcntdq gfni",
}
_ARM64_FEATURES = {"arm_dot_prod": "dotprod", "arm_fp16": "fullfp16", "armv81a": "lse rdm"}
_WASM_FEATURES = {"wasm_simd128": "simd128", "wasm_bulk_memory": "bulk-memory", "wasm_threads": "atomics bulk-memory"}


def _granted(target: Target, table: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(name for ours, theirs in table.items() if target.has(ours) for name in theirs.split())


def _x86(target: Target, triple: str) -> Machine:
    usual = "skylake-avx512" if target.has("avx512") else "haswell" if target.has("avx2") else "generic"
    tune = target.processor.replace("_", "-") or usual
    cpu = "x86-64" if target.bits == 64 else "pentium4"
    features = ("sse2", *_granted(target, _X86_FEATURES))
    if target.has("avx512_cannonlake") and not target.processor:
        features += ("-slow-3ops-lea",)  # From Ice Lake on, a sum of three terms takes one cycle.
    return Machine(target, "x86", triple, cpu, features, tune)


def _arm(target: Target, triple: str) -> Machine:
    if target.bits == 64:
        tune = "apple-m1" if target.os in ("osx", "ios") else ""
        return Machine(target, "arm64", triple, "generic", ("neon", *_granted(target, _ARM64_FEATURES)), tune)
    if target.has("soft_float_abi"):
        triple = triple.removesuffix("hf")
    if target.has("armv7s") and target.os == "ios":
        triple = triple.replace("armv7", "armv7s")
    # This NEON takes subnormal floats for zeros, so it would not give the same bits as other machines.
    lacks_neon = target.has("no_neon") or target.has("strict_float")
    return Machine(target, "arm32", triple, "generic", ("vfp3d16", "-neon") if lacks_neon else ("neon",))


def _riscv(target: Target, triple: str) -> Machine:
    features = ["m", "a", "f", "d", "c"]
    if target.has("rvv"):
        features.append("v")
        if target.vector_bits > 128 and target.vector_bits.bit_count() == 1:
            features.append(f"zvl{target.vector_bits}b")
    return Machine(target, "riscv", triple, "generic-rv64", tuple(features), abi="lp64d")


def _wasm(target: Target, triple: str) -> Machine:
    common = () if target.has("wasm_mvponly") else ("sign-ext", "nontrapping-fptoint")
    return Machine(target, "wasm", triple, "mvp", (*common, *_granted(target, _WASM_FEATURES)))


_DESCRIBE: dict[str, Callable[[Target, str], Machine]] = {"x86": _x86, "arm": _arm, "riscv": _riscv, "wasm": _wasm}


@cache
def cpu_machine(target: Target) -> Machine:
    triple = _TRIPLES.get((target.arch, target.bits, target.os))
    if triple is None:
        known = ", ".join("-".join(map(str, key)) for key in _TRIPLES)
        raise ForgelineError(f"target '{target}' is not supported; code can be made for {known}")
    return _DESCRIBE[target.arch](target, triple)


def gpu_machine(target: Target, arch: int = OLDEST_GPU) -> Machine:
    """PTX of a low version serves every later architecture: the assembler fits it to each."""
    return Machine(target, "gpu", "nvptx64-nvidia-cuda", f"sm_{arch}", ("ptx70" if arch == OLDEST_GPU else "ptx80",))

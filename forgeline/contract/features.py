"""The words of a target string: architectures, systems and features, and what each feature implies."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from itertools import pairwise

ARCHITECTURES = ("x86", "arm", "riscv", "wasm", "powerpc", "hexagon", "arch_unknown")
SYSTEMS = ("linux", "windows", "osx", "android", "ios", "wasmrt", "fuchsia", "qurt", "noos", "os_unknown")
BITS = ("32", "64")

CUDA_CAPABILITIES = (30, 32, 35, 50, 61, 70, 75, 80, 86, 87, 89, 90, 100, 120)
CUDA_CAPABILITY = "cuda_capability_"
VECTOR_BITS = "vector_bits_"
TUNE = "tune_"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ARM_VERSIONS = ("armv8a", *(f"armv8{minor}a" for minor in range(1, 10)))

# Features that say what the processor can do. Only these may differ between the variants of one archive.
CPU_FEATURES = {
    "x86": _words(
        """sse41 avx avx2 avxvnni fma fma4 f16c avx512 avx512_knl avx512_skylake avx512_cannonlake
        avx512_sapphirerapids avx512_zen4 avx512_zen5 avx10_1 x86apx"""
    ),
    "arm": _words("armv7s arm_dot_prod arm_fp16 sve sve2").union(_ARM_VERSIONS),
    "riscv": _words("rvv"),
    "wasm": _words("wasm_simd128 wasm_threads wasm_bulk_memory"),
    "powerpc": _words("vsx power_arch_2_07"),
}

_PROCESSORS = _words("amdfam10 bdver1 bdver2 bdver3 bdver4 btver1 btver2 k8 k8_sse3 znver1 znver2 znver3 znver4 znver5")

_ARCHITECTURE_OF = {
    **{name: arch for arch, names in CPU_FEATURES.items() for name in names},
    **{TUNE + processor: "x86" for processor in _PROCESSORS},
    "no_neon": "arm",
    "wasm_mvponly": "wasm",
}

_PORTABLE = _words(
    """jit debug enable_backtraces no_asserts no_bounds_query no_runtime user_context c_plus_plus_name_mangling
    large_buffers strict_float fuzz_float_stores soft_float_abi check_unsafe_promises embed_bitcode
    enable_llvm_loop_opt llvm_large_code_model semihosting simulator
    profile profile_by_timer trace_loads trace_stores trace_realizations trace_pipeline
    asan msan tsan sanitizer_coverage
    cuda cuda_emulated opencl cl_doubles cl_half cl_atomics64 egl metal d3d12compute webgpu spirv
    vulkan vk_int8 vk_int16 vk_int64 vk_float16 vk_float64 vk_v10 vk_v12 vk_v13
    hvx hvx_v62 hvx_v65 hvx_v66 hvx_v68 hexagon_dma"""
)

FEATURES = _PORTABLE.union(_ARCHITECTURE_OF, (f"{CUDA_CAPABILITY}{number}" for number in CUDA_CAPABILITIES))

_SYNONYMS = {
    "hvx_128": ("hvx",),
    "trace_all": ("trace_loads", "trace_stores", "trace_realizations"),
    "tune_generic": (),
    **{f"sm_{number}": (f"{CUDA_CAPABILITY}{number}",) for number in CUDA_CAPABILITIES},
}

_IMPLIES: dict[str, tuple[str, ...]] = {
    "avx": ("sse41",),
    "fma": ("avx",),
    "fma4": ("avx",),
    "f16c": ("avx",),
    "avx2": ("avx", "fma", "f16c"),
    "avxvnni": ("avx2",),
    "avx10_1": ("avx2",),
    "avx512": ("avx2",),
    "avx512_knl": ("avx512",),
    "avx512_skylake": ("avx512",),
    "avx512_cannonlake": ("avx512_skylake",),
    "avx512_zen4": ("avx512_cannonlake",),
    "avx512_zen5": ("avx512_zen4", "avxvnni"),
    "avx512_sapphirerapids": ("avx512_zen4", "avxvnni"),
    **{newer: (older,) for older, newer in pairwise(_ARM_VERSIONS)},
    "armv84a": ("armv83a", "arm_dot_prod"),
    "sve": ("arm_fp16",),
    "sve2": ("sve", "arm_dot_prod"),
    "cuda_emulated": ("cuda",),
    "profile_by_timer": ("profile",),
}


def features_named(word: str) -> tuple[str, ...] | None:
    """Return the features that a word of a target string stands for, or None if it is no feature."""
    if word in FEATURES or re.fullmatch(VECTOR_BITS + "[1-9][0-9]{1,4}", word):
        return (word,)
    return _SYNONYMS.get(word)


def architecture_of(feature: str) -> str | None:
    """Return the one architecture that has the feature, or None if any may."""
    return _ARCHITECTURE_OF.get(feature)


@cache
def with_implied(features: frozenset[str]) -> frozenset[str]:
    """Return the features together with all that they imply."""
    implied = {weaker for feature in features for weaker in _IMPLIES.get(feature, ())}
    return features if implied <= features else with_implied(features | implied)


def without_implied(features: Iterable[str]) -> frozenset[str]:
    """Return the fewest features that imply all of these."""
    given = frozenset(features)
    return given - with_implied(frozenset(weaker for feature in given for weaker in _IMPLIES.get(feature, ())))

"""The parts of a target as enumerations, with Halide's names and numbers, and their words in a target string."""

from __future__ import annotations

from forgeline.contract.features import FEATURES, TUNE
from forgeline.lang.enums import Choice


class TargetArch(Choice):
    ArchUnknown = 0
    X86 = 1
    ARM = 2
    Hexagon = 3
    POWERPC = 4
    WebAssembly = 5
    RISCV = 6


class TargetOS(Choice):
    OSUnknown = 0
    Linux = 1
    Windows = 2
    OSX = 3
    Android = 4
    IOS = 5
    QuRT = 6
    NoOS = 7
    Fuchsia = 8
    wasmrt = 9


class TargetProcessorTune(Choice):
    TuneGeneric = 0
    TuneK8 = 1
    TuneK8_SSE3 = 2
    TuneAMDFam10 = 3
    TuneBtVer1 = 4
    TuneBdVer1 = 5
    TuneBdVer2 = 6
    TuneBdVer3 = 7
    TuneBdVer4 = 8
    TuneBtVer2 = 9
    TuneZnVer1 = 10
    TuneZnVer2 = 11
    TuneZnVer3 = 12
    TuneZnVer4 = 13
    TuneZnVer5 = 14


class TargetFeature(Choice):
    JIT = 0
    Debug = 1
    EnableBacktraces = 2
    NoAsserts = 3
    NoBoundsQuery = 4
    SSE41 = 5
    AVX = 6
    AVX2 = 7
    AVXVNNI = 8
    FMA = 9
    FMA4 = 10
    F16C = 11
    ARMv7s = 12
    NoNEON = 13
    VSX = 14
    POWER_ARCH_2_07 = 15
    CUDA = 16
    CUDACapability30 = 17
    CUDACapability32 = 18
    CUDACapability35 = 19
    CUDACapability50 = 20
    CUDACapability61 = 21
    CUDACapability70 = 22
    CUDACapability75 = 23
    CUDACapability80 = 24
    CUDACapability86 = 25
    OpenCL = 26
    CLDoubles = 27
    CLAtomics64 = 28
    UserContext = 29
    Profile = 30
    NoRuntime = 31
    Metal = 32
    CPlusPlusMangling = 33
    LargeBuffers = 34
    HVX = 35
    HVX_128 = 35
    HVX_v62 = 36
    FuzzFloatStores = 37
    SoftFloatABI = 38
    MSAN = 39
    AVX512 = 40
    AVX512_KNL = 41
    AVX512_Skylake = 42
    AVX512_Cannonlake = 43
    AVX512_Zen4 = 44
    AVX512_Zen5 = 45
    AVX512_SapphireRapids = 46
    TraceLoads = 47
    TraceStores = 48
    TraceRealizations = 49
    TracePipeline = 50
    HVX_v65 = 51
    HVX_v66 = 52
    HVX_v68 = 53
    CLHalf = 54
    StrictFloat = 55
    TSAN = 56
    ASAN = 57
    D3D12Compute = 58
    CheckUnsafePromises = 59
    HexagonDma = 60
    EmbedBitcode = 61
    EnableLLVMLoopOpt = 62
    WasmMvpOnly = 63
    WasmSimd128 = 64
    WasmThreads = 65
    WasmBulkMemory = 66
    WebGPU = 67
    SVE = 68
    SVE2 = 69
    EGL = 70
    ARMDotProd = 71
    ARMFp16 = 72
    LLVMLargeCodeModel = 73
    RVV = 74
    ARMv8a = 75
    ARMv81a = 76
    ARMv82a = 77
    ARMv83a = 78
    ARMv84a = 79
    ARMv85a = 80
    ARMv86a = 81
    ARMv87a = 82
    ARMv88a = 83
    ARMv89a = 84
    SanitizerCoverage = 85
    ProfileByTimer = 86
    SPIRV = 87
    Vulkan = 88
    VulkanInt8 = 89
    VulkanInt16 = 90
    VulkanInt64 = 91
    VulkanFloat16 = 92
    VulkanFloat64 = 93
    VulkanV10 = 94
    VulkanV12 = 95
    VulkanV13 = 96
    Semihosting = 97
    AVX10_1 = 98
    X86APX = 99
    Simulator = 100
    FeatureEnd = 101
    # Forgeline's own.
    CUDAEmulated = 200
    CUDACapability87 = 201
    CUDACapability89 = 202
    CUDACapability90 = 203
    CUDACapability100 = 204
    CUDACapability120 = 205


_IRREGULAR = {
    "ArchUnknown": "arch_unknown",
    "OSUnknown": "os_unknown",
    "WebAssembly": "wasm",
    "CPlusPlusMangling": "c_plus_plus_name_mangling",
}
_FEATURE_WORDS = {word.replace("_", ""): word for word in FEATURES}


def word(part: Choice) -> str:
    """How a target string spells an architecture, system, processor or feature."""
    if part.name in _IRREGULAR:
        return _IRREGULAR[part.name]
    plain = part.name.lower()
    if isinstance(part, TargetProcessorTune):
        return TUNE + plain.removeprefix("tune")
    if isinstance(part, TargetFeature) and part is not TargetFeature.Vulkan:
        return _FEATURE_WORDS.get(plain.replace("_", "").replace("vulkan", "vk"), plain)
    return plain

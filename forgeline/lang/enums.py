"""Halide's enumerations, with its names and numbers. Those of targets are in `target_enums`."""

from __future__ import annotations

import enum
from typing import TypeVar

from forgeline.lang.sites import wrong_type

AnyEnum = TypeVar("AnyEnum", bound=enum.Enum)


class Choice(enum.Enum):
    """A member converts to its number, but is never mistaken for a factor or a coordinate."""

    def __int__(self) -> int:
        return int(self.value)


def checked(value: object, kind: type[AnyEnum], what: str) -> AnyEnum:
    if not isinstance(value, kind):
        wrong_type(what, f"a {kind.__name__}", value)
    return value


class TypeCode(Choice):
    Int = 0
    UInt = 1
    Float = 2
    Handle = 3
    BFloat = 4


class TailStrategy(Choice):
    RoundUp = 0
    GuardWithIf = 1
    Predicate = 2
    PredicateLoads = 3
    PredicateStores = 4
    ShiftInwards = 5
    ShiftInwardsAndBlend = 6
    RoundUpAndBlend = 7
    Auto = 8


class Partition(Choice):
    Auto = 0
    Never = 1
    Always = 2


class MemoryType(Choice):
    Auto = 0
    Heap = 1
    Stack = 2
    Register = 3
    GPUShared = 4
    GPUTexture = 5
    LockedCache = 6
    VTCM = 7


class DeviceAPI(Choice):
    vars()["None"] = 0  # A keyword, so it is reached as DeviceAPI["None"].
    Host = 1
    Default_GPU = 2
    CUDA = 3
    OpenCL = 4
    Metal = 5
    Hexagon = 6
    Vulkan = 9


class LoopAlignStrategy(Choice):
    AlignStart = 0
    AlignEnd = 1
    NoAlign = 2
    Auto = 3


class PrefetchBoundStrategy(Choice):
    Clamp = 0
    GuardWithIf = 1
    NonFaulting = 2


class NameMangling(Choice):
    Default = 0
    C = 1
    CPlusPlus = 2


class LinkageType(Choice):
    External = 0
    ExternalPlusMetadata = 1
    ExternalPlusArgv = 2
    Internal = 3


class StmtOutputFormat(Choice):
    Text = 0
    HTML = 1


class OutputFileType(Choice):
    assembly = 0
    bitcode = 1
    c_header = 2
    c_source = 3
    compiler_log = 4
    cpp_stub = 5
    featurization = 6
    function_info_header = 7
    hlpipe = 8
    llvm_assembly = 9
    object = 10
    python_extension = 11
    pytorch_wrapper = 12
    registration = 13
    schedule = 14
    static_library = 15
    stmt = 16
    conceptual_stmt = 17
    stmt_html = 18
    conceptual_stmt_html = 19
    device_code = 20


class ArgumentKind(Choice):
    InputScalar = 0
    InputBuffer = 1
    OutputBuffer = 2


class ArgInfoKind(Choice):
    Scalar = 0
    Function = 1
    Buffer = 2


class ArgInfoDirection(Choice):
    Input = 0
    Output = 1

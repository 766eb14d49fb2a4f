"""Every operation compiles for every platform, and calls only what a linker there is sure to have."""

import re

import pytest

from forgeline.codegen.artifacts import Artifacts
from forgeline.contract.errors import ForgelineError
from forgeline.contract.target import Target
from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir import types as t
from tests.support.ir_modules import module_of, result
from tests.support.operations import TYPES, OperationTable

INSTRUCTION_SETS = (
    "x86-64-linux-sse41",
    "x86-64-linux-avx512_skylake",
    "x86-32-linux",
    "arm-64-linux-arm_dot_prod-arm_fp16",
    "arm-32-linux",
    "riscv-64-linux",
    "riscv-64-linux-rvv",
    "wasm-32-wasmrt-wasm_simd128",
)
OBJECT_FORMATS = {
    "x86-64-windows-avx2": b"\x64\x86",
    "x86-64-osx": b"\xcf\xfa\xed\xfe",
    "arm-64-osx": b"\xcf\xfa\xed\xfe",
    "arm-64-ios": b"\xcf\xfa\xed\xfe",
    "arm-32-ios-armv7s": b"\xce\xfa\xed\xfe\x0c\0\0\0\x0b",
    "arm-64-android": b"\x7fELF",
    "arm-32-linux-no_neon": b"\x7fELF",
    "wasm-32-wasmrt": b"\0asm",
}
C_LIBRARY = re.compile(r"(a?(sin|cos|tan)h?|atan2|exp|log|pow|erf|fma|sincos)f?|mem(set|cpy|move)")
# Integer arithmetic and conversions that every compiler's support library has.
SUPPORT_LIBRARY = re.compile(r"__(u?(div|mod)di3|multi3|aeabi_(u?idiv|u?ldivmod|u?l2[fd]|[fd]2u?lz|mem\w+))")
CALL = re.compile(r"^\s*(?:call[lq]?|jmp|bl?|tail)\s+([A-Za-z_][\w$]*)(?:@PLT|@plt)?\s*(?:#.*)?$", re.MULTILINE)


def foreign_calls(module):
    """What the code calls besides its own functions, the runtime and the usual libraries."""
    assembly = Artifacts(module).host.assembly()
    called = set(CALL.findall(assembly)) - set(re.findall(r"^([\w$]+):", assembly, re.MULTILINE))
    assert "fl_rt_enter" in called
    usual = {name for name in called if C_LIBRARY.fullmatch(name) or SUPPORT_LIBRARY.fullmatch(name)}
    return {name for name in called - usual if not name.startswith("fl_rt_")}


@pytest.mark.parametrize("target", INSTRUCTION_SETS)
@pytest.mark.parametrize("type_", TYPES, ids=str)
def test_operations_need_only_the_usual_libraries(type_, target):
    scalars, vectors = (OperationTable(type_, lanes, Target.parse(target)) for lanes in (1, 4))
    loop = s.For("i", e.ZERO, e.var("a.extent.0"), scalars.stores + vectors.stores)
    assert foreign_calls(module_of(vectors.arguments, loop, target=Target.parse(target))) == set()


@pytest.mark.parametrize(("target", "magic"), OBJECT_FORMATS.items())
def test_objects_have_their_platforms_format(target, magic):
    table = OperationTable(t.FLOAT16, 4, Target.parse(target))
    compiled = Artifacts(table.module).host.object()
    assert compiled.startswith(magic)
    assert all(f"subject_{name}".encode() in compiled for name in ("argv", "metadata", "variant", "set_variant"))


def test_a_target_without_a_back_end_is_refused():
    with pytest.raises(ForgelineError, match="powerpc-64-linux' is not supported"):
        Artifacts(module_of([result("out", t.INT32)], target=Target.parse("powerpc-64-linux")))


@pytest.mark.parametrize(("type_", "lanes"), [*((each, 8) for each in TYPES), (t.INT64, 3)], ids=str)
def test_operations_match_the_interpreter_on_arm(type_, lanes, compiled_for_arm):
    table = OperationTable(type_, lanes, Target.parse("arm-64-linux"))
    table.check(compiled_for_arm(table.module))


@pytest.mark.parametrize("target", INSTRUCTION_SETS)
def test_gathers_masks_and_atomics_need_no_library(target):
    body, arguments = [], []
    for type_ in (t.UINT8, t.INT16, t.FLOAT32, t.INT64):
        name, vector, dense = f"buffer_{type_}", type_.with_lanes(8), e.ramp(e.var("i"), 1, 8)
        scattered, mask = dense * dense, e.lt(dense, e.var(f"{name}.extent.0"))
        loads = [e.load(name, vector, index) for index in (scattered, scattered + 1, e.clamp(dense, 0, 99))]
        loads += [e.node(e.Op.LOAD_IF, vector, (mask, index), name) for index in (dense, scattered)]
        body += [s.Store(name, (index,), sum(loads[1:], loads[0]), mask) for index in (dense, scattered)]
        body += [
            s.Atomic(name, (e.var("i"),), "old", value) for value in (e.var("old", type_) + 1, e.var("old", type_) * 3)
        ]
        arguments.append(result(name, type_))
    loop = s.For("i", e.ZERO, e.var("buffer_uint8.extent.0"), tuple(body), s.LoopKind.PARALLEL)
    assert foreign_calls(module_of(arguments, loop, target=Target.parse(target))) == set()

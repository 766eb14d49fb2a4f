"""Fixed-point idioms become the instructions that were made for them, and still compute the same."""

import re

import numpy as np
import pytest

import forgeline as fl
from forgeline.codegen.artifacts import Artifacts
from forgeline.contract.target import Target
from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir.expr import Op
from forgeline.ir.types import FLOAT32, INT8, INT16, INT32, UINT8, UINT16, UINT32
from tests.support.ir_modules import assert_runs_as_interpreted, module_of, result, source

LANES = 32
X86, ARM = Target.parse("x86-64-linux-avx2"), Target.parse("arm-64-linux-arm_dot_prod")


def named(name, type_=None):
    return lambda *args: e.intrinsic(name, (type_ or args[0].type).with_lanes(args[0].type.lanes), *args)


def shifted(value, count):
    return e.binary(Op.SHR, value, count)


def rounded(value, count):
    return shifted(value, count) + (shifted(value, count - 1) & 1)


def summed(value, group):
    return e.node(Op.REDUCE, value.type.with_lanes(LANES // group), (value,), int(Op.ADD))


def interleaved(*vectors):
    return e.shuffle(vectors, [part * LANES + lane for lane in range(LANES) for part in range(len(vectors))])


def u16(value):
    return e.cast(UINT16, value)


def i32(value):
    return e.cast(INT32, value)


def u32(value):
    return e.cast(UINT32, value)


# The type of the operands, the idiom, and its instruction on x86 and on ARM.
IDIOMS = {
    "widening add": (UINT8, lambda a, b: u16(a) + u16(b), "vpaddw", "uaddl"),
    "widening subtract": (INT16, lambda a, b: i32(a) - i32(b), "vpsubd", "ssubl"),
    "widening multiply": (UINT8, lambda a, b: u16(a) * u16(b), "vpmullw", "umull"),
    "signed widening multiply": (INT16, lambda a, b: i32(a) * i32(b), "vpmaddwd|vpmulld", "smull"),
    "widening multiply-add": (UINT8, lambda a, b: u16(a) * 5 + u16(b) * 11, "vpmaddubsw", "umlal"),
    "two products": (INT16, lambda a, b: i32(a) * 300 + i32(b) * -77, "vpmaddwd", "smlal"),
    "two products of bytes": (UINT8, lambda a, b: i32(a) * 300 - i32(b) * 77, "vpmaddwd", "[su]ml[as]l"),
    "saturating add": (UINT8, named("saturating_add"), "vpaddusb", "uqadd"),
    "saturating subtract": (INT16, named("saturating_sub"), "vpsubsw", "sqsub"),
    "clamped sum": (UINT8, lambda a, b: e.cast(UINT8, e.minimum(u16(a) + u16(b), 255)), "vpaddusb", "uqadd"),
    "saturating narrow": (INT16, lambda a, _: named("saturating_cast", INT8)(a), "vpacksswb", "sqxtn"),
    "narrow to unsigned": (INT16, lambda a, _: e.cast(UINT8, e.clamp(a, 0, 255)), "vpackuswb", "sqxtun"),
    "narrow with a shift": (UINT16, lambda a, _: e.cast(UINT8, shifted(a, 4)), "vpackuswb", "shrn"),
    "average": (UINT8, named("rounding_halving_add"), "vpavgb", "urhadd"),
    "written average": (UINT16, lambda a, b: u16((u32(a) + u32(b) + 1) // 2), "vpavgw", "urhadd"),
    "halving add": (INT16, named("halving_add"), "vpsraw", "shadd"),
    "halving subtract": (UINT16, named("halving_sub"), "vpsrlw", "uhsub"),
    "absolute difference": (UINT8, named("absd"), "vpminub|vpsubusb", "uabd"),
    "multiply high": (UINT16, lambda a, b: u16(shifted(u32(a) * u32(b), 16)), "vpmulhuw", "umull"),
    "rounding multiply high": (
        INT16,
        lambda a, b: named("saturating_cast", INT16)(shifted(i32(a) * i32(b) + 2**14, 15)),
        "vpmulhrsw",
        "sqrdmulh",
    ),
    "rounding shift": (INT16, lambda a, _: rounded(a, 3), "vpmulhrsw", "srshr"),
    "unsigned rounding shift": (UINT16, lambda a, _: rounded(a, 5), "vpavgw", "urshr"),
    "rounding shift of a product": (
        INT16,
        lambda a, b: named("saturating_cast", INT16)(rounded(i32(a) * i32(b), 15)),
        "vpmulhrsw",
        "sqrdmulh",
    ),
    "divide by a constant": (UINT16, lambda a, _: a // 3, "vpmulhuw", "umull"),
    "signed divide by a constant": (INT16, lambda a, _: a // 7, "vpmulhu?w", "umull"),
    "dot product of pairs": (INT16, lambda a, b: summed(i32(shifted(a, 1)) * i32(b), 2), "vpmaddwd", "addp"),
    "dot product of bytes": (UINT8, lambda a, b: summed(u32(a) * u32(b), 4), "vpmaddwd", "udot"),
    "dot product of widened products": (UINT8, lambda a, b: summed(u32(u16(a) * u16(b)), 4), "vpmaddwd", "udot"),
    "sum of wrapped products": (INT16, lambda a, b: summed(i32(a * b), 2), "vpmullw", "saddlp"),
    "sum of pairs": (UINT8, lambda a, _: summed(u16(a), 2), "vpmaddubsw", "uaddlp"),
    "sum of differences": (UINT8, lambda a, b: summed(u32(named("absd")(a, b)), 8), "vpsadbw", "uabd"),
    "interleave two": (UINT16, interleaved, "vpunpck[lh]wd", "st2|zip1"),
    "interleave three": (UINT8, lambda a, b: interleaved(a, b, a + b), "vpshufb", "st3"),
    "deinterleave": (
        UINT8,
        lambda a, _: e.shuffle([a], range(0, LANES, 2)) + e.shuffle([a], range(1, LANES, 2)),
        "vpackuswb|vpshufb",
        "ld2|addp",
    ),
    "multiply-add": (FLOAT32, lambda a, b: a * 4.0 + b, "vfmadd", "fmla"),
}


def idiom_module(name, target=None):
    type_, idiom, *_ = IDIOMS[name]
    value = idiom(*(e.load(each, type_.with_lanes(LANES), e.ramp(e.var("i") * LANES, 1, LANES)) for each in "ab"))
    store = s.Store("out", (e.ramp(e.var("i") * value.type.lanes, 1, value.type.lanes),), value)
    arguments = [source("a", type_), source("b", type_), result("out", value.type.element)]
    return module_of(arguments, s.For("i", e.ZERO, e.var("a.extent.0") // LANES, (store,)), target=target)


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_becomes_its_instruction(name):
    for target, instruction in zip((X86, ARM), IDIOMS[name][2:], strict=True):
        assembly = Artifacts(idiom_module(name, target)).host.assembly()
        assert re.search(rf"^\s+({instruction})", assembly, re.MULTILINE), f"{target} lacks {instruction}"


def idiom_arguments(module):
    rng = np.random.default_rng(1)
    type_, out_type = (np.dtype(module.signature.arguments[position].type) for position in (0, 2))
    limits = np.iinfo(type_ if type_.kind != "f" else "int16")
    edges = [limits.min, limits.max]
    inputs = [np.append(rng.integers(*edges, 3 * LANES), rng.choice(edges, LANES)).astype(type_) for _ in "ab"]
    return *inputs, np.zeros(12 * LANES, out_type)


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_keeps_its_meaning(name):
    module = idiom_module(name)
    assert_runs_as_interpreted(module, *idiom_arguments(module))


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_keeps_its_meaning_on_arm(name, compiled_for_arm):
    module = idiom_module(name, ARM)
    assert_runs_as_interpreted(module, *idiom_arguments(module), build=compiled_for_arm)


@pytest.mark.parametrize("name", ["multiply-add", "multiply high", "two products", "rounding multiply high"])
def test_avx512_uses_its_whole_registers(name):
    assembly = Artifacts(idiom_module(name, Target.parse("x86-64-linux-avx512_skylake"))).host.assembly()
    assert re.search(rf"{IDIOMS[name][2]}.*%zmm", assembly)


def test_strict_float_is_never_contracted():
    assembly = Artifacts(idiom_module("multiply-add", X86.with_features("strict_float"))).host.assembly()
    assert "vmulps" in assembly
    assert "vfmadd" not in assembly


@pytest.mark.parametrize(("features", "gathers"), [("avx2", False), ("avx512_sapphirerapids", True)])
def test_the_gather_instruction_is_used_only_where_it_is_fast(features, gathers):
    lanes = e.ramp(e.ZERO, 1, 16)
    value = e.load("table", FLOAT32.with_lanes(16), e.load("at", INT32.with_lanes(16), lanes))
    arguments = [source("table", FLOAT32), source("at", INT32), result("out", FLOAT32)]
    module = module_of(arguments, s.Store("out", (lanes,), value), target=Target.parse(f"x86-64-linux-{features}"))
    assert ("vgatherdps" in Artifacts(module).host.assembly()) == gathers


# The same, from the language through all the passes.
WRITTEN = {
    "widening_mul": (fl.UInt(8), fl.widening_mul, "vpmullw", "umull"),
    "saturating_add": (fl.Int(16), fl.saturating_add, "vpaddsw", "sqadd"),
    "saturated sum": (fl.UInt(8), lambda a, b: fl.u8_sat(fl.u16(a) + b), "vpaddusb", "uqadd"),
    "saturated difference": (fl.UInt(8), lambda a, b: fl.u8_sat(fl.i16(a) - b), "vpsubusb", "uqsub"),
    "average": (fl.UInt(8), lambda a, b: fl.u8((fl.u16(a) + b + 1) // 2), "vpavgb", "urhadd"),
    "weighted sum": (fl.Int(16), lambda a, b: fl.i32(a) * 301 - fl.i32(b) * 77, "vpmaddwd", "sml[as]l"),
    "mul_shift_right": (fl.Int(16), lambda a, b: fl.mul_shift_right(a, b, 16), "vpmulhw", "smull"),
    "rounding_mul_shift_right": (
        fl.Int(16),
        lambda a, b: fl.rounding_mul_shift_right(a, b, 15),
        "vpmulhrsw",
        "sqrdmulh",
    ),
    "rounding narrow": (fl.Int(16), lambda a, _: fl.i8_sat(fl.rounding_shift_right(a, 3)), "vpmulhrsw", "sqrshrn"),
}


@pytest.mark.parametrize("name", WRITTEN)
def test_an_idiom_survives_the_passes(name, tmp_path):
    type_, idiom, *instructions = WRITTEN[name]
    x, f, inputs = fl.Var("x"), fl.Func("f"), [fl.ImageParam(type_, 1, each) for each in "ab"]
    f[x] = idiom(*(each[x] for each in inputs))
    f.vectorize(x, LANES)
    for target, instruction in zip((X86, ARM), instructions, strict=True):
        f.compile_to_assembly(str(tmp_path / "f.s"), inputs, "f", fl.Target(str(target)))
        assert re.search(rf"^\s+({instruction})", (tmp_path / "f.s").read_text(), re.MULTILINE), f"{target} lacks it"

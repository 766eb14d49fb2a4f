"""Where the lanes of a vector are, when they are not side by side."""

from __future__ import annotations

from forgeline.codegen.llvm import lanes
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.outline import call_outlined, if_all_set
from forgeline.codegen.llvm.syntax import Value, i32, literal, stored_type_name, suffix, type_name, vector_of
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op
from forgeline.ir.types import BOOL, INT32, Type

_FEWEST_OUTLINED_LANES = 8
_HARMLESS = "nounwind willreturn memory(none)"


def scalar_offsets(builder: Builder, vector: Value, type_: Type) -> list[Value]:
    """Moving a value out of a vector register is slow, so where it can be, it is done 64 bits at a time."""
    machine, bits = builder.machine, type_.bits
    widen, (words, excess) = "sext" if type_.kind == "int" else "zext", divmod(bits * type_.lanes, 64)
    if machine.family not in ("x86", "arm64") or machine.target.bits < 64 or excess:
        return [builder.convert(widen, lanes.extract(builder, vector, lane), "i64") for lane in range(type_.lanes)]
    packed = builder.convert("bitcast", vector, vector_of("i64", words))
    offsets = []
    for position in range(words):
        # Empty assembly hides where the word came from. LLVM would otherwise go back to taking out each lane, and
        # LLVM 22, given what is known of a vector's lanes, may drop the mask that separates the low half of the word.
        word = builder.pure("i64", f'call i64 asm "", "=r,0"({lanes.extract(builder, packed, position)}) {_HARMLESS}')
        for shift in range(0, 64, bits):
            narrow = builder.convert("trunc", builder.pure("i64", f"lshr {word}, {shift}"), f"i{bits}")
            if bits == 32 and shift == 0:
                narrow = builder.opaque(narrow)  # Or its extension becomes two shifts.
            offsets.append(builder.convert(widen, narrow, "i64"))
    return offsets


def has_fast_gather(machine: Machine, type_: Type) -> bool:
    """On AMD's processors, and on Intel's older ones with their microcode mended, single loads are faster."""
    is_recent_intel = machine.target.has("avx512_sapphirerapids") and not machine.target.processor
    return machine.family == "x86" and is_recent_intel and type_.bits >= 32 and type_.lanes % 8 == 0


def gather(builder: Builder, type_: Type, first: Value, offsets: Value) -> Value:
    pointers = builder.pure(
        vector_of("ptr", type_.lanes), f"getelementptr {type_name(type_.element)}, {first}, {offsets}"
    )
    every_lane, stored = literal(BOOL.with_lanes(type_.lanes), 1), type_name(type_)
    name = f"llvm.masked.gather.{suffix(type_)}.v{type_.lanes}p0"
    return builder.call(stored, name, pointers, i32(type_.bytes), every_lane, Value(stored, "poison"))


def is_clamped_ramp(offsets: Expr) -> bool:
    """Whether this is a wide access of the kind that a boundary condition makes."""
    while offsets.op in (Op.MIN, Op.MAX, Op.ADD) and any(arg.op is Op.BROADCAST for arg in offsets.args):
        offsets = offsets.args[offsets.args[0].op is Op.BROADCAST]
    return offsets.op is Op.RAMP and offsets.type.lanes >= _FEWEST_OUTLINED_LANES


def load_near_edge(caller: Builder, type_: Type, first: Value, offsets: Value) -> Value:
    """Few turns of a loop meet the edge, but their code would be most of it, so all share one function."""
    stored, element = stored_type_name(type_), stored_type_name(type_.element)

    def load(builder: Builder, first: Value, offsets: Value) -> Value:
        start = lanes.extract(builder, offsets, 0)
        steps = builder.pure(offsets.type, f"sub {offsets}, {lanes.splat(builder, start, type_.lanes).text}")
        in_place = builder.pure(vector_of("i1", type_.lanes), f"icmp eq {steps}, {lanes.numbers(type_.lanes).text}")
        with if_all_set(builder, in_place):
            address = builder.offset(first, element, start)
            builder.emit(f"ret {builder.assign(stored, f'load {stored}, {address}, align {type_.bytes}')}")
        each = scalar_offsets(builder, offsets, INT32.with_lanes(type_.lanes))
        return lanes.pack(builder, [builder.load(element, builder.offset(first, element, at)) for at in each])

    return call_outlined(caller, "load_near_edge", stored, load, first, offsets, memory="argmem: read")

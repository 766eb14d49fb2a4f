"""Taking vectors apart and putting them together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import Value, vector_literal

UNUSED_LANE = "poison"


def shape(vector: Value) -> tuple[int, str]:
    """The number of lanes, and the type of one."""
    lanes, _, element = vector.type[1:-1].partition(" x ")
    return (int(lanes), element) if vector.type.startswith("<") else (1, vector.type)


def numbers(lanes: int) -> Value:
    return vector_literal("i32", range(lanes))


def extract(builder: Builder, vector: Value, lane: int | Value) -> Value:
    lanes, element = shape(vector)
    position = f"i32 {lane}" if isinstance(lane, int) else lane
    return vector if lanes == 1 else builder.pure(element, f"extractelement {vector}, {position}")


def pack(builder: Builder, scalars: Sequence[Value], lanes: int | None = None) -> Value:
    """A vector that starts with these scalars."""
    if (lanes or len(scalars)) == 1:
        return scalars[0]
    vector = Value(f"<{lanes or len(scalars)} x {scalars[0].type}>", "poison")
    for lane, scalar in enumerate(scalars):
        vector = builder.pure(vector.type, f"insertelement {vector}, {scalar}, i32 {lane}")
    return vector


def permute(builder: Builder, first: Value, second: Value | None, picks: Iterable[int | str]) -> Value:
    mask = vector_literal("i32", picks)
    other = second or Value(first.type, "poison")
    return builder.pure(f"<{shape(mask)[0]} x {shape(first)[1]}>", f"shufflevector {first}, {other}, {mask}")


def splat(builder: Builder, scalar: Value, lanes: int) -> Value:
    type_ = f"<{lanes} x {scalar.type}>"
    if scalar.is_constant:
        return Value(type_, f"splat ({scalar})")
    first = pack(builder, [scalar], lanes)
    return builder.pure(type_, f"shufflevector {first}, {type_} poison, <{lanes} x i32> zeroinitializer")


def pad(builder: Builder, value: Value, lanes: int) -> Value:
    have = shape(value)[0]
    if have == 1:
        return pack(builder, [value], lanes)
    return value if have == lanes else permute(builder, value, None, [*range(have), *[UNUSED_LANE] * (lanes - have)])

"""Loads and stores of some of a vector's lanes."""

from __future__ import annotations

from collections.abc import Callable

from forgeline.codegen.llvm import lanes
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.outline import call_outlined, if_all_set
from forgeline.codegen.llvm.syntax import Value, i32, stored_type_name, suffix
from forgeline.codegen.machine import Machine
from forgeline.ir.types import Type


def _has_instruction(machine: Machine, type_: Type) -> bool:
    return machine.has("avx512bw") or machine.has("v") or (machine.has("avx") and type_.bits >= 32)


def _when(
    builder: Builder, condition: Value, then: Callable[[], Value | None], otherwise: Value | None
) -> Value | None:
    before, taken, joined = builder.current, builder.label("taken"), builder.label("joined")
    builder.branch(condition, taken, joined)
    builder.start(taken)
    result, last = then(), builder.current
    builder.fall_into(joined)
    return None if result is None or otherwise is None else builder.phi((result, last), (otherwise, before))


def _load_one(builder: Builder, type_: Type, pointer: Value, mask: Value) -> Value:
    element = stored_type_name(type_.element)
    zero = Value(element, "zeroinitializer")
    return _when(builder, mask, lambda: builder.load(element, pointer), zero) or zero


def _store_one(builder: Builder, value: Value, pointer: Value, mask: Value) -> None:
    _when(builder, mask, lambda: builder.store(value, pointer), None)


def _lane_pointer(builder: Builder, type_: Type, first: Value, offsets: tuple[Value, ...], lane: int) -> Value:
    position = lanes.extract(builder, offsets[0], lane) if offsets else lane
    return builder.offset(first, stored_type_name(type_.element), position)


def _native_name(operation: str, type_: Type) -> str:
    return f"llvm.masked.{operation}.{suffix(type_.with_bits(8) if type_.is_bool else type_)}.p0"


def load(builder: Builder, type_: Type, first: Value, mask: Value, offsets: Value | None) -> Value:
    """The lanes are at `offsets` from `first`, or one after another. The result has the type that memory has."""
    stored = stored_type_name(type_)
    if type_.lanes == 1:
        return _load_one(builder, type_, first, mask)
    if offsets is None and _has_instruction(builder.machine, type_):
        zero = Value(stored, "zeroinitializer")
        return builder.call(stored, _native_name("load", type_), first, i32(type_.bytes), mask, zero)

    def by_lane(inner: Builder, first: Value, mask: Value, *offsets: Value) -> Value:
        pointers = [_lane_pointer(inner, type_, first, offsets, lane) for lane in range(type_.lanes)]
        loaded = [_load_one(inner, type_, at, lanes.extract(inner, mask, lane)) for lane, at in enumerate(pointers)]
        return lanes.pack(inner, loaded)

    def whole_or_by_lane(inner: Builder, first: Value, mask: Value) -> Value:
        with if_all_set(inner, mask):
            inner.emit(f"ret {inner.assign(stored, f'load {stored}, {first}, align {type_.bytes}')}")
        return by_lane(inner, first, mask)

    arguments = (first, mask) if offsets is None else (first, mask, offsets)
    if builder.machine.family == "gpu":
        return by_lane(builder, *arguments)
    body = whole_or_by_lane if offsets is None else by_lane
    return call_outlined(builder, "load_if", stored, body, *arguments, memory="argmem: read")


def must_store_by_lane(machine: Machine, type_: Type) -> bool:
    """LLVM 22 aborts on a store of three bytes that it finds to be truncated from 64 bits."""
    return machine.family == "arm64" and type_.lanes == 3 and type_.bytes == 1


def store(builder: Builder, type_: Type, value: Value, first: Value, mask: Value, offsets: Value | None) -> None:
    def by_lane(inner: Builder, value: Value, first: Value, mask: Value, *offsets: Value) -> None:
        for lane in range(type_.lanes):
            pointer = _lane_pointer(inner, type_, first, offsets, lane)
            _store_one(inner, lanes.extract(inner, value, lane), pointer, lanes.extract(inner, mask, lane))

    def whole_or_by_lane(inner: Builder, value: Value, first: Value, mask: Value) -> None:
        with if_all_set(inner, mask):
            inner.emit(f"store {value}, {first}, align {type_.bytes}")
            inner.emit("ret void")
        by_lane(inner, value, first, mask)

    arguments = (value, first, mask) if offsets is None else (value, first, mask, offsets)
    if type_.lanes == 1 or builder.machine.family == "gpu" or must_store_by_lane(builder.machine, type_):
        by_lane(builder, *arguments)
    elif offsets is None and _has_instruction(builder.machine, type_):
        builder.call("void", _native_name("store", type_), value, first, i32(type_.bytes), mask)
    else:
        body = whole_or_by_lane if offsets is None else by_lane
        call_outlined(builder, "store_if", "void", body, *arguments, memory="argmem: write")


def _by_stride(
    builder: Builder, stride: Value, dense: Callable[[], Value | None], apart: Callable[[], Value | None]
) -> Value | None:
    labels, joined = (builder.label("apart"), builder.label("dense")), builder.label("joined")
    builder.branch(builder.pure("i1", f"icmp ne {stride}, 1"), *labels, is_rare=True)
    incoming = []
    for label, access in zip(labels, (apart, dense), strict=True):
        builder.start(label)
        with builder.conditional():
            result = access()
        incoming += [(result, builder.current)] if result else []
        builder.jump(joined)
    builder.start(joined)
    return builder.phi(*incoming) if incoming else None


def _strided_pointers(builder: Builder, type_: Type, first: Value, stride: Value) -> list[Value]:
    pointers = [first]
    while len(pointers) < type_.lanes:
        pointers.append(builder.offset(pointers[-1], stored_type_name(type_.element), stride))
    return pointers


def load_strided(builder: Builder, type_: Type, first: Value, mask: Value, stride: Value) -> Value:
    """For a stride that is known at run time, and is most likely 1. On a CPU only."""
    stored, element = stored_type_name(type_), stored_type_name(type_.element)

    def by_lane(inner: Builder, first: Value, mask: Value, stride: Value) -> Value:
        pointers = _strided_pointers(inner, type_, first, stride)
        with if_all_set(inner, mask):
            inner.emit(f"ret {lanes.pack(inner, [inner.load(element, at) for at in pointers])}")
        loaded = [_load_one(inner, type_, at, lanes.extract(inner, mask, lane)) for lane, at in enumerate(pointers)]
        return lanes.pack(inner, loaded)

    def apart() -> Value:
        return call_outlined(builder, "load_strided", stored, by_lane, first, mask, stride, memory="argmem: read")

    result = _by_stride(builder, stride, lambda: load(builder, type_, first, mask, None), apart)
    assert result
    return result


def store_strided(builder: Builder, type_: Type, value: Value, first: Value, mask: Value, stride: Value) -> None:
    def by_lane(inner: Builder, value: Value, first: Value, mask: Value, stride: Value) -> None:
        pointers = _strided_pointers(inner, type_, first, stride)
        with if_all_set(inner, mask):
            for lane, at in enumerate(pointers):
                inner.store(lanes.extract(inner, value, lane), at)
            inner.emit("ret void")
        for lane, at in enumerate(pointers):
            _store_one(inner, lanes.extract(inner, value, lane), at, lanes.extract(inner, mask, lane))

    def apart() -> None:
        call_outlined(builder, "store_strided", "void", by_lane, value, first, mask, stride, memory="argmem: write")

    _by_stride(builder, stride, lambda: store(builder, type_, value, first, mask, None), apart)

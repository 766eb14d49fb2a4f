"""Choosing, at each call, the body that was tuned for the nearest shape.

The distance between two shapes is the product, over their sizes, of the larger divided by the smaller.
"""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.codegen.host.descriptors import DIMENSION_FIELDS, read_field
from forgeline.codegen.host.exports import ARGV
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import Value, i32, i64
from forgeline.contract.signature import Argument, Signature
from forgeline.ir.module import Sizes
from forgeline.ir.types import Type


def call_nearest(builder: Builder, signature: Signature, bodies: Sequence[tuple[Sizes, str]]) -> None:
    """Return what the chosen body does. Arguments that cannot be read go to the first, which reports them."""
    labels = [builder.label("shape") for _ in bodies]
    actual = [_read(builder, signature.arguments[at], at, dimension, labels[0]) for at, dimension, _ in bodies[0][0]]
    chosen, least = i32(0), None
    for number, (sizes, _) in enumerate(bodies):
        distance = Value("double", "1.0")
        for size, (_, _, tuned) in zip(actual, sizes, strict=True):
            pair = size, i64(min(max(tuned, 1), 2**62))
            larger, smaller = (
                builder.convert("sitofp", builder.call("i64", f"llvm.{end}.i64", *pair), "double")
                for end in ("smax", "smin")
            )
            ratio = builder.assign("double", f"fdiv {larger}, {smaller.text}")
            distance = builder.assign("double", f"fmul {distance}, {ratio.text}")
        if least is not None:
            is_nearer = builder.assign("i1", f"fcmp olt {distance}, {least.text}")
            chosen = builder.assign("i32", f"select {is_nearer}, {i32(number)}, {chosen}")
            distance = builder.assign("double", f"select {is_nearer}, {distance}, {least}")
        least = distance
    cases = " ".join(f"i32 {number}, label %{label}" for number, label in enumerate(labels))
    builder.emit(f"switch {chosen}, label %{labels[0]} [{cases}]")
    for label, (_, symbol) in zip(labels, bodies, strict=True):
        builder.start(label)
        builder.emit(f"ret {builder.call('i32', symbol, ARGV)}")


def _read(builder: Builder, argument: Argument, position: int, dimension: int, unreadable: str) -> Value:
    """A size as an i64 of at least 1."""

    def require(test: str) -> None:
        readable = builder.label("readable")
        builder.branch(builder.assign("i1", test), readable, unreadable)
        builder.start(readable)

    require(f"icmp ne {ARGV}, null")
    address = builder.load("ptr", builder.offset(ARGV, "ptr", position))
    require(f"icmp ne {address}, null")
    if argument.is_buffer:
        require(f"icmp sgt {read_field(builder, address, 'dimensions')}, {dimension}")
        dims = read_field(builder, address, "dim")
        require(f"icmp ne {dims}, null")
        word = dimension * len(DIMENSION_FIELDS) + DIMENSION_FIELDS.index("extent")
        size = builder.load("i32", builder.offset(dims, "i32", word))
    else:
        size = builder.load(f"i{Type.parse(argument.type).bits}", address)
    is_unsigned = not argument.is_buffer and argument.type.startswith("u")
    return builder.call("i64", "llvm.smax.i64", builder.convert("zext" if is_unsigned else "sext", size, "i64"), i64(1))

"""What expansions are written with, beyond the IR's own operations."""

from __future__ import annotations

from collections.abc import Callable

from forgeline.codegen.llvm.syntax import suffix
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import (
    STRICT,
    Expr,
    Op,
    Operand,
    binary,
    bitcast,
    broadcast,
    cast,
    concat,
    intrinsic,
    node,
    reduce_lanes,
    shuffle,
)
from forgeline.ir.types import Type

Rule = Callable[[Expr, Machine], Expr | None]

# Intrinsics that only expansions make. Besides these, one whose name starts with "llvm." is LLVM's own.
UNSIGNED_QUOTIENT = ".udiv"  # The divisor is not 0.
SIGNED_QUOTIENT = ".sdiv"  # Rounds toward zero. The divisor is neither 0 nor -1.
FROM_HALF = ".from_half"  # By the machine's instructions.
TO_HALF = ".to_half"
TO_BFLOAT = ".to_bfloat"
LIBRARY_CALL = ".library:"  # Followed by the name of a C function, to be called for each lane.
RARELY = ".rarely"  # (condition, unusual, usual): evaluates only the one that the scalar condition picks.


def native(name: str, *args: Expr) -> Expr:
    """An LLVM intrinsic that is overloaded on its result's type, which is its first operand's."""
    return intrinsic(f"llvm.{name}.{suffix(args[0].type)}", args[0].type, *args)


def apply(name: str, *args: Expr) -> Expr:
    return intrinsic(name, args[0].type, *args)


def rarely(condition: Expr, unusual: Expr, usual: Expr) -> Expr:
    """`unusual` if any lane of the condition is set. It must be right for all of them."""
    return intrinsic(RARELY, usual.type, reduce_lanes(Op.OR, condition), unusual, usual)


def exact(op: Op, a: Operand, b: Operand) -> Expr:
    """Float arithmetic that rounds just as it is written."""
    loose = binary(op, a, b)
    return node(op, loose.type, loose.args, STRICT)


def shift_left(value: Expr, count: Operand) -> Expr:
    return binary(Op.SHL, value, count)


def shift_right(value: Expr, count: Operand) -> Expr:
    return binary(Op.SHR, value, count)


def xor(a: Expr, b: Operand) -> Expr:
    return binary(Op.XOR, a, b)


def as_unsigned(value: Expr) -> Expr:
    """The same bits, in a type whose arithmetic wraps."""
    return bitcast(value.type.with_kind("uint"), value)


def as_signed(value: Expr) -> Expr:
    return bitcast(value.type.with_kind("int"), value)


def widen(value: Expr) -> Expr:
    return cast(value.type.with_bits(2 * value.type.bits), value)


def narrowest(value: Expr) -> Expr:
    """The same integers, as they were before being widened."""
    while value.op is Op.CAST and value.args[0].type.is_integer and value.type.holds(value.args[0].type):
        value = value.args[0]
    return value


def narrowed(value: Expr, type_: Type) -> Expr | None:
    """The same numbers in a narrower integer type, if `value` was widened from one that fits, or is a constant."""
    lanes = value.type.lanes
    scalar = value.args[0] if value.op is Op.BROADCAST else value
    if scalar.op is Op.CONST and type_.minimum <= scalar.data <= type_.maximum:
        return broadcast(node(Op.CONST, type_.element, (), scalar.data), lanes)
    while scalar.op is Op.CAST and not scalar.args[0].type.is_float and scalar.type.holds(scalar.args[0].type):
        scalar = scalar.args[0]
        if type_.holds(scalar.type):
            return broadcast(cast(type_, scalar), lanes)
    return None


def regrouped(reduction: Expr, partial: Expr) -> Expr:
    """What is left to do of a REDUCE, once neighbouring lanes have been joined into `partial`."""
    return node(Op.REDUCE, reduction.type, (partial,), reduction.data)


def in_pieces(name: str, result: Type, piece_lanes: int, *args: Expr) -> Expr:
    """Apply an LLVM intrinsic whose result has `piece_lanes` lanes to vectors that are a multiple of its width."""
    count = result.lanes // piece_lanes

    def piece(arg: Expr, position: int) -> Expr:
        lanes = arg.type.lanes // count
        return arg if count == 1 else shuffle((arg,), range(position * lanes, (position + 1) * lanes))

    piece_type = result.with_lanes(piece_lanes)
    return concat([intrinsic(name, piece_type, *(piece(arg, position) for arg in args)) for position in range(count)])

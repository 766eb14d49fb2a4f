"""What a failed assertion returns, and which assertions are kept."""

from __future__ import annotations

from forgeline.abi.codes import ErrorCode
from forgeline.contract.target import Target
from forgeline.ir.expr import IMPURE
from forgeline.ir.stmt import Assert, Fault

ERROR_CODES = {
    Fault.REQUIREMENT: ErrorCode.REQUIREMENT_FAILED,
    Fault.CONSTRAINT: ErrorCode.CONSTRAINT_VIOLATED,
    Fault.EXPLICIT_BOUNDS: ErrorCode.EXPLICIT_BOUNDS_TOO_SMALL,
    Fault.OUT_OF_BOUNDS: ErrorCode.OUT_OF_BOUNDS,
    Fault.TOO_LARGE: ErrorCode.ALLOCATION_TOO_LARGE,
    Fault.BAD_FOLD: ErrorCode.BAD_FOLD,
    Fault.SPECIALIZE: ErrorCode.SPECIALIZE_FAIL,
    Fault.UNALIGNED: ErrorCode.UNALIGNED,
    Fault.EXTERN: ErrorCode.GENERIC,
    Fault.ZERO_DIVISOR: ErrorCode.ZERO_DIVISOR,
    Fault.TOO_DEEP: ErrorCode.TOO_DEEP,
}


def is_checked(stmt: Assert, target: Target) -> bool:
    """`no_asserts` drops the checks of a caller's input, but not those of what a callee returns."""
    return not target.has("no_asserts") or stmt.fault is Fault.EXTERN or IMPURE in stmt.condition.reads

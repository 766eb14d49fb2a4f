"""The numbers that generated code shares with runtime/forgeline_runtime.h."""

from __future__ import annotations

from enum import IntEnum


class ErrorCode(IntEnum):
    """What a failing function returns: `FL_ERROR_<name>` in C, with Halide's number where Halide has the error."""

    GENERIC = -1
    EXPLICIT_BOUNDS_TOO_SMALL = -2
    BAD_TYPE = -3
    OUT_OF_BOUNDS = -4
    ALLOCATION_TOO_LARGE = -5
    EXTENTS_TOO_LARGE = -6
    CONSTRAINTS_SHRINK_REGION = -7
    CONSTRAINT_VIOLATED = -8
    PARAM_TOO_SMALL = -9
    PARAM_TOO_LARGE = -10
    OUT_OF_MEMORY = -11
    NULL_ARGUMENT = -12
    COPY_TO_HOST_FAILED = -14
    COPY_TO_DEVICE_FAILED = -15
    DEVICE_MALLOC_FAILED = -16
    DEVICE_SYNC_FAILED = -17
    NO_DEVICE_INTERFACE = -19
    UNIMPLEMENTED = -20
    NO_DRIVER = -21
    DEVICE_RUN_FAILED = -23
    UNALIGNED = -24
    BAD_FOLD = -25
    FOLD_TOO_SMALL = -26
    REQUIREMENT_FAILED = -27
    NEGATIVE_EXTENT = -28
    DEVICE = -29
    SPECIALIZE_FAIL = -31
    HOST_IS_NULL = -34
    HOST_AND_DEVICE_DIRTY = -37
    INCOMPATIBLE_DEVICE = -42
    BAD_DIMENSIONS = -43
    STORAGE_BOUND_TOO_SMALL = -45
    SPLIT_FACTOR_NOT_POSITIVE = -46
    OVERLAP = -100
    DEVICE_FAULT = -101
    NO_VARIANT = -102
    ZERO_DIVISOR = -103
    TOO_DEEP = -104


class TraceEvent(IntEnum):
    """`FL_TRACE_<name>` in C."""

    LOAD = 0
    STORE = 1
    BEGIN_REALIZATION = 2
    END_REALIZATION = 3
    PRODUCE = 4
    END_PRODUCE = 5
    CONSUME = 6
    END_CONSUME = 7
    BEGIN_PIPELINE = 8
    END_PIPELINE = 9
    TAG = 10

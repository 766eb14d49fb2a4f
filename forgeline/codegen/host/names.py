"""The names under which host code keeps its own state, which parallel tasks capture like any other."""

from __future__ import annotations

METADATA = "&&metadata"
ARGV = "&&argv"
DEVICE_MODULE = "&&device_module"
DEVICE_CALL = "&&device_call"  # Bound while the device is in use.
PROFILE = "&&profile"  # Bound when profiling, as are the stage's number and, as constants, those of all stages.
STAGE = "&&stage"

# The kinds of memory that a function holds.
HEAP_LEDGER = "heap"
DEVICE_LEDGER = "device"


def stage_number(stage: str) -> str:
    return f"&&stage {stage}"


def device_address(buffer: str) -> str:
    return f"&&device {buffer}"


def caller_address(buffer: str) -> str:
    return f"&&caller {buffer}"

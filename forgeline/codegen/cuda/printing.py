"""`Print` in a kernel, by the driver's own printf. The text appears when the host next waits for the GPU."""

from __future__ import annotations

from forgeline.codegen.emit.function import Function
from forgeline.codegen.host.checks import formatted
from forgeline.ir.stmt import Print

_CONVERSIONS = {"%d": "%lld", "%u": "%llu", "%b": "%lld"}  # From the runtime's, which all take 64 bits.


def print_on_device(fn: Function, stmt: Print) -> None:
    fn.call("i32", "vprintf", *formatted(fn, stmt.message, _CONVERSIONS))

"""Assertions, bounds, printing and tracing. The runtime does the formatting, which keeps the emitted code small."""

from __future__ import annotations

from collections.abc import Mapping

from forgeline.abi.codes import TraceEvent
from forgeline.abi.scalars import SCALAR_TYPES
from forgeline.codegen.emit.faults import ERROR_CODES, is_checked
from forgeline.codegen.emit.function import Function, StmtTable
from forgeline.codegen.emit.memory import to_stored
from forgeline.codegen.host.descriptors import descriptor_of, stack_array
from forgeline.codegen.host.names import ARGV, METADATA
from forgeline.codegen.llvm.syntax import NULL, Value, i32
from forgeline.ir import stmt as s
from forgeline.ir.expr import Expr, Op, bitcast, cast
from forgeline.ir.types import FLOAT64, INT64, UINT64

_INTEGER_CONVERSIONS = {"int": "%d", "uint": "%u", "handle": "%p"}


def _conversion(part: Expr) -> tuple[str, Expr]:
    """How the runtime is to format a scalar, and its 64 bits."""
    if part.type.is_float:
        return "%e" if part.type is FLOAT64 else "%f", bitcast(UINT64, cast(FLOAT64, part))
    return "%b" if part.type.is_bool else _INTEGER_CONVERSIONS[part.type.kind], cast(INT64, part)


def formatted(fn: Function, message: s.Message, conversions: Mapping[str, str] = {}) -> tuple[Value, Value]:
    """The format and its values. `conversions` respells the runtime's for another printf."""
    pieces, values = [], []
    for part in message:
        if isinstance(part, str) or part.op is Op.STRING:
            pieces.append((part if isinstance(part, str) else part.data).replace("%", "%%"))
        else:
            conversion, bits = _conversion(part)
            pieces.append(conversions.get(conversion, conversion))
            values.append(fn.value(bits))
    return fn.unit.string("".join(pieces)), fn.scratch(values)


def fail_unless(fn: Function, stmt: s.Assert) -> None:
    def report() -> Value:
        with fn.scope():
            code = i32(ERROR_CODES[stmt.fault]) if stmt.code is None else fn.value(stmt.code)
            if not stmt.message and stmt.code is not None:
                return code
            message = formatted(fn, stmt.message)
        return fn.call("i32", "fl_rt_fail", fn.lookup(METADATA), code, *message, attributes="cold")

    fn.unwinder.exit_if(fn.value(~stmt.condition), report)


def _assert(fn: Function, stmt: s.Assert) -> None:
    if is_checked(stmt, fn.machine.target):
        fail_unless(fn, stmt)


def _require(fn: Function, stmt: s.Require) -> None:
    if not fn.machine.target.has("no_asserts"):
        position = [argument.name for argument in fn.program.module.signature.arguments].index(stmt.buffer)
        bounds = fn.scratch([fn.value(bound) for pair in stmt.bounds for bound in pair])
        fn.unwinder.check(fn.call("i32", "fl_rt_require", fn.lookup(METADATA), fn.lookup(ARGV), i32(position), bounds))


def _propose(fn: Function, stmt: s.Propose) -> None:
    shape = fn.scratch([fn.value(field) for dim in stmt.dims for field in dim])
    fn.call("void", "fl_rt_propose", descriptor_of(fn, stmt.buffer), shape)


def _print(fn: Function, stmt: s.Print) -> None:
    fn.call("void", "fl_rt_print", *formatted(fn, stmt.message))


def _trace(fn: Function, stmt: s.Trace) -> None:
    type_, value = 0, NULL
    if stmt.value is not None:
        type_ = SCALAR_TYPES[stmt.value.type.name].packed
        value = stack_array(fn, [to_stored(fn, fn.value(stmt.value), stmt.value.type)])
    coordinates = [fn.value(coordinate) for coordinate in stmt.coordinates]
    fn.call(
        "void",
        "fl_rt_trace",
        fn.unit.string(stmt.func),
        *(i32(TraceEvent[stmt.event.upper()]), i32(type_), i32(1), i32(stmt.value_index), value),
        *(fn.scratch(coordinates), i32(len(coordinates))),
        fn.unit.string(stmt.tag) if stmt.event == "tag" else NULL,
    )


STATEMENTS: StmtTable = {s.Assert: _assert, s.Require: _require, s.Propose: _propose, s.Print: _print, s.Trace: _trace}

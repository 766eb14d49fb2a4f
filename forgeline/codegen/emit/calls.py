"""Calls to LLVM's intrinsics, to the C library and to the user's C functions."""

from __future__ import annotations

import re

from forgeline.codegen.emit.function import ExprTable, Function
from forgeline.codegen.expand.terms import LIBRARY_CALL
from forgeline.codegen.llvm import lanes
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.outline import call_outlined
from forgeline.codegen.llvm.syntax import Value, i32, type_name
from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import Expr, Op
from forgeline.ir.types import HANDLE, Type

DEVICE_LIBRARY_PREFIX = "__nv_"
_PURE = "nounwind willreturn memory(none)"  # Generated code never looks at errno.


def extension(type_: Type) -> str:
    """How C widens a small integer in a register: an attribute and a space, or nothing."""
    return "" if type_.bits >= 32 else "signext " if type_.kind == "int" else "zeroext "


def as_pointer(builder: Builder, handle: Value) -> Value:
    return builder.convert("inttoptr", handle, "ptr")


def as_handle(builder: Builder, pointer: Value) -> Value:
    return builder.convert("ptrtoint", builder.convert("addrspacecast", pointer, "ptr"), "i64")


def _intrinsic(fn: Function, expr: Expr) -> Value:
    args = [fn.value(arg) for arg in expr.args]
    result = type_name(expr.type)
    if not expr.data.startswith(LIBRARY_CALL):
        return fn.call(result, expr.data, *args, is_pure=True)
    name = expr.data.removeprefix(LIBRARY_CALL)
    if fn.machine.family == "gpu":
        name = DEVICE_LIBRARY_PREFIX + name

    def each_lane(builder: Builder, *vectors: Value) -> Value:
        rows = ([lanes.extract(builder, vector, lane) for vector in vectors] for lane in range(expr.type.lanes))
        element = type_name(expr.type.element)
        return lanes.pack(builder, [builder.call(element, name, *row, attributes=_PURE, is_pure=True) for row in rows])

    if expr.type.lanes == 1 or fn.machine.family == "gpu":
        return each_lane(fn, *args)
    return call_outlined(fn, name, result, each_lane, *args, memory="none")


def c_arguments(fn: Function, call: Expr) -> list[Value]:
    arguments = []
    for arg in call.args:
        value = fn.value(arg)
        marked = Value(f"{value.type} {extension(arg.type)}".rstrip(), value.text)
        arguments.append(as_pointer(fn, value) if arg.type is HANDLE else marked)
    return arguments


def call_c(fn: Function, call: Expr, arguments: list[Value]) -> Value:
    name, is_pure = call.data
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ForgelineError(f"{fn.program.module.name}: cannot call {name!r}, which is not the name of a C function")
    callee = fn.program.module.outside_named(name)
    if callee and callee.host_refusal and fn.machine.family != "gpu":
        raise ForgelineError(callee.host_refusal, callee.site)
    takes_pointers = any(arg.type is HANDLE for arg in call.args)
    attributes = _PURE if is_pure and not takes_pointers else ""
    fn.needs_all_passes |= bool(attributes and fn.depth)
    if callee and callee.returns_nothing:
        fn.call("void", name, *arguments)
        return i32(0)
    if call.type is HANDLE:
        return as_handle(fn, fn.call("ptr", name, *arguments, attributes=attributes))
    # Compilers disagree on whether a small result is widened, so nothing is assumed of its upper bits.
    return fn.call(type_name(call.type), name, *arguments, attributes=attributes)


EXPRESSIONS: ExprTable = {
    Op.INTRINSIC: _intrinsic,
    Op.STRING: lambda fn, expr: as_handle(fn, fn.unit.string(expr.data)),
}

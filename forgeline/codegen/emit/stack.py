"""Bringing a buffer into scope, and allocations on the stack."""

from __future__ import annotations

from forgeline.codegen.emit.function import Function, StmtTable
from forgeline.codegen.emit.program import host_address
from forgeline.codegen.emit.unwind import Cleanup
from forgeline.codegen.llvm.syntax import Value, i64, stored_type_name
from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import constant_of
from forgeline.ir.stmt import Allocate, Free

_HOST_ALIGNMENT = 64
_KERNEL_ALIGNMENT = 16


def introduce(fn: Function, stmt: Allocate, address: Value) -> None:
    types = fn.program.element_types
    if stmt.name in types:
        hidden = {stmt.name: types[stmt.name]}
        fn.unwinder.pending.append(Cleanup(on_leave=lambda: types.update(hidden)))
    types[stmt.name] = stmt.type
    fn.bind(host_address(stmt.name), address)


def allocate_on_stack(fn: Function, stmt: Allocate) -> None:
    count = constant_of(stmt.size)
    if count is None or count * stmt.type.bytes >= 2**31:
        raise ForgelineError(f"cannot keep {stmt.name} on the stack: its size must be a small constant", stmt.site)
    count = max(count, 1)
    alignment = _KERNEL_ALIGNMENT if fn.machine.family == "gpu" else _HOST_ALIGNMENT
    address, size = fn.slot(f"[{count} x {stored_type_name(stmt.type)}]", alignment), i64(count * stmt.type.bytes)
    # The marks let allocations share stack space, and keep values from seeming live around the enclosing loop.
    fn.call("void", "llvm.lifetime.start.p0", size, address)
    end = Cleanup(on_leave=lambda: fn.call("void", "llvm.lifetime.end.p0", size, address), name=stmt.name)
    fn.unwinder.pending.append(end)
    introduce(fn, stmt, address)


def _free(fn: Function, stmt: Free) -> None:
    fn.unwinder.release_named(stmt.name)


STATEMENTS: StmtTable = {Free: _free}

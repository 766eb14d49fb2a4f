"""Allocations made by host code: on the stack, on the heap, on the device, or on both of the last two."""

from __future__ import annotations

from collections.abc import Callable

from forgeline.abi.codes import ErrorCode
from forgeline.codegen.emit.calls import as_handle
from forgeline.codegen.emit.function import Function, StmtTable
from forgeline.codegen.emit.stack import allocate_on_stack, introduce
from forgeline.codegen.host import names
from forgeline.codegen.host.checks import fail_unless
from forgeline.codegen.host.descriptors import make_descriptor, stack_array
from forgeline.codegen.host.profile import count_memory
from forgeline.codegen.llvm.syntax import Value, i32
from forgeline.ir.expr import ONE, ZERO, cast, constant_of, le, maximum
from forgeline.ir.module import descriptor_var
from forgeline.ir.stmt import Allocate, Assert, Dim, Fault, Memory
from forgeline.ir.types import INT32

_MOST_BYTES = 2**31 - 1


def open_heap_ledger(fn: Function) -> None:
    fn.unwinder.open_ledger(names.HEAP_LEDGER, "ptr", lambda memory: fn.call("void", "fl_rt_free", memory))


def _checked_bytes(fn: Function, stmt: Allocate) -> Value:
    most, known = _MOST_BYTES // stmt.type.bytes, constant_of(stmt.size)
    if known is None or known > most:
        message = (f"{stmt.name} needs ", stmt.size, f" elements of {stmt.type}, over the limit of 2^31 - 1 bytes")
        fail_unless(fn, Assert(le(stmt.size, most), Fault.TOO_LARGE, message))
    return fn.value(maximum(stmt.size, 0) * stmt.type.bytes)


def _hold(fn: Function, stmt: Allocate, ledger: str, memory: Value, size: Value, error: ErrorCode) -> None:
    fn.unwinder.exit_if(fn.assign("i1", f"icmp eq {memory}, zeroinitializer"), lambda: i32(error))
    fn.unwinder.hold(ledger, stmt.name, memory)
    count_memory(fn, stmt, size)


def _heap_memory(fn: Function, stmt: Allocate, size: Value) -> Value:
    return fn.call("noalias align 64 ptr", "fl_rt_alloc", fn.lookup(names.METADATA), fn.unit.string(stmt.name), size)


def _on_heap(fn: Function, stmt: Allocate) -> Value:
    size = _checked_bytes(fn, stmt)
    memory = _heap_memory(fn, stmt, size)
    _hold(fn, stmt, names.HEAP_LEDGER, memory, size, ErrorCode.OUT_OF_MEMORY)
    introduce(fn, stmt, memory)
    return memory


def _on_device(fn: Function, stmt: Allocate) -> None:
    size = _checked_bytes(fn, stmt)
    memory = fn.call("i64", "fl_rt_device_alloc", fn.lookup(names.DEVICE_CALL), fn.unit.string(stmt.name), size)
    _hold(fn, stmt, names.DEVICE_LEDGER, memory, size, ErrorCode.DEVICE_MALLOC_FAILED)
    fn.bind(names.device_address(stmt.name), memory)


def _mirrored(fn: Function, stmt: Allocate) -> None:
    dims = stmt.dims or (Dim(ZERO, cast(INT32, stmt.size), ONE),)
    shape = stack_array(fn, [fn.value(field) for dim in dims for field in (*dim, ZERO)])
    descriptor = make_descriptor(fn, _on_heap(fn, stmt), stmt.type.name, len(dims), shape)
    fn.bind(descriptor_var(stmt.name).data, as_handle(fn, descriptor))
    call = fn.lookup(names.DEVICE_CALL)
    fn.unwinder.always(lambda: fn.call("void", "fl_rt_device_release", call, descriptor), stmt.name)


def _from_caller(fn: Function, stmt: Allocate) -> None:
    introduce(fn, stmt, fn.lookup(names.caller_address(stmt.name)))


def _kept(fn: Function, stmt: Allocate) -> None:
    place = fn.lookup(names.caller_address(stmt.name))
    size, absent, present = _checked_bytes(fn, stmt), fn.label("absent"), fn.label("present")
    fn.branch(fn.assign("i1", f"icmp eq {fn.load('ptr', place)}, null"), absent, present, is_rare=True)
    fn.start(absent)
    with fn.scope():
        memory = _heap_memory(fn, stmt, size)
        fn.unwinder.exit_if(fn.assign("i1", f"icmp eq {memory}, null"), lambda: i32(ErrorCode.OUT_OF_MEMORY))
        fn.store(memory, place)
    fn.fall_into(present)
    introduce(fn, stmt, fn.load("ptr", place))


_ALLOCATORS: dict[Memory, Callable[[Function, Allocate], object]] = {
    Memory.STACK: allocate_on_stack,
    Memory.HEAP: _on_heap,
    Memory.DEVICE: _on_device,
    Memory.MIRRORED: _mirrored,
    Memory.CALLER: _from_caller,
    Memory.KEPT: _kept,
}


def _allocate(fn: Function, stmt: Allocate) -> None:
    _ALLOCATORS[stmt.memory](fn, stmt)


STATEMENTS: StmtTable = {Allocate: _allocate}

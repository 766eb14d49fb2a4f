"""Parallel loops. The body becomes a task, whose closure holds just the names that it turns out to use."""

from __future__ import annotations

import re

from forgeline.abi.mangle import task_symbol
from forgeline.codegen.emit.control import serial_loop
from forgeline.codegen.emit.function import Function, StmtTable
from forgeline.codegen.host import names
from forgeline.codegen.host.allocation import open_heap_ledger
from forgeline.codegen.host.device import open_device_ledger
from forgeline.codegen.llvm import lanes
from forgeline.codegen.llvm.syntax import NULL, Value, global_name
from forgeline.ir.stmt import For, LoopKind

_INDEX, _CLOSURE = Value("i32", "%index"), Value("ptr", "%closure")


class _Closure:
    """An array of 8-byte words: one for each scalar, and one for each lane of a vector."""

    def __init__(self, owner: Function) -> None:
        self._owner = owner
        self._captured: list[tuple[int, Value]] = []
        self._words = 0

    def capture(self, task: Function, name: str) -> Value | None:
        value = self._owner.find(name)
        if value is None or value.is_constant:
            return value
        position = self._words
        self._captured.append((position, value))
        self._words += lanes.shape(value)[0]
        return task.assign(value.type, f"load {value.type}, {task.offset(_CLOSURE, 'i64', position)}, align 8")

    def build(self) -> Value:
        if not self._captured:
            return NULL
        owner = self._owner
        closure = owner.slot(f"[{self._words} x i64]")
        for position, value in self._captured:
            owner.emit(f"store {value}, {owner.offset(closure, 'i64', position)}, align 8")
        return closure


def _emit_task(fn: Function, stmt: For, closure: _Closure) -> Value:
    task = Function(fn.program, fn.dialect, closure.capture)
    open_heap_ledger(task)
    if (call := task.find(names.DEVICE_CALL)) is not None:
        open_device_ledger(task, call)
    task.bind(stmt.name, _INDEX)
    task.block(stmt.body)
    if task.has_streamed:
        task.call("void", "llvm.x86.sse.sfence")
    task.unwinder.finish()
    module = fn.program.module
    loop = fn.unit.unique(re.sub(r"\W", "_", f"parallel_{stmt.name}", flags=re.ASCII))
    name = task_symbol(module.name, loop, module.target, module.identity, module.abi_tags)
    task.finish("internal i32", name, (_INDEX, _CLOSURE), "noinline")
    return Value("ptr", global_name(name))


def _for(fn: Function, stmt: For) -> None:
    if stmt.kind is not LoopKind.PARALLEL:
        serial_loop(fn, stmt)
        return
    begin, extent = fn.value(stmt.begin), fn.value(stmt.end - stmt.begin)
    closure = _Closure(fn)
    arguments = (_emit_task(fn, stmt, closure), begin, extent, closure.build())
    if (run := fn.find(names.PROFILE)) is not None:
        fn.unwinder.check(fn.call("i32", "fl_rt_profile_parallel_for", run, *arguments))
    else:
        fn.unwinder.check(fn.call("i32", "fl_rt_parallel_for", *arguments))


STATEMENTS: StmtTable = {For: _for}

"""The `profile` feature: tell the runtime which stage is running, and what each allocates."""

from __future__ import annotations

from forgeline.codegen.emit.function import Function, StmtTable
from forgeline.codegen.emit.unwind import Cleanup
from forgeline.codegen.host.names import DEVICE_CALL, METADATA, PROFILE, STAGE, stage_number
from forgeline.codegen.llvm.syntax import Value, i32
from forgeline.codegen.llvm.unit import struct
from forgeline.ir.stmt import Allocate, Launch, Stage
from forgeline.ir.visit import walk

_OVERHEAD = "overhead"


def begin_profile(fn: Function) -> None:
    names = list(dict.fromkeys(stmt.name for stmt in walk(fn.program.module.body) if isinstance(stmt, Stage)))
    table = fn.unit.constant(struct([fn.unit.string(name) for name in (_OVERHEAD, *names)]))
    run = fn.call("ptr", "fl_rt_profile_begin", fn.lookup(METADATA), table, i32(len(names) + 1))
    fn.bind(PROFILE, run)
    fn.bind(STAGE, i32(0))
    for number, name in enumerate(names, start=1):
        fn.bind(stage_number(name), i32(number))
    fn.unwinder.always(lambda: fn.call("void", "fl_rt_profile_end", run))


def count_memory(fn: Function, stmt: Allocate, size: Value) -> None:
    """Charge an allocation to the stage of its name, or else to the running one."""
    run = fn.find(PROFILE)
    if run is None:
        return
    stage = fn.find(stage_number(stmt.name)) or fn.find(stage_number(stmt.name.split(".")[0])) or fn.lookup(STAGE)
    refund = fn.assign("i64", f"sub i64 0, {size.text}")
    fn.call("void", "fl_rt_profile_memory", run, stage, size)
    release = Cleanup(on_leave=lambda: fn.call("void", "fl_rt_profile_memory", run, stage, refund), name=stmt.name)
    fn.unwinder.pending.append(release)


def _stage(fn: Function, stmt: Stage) -> None:
    run = fn.find(PROFILE)
    if run is None:
        fn.block(stmt.body)
        return
    number = fn.lookup(stage_number(stmt.name))
    with fn.scope(), fn.unwinder.scope():
        previous = fn.call("i32", "fl_rt_profile_stage", run, number)
        fn.unwinder.pending.append(Cleanup(on_leave=lambda: fn.call("i32", "fl_rt_profile_stage", run, previous)))
        fn.bind(STAGE, number)
        fn.block(stmt.body)
        if any(isinstance(inner, Launch) for inner in walk(stmt.body)):
            fn.unwinder.check(fn.call("i32", "fl_rt_device_sync", fn.lookup(DEVICE_CALL)))


STATEMENTS: StmtTable = {Stage: _stage}

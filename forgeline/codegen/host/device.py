"""The host's side of CUDA: opening the device, keeping buffers in step, and launching kernels."""

from __future__ import annotations

import itertools

from forgeline.codegen.emit.function import ExprTable, Function, StmtTable
from forgeline.codegen.emit.unwind import Cleanup
from forgeline.codegen.host import names
from forgeline.codegen.host.descriptors import descriptor_of, read_field
from forgeline.codegen.llvm.syntax import Value, i32, i64
from forgeline.ir.expr import Expr, Op
from forgeline.ir.instructions import MOST_BOX_RANK
from forgeline.ir.module import Kernel, emulated_arch
from forgeline.ir.stmt import Allocate, If, Launch, Memory, Move, Stmt, Transfer
from forgeline.ir.visit import own_exprs, walk

_DIRTY_MARKS = {Move.WROTE_HOST: "fl_rt_set_host_dirty", Move.WROTE_DEVICE: "fl_rt_set_device_dirty"}


def _asks_the_device(stmt: Stmt) -> bool:
    return any(expr.has(Op.GPU_QUERY) for expr in own_exprs(stmt))


def needs_device(stmt: Stmt) -> bool:
    """Whether this statement itself uses the device."""
    if _asks_the_device(stmt):
        return True
    if isinstance(stmt, Allocate):
        return stmt.memory in (Memory.DEVICE, Memory.MIRRORED)
    return isinstance(stmt, Launch) or (isinstance(stmt, Transfer) and stmt.move not in _DIRTY_MARKS)


def open_device_if_needed(fn: Function, stmt: Stmt) -> None:
    """Open it as late as can be, and inside any branch, so that checks and bounds queries need no driver."""
    module = fn.find(names.DEVICE_MODULE)
    if module is None or fn.find(names.DEVICE_CALL) is not None:
        return
    if not any(map(needs_device, (stmt,) if isinstance(stmt, If) else walk((stmt,)))):
        return
    unwinder, status = fn.unwinder, fn.slot("i32")
    call = fn.call("ptr", "fl_rt_device_begin", module, status)
    unwinder.exit_if(fn.assign("i1", f"icmp eq {call}, null"), lambda: fn.load("i32", status))

    def end(status: Value) -> Value:
        return fn.call("i32", "fl_rt_device_end", call, status)

    unwinder.pending.append(
        Cleanup(
            on_leave=lambda: unwinder.check(end(i32(0))),
            on_unwind=lambda: fn.store(end(fn.load("i32", unwinder.status)), unwinder.status),
        )
    )
    fn.bind(names.DEVICE_CALL, call)
    open_device_ledger(fn, call)


def open_device_ledger(fn: Function, call: Value) -> None:
    fn.unwinder.open_ledger(names.DEVICE_LEDGER, "i64", lambda at: fn.call("void", "fl_rt_device_free", call, at))


def _transfer(fn: Function, stmt: Transfer) -> None:
    descriptor = descriptor_of(fn, stmt.buffer)
    if stmt.move in _DIRTY_MARKS:
        fn.call("void", _DIRTY_MARKS[stmt.move], descriptor)
        return
    arguments = (fn.lookup(names.DEVICE_CALL), descriptor, fn.unit.string(stmt.buffer))
    if stmt.move is Move.TO_HOST:
        fn.unwinder.check(fn.call("i32", "fl_rt_to_host", *arguments))
        return
    roles = {argument.name: argument.role for argument in fn.program.module.signature.arguments}
    is_read = roles.get(stmt.buffer) in ("input", "inout")
    fn.unwinder.check(fn.call("i32", "fl_rt_to_device", *arguments, i32(is_read)))


def _parameter_bits(fn: Function, scalar: Expr) -> Value:
    return fn.convert("zext", fn.convert("bitcast", fn.value(scalar), f"i{scalar.type.bits}"), "i64")


def _device_memory(fn: Function, buffer: str) -> Value:
    return fn.find(names.device_address(buffer)) or read_field(fn, descriptor_of(fn, buffer), "device")


def _query(fn: Function, expr: Expr) -> Value:
    what, target = expr.data[0], fn.machine.target
    if what == "address":
        return _device_memory(fn, expr.data[1])
    if what == "arch" and target.has("cuda_emulated"):
        return i32(emulated_arch(target))
    return fn.call("i32", f"fl_rt_device_{what}", fn.lookup(names.DEVICE_CALL))


def _map_words(fn: Function, kernel: Kernel, stmt: Launch) -> list[Value]:
    """An `fl_rt_map_t` for each tensor map."""

    def padded(values: list[Value], length: int = MOST_BOX_RANK) -> list[Value]:
        return values + [i64(0)] * (length - len(values))

    given = {own.name: (name, own.type.bytes) for own, name in zip(kernel.buffers, stmt.buffers, strict=True)}
    words: list[Value] = []
    for each, axes in zip(kernel.maps, stmt.maps, strict=True):
        buffer, element_bytes = given[each.buffer]
        words += [_device_memory(fn, buffer), i64(element_bytes)]
        words += padded([_parameter_bits(fn, extent) for extent, _ in axes])
        words += padded([_parameter_bits(fn, stride) for _, stride in axes[1:]], MOST_BOX_RANK - 1)
        words += padded([i64(size) for size in each.box])
    return words


def _launch(fn: Function, stmt: Launch) -> None:
    kernel = [kernel.name for kernel in fn.program.module.kernels].index(stmt.kernel)
    values = [_parameter_bits(fn, scalar) for scalar in stmt.scalars]
    positions = fn.program.module.kernels[kernel].buffer_positions or itertools.count(len(values))
    for position, buffer in zip(positions, stmt.buffers, strict=False):
        values.insert(position, _device_memory(fn, buffer))
    values += _map_words(fn, fn.program.module.kernels[kernel], stmt)
    shape = [fn.convert("trunc", fn.value(size), "i32") for size in (*stmt.grid, *stmt.threads, stmt.shared_bytes)]
    call = fn.lookup(names.DEVICE_CALL)
    fn.unwinder.check(fn.call("i32", "fl_rt_launch", call, i32(kernel), fn.scratch(shape), fn.scratch(values)))


EXPRESSIONS: ExprTable = {Op.GPU_QUERY: _query}
STATEMENTS: StmtTable = {Transfer: _transfer, Launch: _launch}

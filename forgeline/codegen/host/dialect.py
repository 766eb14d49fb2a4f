"""Everything that host code can do."""

from __future__ import annotations

from forgeline.codegen.emit import common
from forgeline.codegen.emit.calls import c_arguments, call_c
from forgeline.codegen.emit.function import Dialect, Function
from forgeline.codegen.host import allocation, checks, descriptors, device, names, parallel, profile
from forgeline.codegen.llvm.syntax import Value, i32
from forgeline.ir.expr import Expr, Op
from forgeline.ir.stmt import Critical, Defer, Return


def _call(fn: Function, expr: Expr) -> Value:
    device_call = fn.find(names.DEVICE_CALL)
    if device_call is not None and not expr.data[1]:
        # The callee may look at device memory, or enqueue work of its own.
        fn.unwinder.check(fn.call("i32", "fl_rt_device_flush", device_call))
    return call_c(fn, expr, c_arguments(fn, expr))


def _defer(fn: Function, stmt: Defer) -> None:
    arguments = c_arguments(fn, stmt.call)
    fn.unwinder.always(lambda: call_c(fn, stmt.call, arguments))


def _critical(fn: Function, stmt: Critical) -> None:
    with fn.unwinder.scope():
        fn.call("void", "fl_rt_lock")
        fn.unwinder.always(lambda: fn.call("void", "fl_rt_unlock"))
        fn.block(stmt.body)


def _return(fn: Function, _: Return) -> None:
    fn.unwinder.exit(i32(0))
    fn.start(fn.label("unreached"))


HOST = Dialect(
    place="outside a GPU kernel",
    expressions={**common.EXPRESSIONS, **descriptors.EXPRESSIONS, **device.EXPRESSIONS, Op.CALL: _call},
    operands=common.OPERANDS,
    statements={
        **common.STATEMENTS,
        **allocation.STATEMENTS,
        **checks.STATEMENTS,
        **device.STATEMENTS,
        **parallel.STATEMENTS,
        **profile.STATEMENTS,
        Defer: _defer,
        Critical: _critical,
        Return: _return,
    },
    prepare=device.open_device_if_needed,
)

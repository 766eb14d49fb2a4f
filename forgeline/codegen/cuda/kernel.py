"""What kernels have in common, whether they run on a GPU or on the emulated device.

Each way of running them supplies the names below, a barrier and a warp shuffle; all other code is the same.
"""

from __future__ import annotations

from collections.abc import Callable

from forgeline.abi.mangle import kernel_symbol
from forgeline.codegen.emit import common
from forgeline.codegen.emit.calls import c_arguments, call_c
from forgeline.codegen.emit.faults import ERROR_CODES, is_checked
from forgeline.codegen.emit.function import Dialect, Function
from forgeline.codegen.emit.stack import allocate_on_stack, introduce
from forgeline.codegen.expand.reductions import LANE_ID
from forgeline.codegen.llvm import lanes
from forgeline.codegen.llvm.syntax import Value, i32, type_name
from forgeline.codegen.machine import gpu_machine
from forgeline.contract.errors import ForgelineError
from forgeline.contract.signature import Argument
from forgeline.contract.target import Target
from forgeline.ir.expr import ZERO, Expr, Op
from forgeline.ir.gpus import WARP_SIZE
from forgeline.ir.module import Kernel, Module
from forgeline.ir.stmt import Allocate, Assert, Barrier, Memory, Return
from forgeline.ir.visit import walk

SHARED_MEMORY = "&&shared"
FAULT_FLAG = "&&fault"
LANE = "&&lane"


def id_name(kind: str, axis: int) -> str:
    return f"&&{kind} {axis}"


def entry_name(module: Module, position: int) -> str:
    """A name that PTX allows, and that tells the kernel in a profiler."""
    kernel = module.kernels[position]
    if kernel.is_outside:
        return kernel.name
    parameters = [
        *(Argument(scalar.data, "scalar", scalar.type.name) for scalar in kernel.scalars),
        *(
            Argument(name, "output" if is_written else "input", type_.name)
            for name, type_, is_written in kernel.buffers
        ),
    ]
    return kernel_symbol([module.name, f"k{position}_{kernel.name}"], parameters, module.identity, module.abi_tags)


def can_fault(kernel: Kernel, target: Target) -> bool:
    return any(isinstance(stmt, Assert) and is_checked(stmt, target) for stmt in walk(kernel.body))


def fault_unless(fn: Function, condition: Value, code: int) -> None:
    failed, passed = fn.label("failed"), fn.label("passed")
    fn.branch(fn.assign("i1", f"xor {condition}, true"), failed, passed, is_rare=True)
    fn.start(failed)
    fn.emit(f"store volatile {i32(code)}, {fn.lookup(FAULT_FLAG)}")
    fn.fall_into(passed)


def _assert(fn: Function, stmt: Assert) -> None:
    if is_checked(stmt, fn.machine.target):
        fault_unless(fn, fn.value(stmt.condition), ERROR_CODES[stmt.fault])


def _allocate(fn: Function, stmt: Allocate) -> None:
    if stmt.memory is Memory.SHARED:
        introduce(fn, stmt, fn.offset(fn.lookup(SHARED_MEMORY), "i8", fn.value(stmt.offset or ZERO)))
    elif stmt.memory is Memory.STACK:
        allocate_on_stack(fn, stmt)
    else:
        raise ForgelineError(
            f"cannot allocate {stmt.name} in {stmt.memory.value} memory inside a GPU kernel", stmt.site
        )


def _return(fn: Function, _: Return) -> None:
    fn.emit("ret void")
    fn.start(fn.label("unreached"))


def _call(fn: Function, expr: Expr) -> Value:
    name = expr.data[0]
    callee = fn.program.module.outside_named(name)
    if callee is None:
        raise ForgelineError(f"{fn.program.module.name}: cannot call the C function {name} inside a GPU kernel")
    if callee.device_refusal:
        raise ForgelineError(callee.device_refusal, callee.site)
    return call_c(fn, expr, c_arguments(fn, expr))


def kernel_dialect(
    barrier: Callable[[Function, Barrier], None], shuffle_word: Callable[[Function, Value, Value], Value]
) -> Dialect:
    """`shuffle_word(fn, word, lane)` fetches an i32 from another thread of the warp."""

    def shuffle(fn: Function, expr: Expr) -> Value:
        value, lane = (fn.value(arg) for arg in expr.args)
        bits = expr.type.bits * expr.type.lanes
        count = -(-bits // 32)
        whole = fn.convert("zext", fn.convert("bitcast", value, f"i{bits}"), f"i{32 * count}")
        words = fn.convert("bitcast", whole, "i32" if count == 1 else f"<{count} x i32>")
        lane = fn.assign("i32", f"and {lane}, {WARP_SIZE - 1}")
        fetched = lanes.pack(fn, [shuffle_word(fn, lanes.extract(fn, words, word), lane) for word in range(count)])
        narrow = fn.convert("trunc", fn.convert("bitcast", fetched, whole.type), f"i{bits}")
        return fn.convert("bitcast", narrow, type_name(expr.type))

    return Dialect(
        place="inside a GPU kernel",
        expressions={
            **common.EXPRESSIONS,
            Op.GPU_ID: lambda fn, expr: fn.lookup(id_name(*expr.data)),
            Op.WARP_SHUFFLE: shuffle,
            Op.CALL: _call,
            LANE_ID: lambda fn, _: fn.lookup(LANE),
        },
        operands=common.OPERANDS,
        statements={**common.STATEMENTS, Assert: _assert, Allocate: _allocate, Return: _return, Barrier: barrier},
    )


def emit_body(fn: Function, kernel: Kernel) -> None:
    outer_types = fn.program.element_types
    fn.program.element_types = outer_types | {buffer.name: buffer.type for buffer in kernel.buffers}
    machine = gpu_machine(fn.machine.target)
    fn.block(kernel.body if kernel.effort == "none" else fn.program.regrouped(kernel.body, machine))
    fn.program.element_types = outer_types
    fn.emit("ret void")

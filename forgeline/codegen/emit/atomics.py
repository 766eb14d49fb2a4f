"""Atomic updates: one instruction where there is one, and otherwise a loop that compares and swaps."""

from __future__ import annotations

from forgeline.codegen.emit.addresses import scalar_address
from forgeline.codegen.emit.function import Function, StmtTable
from forgeline.codegen.emit.memory import from_stored, to_stored
from forgeline.codegen.llvm.syntax import Value, stored_type_name
from forgeline.ir.expr import Expr, Op, var
from forgeline.ir.stmt import Atomic

_COMMON = {Op.ADD: "add", Op.SUB: "sub", Op.AND: "and", Op.OR: "or", Op.XOR: "xor"}
_INSTRUCTIONS = {
    "int": {**_COMMON, Op.MIN: "min", Op.MAX: "max"},
    "uint": {**_COMMON, Op.MIN: "umin", Op.MAX: "umax"},
    "float": {Op.ADD: "fadd", Op.SUB: "fsub"},
}


def _single_instruction(stmt: Atomic) -> tuple[str, Expr] | None:
    value = stmt.value
    if stmt.old not in value.free:
        return "xchg", value
    name = _INSTRUCTIONS.get(value.type.kind, {}).get(value.op)
    if name is None or value.type.is_bool or (value.type.is_float and value.type.bits == 16):
        return None
    old, (left, right) = var(stmt.old, value.type), value.args
    if right is old and value.op is not Op.SUB:
        left, right = right, left
    if left is not old or stmt.old in right.free:
        return None
    return ("fadd", -right) if name == "fsub" else (name, right)


def _atomic(fn: Function, stmt: Atomic) -> None:
    type_ = stmt.value.type
    address = scalar_address(fn, stmt.buffer, type_, stmt.indices[0])
    ordering = 'syncscope("device") monotonic' if fn.machine.family == "gpu" else "monotonic"
    single = _single_instruction(stmt)
    if single is not None:
        operand = to_stored(fn, fn.value(single[1]), type_)
        fn.assign(operand.type, f"atomicrmw {single[0]} {address}, {operand} {ordering}, align {type_.bytes}")
        return
    bits = f"i{8 * type_.bytes}"
    first = fn.assign(bits, f"load atomic {bits}, {address} {ordering}, align {type_.bytes}")
    before, retry, lost, done = fn.current, fn.label("retry"), fn.label("lost"), fn.label("done")
    found = Value(bits, fn.name())
    fn.fall_into(retry)
    expected = fn.phi((first, before), (found, lost))
    with fn.scope():
        fn.bind(stmt.old, from_stored(fn, fn.convert("bitcast", expected, stored_type_name(type_)), type_))
        wanted = fn.convert("bitcast", to_stored(fn, fn.value(stmt.value), type_), bits)
    outcome = fn.assign(f"{{{bits}, i1}}", f"cmpxchg {address}, {expected}, {wanted} {ordering} monotonic")
    fn.branch(fn.assign("i1", f"extractvalue {outcome}, 1"), done, lost)
    fn.start(lost)
    fn.emit(f"{found.text} = extractvalue {outcome}, 0")
    fn.jump(retry)
    fn.start(done)


STATEMENTS: StmtTable = {Atomic: _atomic}

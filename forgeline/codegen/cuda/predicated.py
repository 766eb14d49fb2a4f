"""Accesses to device memory under a scalar mask, as one predicated instruction.

With a branch instead, LLVM moves the first uses of a load in beside it, and the thread waits for each load in turn.
"""

from __future__ import annotations

from forgeline.codegen.emit import common
from forgeline.codegen.emit.addresses import Index, first_address, split_index
from forgeline.codegen.emit.function import Function
from forgeline.codegen.emit.memory import from_stored, to_stored
from forgeline.codegen.emit.program import Program, host_address
from forgeline.codegen.llvm import lanes
from forgeline.codegen.llvm.syntax import Value, stored_type_name, vector_of
from forgeline.ir.expr import Expr, Op
from forgeline.ir.module import Kernel
from forgeline.ir.stmt import Barrier, Store
from forgeline.ir.types import Type
from forgeline.ir.visit import walk

GLOBAL_POINTER = "ptr addrspace(1)"
_CONSTRAINTS = {"i16": "h", "i32": "r", "i64": "l"}


class _Form:
    """How a value is cut into the registers of one instruction. PTX has no registers of 8 bits."""

    def __init__(self, type_: Type) -> None:
        total = 8 * type_.bytes * type_.lanes
        bits = 64 if type_.bytes == 8 else min(total, 32)
        self.count = total // bits
        self.word, self.register = f"i{bits}", f"i{max(bits, 16)}"
        self.whole = vector_of(self.word, self.count)
        self.suffix = (f".v{self.count}" if self.count > 1 else "") + f".b{bits}"
        self.operands = "{" + ", ".join(f"${number}" for number in range(self.count)) + "}"


def _is_one_access(fn: Function, buffer: str, type_: Type, index: Index, mask: Expr | None) -> bool:
    is_dense = type_.lanes == 1 or index.step == 1
    return (
        mask is not None
        and mask.type.lanes == 1
        and is_dense
        and fn.lookup(host_address(buffer)).type == GLOBAL_POINTER
    )


def movable_loads(kernel: Kernel, program: Program) -> set[str]:
    """The buffers to read with ld.global.nc, which the assembler may move across barriers.

    It moves them later, to save registers, and so undoes the work of a front end that has started them early.
    """
    if kernel.effort == "none" and Barrier() in walk(kernel.body):
        return set()
    written = {alias for each in kernel.buffers if each.is_written for alias in program.aliases(each.name)}
    return {each.name for each in kernel.buffers} - written


def load_if(movable: set[str], fn: Function, expr: Expr) -> Value:
    buffer, type_, index = expr.data, expr.type, split_index(fn, expr.args[1])
    if not _is_one_access(fn, buffer, type_, index, expr.args[0]):
        return common.EXPRESSIONS[Op.LOAD_IF](fn, expr)
    form, is_constant = _Form(type_), buffer in movable
    text = f"@${form.count} ld.global{'.nc' * is_constant}{form.suffix} {form.operands}, [${form.count + 1}];"
    constraints = [*[f"={_CONSTRAINTS[form.register]}"] * form.count, "b", "l", *map(str, range(form.count))]
    arguments = [
        fn.value(expr.args[0]),
        first_address(fn, buffer, type_, index),
        *[Value(form.register, "0")] * form.count,
    ]
    result = form.register if form.count == 1 else "{" + ", ".join([form.register] * form.count) + "}"
    loaded = fn.assign(result, _call(result, text, constraints + ["~{memory}"] * (not is_constant), arguments))
    if form.count == 1:
        words = fn.convert("trunc", loaded, form.word)
    else:
        words = lanes.pack(fn, [fn.assign(form.word, f"extractvalue {loaded}, {at}") for at in range(form.count)])
    return from_stored(fn, fn.convert("bitcast", words, stored_type_name(type_)), type_)


def store(fn: Function, stmt: Store) -> None:
    type_, index = stmt.value.type, split_index(fn, stmt.indices[0])
    if stmt.mask is None or not _is_one_access(fn, stmt.buffer, type_, index, stmt.mask):
        common.STATEMENTS[Store](fn, stmt)
        return
    form = _Form(type_)
    words = fn.convert("bitcast", to_stored(fn, fn.value(stmt.value), type_), form.whole)
    arguments = [fn.convert("zext", lanes.extract(fn, words, at), form.register) for at in range(form.count)]
    arguments += [fn.value(stmt.mask), first_address(fn, stmt.buffer, type_, index)]
    text = f"@${form.count} st.global{form.suffix} [${form.count + 1}], {form.operands};"
    fn.emit(_call("void", text, [*[_CONSTRAINTS[form.register]] * form.count, "b", "l", "~{memory}"], arguments))


def _call(result: str, text: str, constraints: list[str], arguments: list[Value]) -> str:
    return f'call {result} asm sideeffect "{text}", "{",".join(constraints)}"({", ".join(map(str, arguments))})'

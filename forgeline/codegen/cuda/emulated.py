"""Kernels as host functions, which the runtime's emulated device calls once for each thread."""

from __future__ import annotations

import dataclasses
from functools import partial

from forgeline.abi.codes import ErrorCode
from forgeline.codegen.cuda import kernel as kernels
from forgeline.codegen.cuda.instructions import emulate_instruction
from forgeline.codegen.emit import common
from forgeline.codegen.emit.addresses import first_address, split_index
from forgeline.codegen.emit.function import Function
from forgeline.codegen.emit.memory import from_stored
from forgeline.codegen.emit.program import Program, host_address
from forgeline.codegen.host import checks
from forgeline.codegen.llvm.syntax import Value, global_name, i32, stored_type_name
from forgeline.ir.expr import Expr, Op, load
from forgeline.ir.gpus import WARP_SIZE
from forgeline.ir.module import Kernel
from forgeline.ir.stmt import Barrier, If, Instruction, Print, Store
from forgeline.ir.types import Type

_VALUES, _SELF = Value("ptr", "%values"), Value("ptr", "%self")
# Where the triples of an fl_rt_thread_t start, and its pointer after them, in 4-byte words.
_THREAD, _BLOCK, _BLOCK_SIZE, _SHARED = 0, 3, 6, 12
_MAP_WORDS = 16


def _barrier(fn: Function, _: Barrier) -> None:
    fn.call("void", "fl_rt_emulated_barrier", _SELF, i32(fn.number()))


def _shuffle_word(fn: Function, word: Value, lane: Value) -> Value:
    fetched = fn.call("i64", "fl_rt_emulated_shuffle", _SELF, fn.convert("zext", word, "i64"), lane)
    return fn.convert("trunc", fetched, "i32")


def _check_alignment(fn: Function, buffer: str, type_: Type, indices: tuple[Expr, ...]) -> None:
    """A GPU faults on a vector that is not aligned to its size, where a CPU would not."""
    if type_.lanes > 1 and (index := split_index(fn, indices[0])).step == 1:
        address = fn.convert("ptrtoint", first_address(fn, buffer, type_, index), "i64")
        excess = fn.assign("i64", f"urem {address}, {type_.bytes * type_.lanes}")
        kernels.fault_unless(fn, fn.assign("i1", f"icmp eq {excess}, 0"), ErrorCode.UNALIGNED)


def _load(fn: Function, expr: Expr) -> Value:
    _check_alignment(fn, expr.data, expr.type, expr.args)
    return common.EXPRESSIONS[Op.LOAD](fn, expr)


def _load_if(fn: Function, expr: Expr) -> Value:
    mask, *indices = expr.args
    if mask.type.lanes > 1:
        return common.EXPRESSIONS[Op.LOAD_IF](fn, expr)
    before, taken, joined = fn.current, fn.label("taken"), fn.label("joined")
    fn.branch(fn.value(mask), taken, joined)
    fn.start(taken)
    with fn.scope():
        value, last = _load(fn, load(expr.data, expr.type, *indices)), fn.current
    fn.fall_into(joined)
    return fn.phi((value, last), (Value(value.type, "zeroinitializer"), before))


def _store(fn: Function, stmt: Store) -> None:
    if stmt.mask is not None and stmt.mask.type.lanes == 1:
        common.STATEMENTS[If](fn, If(stmt.mask, (dataclasses.replace(stmt, mask=None),)))
        return
    if stmt.mask is None:
        _check_alignment(fn, stmt.buffer, stmt.value.type, stmt.indices)
    common.STATEMENTS[Store](fn, stmt)


_UNCHECKED = kernels.kernel_dialect(_barrier, _shuffle_word)
_DIALECT = dataclasses.replace(
    _UNCHECKED,
    expressions={**_UNCHECKED.expressions, Op.LOAD: _load, Op.LOAD_IF: _load_if},
    statements={
        **_UNCHECKED.statements,
        Store: _store,
        Print: checks.STATEMENTS[Print],
        Instruction: partial(emulate_instruction, _SELF),
    },
)


def _word(fn: Function, position: int) -> Value:
    return fn.load("i32", fn.offset(_SELF, "i32", position))


def _lane(fn: Function) -> Value:
    linear = _word(fn, _THREAD + 2)
    for axis in (1, 0):
        scaled = fn.assign("i32", f"mul {linear}, {_word(fn, _BLOCK_SIZE + axis).text}")
        linear = fn.assign("i32", f"add {scaled}, {_word(fn, _THREAD + axis).text}")
    return fn.assign("i32", f"urem {linear}, {WARP_SIZE}")


def _resolve(fn: Function, name: str) -> Value | None:
    if name == kernels.SHARED_MEMORY:
        return fn.load("ptr", fn.offset(_SELF, "i32", _SHARED))
    if name == kernels.LANE:
        return _lane(fn)
    starts = {"thread": _THREAD, "block": _BLOCK}
    words = {kernels.id_name(kind, axis): start + axis for kind, start in starts.items() for axis in range(3)}
    return _word(fn, words[name]) if name in words else fn.program.constant_address(name)


def define_emulated_kernel(program: Program, kernel: Kernel, name: str) -> Value:
    """It always takes the address of the fault flag."""
    fn = Function(program, _DIALECT, _resolve)
    pointers = [*(host_address(buffer.name) for buffer in kernel.buffers), kernels.FAULT_FLAG]
    first = len(kernel.maps) * _MAP_WORDS
    for position, each in enumerate(kernel.maps):
        fn.bind(each.name, fn.offset(_VALUES, "i64", position * _MAP_WORDS))
    for position, scalar in enumerate(kernel.scalars, start=first):
        stored = fn.load(stored_type_name(scalar.type), fn.offset(_VALUES, "i64", position))
        fn.bind(scalar.data, from_stored(fn, stored, scalar.type))
    for position, pointer in enumerate(pointers, start=first + len(kernel.scalars)):
        fn.bind(pointer, fn.load("ptr", fn.offset(_VALUES, "i64", position)))
    kernels.emit_body(fn, kernel)
    fn.finish("internal void", name, (_VALUES, _SELF))
    return Value("ptr", global_name(name))

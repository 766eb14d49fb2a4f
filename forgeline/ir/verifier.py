"""Check that a module is well formed: its types, its lanes, and that every name is in scope where it is used."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from forgeline.ir import stmt as s
from forgeline.ir.entry import entry_variables
from forgeline.ir.expr import ACCESSES, Expr, Op
from forgeline.ir.instructions import INSTRUCTIONS, MOST_BOX_RANK
from forgeline.ir.module import Kernel, Module, descriptor_var
from forgeline.ir.printer import format_block, format_expr
from forgeline.ir.types import BOOL, HANDLE, INT32, INT64, UINT32, Type
from forgeline.ir.typing_rules import are_indices, is_mask, is_well_typed
from forgeline.ir.visit import own_blocks, own_exprs, postorder

_KERNEL_OPERATIONS = (Op.GPU_ID, Op.WARP_SHUFFLE, Op.WARP_REDUCE)
_HOST_STATEMENTS = (s.Critical, s.Launch, s.Transfer, s.Require, s.Propose)


class VerificationError(Exception):
    """The IR is malformed, which is a fault of the front end or pass that made it."""


class _Buffer(NamedTuple):
    type: Type
    rank: int
    is_written: bool = True
    memory: s.Memory = s.Memory.DEVICE


@dataclass
class _Scope:
    module: Module
    variables: dict[str, Type]
    buffers: dict[str, _Buffer]
    kernel: Kernel | None = None
    can_break: bool = False
    allocated_here: set[str] = field(default_factory=set)

    @property
    def in_kernel(self) -> bool:
        return self.kernel is not None

    def inner(self) -> _Scope:
        return replace(self, variables=dict(self.variables), buffers=dict(self.buffers), allocated_here=set())


def verify(module: Module) -> None:
    """Raise `VerificationError`, naming the first fault and the statement that has it."""
    constants = {each.name: _Buffer(each.type, len(each.bounds), False) for each in module.constants}
    for kernel in module.kernels:
        buffers = {each.name: _Buffer(each.type, 1, each.is_written) for each in kernel.buffers}
        for each in kernel.maps:
            _need(each.buffer in buffers, f"{kernel.name} does not have the buffer of {each.name}")
            _need(0 < len(each.box) <= MOST_BOX_RANK and max(each.box) <= 256, f"the box of {each.name} is too large")
            _need(each.box[0] * buffers[each.buffer].type.bytes == each.swizzle, f"{each.name} has the wrong swizzle")
        variables = _types_of(kernel.scalars) | {each.name: HANDLE for each in kernel.maps}
        _block(kernel.body, _Scope(module, variables, constants | buffers, kernel))
    buffers = {
        each.name: _Buffer(Type.parse(each.type), each.dimensions, each.is_written)
        for each in module.signature.arguments
        if each.is_buffer
    }
    _block(module.body, _Scope(module, _types_of(entry_variables(module.signature)), constants | buffers))


def _types_of(variables: Iterable[Expr]) -> dict[str, Type]:
    return {variable.data: variable.type for variable in variables}


def _need(condition: object, problem: str) -> None:
    if not condition:
        raise VerificationError(problem)


def _block(block: s.Block, scope: _Scope) -> None:
    for stmt in block:
        try:
            _statement(stmt, scope)
        except VerificationError as error:
            heading = format_block((replace(stmt, **dict.fromkeys(stmt.BLOCKS, ())),))  # type: ignore[type-var]
            raise VerificationError(f"{error}, in:\n{heading}") from None
        for body in own_blocks(stmt):
            inner = scope.inner()
            if isinstance(stmt, s.For):
                inner.variables[stmt.name] = INT32
            if isinstance(stmt, s.For | s.While):
                inner.can_break = isinstance(stmt, s.While) or stmt.kind is s.LoopKind.SERIAL
            _block(body, inner)


def _statement(stmt: s.Stmt, scope: _Scope) -> None:
    _need(not (scope.in_kernel and isinstance(stmt, _HOST_STATEMENTS)), "a kernel cannot do this")
    seen_by_exprs = scope
    if isinstance(stmt, s.Atomic):
        seen_by_exprs = replace(scope, variables=scope.variables | {stmt.old: stmt.value.type})
    for expr in postorder(own_exprs(stmt)):
        _check_types(expr)
        _check_names(expr, seen_by_exprs)
    if type(stmt) in _STATEMENTS:
        _STATEMENTS[type(stmt)](stmt, scope)


def _check_types(expr: Expr) -> None:
    if not is_well_typed(expr):
        operands = ", ".join(arg.type.name for arg in expr.args)
        raise VerificationError(f"{expr.op.name} cannot make {expr.type} of ({operands}): {expr!r}")


def _check_names(expr: Expr, scope: _Scope) -> None:
    if expr.op is Op.VAR:
        _need(expr.data in scope.variables, f"the variable {expr.data} is not in scope")
        _need(scope.variables[expr.data] is expr.type, f"{expr.data} is {scope.variables[expr.data]}, not {expr.type}")
    elif expr.op in ACCESSES:
        indices = expr.args[expr.op is Op.LOAD_IF :]
        _access(scope, expr.data, indices, None if expr.op is Op.ADDRESS else expr.type)
    elif expr.op in _KERNEL_OPERATIONS and scope.module.kernels and not scope.in_kernel:
        raise VerificationError(f"{format_expr(expr)} is outside every kernel")
    elif expr.op is Op.GPU_QUERY:
        _need(not scope.in_kernel, "only the host can ask about the GPU")


def _buffer(scope: _Scope, name: str) -> _Buffer:
    _need(name in scope.buffers, f"the buffer {name} is not in scope")
    return scope.buffers[name]


def _access(scope: _Scope, name: str, indices: tuple[Expr, ...], type_: Type | None) -> _Buffer:
    buffer = _buffer(scope, name)
    ranks = (1,) if scope.module.is_flat else (buffer.rank,) if buffer.rank else (0, 1)
    _need(len(indices) in ranks, f"{name} takes {ranks[0]} indices, not {len(indices)}")
    _need(type_ is None or type_.element is buffer.type, f"{name} holds {buffer.type}, not {type_}")
    return buffer


def _scalars(type_: Type, *exprs: Expr | None) -> None:
    for expr in exprs:
        if expr is not None and expr.type is not type_:
            raise VerificationError(f"{format_expr(expr)} is {expr.type}, not {type_}")


def _write(stmt: s.Store | s.Atomic, scope: _Scope) -> None:
    type_ = stmt.value.type
    _need(_access(scope, stmt.buffer, stmt.indices, type_).is_written, f"{stmt.buffer} is read-only")
    _need(are_indices(stmt.indices, type_.lanes), f"the indices are not int32 in {type_.lanes} lanes")
    if isinstance(stmt, s.Atomic):
        _need(type_.lanes == 1, "an atomic update is of one element")
    else:
        _need(stmt.mask is None or is_mask(stmt.mask, type_.lanes), "the mask does not fit the value")


def _let(stmt: s.Let, scope: _Scope) -> None:
    scope.variables[stmt.name] = stmt.value.type


def _allocate(stmt: s.Allocate, scope: _Scope) -> None:
    _scalars(INT64, stmt.size)
    _scalars(INT32, *(part for dim in stmt.dims for part in dim))
    scope.buffers[stmt.name] = _Buffer(stmt.type, len(stmt.dims), memory=stmt.memory)
    scope.allocated_here.add(stmt.name)
    if stmt.memory is s.Memory.MIRRORED:
        scope.variables[descriptor_var(stmt.name).data] = HANDLE


def _free(stmt: s.Free, scope: _Scope) -> None:
    _need(stmt.name in scope.allocated_here, f"{stmt.name} is not a live allocation of this block")
    scope.allocated_here.remove(stmt.name)
    del scope.buffers[stmt.name]


def _assert(stmt: s.Assert, _: _Scope) -> None:
    _scalars(BOOL, stmt.condition)
    _scalars(INT32, stmt.code)
    _message(stmt.message)


def _message(message: s.Message) -> None:
    _need(all(isinstance(part, str) or part.type.lanes == 1 for part in message), "a message holds a vector")


def _per_dimension(scope: _Scope, name: str, rows: tuple[Iterable[Expr], ...]) -> None:
    _need(len(rows) == _buffer(scope, name).rank, f"{name} does not have {len(rows)} dimensions")
    _scalars(INT32, *(part for row in rows for part in row))


def _launch(stmt: s.Launch, scope: _Scope) -> None:
    kernels = {kernel.name: kernel for kernel in scope.module.kernels}
    _need(stmt.kernel in kernels, f"there is no kernel {stmt.kernel}")
    kernel = kernels[stmt.kernel]
    _scalars(INT32, *stmt.grid, *stmt.threads)
    _need([each.type for each in stmt.scalars] == [each.type for each in kernel.scalars], "the scalars do not match")
    given = [_buffer(scope, name).type for name in stmt.buffers]
    _need(given == [each.type for each in kernel.buffers], "the buffers do not match")
    _need([len(axes) for axes in stmt.maps] == [len(each.box) for each in kernel.maps], "the tensor maps do not match")
    _scalars(INT32, *(part for axes in stmt.maps for axis in axes for part in axis))


def _operand_letter(operand: Expr, scope: _Scope) -> str:
    if operand.op is Op.ADDRESS:
        memory = _buffer(scope, operand.data).memory
        _need(memory is not s.Memory.STACK or operand.args[0].op is Op.CONST, "registers need a constant index")
        return {s.Memory.STACK: "r", s.Memory.SHARED: "s"}.get(memory, "g")
    return {UINT32: "w", INT32: "i", HANDLE: "m"}.get(operand.type, "?")


def _instruction(stmt: s.Instruction, scope: _Scope) -> None:
    form, kernel = INSTRUCTIONS[stmt.name], scope.kernel
    if kernel is None or kernel.oldest_arch < form.arch:
        raise VerificationError(f"only a kernel for sm_{form.arch} can do this")
    letters = "".join(_operand_letter(operand, scope) for operand in stmt.operands)
    _need(re.fullmatch(form.operands, letters), f"the operands are {letters}, not {form.operands}")
    _need(len(stmt.options) == len(form.options), f"the options are not {form.options}")
    if "m" in letters:
        ranks = {each.name: len(each.box) for each in kernel.maps}
        _need(ranks.get(stmt.operands[letters.index("m")].data) == letters.count("i"), "the map has another rank")


def _tile_product(stmt: s.TileProduct, _: _Scope) -> None:
    for first, stride in (stmt.result, stmt.left, stmt.right):
        _need(first.op is Op.LOAD and first.type.lanes == 1, "a tile is not given by a load of its first element")
        _scalars(INT32, stride, stmt.depth)


_STATEMENTS: dict[type[s.Stmt], Callable[[Any, _Scope], object]] = {
    s.Let: _let,
    s.Store: _write,
    s.Atomic: _write,
    s.For: lambda stmt, _: _scalars(INT32, stmt.begin, stmt.end),
    **dict.fromkeys((s.If, s.While), lambda stmt, _: _scalars(BOOL, stmt.condition)),
    **dict.fromkeys((s.Break, s.Continue), lambda _, scope: _need(scope.can_break, "there is no serial loop to leave")),
    s.Allocate: _allocate,
    s.Free: _free,
    s.Defer: lambda stmt, _: _need(stmt.call.op is Op.CALL, "only a call can be deferred"),
    s.Assert: _assert,
    s.Require: lambda stmt, scope: _per_dimension(scope, stmt.buffer, stmt.bounds),
    s.Propose: lambda stmt, scope: _per_dimension(scope, stmt.buffer, stmt.dims),
    s.Print: lambda stmt, _: _message(stmt.message),
    s.Trace: lambda stmt, _: _scalars(INT32, *stmt.coordinates),
    s.Prefetch: lambda stmt, scope: _access(scope, stmt.buffer, stmt.indices, None),
    s.Transfer: lambda stmt, scope: _need(descriptor_var(stmt.buffer).data in scope.variables, "it has no descriptor"),
    s.Launch: _launch,
    s.Instruction: _instruction,
    s.TileProduct: _tile_product,
}

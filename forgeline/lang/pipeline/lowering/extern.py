"""Calls of the C functions behind `define_extern`, which are first asked what they will read."""

from __future__ import annotations

from collections.abc import Callable

from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import ZERO, Expr, Op, address_of, bitcast, call, const, eq, load, node, var
from forgeline.ir.module import descriptor_var, first_address, shape_var
from forgeline.ir.stmt import Allocate, Assert, Dim, Fault, Let, Memory, Stmt, Store
from forgeline.ir.types import HANDLE, INT32, INT64, UINT64, Type
from forgeline.lang.pipeline.lowering.graph import Graph, Span
from forgeline.lang.pipeline.lowering.markers import Touch
from forgeline.lang.pipeline.model import FuncDef

NULL = bitcast(HANDLE, const(0, UINT64))
_FIELDS = 4  # min, extent, stride, flags


def _buffers(graph: Graph, name: str) -> list[tuple[str, Type, int]]:
    """The name, type and rank of each buffer behind a Func, input or constant."""
    if func := graph.funcs.get(name):
        return [(buffer, type_, len(func.vars)) for buffer, type_ in zip(func.buffers, func.types, strict=True)]
    if constant := graph.constants.get(name):
        return [(name, constant.type, len(constant.bounds))]
    argument = next(argument for argument in graph.pipeline.signature.arguments if argument.name == name)
    return [(name, Type.parse(argument.type), argument.dimensions)]


def _descriptor(shape: str, type_: Type, host: Expr, dims: list[Dim], stmts: list[Stmt]) -> Expr:
    count = max(len(dims) * _FIELDS, 1)
    stmts.append(Allocate(shape, INT32, const(count, INT64), (Dim(ZERO, const(count), const(1)),), Memory.STACK))
    fields = [value for dim in dims for value in (*dim, ZERO)]
    stmts += [Store(shape, (const(position),), value) for position, value in enumerate(fields)]
    address = address_of(shape, ZERO)
    return node(Op.DESCRIPTOR, HANDLE, (host, address), (type_.name, len(dims)))


def _constant_descriptor(graph: Graph, shape: str, name: str, stmts: list[Stmt]) -> Expr:
    constant = graph.constants[name]
    dims = list(constant.dims)
    host = first_address(name, dims)
    return _descriptor(shape, constant.type, host, dims, stmts)


def _call(
    graph: Graph, func: FuncDef, prefix: str, describe: Callable[[str, str, str, Type, int], Expr], stmts: list[Stmt]
) -> None:
    assert func.extern is not None
    args = []
    for position, arg in enumerate((*func.extern.args, func.name)):
        if not isinstance(arg, str):
            args.append(arg)
        elif arg in graph.constants:
            args.append(_constant_descriptor(graph, f"{prefix}.{position}", arg, stmts))
        else:
            args += [
                describe(f"{prefix}.{position}.{b}", arg, b, type_, rank) for b, type_, rank in _buffers(graph, arg)
            ]
    status = var(f"{prefix}.status")
    stmts.append(Let(status.data, call(func.extern.symbol, INT32, *args)))
    message = (f"the extern stage {func.extern.symbol} of {func.name} returned ", status)
    stmts.append(Assert(eq(status, 0), Fault.EXTERN, message, code=status))


def query(
    graph: Graph, func: FuncDef, region: tuple[Span, ...], simplify: Simplifier, stmts: list[Stmt]
) -> dict[str, tuple[Span, ...]]:
    """Ask for bounds. Returns the region that is needed of each Func and input."""
    shapes: dict[str, tuple[str, int]] = {}

    def describe(shape: str, owner: str, _: str, type_: Type, rank: int) -> Expr:
        if owner == func.name:
            return _descriptor(shape, type_, NULL, [Dim(low, high - low + 1, ZERO) for low, high in region], stmts)
        shapes.setdefault(owner, (shape, rank))
        return _descriptor(shape, type_, NULL, [Dim(ZERO, ZERO, ZERO)] * rank, stmts)

    def answer(shape: str, dimension: int) -> Span:
        low, extent = (
            simplify.name_value(f"{shape}.{dimension}.{field}", load(shape, INT32, const(at)), stmts)
            for at, field in enumerate(("min", "extent"), dimension * _FIELDS)
        )
        return low, low + extent - 1

    if func.extern and any(isinstance(arg, str) and arg not in graph.constants for arg in func.extern.args):
        _call(graph, func, simplify.fresh_name(f"{func.name}.query"), describe, stmts)
    return {owner: tuple(answer(shape, d) for d in range(rank)) for owner, (shape, rank) in shapes.items()}


def produce(graph: Graph, func: FuncDef, regions: dict[str, tuple[Span, ...]]) -> list[Stmt]:
    """The call that fills the Func. `regions` has that of the Func and those that it asked for."""
    stmts: list[Stmt] = []

    def describe(shape: str, owner: str, buffer: str, type_: Type, _: int) -> Expr:
        region = regions[owner]
        stmts.append(Touch(buffer, region))
        if owner not in graph.funcs:
            return descriptor_var(buffer)
        dims = [Dim(low, high - low + 1, shape_var(buffer, "stride", d)) for d, (low, high) in enumerate(region)]
        return _descriptor(shape, type_, first_address(buffer, dims), dims, stmts)

    _call(graph, func, f"{func.name}.call", describe, stmts)
    return stmts

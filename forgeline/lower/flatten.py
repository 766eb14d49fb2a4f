"""Turn coordinates into offsets.

f[x, y + 1]      ->      f[(x - f.min.0) + (y - f.min.1) * f.stride.1 + f.stride.1]
"""

from __future__ import annotations

import dataclasses
import functools

from forgeline.arith.affine import affine_of
from forgeline.ir.expr import ACCESSES, ZERO, Expr, Op
from forgeline.ir.module import Module, argument_dims
from forgeline.ir.stmt import Allocate, Atomic, Block, Dim, Prefetch, Stmt, Store
from forgeline.ir.types import INT32
from forgeline.ir.visit import map_stmt, rewrite


def flatten_accesses(module: Module) -> Module:
    if module.is_flat:
        return module
    layouts = {arg.name: argument_dims(arg.name, arg.dimensions) for arg in module.signature.arguments if arg.is_buffer}
    layouts |= {constant.name: constant.dims for constant in module.constants}
    return dataclasses.replace(module, body=flattened(module.body, layouts), is_flat=True)


def _offset(dims: tuple[Dim, ...], coordinates: tuple[Expr, ...]) -> Expr:
    offset = ZERO
    for dim, coordinate in zip(dims, coordinates, strict=True):
        # What is loaded goes in a term of its own, which leaves the rest for the simplifier to share.
        loaded, rest = affine_of(coordinate).split(lambda atom, _: atom.reads)
        offset += (rest.to_expr(INT32) - dim.min) * dim.stride
        if loaded.terms:
            offset += loaded.to_expr(INT32) * dim.stride
    return offset


def flattened(block: Block, layouts: dict[str, tuple[Dim, ...]]) -> Block:
    memo: dict[Expr, Expr] = {}

    def change(expr: Expr) -> Expr:
        if expr.op not in ACCESSES:
            return expr
        mask = expr.args[:1] if expr.op is Op.LOAD_IF else ()
        return expr.with_args((*mask, _offset(layouts[expr.data], expr.args[len(mask) :])))

    result: list[Stmt] = []
    for stmt in block:
        stmt = map_stmt(
            stmt,
            lambda e: rewrite(e, change, lambda part: part.reads, memo),
            functools.partial(flattened, layouts=layouts),
        )
        if isinstance(stmt, Allocate):
            layouts = layouts | {stmt.name: stmt.dims}
            memo.clear()
            stmt = dataclasses.replace(stmt, dims=())
        elif isinstance(stmt, Store | Atomic | Prefetch):
            stmt = dataclasses.replace(stmt, indices=(_offset(layouts[stmt.buffer], stmt.indices),))
        result.append(stmt)
    return tuple(result)

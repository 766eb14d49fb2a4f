"""Expand tile products into one loop, which keeps the whole result in vector registers.

c += a @ b      ->      totals = c
                        for k:  for each row i and vector j, written out:  totals[i, j] += x8(a[i, k]) * b[k, j]
                        c = totals
"""

from __future__ import annotations

import dataclasses

from forgeline.contract.target import Target
from forgeline.ir.expr import ZERO, Expr, cast, const, load, ramp, var
from forgeline.ir.module import Module
from forgeline.ir.stmt import Allocate, Block, For, Free, Memory, Stmt, Store, TileProduct
from forgeline.ir.types import INT64
from forgeline.ir.visit import map_stmts


def expand_tile_products(module: Module) -> Module:
    def expanded(stmt: Stmt) -> Stmt | Block:
        return _loop(stmt, module.target) if isinstance(stmt, TileProduct) else stmt

    return dataclasses.replace(module, body=map_stmts(module.body, expanded))


def _elements(tile: tuple[Expr, Expr], row: Expr, column: Expr, lanes: int = 1) -> Expr:
    first, stride = tile
    return load(first.data, first.type.with_lanes(lanes), ramp(first.args[0] + row * stride + column, 1, lanes))


def _loop(product: TileProduct, target: Target) -> Block:
    name, type_ = product.result[0].data, product.result[0].type
    (rows, columns), most = product.shape, target.float_vector_bytes // type_.bytes
    step = var(f"{name}.depth")
    before: list[Stmt] = []
    body: list[Stmt] = []
    after: list[Stmt] = []
    for row in map(const, range(rows)):
        factor = cast(type_, _elements(product.left, row, step))
        for column in range(0, columns, most):
            lanes, register = min(most, columns - column), f"{name}.total.{row}.{column}"
            kept = _elements(product.result, row, const(column), lanes)
            total = load(register, kept.type, ramp(ZERO, 1, lanes))
            term = cast(type_, _elements(product.right, step, const(column), lanes)) * factor
            before.append(Allocate(register, type_, const(lanes, INT64), memory=Memory.STACK))
            before.append(Store(register, total.args, const(0, kept.type) if product.replaces else kept))
            body.append(Store(register, total.args, total + term))
            after += [Store(name, kept.args, total), Free(register)]
    return (*before, For(step.data, ZERO, product.depth, tuple(body)), *after)

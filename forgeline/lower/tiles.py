"""Expand tile products into loops that any target can run.

c += a @ b      ->      for i, k:  vectorized j:  c[i, j] += a[i, k] * b[k, j]
"""

from __future__ import annotations

from forgeline.ir.expr import ZERO, Expr, cast, const, var
from forgeline.ir.stmt import Block, For, LoopKind, Stmt, Store, TileProduct
from forgeline.ir.visit import map_stmts


def expand_tile_products(block: Block) -> Block:
    return map_stmts(block, lambda stmt: _loops(stmt) if isinstance(stmt, TileProduct) else stmt)


def _element(tile: tuple[Expr, Expr], row: Expr, column: Expr) -> Expr:
    first, stride = tile
    return first.with_args([first.args[0] + row * stride + column])


def _loops(product: TileProduct) -> Stmt:
    name = product.result[0].data
    i, j, k = (var(f"{name}.tile.{axis}") for axis in "ijk")
    total = _element(product.result, i, j)
    term = cast(total.type, _element(product.left, i, k)) * cast(total.type, _element(product.right, k, j))
    rows, columns, depth = map(const, product.shape)
    lanes = For(j.data, ZERO, columns, (Store(name, total.args, total + term),), LoopKind.VECTORIZED)
    return For(i.data, ZERO, rows, (For(k.data, ZERO, depth, (lanes,)),))

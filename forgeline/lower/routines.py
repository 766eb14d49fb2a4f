"""Inline the module's routines, each just before the statement that calls it.

    f[x] = steps.0(x)      ->      allocate steps.1.n; ...; while ...: ...
                                   f[x] = steps.1.result.0

This comes late, so that until then a call is an expression like any other.
"""

from __future__ import annotations

import dataclasses
import itertools

from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import ACCESSES, ZERO, Expr, Op, const, load, node, var
from forgeline.ir.module import Module, Routine, result_buffer
from forgeline.ir.stmt import Allocate, Atomic, Block, Let, Memory, Stmt, Store
from forgeline.ir.types import INT64
from forgeline.ir.visit import map_exprs, map_stmt, map_stmts, own_exprs, rewrite
from forgeline.lower.flatten import flattened


def inline_routines(module: Module) -> Module:
    if not module.routines:
        return module
    constants = {constant.name: constant for routine in module.routines for constant in routine.constants}
    inliner = _Inliner(module.routines, is_flat=module.is_flat)
    body = map_stmts(module.body, inliner.statement)
    kernels = tuple(dataclasses.replace(each, body=map_stmts(each.body, inliner.statement)) for each in module.kernels)
    return dataclasses.replace(
        module, body=body, kernels=kernels, constants=(*module.constants, *constants.values()), routines=()
    )


class _Inliner:
    def __init__(self, routines: tuple[Routine, ...], *, is_flat: bool) -> None:
        self._is_flat = is_flat
        self._routines = {routine.name: routine for routine in routines}
        self._numbers = itertools.count(1)

    def statement(self, stmt: Stmt) -> Block:
        if not any(expr.has(Op.CALL) for expr in own_exprs(stmt)):
            return (stmt,)
        before: list[Stmt] = []
        results: dict[tuple[str, tuple[Expr, ...]], list[Expr]] = {}

        def inlined(expr: Expr) -> Expr:
            name, _, member = expr.data[0].rpartition(".") if expr.op is Op.CALL else ("", "", "")
            if name not in self._routines:
                return expr
            if isinstance(stmt, Atomic) and stmt.old in expr.free:
                raise ForgelineError(f"an atomic update of {stmt.buffer} cannot pass its old value to a function")
            if (name, expr.args) not in results:
                results[name, expr.args] = self._copy(self._routines[name], expr.args, before, isinstance(stmt, Store))
            return results[name, expr.args][int(member)]

        memo: dict[Expr, Expr] = {}
        changed = map_stmt(stmt, lambda expr: rewrite(expr, inlined, lambda part: part.has(Op.CALL), memo))
        return (*before, changed)

    def _copy(self, routine: Routine, args: tuple[Expr, ...], stmts: list[Stmt], is_used_at_once: bool) -> list[Expr]:
        """Add its statements under names of their own, and return its results."""
        prefix = f"{routine.name.partition('$')[0]}.{next(self._numbers)}."
        only = (ZERO,) if self._is_flat else ()
        results = [load(prefix + result_buffer(at), type_, *only) for at, type_ in enumerate(routine.results)]
        passed = {each: load(f"{prefix}.{each.data}", each.type, *only) for each in routine.parameters}
        stmts += [
            Allocate(each.data, each.type, const(1, INT64), (), Memory.STACK) for each in (*results, *passed.values())
        ]
        stmts += [Store(each.data, only, const(0, each.type)) for each in results]
        stmts += [Store(each.data, only, arg) for each, arg in zip(passed.values(), args, strict=True)]
        shared = {constant.name for constant in routine.constants}

        def own_expr(expr: Expr) -> Expr:
            if expr.op in ACCESSES and expr.data not in shared:
                return node(expr.op, expr.type, expr.args, prefix + expr.data)
            return passed.get(expr, expr)

        def own_stmt(stmt: Stmt) -> Stmt:
            if isinstance(stmt, Allocate):
                return dataclasses.replace(stmt, name=prefix + stmt.name)
            return dataclasses.replace(stmt, buffer=prefix + stmt.buffer) if isinstance(stmt, Store) else stmt

        body = routine.body
        if self._is_flat:
            layouts = {constant.name: constant.dims for constant in routine.constants}
            body = flattened(body, layouts | {result_buffer(at): () for at in range(len(results))})
        stmts += map_stmts(map_exprs(body, lambda expr: rewrite(expr, own_expr)), own_stmt)
        if is_used_at_once:
            return results
        stmts += [Let(f"{each.data}.value", each) for each in results]  # A kernel's extents cannot be loaded.
        return [var(f"{each.data}.value", each.type) for each in results]

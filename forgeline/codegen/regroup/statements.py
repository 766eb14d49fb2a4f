"""Apply the rewrites that suit a machine."""

from __future__ import annotations

from collections.abc import Collection

from forgeline.codegen.machine import Machine
from forgeline.codegen.regroup.gathers import merged_gathers
from forgeline.codegen.regroup.recurrences import carry_recurrences
from forgeline.codegen.regroup.shuffles import postponed_shuffles
from forgeline.ir.expr import Expr
from forgeline.ir.stmt import Block, Let, Stmt, Store
from forgeline.ir.visit import map_stmt, map_stmts, own_exprs, postorder


def regroup(body: Block, machine: Machine, may_overlap: Collection[str]) -> Block:
    body = carry_recurrences(body, may_overlap)
    if machine.family == "gpu":
        return body
    # NEON separates even and odd lanes as it loads them.
    rewrites = (merged_gathers, postponed_shuffles) if machine.family == "x86" else (merged_gathers,)

    def change(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Let | Store) and stmt.value.type.lanes > 1:
            for rewrite in rewrites:
                if replacements := rewrite(own_exprs(stmt)):
                    stmt = _replaced(stmt, replacements)
        return stmt

    return map_stmts(body, change)


def _replaced(stmt: Stmt, replacements: dict[Expr, Expr]) -> Stmt:
    """Replace nodes, also within the replacements of others."""
    done: dict[Expr, Expr] = {}
    for expr in postorder(own_exprs(stmt)):
        for part in postorder(replacements.get(expr, expr), lambda each: each not in done):
            done[part] = part.with_args([done[arg] for arg in part.args])
        done[expr] = done[replacements.get(expr, expr)]
    return map_stmt(stmt, done.__getitem__)

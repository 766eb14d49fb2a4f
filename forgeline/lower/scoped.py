"""A walk over statements that knows the lets, loops and conditions around each one."""

from __future__ import annotations

from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import Expr, var
from forgeline.ir.stmt import Assert, Block, Fault, For, If, Let, Stmt
from forgeline.ir.visit import AnyStmt, map_stmt


class ScopedRewriter:
    """Subclasses override `statement`, and call `descend` for what they leave as it is."""

    def __init__(self) -> None:
        self.simplify = Simplifier()
        self.facts = self.simplify.facts

    def statement(self, stmt: Stmt) -> Block:
        return (self.descend(stmt),)

    def expression(self, expr: Expr) -> Expr:
        return expr

    def block(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            result += self.statement(stmt)
            if isinstance(stmt, Let):
                self.facts.define(var(stmt.name, stmt.value.type), stmt.value)
            elif isinstance(stmt, Assert) and stmt.fault is Fault.CONSTRAINT:
                self.facts.assume(stmt.condition)
        return tuple(result)

    def descend(self, stmt: AnyStmt) -> AnyStmt:
        changed = map_stmt(stmt, self.expression)
        if isinstance(stmt, If):
            blocks = iter([self.branch(stmt, stmt.then, True), self.branch(stmt, stmt.otherwise, False)])
            return map_stmt(changed, None, lambda _: next(blocks))
        if not stmt.BLOCKS:
            return changed
        with self.simplify.scope():
            if isinstance(stmt, For):
                self.facts.enter_loop(stmt.name, stmt.begin, stmt.end)
            return map_stmt(changed, None, self.block)

    def branch(self, branch: If, block: Block, holds: bool) -> Block:
        if not block:
            return block
        with self.simplify.scope():
            self.facts.assume(branch.condition, holds)
            return self.block(block)

"""Writing a block statement by statement, for the front ends that make flat IR themselves."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from forgeline.ir.expr import Expr, Op, Operand, as_index, var
from forgeline.ir.stmt import Block, For, If, Let, LoopKind, Stmt, While


class Builder:
    """`pattern` makes a name from a hint and a number. Builders whose blocks will be nested need different ones."""

    def __init__(self, pattern: str = "{}${}") -> None:
        self.statements: list[Stmt] = []  # Of the innermost block that is open.
        self._pattern = pattern
        self._numbers = itertools.count()

    def finished(self) -> Block:
        return tuple(self.statements)

    def name(self, hint: str) -> str:
        return self._pattern.format(hint, next(self._numbers))

    def add(self, *statements: Stmt) -> None:
        self.statements += statements

    def let(self, value: Expr, hint: str = "t") -> Expr:
        """Compute a value here and now."""
        if value.op <= Op.VAR:
            return value
        name = self.name(hint)
        self.statements.append(Let(name, value))
        return var(name, value.type)

    @contextmanager
    def nested(self) -> Iterator[list[Stmt]]:
        """What is added meanwhile goes to the list."""
        outer, self.statements = self.statements, []
        try:
            yield self.statements
        finally:
            self.statements = outer

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.nested() as body:
            yield
        self.add(If(condition, tuple(body)))

    @contextmanager
    def repeat(self, condition: Expr) -> Iterator[None]:
        with self.nested() as body:
            yield
        self.add(While(condition, tuple(body)))

    @contextmanager
    def loop(self, hint: str, begin: Operand, end: Operand, kind: LoopKind = LoopKind.SERIAL) -> Iterator[Expr]:
        name = self.name(hint)
        with self.nested() as body:
            yield var(name)
        self.add(For(name, as_index(begin), as_index(end), tuple(body), kind))

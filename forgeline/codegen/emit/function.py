"""A function being emitted: the names in scope, the values already computed, and what must be undone on the way out.

How each operation and statement is emitted is looked up in a `Dialect`, which differs for host code and kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from forgeline.codegen.emit.program import Program
from forgeline.codegen.emit.unwind import Unwinder
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import Value
from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen
from forgeline.ir.expr import IMPURE, Expr, Op
from forgeline.ir.stmt import Block, Let, Stmt, Store

ExprTable = Mapping[Op | str, Callable[["Function", Expr], Value]]  # An intrinsic may be listed by its name.
OperandTable = Mapping[Op | str, Callable[["Function", Expr], Sequence[Expr]]]
StmtTable = Mapping[type[Stmt], Callable[["Function", Any], None]]
_INTRINSIC = Op.INTRINSIC  # Python 3.11 is slow to look a member up in its enum.


@frozen
class Dialect:
    place: str  # Where its code runs, for messages.
    expressions: ExprTable
    operands: OperandTable  # What to compute first, where that is not a node's `args`.
    statements: StmtTable
    prepare: Callable[[Function, Stmt], None] | None = None  # Runs before each statement.


class Loop(NamedTuple):
    next_turn: str
    done: str
    held: int  # How many cleanups were pending at its start.
    is_innermost: bool


def _truncate(table: dict[Any, Any], size: int) -> None:
    while len(table) > size:
        table.popitem()


class Function(Builder):
    """`resolve` supplies the names that the function does not bind. It runs in the prologue, once for each."""

    def __init__(self, program: Program, dialect: Dialect, resolve: Callable[[Function, str], Value | None]) -> None:
        super().__init__(program.unit)
        self.program = program
        self.dialect = dialect
        self.unwinder = Unwinder(self)
        self.loops: list[Loop] = []
        self.has_streamed = False  # Whether it has stores that need a fence before another thread can see them.
        self._resolve = resolve
        self._outer: dict[str, Value] = {}
        self._names: dict[str, Value] = {}
        self._hidden: list[tuple[str, Value | None]] = []
        self._pure: dict[Expr, Value] = {}
        self._loaded: dict[Expr, Value] = {}
        self._loaded_from: dict[frozenset[str], list[Expr]] = {}

    def finish(self, prefix: str, name: str, parameters: Sequence[Value], attributes: str = "") -> None:
        super().finish(prefix, name, parameters, attributes)
        del self.unwinder  # It points back here, and the cycle would leave the whole module to the garbage collector.

    def find(self, name: str) -> Value | None:
        if name in self._names:
            return self._names[name]
        if name not in self._outer:
            with self.prologue():
                found = self._resolve(self, name)
            if found is None:
                return None
            self._outer[name] = found
        return self._outer[name]

    def lookup(self, name: str) -> Value:
        found = self.find(name)
        if found is None:
            raise LookupError(f"{name} is not bound in {self.program.module.name}")
        return found

    def bind(self, name: str, value: Value) -> None:
        """Bind a name until the end of the scope."""
        if name in self._names or name in self._outer:
            self._pure = {expr: known for expr, known in self._pure.items() if name not in expr.free}
            self.forget_loads()
        self._hidden.append((name, self._names.get(name)))
        self._names[name] = value

    @property
    def in_innermost_loop(self) -> bool:
        return bool(self.loops) and self.loops[-1].is_innermost

    def is_invariant(self, value: Value) -> bool:
        """Whether this is an innermost loop, and the value is the same in each of its turns."""
        return self.in_innermost_loop and self.level(value) < self.depth

    def changes_fastest(self, expr: Expr) -> bool:
        """Whether this is an innermost loop, and the expression may change with each of its turns."""
        bound = (self._names[name] for name in expr.free if name in self._names)
        return self.in_innermost_loop and (bool(expr.reads) or not all(map(self.is_invariant, bound)))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Wrap code that does not dominate what follows it, or whose names must not outlast it."""
        pure, hidden = self._pure, len(self._hidden)
        sizes = [(table, len(table)) for table in (pure, self._loaded)]
        with self.conditional():
            yield
        self._pure = pure
        for table, size in sizes:
            _truncate(table, size)
        while len(self._hidden) > hidden:
            name, previous = self._hidden.pop()
            if previous is None:
                del self._names[name]
            else:
                self._names[name] = previous

    def _known(self, expr: Expr) -> Value | None:
        return (self._loaded if expr.reads else self._pure).get(expr)

    def value(self, root: Expr) -> Value:
        """Emit whatever part of an expression has not been computed. Operands go first, so this barely recurses."""
        known, stack = self._known, [root]
        while (result := known(root)) is None:
            expr = stack[-1]
            if expr is not root and known(expr) is not None:
                stack.pop()
                continue
            expansion = self.program.expansion(expr) if expr.args else None
            pending = len(stack)
            for operand in reversed(self._operands(expr) if expansion is None else (expansion,)):
                if known(operand) is None:
                    stack.append(operand)
            if len(stack) == pending:
                self._remember(expr, self._emit(expr) if expansion is None else self.value(expansion))
        return result

    def _operands(self, expr: Expr) -> Sequence[Expr]:
        special = self.dialect.operands.get(expr.data if expr.op is _INTRINSIC else expr.op)
        return expr.args if special is None else special(self, expr)

    def _emit(self, expr: Expr) -> Value:
        table = self.dialect.expressions
        emit = (table.get(expr.data) if expr.op is _INTRINSIC else None) or table.get(expr.op)
        if emit is None:
            raise ForgelineError(f"{self.program.module.name}: {expr.op.name.lower()} cannot run {self.dialect.place}")
        return emit(self, expr)

    def _remember(self, expr: Expr, value: Value) -> None:
        if expr.reads:
            self._loaded[expr] = value
            self._loaded_from.setdefault(expr.reads, []).append(expr)
        else:
            self._pure[expr] = value

    def forget_loads(self) -> None:
        self._loaded.clear()
        self._loaded_from.clear()

    def _forget_changed(self, stmt: Stmt) -> None:
        if not self._loaded_from:
            return
        if not isinstance(stmt, (Let, Store)) or any(IMPURE in reads for reads in self._loaded_from):
            self.forget_loads()
        elif isinstance(stmt, Store):
            changed = self.program.aliases(stmt.buffer)
            for reads in [reads for reads in self._loaded_from if not changed.isdisjoint(reads)]:
                for expr in self._loaded_from.pop(reads):
                    self._loaded.pop(expr, None)

    def block(self, statements: Block) -> None:
        self.forget_loads()
        with self.scope(), self.unwinder.scope():
            for stmt in statements:
                emit = self.dialect.statements.get(type(stmt))
                if emit is None:
                    kind = type(stmt).__name__.lower()
                    raise ForgelineError(f"{self.program.module.name}: {kind} cannot run {self.dialect.place}")
                if self.dialect.prepare is not None:
                    self.dialect.prepare(self, stmt)
                emit(self, stmt)
                self._forget_changed(stmt)
        self.forget_loads()

"""Walks over expressions and statements. Those over expressions use no recursion and see a shared node once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from forgeline.ir.expr import Expr, Op
from forgeline.ir.stmt import Allocate, Atomic, Block, For, Let, Stmt

AnyStmt = TypeVar("AnyStmt", bound=Stmt)


def postorder(roots: Expr | Iterable[Expr], enter: Callable[[Expr], object] | None = None) -> list[Expr]:
    """Each node once, operands first. A node for which `enter` is false is left out, with all below it."""
    order: list[Expr] = []
    done: dict[Expr, bool] = {}
    stack = [roots] if isinstance(roots, Expr) else list(roots)[::-1]
    while stack:
        expr = stack[-1]
        state = done.get(expr)
        if state is None and (enter is None or enter(expr)):
            done[expr] = False
            if expr.args:
                stack += expr.args[::-1]
                continue
            state = False
        stack.pop()
        if state is False:
            order.append(expr)
        done[expr] = True
    return order


def find(roots: Expr | Iterable[Expr], *ops: Op) -> list[Expr]:
    """The nodes with one of these operations, operands first."""
    mask = sum(1 << op for op in ops)
    return [expr for expr in postorder(roots, lambda e: e.ops & mask) if expr.op in ops]


def rewrite(
    root: Expr,
    change: Callable[[Expr], Expr],
    enter: Callable[[Expr], object] | None = None,
    memo: dict[Expr, Expr] | None = None,
) -> Expr:
    """Rebuild from the leaves up, passing each entered node, with its new operands, through `change`."""
    done = {} if memo is None else memo
    for expr in postorder(root, lambda e: e not in done and (enter is None or enter(e))):
        done[expr] = change(expr.with_args([done.get(arg, arg) for arg in expr.args]))
    return done.get(root, root)


def substitute(root: Expr, values: Mapping[str, Expr], memo: dict[Expr, Expr] | None = None) -> Expr:
    """Replace variables, all at once."""
    names = values.keys()
    if names.isdisjoint(root.free):
        return root
    return rewrite(
        root, lambda e: values[e.data] if e.op is Op.VAR else e, lambda e: not names.isdisjoint(e.free), memo
    )


def replace_nodes(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Replace whole subexpressions, outermost first."""
    return rewrite(root, lambda e: e, memo=dict(replacements))


def _map_field(value: Any, change: Callable[[Expr], Expr]) -> Any:
    if isinstance(value, Expr):
        return change(value)
    if isinstance(value, tuple):
        items = [_map_field(item, change) for item in value]
        return tuple(items) if type(value) is tuple else type(value)(*items)
    return value


def _collect_field(value: Any, found: list[Expr]) -> None:
    if isinstance(value, Expr):
        found.append(value)
    elif isinstance(value, tuple):
        for item in value:
            _collect_field(item, found)


def own_exprs(stmt: Stmt) -> list[Expr]:
    """The expressions of this statement itself, not of its blocks."""
    found: list[Expr] = []
    for field in stmt.EXPRS:
        value = getattr(stmt, field)
        if isinstance(value, Expr):
            found.append(value)
        else:
            _collect_field(value, found)
    return found


def own_blocks(stmt: Stmt) -> list[Block]:
    return [getattr(stmt, field) for field in stmt.BLOCKS]


def map_stmt(
    stmt: AnyStmt, exprs: Callable[[Expr], Expr] | None = None, blocks: Callable[[Block], Block] | None = None
) -> AnyStmt:
    """Change a statement's own expressions, then its blocks."""
    changes = {}
    if exprs is not None:
        for field in stmt.EXPRS:
            old = getattr(stmt, field)
            if (new := _map_field(old, exprs)) != old:
                changes[field] = new
    if blocks is not None:
        for field in stmt.BLOCKS:
            old = getattr(stmt, field)
            if (new := blocks(old)) is not old:
                changes[field] = new
    return dataclasses.replace(stmt, **changes) if changes else stmt  # type: ignore[type-var]


def map_exprs(block: Block, change: Callable[[Expr], Expr]) -> Block:
    """Change every expression in a block, at any depth."""
    return tuple([map_stmt(stmt, change, lambda inner: map_exprs(inner, change)) for stmt in block])


def map_stmts(block: Block, change: Callable[[Stmt], Stmt | Block]) -> Block:
    """Replace every statement, innermost first, by a statement or by several."""
    result: list[Stmt] = []
    for stmt in block:
        changed = change(map_stmt(stmt, None, lambda inner: map_stmts(inner, change)) if stmt.BLOCKS else stmt)
        result.extend(changed if isinstance(changed, tuple) else (changed,))
    return tuple(result)


def walk(block: Block) -> Iterator[Stmt]:
    """Every statement at any depth, in program order."""
    stack = list(block[::-1])
    while stack:
        stmt = stack.pop()
        yield stmt
        for field in stmt.BLOCKS[::-1]:
            stack.extend(getattr(stmt, field)[::-1])


def all_exprs(block: Block) -> list[Expr]:
    return [expr for stmt in walk(block) for expr in own_exprs(stmt)]


def substitute_block(block: Block, values: Mapping[str, Expr]) -> Block:
    """Replace variables that the block does not bind."""
    memo: dict[Expr, Expr] = {}
    return map_exprs(block, lambda expr: substitute(expr, values, memo))


def free_names(block: Block) -> set[str]:
    """The variables that a block takes from outside."""
    used: set[str] = set()
    for stmt in reversed(block):
        if isinstance(stmt, Let):
            used.discard(stmt.name)
        elif isinstance(stmt, Allocate):
            used.discard(f"{stmt.name}.buffer")
        for field in stmt.BLOCKS:
            used |= free_names(getattr(stmt, field)) - ({stmt.name} if isinstance(stmt, For) else set())
        for expr in own_exprs(stmt):
            used |= expr.free - {stmt.old} if isinstance(stmt, Atomic) else expr.free
    return used


def free_variables(block: Block) -> tuple[Expr, ...]:
    """The same as nodes, in the order of their names: the scalars of a kernel with this body."""
    outer = free_names(block)
    variables = {each.data: each for each in find(all_exprs(block), Op.VAR) if each.data in outer}
    return tuple(variables[name] for name in sorted(variables))

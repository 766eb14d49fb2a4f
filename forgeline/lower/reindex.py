"""Reading and changing how flat code addresses its buffers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from forgeline.ir.expr import ACCESSES, Expr
from forgeline.ir.stmt import Allocate, Atomic, Block, Free, Launch, Prefetch, Stmt, Store, Transfer, written_buffer
from forgeline.ir.visit import map_stmt, own_exprs, rewrite, walk


def reindexed(block: Block, buffer: str, change: Callable[[Expr], Expr]) -> Block:
    """Pass the offset of every access to one buffer through `change`."""
    memo: dict[Expr, Expr] = {}

    def access(expr: Expr) -> Expr:
        if expr.op not in ACCESSES or expr.data != buffer:
            return expr
        return expr.with_args((*expr.args[:-1], change(expr.args[-1])))

    def statement(stmt: Stmt) -> Stmt:
        stmt = map_stmt(stmt, lambda e: rewrite(e, access, lambda part: buffer in part.reads, memo), nested)
        if isinstance(stmt, Store | Atomic | Prefetch) and stmt.buffer == buffer:
            return dataclasses.replace(stmt, indices=(change(stmt.indices[0]),))
        return stmt

    def nested(inner: Block) -> Block:
        return tuple([statement(stmt) for stmt in inner])

    return nested(block)


def end_of_life(block: Block, position: int) -> int:
    """Where the allocation at a position of a block is freed."""
    allocation = block[position]
    assert isinstance(allocation, Allocate)
    return next((end for end in range(position, len(block)) if block[end] == Free(allocation.name)), len(block))


def buffers_read(block: Block) -> set[str]:
    return {buffer for stmt in walk(block) for expr in own_exprs(stmt) for buffer in expr.reads}


def buffers_written(block: Block) -> set[str]:
    return {buffer for stmt in walk(block) if (buffer := written_buffer(stmt))}


def own_buffers(stmt: Stmt) -> set[str]:
    """Every buffer that the statement itself mentions."""
    found = {buffer for expr in own_exprs(stmt) for buffer in expr.reads}
    if isinstance(stmt, Store | Atomic | Prefetch | Transfer):
        found.add(stmt.buffer)
    elif isinstance(stmt, Launch):
        found.update(stmt.buffers)
    return found

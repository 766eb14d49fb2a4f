"""Prepare vectorized loops: one of each nest keeps its lanes, and what is allocated inside gets a place for each.

vectorized x in 0..8:                   vectorized x in 0..8:
    allocate t[3]                           allocate t[24]
    t[i] = ...                              t[8 * i + x] = ...
"""

from __future__ import annotations

import dataclasses

from forgeline.ir.expr import Op, var
from forgeline.ir.stmt import Allocate, Atomic, Block, For, LoopKind, Stmt, Store
from forgeline.ir.visit import map_stmt, map_stmts, walk
from forgeline.lower.reindex import reindexed


def _is_vectorized(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind is LoopKind.VECTORIZED


def unnest_vector_loops(block: Block) -> Block:
    """The widest loop that the last store moves with stays vectorized; the others are unrolled."""
    result = []
    for stmt in block:
        loops = (
            [inner for inner in walk((stmt,)) if isinstance(inner, For) and _is_vectorized(inner)]
            if _is_vectorized(stmt)
            else []
        )
        if len(loops) < 2:
            result.append(map_stmt(stmt, None, unnest_vector_loops))
            continue
        stores = [inner for inner in walk((stmt,)) if isinstance(inner, Store | Atomic)]
        places = (
            {name: -d for d, index in reversed(list(enumerate(stores[-1].indices))) for name in index.free}
            if stores
            else {}
        )
        kept = max(loops, key=lambda loop: (loop.name in places, loop.end.data, places.get(loop.name, 0))).name

        def unrolled(inner: Stmt, kept: str = kept) -> Stmt:
            is_other = isinstance(inner, For) and _is_vectorized(inner) and inner.name != kept
            return dataclasses.replace(inner, kind=LoopKind.UNROLLED) if isinstance(inner, For) and is_other else inner

        result += map_stmts((stmt,), unrolled)
    return tuple(result)


def widen_allocations(block: Block) -> Block:
    def widened(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, For) or not _is_vectorized(stmt):
            return stmt
        allocations = [inner for inner in walk(stmt.body) if isinstance(inner, Allocate)]
        if any(inner.size.op is not Op.CONST for inner in allocations):
            return dataclasses.replace(stmt, kind=LoopKind.SERIAL)
        lanes, lane, body = stmt.end.data, var(stmt.name), stmt.body
        for name in dict.fromkeys(inner.name for inner in allocations):
            body = reindexed(body, name, lambda index: index * lanes + lane)
        return dataclasses.replace(stmt, body=map_stmts(body, lambda inner: _larger(inner, lanes)))

    return map_stmts(block, widened)


def _larger(stmt: Stmt, lanes: int) -> Stmt:
    return dataclasses.replace(stmt, size=stmt.size * lanes) if isinstance(stmt, Allocate) else stmt

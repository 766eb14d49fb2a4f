"""Prepare vectorized loops: one of each nest keeps its lanes, and what is allocated inside gets a place for each.

vectorized x in 0..8:                   vectorized x in 0..8:
    allocate t[3]                           allocate t[24]
    t[i] = ...                              t[8 * i + x] = ...
"""

from __future__ import annotations

import dataclasses

from forgeline.ir.expr import Op, const, var
from forgeline.ir.stmt import Allocate, Atomic, Block, For, Let, LoopKind, Stmt, Store
from forgeline.ir.visit import map_stmt, map_stmts, own_exprs, walk
from forgeline.lower.reductions import as_reduction
from forgeline.lower.reindex import reindexed


def _is_vectorized(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind is LoopKind.VECTORIZED


def folds_its_lanes(loop: For) -> bool:
    """Whether all that a vectorized loop does is reduce its lanes into one element."""
    *lets, store = loop.body
    is_plain = all(isinstance(let, Let) and not let.value.reads for let in lets)
    if not is_plain or not isinstance(store, Store) or as_reduction(store) is None:
        return False
    return all(index.free.isdisjoint(varying_names(loop)) for index in store.indices)


def varying_names(loop: For) -> set[str]:
    """The variables in a loop that may differ between its turns."""
    varying = {loop.name}
    for stmt in walk(loop.body):
        if isinstance(stmt, Let | For) and any(e.reads or not varying.isdisjoint(e.free) for e in own_exprs(stmt)):
            varying.add(stmt.name)
    return varying


def unnest_vector_loops(block: Block) -> Block:
    """The widest loop that the last store moves with stays vectorized, and so do reductions inside it."""
    return tuple(
        _unnested(stmt) if _is_vectorized(stmt) else map_stmt(stmt, None, unnest_vector_loops) for stmt in block
    )


def _unnested(nest: Stmt) -> Stmt:
    loops = [stmt for stmt in walk((nest,)) if isinstance(stmt, For) and _is_vectorized(stmt)]
    if len(loops) == 1:
        return nest
    stores = [stmt.indices for stmt in walk((nest,)) if isinstance(stmt, Store | Atomic)] or [()]
    places = {name: -dimension for dimension, index in reversed(list(enumerate(stores[-1]))) for name in index.free}
    widest = max(loops, key=lambda loop: (loop.name in places, loop.end.data, places.get(loop.name, 0)))
    kept = {widest.name} | {loop.name for loop in walk(widest.body) if isinstance(loop, For) and folds_its_lanes(loop)}

    def unrolled(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and _is_vectorized(stmt) and stmt.name not in kept:
            return dataclasses.replace(stmt, kind=LoopKind.UNROLLED)
        return stmt

    return map_stmts((nest,), unrolled)[0]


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
    return (
        dataclasses.replace(stmt, size=const(stmt.size.data * lanes, stmt.size.type))
        if isinstance(stmt, Allocate)
        else stmt
    )

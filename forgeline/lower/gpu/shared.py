"""Pack a kernel's shared allocations, so that those that are never alive together use the same memory.

    allocate f[64]; allocate g[16]              f at byte 0; g at byte 256
    free(f); allocate h[32]             ->      h at byte 0

Each starts at a multiple of 16 bytes.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import ZERO, Expr, cast, maximum
from forgeline.ir.stmt import Allocate, Block, Free, Memory, Stmt
from forgeline.ir.types import INT32
from forgeline.ir.visit import map_stmts, own_blocks, walk

_ALIGNMENT = 16


class Packing(NamedTuple):
    body: Block
    total_bytes: Expr
    slots: dict[str, int]  # Allocations in one slot overlap.


def pack_shared_memory(body: Block, simplify: Simplifier) -> Packing:
    rivals: dict[str, set[str]] = {}
    _find_rivals(body, set(), rivals)
    slots: dict[str, int] = {}
    for name, others in rivals.items():
        slots[name] = min(set(range(len(rivals))) - {slots[other] for other in others if other in slots})
    sizes = [ZERO] * len(set(slots.values()))
    for stmt in walk(body):
        if isinstance(stmt, Allocate) and stmt.memory is Memory.SHARED:
            size = (cast(INT32, stmt.size) * stmt.type.bytes + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
            sizes[slots[stmt.name]] = simplify(maximum(sizes[slots[stmt.name]], size))

    def placed(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Allocate) or stmt.memory is not Memory.SHARED:
            return stmt
        return dataclasses.replace(stmt, offset=simplify(sum(sizes[: slots[stmt.name]], ZERO)))

    return Packing(map_stmts(body, placed), simplify(sum(sizes, ZERO)), slots)


def _find_rivals(block: Block, outer: set[str], rivals: dict[str, set[str]]) -> None:
    live = set(outer)
    for stmt in block:
        if isinstance(stmt, Allocate) and stmt.memory is Memory.SHARED:
            rivals.setdefault(stmt.name, set()).update(live)
            for other in live:
                rivals[other].add(stmt.name)
            live.add(stmt.name)
        elif isinstance(stmt, Free):
            live.discard(stmt.name)
        for inner in own_blocks(stmt):
            _find_rivals(inner, live, rivals)

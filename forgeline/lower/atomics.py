"""Make plain stores of atomic updates that nothing can race with.

for r: atomic hist[inp[r]] = old + 1      ->      for r: hist[inp[r]] = hist[inp[r]] + 1
"""

from __future__ import annotations

import functools

from forgeline.arith.affine import affine_of
from forgeline.ir.expr import Expr, load, var
from forgeline.ir.stmt import Allocate, Atomic, Block, Critical, For, LoopKind, Stmt, Store
from forgeline.ir.visit import map_stmt, substitute
from forgeline.lower.lanes import varying_names
from forgeline.lower.reductions import as_reduction

_IN_ORDER = (LoopKind.SERIAL, LoopKind.UNROLLED)


def relax_atomics(block: Block, loops: tuple[For, ...] = (), depths: dict[str, int] | None = None) -> Block:
    """`loops` are the concurrent loops around the block, and `depths` how many were around each allocation."""
    depths = dict(depths or {})
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Allocate):
            depths[stmt.name] = len(loops)
        elif isinstance(stmt, Atomic) and all(_is_harmless(loop, stmt) for loop in loops[depths.get(stmt.buffer, 0) :]):
            old = load(stmt.buffer, stmt.value.type, *stmt.indices)
            stmt = Store(stmt.buffer, stmt.indices, substitute(stmt.value, {stmt.old: old}))
        elif isinstance(stmt, Critical) and not loops:
            result += stmt.body
            continue
        inner = (*loops, stmt) if isinstance(stmt, For) and stmt.kind not in _IN_ORDER else loops
        result.append(map_stmt(stmt, None, functools.partial(relax_atomics, loops=inner, depths=depths)))
    return tuple(result)


def _is_harmless(loop: For, update: Atomic) -> bool:
    """Whether the lanes of a vectorized loop each have an element of their own, or can be reduced to one."""
    if loop.kind is not LoopKind.VECTORIZED:
        return False
    lane, varying = var(loop.name), varying_names(loop)

    def is_fixed(expr: Expr) -> bool:
        return not expr.reads and varying.isdisjoint(expr.free)

    def is_own(index: Expr) -> bool:
        atoms = affine_of(index).terms
        return lane in atoms and all(atom is lane or is_fixed(atom) for atom in atoms)

    return any(map(is_own, update.indices)) or (all(map(is_fixed, update.indices)) and as_reduction(update) is not None)

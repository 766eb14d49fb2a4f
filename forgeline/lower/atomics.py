"""Make plain stores of atomic updates that nothing can race with.

for r: atomic hist[inp[r]] = old + 1      ->      for r: hist[inp[r]] = hist[inp[r]] + 1
"""

from __future__ import annotations

from forgeline.arith.affine import affine_of
from forgeline.ir.expr import Expr, load, var
from forgeline.ir.stmt import Allocate, Atomic, Block, Critical, For, Let, LoopKind, Stmt, Store
from forgeline.ir.visit import map_stmt, own_exprs, substitute, walk

_IN_ORDER = (LoopKind.SERIAL, LoopKind.UNROLLED)


def relax_atomics(block: Block, loops: tuple[For, ...] = (), depths: dict[str, int] | None = None) -> Block:
    """`loops` are the concurrent loops around the block, and `depths` how many were around each allocation."""
    depths = dict(depths or {})
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Allocate):
            depths[stmt.name] = len(loops)
        elif isinstance(stmt, Atomic) and all(_separates(loop, stmt) for loop in loops[depths.get(stmt.buffer, 0) :]):
            old = load(stmt.buffer, stmt.value.type, *stmt.indices)
            stmt = Store(stmt.buffer, stmt.indices, substitute(stmt.value, {stmt.old: old}))
        elif isinstance(stmt, Critical) and not loops:
            result += stmt.body
            continue
        inner = (*loops, stmt) if isinstance(stmt, For) and stmt.kind not in _IN_ORDER else loops
        result.append(map_stmt(stmt, None, lambda body, inner=inner: relax_atomics(body, inner, depths)))  # type: ignore[misc]
    return tuple(result)


def _separates(loop: For, update: Atomic) -> bool:
    """Whether the lanes of a vectorized loop each have an element of their own."""
    if loop.kind is not LoopKind.VECTORIZED:
        return False
    lane = var(loop.name)

    def is_own(index: Expr) -> bool:
        atoms = affine_of(index).terms
        return lane in atoms and all(
            atom is lane or (not atom.reads and atom.free.isdisjoint(inside)) for atom in atoms
        )

    inside = _varying_lets(loop)
    return any(map(is_own, update.indices))


def _varying_lets(loop: For) -> set[str]:
    varying = {loop.name}
    for stmt in walk(loop.body):
        if isinstance(stmt, Let | For) and any(e.reads or not varying.isdisjoint(e.free) for e in own_exprs(stmt)):
            varying.add(stmt.name)
    return varying

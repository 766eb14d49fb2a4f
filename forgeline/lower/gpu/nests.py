"""Questions about nests of GPU loops."""

from __future__ import annotations

from forgeline.ir.stmt import Block, For, LoopKind, Stmt
from forgeline.ir.visit import own_blocks, walk

ON_GPU = (LoopKind.GPU_BLOCK, LoopKind.GPU_THREAD)


def is_loop(stmt: Stmt, kind: LoopKind) -> bool:
    return isinstance(stmt, For) and stmt.kind is kind


def has_threads(block: Block) -> bool:
    return any(is_loop(stmt, LoopKind.GPU_THREAD) for stmt in walk(block))


def outermost_loops(block: Block, kind: LoopKind) -> list[For]:
    found = []
    for stmt in block:
        if isinstance(stmt, For) and stmt.kind is kind:
            found.append(stmt)
        else:
            found += [loop for inner in own_blocks(stmt) for loop in outermost_loops(inner, kind)]
    return found


def nesting(block: Block, kind: LoopKind) -> int:
    return max([1 + nesting(loop.body, kind) for loop in outermost_loops(block, kind)], default=0)

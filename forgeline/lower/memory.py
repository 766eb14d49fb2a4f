"""Choose where the host's allocations live, and end each one after its last use.

    allocate f[64]; allocate g[n]               allocate f[64] on the stack; allocate g[n] on the heap
    g[x] = f[x]                         ->      g[x] = f[x]; free(f)
    out[x] = g[x]                               out[x] = g[x]; free(g)

Only a small size that is constant goes on the stack.
"""

from __future__ import annotations

import dataclasses
import functools

from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import Op
from forgeline.ir.stmt import Allocate, Block, Free, Memory, Stmt
from forgeline.ir.visit import map_stmt, map_stmts
from forgeline.lower.reindex import own_buffers

_STACK_BYTES = {Memory.AUTO: 16 << 10, Memory.STACK: 256 << 10}


def choose_host_memory(block: Block) -> Block:
    def chosen(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Allocate):
            return stmt
        if stmt.memory is Memory.SHARED:
            raise ForgelineError(
                f"{stmt.name} is stored in GPU shared memory, but outside any gpu_blocks loop. Compute it at one.",
                stmt.site,
            )
        if stmt.memory not in _STACK_BYTES:
            return stmt
        fits = stmt.size.op is Op.CONST and stmt.size.data * stmt.type.bytes <= _STACK_BYTES[stmt.memory]
        return dataclasses.replace(stmt, memory=Memory.STACK if fits else Memory.HEAP)

    return map_stmts(block, chosen)


def free_early(block: Block) -> Block:
    """Also drops the allocations that nothing uses."""
    return _free_early(block, set())


def _free_early(block: Block, used: set[str]) -> Block:
    """`used` gathers the outer buffers that the block mentions."""
    own = {stmt.name for stmt in block if isinstance(stmt, Allocate)}
    live: set[str] = set()
    result: list[Stmt] = []
    for stmt in reversed(block):
        if isinstance(stmt, Free):
            continue
        if isinstance(stmt, Allocate):
            if stmt.name not in live:
                continue
            live.remove(stmt.name)
        mentioned = own_buffers(stmt)
        stmt = map_stmt(stmt, None, functools.partial(_free_early, used=mentioned))
        result += [Free(name) for name in sorted((mentioned - live) & own)]
        result.append(stmt)
        live |= mentioned
    used |= live
    return tuple(result[::-1])

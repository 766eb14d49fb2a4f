"""Put a barrier before each step of a kernel that touches memory which other threads may still be using.

    step: f[thread] = inp[thread]               f[thread] = inp[thread]
    step: out[thread] = f[31 - thread]    ->    barrier; out[thread] = f[31 - thread]

A loop whose turns may conflict in this way ends with one too.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from forgeline.contract.frozen import frozen
from forgeline.ir.stmt import Allocate, Barrier, Block, For, Memory, Stmt
from forgeline.ir.visit import map_stmt, walk
from forgeline.lower.reindex import buffers_read, buffers_written


@frozen(slots=True)
class Step(Stmt):
    """Work that each thread does on its own. All threads reach every statement outside of one."""

    body: Block
    BLOCKS = ("body",)


class _Traffic(NamedTuple):
    reads: frozenset[int | str] = frozenset()
    writes: frozenset[int | str] = frozenset()

    def conflicts(self, later: _Traffic) -> bool:
        return not (self.writes.isdisjoint(later.reads | later.writes) and self.reads.isdisjoint(later.writes))


def insert_barriers(body: Block, slots: dict[str, int]) -> Block:
    """Also dissolves the steps."""
    private = {stmt.name for stmt in walk(body) if isinstance(stmt, Allocate) and stmt.memory is Memory.STACK}

    def places(buffers: set[str]) -> frozenset[int | str]:
        return frozenset(slots.get(name, name) for name in buffers - private)

    def fenced(block: Block) -> Block:
        result: list[Stmt] = []
        earlier = _Traffic()
        for stmt in block:
            own = _Traffic(places(buffers_read((stmt,))), places(buffers_written((stmt,))))
            if earlier.conflicts(own):
                result.append(Barrier())
                earlier = _Traffic()
            earlier = _Traffic(earlier.reads | own.reads, earlier.writes | own.writes)
            if isinstance(stmt, Step):
                result += stmt.body
                continue
            stmt = map_stmt(stmt, None, fenced)
            if isinstance(stmt, For) and not own.writes.isdisjoint(own.reads):
                stmt = dataclasses.replace(stmt, body=(*stmt.body, Barrier()))
            result.append(stmt)
        return tuple(result)

    return fenced(body)

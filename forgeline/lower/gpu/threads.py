"""Rewrite the loops of a kernel as what one thread does.

    gpu_thread y in 0..10:                  f.y, f.x = thread // 34, thread % 34
        gpu_thread x in 0..34: f[...]       f[...]
    gpu_thread y in 0..8:             ->    g.y, g.x = thread // 32, thread % 32
        gpu_thread x in 0..32: g[...]       if g.y < 8: g[...]

A block is one row of threads, which each nest of loops cuts up in its own way, so that every stage gets whole
warps on neighbouring elements. Guards are pushed down to the work, so that barriers can stand outside them.
"""

from __future__ import annotations

import dataclasses
import functools

from forgeline.arith.simplify import Simplifier
from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen
from forgeline.ir.expr import ONE, TRUE, ZERO, Expr, Op, cast, eq, lt, maximum, var
from forgeline.ir.stmt import Allocate, Block, For, Free, If, Let, LoopKind, Memory, Stmt, Store
from forgeline.ir.types import INT32
from forgeline.ir.visit import map_stmt, walk
from forgeline.lower.gpu.barriers import Step
from forgeline.lower.gpu.nests import has_threads, nesting, outermost_loops
from forgeline.lower.reindex import end_of_life, reindexed
from forgeline.lower.simplify import loop_label

THREAD = var(".thread")
BLOCKS = tuple(var(f".block.{axis}") for axis in "xyz")
_LARGEST_PRIVATE_BYTES = 64 << 10


@frozen
class _Team:
    """The threads that run some code together."""

    size: Expr
    rank: Expr  # Of this thread among them.
    is_active: Expr = TRUE
    number: Expr = ZERO  # Of the team within its block.
    count: Expr = ONE  # Of such teams in a block.


class ThreadMapper:
    """Afterwards `scratch` has the allocations that the host must make, each for one block."""

    def __init__(self, kernel: For, largest: dict[int | str, Expr], simplify: Simplifier) -> None:
        self._largest = largest
        self._simplify = simplify
        self._per_thread = {THREAD.data}  # The variables that differ between the threads of a block.
        self.scratch: dict[str, Allocate] = {}
        self._extents: dict[int, Expr] = {}
        self.threads = self._threads_for(kernel.body)
        self.body = self._shared((kernel,), _Team(self.threads, THREAD))
        self.grid = [self._extents.get(axis, ONE) for axis in range(len(BLOCKS))]

    def _threads_for(self, block: Block) -> Expr:
        loops = outermost_loops(block, LoopKind.GPU_THREAD)
        counts = [self._largest[id(loop)] * self._threads_for(loop.body) for loop in loops]
        return self._simplify(functools.reduce(maximum, counts, ONE))

    def _shared(self, block: Block, team: _Team) -> Block:
        """Statements that every thread of a team passes through."""
        is_parallel = [has_threads((stmt,)) or nesting((stmt,), LoopKind.GPU_BLOCK) > 0 for stmt in block]
        count = max([position + 1 for position, found in enumerate(is_parallel) if found], default=0)
        result: list[Stmt] = []
        sliced: dict[str, Expr] = {}
        for stmt, parallel in zip(block[:count], is_parallel, strict=False):
            if parallel:
                result += self._parallel(stmt, team)
            elif isinstance(stmt, Allocate):
                result.append(self._allocation(stmt, team, sliced))
            elif isinstance(stmt, Let | Free):
                if isinstance(stmt, Let) and not self._per_thread.isdisjoint(stmt.value.free):
                    self._per_thread.add(stmt.name)
                result.append(stmt)
            else:
                result += self._by_one_thread((stmt,), team)
        outer = {stmt.name for stmt in block[:count] if isinstance(stmt, Allocate)}
        rest = tuple(stmt for stmt in block[count:] if not (isinstance(stmt, Free) and stmt.name in outer))
        return _offset((*result, *self._by_one_thread(rest, team)), sliced)

    def _by_one_thread(self, block: Block, team: _Team) -> Block:
        return (Step((If(team.is_active & eq(team.rank, 0), self._private(block, team)),)),) if block else ()

    def _private(self, block: Block, team: _Team) -> Block:
        sliced: dict[str, Expr] = {}
        result = [
            self._allocation(stmt, team, sliced, is_private=True)
            if isinstance(stmt, Allocate)
            else map_stmt(stmt, None, lambda inner: self._private(inner, team))
            for stmt in block
        ]
        return _offset(tuple(result), sliced)

    def _allocation(self, stmt: Allocate, team: _Team, sliced: dict[str, Expr], *, is_private: bool = False) -> Stmt:
        size = self._simplify(self._largest[stmt.name])
        fits_a_thread = size.op is Op.CONST and size.data * stmt.type.bytes <= _LARGEST_PRIVATE_BYTES
        if fits_a_thread and (stmt.memory is Memory.STACK or (is_private and stmt.memory is Memory.AUTO)):
            return dataclasses.replace(stmt, size=size, memory=Memory.STACK)
        sliced[stmt.name] = team.number * cast(INT32, size)
        stmt = dataclasses.replace(stmt, size=self._simplify(size * cast(size.type, team.count)))
        if stmt.memory is Memory.SHARED or (stmt.memory is not Memory.HEAP and not is_private):
            return dataclasses.replace(stmt, memory=Memory.SHARED)
        self.scratch[stmt.name] = stmt
        return dataclasses.replace(stmt, memory=Memory.DEVICE)

    def _parallel(self, stmt: Stmt, team: _Team) -> Block:
        if isinstance(stmt, For) and stmt.kind is LoopKind.GPU_BLOCK:
            return self._block_loop(stmt, team)
        if isinstance(stmt, For) and stmt.kind is LoopKind.GPU_THREAD:
            extent, width = self._simplify(self._largest[id(stmt)]), self._threads_for(stmt.body)
            turn = team.rank // width
            self._per_thread.add(stmt.name)
            is_active = team.is_active & lt(turn, stmt.end - stmt.begin)
            inner = _Team(width, team.rank % width, is_active, team.number * extent + turn, team.count * extent)
            return _own_scope((Let(stmt.name, stmt.begin + turn), *self._shared(stmt.body, inner)))
        if isinstance(stmt, If) and (
            stmt.condition.has(Op.LOAD) or not self._per_thread.isdisjoint(stmt.condition.free)
        ):
            sides = ((stmt.then, stmt.condition), (stmt.otherwise, ~stmt.condition))
            teams = [(block, dataclasses.replace(team, is_active=team.is_active & holds)) for block, holds in sides]
            return tuple(inner for block, part in teams for inner in _own_scope(self._shared(block, part)))
        if isinstance(stmt, For) and not self._per_thread.isdisjoint(stmt.begin.free):
            self._per_thread.add(stmt.name)
        if isinstance(stmt, For) and not self._per_thread.isdisjoint(self._simplify(stmt.end - stmt.begin).free):
            raise ForgelineError(
                f"{loop_label(stmt)} holds a gpu_threads loop, but its extent differs between the threads of a block. "
                "Reorder it inside the thread loops, or bound it.",
                stmt.site,
            )
        return (map_stmt(stmt, None, lambda inner: self._shared(inner, team)),)

    def _block_loop(self, loop: For, team: _Team) -> Block:
        axis = nesting(loop.body, LoopKind.GPU_BLOCK)
        if axis >= len(BLOCKS) or team.rank is not THREAD:
            reason = "at most three can be nested" if team.rank is THREAD else "it is inside a gpu_threads loop"
            raise ForgelineError(f"{loop_label(loop)} cannot be a gpu_blocks loop: {reason}.", loop.site)
        inner = outermost_loops(loop.body, LoopKind.GPU_BLOCK)
        inside = {id(stmt) for each in inner for stmt in walk(each.body)}
        for stmt in walk(loop.body) if inner else ():
            if isinstance(stmt, Allocate | Store) and id(stmt) not in inside:
                raise ForgelineError(
                    f"a Func that is computed or stored at {loop_label(loop)} would be shared by several GPU blocks. "
                    f"Use the innermost gpu_blocks loop, {loop_label(inner[-1])}, and no gpu_blocks of its own.",
                    stmt.site if isinstance(stmt, Allocate) else loop.site,
                )
        extent = self._largest[id(loop)]
        self._extents[axis] = self._simplify(maximum(self._extents.get(axis, extent), extent))
        body = (Let(loop.name, loop.begin + BLOCKS[axis]), *self._shared(loop.body, team))
        return (If(lt(BLOCKS[axis], loop.end - loop.begin), body),)


def _own_scope(block: Block) -> Block:
    return (If(TRUE, block),) if block else ()


def _offset(block: Block, sliced: dict[str, Expr]) -> Block:
    for position in range(len(block)):
        if isinstance(stmt := block[position], Allocate) and stmt.name in sliced:
            end = end_of_life(block, position)
            block = (
                block[:position] + reindexed(block[position:end], stmt.name, sliced[stmt.name].__add__) + block[end:]
            )
    return block

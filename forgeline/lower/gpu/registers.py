"""Keep a block's allocation in registers when each thread touches only elements of its own.

allocate acc[128]                           allocate acc[4] in each thread
gpu_thread x in 0..32:                ->    gpu_thread x in 0..32:
    acc[x + 96] = ...                           acc[3] = ...
"""

from __future__ import annotations

import dataclasses

from forgeline.arith.affine import affine_of
from forgeline.ir.expr import ACCESSES, Expr, Op, const, var
from forgeline.ir.stmt import Allocate, Atomic, Block, For, LoopKind, Memory, Stmt, Store
from forgeline.ir.visit import find, map_stmt, own_exprs
from forgeline.lower.gpu.nests import has_threads, is_loop, outermost_loops
from forgeline.lower.reindex import end_of_life, reindexed
from forgeline.lower.scoped import ScopedRewriter

_MOST_AUTOMATIC_ELEMENTS = 128
_Digit = tuple[int, int]  # (step, extent): a thread loop's variable is `index // step % extent`.


def privatize_allocations(block: Block, *, is_in_kernel: bool = False) -> Block:
    def nested(stmt: Stmt) -> Stmt:
        inside = is_in_kernel or is_loop(stmt, LoopKind.GPU_BLOCK)
        return map_stmt(stmt, None, lambda inner: privatize_allocations(inner, is_in_kernel=inside))

    result = [nested(stmt) for stmt in block]
    for position, stmt in enumerate(result if is_in_kernel else ()):
        if isinstance(stmt, Allocate) and stmt.memory in (Memory.AUTO, Memory.STACK):
            end = end_of_life(tuple(result), position)
            rest = tuple(result[position + 1 : end])
            if has_threads(rest):
                result[position:end] = _privatized(stmt, rest) or (dataclasses.replace(stmt, memory=Memory.AUTO), *rest)
    return tuple(result)


def _privatized(allocation: Allocate, rest: Block) -> Block | None:
    if allocation.size.op is not Op.CONST:
        return None
    survey = _Survey(allocation.name)
    survey.block(rest)
    if len(survey.digits) != 1 or None in survey.digits:
        return None
    size, offsets = survey.largest + 1, survey.offsets.values()
    is_cheap = size <= _MOST_AUTOMATIC_ELEMENTS and all(offset.op is Op.CONST for offset in offsets)
    if allocation.memory is Memory.AUTO and not is_cheap:
        return None
    private = dataclasses.replace(allocation, size=const(size, allocation.size.type), memory=Memory.STACK)
    return (private, *reindexed(rest, allocation.name, survey.offsets.__getitem__))


class _Survey(ScopedRewriter):
    """Finds the digits that the threads are in each access, or None, and the offset without them."""

    def __init__(self, buffer: str) -> None:
        super().__init__()
        self._buffer = buffer
        self._threads: list[For] = []
        self.digits: set[tuple[_Digit, ...] | None] = set()
        self.offsets: dict[Expr, Expr] = {}
        self.largest = 0

    def statement(self, stmt: Stmt) -> Block:
        indices = [access.args[-1] for access in find(own_exprs(stmt), *ACCESSES) if access.data == self._buffer]
        if isinstance(stmt, Store | Atomic) and stmt.buffer == self._buffer:
            indices += stmt.indices
        self.digits.update(map(self._digits_of, indices))
        outer = self._threads
        if isinstance(stmt, For) and stmt.kind is LoopKind.GPU_THREAD:
            self._threads = [*outer, stmt]
        self.descend(stmt)
        self._threads = outer
        return ()

    def _digits_of(self, index: Expr) -> tuple[_Digit, ...] | None:
        loops = self._threads
        inner_counts = [len(outermost_loops(loop.body, LoopKind.GPU_THREAD)) for loop in loops]
        if inner_counts != [1] * (len(loops) - 1) + [0] or any(loop.end.op is not Op.CONST for loop in loops):
            return None
        steps = {loop.name: affine_of(index).terms.get(var(loop.name), 0) for loop in loops}
        offset = index
        for loop in sorted(loops, key=lambda each: -steps[each.name]):
            step, extent = steps[loop.name], loop.end.data
            if extent == 1:
                continue
            if step <= 0 or self.simplify(offset // step % extent) is not var(loop.name):
                return None
            offset = self.simplify(offset % step + offset // (step * extent) * step)
        largest = self.simplify.upper_bound(offset)
        if largest is None or self.offsets.setdefault(index, offset) is not offset:
            return None
        self.largest = max(self.largest, largest)
        return tuple((steps[loop.name], loop.end.data) for loop in loops)

"""A stream as a state machine: one function that goes on from where it stopped, until it has filled the arrays.

    for i in range(n):              point = state.resume; i = state.i
        yield i                     if point == 0: i = 0
                                    loop:
                                        if point == 0: leave unless i < n
                                        if point == 0: items[count++] = i; if count == capacity: save i and 1; return
                                        else: point = 0
                                        i += 1

While `point` is not 0, control is on its way back to that yield, and skips all else. So loops stay loops, and one that
has no yield is as it would be in a function.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from forgeline.contract.signature import Signature, StateField
from forgeline.ir.expr import FALSE, ONE, ZERO, const, constant_of, eq, le, load, select
from forgeline.ir.module import CAPACITY_BUFFER, COUNT_BUFFER, result_buffer, state_buffer
from forgeline.ir.stmt import Allocate, Block, If, Memory, Return, Stmt, Store
from forgeline.ir.types import INT32, Type
from forgeline.lang.script.code import Code, Local
from forgeline.lang.script.flow import Region, Yield, yield_points
from forgeline.lang.script.liveness import live_across_yields

RESUME = "resume$"
_FINISHED = -1
_MOST_BYTES_IN_STATE = 4096


class Machine(NamedTuple):
    state: tuple[StateField, ...]
    allocations: tuple[Allocate, ...]
    body: list[Stmt]


def _field(name: str, type_: Type = INT32) -> Local:
    return Local(state_buffer(name), type_)


def caller_allocations(signature: Signature) -> Block:
    """The memory that is the caller's, but for the state."""
    capacity = load(CAPACITY_BUFFER, INT32)
    counts = [Local(CAPACITY_BUFFER, INT32), Local(COUNT_BUFFER, INT32)]
    items = [Local(result_buffer(at), Type.parse(name), (capacity,)) for at, name in enumerate(signature.result_types)]
    return tuple(local.allocation(Memory.CALLER) for local in (*counts, *items))


def build_machine(code: Code, signature: Signature) -> Machine:
    live_at = live_across_yields(code.block)
    live = frozenset[str]().union(*live_at.values())
    saved = [local for local in code.locals if local.name in live and not local.shape]
    state = [StateField(RESUME, "value", INT32.name)]
    state += [StateField(each.name, "buffer" if each.is_buffer else "value", each.type) for each in signature.arguments]
    state += [StateField(local.name, "value", local.type.name) for local in saved]
    allocations = [_field(RESUME).allocation(Memory.CALLER)]
    allocations += [_field(local.name, local.type).allocation(Memory.CALLER) for local in saved]
    resumer = _Resumer(code, {point: [each for each in saved if each.name in live_at[point]] for point in live_at})
    start: list[Stmt] = [Store(resumer.point.data, (), load(state_buffer(RESUME), INT32))]
    for local in code.locals:
        memory = Memory.AUTO
        if not local.shape and local.name != resumer.point.data:
            value = load(state_buffer(local.name), local.type) if local.name in live else const(0, local.type)
            start.append(Store(local.name, (), value))
        elif local.shape and not local.fits_in(_MOST_BYTES_IN_STATE):
            memory = Memory.KEPT
            state.append(StateField(local.name, "memory", local.type.name))
        elif local.shape and local.name in live:
            memory = Memory.CALLER
            state.append(StateField(local.name, "value", local.type.name, constant_of(local.size)))
        allocations.append(local.allocation(memory))
    body = [*start, *resumer.block(code.block), *resumer.stop(_FINISHED)]
    return Machine(tuple(state), tuple(allocations), body)


class _Resumer:
    def __init__(self, code: Code, saved_at: dict[int, list[Local]]) -> None:
        self.point = code.variable("point", INT32)
        self._count = code.variable("count", INT32)
        self._is_running = eq(self.point, ZERO)
        self._saved_at = saved_at

    def stop(self, point: int) -> Block:
        saves = [
            Store(state_buffer(each.name), (), load(each.name, each.type)) for each in self._saved_at.get(point, ())
        ]
        return (*saves, Store(state_buffer(RESUME), (), const(point)), Store(COUNT_BUFFER, (), self._count))

    def block(self, block: Sequence[Stmt]) -> Block:
        """It is entered only while running, or on the way to one of its own yields. Those are numbered in order."""
        result: list[Stmt] = []
        last = max(yield_points(block), default=0)
        passed = 0
        for has_yield, group in itertools.groupby(block, lambda stmt: bool(yield_points([stmt]))):
            stmts = tuple(group)
            if not has_yield:
                result += stmts if passed == last else [If(self._is_running, stmts)]
                continue
            for stmt in stmts:
                passed = max(yield_points([stmt]))
                resumed = self._statement(stmt)
                result.append(resumed if passed == last else If(le(self.point, passed), (resumed,)))
        return tuple(result)

    def _statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, Region):
            return dataclasses.replace(stmt, body=self.block(stmt.body))
        if isinstance(stmt, If):
            points = yield_points(stmt.then)
            condition = select(self._is_running, stmt.condition, le(self.point, max(points)) if points else FALSE)
            return If(condition, self.block(stmt.then), self.block(stmt.otherwise))
        assert isinstance(stmt, Yield)
        stores = [Store(result_buffer(position), (self._count,), value) for position, value in enumerate(stmt.values)]
        is_full = eq(self._count, load(CAPACITY_BUFFER, INT32))
        produce = (
            *stores,
            Store(self._count.data, (), self._count + ONE),
            If(is_full, (*self.stop(stmt.point), Return())),
        )
        return If(self._is_running, produce, (Store(self.point.data, (), ZERO),))

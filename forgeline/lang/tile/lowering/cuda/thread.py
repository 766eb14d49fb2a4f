"""The code of one GPU thread as it is being written, with its block's shared memory and barriers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from forgeline.ir.builder import Builder
from forgeline.ir.expr import FALSE, TRUE, ZERO, Expr, Op, binary, const, eq, shuffle, var
from forgeline.ir.gpus import warp_shuffle
from forgeline.ir.stmt import Allocate, Barrier, Block, If, Memory, Stmt
from forgeline.ir.types import INT64, Type
from forgeline.lang.tile.lowering.cuda.layout import WARP_SIZE, WIDEST_BYTES, Layout

THREAD = var(".thread")  # Its number among those that work on one tile.
_SMALL_BYTES = 1024  # Exchanges up to this size get memory of their own, which saves them a barrier.


class Shared(NamedTuple):
    name: str
    offset: int  # In bytes, from the start of the block's shared memory.


def plus(a: Expr, b: Expr | int) -> Expr:
    """A sum whose constant part comes last, where it can join an address."""
    if not isinstance(b, Expr) or b.op is Op.CONST:
        number = b.data if isinstance(b, Expr) else b
        if a.op is Op.CONST:
            return const(a.data + number, a.type)
        if a.op is Op.ADD and a.args[1].op is Op.CONST:
            return plus(a.args[0], a.args[1].data + number)
        return a + number if number else a
    if a.op is Op.CONST:
        return plus(b, a)
    for inner, other in ((a, b), (b, a)):
        if inner.op is Op.ADD and inner.args[1].op is Op.CONST:
            return plus(plus(inner.args[0], other), inner.args[1])
    return a + b


def times(a: Expr, b: Expr) -> Expr:
    """A product that keeps a constant part of `a` apart."""
    if a.op is Op.ADD and a.args[1].op is Op.CONST:
        return plus(times(a.args[0], b), times(a.args[1], b))
    if a.op is Op.CONST and b.op is Op.CONST:
        return const(a.data * b.data, a.type)
    for factor, other in ((a, b), (b, a)):
        if factor.op is Op.CONST and factor.data in (0, 1):
            return other if factor.data else factor
    return a * b


def both(conditions: Iterable[Expr]) -> Expr:
    result = TRUE
    for condition in dict.fromkeys(conditions):
        if condition is FALSE:
            return FALSE
        if condition is not TRUE:
            result = condition if result is TRUE else result & condition
    return result


def unpacked(vector: Expr) -> list[Expr]:
    return [vector] if vector.type.lanes == 1 else [shuffle((vector,), (lane,)) for lane in range(vector.type.lanes)]


def from_thread_bits(weights: Sequence[int]) -> Expr:
    """The XOR of `weights[i]` over the bits i that are set in the thread's number."""
    masks: dict[int, int] = {}  # The bits that move by each distance.
    for source, weight in enumerate(weights):
        for target in range(weight.bit_length()):
            if weight >> target & 1:
                masks[target - source] = masks.get(target - source, 0) | 1 << source
    total = ZERO
    for distance, mask in masks.items():
        part = THREAD & mask
        if distance:
            part = binary(Op.SHL if distance > 0 else Op.SHR, part, abs(distance))
        total = part if total is ZERO else binary(Op.XOR, total, part)
    return total


def position(layout: Layout, axis: str) -> Expr:
    """Of the thread's first register along an axis."""
    return from_thread_bits([1 << bit[1] if bit and bit[0] == axis else 0 for bit in layout.threads])


def is_first_copy(layout: Layout) -> Expr:
    """True in one thread of each set that holds the same elements."""
    copies = sum(1 << place for place, bit in enumerate(layout.threads) if bit is None)
    return eq(THREAD & copies, 0) if copies else TRUE


class Thread(Builder):
    """Every thread of the block runs every statement that is added, so barriers and shuffles may stand anywhere."""

    def __init__(self, warps: int) -> None:
        super().__init__(".{}.{}")
        self.warps = warps
        self.loop_depth = 0
        self.has_barriers = False
        self.needs_all_warps = True  # For what has been added since the last barrier.
        self._placed: list[Allocate] = []
        self._small: list[Allocate] = []
        self._live: dict[str, int] = {}  # Where each reservation ends.
        self._most_bytes = 0
        self._is_released_memory_in_use = False
        self._has_own_slots = False  # In this block.

    def lets(self, values: Sequence[Expr], hint: str = "t") -> tuple[Expr, ...]:
        named = {value: self.let(value, hint) for value in dict.fromkeys(values)}
        return tuple(named[value] for value in values)

    def add_if(self, condition: Expr, statements: Sequence[Stmt]) -> None:
        """Add work that only some threads do."""
        if condition is TRUE:
            self.add(*statements)
        elif condition is not FALSE and statements:
            self.add(If(condition, tuple(statements)))

    @contextmanager
    def nested(self, *, is_loop: bool = False) -> Iterator[list[Stmt]]:
        """Gather the statements of a loop's body or of a branch."""
        outer = self.statements, self._has_own_slots, self._is_released_memory_in_use
        self.statements, self._has_own_slots = [], False
        self.loop_depth += is_loop
        yield self.statements
        if self._has_own_slots and self.loop_depth and self.statements.count(Barrier()) < 2:
            self.barrier()  # Or a quick thread could write a slot again before a slow one has read it.
        self.loop_depth -= is_loop
        self.needs_all_warps = True
        self.statements, self._has_own_slots = outer[:2]
        self._is_released_memory_in_use |= outer[2]

    def barrier(self) -> None:
        self.add(Barrier())
        self.needs_all_warps = False
        self.has_barriers, self._is_released_memory_in_use = True, False

    def from_lane(self, value: Expr, lane: Expr) -> Expr:
        return self.let(warp_shuffle(value, lane), "lane")

    def from_partner(self, value: Expr, lane_bit: int) -> Expr:
        return self.from_lane(value, binary(Op.XOR, THREAD & (WARP_SIZE - 1), 1 << lane_bit))

    def registers(self, type_: Type, count: int) -> str:
        """A buffer that stays in registers as long as its indices are constants."""
        name = self.name("carried")
        self.add(Allocate(name, type_, const(count, INT64), memory=Memory.STACK))
        return name

    def reserve(self, type_: Type, count: int, alignment: int = WIDEST_BYTES) -> Shared:
        """Shared memory that may be written at once, and is the caller's until `release`."""
        if self._is_released_memory_in_use or (self.loop_depth and self.statements[-1:] != [Barrier()]):
            self.barrier()
        start = -(-max(self._live.values(), default=0) // alignment) * alignment
        name = self.name("shared")
        self._live[name] = start + count * type_.bytes
        self._most_bytes = max(self._most_bytes, self._live[name])
        self._placed.append(Allocate(name, type_, const(count, INT64), memory=Memory.SHARED, offset=const(start)))
        return Shared(name, start)

    def release(self, name: str) -> None:
        """Other threads may still be reading it."""
        self._is_released_memory_in_use |= self._live.pop(name, None) is not None

    def for_exchange(self, type_: Type, count: int) -> str:
        """Shared memory to write, then read after one barrier, and then release."""
        if count * type_.bytes > _SMALL_BYTES:
            return self.reserve(type_, count).name
        self._has_own_slots = True
        self._small.append(Allocate(self.name("slot"), type_, const(count, INT64), memory=Memory.SHARED))
        return self._small[-1].name

    def shared_memory(self) -> tuple[Block, int]:
        """The allocations that must open the kernel, and the bytes that they take."""
        allocations, end = list(self._placed), self._most_bytes
        for each in self._small:
            start = -(-end // WIDEST_BYTES) * WIDEST_BYTES
            allocations.append(Allocate(each.name, each.type, each.size, memory=Memory.SHARED, offset=const(start)))
            end = start + each.size.data * each.type.bytes
        return tuple(allocations), end

"""A block of threads: who each one is, the memory that they share, and sums across them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from forgeline.ir.expr import Expr, Op, binary, const, eq, lt, ne, select
from forgeline.ir.gpus import BLOCK_ID, THREAD_ID, WARP_SIZE, warp_shuffle
from forgeline.ir.stmt import Allocate, Barrier, Memory
from forgeline.ir.types import INT64, Type
from forgeline.lang.element.lowering.code import Array, Code
from forgeline.lang.element.model import CHUNK_BYTES

FEW_THREADS = 256
# Three chunks for each thread and some indices. The oldest GPUs have that much, and newer ones stay fully occupied.
_SHARED_BYTES_OF_A_THREAD = 58


def _rounded(size: int) -> int:
    return -(-size // CHUNK_BYTES) * CHUNK_BYTES


class Threads:
    """Shared memory is handed out in order. When it runs out, all of it is reclaimed behind a barrier."""

    def __init__(self, code: Code, size: int) -> None:
        self.code, self.size, self.warps = code, size, size // WARP_SIZE
        self.rank = code.let(THREAD_ID, "thread")
        self.block = code.let(BLOCK_ID, "block")
        self.lane, self.warp = code.let(self.rank % WARP_SIZE, "lane"), code.let(self.rank // WARP_SIZE, "warp")
        self.shared_bytes = self.resident_blocks = 0
        self.settle: Callable[[], None] = lambda: None  # Finishes with whatever still waits in shared memory.
        self._used = 0

    def barrier(self) -> None:
        self.code.add(Barrier())

    def has_room(self, *sizes: int) -> bool:
        return self._used + sum(map(_rounded, sizes)) <= self.size * _SHARED_BYTES_OF_A_THREAD

    def make_room(self, *sizes: int) -> None:
        if not self.has_room(*sizes):
            self.reclaim()

    def reclaim(self) -> None:
        if self._used:
            self.settle()
            self.barrier()
            self._used = 0

    def shared(self, hint: str, type_: Type, count: int) -> Array:
        self.make_room(count * type_.bytes)
        name = self.code.name(hint)
        self.code.add(Allocate(name, type_, const(count, INT64), memory=Memory.SHARED, offset=const(self._used)))
        self._used += _rounded(count * type_.bytes)
        self.shared_bytes = max(self.shared_bytes, self._used)
        return Array(name, type_)

    def from_lane(self, value: Expr, lane: Expr) -> Expr:
        return self.code.let(warp_shuffle(value, lane), "fetched")

    @contextmanager
    def summed(self, values: Sequence[Expr]) -> Iterator[Expr]:
        """Sum up to 32 values over the block, in a fixed order. Thread k enters with the sum of value k.

        While a lane has several values, it gives half of them to a partner and takes the partner's other half, so
        that 32 sums cost 31 shuffles and not 160.
        """
        code, count = self.code, 1 << (len(values) - 1).bit_length()
        held = [*values, *[const(0, values[0].type)] * (count - len(values))]
        for distance in (16, 8, 4, 2, 1):
            partner, half = binary(Op.XOR, self.lane, distance), len(held) // 2
            is_upper = ne(self.lane & distance, 0)
            pairs = list(zip(held[:half], held[half:], strict=False))
            trades = [(select(is_upper, b, a), select(is_upper, a, b)) for a, b in pairs] or [(held[0], held[0])]
            held = [code.let(kept + self.from_lane(given, partner), "sum") for kept, given in trades]
        sharers, sums = WARP_SIZE // count, self.shared("sums", values[0].type, self.warps * count)
        with code.when(eq(self.lane % sharers, 0)):
            code.add(sums.at(self.warp * count + self.lane // sharers).store(held[0]))
        self.barrier()
        with code.when(lt(self.rank, len(values))):
            terms = [sums.at(self.rank + warp * count).load() for warp in range(self.warps)]
            while len(terms) > 1:
                terms = [a + b for a, b in zip(terms[::2], terms[1::2], strict=True)]
            yield code.let(terms[0], "sum")

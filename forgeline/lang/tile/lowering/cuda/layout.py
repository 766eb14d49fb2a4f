"""Where each element of a tile lives: in which register, of which lane, of which warp.

A tile's sizes are rounded up to powers of two, so an element's place in it is a set of bits. A layout says which of
those each bit of the register's, the lane's and the warp's number supplies. Eight neighbours a thread, in a row of 512:

    registers = (n, 0), (n, 1), (n, 2)      lanes = (n, 3) ... (n, 7)      warps = (n, 8), None

`None` supplies nothing: threads that differ only there hold copies. Coalesced rows, the fragments of tensor cores, and
what is left of either after a reduction are all of this form.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from forgeline.ir.expr import Expr
from forgeline.lang.tile.program import Axis

LANE_BITS = 5
WARP_SIZE = 1 << LANE_BITS
WIDEST_BYTES = 16  # Of one access.
THREAD_REGISTERS, _BLOCK_REGISTERS = 255, 64 << 10

Bit = tuple[str, int]  # An axis's name, and a bit of the position along it.


def log2(size: int) -> int:
    """Rounded up."""
    return max(size - 1, 0).bit_length()


def most_registers(warps: int) -> int:
    """For each thread of a block."""
    return min(THREAD_REGISTERS, _BLOCK_REGISTERS // (warps * WARP_SIZE))


def bits_of(*axes: Axis) -> list[Bit]:
    """Lowest first, axis after axis. Their sizes are constants."""
    return [(axis.name, bit) for axis in axes for bit in range(log2(axis.size.data))]


def in_binary(bits: Iterable[Bit | None]) -> dict[Bit, int]:
    """What each bit is worth in a number that is made of them, lowest first."""
    return {bit: 1 << place for place, bit in enumerate(bits) if bit}


class Layout(NamedTuple):
    """No bit is supplied twice. One that is not supplied is 0."""

    registers: tuple[Bit, ...]
    lanes: tuple[Bit | None, ...]
    warps: tuple[Bit | None, ...]

    @property
    def threads(self) -> tuple[Bit | None, ...]:
        """What each bit of the thread's number in its block supplies."""
        return self.lanes + self.warps

    @property
    def bits(self) -> list[Bit]:
        return [bit for bit in (*self.registers, *self.threads) if bit]

    @property
    def size(self) -> int:
        """The number of elements in one thread."""
        return 1 << len(self.registers)

    def of_registers(self, weights: Mapping[Bit, int]) -> list[int]:
        """For each register, the XOR of the weights of its bits."""
        found = [0]
        for bit in self.registers:
            weight = weights.get(bit, 0)
            found += [each ^ weight for each in found]
        return found

    def offsets(self, axis: str) -> list[int]:
        """What each register adds to the thread's position along an axis."""
        return self.of_registers({bit: 1 << bit[1] for bit in self.registers if bit[0] == axis})

    def run(self, axis: str) -> int:
        """How many neighbours along an axis each thread holds."""
        bits = 0
        while (axis, bits) in self.registers:
            bits += 1
        return 1 << bits

    def groups(self, bits: Sequence[Bit]) -> list[list[int]]:
        """The sets of registers that differ only in these bits. The first of them counts fastest within a set."""
        steps = [0]
        for bit in bits:
            steps += [step + (1 << self.registers.index(bit)) for step in steps]
        return [[first + step for step in steps] for first in range(self.size) if not first & steps[-1]]

    def mapped(self, change: Callable[[Bit], Bit | None]) -> Layout:
        """With each bit renamed, or dropped where `change` gives None."""
        registers = tuple(new for bit in self.registers if (new := change(bit)) is not None)
        lanes, warps = (tuple(bit and change(bit) for bit in bits) for bits in (self.lanes, self.warps))
        return Layout(registers, lanes, warps)

    def without(self, bits: Collection[Bit]) -> Layout:
        return self.mapped(lambda bit: None if bit in bits else bit)

    def along(self, shape: Iterable[Axis]) -> Layout:
        """That of a value with only these axes, whose elements are then in the threads that need them."""
        names = {axis.name for axis in shape}
        return self.mapped(lambda bit: bit if bit[0] in names else None)


def blocked(
    axes: Sequence[Axis], run: int, warps: int, last_warps: Sequence[Bit | None] = (), joined: Collection[str] = ()
) -> Layout:
    """A layout that suits memory in which the axes follow each other in this order, innermost first.

    A thread holds up to `run` neighbours, and then lanes, warps and further registers take the next bits in turn.
    `last_warps` fixes what the last bits of the warp's number supply. The others keep off the `joined` axes if they
    can, since a reduction between warps needs a barrier.
    """
    bits = [bit for bit in bits_of(*axes) if bit not in last_warps]
    free = log2(warps) - len(last_warps)
    together = min(log2(run), sum(bit[0] == axes[0].name for bit in bits), max(len(bits) - LANE_BITS - free, 0))
    lanes, rest = bits[together : together + LANE_BITS], bits[together + LANE_BITS :]
    in_warps = sorted(rest, key=lambda bit: bit[0] in joined)[:free]
    registers = (*bits[:together], *(bit for bit in rest if bit not in in_warps))
    return Layout(registers, _padded(lanes, LANE_BITS), (*_padded(in_warps, free), *last_warps))


def _padded(bits: Sequence[Bit], count: int) -> tuple[Bit | None, ...]:
    return (*bits, *[None] * (count - len(bits)))


class Fragment(NamedTuple):
    """One thread's part of a tile: a scalar for each register."""

    layout: Layout
    values: tuple[Expr, ...]

    def spread(self, layout: Layout) -> tuple[Expr, ...]:
        """A value for each register of a layout that has this one's bits in the same threads, and perhaps more."""
        return tuple(self.values[register] for register in layout.of_registers(in_binary(self.layout.registers)))

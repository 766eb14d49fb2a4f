"""Scattered sums that do not depend on the order in which blocks run.

The blocks leave their totals in memory, and note the largest exponent that is bound for each scalar. Each total is then
rounded to a grid just coarse enough for all of that scalar's to add up in a float64 with no error, so that atomic
additions may come in any order. For float64, what the rounding left is summed likewise on a finer grid.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from forgeline.ir.expr import (
    STRICT,
    Expr,
    Op,
    binary,
    bitcast,
    cast,
    const,
    intrinsic,
    le,
    lt,
    maximum,
    node,
    select,
    var,
)
from forgeline.ir.stmt import Atomic
from forgeline.ir.types import FLOAT64, INT32, UINT32, UINT64
from forgeline.lang.element.lowering.call import Packed
from forgeline.lang.element.lowering.code import Array
from forgeline.lang.element.lowering.cuda.places import atomic_add
from forgeline.lang.element.model import COUNT, Access, Chunk

if TYPE_CHECKING:
    from forgeline.lang.element.lowering.cuda import CudaCall

_FRACTION_BITS = 52
_LARGEST_EXPONENT = 2046  # As stored; one more means an infinity or a NaN.


def _on_grid(value: Expr, exponent: Expr) -> Expr:
    """Rounded as it is in a sum with that exponent. Past the largest, it is left as it is."""
    bits = binary(Op.SHL, cast(UINT64, exponent), _FRACTION_BITS) | 1 << _FRACTION_BITS - 1
    large = bitcast(FLOAT64, bits)
    rounded = node(Op.SUB, FLOAT64, (node(Op.ADD, FLOAT64, (value, large), STRICT), large), STRICT)
    return select(le(exponent, _LARGEST_EXPONENT), rounded, value)


class ExactSums:
    def __init__(self, call: CudaCall, access: Access) -> None:
        self._call, self._access, self._out = call, access, call.arrays[access.name]
        code, capacity = call.code, self._out.capacity

        def like_out(hint: str, first: Expr) -> Packed:
            return Packed(code.allocate(f"{access.name}.{hint}", first.type, capacity, access.rows), capacity)

        self._totals = call.scratch_for(access, "totals", COUNT)
        self._exponents = like_out("exponents", const(0))
        self._sums = [like_out("grid", const(0, FLOAT64)) for _ in range(1 + (access.type is FLOAT64))]
        with call.each("zero", capacity * access.rows) as scalar:
            code.add(
                *(each.memory.at(scalar).store(const(0, each.memory.type)) for each in (self._exponents, *self._sums))
            )

    def note(self, chunk: Chunk, k: Expr, row: Expr, element: Expr, total: Expr) -> None:
        exponent = cast(INT32, binary(Op.SHR, bitcast(UINT64, cast(FLOAT64, total)), _FRACTION_BITS)) & 0x7FF
        largest = self._exponents.row(chunk, element).at(k)
        self._call.code.add(
            self._totals.row(chunk, row).at(k).store(total),
            Atomic(largest.buffer, (largest.origin,), "$old", maximum(var("$old"), exponent)),
        )

    def finish(self, live: dict[Chunk, list[bool]]) -> None:
        call, code = self._call, self._call.code
        scalars = [(chunk, k) for chunk, flags in live.items() for k, is_live in enumerate(flags) if is_live]
        spare_bits = const(34) - cast(INT32, intrinsic("count_leading_zeros", UINT32, cast(UINT32, call.blocks)))
        with call.each("round", COUNT) as row:
            distinct = code.let(Array(self._access.indices, UINT32).at(row * 2).load(), "index")
            with code.when(lt(distinct, cast(UINT32, self._out.capacity))):
                for chunk, k in scalars:
                    self._add(chunk, k, row, cast(INT32, distinct), spare_bits)
        with call.each("add", self._out.capacity) as element:
            for chunk, k in scalars:
                out, sums = (
                    self._out.row(chunk, element).at(k),
                    [each.row(chunk, element).at(k).load() for each in self._sums],
                )
                code.add(out.store(cast(FLOAT64, out.load()) + sum(sums[1:], sums[0])))

    def _add(self, chunk: Chunk, k: int, row: Expr, element: Expr, spare_bits: Expr) -> None:
        code = self._call.code
        left = code.let(cast(FLOAT64, self._totals.row(chunk, row).at(k).load()), "total")
        exponent = code.let(self._exponents.row(chunk, element).at(k).load() + spare_bits, "exponent")
        for sums in self._sums:
            part = code.let(_on_grid(left, exponent), "part")
            code.add(atomic_add(sums.row(chunk, element).at(k), part))
            left = select(le(exponent, _LARGEST_EXPONENT), node(Op.SUB, FLOAT64, (left, part), STRICT), 0)
            exponent = maximum(exponent - _FRACTION_BITS - 1 + spare_bits, 1)

"""Block sizes that suit a CPU, from what each one's axes are used for."""

from __future__ import annotations

import math
from typing import Any

from forgeline.contract.target import Target
from forgeline.ir.expr import constant_of
from forgeline.lang.tile import program as p
from forgeline.lang.tile.visit import values, walk

_LONG_AXIS = 2048  # What a length that is given at run time is taken to be.
_TRANSPOSED_SIDE = 64

# The rows, columns and depth of a product; the elements of any other tile; and the most of them along a dense axis.
_PLANS = (
    ((256, 256, 256), 8192, 2048),
    ((256, 128, 256), 2048, 2048),
    ((128, 128, 256), 32768, 4096),
    ((128, 256, 512), 16384, 16384),
    ((512, 256, 256), 4096, 512),
    ((64, 64, 256), 1024, 1024),
)


def suggested_configs(program: p.Program, target: Target) -> list[dict[str, Any]]:
    found = dict.fromkeys(tuple(_Chooser(program).sizes(*plan)) for plan in _PLANS)
    return [{"block_sizes": list(sizes)} for sizes in found]


class _Chooser:
    def __init__(self, program: p.Program) -> None:
        self._program = program
        self._numbers = {p.block_variable(number).data: number for number in range(len(program.block_sizes))}
        self._chosen = {number: each.given for number, each in enumerate(program.block_sizes) if each.given}
        self._shapes = sorted({v.shape: None for v in values(program.body).values() if v.shape}, key=len, reverse=True)

    def sizes(self, product: tuple[int, int, int], elements: int, longest: int) -> list[int]:
        operations = list(walk(self._program.body))
        dots = [op for op in operations if isinstance(op, p.Dot)]
        for dot in dots:
            *batch, rows, columns = dot.result.shape
            for axis, size in (*zip((rows, columns, dot.axis), product, strict=True), *((axis, 1) for axis in batch)):
                # Chained products also keep what lies between them.
                self._choose(axis, size // 2 if len(dots) > 1 and axis == rows else size)
        last = [op.indices[-1].axis for op in operations if isinstance(op, p.Load | p.Store) and op.indices]
        for shape in self._shapes:
            self._fill(shape, [axis for axis in shape if axis in last], elements, longest)
        for number in range(len(self._program.block_sizes)):
            self._set(number, longest)
        return [self._chosen[number] for number in range(len(self._program.block_sizes))]

    def _fill(self, shape: p.Shape, dense: list[p.Axis], elements: int, longest: int) -> None:
        if self._is_transposed(shape):
            for axis in dense:
                self._choose(axis, _TRANSPOSED_SIDE)
        for axis in reversed(shape):
            known = math.prod(self._size(other) or 1 for other in shape)
            room = max(elements // known, 1)
            self._choose(axis, min(room, longest) if axis == shape[-1] and len(shape) > 1 else room)

    def _is_transposed(self, shape: p.Shape) -> bool:
        """Whether the arrays that have all these axes disagree about which is dense."""
        accesses = [op for op in walk(self._program.body) if isinstance(op, p.Load | p.Store)]
        whole = [op for op in accesses if len(shape) > 1 and {index.axis for index in op.indices} >= set(shape)]
        return len({op.indices[-1].axis for op in whole}) > 1

    def _size(self, axis: p.Axis) -> int | None:
        numbers = [self._numbers[name] for name in axis.size.free if name in self._numbers]
        if numbers:
            return self._chosen.get(min(numbers))
        return axis.piece or constant_of(axis.size) or _LONG_AXIS

    def _choose(self, axis: p.Axis, size: int) -> None:
        for name in sorted(axis.size.free & self._numbers.keys()):
            self._set(self._numbers[name], size)

    def _set(self, number: int, size: int) -> None:
        limits = self._program.block_sizes[number]
        size = 1 << size.bit_length() - 1
        if limits.extent is not None:
            size = min(size, 1 << max(limits.extent - 1, 0).bit_length())
        self._chosen.setdefault(number, max(min(size, limits.high or size), limits.low))

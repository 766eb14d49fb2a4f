"""Block sizes that suit a CPU, from what each one's axes are used for."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from forgeline.contract.target import Target
from forgeline.ir.expr import ONE, constant_of
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.totals import with_early_totals
from forgeline.lang.tile.lowering.cpu.workspace import LONGEST_WHOLE_AXIS
from forgeline.lang.tile.visit import values, walk

_LONG_AXIS = 4096  # What a length that is given at run time is taken to be.
_TRANSPOSED_SIDE = 32
_SHORT_AXIS = 64


class _Plan(NamedTuple):
    product: tuple[int, int, int]  # Its rows, columns and depth.
    elements: int  # Of a tile that is passed over several times, and so should stay in the cache.
    width: int  # Of a tile that is added to again and again.


_PLANS = (
    _Plan((256, 128, 256), 8192, 512),
    _Plan((256, 256, 256), 4096, 1024),
    _Plan((128, 128, 256), 32768, 256),
    _Plan((512, 256, 256), 16384, 2048),
    _Plan((128, 256, 512), 65536, 128),
    _Plan((64, 64, 256), 1024, 64),
)


def suggested_configs(program: p.Program, target: Target) -> list[dict[str, Any]]:
    """The plans suit all of today's processors, since a product cuts its tiles up further for the target's caches."""
    program = with_early_totals(program)
    found = dict.fromkeys(tuple(_Chooser(program, plan).sizes()) for plan in _PLANS)
    return [{"block_sizes": list(sizes)} for sizes in found]


class _Chooser:
    """The first choice of a size stands."""

    def __init__(self, program: p.Program, plan: _Plan) -> None:
        self._program, self._plan = program, plan
        self._operations = list(walk(program.body))
        self._numbers = {p.block_variable(number).data: number for number in range(len(program.block_sizes))}
        self._chosen = {number: each.given for number, each in enumerate(program.block_sizes) if each.given}
        self._accesses = [op for op in self._operations if isinstance(op, p.Load | p.Store) and op.indices]
        self._loops = [op for op in self._operations if isinstance(op, p.Loop)]
        self._parallel = {span.axis for loop in self._loops if loop.is_parallel for span in loop.ranges}

    def sizes(self) -> list[int]:
        plan, dots = self._plan, [op for op in self._operations if isinstance(op, p.Dot)]
        height, width, depth = plan.product
        for dot in dots:
            rows, columns = dot.result.shape[-2:]
            if rows.length is columns.length:  # A tile with itself, so the work on each element grows with its size.
                self._choose(rows, width // 4)
        for dot in dots:
            self._choose(dot.axis, depth)
        for dot in dots:
            *batch, rows, columns = dot.result.shape
            self._choose(columns, width)
            longest = max(self._size(axis) or 1 for axis in (columns, dot.axis))
            # Chained products also keep what lies between them.
            self._choose(rows, max(min(height // min(len(dots), 2), LONGEST_WHOLE_AXIS // longest), 1))
            for axis in batch:
                self._choose(axis, 1)
        for carry in (carry for loop in self._loops for carry in loop.carries):
            for axis in set(carry.value.shape[-1:]) - set(carry.initial.shape):
                self._choose(axis, plan.width)
        for loop in self._loops if not dots else ():
            for carry in loop.carries if all(span.axis.size is ONE for span in loop.ranges) else ():
                if carry.value.shape and self._parallel.issuperset(carry.value.shape):
                    self._fill(carry.value.shape, 2 * plan.width)  # Each element is a long chain of steps.
        is_one_pass = not any(isinstance(op, p.Reduce | p.Scan | p.Dot | p.Take) for op in self._operations)
        shapes = {value.shape: None for value in values(self._program.body).values() if value.shape}
        for shape in sorted(shapes, key=len, reverse=True):
            if is_one_pass and not self._is_transposed(shape) and not any(map(self._is_long, shape[:-1])):
                # The cache does not matter, but where rows are short a turn needs many.
                self._choose(shape[-1], plan.elements * (1 if len(shape) > 1 else 4))
            self._fill(shape, plan.elements * (16 if is_one_pass else 1))
        for number in range(len(self._program.block_sizes)):  # These only bound inner loops.
            self._set(number, 8 * plan.elements)
        return [self._chosen[number] for number in range(len(self._program.block_sizes))]

    def _fill(self, shape: p.Shape, elements: int) -> None:
        *outer, last = shape
        if self._is_transposed(shape):
            for axis in (op.indices[-1].axis for op in self._accesses):
                self._choose(axis if axis and axis in shape else last, _TRANSPOSED_SIDE)
        if last in self._parallel and any(map(self._is_long, outer)):
            self._choose(last, self._plan.width // 2)  # Columns are walked down, and each thread needs some.
        known = math.prod(self._size(axis) or 1 for axis in outer)
        self._choose(last, max(elements // known // (2 if outer else 1), 1))
        # Along a row that an inner loop walks, memory is read fastest a few rows at a time.
        is_walked = last not in self._parallel and constant_of(last.size) is None
        for axis in reversed(outer):
            known = math.prod(self._size(other) or 1 for other in outer)
            self._choose(axis, max(elements // known // max(self._size(last) or 1, _LONG_AXIS * is_walked), 1))

    def _is_long(self, axis: p.Axis) -> bool:
        return axis not in self._parallel and (constant_of(axis.size) or _LONG_AXIS) > _SHORT_AXIS

    def _is_transposed(self, shape: p.Shape) -> bool:
        """Whether the arrays that have all these axes disagree about which is dense."""
        whole = [op for op in self._accesses if len(shape) > 1 and {index.axis for index in op.indices} >= set(shape)]
        return len({op.indices[-1].axis for op in whole}) > 1

    def _blocks(self, axis: p.Axis) -> list[int]:
        """The block sizes that decide its size, if nothing else has a part in that."""
        names = axis.size.free
        return sorted(self._numbers[name] for name in names) if names <= self._numbers.keys() else []

    def _size(self, axis: p.Axis) -> int | None:
        if numbers := self._blocks(axis):
            return self._chosen.get(numbers[0])
        return axis.piece or constant_of(axis.size) or _LONG_AXIS

    def _choose(self, axis: p.Axis, size: int) -> None:
        for number in self._blocks(axis):
            self._set(number, size)

    def _set(self, number: int, size: int) -> None:
        limits = self._program.block_sizes[number]
        size = 1 << size.bit_length() - 1
        if limits.extent is not None:
            size = min(size, 1 << max(limits.extent - 1, 0).bit_length())
        self._chosen.setdefault(number, max(min(size, limits.high or size), limits.low))

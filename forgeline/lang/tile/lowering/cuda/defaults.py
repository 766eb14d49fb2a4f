"""Configs that are likely to be fast on a GPU, from the shapes of a program's tiles."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from forgeline.contract.target import Target
from forgeline.ir.expr import Op
from forgeline.ir.gpus import most_shared_bytes
from forgeline.ir.instructions import AMPERE
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.layout import WARP_SIZE, WIDEST_BYTES, log2, most_registers

# The elements of a tile, how many of them lie along a row, and the warps.
_STREAMING = ((2048, 256, 4), (4096, 1024, 4), (1024, 128, 4), (8192, 512, 8), (16384, 4096, 16), (512, 64, 2))
# The rows of a tile that has a `:` axis of unknown length, the most warps, and how much of a row is held.
_WHOLE_ROWS = ((1, 32, 0), (1, 32, 16384), (1, 8, 16384), (1, 8, 0), (1, 8, 4096), (4, 4, 0), (16, 4, 128))
_ONLY_READ = (1, 8, 0)  # Walking such a row reads it once too, and leaves room for more blocks.
# The rows, columns and depth of a product, and the warps.
_PRODUCTS = ((64, 128, 16, 4), (128, 128, 16, 8), (64, 64, 16, 4), (64, 64, 32, 8), (32, 32, 32, 4))
_COLUMNS = 32  # Beside a `:` axis that is not the innermost.
_MANY_LOADS = 6
_SPAN = 1 << 15  # Of a tile that only bounds inner loops.
_LEAST_PIECE = 32  # A `:` axis up to this size stays whole, and a longer one beside a product is walked in such pieces.
_LONGEST_OPERAND = 256  # Beside a product, a `:` axis of constant size stays whole up to this.


class Blocks:
    """Block sizes as they are being chosen: each starts as small as it may be, and is doubled."""

    def __init__(self, program: p.Program) -> None:
        self._declared = program.block_sizes
        self._numbers = {p.block_variable(number).data: number for number in range(len(program.block_sizes))}
        self.sizes = [each.given or each.low for each in program.block_sizes]
        self.operations = list(visit.walk(program.body))
        stored = [each.shape for each in self.operations if isinstance(each, p.Store)]
        self.shapes = list(dict.fromkeys([*(each.shape for each in visit.values(program.body).values()), *stored]))

    def of(self, axes: Iterable[p.Axis | None]) -> list[int]:
        """The numbers of the block sizes that these axes have."""
        sizes = [axis.size for axis in axes if axis and axis.size.free <= self._numbers.keys()]
        return list(dict.fromkeys(self._numbers[name] for size in sizes for name in sorted(size.free)))

    def size(self, axis: p.Axis) -> int | None:
        if axis.size.op is Op.CONST:
            return int(axis.size.data)
        if not axis.size.free <= self._numbers.keys():
            return None
        if axis.size.op is Op.VAR:
            return self.sizes[self._numbers[axis.size.data]]
        return max(int(visit.at_block_sizes(axis.size, self.sizes).data), 1)

    def grow(self, numbers: Sequence[int], most: int, budget: float = math.inf) -> None:
        """In turn, up to `most` each, while no tile that has them is over the budget."""
        while any([self._double(number, most, budget) for number in numbers]):  # noqa: C419
            pass

    def widen(self, numbers: Sequence[int], least: int) -> None:
        """Even past what they cut up."""
        for number in numbers:
            if not self._declared[number].given:
                self.sizes[number] = max(self.sizes[number], min(least, self._declared[number].high or least))

    def _double(self, number: int, most: int, budget: float) -> bool:
        declared, size = self._declared[number], self.sizes[number]
        if declared.given or size >= min(most, declared.high or most, declared.extent or most):
            return False
        self.sizes[number] *= 2
        tiles = [shape for shape in self.shapes if number in self.of(shape)]
        if any(math.prod(self.size(axis) or budget for axis in shape) > budget for shape in tiles):
            self.sizes[number] = size
        return self.sizes[number] != size

    def enough_warps(self, warps: int, *, held: int, most: int) -> int:
        """Sizes that the user fixed may leave each thread more than `held` elements of a tile."""
        largest = max((math.prod(self.size(axis) or 1 for axis in shape) for shape in self.shapes), default=1)
        while warps < most and largest > warps * 32 * held:
            warps *= 2
        return warps

    def _halve(self, shapes: Sequence[p.Shape]) -> bool:
        """The largest size that these shapes have, of those that can be smaller."""
        numbers = self.of(axis for shape in shapes for axis in shape)
        free = [n for n in numbers if self.sizes[n] > (self._declared[n].given or self._declared[n].low)]
        if free:
            self.sizes[max(free, key=self.sizes.__getitem__)] //= 2
        return bool(free)

    def _extents(self, shape: p.Shape, has_products: bool) -> list[int]:
        """As they are held: powers of two, and with a `:` axis in its pieces."""
        longest, piece = (_LONGEST_OPERAND, _LEAST_PIECE) if has_products else (_LEAST_PIECE, 1)
        sizes = [(self.size(axis), axis.size is axis.length and not self.of([axis])) for axis in shape]
        return [piece if not size or (is_whole and size > longest) else 1 << log2(size) for size, is_whole in sizes]

    def shrink(self, warps: int, target: Target) -> None:
        """Sizes are chosen for the tiles that matter most, which can make others too large for the GPU."""
        for loop in self.operations:
            if isinstance(loop, p.Loop) and loop.is_parallel:
                self._shrink_loop(loop, most_registers(warps) * 4 * warps * WARP_SIZE, target)

    def _shrink_loop(self, loop: p.Loop, register_bytes: int, target: Target) -> None:
        shared_bytes, has_tensor_cores = most_shared_bytes(target.cuda_archs)[0], target.cubin_archs[0] >= AMPERE
        operations = list(visit.walk(loop.body))
        products = [each for each in operations if isinstance(each, p.Dot)]

        def staged_bytes(shape: p.Shape, size: int) -> int:
            *outer, row = self._extents(shape, bool(products)) or [1]
            return math.prod(outer) * (row * size + WIDEST_BYTES * (row * size > WIDEST_BYTES))

        limits = [(value, register_bytes) for value in visit.values(loop.body).values()]
        limits += [(value, shared_bytes // 2) for value in _apart_from_products(operations) if products]
        for value, limit in limits:
            while math.prod(self._extents(value.shape, bool(products))) * value.type.bytes > limit:
                if not self._halve([value.shape]):
                    break
        staged = [([each.source.shape], each.source.type.bytes) for each in operations if isinstance(each, p.Take)]
        for each in products:
            is_on_cores = has_tensor_cores and is_half(each)
            staged.append(([each.left.shape, each.right.shape], (each.left if is_on_cores else each.result).type.bytes))
        for shapes, size in staged:
            # What no block size can make fit is walked in smaller pieces instead.
            if sum(staged_bytes(shape, size) for shape in shapes if not self.of(shape)) < shared_bytes:
                while sum(staged_bytes(shape, size) for shape in shapes) > shared_bytes and self._halve(shapes):
                    pass

    def finished(self) -> list[int]:
        in_shapes = self.of(axis for shape in self.shapes for axis in shape)
        self.grow([number for number in range(len(self.sizes)) if number not in in_shapes], _SPAN)
        return self.sizes


def _apart_from_products(operations: Sequence[p.Operation]) -> list[p.Value]:
    """The tiles that come about in other threads than a product's result, and so meet it by way of shared memory."""
    following = {each.result.name for each in operations if isinstance(each, p.Dot)}
    maps = [(each.result, each.expr.free) for each in operations if isinstance(each, p.Map)]
    merges = [merge for each in operations if isinstance(each, p.If) for merge in each.merges]
    carries = [carry for each in operations if isinstance(each, p.Loop) for carry in each.carries]
    kept = [(each.result, frozenset((each.then.name, each.otherwise.name))) for each in merges]
    kept += [(value, frozenset((each.update.name,))) for each in carries for value in (each.value, each.result)]
    while more := {value.name for value, sources in maps + kept if not following.isdisjoint(sources)} - following:
        following |= more
    joined = [each.result for each in operations if isinstance(each, p.Reduce | p.Scan)]
    return joined + [value for value, _ in kept if value.name not in following]


def is_half(product: p.Dot) -> bool:
    return product.left.type.is_float and product.left.type.bits == 16


def suggested_configs(program: p.Program, target: Target) -> list[dict[str, Any]]:
    from forgeline.lang.tile.lowering.cuda.tensor_cores.defaults import has_tensor_products, product_configs

    blocks = Blocks(program)
    if has_tensor_products(program, target):
        configs = product_configs(program)
    elif any(isinstance(each, p.Dot) for each in blocks.operations):
        configs = [_for_products(Blocks(program), *each) for each in _PRODUCTS]
    elif any(blocks.size(axis) is None for shape in blocks.shapes for axis in shape):
        stored = [axis for each in blocks.operations if isinstance(each, p.Store) for axis in each.shape]
        first = () if any(blocks.size(axis) is None for axis in stored) else (_ONLY_READ,)
        configs = [_for_whole_rows(Blocks(program), *each) for each in (*first, *_WHOLE_ROWS)]
    else:
        configs = [_for_streaming(Blocks(program), *each) for each in _STREAMING]
    for config in configs:
        blocks.sizes = config["block_sizes"]
        blocks.shrink(config["num_warps"], target)
    return [config for place, config in enumerate(configs) if config not in configs[:place]]


def grow_streaming(blocks: Blocks, budget: int, row: int, settled: Sequence[int] = ()) -> None:
    """Along rows first, then along what a block walks, and last along what would otherwise give more blocks."""
    accesses = [each for each in blocks.operations if isinstance(each, p.Load | p.Store) and each.indices]
    inner = blocks.of(each.indices[-1].axis for each in accesses)
    inner = [number for number in inner if all(number not in blocks.of(shape[:-1]) for shape in blocks.shapes)]
    loops = [each for each in blocks.operations if isinstance(each, p.Loop) and not each.is_parallel]
    walked = blocks.of(span.axis for each in loops for span in each.ranges)
    rest = blocks.of(axis for shape in blocks.shapes for axis in reversed(shape))
    if not inner:  # A transpose, or all pairs: square tiles reuse the most.
        inner, row = rest, budget
    for numbers, most in (
        (inner, row),
        (walked, budget),
        ([n for n in rest if n not in inner], budget),
        (rest, budget),
    ):
        blocks.grow([number for number in numbers if number in rest and number not in settled], most, budget)


def _for_streaming(blocks: Blocks, budget: int, row: int, warps: int) -> dict[str, Any]:
    loads = sum(isinstance(each, p.Load) for each in blocks.operations)
    steps = [
        span.axis
        for each in blocks.operations
        if isinstance(each, p.Loop) and not each.is_parallel
        for span in each.ranges
    ]
    if loads > _MANY_LOADS or (steps and not blocks.of(steps)):
        budget //= 4  # Each thread has much in flight as it is, or much to do in turn.
    grow_streaming(blocks, budget, row)
    return {"block_sizes": blocks.finished(), "num_warps": blocks.enough_warps(warps, held=32, most=32)}


def _for_whole_rows(blocks: Blocks, rows: int, warps: int, piece: int) -> dict[str, Any]:
    long = [shape for shape in blocks.shapes if any(blocks.size(axis) is None for axis in shape)]
    blocks.grow(blocks.of(shape[-1] for shape in long), _COLUMNS)
    blocks.grow(blocks.of(shape[0] for shape in long)[:1], rows)
    grow_streaming(blocks, *_STREAMING[0][:2])
    config: dict[str, Any] = {"block_sizes": blocks.finished(), "num_warps": warps}
    reduced = {axis.size for each in blocks.operations if isinstance(each, p.Reduce) for axis in each.axes}
    lengths = [size for size in reduced if size not in map(p.block_variable, range(len(blocks.sizes)))]
    return config | ({"reduction_loops": [piece]} if piece and len(lengths) == 1 else {})


def _for_products(blocks: Blocks, rows: int, columns: int, depth: int, warps: int) -> dict[str, Any]:
    products = [each for each in blocks.operations if isinstance(each, p.Dot)]
    if len(products) > 1:
        rows, columns = min(rows, 64), min(columns, 32)
    for product in products:
        for axis, most in zip((*product.result.shape[-2:], product.axis), (rows, columns, depth), strict=True):
            blocks.grow(blocks.of([axis]), most)
    settled = blocks.of(axis for each in products for axis in (*each.result.shape, each.axis))
    grow_streaming(blocks, *_STREAMING[0][:2], settled)
    return {"block_sizes": blocks.finished(), "num_warps": blocks.enough_warps(warps, held=64, most=16)}

"""Configs that are likely to be fast for a program whose products run on tensor cores."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from forgeline.contract.target import Target
from forgeline.ir.instructions import AMPERE
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.defaults import Blocks, grow_streaming, is_half


class _Shape(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int


_PLAIN = (
    *(_Shape(128, 256, 64, 8), _Shape(128, 128, 64, 8), _Shape(256, 128, 64, 8), _Shape(128, 128, 64, 4)),
    *(_Shape(64, 256, 64, 4), _Shape(64, 128, 64, 4), _Shape(64, 64, 128, 4), _Shape(16, 64, 128, 4)),
)
# Where one product feeds another, the columns of the first are the depth of the second.
_CHAINED = (_Shape(128, 128, 64, 8), _Shape(128, 64, 64, 8), _Shape(64, 128, 64, 4), _Shape(64, 64, 64, 4))
_SPLIT = _Shape(64, 128, 64, 4)  # The depth is split where the result is small, and each element of it is an atomic.
_STEP = 16
_SUM_REGISTERS = 160  # For the results of all products, in each thread.
_TILE_REGISTERS = 128  # For any one tile.
_OPERAND_BYTES = 144 << 10
_LONGEST, _UNKNOWN_SIZE = 256, 128  # A longer `:` axis, or one of any length, gets that much room.
_BAND = 16  # Tiles of rows that share their columns in the L2 cache.
_STREAMING = (2048, 256)  # For the loops that have no product.


def has_tensor_products(program: p.Program, target: Target) -> bool:
    return target.cubin_archs[0] >= AMPERE and bool(_products(program.body))


def _products(body: p.Operations) -> list[p.Dot]:
    dots = (each for each in visit.walk(body) if isinstance(each, p.Dot))
    return [dot for dot in dots if is_half(dot)]


def product_configs(program: p.Program) -> list[dict[str, Any]]:
    dots = _products(program.body)
    is_chained = not {dot.axis for dot in dots}.isdisjoint(dot.result.shape[-1] for dot in dots)
    loops = [each for each in visit.walk(program.body) if isinstance(each, p.Loop) and each.is_parallel]
    bands = [_BAND if _products(each.body) and not is_chained else 1 for each in loops if len(each.ranges) > 1]
    shapes: tuple[_Shape, ...] = _CHAINED if is_chained else _PLAIN
    if not is_chained and any(isinstance(each, p.Store) and each.combine for each in visit.walk(program.body)):
        shapes = (_SPLIT, *shapes)
    return [_config(Blocks(program), dots, shape) | {"l2_groupings": bands} for shape in shapes]


def _elements(blocks: Blocks, shape: p.Shape) -> int:
    sizes = [blocks.size(axis) or _LONGEST + 1 for axis in shape]
    return math.prod(_UNKNOWN_SIZE if size > _LONGEST else 1 << (size - 1).bit_length() for size in sizes)


def _fits(blocks: Blocks, dots: list[p.Dot], warps: int) -> bool:
    def fit_together(some: list[p.Dot]) -> bool:
        sums = sum(_elements(blocks, dot.result.shape) for dot in some)
        operands = {each for dot in some for each in (dot.left, dot.right)}
        operand_bytes = sum(_elements(blocks, each.shape) * each.type.bytes for each in operands)
        return sums <= _SUM_REGISTERS * 32 * warps and operand_bytes <= _OPERAND_BYTES

    others = set(blocks.shapes) - {each.shape for dot in dots for each in (dot.left, dot.right)}
    bodies = [getattr(operation, field) for operation in blocks.operations for field in operation.BODIES]
    are_small = all(_elements(blocks, shape) <= _TILE_REGISTERS * 32 * warps for shape in others)
    return are_small and all(fit_together([dot for dot in dots if any(dot is op for op in body)]) for body in bodies)


def _config(blocks: Blocks, dots: list[p.Dot], shape: _Shape) -> dict[str, Any]:
    axes = [axis for dot in dots for axis in (*dot.result.shape[-2:], dot.axis)]
    rows, columns, depths = (blocks.of(axes[first::3]) for first in range(3))
    columns = [number for number in columns if number not in rows]
    depths = [number for number in depths if number not in rows + columns]
    blocks.widen(blocks.of(axes), _STEP)
    for size in (_STEP << bits for bits in range(1, _LONGEST.bit_length())):
        for numbers, most in ((rows, shape.rows), (columns, shape.columns), (depths, shape.depth)):
            before = list(blocks.sizes)
            blocks.grow(numbers, min(size, most))
            if blocks.sizes != before and not _fits(blocks, dots, shape.warps):
                blocks.sizes = before
    grow_streaming(blocks, *_STREAMING, blocks.of(axis for dot in dots for axis in (*dot.result.shape, dot.axis)))
    has_few_rows = all(_elements(blocks, dot.result.shape[-2:-1]) <= 64 for dot in dots)
    choices = (4 if has_few_rows else shape.warps, 8)  # The user may have fixed the sizes.
    warps = next((each for each in choices if _fits(blocks, dots, each)), 8)
    return {"block_sizes": blocks.finished(), "num_warps": blocks.enough_warps(warps, held=_TILE_REGISTERS, most=16)}

"""Configs that are likely to be fast for a program whose products run on tensor cores."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from forgeline.contract.target import Target
from forgeline.ir.instructions import AMPERE
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.defaults import Blocks, grow_streaming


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
_UNKNOWN_SIZE = 128  # The room that a `:` axis gets.
_BAND = 16  # Tiles of rows that share their columns in the L2 cache.
_STREAMING = (2048, 256)  # For the loops that have no product.


def has_tensor_products(program: p.Program, target: Target) -> bool:
    return target.cubin_archs[0] >= AMPERE and bool(_products(program.body))


def _products(body: p.Operations) -> list[p.Dot]:
    dots = (each for each in visit.walk(body) if isinstance(each, p.Dot))
    return [dot for dot in dots if dot.left.type.is_float and dot.left.type.bits == 16]


def product_configs(program: p.Program) -> list[dict[str, Any]]:
    dots = _products(program.body)
    is_chained = not {dot.axis for dot in dots}.isdisjoint(dot.result.shape[-1] for dot in dots)
    loops = [each for each in visit.walk(program.body) if isinstance(each, p.Loop) and each.is_parallel]
    bands = [_BAND if _products(each.body) and not is_chained else 1 for each in loops if len(each.ranges) > 1]
    shapes: tuple[_Shape, ...] = _CHAINED if is_chained else _PLAIN
    if not is_chained and any(isinstance(each, p.Store) and each.combine for each in visit.walk(program.body)):
        shapes = (_SPLIT, *shapes)
    return [_config(Blocks(program), dots, shape) | {"l2_groupings": bands} for shape in shapes]


def _config(blocks: Blocks, dots: list[p.Dot], shape: _Shape) -> dict[str, Any]:
    def padded(axis: p.Axis) -> int:
        return 1 << ((blocks.size(axis) or _UNKNOWN_SIZE) - 1).bit_length()

    def sums() -> int:
        return sum(math.prod(map(padded, dot.result.shape)) for dot in dots)

    axes = [axis for dot in dots for axis in (*dot.result.shape[-2:], dot.axis)]
    rows, columns, depths = (blocks.of(axes[first::3]) for first in range(3))
    blocks.widen(blocks.of(axes), _STEP)
    blocks.grow(rows, shape.rows)
    blocks.grow([number for number in depths if number not in rows + columns], shape.depth)
    for size in (1 << bits for bits in range(_STEP.bit_length(), shape.columns.bit_length())):
        before = list(blocks.sizes)
        blocks.grow([number for number in columns if number not in rows], size)
        if sums() > _SUM_REGISTERS * 32 * shape.warps:
            blocks.sizes = before
    settled = blocks.of(axis for dot in dots for axis in (*dot.result.shape, dot.axis))
    grow_streaming(blocks, *_STREAMING, settled)
    warps = shape.warps
    if max(padded(dot.result.shape[-2]) for dot in dots) <= 64 and sums() <= _SUM_REGISTERS * 32 * 4:
        warps = 4
    return {"block_sizes": blocks.finished(), "num_warps": warps}

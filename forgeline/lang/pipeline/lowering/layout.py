"""The layout of a Func's memory: its folds, extents and strides."""

from __future__ import annotations

import math

from forgeline.arith.intervals import without_hints
from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import ONE, ZERO, Expr, Op, cast, const, le, maximum, minimum
from forgeline.ir.module import shape_var
from forgeline.ir.stmt import Allocate, Assert, Block, Dim, Fault, Let, LoopKind, Memory, Message, Stmt
from forgeline.ir.types import INT64
from forgeline.lang.pipeline.lowering.graph import Span
from forgeline.lang.pipeline.lowering.regions import extent_of
from forgeline.lang.pipeline.model import FuncDef

_LARGEST_AUTOMATIC_FOLD = 1024
_SMALL_EXTENT = 256  # Up to here, an upper bound serves as the extent, so that strides are constants.
_SMALL_ALLOCATION = 1 << 18
_TOO_MANY_ELEMENTS = 1 << 31


def fold_factors(
    func: FuncDef, region: list[Span], widths: dict[int, list[int | None]], simplify: Simplifier
) -> tuple[Expr | None, ...]:
    """For each dimension, its fold. `widths` has the bound of each window that slides along a dimension."""
    if len(widths) != 1:
        return (None,) * len(func.vars)
    ((dimension, bounds),) = widths.items()
    is_vectorized = any(loop.kind is LoopKind.VECTORIZED for stage in func.stages for loop in stage.schedule.loops)
    folds: list[Expr | None] = [None] * len(func.vars)
    folds[dimension] = next(dim.fold for dim in func.storage if dim.var == func.vars[dimension])
    if (
        not folds[dimension]
        and None not in bounds
        and not (is_vectorized and func.vars[dimension] == func.storage[0].var)
    ):
        factor = const(1 << (max(filter(None, bounds), default=1) - 1).bit_length())
        if factor.data <= _LARGEST_AUTOMATIC_FOLD and not simplify.proves_at_most(extent_of(region[dimension]), factor):
            folds[dimension] = factor
    return tuple(folds)


def _bound_of(span: Span, simplify: Simplifier) -> int | None:
    bound = simplify.upper_bound(without_hints(extent_of(span), Op.PROMISE))
    return None if bound is None else max(bound, 0)


def largest_extent(span: Span, simplify: Simplifier) -> Expr:
    bound = _bound_of(span, simplify)
    return extent_of(span) if bound is None or bound > _SMALL_ALLOCATION else const(bound)


def _extents(func: FuncDef, region: list[Span], folds: tuple[Expr | None, ...], simplify: Simplifier) -> list[Expr]:
    bounds = [_bound_of((ONE, fold) if fold else span, simplify) for span, fold in zip(region, folds, strict=True)]
    is_small = None not in bounds and math.prod(filter(None, bounds)) <= _SMALL_ALLOCATION
    is_small |= func.memory in (Memory.STACK, Memory.SHARED)
    return [
        const(bound)
        if bound is not None and (is_small or bound <= _SMALL_EXTENT)
        else fold or maximum(extent_of(span), 0)
        for span, fold, bound in zip(region, folds, bounds, strict=True)
    ]


def allocate(func: FuncDef, region: list[Span], folds: tuple[Expr | None, ...], simplify: Simplifier) -> Block:
    """The allocations of a Func, after lets that name their shape as that of an argument is named."""
    stmts: list[Stmt] = []
    extents = _extents(func, region, folds, simplify)
    dims: dict[int, Dim] = {}
    stride, size, first = ONE, const(1, INT64), func.buffers[0]
    for position, storage in enumerate(func.storage):
        d = func.vars.index(storage.var)
        extent = extents[d]
        if storage.extent is not None:
            needed = folds[d] or extent_of(region[d])
            message: Message = (
                "The explicit allocation bound (",
                storage.extent,
                f") of dimension {storage.var} of {func.name}",
            )
            message += (" is too small to store the required region (", needed, ")")
            stmts.append(Assert(le(needed, storage.extent), Fault.EXPLICIT_BOUNDS, message))
            extent = storage.extent
        if storage.alignment is not None:
            extent = (extent + storage.alignment - 1) // storage.alignment * storage.alignment
        dims[d] = Dim(shape_var(first, "min", d), shape_var(first, "extent", d), shape_var(first, "stride", d))
        stmts += [Let(dims[d].min.data, ZERO if folds[d] else region[d][0]), Let(dims[d].extent.data, extent)]
        stmts += [Let(shape_var(buffer, "stride", d).data, stride) for buffer in func.buffers]
        stride = dims[d].stride * dims[d].extent
        size = (minimum(size, _TOO_MANY_ELEMENTS) if position > 1 else size) * cast(INT64, dims[d].extent)
    shape = tuple(dims[d] for d in sorted(dims))
    site = func.compute_at.site if func.compute_at else func.site
    pairs = zip(func.buffers, func.types, strict=True)
    return (*stmts, *(Allocate(buffer, type_, size, shape, func.memory, site=site) for buffer, type_ in pairs))

"""Which tiles are never stored, but computed inside the loops of whatever reads them.

That is every load and element-wise operation, unless it is costly and would be repeated, or its array changes first.
"""

from __future__ import annotations

from collections.abc import Iterable

from forgeline.ir.expr import Expr, Op
from forgeline.ir.visit import postorder
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.uses import Point, Uses
from forgeline.lang.tile.visit import walk

WORTH_STORING = 8  # In instructions, as all costs here.
_QUICK_INTRINSICS = frozenset({"abs", "floor", "ceil", "trunc", "round", "fma", "is_nan", "is_inf", "is_finite"})


def cost(exprs: Iterable[Expr]) -> int:
    return sum(map(_own_cost, postorder(exprs)))


def _own_cost(part: Expr) -> int:
    if part.op is Op.INTRINSIC and part.data not in _QUICK_INTRINSICS:
        return 16
    if part.op in (Op.DIV, Op.MOD):
        return 8
    if part.op is Op.CAST and part.type.is_float and part.type.bits == 16:
        return 4
    return int(bool(part.args))


def fused_values(loop: p.Loop, uses: Uses) -> set[str]:
    operations = [op for op in walk(loop.body) if isinstance(op, p.Map | p.Load) and op.result.shape]
    costs = _chain_costs(operations, uses)
    fused: set[str] = set()
    for op in reversed(operations):
        value = op.result
        if any(isinstance(at.operation, p.Take) and at.operation.source == value for at in uses.readers(value)):
            continue
        points = uses.evaluations(value, fused)
        if isinstance(op, p.Load) and (uses.is_overwritten(op, points) or _is_transposed(op, points)):
            continue
        origin = uses.definitions[value.name]
        is_repeated = len(points) > 1 or any(_repeats(value, origin, point) for point in points)
        if not is_repeated or costs.get(value.name, 0) < WORTH_STORING:
            fused.add(value.name)
    return fused


def _is_transposed(load: p.Load, points: list[Point]) -> bool:
    """Then it is kept, so that both arrays are walked along their rows, and only the cache is walked across."""
    shape, stores = load.result.shape, [point.operation for point in points if isinstance(point.operation, p.Store)]
    is_small = all(axis.size.op is Op.CONST for axis in shape)
    return is_small and any(set(each.shape) == set(shape) and each.shape[-1] != shape[-1] for each in stores)


def _chain_costs(operations: list[p.Map | p.Load], uses: Uses) -> dict[str, int]:
    """What each value costs, with the chain of values of its own shape that lead to it."""
    costs: dict[str, int] = {}
    for op in operations:
        if isinstance(op, p.Map):
            axes = set(op.result.shape)
            before = [costs[name] for name in op.expr.free if name in costs and set(uses.values[name].shape) == axes]
            costs[op.result.name] = min(cost([op.expr]) + sum(before), WORTH_STORING)
    return costs


def _repeats(value: p.Value, origin: Point, point: Point) -> bool:
    """Whether each of its elements is read many times there."""
    op = point.operation
    if isinstance(op, p.Reduce):
        shapes = [op.source.shape]
    elif isinstance(op, p.Store | p.Check):
        shapes = [op.shape]
    elif isinstance(op, p.Dot):
        shapes = [op.left.shape, op.right.shape, op.result.shape]
    elif isinstance(op, p.Loop):
        shapes = [each.shape for carry in op.carries for each in (carry.initial, carry.update)]
    elif isinstance(op, p.If):
        shapes = [merge.result.shape for merge in op.merges]
    else:
        shapes = [op.result.shape] if isinstance(op, p.Map | p.Load | p.Scan | p.Take) else []
    return len(point.loops) > len(origin.loops) or all(len(shape) > len(value.shape) for shape in shapes)

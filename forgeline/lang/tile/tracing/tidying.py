"""Tidying a program that has just been read.

v1 = x * 2; v2 = exp(v1); unused = v1 + 1        v2 = exp(x * 2)
p = dot(a, b); v3 = acc + p                      v3 = acc + dot(a, b)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from forgeline.ir.expr import Expr, Op
from forgeline.ir.visit import substitute
from forgeline.lang.tile import program as p
from forgeline.lang.tile.visit import own_exprs, results, values, walk

_DEEPEST_FUSED = 64


def tidied(body: p.Operations) -> p.Operations:
    body = _without_dead(body, set())
    uses = Counter(name for operation in walk(body) for name in _reads(operation))
    return _fused(body, uses, values(body))


def _lengths(operation: p.Operation) -> list[Expr]:
    shapes = [value.shape for value in results(operation)] + [getattr(operation, "shape", ())]
    return [expr for shape in shapes for axis in shape for expr in (axis.size, axis.length)]


def _reads(operation: p.Operation) -> list[str]:
    """A name is listed once for each of the operation's expressions that has it."""
    return [name for expr in (*own_exprs(operation), *_lengths(operation)) for name in expr.free]


def _without_dead(body: p.Operations, live: set[str]) -> p.Operations:
    """`live` has the names that are read after the body. Those that it reads are added."""
    kept: list[p.Operation] = []
    operation: p.Operation | None
    for operation in reversed(body):
        if isinstance(operation, p.Loop):
            operation = _live_loop(operation, live)
        elif isinstance(operation, p.If):
            merges = tuple(merge for merge in operation.merges if merge.result.name in live)
            live |= {value.name for merge in merges for value in (merge.then, merge.otherwise)}
            then, otherwise = _without_dead(operation.then, live), _without_dead(operation.otherwise, live)
            operation = replace(operation, then=then, otherwise=otherwise, merges=merges)
            operation = operation if then or otherwise or merges else None
        elif results(operation) and results(operation)[0].name not in live:
            operation = None
        if operation is not None:
            live.update(_reads(operation))
            kept.append(operation)
    return tuple(kept[::-1])


def _live_loop(loop: p.Loop, live: set[str]) -> p.Loop | None:
    carries: tuple[p.Carry, ...] | None = None
    while carries != (needed := tuple(c for c in loop.carries if c.result.name in live or c.value.name in live)):
        carries = needed
        live |= {carry.update.name for carry in carries}
        body = _without_dead(loop.body, live)
    return replace(loop, body=body, carries=needed) if body or needed else None


def _fused(body: p.Operations, uses: Counter[str], named: Mapping[str, p.Value]) -> p.Operations:
    kept: dict[object, p.Operation] = {}  # By the name of its one result, where it has one.
    for operation in body:
        changes: dict[str, Any] = {field: _fused(getattr(operation, field), uses, named) for field in operation.BODIES}
        operation = replace(operation, **changes) if changes else operation  # type: ignore[type-var]
        if isinstance(operation, p.Map):
            operation = _accumulating(operation, kept, uses, named) or _absorbing(operation, kept, uses)
        kept[operation.result.name if isinstance(operation, p.Map | p.Dot) else object()] = operation
    return tuple(kept.values())


def _accumulating(
    total: p.Map, earlier: dict[object, p.Operation], uses: Counter[str], named: Mapping[str, p.Value]
) -> p.Dot | None:
    if total.expr.op is not Op.ADD or any(arg.op is not Op.VAR for arg in total.expr.args):
        return None
    for product, addend in (total.expr.args[::-1], total.expr.args):
        dot = earlier.get(product.data)
        is_alone = isinstance(dot, p.Dot) and dot.addend is None and uses[product.data] == 1 and product is not addend
        start = named.get(addend.data)
        if isinstance(dot, p.Dot) and is_alone and start and start.shape == dot.result.shape == total.result.shape:
            del earlier[product.data]
            return replace(dot, result=total.result, addend=start)
    return None


def _absorbing(outer: p.Map, earlier: dict[object, p.Operation], uses: Counter[str]) -> p.Map:
    """An operand of a smaller shape stays apart, since it is computed for fewer elements."""
    absorbed = {}
    for name in sorted(outer.expr.free):
        inner = earlier.get(name)
        is_alone = isinstance(inner, p.Map) and uses[name] == 1 and inner.expr.depth < _DEEPEST_FUSED
        if isinstance(inner, p.Map) and is_alone and set(inner.result.shape) == set(outer.result.shape):
            absorbed[name] = inner.expr
            del earlier[name]
    return replace(outer, expr=substitute(outer.expr, absorbed))

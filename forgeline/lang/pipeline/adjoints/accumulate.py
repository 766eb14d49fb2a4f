"""Adding one stage's share to the adjoint of something that it reads.

Where a coordinate is a pure variable plus an offset, the sum is turned around so that the variable stays pure:

    g[x] = f[x + 1] * 2        d_f[u] += select(u - 1 is in g's box, d_g[u - 1] * 2, 0)

Any other coordinate scatters, over an RDom that covers the stage's box.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forgeline.arith.affine import affine_of
from forgeline.ir import expr as ir
from forgeline.ir.visit import substitute
from forgeline.lang.names import automatic
from forgeline.lang.pipeline.adjoints.regions import Span
from forgeline.lang.pipeline.calls import loads
from forgeline.lang.pipeline.defining import define
from forgeline.lang.pipeline.model import Reduction
from forgeline.lang.pipeline.state import FuncState, LevelState, LevelUse, Place
from forgeline.lang.pipeline.variables import Domain


class Iteration(NamedTuple):
    """The points that a stage runs over."""

    pure: Mapping[str, Span]
    reductions: Sequence[Reduction]
    predicate: ir.Expr | None


def root_func(label: str, point: Sequence[ir.Expr], values: Sequence[ir.Expr]) -> FuncState:
    """Left inline, a Func with updates would be computed again for every use."""
    func = FuncState(label)
    define(func, point, values)
    func.compute_at = LevelUse(LevelState(Place(None)), func.site)
    return func


def new_domain(limits: Sequence[tuple[ir.Expr, ir.Expr]]) -> tuple[Domain, list[ir.Expr]]:
    domain = Domain(automatic("r"), list(limits))
    return domain, [ir.var(reduction.var) for reduction in domain.reductions]


def _shifted_var(point: Sequence[ir.Expr], axis: int, pure: Mapping[str, Span]) -> str | None:
    """The pure variable that this coordinate is a shift of, if it is in no other."""
    names = point[axis].free & pure.keys()
    if len(names) != 1:
        return None
    [name] = names
    uses = {atom: factor for atom, factor in affine_of(point[axis]).terms.items() if name in atom.free}
    is_alone = sum(name in arg.free for arg in point) == 1
    return name if is_alone and uses == {ir.var(name): 1} else None


def accumulate(adjoint: FuncState, member: int, point: Sequence[ir.Expr], share: ir.Expr, over: Iteration) -> None:
    """`adjoint[point][member] += share`, at every point of `over`."""
    shifted = {axis: name for axis in range(len(point)) if (name := _shifted_var(point, axis, over.pure))}
    scattered = {reduction.var: (reduction.min, reduction.extent) for reduction in over.reductions}
    scattered |= {name: (span.low, span.extent) for name, span in over.pure.items() if name not in shifted.values()}
    domain, indices = new_domain(list(scattered.values()))
    values = dict(zip(scattered, indices, strict=True))
    target = [substitute(arg, values) for arg in point]
    conditions: list[ir.Expr] = []
    for axis, name in shifted.items():
        span, offset = over.pure[name], substitute(target[axis], {name: ir.ZERO})
        target[axis] = ir.var(adjoint.vars[axis])
        origin = target[axis] if offset is ir.ZERO else target[axis] - offset
        values[name] = ir.clamp(ir.likely(origin), span.low, span.high)
        conditions += ir.le(span.low, origin), ir.le(origin, span.high)
    share = substitute(share, values)
    if over.predicate is not None:
        predicate = substitute(over.predicate, values)
        if scattered:
            domain.predicate = predicate
        else:
            conditions.append(predicate)
    if conditions:
        share = ir.select(ir.all_of(conditions), ir.likely(share), 0)
    totals = list(loads(adjoint, target))
    totals[member] += share
    define(adjoint, target, totals, domain if scattered else None)

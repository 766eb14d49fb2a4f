"""The box over which each Func is needed, which is what its adjoint must be summed over."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from forgeline.arith.facts import Facts
from forgeline.arith.intervals import Bounds, Interval
from forgeline.arith.simplify import Simplifier
from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.visit import find, replace_nodes
from forgeline.lang.pipeline.defining import pure_axes
from forgeline.lang.pipeline.state import FuncState, StageState
from forgeline.lang.sites import fail


class Span(NamedTuple):
    low: ir.Expr
    high: ir.Expr  # Included.

    @property
    def extent(self) -> ir.Expr:
        return self.high - self.low + 1


Box = tuple[Span, ...]


class Regions:
    """The simplifier orders terms by their names, so it works on stand-ins that hold no serial numbers."""

    def __init__(self, output: FuncState, box: Box, consumers_first: Sequence[FuncState]) -> None:
        self._stand_ins: dict[ir.Expr, ir.Expr] = {}
        self._intervals = {output: [Interval(*map(self._neutral, span)) for span in box]}
        for func in consumers_first:
            for stage in func.stages[:0:-1]:  # An update may touch more of the Func than its consumers read.
                own = [load.args for load in find(stage.computed(), Op.LOAD) if load.data.owner is func]
                self._include(func, stage, [(func, point) for point in (stage.args, *own)])
            for stage in func.stages:
                loads = find(stage.computed(), Op.LOAD)
                self._include(func, stage, [(load.data.owner, load.args) for load in loads])

    def box(self, func: FuncState) -> Box:
        live = {stand_in: var for var, stand_in in self._stand_ins.items()}
        spans = []
        for axis, (low, high) in enumerate(self._intervals[func]):
            if low is None or high is None:
                fail(f"propagate_adjoints found no bounds for dimension {axis} of {func.label}; clamp its indices.")
            spans.append(Span(replace_nodes(low, live), replace_nodes(high, live)))
        return tuple(spans)

    def _neutral(self, expr: ir.Expr) -> ir.Expr:
        for var in find(expr, Op.VAR):
            self._stand_ins.setdefault(var, ir.var(f"v{len(self._stand_ins)}", var.type))
        return replace_nodes(expr, self._stand_ins)

    def _include(self, func: FuncState, stage: StageState, points: Iterable[tuple[object, Sequence[ir.Expr]]]) -> None:
        varying = {
            self._neutral(var).data: self._intervals[func][axis] for axis, var in pure_axes(func, stage.args).items()
        }
        for reduction in stage.reductions:
            limits = reduction.min, reduction.min + reduction.extent - 1
            varying[self._neutral(ir.var(reduction.var)).data] = Interval(*map(self._neutral, limits))
        bounds, simplify = Bounds(varying, Facts()), Simplifier().simplify
        for source, point in points:
            if isinstance(source, FuncState):
                touched = [bounds.of(self._neutral(arg)) for arg in point]
                known = self._intervals.get(source, touched)
                self._intervals[source] = [a.union(b).map(simplify) for a, b in zip(known, touched, strict=True)]

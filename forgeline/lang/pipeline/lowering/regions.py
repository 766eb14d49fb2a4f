"""Bounds inference: from what the consumers compute in one turn of a loop, what each producer must compute.

    for g.y:                              for g.y:
        g[x, y] = f[x, y] + f[x, y + 1]       f.y.min, f.y.max = g.y, g.y + 1

Each bound is named once, so a deep pipeline gives a long list of small lets rather than a large expression.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Mapping

from forgeline.arith.facts import Facts
from forgeline.arith.intervals import Bounds, Interval
from forgeline.arith.simplify import Simplifier
from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import ONE, ZERO, Expr, Op, le, maximum, minimum
from forgeline.ir.stmt import Assert, Fault, Message, Stmt
from forgeline.ir.visit import find
from forgeline.lang.pipeline.lowering import extern
from forgeline.lang.pipeline.lowering.graph import Graph, Span, StageNode
from forgeline.lang.pipeline.lowering.loops import Plan
from forgeline.lang.pipeline.model import Bound, FuncDef

Box = tuple[Span, ...]
Region = dict[str, Span]  # By the Func's variables.


class Demands:
    """What is asked of each of some Funcs at one place in the loop nest. Add consumers before their producers."""

    def __init__(
        self, graph: Graph, simplify: Simplifier, wanted: Container[str], lets: list[Stmt], *, may_slide: bool
    ) -> None:
        self._may_slide = may_slide
        self._graph = graph
        self._simplify = simplify
        self._wanted = wanted
        self._lets = lets
        self._boxes: dict[str, list[Interval]] = {}
        self.checks: dict[str, list[Stmt]] = {}  # That a Func's declared bounds cover what is asked of it.
        self.extern_inputs: dict[str, dict[str, tuple[Span, ...]]] = {}

    def ask(self, name: str, box: list[Interval]) -> None:
        earlier = self._boxes.get(name)
        self._boxes[name] = box if earlier is None else [a.union(b) for a, b in zip(earlier, box, strict=True)]

    def add_running(self, plan: Plan, depth: int) -> None:
        """Add what a stage reads in one turn of its loop at this depth."""
        self._add_reads(plan.stage, turn_box(plan, depth, self._simplify, self._graph.constants), with_own=False)

    def _simplified(self, interval: Interval) -> Interval:
        return interval.map(self._simplify)

    def _add_reads(self, stage: StageNode, box: Mapping[str, Interval], *, with_own: bool) -> None:
        bounds = Bounds(box, self._simplify.facts, self._graph.constants, is_smooth=self._may_slide)
        for name, spans in stage.reads.items():
            if with_own if name == stage.func.name else name in self._wanted:
                asked = [Interval(bounds.of(low).low, bounds.of(high).high) for low, high in spans]
                self.ask(name, asked)

    def required(self, func: FuncDef, within: Region | None = None, *, is_whole: bool) -> Region:
        """The region of a Func whose consumers have all been added.

        `is_whole` says that it is computed here in one piece; a bound on the extent alone speaks of each piece.
        """
        bounds = [bound for bound in func.bounds if is_whole or bound.min or not bound.extent]
        declared = {name: [bound for bound in bounds if bound.var == name] for name in func.vars}
        region = {}
        for name, interval in zip(func.vars, self._boxes[func.name], strict=True):
            if within and interval.low and interval.high:
                interval = Interval(maximum(interval.low, within[name][0]), minimum(interval.high, within[name][1]))
            for bound in declared[name]:
                interval = self._bounded(func, bound, self._simplified(interval))
            region[name] = self._named(func, name, interval)
        return region

    def _named(self, func: FuncDef, name: str, interval: Interval) -> Span:
        if interval.low is None or interval.high is None:
            raise _unbounded_error(self._graph, func.name, func.vars.index(name))
        low = self._simplify.name_value(f"{func.name}.{name}.min", self._simplify(interval.low), self._lets)
        return low, self._simplify.name_value(f"{func.name}.{name}.max", self._simplify(interval.high), self._lets)

    def _bounded(self, func: FuncDef, bound: Bound, asked: Interval) -> Interval:
        low, high = bound.min or asked.low, asked.high
        if low and bound.extent:
            high = low + bound.extent - 1
        if not low or not high:
            return Interval(low, high)
        if (bound.min or bound.extent) and asked.low and asked.high:
            covers = (le(low, asked.low) & le(asked.high, high)) | le(asked.high + 1, asked.low)
            message: Message = (f"Bounds given for {bound.var} in {func.name} (from ", low, " to ", high)
            message += (") do not cover required region (from ", asked.low, " to ", asked.high, ")")
            self.checks.setdefault(func.name, []).append(Assert(covers, Fault.EXPLICIT_BOUNDS, message))
        if bound.modulus:
            start = low if bound.remainder is None else bound.remainder
            low = (low - start) // bound.modulus * bound.modulus + start
            high = ((high - start) // bound.modulus + 1) * bound.modulus + start - 1
        return Interval(low, high)

    def add_func(
        self, func: FuncDef, region: Region, limited: Callable[[str, Box], Box] = lambda _, box: box
    ) -> list[Region]:
        """Add what a Func reads to compute a region. Returns the region of each of its stages.

        A stage must also compute what later ones read of the Func itself, in the dimensions where they roam.
        """
        if func.extern:
            asked = extern.query(self._graph, func, tuple(region.values()), self._simplify, self._lets)
            asked = self.extern_inputs[func.name] = {name: limited(name, box) for name, box in asked.items()}
            for name, spans in asked.items():
                self.ask(name, [Interval(*span) for span in spans])
            return [region]
        stages = self._graph.stages[func.name]
        roaming = [name for name in func.vars if not all(name in stage.pure_vars for stage in stages)]
        regions = []
        for stage in reversed(stages):
            regions.append(region)
            box = {name: Interval(*region[name]) for name in stage.pure_vars}
            box |= {r.var: Interval(r.min, r.min + r.extent - 1) for r in stage.definition.reductions}
            self._boxes[func.name] = [Interval(*span) for span in region.values()]
            self._add_reads(stage, box, with_own=bool(roaming))
            grown = dict(zip(func.vars, self._boxes[func.name], strict=True))
            region = region | {name: self._named(func, name, grown[name]) for name in roaming}
        return regions[::-1]


def turn_box(plan: Plan, depth: int, simplify: Simplifier, constants: Container[str]) -> dict[str, Interval]:
    """The values that a stage's own variables take in one turn of its loop at this depth."""
    varying = {loop.name: Interval(loop.begin, loop.end - 1) for loop in plan.loops[depth:]}
    bounds = Bounds(varying, simplify.facts, constants)
    for lets in plan.lets[depth + 1 :]:
        for name, value in lets:
            varying[name] = bounds.of(value).map(simplify)
    return {name: bounds.of(value).map(simplify) for name, value in plan.coordinates.items()}


def bounded_spans(graph: Graph, name: str, dims: tuple[Interval, ...]) -> list[Span]:
    spans = []
    for dimension, (low, high) in enumerate(dims):
        if low is None or high is None:
            raise _unbounded_error(graph, name, dimension)
        spans.append((low, high))
    return spans


def _unbounded_error(graph: Graph, name: str, dimension: int) -> ForgelineError:
    """Blames the stage that accesses a Func or an input at the most tangled coordinate."""
    suspects = []
    for stage in itertools.chain.from_iterable(graph.stages.values()):
        points = [load.args for load in find(stage.exprs, Op.LOAD) if graph.owners.get(load.data, load.data) == name]
        points += stage.stores * (stage.func.name == name)
        anywhere = dict.fromkeys([*stage.func.vars, *(r.var for r in stage.definition.reductions)], Interval(ZERO, ONE))
        bounds = Bounds(anywhere, Facts(), graph.constants)
        suspects += [(not all(bounds.of(point[dimension])), point[dimension].depth, stage) for point in points]
    culprit = max(suspects, key=lambda suspect: suspect[:2])[2] if suspects else None
    by = f" by {culprit.label}" if culprit else ""
    return ForgelineError(
        f"{name} is accessed over an unbounded domain in dimension {dimension}{by}. Clamp that coordinate.",
        culprit.definition.site if culprit else None,
    )


def extent_of(span: Span) -> Expr:
    return span[1] - span[0] + 1

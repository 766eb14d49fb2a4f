"""Decide what is computed at one place in the loop nest, and over which regions."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from forgeline.arith.intervals import Interval
from forgeline.arith.simplify import Simplifier
from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import TRUE, Expr, all_of, le, promise, var
from forgeline.ir.stmt import LoopKind, Stmt
from forgeline.lang.pipeline.lowering import sliding
from forgeline.lang.pipeline.lowering.graph import Graph, Span
from forgeline.lang.pipeline.lowering.loops import Plan, may_overcompute
from forgeline.lang.pipeline.lowering.markers import Window
from forgeline.lang.pipeline.lowering.regions import Demands, Region, extent_of
from forgeline.lang.pipeline.lowering.sliding import OpenLoop, Slide
from forgeline.lang.pipeline.model import FuncDef

_SMALL_WINDOW = 512


@dataclass
class Storage:
    """A Func's memory, placed outside the loop that computes it."""

    depth: int  # How many loops are around it.
    windows: list[Window] = field(default_factory=list)


@dataclass
class Production:
    func: FuncDef
    regions: list[Region]  # One for each stage.
    checks: list[Stmt]
    extern_inputs: dict[str, tuple[Span, ...]]
    has_work: Expr = TRUE
    uses_outer_storage: bool = False
    is_early: bool = False  # It also runs in the turns that warm the loop up.


@dataclass
class Place:
    """One place in the loop nest: inside `depth` loops of the `running` stages, or the root if there are none."""

    graph: Graph
    simplify: Simplifier
    running: list[Plan]
    depth: int
    loops: list[OpenLoop]
    storage: dict[str, Storage]
    extern_limits: dict[tuple[str, str], tuple[Span, ...]]  # What each extern Func asked of each input at the root.
    lets: list[Stmt]

    def productions(
        self, here: list[str], pending: list[str], outputs: dict[str, list[Interval]]
    ) -> dict[str, Production]:
        """`pending` is all that is computed here or further in, producers first."""
        graph = self.graph
        relevant = dict.fromkeys(here)
        for name in pending:
            if graph.funcs[name].extern or any(callee in relevant for callee in graph.callees[name]):
                relevant[name] = None
        funcs = [graph.funcs[name] for name in reversed(pending) if name in relevant]
        demands = self._demands(relevant, outputs)
        required, result = {}, {}
        for func in funcs:
            required[func.name] = demands.required(func, is_whole=func.name in here)
            result[func.name] = self._production(demands, func, required[func.name])
        slides = {name: self._slides(graph.funcs[name], required[name]) for name in here}
        slides = {name: found for name, found in slides.items() if found}
        if slides and not self._start_early(slides, here, pending, result):
            self._skip_overlap(slides, here, required, result)
        for name, found in slides.items():
            extents = [self.simplify.upper_bound(extent_of(span)) for span in required[name].values()]
            if None not in extents and math.prod(filter(None, extents)) <= _SMALL_WINDOW:
                for slide in found:
                    slide.loop.needs_peeling = True
            self._record_window(result[name], found[-1])
        return {name: result[name] for name in here}

    def _demands(self, wanted: dict[str, None], outputs: dict[str, list[Interval]]) -> Demands:
        demands = Demands(
            self.graph, self.simplify, wanted, self.lets, may_slide=not self.storage.keys().isdisjoint(wanted)
        )
        for name, box in outputs.items():
            demands.ask(name, box)
        for plan in self.running:
            demands.add_running(plan, self.depth)
        return demands

    def _production(self, demands: Demands, func: FuncDef, region: Region) -> Production:
        def limited(name: str, spans: tuple[Span, ...]) -> tuple[Span, ...]:
            """What an extern stage asks for in a loop can only be bounded by what it asked for at the root."""
            limits = self.extern_limits.setdefault((func.name, name), spans)
            pairs = zip(spans, limits, strict=True)
            return spans if limits is spans else tuple((promise(a, *ends), promise(b, *ends)) for (a, b), ends in pairs)

        regions = demands.add_func(func, region, limited)
        return Production(func, regions, demands.checks.get(func.name, []), demands.extern_inputs.get(func.name, {}))

    def _slides(self, func: FuncDef, region: Region) -> list[Slide]:
        if func.name not in self.storage:
            return []
        loops = self.loops[self.storage[func.name].depth :]
        for loop in loops:
            if loop.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
                raise ForgelineError(
                    f"{func.name} is stored outside the {loop.kind.value} loop ({loop.label}) but computed within it. "
                    "This is a potential race condition. Store it at that loop or inside.",
                    func.store_at.site if func.store_at else func.site,
                )
        sources = self.graph.reachable(self.graph.callees[func.name], ())
        has_sources = any((level := self.graph.funcs[name].compute_at) and level.func for name in sources)
        return sliding.find_slides(self.graph, func, region, loops, self.simplify, has_sources=has_sources)

    def _overcomputes(self, name: str, slides: list[Slide]) -> bool:
        return any(may_overcompute(stage, slide.var) for stage in self.graph.stages[name] for slide in slides)

    def _start_early(
        self, slides: dict[str, list[Slide]], here: list[str], pending: list[str], result: dict[str, Production]
    ) -> bool:
        """Warm the windows up, if the Funcs that slide need nothing from here that does not slide with them."""
        loop = self.loops[-1]
        sources = self.graph.reachable(slides, self.graph.funcs.keys() - set(pending))
        if loop.kind is not LoopKind.SERIAL or len(self.running) > 1:
            return False
        if any(name in here and name not in slides for name in sources):
            return False
        if any(
            len(found) > 1 or found[0].loop is not loop or self._overcomputes(n, found) for n, found in slides.items()
        ):
            return False
        turns = [sliding.warm_up_turns(found[0], self.simplify) for found in slides.values()]
        if None in turns:
            return False
        loop.warm_up = max(filter(None, turns), default=1)
        self.simplify.facts.enter_loop(loop.early_name, None, var(loop.name) + 1)
        for name, (slide,) in slides.items():
            span, has_work = sliding.warmed_span(slide, self.simplify)
            production = result[name]
            production.regions = [
                region | {slide.var: self._named(name, slide.var, span)} for region in production.regions
            ]
            production.has_work, production.is_early = has_work, True
        return True

    def _skip_overlap(
        self,
        slides: dict[str, list[Slide]],
        here: list[str],
        required: dict[str, Region],
        result: dict[str, Production],
    ) -> None:
        """Shrink the Funcs that slide to their new parts, and with them what they read."""
        demands = self._demands(dict.fromkeys(required), {})
        for func in map(self.graph.funcs.__getitem__, required):
            found = slides.get(func.name)
            if not found:
                region = demands.required(func, required[func.name], is_whole=func.name in here)
                result[func.name] = self._production(demands, func, region)
                continue
            whole = required[func.name]
            fresh = {s.var: self._named(func.name, s.var, sliding.fresh_span(s, whole[s.var])) for s in found}
            production = result[func.name]
            production.regions = [region | fresh for region in production.regions]
            production.has_work = all_of(le(*span) for span in fresh.values())
            # A tail that is shifted back recomputes old values, so their sources must still be right.
            demands.add_func(func, whole if self._overcomputes(func.name, found) else whole | fresh)

    def _named(self, func: str, name: str, span: Span) -> Span:
        low, high = (self.simplify.name_value(f"{func}.{name}.new", self.simplify(end), self.lets) for end in span)
        return low, high

    def _record_window(self, production: Production, outermost: Slide) -> None:
        """Only a Func that slides gains from outer storage; the others are stored where they are computed."""
        production.uses_outer_storage = True
        func, loop = production.func, outermost.loop
        window = Window(func.vars.index(outermost.var), loop.early_name if loop.warm_up else loop.name)
        self.storage[func.name].windows.append(window)

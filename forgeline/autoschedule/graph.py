"""What is known of each Func before any choice is made: who reads it, over what region, and what may be done to it."""

from __future__ import annotations

import enum
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from forgeline.autoschedule.estimates import SHORT, Estimates, Values
from forgeline.autoschedule.ranges import Box, Ranges, Span, extent, hull, is_bounded, loads_in, outside_loads
from forgeline.contract.signature import Argument
from forgeline.contract.target import Target
from forgeline.ir.expr import Expr, Op, constant_of, var
from forgeline.ir.module import argument_dims
from forgeline.ir.types import Type
from forgeline.ir.visit import find
from forgeline.lang import routines
from forgeline.lang.pipeline import running
from forgeline.lang.pipeline.freeze import frozen_pipeline
from forgeline.lang.pipeline.graph import Graph, PipelineState
from forgeline.lang.pipeline.model import FuncDef, StageDef
from forgeline.lang.pipeline.state import FuncState, ParameterState, Source
from forgeline.lang.sites import fail

Region = tuple[Span, ...]
# Regions are found for three calls: the estimated one; another, whose short dimensions alone are as estimated; and
# one that is unlike it in all. What is the same in them is taken to be constant.
ESTIMATED, OTHER, UNTYPICAL = range(3)
_UNBOUNDED_STAND_IN = (0, 255)
_UNKNOWN_TURNS = 16
_ANYWHERE = (-(1 << 31), 1 << 31)


class Freedom(enum.Enum):
    ANY = enum.auto()
    INLINE = enum.auto()  # Its region has no bounds, its values are needed for bounds, or the user says so.
    STORED = enum.auto()
    ROOT = enum.auto()
    FIXED = enum.auto()  # Nothing is ours to choose: it has a schedule, is extern, or is computed wherever it is used.


@dataclass(eq=False)
class Node:
    """A Func or an input."""

    name: str
    state: Source
    types: tuple[Type, ...]
    definition: FuncDef | None = None
    freedom: Freedom = Freedom.FIXED
    is_output: bool = False
    is_on_host: bool = False  # It cannot run on a GPU.
    has_effects: bool = False
    callees: list[Node] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    limits: Region = ()  # That no call's region exceeds, however the parameters are set.
    order: tuple[int, ...] = ()  # Of its dimensions in memory, innermost first.
    strides: dict[int, int] = field(default_factory=dict)  # Those that are known, beyond the innermost.

    @property
    def func(self) -> FuncDef:
        assert self.definition is not None
        return self.definition

    @property
    def live(self) -> FuncState:
        assert isinstance(self.state, FuncState)
        return self.state


def computed(stage: StageDef) -> list[Expr]:
    return [*stage.values, *stage.args, *filter(None, [stage.predicate])]


def pure_vars(func: FuncDef, stage: StageDef) -> dict[str, int]:
    return {name: axis for axis, name in enumerate(func.vars) if stage.args[axis] is var(name)}


class FuncGraph:
    def __init__(self, pipeline: PipelineState, target: Target, fixed: Container[FuncState]) -> None:
        live = Graph(pipeline)
        inputs, pinned = running.inferred_inputs(live)
        self.pipeline, scope = frozen_pipeline(live, inputs, target, pinned)
        self.estimates = Estimates(self.pipeline)
        self.parameters = {scope.names[each]: each for each in (*inputs, *live.written)}
        self.funcs = [
            Node(func.name, state, func.types, func, is_output=state in live.outputs)
            for func, state in zip(self.pipeline.funcs, live.funcs, strict=True)
        ]
        self.inputs = [Node(scope.names[each], each, each.types) for each in inputs if each.is_buffer]
        self.owners = {node.name: node for node in self.inputs}
        self.owners |= {buffer: node for node in self.funcs for buffer in node.func.buffers}
        self.nodes = {node.name: node for node in (*self.inputs, *self.funcs)}
        self._definitions = {buffer: node.func for node in self.funcs for buffer in node.func.buffers}
        self._loads = {id(stage): loads_in(computed(stage)) for node in self.funcs for stage in node.func.stages}
        self._set_freedom(fixed)
        self._transparent = self._needed_for_bounds()
        self._check_estimates()
        others = [self.estimates.other_values(is_typical=flag) for flag in (True, False)]
        self.values = [self.estimates.values(), *others]
        self.ranges = [self._ranges(values) for values in self.values]
        self._set_regions()

    def _ranges(self, values: Mapping[str, float | Span]) -> Ranges:
        return Ranges(values, self._definitions, self._transparent)

    def _set_freedom(self, fixed: Container[FuncState]) -> None:
        passed = {arg for node in self.funcs if node.func.extern for arg in node.func.extern.args}
        hosts: dict[Node, set[str]] = {}  # The Funcs inside whose loops the user has put something that it needs.
        for node in self.funcs:
            func, exprs = node.func, [expr for stage in node.func.stages for expr in computed(stage)]
            names = [load.data for stage in func.stages for load in self._loads[id(stage)]]
            called = [self.owners[name] for name in names]
            called += [self.nodes[arg] for arg in func.extern.args if isinstance(arg, str)] if func.extern else []
            node.callees = [callee for callee in dict.fromkeys(called) if callee is not node]
            calls = [call for call in find(exprs, Op.CALL) if not routines.called_by(call)]
            node.is_on_host = bool(calls or func.traced or func.is_memoized)
            node.has_effects = node.is_on_host or bool(find(exprs, Op.PRINT, Op.REQUIRE, Op.CALL))
            hosts[node] = set().union(*(hosts.get(callee, ()) for callee in node.callees)) - {node.name}
            is_inlined = func.compute_at is None and node.live.compute_at is not None
            if func.compute_at and func.compute_at.func:
                hosts[node].add(func.compute_at.func)
            if func.extern or node.state in fixed:
                node.freedom = Freedom.FIXED
            elif node.is_output or func.compute_at or func.is_memoized or node.name in passed:
                node.freedom = Freedom.ROOT
            elif hosts[node] or is_inlined or (len(func.stages) == 1 and any(e.has(Op.UNDEF) for e in exprs)):
                self._leave_inline(node)
            elif node.is_on_host:
                node.freedom = Freedom.ROOT
            else:
                node.freedom = Freedom.STORED if len(func.stages) > 1 or func.bounds else Freedom.ANY

    @staticmethod
    def _leave_inline(node: Node) -> None:
        node.freedom = Freedom.INLINE if len(node.func.stages) == 1 else Freedom.FIXED

    def _needed_for_bounds(self) -> set[str]:
        """The Funcs that give coordinates, such as `first[x] = x * scale`, of which too little is known if stored."""
        positional: dict[Node, set[Node]] = {}  # Those whose value follows their position, with those that it is from.
        reads_input: set[Node] = set(self.inputs)
        for node in self.funcs:
            if not reads_input.isdisjoint(node.callees):
                reads_input.add(node)
            if len(node.func.stages) == 1 and node.freedom in (Freedom.ANY, Freedom.INLINE):
                leaves = [leaf for value in node.func.stages[0].values for leaf in outside_loads(value)]
                sources = self._positional_sources(leaves, positional)
                if sources or any(leaf.op is Op.VAR and leaf.data in node.func.vars for leaf in leaves):
                    positional[node] = sources | {node}
        values = self.estimates.values()
        blind, seeing = (Ranges(values, self._definitions, names) for names in ((), {n.name for n in positional}))
        needed = {node.name for node in self.funcs if node.freedom is Freedom.INLINE}
        for node in self.funcs:
            for stage in node.func.stages:
                point = dict.fromkeys([*node.func.vars, *(each.var for each in stage.reductions)], (1, 1))
                accesses = [(node, stage.args), *((self.owners[e.data], e.args) for e in self._loads[id(stage)])]
                for target, index in ((target, i) for target, indices in accesses for i in indices if i.reads):
                    sources, loose = self._positional_sources(outside_loads(index), positional), blind.of(index, point)
                    if (
                        sources
                        and loose != seeing.of(index, point)
                        and (target in reads_input or not is_bounded(loose))
                    ):
                        needed.update(source.name for source in sources)
        for name in needed:
            self.nodes[name].freedom = Freedom.INLINE
        return needed

    def _positional_sources(self, leaves: list[Expr], positional: Mapping[Node, set[Node]]) -> set[Node]:
        return set().union(*(positional.get(self.owners[leaf.data], ()) for leaf in leaves if leaf.op is Op.LOAD))

    def _check_estimates(self) -> None:
        if not self.estimates.guessed:
            return
        sizes = self._sizes(self.estimates.values())
        for argument, name, values in sorted(self.estimates.doubts(), key=lambda doubt: not doubt[0].is_written):
            if self._sizes(values) != sizes:
                self._refuse_guess(argument, name)

    def _sizes(self, values: Values) -> list[float]:
        """All that a schedule is chosen by. A Func that copies an input, as a boundary condition does, is left out."""
        ranges = self._ranges(values)
        regions = self._infer_regions(ranges)
        spans = [span for node in self.funcs for span in regions[node]]
        for stage in (stage for node in self.funcs for stage in node.func.stages):
            spans += reduction_box(stage, ranges).values()
        return [span[1] - span[0] for span in spans if is_bounded(span)]

    def _refuse_guess(self, argument: Argument, name: str) -> NoReturn:
        state, site = self.parameters[argument.name], self.parameters[argument.name].site
        if not argument.is_buffer:
            what, remedy = state.label, f"{state.label}.set_estimate(value)"
        else:
            owner = state.output_of or state
            pairs = ", ".join(["(min, extent)"] * argument.dimensions)
            what = f"dimension {name.rpartition('.')[2]} of {owner.label}"
            remedy, site = f"{owner.label}.set_estimates([{pairs}])", owner.site
        fail(f"The autoscheduler needs an estimate of {what}, which has none. Call {remedy}.", site)

    def _infer_regions(self, ranges: Ranges, *, is_certain: bool = False) -> dict[Node, Region]:
        regions: dict[Node, Region] = {}

        def ask(node: Node, region: Region) -> None:
            regions[node] = tuple(map(hull, regions[node], region)) if node in regions else region

        for node in reversed(self.funcs):
            func = node.func
            if node.is_output:
                dims = argument_dims(func.buffers[0], len(func.vars))
                ask(node, tuple((ranges.of(d.min, {})[0], ranges.of(d.min + d.extent - 1, {})[1]) for d in dims))
            regions[node] = region = bounded(func, regions[node], ranges)
            for callee in node.callees if func.extern else ():
                ask(callee, (*region, *[_UNBOUNDED_STAND_IN] * 16)[: callee.state.dimensions])
            for stage in reversed(func.stages):
                box = dict(zip(func.vars, regions[node], strict=True)) | reduction_box(stage, ranges)
                for each in stage.reductions if is_certain else ():
                    box[each.var] = ranges.of(each.min, {})[0], ranges.of(each.min + each.extent - 1, {})[1]
                spans = {index: ranges.of(index, box) for load in self._loads[id(stage)] for index in load.args}
                for load in self._loads[id(stage)]:
                    ask(self.owners[load.data], tuple(spans[index] for index in load.args))
        return regions

    def _set_regions(self) -> None:
        for world, ranges in enumerate(self.ranges):
            regions = self._infer_regions(ranges)
            for node in self.nodes.values():
                region = regions.get(node) or ((0, 0),) * (node.state.dimensions or 0)
                is_movable = node.freedom in (Freedom.ANY, Freedom.STORED)
                if world == ESTIMATED and is_movable and not all(map(is_bounded, region)):
                    self._leave_inline(node)
                node.regions.append(tuple(span if is_bounded(span) else _UNBOUNDED_STAND_IN for span in region))
        limits = self._infer_regions(self._ranges(self.estimates.limits()), is_certain=True)
        for node in self.nodes.values():
            node.limits = limits.get(node, node.regions[ESTIMATED])
            self._set_layout(node)

    def _set_layout(self, node: Node) -> None:
        sizes = [extent(span) for span in node.regions[ESTIMATED]]
        if node.definition is None or node.is_output:
            buffer = node.func.buffers[0] if node.is_output else node.name
            for axis, dim in enumerate(argument_dims(buffer, len(sizes))):
                wanted = self.estimates.constraints.get(dim.stride.data)
                if stride := self.estimates.typical.get((buffer, "stride", axis)) or (wanted and constant_of(wanted)):
                    node.strides[axis] = stride
            node.order = tuple(sorted(range(len(sizes)), key=lambda axis: node.strides.get(axis) != 1))
            return
        node.order = tuple(node.func.vars.index(dim.var) for dim in node.func.storage)
        long = [axis for axis in node.order if sizes[axis] >= 4 * SHORT]
        is_default = node.order == tuple(range(len(sizes))) and node.freedom in (Freedom.ANY, Freedom.STORED)
        if long and is_default and sizes[0] <= SHORT:
            node.order = (long[0], *(axis for axis in node.order if axis != long[0]))

    def stays_inside(self, load: Expr, name: str, box: Box) -> bool:
        """Whether a load of an input is within it wherever a variable is, as under a boundary condition."""
        node = self.owners[load.data]
        if not isinstance(node.state, ParameterState):
            return False
        for index, dim in zip(load.args, argument_dims(node.name, len(load.args)), strict=True):
            if name not in index.free:
                continue
            size = self.estimates.constraints.get(dim.extent.data, dim.extent)
            for ranges in self.ranges:
                low, high = ranges.of(index, {**box, name: _ANYWHERE})
                is_inside = ranges.of(dim.min, {})[1] <= low and high < ranges.of(dim.min + dim.extent, {})[0]
                if not is_inside or not (size.free <= index.free or dim.extent.data in index.free):
                    return False
        return True


def reduction_box(stage: StageDef, ranges: Ranges) -> dict[str, Span]:
    box = {}
    for reduction in stage.reductions:
        first, count = ranges.of(reduction.min, {}), ranges.of(reduction.extent, {})
        low = first[0] if is_bounded(first) else 0
        box[reduction.var] = low, low + max(count[1] if count[0] == count[1] else min(count[1], _UNKNOWN_TURNS), 1) - 1
    return box


def bounded(func: FuncDef, region: Region, ranges: Ranges) -> Region:
    """A region, after the Func's `bound` and `bound_extent`."""
    spans = list(region)
    for bound in func.bounds:
        axis = func.vars.index(bound.var)
        low, last = ranges.of(bound.min, {}) if bound.min else (spans[axis][0],) * 2
        high = last + ranges.of(bound.extent, {})[1] - 1 if bound.extent else spans[axis][1]
        spans[axis] = low, high if bound.min else max(high, spans[axis][1])
    return tuple(spans)

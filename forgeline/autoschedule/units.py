"""The pipeline once it is settled what is inlined: the units that have storage, their stages, and who reads each."""

from __future__ import annotations

import enum
import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from forgeline.autoschedule.estimates import SHORT
from forgeline.autoschedule.graph import (
    ESTIMATED,
    OTHER,
    UNTYPICAL,
    Freedom,
    FuncGraph,
    Node,
    Region,
    pure_vars,
    reduction_box,
)
from forgeline.autoschedule.ranges import Box, Span, extent
from forgeline.autoschedule.regrouping import is_regroupable
from forgeline.autoschedule.work import Expander, Spread, Weigh, Work, copying
from forgeline.ir.expr import Op, constant_of
from forgeline.lang.pipeline.graph import called
from forgeline.lang.pipeline.races import is_independent

_MOST_SPREAD = 16
_LARGE_SCAN = 4 << 20  # Bytes. The stages of such a one had better go through it together, a strip at a time.


class Role(enum.Enum):
    FUNC = enum.auto()
    HOLDER = enum.auto()  # `f.in_()` of a reduction, which lets the sums stay in registers or shared memory.
    COPY = enum.auto()  # `f.in_(g)`: the part of an operand that a reduction is about to use many times.


@dataclass(eq=False)
class Unit:
    name: str  # Under which it is read.
    node: Node
    role: Role
    rank: float  # Greater than that of all it reads.
    vars: tuple[str, ...]
    order: tuple[int, ...]
    stages: list[Stage] = field(default_factory=list)
    reader: Stage | None = None  # The only one, of a copy.

    @cached_property
    def bytes(self) -> int:
        return sum(type_.bytes for type_ in self.node.types)

    @cached_property
    def size(self) -> int:
        """Bytes, when it is stored whole."""
        return self.bytes * math.prod(map(extent, self.node.regions[ESTIMATED]))

    @property
    def is_movable(self) -> bool:
        return self.node.freedom in (Freedom.ANY, Freedom.STORED)

    @cached_property
    def is_reduction(self) -> bool:
        return any(stage.ordered for stage in self.stages)

    @cached_property
    def is_gathering(self) -> bool:
        """Whether it is a reduction in which each point is summed on its own."""
        return self.is_reduction and all(len(stage.pure) == len(self.vars) for stage in self.stages)


@dataclass(eq=False)
class Stage:
    unit: Unit
    index: int
    work: Work
    pure: dict[str, int]  # The dimension of each.
    free: list[str]  # The variables whose turns are independent, innermost in memory first.
    ordered: list[str] = field(default_factory=list)  # The other RVars, innermost first.
    reductions: list[dict[str, Span]] = field(default_factory=lambda: [{}, {}])  # For ESTIMATED and OTHER.
    constant: frozenset[str] = frozenset()  # RVars whose extent the compiler knows.
    spread: Spread = ()
    spread_work: Work | None = None
    is_spread_typical: bool = False  # Whether `spread` is only constant in a call that is like the estimates.
    may_be_atomic: bool = False

    def box(self, region: Region, world: int) -> dict[str, Span]:
        return {name: region[axis] for name, axis in self.pure.items()} | self.reductions[world]

    def is_spread_over(self, box: Box) -> bool:
        """Whether it has short variables, and the box holds all of each."""
        return bool(self.spread) and all(box[name] == span for name, span in self.spread)

    @cached_property
    def whole(self) -> Box:
        return self.box(self.unit.node.regions[ESTIMATED], ESTIMATED)

    @cached_property
    def scatters(self) -> bool:
        return any(axis.tangled for access in self.work.writes for axis in access.axes)

    @property
    def steps(self) -> int:
        return math.prod(extent(self.whole[name]) for name in self.ordered)

    @cached_property
    def is_scan(self) -> bool:
        """Whether each step of its reduction writes a point of its own."""
        return bool(self.ordered) and not self.scatters and all(self.ordered[0] in a.moves for a in self.work.writes)


@dataclass
class Program:
    graph: FuncGraph
    units: dict[str, Unit]  # Consumers first; then the inputs.
    readers: dict[str, list[Stage]]

    def readers_of(self, unit: Unit) -> list[Stage]:
        return [unit.reader] if unit.reader else self.readers.get(unit.name, [])

    def sources(self, stages: Iterable[Stage]) -> list[Unit]:
        return [self.units[name] for name in dict.fromkeys(name for stage in stages for name in stage.work.reads)]

    def hosted(self, unit: Unit) -> list[Unit]:
        """The reductions that only this unit needs, and that belong inside its loops."""
        if len(unit.stages) > 1 and unit.is_reduction:
            return []
        lone = [source for source in self.sources(unit.stages) if len(self.readers[source.name]) == 1]
        return [source for source in lone if source.is_reduction and source.is_movable]


class Units:
    """Makes programs. Units that two of them have in common are one object, so what is known of them is kept."""

    def __init__(self, graph: FuncGraph, weigh: Weigh, *, holds_scatters: bool) -> None:
        self.graph = graph
        self.expander = Expander(graph, weigh)
        self._holds_scatters = holds_scatters
        self._ranks = {node: rank for rank, node in enumerate(graph.nodes.values())}
        self._made: dict[tuple[object, ...], Unit] = {}

    def program(self, inlined: frozenset[str], unheld: Container[str] = ()) -> Program:
        program = Program(self.graph, {}, {})
        for node in reversed(self.graph.nodes.values()):
            if node.name in inlined or not (node.is_output or node.name in program.readers or node.definition is None):
                continue
            units = [self.unit(node, inlined)]
            if node.name not in unheld and self._needs_holder(units[0], program.readers.get(node.name, [])):
                units = [self._wrapper(node, Role.HOLDER, node.order), self.unit(node, inlined, is_held=True)]
            for unit in units:
                program.units[unit.name] = unit
                for stage in unit.stages:
                    for name in stage.work.reads:
                        program.readers.setdefault(name, []).append(stage)
            for callee in node.callees if node.definition and node.func.extern else ():
                program.readers.setdefault(callee.name, [])
        return program

    def unit(self, node: Node, inlined: frozenset[str], *, is_held: bool = False) -> Unit:
        reached = self.expander.reached(node, inlined)
        if (key := (node, reached, is_held)) not in self._made:
            names = node.func.vars if node.definition else tuple(f"_{axis}" for axis in range(len(node.order)))
            unit = Unit(node.name + ".held" * is_held, node, Role.FUNC, self._ranks[node], names, node.order)
            count = len(node.func.stages) if node.definition else 0
            unit.stages = [self._stage(unit, index, reached) for index in range(count)]
            self._made[key] = unit
        return self._made[key]

    def _stage(self, unit: Unit, index: int, inlined: frozenset[str]) -> Stage:
        node = unit.node
        definition, live = node.func.stages[index], node.live.stages[index]
        pure = pure_vars(node.func, definition)
        stage = Stage(unit, index, self.expander.work(node, index, inlined), pure, [])
        stage.reductions = [reduction_box(definition, self.graph.ranges[world]) for world in (ESTIMATED, OTHER)]
        stage.constant = frozenset(each.var for each in definition.reductions if each.extent.op is Op.CONST)
        axes = dict(pure)
        for reduction, own in zip(definition.reductions, live.reductions, strict=True):
            moved = [axis for axis, arg in enumerate(definition.args) if reduction.var in arg.free and not arg.reads]
            if moved and constant_of(reduction.extent) != 1 and is_independent(node.live, live, own.var):
                axes[reduction.var] = moved[0]
            else:
                stage.ordered.append(reduction.var)
        stage.free = sorted(axes, key=lambda name: unit.order.index(axes[name]))
        is_word = len(node.types) == 1 and node.types[0].bits >= 32
        stage.may_be_atomic = stage.scatters and is_word and is_regroupable(node, index)
        self._spread(stage)
        if stage.spread:
            stage.spread_work = self.expander.work(node, index, inlined, stage.spread)
        return stage

    @staticmethod
    def _spread(stage: Stage) -> None:
        estimated, other, untypical = (stage.unit.node.regions[world] for world in (ESTIMATED, OTHER, UNTYPICAL))
        copies = 1
        for name, axis in stage.pure.items():
            size = extent(estimated[axis])
            if 1 < size <= SHORT + 1 and estimated[axis] == other[axis] and copies * size <= _MOST_SPREAD:
                copies *= size
                stage.spread += ((name, estimated[axis]),)
                stage.is_spread_typical |= estimated[axis] != untypical[axis]

    def _needs_holder(self, unit: Unit, readers: list[Stage]) -> bool:
        node = unit.node
        scatters = self._holds_scatters and any(stage.scatters for stage in unit.stages)
        is_scan = unit.is_reduction and not any(stage.scatters for stage in unit.stages) and not self._holds_scatters
        is_scan &= len(readers) > 1 and unit.size > _LARGE_SCAN
        if (
            not (unit.is_gathering or scatters or is_scan)
            or not unit.is_movable
            or node.state.wrappers
            or not unit.vars
        ):
            return False
        if any(extent(node.regions[ESTIMATED][node.func.vars.index(each.var)]) > SHORT for each in node.func.bounds):
            return False
        accesses = [access for reader in readers for access in reader.work.reads[node.name]]
        if node.func.bounds and any(axis.tangled for access in accesses for axis in access.axes):
            return False
        if len(readers) > 1 or readers[0].ordered or readers[0].unit.node.freedom is Freedom.FIXED:
            return True
        for axes, span in zip(
            zip(*(each.axes for each in accesses), strict=True), node.regions[ESTIMATED], strict=True
        ):
            ends = {(*axis.linear.items(), axis.low, axis.high) for axis in axes}
            is_plain = all(not (axis.others or axis.is_clamped) and axis.low == axis.high for axis in axes)
            if extent(span) > SHORT + 1 and not (is_plain and len(ends) == 1 and [*axes[0].linear.values()] == [1]):
                return True
        whole = readers[0].whole
        return any(extent(whole[name]) > SHORT and name not in accesses[0].moves for name in readers[0].free)

    def _wrapper(self, node: Node, role: Role, order: tuple[int, ...], reader: Stage | None = None) -> Unit:
        if (key := (node, role, order, reader)) not in self._made:
            names = node.func.vars if node.definition else tuple(f"_{axis}" for axis in range(len(order)))
            unit = Unit(node.name, node, role, self._ranks[node] + 0.5, names, order, reader=reader)
            source = node.name + ".held" * (role is Role.HOLDER)
            work = copying(source, node.name, (type_.bytes for type_ in node.types), names)
            stage = Stage(unit, 0, work, {name: axis for axis, name in enumerate(names)}, [names[at] for at in order])
            if role is Role.HOLDER:
                self._spread(stage)
                stage.spread_work = work
            unit.stages = [stage]
            self._made[key] = unit
        return self._made[key]

    def copy(self, source: Unit, reader: Stage, lane: str | None) -> Unit | None:
        """A copy that is dense along the reader's variable `lane`, if a wrapper can stand for all of its reads."""
        node, consumer = source.node, reader.unit.node
        if not reader.ordered or node.state.wrappers or not source.vars or node.state not in called(consumer.live):
            return None
        if any(node.name in stage.work.reads for stage in reader.unit.stages if stage is not reader):
            return None
        accesses = reader.work.reads[source.name]
        if len(accesses) > 1 or any(axis.others or axis.is_clamped for axis in accesses[0].axes):
            return None
        if all(name in accesses[0].moves or extent(reader.whole[name]) <= SHORT for name in reader.free):
            return None
        order = sorted(source.order, key=lambda axis: lane not in accesses[0].axes[axis].linear)
        return self._wrapper(node, Role.COPY, tuple(order), reader)

"""Loop nests in numbers: how often each loop turns, and what region of each unit one of its turns needs."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from forgeline.autoschedule.graph import ESTIMATED, OTHER, Region, bounded
from forgeline.autoschedule.ranges import Box, Span, extent, hull, is_bounded
from forgeline.autoschedule.units import Program, Role, Stage, Unit
from forgeline.autoschedule.work import Access


class Kind(enum.Enum):
    SERIAL = enum.auto()
    TASK = enum.auto()  # Neighbours are fused into one parallel loop.
    BLOCK = enum.auto()
    THREAD = enum.auto()
    TEAM = enum.auto()  # Neighbours are fused, and their turns dealt out to the threads of a block.
    UNROLLED = enum.auto()
    VECTOR = enum.auto()


WRITTEN_OUT = (Kind.UNROLLED, Kind.VECTOR)


class Loop(NamedTuple):
    """It covers one turn of the loop over `var` that is around it, or else the whole region, in steps."""

    var: str
    step: int
    kind: Kind = Kind.SERIAL


class Scale(enum.Enum):
    """What a place in a nest is good for."""

    TILE = enum.auto()  # Once for each task or block.
    ROW = enum.auto()  # Directly inside a tile, where a window can slide.
    PART = enum.auto()  # Some smaller part, in the cache or in shared memory.
    REGISTERS = enum.auto()


class Nest(NamedTuple):
    loops: tuple[Loop, ...]  # Outermost first.
    places: tuple[tuple[int, Scale], ...] = ()  # Where producers may go: inside so many loops.
    lane: str | None = None  # The variable that neighbouring lanes or threads differ in.
    lanes: int = 1  # Of a vector; or the threads of a block.
    is_spread: bool = False
    is_atomic: bool = False
    is_private: bool = False  # Each thread of a block touches only its own points.
    is_single: bool = False  # One thread of a GPU does it all.


class NestWriter:
    """Takes loops and places from the outside in, and leaves out the loops that would change nothing."""

    def __init__(self) -> None:
        self.loops: list[Loop] = []
        self._places: dict[int, Scale] = {}
        self._steps: dict[str, int] = {}

    def loop(self, var: str | None, step: int = 1, kind: Kind = Kind.SERIAL) -> None:
        if var is not None and (self._steps.get(var) != step or kind in (Kind.THREAD, Kind.TEAM)):
            self.loops.append(Loop(var, step, kind))
            self._steps[var] = step

    def each(self, names: Iterable[str], kind: Kind = Kind.SERIAL) -> None:
        for name in names:
            self.loop(name, 1, kind)

    def place(self, scale: Scale) -> None:
        if self.loops and (scale is Scale.REGISTERS or len(self.loops) not in self._places):
            self._places[len(self.loops)] = scale

    def nest(self, lane: str | None, lanes: int, **traits: bool) -> Nest:
        return Nest(tuple(self.loops), tuple(self._places.items()), lane, lanes, **traits)


class Place:
    """Inside some of the loops of a stage."""

    def __init__(self, host: Placed, depth: int, scale: Scale, parent: Place | None) -> None:
        self.host, self.depth, self.scale, self.parent = host, depth, scale, parent
        self.path: tuple[Place, ...] = (*parent.path, self) if parent else (self,)
        self.turns = host.counts[depth]
        self._regions: dict[tuple[Unit, int], Region] = {}
        self._boxes: dict[tuple[Stage, int], Box] = {}
        self._footprints: dict[Stage, Footprints] = {}

    def box(self, stage: Stage, world: int = ESTIMATED) -> Box:
        """The values that the variables of a stage take in one turn."""
        if (stage, world) not in self._boxes:
            is_host = stage is self.host.stage
            box = self.host.turn(self.depth, world) if is_host else stage.box(self.region(stage.unit, world), world)
            self._boxes[stage, world] = box
        return self._boxes[stage, world]

    def region(self, unit: Unit, world: int = ESTIMATED) -> Region:
        """Of a unit all of whose readers are inside."""
        if (unit, world) not in self._regions:
            program = self.host.program
            asked = [(self.box(each, world), each.work.reads[unit.name]) for each in program.readers_of(unit)]
            region = touched(program, unit, asked, world)
            if unit.role is Role.FUNC and unit.node.func.bounds:
                region = bounded(unit.node.func, region, program.graph.ranges[world])
            for stage in unit.stages:
                if len(stage.pure) < len(unit.vars):
                    own = [(stage.box(region, world), stage.work.own_reads + stage.work.writes)]
                    region = tuple(map(hull, region, touched(program, unit, own, world, is_limited=False)))
            self._regions[unit, world] = region
        return self._regions[unit, world]

    def constant_extents(self, unit: Unit) -> list[int] | None:
        """The most that one turn needs of each dimension, if no parameter can make it more."""
        sizes = []
        for usual, other, limits in zip(self.region(unit), self.region(unit, OTHER), unit.node.limits, strict=True):
            is_rigid = abs(extent(usual) - extent(other)) <= 1
            if not is_rigid and not is_bounded(limits):
                return None
            sizes.append(max(extent(usual), extent(other)) if is_rigid else extent(limits))
        return sizes

    def footprints(self, stage: Stage) -> Footprints:
        if stage not in self._footprints:
            self._footprints[stage] = footprints(self.host.program, stage, self.box(stage))
        return self._footprints[stage]


def touched(
    program: Program, unit: Unit, asked: Iterable[tuple[Box, list[Access]]], world: int, *, is_limited: bool = True
) -> Region:
    ranges, limits = program.graph.ranges[world], unit.node.regions[world]
    if not is_limited:
        limits = tuple((low - (1 << 16), high + (1 << 16)) for low, high in limits)
    region: Region | None = None
    for box, accesses in asked:
        for access in accesses:
            spans = tuple([axis.span(box, ranges, ends) for axis, ends in zip(access.axes, limits, strict=True)])
            region = spans if region is None else tuple(map(hull, region, spans))
    return unit.node.regions[world] if region is None else region


Footprints = dict[str | None, tuple[float, float]]  # By source, or None for the stage's own: (runs, bytes in each).


def footprints(program: Program, stage: Stage, box: Box) -> Footprints:
    """The stretches of memory that a stage touches."""
    result: Footprints = {}
    points = math.prod([high - low + 1 for low, high in box.values()])
    for name, accesses in (*stage.work.reads.items(), (None, stage.work.writes)):
        unit = stage.unit if name is None else program.units[name]
        region, whole = touched(program, unit, [(box, accesses)], ESTIMATED), unit.node.regions[ESTIMATED]
        runs, length, is_joined = 1.0, float(unit.bytes), True
        for axis in unit.order:
            size = region[axis][1] - region[axis][0] + 1
            if is_joined:
                length *= size
                is_joined = region[axis] == whole[axis]
            else:
                runs *= size
        most = points * sum(len(access.offsets) for access in accesses)  # A sparse gather touches less than its box.
        result[name] = (min(runs, most), length) if runs * length <= 64 * most else (most, 64.0)
    return result


class Placed:
    """A stage with its loops, at a place or else at the root."""

    def __init__(self, program: Program, stage: Stage, nest: Nest, place: Place | None, box: Box, calls: float) -> None:
        self.program, self.stage, self.nest, self.place, self.box, self.calls = program, stage, nest, place, box, calls
        self.work = stage.spread_work if nest.is_spread and stage.spread_work else stage.work
        self.trips: list[int] = []
        self.counts = [calls]  # How often the inside of so many loops runs.
        self.copies: dict[str, int] = {}  # Of the body, for each variable that is unrolled.
        self.known: dict[object, object] = {}  # What a cost model has worked out.
        sizes = {name: extent(span) for name, span in box.items()}
        steps = {loop.var: loop.step for loop in nest.loops if loop.kind not in WRITTEN_OUT}
        for name, step, kind in nest.loops:
            self.trips.append(-(-sizes[name] // step))
            if kind is Kind.UNROLLED:
                self.copies[name] = self.trips[-1]
            # The last tile along a variable is short, whereas its last vector or block costs as much as any.
            is_tile = step > steps.get(name, step) and kind is not Kind.BLOCK
            turns = max(sizes[name] / step, 1) if is_tile else 1 if kind in WRITTEN_OUT else self.trips[-1]
            self.counts.append(self.counts[-1] * turns)
            sizes[name] = min(sizes[name], step)

    def turn(self, depth: int, world: int) -> dict[str, Span]:
        """The box of a turn in the middle."""
        box = dict(self.box)
        if world != ESTIMATED:
            whole = self.stage.box(self.stage.unit.node.regions[world], world)
            box = dict(self.place.box(self.stage, world)) if self.place else whole
        for name, step, _ in self.nest.loops[:depth]:
            low, high = box[name]
            start = low + (high - low + 1) // step // 2 * step
            is_short = world == ESTIMATED or self.place is not None
            box[name] = start, (min(start + step - 1, high) if is_short else start + step - 1)
        return box

    @cached_property
    def places(self) -> list[Place]:
        result: list[Place] = []
        for depth, scale in self.nest.places:
            result.append(Place(self, depth, scale, result[-1] if result else self.place))
        return result

    @property
    def path(self) -> tuple[Place, ...]:
        """The places around its body, outermost first."""
        innermost = self.places[-1] if self.places else self.place
        return innermost.path if innermost else ()

    def runs(self, moves: frozenset[str]) -> float:
        """How often something that depends on these variables is done, if it is lifted out of all other loops."""
        count = self.counts[0]
        for (name, _, kind), inside in zip(self.nest.loops, self.counts[1:], strict=True):
            if kind not in WRITTEN_OUT and (name in moves or kind is not Kind.SERIAL):
                count = inside
        for name, copies in self.copies.items():
            if name in moves:
                count *= copies
        return count

    @property
    def place_is_registers(self) -> bool:
        return self.place is not None and self.place.scale is Scale.REGISTERS

    @property
    def code_size(self) -> float:
        return self.stage.work.size * math.prod(self.copies.values())

    def turns_of(self, *kinds: Kind) -> int:
        return math.prod([trips for loop, trips in zip(self.nest.loops, self.trips, strict=True) if loop.kind in kinds])

"""Choose what is computed inside whose loops.

The units are taken from the outputs back. One that is not yet placed becomes a root, and the shape of its loops is
improved one aspect at a time. For each shape, its producers are tried in turn at each place that is around all of their
readers, and kept there if that saves more than they would cost as roots.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from forgeline.autoschedule.graph import ESTIMATED, Freedom
from forgeline.autoschedule.model import Cost, Home, Homes, Machine, Shape, power_of_two
from forgeline.autoschedule.nests import Place, Placed, Scale, touched
from forgeline.autoschedule.ranges import Box, extent
from forgeline.autoschedule.units import Program, Role, Stage, Unit, Units

_MOST_MEMBERS = 40
_DEEPEST_PLACE = 10
_MOST_BYTES = 1 << 31
_LONG_REDUCTION = 256
_HOPELESS = 1e18
_TAXED_SIZE = 200  # Instructions that take about as long to compile as a stage does.
_EFFORT_FOR_A_STAGE = 2500
_HURRY_AFTER, _STOP_AFTER = 12_000, 24_000


@dataclass
class Group:
    """A root stage, and all that is computed inside its loops."""

    root: Placed
    shape: Shape
    placed: dict[Stage, Placed] = field(default_factory=dict)
    homes: dict[Stage, Homes] = field(default_factory=dict)
    costs: dict[Stage, Cost] = field(default_factory=dict)
    members: dict[Unit, Home] = field(default_factory=dict)
    total: Cost = field(default_factory=Cost)
    credit: float = 0  # What the members would cost as roots.
    time: float = 0

    @property
    def score(self) -> float:
        return self.time - self.credit

    def copy(self) -> Group:
        tables = dict(self.placed), dict(self.homes), dict(self.costs), dict(self.members)
        return Group(self.root, self.shape, *tables, self.total, self.credit, self.time)


@dataclass
class Solution:
    program: Program
    groups: list[Group]

    @property
    def time(self) -> float:
        return sum(group.time for group in self.groups)


@dataclass
class _Known:
    """The best groups for the stages of a unit, which hold while the units that were looked at stay as they are."""

    groups: list[Group]
    seen: dict[str, tuple[Unit, list[Stage]]]


class Search:
    def __init__(self, machine: Machine, units: Units) -> None:
        self.effort = 0  # Stages costed so far.
        self.is_hurried = False
        self.tax = 0.0  # Cycles that a member, or an unrolled stage, must save to be worth the time to compile it.
        self._machine, self._units = machine, units
        self._known: dict[tuple[Unit, bool], list[_Known]] = {}
        self._current: dict[tuple[Unit, bool], _Known] = {}
        self._seen: dict[str, tuple[Unit, list[Stage]]] = {}
        self._roots: frozenset[str] = frozenset()
        self._program: Program

    def solve(self, program: Program, roots: frozenset[str] = frozenset()) -> Solution:
        """`roots` must not be members of a group."""
        self._program, self._current, self._roots = program, {}, roots
        groups: list[Group] = []
        members: set[Unit] = set()
        for unit in program.units.values():
            if unit not in members and unit.node.freedom is not Freedom.FIXED:
                best = self._best(unit, is_alone=False)
                groups += best
                members.update(member for group in best for member in group.members)
        return Solution(program, groups)

    def _state(self, name: str) -> tuple[Unit, list[Stage]] | None:
        unit = self._program.units.get(name)
        if unit is None:
            return None
        return unit, [] if name in self._roots else self._program.readers.get(name, [])

    def _look_at(self, unit: Unit) -> None:
        if state := self._state(unit.name):
            self._seen[unit.name] = state

    def _best(self, unit: Unit, *, is_alone: bool) -> list[Group]:
        """A group for each stage. `is_alone` allows no members but the reductions that the unit hosts."""
        key = unit, is_alone
        if key not in self._current:
            earlier = self._known.setdefault(key, [])
            known = next((e for e in earlier if all(self._state(n) == state for n, state in e.seen.items())), None)
            if known is None:
                outer, self._seen = self._seen, {}
                for source in self._program.sources(unit.stages):
                    self._look_at(source)
                known = _Known([self._best_for(stage, is_alone=is_alone) for stage in unit.stages], self._seen)
                earlier.append(known)
                self._seen = outer
            self._current[key] = known
        self._seen.update(self._current[key].seen)
        return self._current[key].groups

    def _credit(self, unit: Unit) -> float:
        if unit.role is Role.COPY:
            return 0
        if unit.size >= _MOST_BYTES or self._machine.knobs.compute.get(unit.node.name) == "fused":
            return 1e12
        return sum(group.score for group in self._best(unit, is_alone=True))

    def _best_for(self, stage: Stage, *, is_alone: bool) -> Group:
        """A reduction may pay its way inside its host only once both the block and the tile suit it, and no single
        change leads there. So if it was left out, the loops are shaped again with it kept in."""
        best, hosted = self._descend(stage, is_alone=is_alone), self._program.hosted(stage.unit)
        if is_alone or all(unit in best.members for unit in hosted) or self.is_hurried or self.effort > _HURRY_AFTER:
            return best
        return min(best, self._descend(stage, is_alone=False, must_host=True), key=lambda group: group.score)

    def _descend(self, stage: Stage, *, is_alone: bool, must_host: bool = False) -> Group:
        machine, unit = self._machine, stage.unit
        pins: Mapping[str, Any] = machine.knobs.pins.get(unit.node.name, {})
        hosts = bool(self._program.hosted(unit))
        tried: dict[object, Group] = {}

        def attempt(shape: Shape) -> Group:
            shape = shape._replace(**pins) if shape.lane else shape
            nest = machine.root_nest(stage, shape)
            if nest not in tried:
                group = Group(Placed(self._program, stage, nest, None, stage.whole, 1), shape)
                self._set(group, group.root, {})
                group.credit -= self.tax * (nest.is_spread + group.root.code_size / _TAXED_SIZE)
                tried[nest] = self._grown(group, is_alone=is_alone, must_host=must_host)
            return tried[nest]

        starts, is_hurried = machine.plain_shapes(stage), self.is_hurried or self.effort > _HURRY_AFTER
        if not is_alone:
            alone = self._best(unit, is_alone=True)[stage.index]
            if not any(source.is_movable for source in self._program.sources(alone.placed)):
                return alone
            starts = [alone.shape, *starts[: 1 if is_hurried else None]]
        if any(each.steps >= _LONG_REDUCTION for hosted in self._program.hosted(unit) for each in hosted.stages):
            starts += machine.blocked_shapes(stage)
        best = min(map(attempt, starts), key=lambda group: group.score)
        is_plain = not hosts and not unit.is_reduction
        if (is_alone and is_plain and is_hurried) or best.time < self.tax or self.effort > _STOP_AFTER:
            return best
        limit = self.effort + _EFFORT_FOR_A_STAGE // (3 if is_hurried else 1)
        for _ in range(1 if is_hurried or (is_alone and is_plain) else 3):
            before, aspect = best, 0
            while aspect < len(changes := machine.changes(stage, best.shape, hosts=hosts)):
                # With little effort left, a few alternatives from all over the list stand for the rest.
                stride = 1 if self.effort < limit else -(-len(changes[aspect]) // 3) or 1
                options = [attempt(best.shape._replace(**change)) for change in changes[aspect][::stride]]
                best = min([best, *options], key=lambda group: group.score)
                aspect += 1
            if best.score > before.score - 0.01 * before.time or self.effort > limit:
                break
        return best

    def _set(self, group: Group, placed: Placed, homes: Homes) -> None:
        self.effort += 1
        stage, cost = placed.stage, self._machine.cost(placed, homes)
        group.total = group.total.plus(cost)
        if stage in group.costs:
            group.total = group.total.plus(group.costs[stage], -1)
        group.placed[stage], group.homes[stage], group.costs[stage] = placed, homes, cost
        group.time = min(self._machine.time(group.root, group.total), _HOPELESS)

    def _grown(self, group: Group, *, is_alone: bool, must_host: bool) -> Group:
        if group.root.stage.unit.node.is_on_host:
            return group
        starts = [group]
        for position, unit in enumerate(self._program.hosted(group.root.stage.unit)):
            options = [self._with_copies(option, unit) for option in self._options(starts[0], unit)]
            options = sorted(
                options if must_host and options else [*options, starts[0]], key=lambda option: option.score
            )
            # What suits a reduction depends on its own producers, so each way to order its loops is followed through.
            kinds = {
                option.placed[unit.stages[-1]].nest.places[:1]: option
                for option in options[::-1]
                if unit in option.members
            }
            has_producers = any(source.is_movable for source in self._program.sources(unit.stages))
            starts = [options[0], *(each for each in kinds.values() if each is not options[0])]
            starts = starts[: 3 if has_producers and not (is_alone or position) else 1]
        return min((start if is_alone else self._with_producers(start) for start in starts), key=lambda g: g.score)

    def _with_copies(self, group: Group, unit: Unit) -> Group:
        """Copy the operands of a reduction, where that pays. One that can be computed on the spot needs no copy."""
        for stage in unit.stages if unit.is_gathering else ():
            for source in self._program.sources([stage]):
                self._look_at(source)
                copy = self._units.copy(source, stage, group.placed[stage].nest.lane)
                if copy and not (source.is_movable and len(self._program.readers[source.name]) == 1):
                    group = self._settled(group, copy)
        return group

    def _with_producers(self, group: Group) -> Group:
        queue: list[tuple[float, str]] = []
        queued: set[str] = set()
        done = 0
        while len(group.members) < _MOST_MEMBERS:
            for unit in self._program.sources(list(group.placed)[done:]):
                if unit.name not in queued:
                    queued.add(unit.name)
                    heapq.heappush(queue, (-unit.rank, unit.name))
            done = len(group.placed)
            if not queue:
                break
            unit = self._program.units[heapq.heappop(queue)[1]]
            if unit not in group.members:
                group = self._settled(group, unit)
        return group

    def _settled(self, group: Group, unit: Unit) -> Group:
        return min([group, *self._options(group, unit)], key=lambda option: option.score)

    def _options(self, group: Group, unit: Unit) -> Iterator[Group]:
        """The group with a unit at each place that it can have, and with what belongs to that unit."""
        program = self._program
        readers = program.readers_of(unit)
        if unit.role is not Role.COPY:
            self._look_at(unit)
            if not unit.is_movable or unit.name in self._roots or self._machine.knobs.compute.get(unit.name) == "root":
                return
        if not all(reader in group.placed and unit.name not in group.homes[reader] for reader in readers):
            return
        paths = [group.placed[reader].path for reader in readers]
        places = [steps[0] for steps in zip(*paths, strict=False) if all(step is steps[0] for step in steps)]
        # Its tile and its row are always worth trying; of the places further in, only the last few.
        for place in dict.fromkeys([*places[:2], *places[:_DEEPEST_PLACE][-2:]]):
            for option in self._at(group, unit, place):
                for inner in program.hosted(unit) if unit.role is not Role.COPY else ():
                    option = self._settled(option, inner)
                yield option

    def _at(self, group: Group, unit: Unit, place: Place) -> Iterator[Group]:
        program = self._program
        readers = program.readers_of(unit)
        region, calls, axis = list(place.region(unit)), place.turns, self._sliding_axis(unit, place)
        sizes = list(map(extent, region))
        if axis is not None and place.parent:
            whole = extent(place.parent.region(unit)[axis])
            if len(readers) == 1 and group.placed[readers[0]].place is place:
                asked = [(group.placed[readers[0]].box, readers[0].work.reads[unit.name])]
                sizes[axis] = extent(touched(program, unit, asked, ESTIMATED)[axis])
            fresh = min(max(int(whole * place.parent.turns / place.turns), 1), sizes[axis])
            region[axis], calls = (region[axis][0], region[axis][0] + fresh - 1), place.parent.turns * whole / fresh
            sizes[axis] = power_of_two(sizes[axis])
        size = unit.bytes * math.prod((self._machine.needs_constant_sizes and place.constant_extents(unit)) or sizes)
        if size >= _MOST_BYTES:
            return
        boxes: list[Box] = [stage.box(tuple(region), ESTIMATED) for stage in unit.stages]
        liked = group.shape if unit.role is Role.COPY else self._best(unit, is_alone=True)[-1].shape
        pressure = size + sum(home.size for home in group.members.values() if place in home.place.path)
        # Bounds that pass through clamps and divisions grow with each member, and are slow to simplify.
        axes = [axis for reader in readers for access in reader.work.reads[unit.name] for axis in access.axes]
        tangles = any(axis.is_clamped for axis in axes) * 4 + any(axis.divisors for axis in axes)
        tax = self.tax * (1 + tangles) * (not unit.is_reduction)
        for nests in self._machine.member_nests(program, unit, place, boxes, liked):
            option = group.copy()
            home = Home(unit, place, size, pressure, axis is not None, nests[0].is_private)
            option.members[unit] = home
            option.credit += self._credit(unit) - tax * (1 + nests[0].is_spread)
            for stage, nest, box in zip(unit.stages, nests, boxes, strict=True):
                self._set(option, Placed(program, stage, nest, place, box, calls), {None: home})
                option.credit -= self.tax * option.placed[stage].code_size / _TAXED_SIZE
            for reader in readers:
                self._set(option, option.placed[reader], {**option.homes[reader], unit.name: home})
            yield option

    @staticmethod
    def _sliding_axis(unit: Unit, place: Place) -> int | None:
        if place.scale is not Scale.ROW or place.parent is None:
            return None
        pairs = zip(place.region(unit), place.parent.region(unit), strict=True)
        moving = [axis for axis, (turn, tile) in enumerate(pairs) if turn != tile]
        if len(moving) != 1 or any(moving[0] not in stage.pure.values() for stage in unit.stages):
            return None
        readers = place.host.program.readers_of(unit)
        axes = [access.axes[moving[0]] for reader in readers for access in reader.work.reads[unit.name]]
        return None if any(axis.tangled for axis in axes) else moving[0]

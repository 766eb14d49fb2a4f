"""The loop nests that are tried on a GPU.

for each block:                         TILE: shared memory, filled by the block's threads together
    for each thread:                    REGISTERS
        for each step of a reduction:
            the thread's patch of points, unrolled
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from forgeline.autoschedule.estimates import SHORT
from forgeline.autoschedule.model import Change, Machine, Shape, is_plainly_read, power_of_two, unrolled_reductions
from forgeline.autoschedule.nests import Kind, Nest, NestWriter, Place, Scale
from forgeline.autoschedule.ranges import Box, extent
from forgeline.autoschedule.units import Program, Role, Stage, Unit

WARP = 32
_PATCHES = ((1, 1), (2, 1), (4, 1), (1, 2), (1, 4), (2, 2), (2, 4), (4, 2), (4, 4), (1, 8))
_PATCHES_OF_SUMS = ((4, 8), (8, 4), (8, 8))
_MOST_THREADS = 1024
_MOST_POINTS_IN_REGISTERS = 128
_MOST_UNROLLED_OPERATIONS = 2500
_ATOMIC_ROWS = 8
_STEPS_TOGETHER = 16
_SCAN_STEPS = 32
_MOST_PRIVATE_BYTES = 48 << 10


class GpuNests(Machine):
    holds_scatters = needs_constant_sizes = True

    @staticmethod
    def _long(stage: Stage) -> list[str]:
        return [name for name in stage.free if extent(stage.whole[name]) > SHORT + 1] or stage.free[:1]

    def _along(self, stage: Stage, lane: str) -> Shape:
        others = [name for name in self._long(stage) if name != lane]
        row = max(others, key=lambda name: min(extent(stage.whole[name]), 64), default=None)
        width = min(power_of_two(extent(stage.whole[lane])), WARP if row else 256)
        return Shape(
            lane, row, width=width, height=min(256 // width, power_of_two(extent(stage.whole[row]))) if row else 1
        )

    def plain_shapes(self, stage: Stage) -> list[Shape]:
        shapes = [self._along(stage, lane) for lane in self._long(stage)[:2]] or [Shape()]
        if stage.spread and any(shape.lane not in dict(stage.spread) for shape in shapes):
            shapes += [shape._replace(is_spread=True) for shape in shapes if shape.lane not in dict(stage.spread)]
        if stage.may_be_atomic and stage.ordered:
            shapes.append(Shape(stage.ordered[0], width=256, is_atomic=True))
        return shapes

    def changes(self, stage: Stage, shape: Shape, *, hosts: bool) -> list[list[Change]]:
        if shape.lane is None or shape.is_atomic:
            return []
        across, down = (extent(stage.whole[name]) if name else 1 for name in (shape.lane, shape.row))
        rows = [name for name in self._long(stage) if name != shape.lane][:3]
        patches = (*_PATCHES, *(_PATCHES_OF_SUMS if hosts else ())) if not stage.scatters else _PATCHES[:1]
        widest = power_of_two(across / shape.columns)
        blocks = [
            {"width": width, "height": min(threads // width, power_of_two(down / shape.rows))}
            for threads in (32, 64, 128, 256)
            for width in dict.fromkeys(min(width, widest, threads) for width in (8, 16, 32, 64, 256))
        ]
        if hosts:
            blocks += [{"columns": 1, "rows": 1, "width": min(power_of_two(across), 256), "height": 1}]
        can_spread = bool(stage.spread) and shape.lane not in dict(stage.spread)
        return [
            [{"is_spread": can_spread and spread, "others_inside": inside} for spread in (0, 1) for inside in (0, 1)],
            [
                {
                    "columns": columns,
                    "rows": count,
                    "row": row,
                    "width": min(shape.width, power_of_two(across / columns)),
                }
                for columns, count in patches
                for row in (rows if hosts and count > 1 else [shape.row])
                if columns <= across and count <= (extent(stage.whole[row]) if row else 1)
            ],
            blocks,
        ]

    def searches(self, stage: Stage, shape: Shape, *, hosts: bool) -> dict[str, list[int]]:
        sizes = {"columns": [1, 2, 4, 8], "width": [8, 16, 32, 64, 128]}
        return sizes | ({"rows": [1, 2, 4, 8], "height": [1, 2, 4, 8, 16]} if shape.row else {})

    def root_nest(self, stage: Stage, shape: Shape) -> Nest:
        nest = NestWriter()
        if shape.lane is None or stage.unit.node.is_on_host:
            nest.each(reversed(stage.free))
            self._within_a_thread(nest, stage, [], 1)
            return nest.nest(None, 1, is_single=not stage.unit.node.is_on_host)._replace(places=())
        if shape.is_atomic:
            *inner, outermost = stage.ordered
            nest.each(reversed(stage.free), Kind.BLOCK)
            if inner:
                nest.loop(outermost, _ATOMIC_ROWS, Kind.BLOCK)
            nest.loop(shape.lane, shape.width, Kind.BLOCK)
            nest.loop(shape.lane, 1, Kind.THREAD)
            nest.each(reversed(stage.ordered[1:]))
            return nest.nest(shape.lane, shape.width, is_atomic=True)
        width = min(max(shape.width, 1), _MOST_THREADS)
        height = min(shape.height, _MOST_THREADS // width) if shape.row else 1
        spread = dict(stage.spread) if shape.is_spread and shape.lane not in dict(stage.spread) else {}
        others = [name for name in reversed(stage.free) if name not in (shape.lane, shape.row, *spread)]
        for name, span in spread.items():
            nest.loop(name, extent(span), Kind.BLOCK)
        nest.each([] if shape.others_inside else others, Kind.BLOCK)
        nest.loop(shape.row, height * shape.rows, Kind.BLOCK)
        nest.loop(shape.lane, width * shape.columns, Kind.BLOCK)
        nest.place(Scale.TILE)
        nest.loop(shape.row, shape.rows, Kind.THREAD)
        nest.loop(shape.lane, shape.columns, Kind.THREAD)
        nest.each(others)
        self._within_a_thread(nest, stage, [*spread, shape.row, shape.lane], shape.rows * shape.columns)
        return nest.nest(shape.lane, width * height, is_spread=bool(spread))

    @staticmethod
    def _steps(stage: Stage, points: int) -> tuple[list[tuple[str, int]], list[str]]:
        """The loops of a reduction with their steps, outermost first, and the RVars that are unrolled inside them."""
        most = min(int(640 / (stage.work.size * points)), 9)
        unrolled = unrolled_reductions(stage, most)
        steps = [(name, 1) for name in reversed(stage.ordered) if name not in unrolled]
        turns = extent(stage.whole[stage.ordered[0]]) if steps else 1
        if stage.is_scan and not unrolled:  # Few threads run it, so each must have many loads on their way.
            most = min(int(640 / stage.work.size), _SCAN_STEPS) // points
        limit = _SCAN_STEPS if stage.is_scan else 8 if points == 1 else 4
        factor = min(power_of_two(min(most, turns) + 1) // 2, limit)
        if steps and not unrolled and factor > 1:
            steps[-1], unrolled = (stage.ordered[0], factor), stage.ordered[:1]
        return steps, unrolled[::-1]

    def _within_a_thread(self, nest: NestWriter, stage: Stage, patch: Sequence[str | None], points: int) -> None:
        steps, unrolled = self._steps(stage, points)
        for name, step in steps:
            nest.loop(name, step)
        if nest.loops:
            nest.place(Scale.REGISTERS)
        for each in (*unrolled, *patch):
            nest.loop(each, 1, Kind.UNROLLED)

    def member_nests(
        self, program: Program, unit: Unit, place: Place, boxes: Sequence[Box], liked: Shape
    ) -> list[list[Nest]]:
        sizes = place.constant_extents(unit)
        if sizes is None or not unit.vars:
            return []
        stages = list(zip(unit.stages, boxes, strict=True))
        is_exact = sizes == list(map(extent, place.region(unit))) and is_plainly_read(program, unit)
        if place.scale is Scale.REGISTERS:
            operations = math.prod(sizes) * sum(stage.work.size for stage in unit.stages)
            fits = math.prod(sizes) <= _MOST_POINTS_IN_REGISTERS and operations <= _MOST_UNROLLED_OPERATIONS
            is_possible = fits and is_exact and unit.role is not Role.COPY
            return [[self._in_registers(stage, box) for stage, box in stages]] if is_possible else []
        threads = place.path[0].host.nest.lanes
        options = [[self._together(stage, box, threads, 1) for stage, box in stages]]
        accesses = [access for each in unit.stages[0].work.reads.values() for access in each]
        if len(stages) == 1 and any(len(access.offsets) > 2 for access in accesses):
            options.append([self._together(*stages[0], threads, 4)])
        if unit.is_gathering and is_exact and (nests := self._side_by_side(program, unit, place, stages)):
            options.append(nests)
        if any(stage.may_be_atomic and stage.ordered for stage in unit.stages):
            pairs = zip(unit.stages, options[0], strict=True)
            options.append([self._atomic(s, threads) if s.may_be_atomic and s.ordered else nest for s, nest in pairs])
        return options

    def _in_registers(self, stage: Stage, box: Box) -> Nest:
        nest = NestWriter()
        for name in reversed(stage.free):
            nest.loop(name, extent(box[name]))
        self._within_a_thread(nest, stage, stage.free[::-1], math.prod(extent(box[name]) for name in stage.free))
        made = nest.nest(None, 1, is_spread=stage.is_spread_over(box))
        return made if stage.ordered else made._replace(places=())

    def _together(self, stage: Stage, box: Box, threads: int, rows: int) -> Nest:
        """The threads of a block take its points in turn, or columns of `rows` of them."""
        nest, short = NestWriter(), dict(stage.spread)
        long = [name for name in stage.free if name in stage.pure and extent(box[name]) > 1]
        spread = short if stage.is_spread_over(box) and not short.keys() >= set(long) else {}
        shared = [name for name in long if name not in spread]
        row = shared[1] if len(shared) > 1 and extent(box[shared[1]]) >= 2 * rows else None
        steps = {name: rows if name == row else 1 for name in reversed(shared)}
        for name in reversed(stage.free):
            step = steps.get(name, 1)
            nest.loop(name, -(-extent(box[name]) // step) * step if name in stage.pure else 1)
        for name, step in steps.items():
            nest.loop(name, step, Kind.TEAM)
        self._within_a_thread(nest, stage, [*spread, row], rows)
        made = nest.nest(shared[0] if shared else None, threads, is_spread=bool(spread))
        return made if shared else made._replace(places=())

    def _side_by_side(self, program: Program, unit: Unit, place: Place, stages: list[tuple[Stage, Box]]) -> list[Nest]:
        """Each thread sums its host's points in registers, and all take each step together, so that they can share."""
        host = place.host
        if place.scale is not Scale.TILE or program.readers_of(unit) != [host.stage]:
            return []
        threads = [loop for loop in host.nest.loops if loop.kind is Kind.THREAD]
        axes = enumerate(host.work.reads[unit.name][0].axes)
        own = {name: unit.vars[at] for at, axis in axes for name, factor in axis.linear.items() if factor == 1}
        if any(loop.kind is Kind.SERIAL for loop in host.nest.loops) or any(loop.var not in own for loop in threads):
            return []
        tile, whole = place.box(host.stage), stages[0][1]
        patch = {own[loop.var]: loop.step for loop in threads}
        points = math.prod(patch.get(name, extent(whole[name])) for name in unit.vars)
        is_alike = all(extent(whole[own[loop.var]]) == extent(tile[loop.var]) for loop in threads)
        is_full = math.prod(extent(whole[name]) / step for name, step in patch.items()) == host.nest.lanes
        if not (is_alike and is_full) or len(patch) < len(threads) or points > _MOST_POINTS_IN_REGISTERS:
            return []
        # Should the compiler not see that they are private, the sums must still fit in shared memory.
        if points * host.nest.lanes * unit.bytes > _MOST_PRIVATE_BYTES:
            return []
        return [self._in_step(stage, box, patch, points, host.nest.lanes) for stage, box in stages]

    def _in_step(self, stage: Stage, box: Box, patch: dict[str, int], points: int, threads: int) -> Nest:
        nest = NestWriter()
        for name in reversed(stage.free):
            nest.loop(name, extent(box[name]))
        steps, unrolled = self._steps(stage, points)
        for name, step in steps:
            nest.loop(name, _STEPS_TOGETHER if step > 1 and extent(box[name]) >= 4 * _STEPS_TOGETHER else step)
        if steps:
            nest.place(Scale.PART)
        for name, step in patch.items():
            nest.loop(name, step, Kind.THREAD)
        for name, step in steps[-1:]:
            nest.loop(name, step)
        nest.each([*unrolled, *reversed(stage.free)], Kind.UNROLLED)
        is_spread = stage.is_spread_over(box) and patch.keys().isdisjoint(dict(stage.spread))
        return nest.nest(list(patch)[-1], threads, is_spread=is_spread, is_private=True)

    @staticmethod
    def _atomic(stage: Stage, threads: int) -> Nest:
        nest, lane = NestWriter(), stage.ordered[0]
        nest.each([*reversed(stage.free), *reversed(stage.ordered[2:])])
        nest.loop(lane, threads)
        nest.loop(lane, 1, Kind.THREAD)
        for name in stage.ordered[1:2]:
            nest.loop(name, 4)
            nest.loop(name, 1, Kind.UNROLLED)
        return nest.nest(lane, threads, is_atomic=True)

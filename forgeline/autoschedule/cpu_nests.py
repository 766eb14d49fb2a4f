"""The loop nests that are tried on a CPU.

for each tile, in parallel:             TILE
    for each row:                       ROW, where windows slide
        for the other variables:        PART
            for each block of the row:  REGISTERS
                for each step of a reduction:
                    the block: unrolled copies of a vector
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from forgeline.autoschedule.estimates import SHORT
from forgeline.autoschedule.model import Change, Machine, Shape, is_plainly_read, power_of_two, unrolled_reductions
from forgeline.autoschedule.nests import Kind, Nest, NestWriter, Place, Scale
from forgeline.autoschedule.ranges import Box, extent
from forgeline.autoschedule.units import Program, Role, Stage, Unit

_BLOCKS = ((1, 1), (2, 1), (4, 1), (1, 4), (2, 2), (2, 4), (2, 6), (3, 4), (1, 8), (1, 12))
_LARGE_BLOCKS = ((2, 8), (2, 12), (3, 8), (4, 4), (4, 6))
_MOST_UNROLLED_STEPS = 9
_MOST_VECTORS_IN_A_BLOCK = 32
_AWKWARD_ROWS = (3, 5, 6, 7)  # In vectors.
_SMALL_STAGE = 1 << 12


class CpuNests(Machine):
    @property
    def registers(self) -> int:
        return 32 if self.target.has("avx512") or (self.target.arch != "x86" and self.target.bits == 64) else 16

    def _lane_counts(self, stage: Stage, lane: str | None) -> list[int]:
        """From one vector of its widest type to one of its narrowest, and the preferred one first."""
        if lane is None:
            return [1]
        work, size = stage.work, self.target.vector_bytes
        accesses = [*work.writes, *(access for each in work.reads.values() for access in each)]
        widths = [width for moves, width in work.operations if lane in moves]
        widths += [access.bytes for access in accesses if lane in access.moves]
        widest, narrowest = max(widths, default=4), min(widths, default=4)
        counts = [size // max(narrowest, widest // 2), size // widest, size // narrowest, 2 * size // widest]
        most = power_of_two(extent(stage.whole[lane]) + 1) // 2
        return list(dict.fromkeys(min(count, most) for count in counts))

    @staticmethod
    def _long(stage: Stage) -> list[str]:
        spread = dict(stage.spread)
        long = [name for name in stage.free if extent(stage.whole[name]) > SHORT and name not in spread]
        return long or [name for name in stage.free if name not in spread]

    def _along(self, stage: Stage, lane: str | None) -> Shape:
        others = [name for name in self._long(stage) if name != lane]
        row = max(others, key=lambda name: min(extent(stage.whole[name]), 64), default=None)
        lanes = self._lane_counts(stage, lane)[0]
        tasks = 4 * self.knobs.parallelism
        shape = Shape(lane, row, lanes, height=min(power_of_two(extent(stage.whole[row]) / tasks), 32) if row else 1)
        if lane and not row:
            shape = shape._replace(width=power_of_two(extent(stage.whole[lane]) / lanes / tasks))
        return shape._replace(is_parallel=math.prod(map(extent, stage.whole.values())) > _SMALL_STAGE)

    def plain_shapes(self, stage: Stage) -> list[Shape]:
        long = self._long(stage)
        shapes = [self._along(stage, lane) for lane in long[:2]] or [Shape(is_parallel=False)]
        first = shapes[0]
        is_dense = all(
            first.lane not in access.moves or any(axis.linear.get(first.lane or "") == 1 for axis in access.axes[:1])
            for accesses in (stage.work.writes, *stage.work.reads.values())
            for access in accesses
        )
        shapes = [first] if is_dense else [*shapes, first._replace(lanes=1)]
        if stage.ordered and not stage.scatters:
            shapes = [each for shape in shapes for each in (shape._replace(columns=4), shape)][: 2 * len(shapes)]
        if stage.spread:
            shapes += [shape._replace(is_spread=True) for shape in shapes]
        return shapes

    def blocked_shapes(self, stage: Stage) -> list[Shape]:
        """A tall tile that is one block wide, so that even a long reduction's packed operand stays in the cache."""
        shape = self._along(stage, next(iter(self._long(stage)), None))
        if shape.lane is None or shape.row is None:
            return []
        lanes = min(shape.lanes, max(self.target.vector_bytes // stage.unit.bytes, 1))
        blocks = [(2, 12 if self.registers > 16 else 6), (1, 12)]
        return [shape._replace(lanes=lanes, columns=across, rows=down, width=1, height=64) for across, down in blocks]

    def changes(self, stage: Stage, shape: Shape, *, hosts: bool) -> list[list[Change]]:
        if shape.lane is None:
            return []
        reduces = hosts or bool(stage.ordered)
        blocks = (*_BLOCKS, *(_LARGE_BLOCKS if self.registers > 16 else ())) if hosts else _BLOCKS[: 1 + 2 * reduces]
        rows = [name for name in self._long(stage) if name != shape.lane][:3]
        across = -(-extent(stage.whole[shape.lane]) // (shape.lanes * shape.columns))
        down = -(-extent(stage.whole[shape.row]) // shape.rows) if shape.row else 1
        heights = {min(max(int(shape.height * scale), 1), down) for scale in (0.25, 0.5, 2, 4, 8)}
        widths = [width for width in (1, 2, 4, 8, 16, 64, 256, 4096)[0 if reduces else 3 :] if width < across]
        bodies: list[Change] = [
            {"columns": columns, "rows": count, "row": row, "lanes": lanes, "is_spread": shape.is_spread and count < 4}
            for columns, count in blocks
            for row in (rows if count > 1 else [shape.row])
            for lanes in self._lane_counts(stage, shape.lane)[: 1 if hosts else 2 if reduces else 4]
        ]
        whole = extent(stage.whole[shape.lane])
        even = min(whole & -whole, self._lane_counts(stage, shape.lane)[0])
        if reduces and even > 1 and whole // even in _AWKWARD_ROWS:  # One block for the whole row leaves no tail.
            count = max((self.registers - 2) // (whole // even) - 1, 1) if hosts and rows else 1
            bodies += [
                {"lanes": even, "columns": whole // even, "rows": each, "row": row, "is_spread": False}
                for each in {count, power_of_two(count + 1) // 2}
                for row in (rows if count > 1 else [shape.row])
            ]
        if hosts:
            bodies += [{"lanes": self.target.vector_bytes // 4, **each} for each in ({}, {"columns": 4, "rows": 1})]
        return [
            [each for each in bodies if each["lanes"] * each.get("columns", 1) < 2 * whole],
            [
                {"is_spread": bool(stage.spread) and flag, "others_inside": inside}
                for flag in (0, 1)
                for inside in (0, 1)
            ],
            [{"row": row} for row in rows],
            [
                {"width": width, "height": height, "reduces_outside": is_outside}
                for width in [0] * bool(shape.row) + widths
                for height in (dict.fromkeys([shape.height, min(32, down), down]) if reduces else [shape.height])
                for is_outside in ([False, True] if stage.ordered else [False])
            ],
            [{"height": height} for height in sorted(heights)],
            [{"step": step} for step in (1, 2, 4, 8)[: 1 if shape.row is None else None]],
            [{"is_parallel": not shape.is_parallel}],
        ]

    def searches(self, stage: Stage, shape: Shape, *, hosts: bool) -> dict[str, list[int]]:
        sizes = {"lanes": [max(shape.lanes // 2, 1), shape.lanes, 2 * shape.lanes, 4 * shape.lanes]}
        sizes["width"] = [
            1 << power
            for power in range(0 if hosts else 2, 9)
            if shape.lanes << power < 2 * extent(stage.whole[shape.lane or ""])
        ]
        if shape.row:
            sizes["height"] = [1 << power for power in range(9) if 1 << power < extent(stage.whole[shape.row])]
        if hosts or stage.ordered:
            sizes |= {"columns": [1, 2, 3, 4], "rows": [1, 2, 4, 6, 8] if shape.row and hosts else []}
        return sizes

    def root_nest(self, stage: Stage, shape: Shape) -> Nest:
        nest, kind = NestWriter(), Kind.TASK if shape.is_parallel else Kind.SERIAL
        spread, others = self._roles(stage, shape)
        for name, span in spread.items():
            nest.loop(name, extent(span), kind)
        nest.each([] if shape.others_inside else others, kind)
        step = shape.rows * min(shape.step, shape.height)
        nest.loop(shape.row, -(-shape.height * shape.rows // step) * step, kind)
        if shape.width:
            nest.loop(shape.lane, shape.width * shape.columns * shape.lanes, kind)
        nest.place(Scale.TILE)
        if not shape.reduces_outside:
            nest.loop(shape.row, step)
            nest.place(Scale.ROW)
        return self._finished(nest, stage, shape, others)

    @staticmethod
    def _roles(stage: Stage, shape: Shape) -> tuple[dict[str, tuple[int, int]], list[str]]:
        """The variables that are unrolled whole, and those with no part of their own, outermost first."""
        spread = dict(stage.spread) if shape.is_spread else {}
        return spread, [name for name in reversed(stage.free) if name not in (shape.lane, shape.row, *spread)]

    def _finished(self, nest: NestWriter, stage: Stage, shape: Shape, others: list[str]) -> Nest:
        spread = dict(stage.spread) if shape.is_spread else {}
        copies = shape.columns * shape.rows * math.prod(map(extent, spread.values()))
        is_light = sum(stage.work.operations.values()) < 8 and not shape.reduces_outside
        unrolled = unrolled_reductions(stage, min(_MOST_UNROLLED_STEPS, 40 // copies) if is_light else 1)
        steps = [name for name in reversed(stage.ordered) if name not in unrolled]
        if shape.reduces_outside:
            nest.each(others)
            nest.each(steps)
            nest.place(Scale.PART)
        nest.loop(shape.row, shape.rows)
        nest.each(others)
        nest.place(Scale.PART)
        nest.loop(shape.lane, shape.lanes * shape.columns)
        nest.each([] if shape.reduces_outside else steps)
        nest.place(Scale.REGISTERS)
        nest.each([*reversed(unrolled), *spread], Kind.UNROLLED)
        nest.loop(shape.row, 1, Kind.UNROLLED)
        nest.loop(shape.lane, shape.lanes, Kind.UNROLLED)
        nest.loop(shape.lane, 1, Kind.VECTOR)
        return nest.nest(shape.lane, shape.lanes, is_spread=bool(spread))

    def member_nests(
        self, program: Program, unit: Unit, place: Place, boxes: Sequence[Box], liked: Shape
    ) -> list[list[Nest]]:
        if place.scale is Scale.REGISTERS:
            return self._in_registers(program, unit, place, boxes)
        if unit.role is Role.COPY:
            liked = Shape(lanes=self.target.vector_bytes // unit.node.types[0].bytes)
        shapes = [liked._replace(reduces_outside=False)]
        if liked.rows > 1:
            shapes.append(liked._replace(rows=1, columns=4))
        if unit.is_reduction:
            shapes.append(liked._replace(reduces_outside=True, columns=1))
        if liked.columns > 1 and not unit.is_reduction:
            shapes.append(liked._replace(rows=1, columns=1))
        options = (
            tuple(self._inside(s, shape, box) for s, box in zip(unit.stages, boxes, strict=True)) for shape in shapes
        )
        return [list(nests) for nests in dict.fromkeys(options)]

    def _inside(self, stage: Stage, liked: Shape, box: Box) -> Nest:
        shape = liked
        if liked.lane not in stage.free or (stage.index == 0 and len(stage.unit.stages) > 1):
            shape = self._along(stage, next(iter(self._long(stage)), None))
            shape = shape._replace(is_spread=liked.is_spread, reduces_outside=liked.reduces_outside)
        lane = shape.lane
        if lane is not None and extent(box[lane]) < min(shape.lanes, SHORT):
            lane = max(self._long(stage), key=lambda name: min(extent(box[name]), shape.lanes))
        size = extent(box[lane]) if lane else 1
        lanes = min(shape.lanes, power_of_two(size + 1) // 2)
        row = shape.row if shape.row in stage.free and shape.row != lane and shape.rows > 1 else None
        shape = shape._replace(
            lane=lane,
            lanes=lanes,
            columns=min(shape.columns, size // lanes),
            row=row,
            rows=min(shape.rows, extent(box[row])) if row else 1,
            is_spread=shape.is_spread and stage.is_spread_over(box),
            reduces_outside=shape.reduces_outside and bool(stage.ordered),
        )
        nest = NestWriter()
        spread, others = self._roles(stage, shape)
        for name, span in spread.items():
            nest.loop(name, extent(span))
        return self._finished(nest, stage, shape, others)

    def _in_registers(self, program: Program, unit: Unit, place: Place, boxes: Sequence[Box]) -> list[list[Nest]]:
        sizes = [extent(span) for span in place.region(unit)]
        if math.prod(sizes) * unit.bytes > _MOST_VECTORS_IN_A_BLOCK * self.target.vector_bytes:
            return []
        if not is_plainly_read(program, unit) or place.constant_extents(unit) != sizes:
            return []
        lanes = place.host.nest.lanes
        axis = next((axis for axis in unit.order if sizes[axis] >= min(lanes, SHORT + 1) > 1), None)
        lanes = 1 if axis is None else math.gcd(lanes, sizes[axis])
        if math.prod(sizes) > _MOST_VECTORS_IN_A_BLOCK * lanes:
            return []
        nests = []
        for stage, box in zip(unit.stages, boxes, strict=True):
            nest, lane = NestWriter(), None if axis is None else unit.vars[axis]
            for name in reversed(stage.free):
                nest.loop(name, extent(box[name]))
            is_light = sum(stage.work.operations.values()) < 8
            unrolled = unrolled_reductions(stage, min(_MOST_UNROLLED_STEPS, 40 * lanes // math.prod(sizes)) * is_light)
            nest.each(name for name in reversed(stage.ordered) if name not in unrolled)
            if stage.ordered:
                nest.place(Scale.REGISTERS)
            nest.each([*reversed(unrolled), *(name for name in reversed(stage.free) if name != lane)], Kind.UNROLLED)
            nest.loop(lane, lanes, Kind.UNROLLED)
            nest.loop(lane, 1, Kind.VECTOR)
            is_spread = stage.is_spread_over(box) and lane not in dict(stage.spread)
            nests.append(nest.nest(lane, lanes, is_spread=is_spread))
        return [nests]

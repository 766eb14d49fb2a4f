"""What a loop nest costs on a CPU, in the cycles of a core with two vector units and a private second cache."""

from __future__ import annotations

import math
from functools import partial
from typing import cast

from forgeline.autoschedule.cpu_nests import CpuNests
from forgeline.autoschedule.model import Cost, Homes, ramp
from forgeline.autoschedule.nests import WRITTEN_OUT, Footprints, Kind, Placed, Scale, footprints
from forgeline.autoschedule.ranges import extent
from forgeline.autoschedule.units import Unit
from forgeline.autoschedule.work import Access
from forgeline.ir.expr import Expr, Op, constant_of

_SIMPLE = 0.4
_INTRINSICS = {
    **dict.fromkeys(("exp", "log", "erf", "tanh"), 10.0),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "atan2"), 14.0),
    **dict.fromkeys(("sinh", "cosh", "asinh", "acosh", "atanh", "pow"), 24.0),
    **dict.fromkeys(("fast_exp", "fast_log", "fast_sin", "fast_cos", "popcount", "count_leading_zeros"), 6.0),
    **{"fast_pow": 12.0, "sqrt": 4.5, "saturating_cast": 1.0, "div_round_to_zero": 10.0, "mod_round_to_zero": 10.0},
}

_FIRST_CACHE = 32 << 10
_LAST_CACHE = 16 << 20
_LINE = 64
# Cycles for each byte that comes from the second cache, from the last, and on top of that from memory.
_SECOND_CYCLES, _LAST_CYCLES, _MEMORY_CYCLES = 0.01, 0.08, 0.12
_RUN_CYCLES = 40  # Before the prefetcher catches on to a stretch of memory.
_START_CYCLES = 5000  # Of a parallel loop.
_TASK_CYCLES = 100
_PARTIAL_BLOCK = 2  # In whole blocks, beyond its own turn: its sums are guarded and in memory, however few are wanted.
_FETCH_CYCLES = 50  # For an instruction that has not run yet.

_Traffic = dict[str | None, tuple[float, float, float, float]]  # Bytes and runs into the first cache, and the second.


class Cpu(CpuNests):
    def weigh(self, operation: Expr) -> tuple[float, int]:
        op, type_ = operation.op, operation.type
        width = max(each.type.bytes for each in (operation, *operation.args))
        if op in (Op.DIV, Op.MOD):
            divisor = constant_of(operation.args[1])
            if type_.is_float:
                return (3.5 if divisor is None else 0.5), width
            return (12.0 if divisor is None else _SIMPLE if divisor & (divisor - 1) == 0 else 0.6 * width), width
        if op is Op.INTRINSIC:
            return _INTRINSICS.get(operation.data, 0.5), width
        if op is Op.CALL:
            return 60.0, width
        if op is Op.MUL:
            return (0.5 if type_.is_float or width == 2 else 0.8), width
        is_free = op is Op.BITCAST or (
            op is Op.CAST and type_.bits == operation.args[0].type.bits and not type_.is_float
        )
        return (0.0 if is_free else 0.7 if op in (Op.CAST, Op.SELECT) else _SIMPLE), width

    def body_cost(self, placed: Placed) -> float:
        stage = placed.stage
        keeping = stage.unit.size * 4 * _SECOND_CYCLES + 500 if stage.index == 0 else 0
        return self._compute(placed, {}) + keeping + placed.code_size * _FETCH_CYCLES

    def cost(self, placed: Placed, homes: Homes) -> Cost:
        copies = tuple((name, home.unit.order) for name, home in homes.items() if home.unit.reader and name)
        held = tuple(name for name, home in homes.items() if home.place.scale is Scale.REGISTERS)
        if (copies, held) not in placed.known:
            placed.known[copies, held] = self._compute(placed, homes)
        return Cost(cast(float, placed.known[copies, held]), self._memory(placed, homes))

    def time(self, root: Placed, cost: Cost) -> float:
        tasks, cores = root.turns_of(Kind.TASK), self.knobs.parallelism
        total = cost.compute + cost.memory
        if not any(loop.kind is Kind.TASK for loop in root.nest.loops):
            return total
        # The cores do not finish together, and the more so the fewer tasks each has.
        share = max(1 / tasks, 1 / cores) + 0.3 * min(1 / tasks, 1 / cores)
        return (total + tasks * _TASK_CYCLES) * share + _START_CYCLES

    def _access(self, placed: Placed, access: Access, unit: Unit) -> float:
        """One load or store of a vector."""
        lane, lanes = placed.nest.lane, placed.nest.lanes
        if lanes == 1 or lane is None or lane not in access.moves:
            return 0.5
        vectors = max(lanes * access.bytes / self.target.vector_bytes, 1)
        moving = [axis for axis in range(len(access.axes)) if lane in access.axes[axis].moves]
        axis = access.axes[moving[0]]
        stride = 1 if moving[0] == unit.order[0] else 0 if unit.reader else unit.node.strides.get(moving[0], 0)
        if len(moving) == 1 and stride and lane not in axis.tangled:
            stride *= axis.linear.get(lane, 0)
            if lane in axis.divisors and not stride:
                return 1.2 * vectors
            if stride == 1:
                return 0.6 * vectors
            if 0 < abs(stride) <= 4 and lane not in axis.divisors:
                return 0.7 * (abs(stride) + 0.5) * vectors
        return 1.1 * lanes

    def _compute(self, placed: Placed, homes: Homes) -> float:
        nest, work, stage = placed.nest, placed.work, placed.stage
        lane, lanes, size = nest.lane, nest.lanes, self.target.vector_bytes
        everything = frozenset(placed.box)
        arithmetic = widest = 0.0
        for (moves, width), cycles in work.operations.items():
            vectors = max(lanes * width / size, 1) if lane in moves else 1
            arithmetic += cycles * vectors * placed.runs(moves)
            widest = max(widest, vectors)
        loading = edges = 0.0
        block = lanes * placed.copies.get(lane or "", 1)
        at_edges = min(2 * block / extent(stage.whole[lane]), 1) if lane and lanes > 1 else 0
        for name, accesses in work.reads.items():
            home = homes.get(name)
            if home and home.place.scale is Scale.REGISTERS:
                continue
            for access in accesses:
                count = len(access.offsets) * placed.runs(access.moves)
                loading += count * self._access(placed, access, home.unit if home else placed.program.units[name])
                for axis in access.axes:
                    if axis.is_clamped and lane in axis.moves:
                        edges += count * at_edges * lanes * (0.7 if stage.ordered else 0.3)
                    elif axis.is_clamped and not axis.moves.isdisjoint(stage.ordered):
                        edges += count
        own = homes.get(None)
        in_registers = own is not None and own.place.scale is Scale.REGISTERS
        is_lifted = placed.copies.keys() <= {lane, *stage.ordered}
        for access in () if in_registers else (*work.own_reads, *work.writes):
            count = len(access.offsets) * placed.runs(access.moves if is_lifted and not stage.scatters else everything)
            loading += count * self._access(placed, access, stage.unit) * (1.6 if access in work.writes else 1)
        body = max(arithmetic, loading) + 0.4 * min(arithmetic, loading) + edges
        body *= 1 + 0.02 * widest + 0.03 * nest.is_spread
        total = (body + 0.7 * placed.counts[-1] * (not in_registers or bool(stage.ordered))) * self._tail(placed)
        return total + self._stalls(placed, body) + (0 if in_registers else self._entries(placed))

    @staticmethod
    def _tail(placed: Placed) -> float:
        """What does not fill a block of a reduction is done a point at a time."""
        lane, lanes = placed.nest.lane, placed.nest.lanes
        if lane is None or not placed.stage.ordered:
            return 1
        # Sums in registers have the tails of the stage that holds them.
        host = placed.place.host if placed.place and placed.place_is_registers else placed
        factor = 1.0
        for name, copies in {**host.copies, **({host.nest.lane: 0} if host.nest.lane else {})}.items():
            block = copies or host.copies.get(name, 1) * host.nest.lanes
            size = extent(host.box[name])
            singles = size % block % (lanes if not copies else 1)
            if name in host.stage.free:
                factor *= 1 + (_PARTIAL_BLOCK * block * bool(size % block) + singles * lanes) / size
        return factor

    def _stalls(self, placed: Placed, body: float) -> float:
        """Each step of a reduction waits for the last; and sums that do not fit in the registers are spilled."""
        stage = placed.stage
        if not stage.ordered or not placed.work.own_reads:
            return 0
        steps = placed.runs(frozenset(stage.ordered))
        is_float = stage.unit.node.types[0].is_float
        latency = 3 if stage.scatters else (4 if is_float else 1) * (1 if stage.unit.is_gathering else 2)
        copies = math.prod(count for name, count in placed.copies.items() if name in stage.free)
        sums = copies * max(placed.nest.lanes * stage.unit.bytes / self.target.vector_bytes, len(stage.unit.node.types))
        operands = min(
            placed.copies.get(placed.nest.lane or "", 1), copies // placed.copies.get(placed.nest.lane or "", 1)
        )
        return max(latency * steps - body, 0) + max(sums + operands + 1 - self.registers, 0) * 1.5 * steps

    @staticmethod
    def _entries(placed: Placed) -> float:
        """Starting loops: addresses are worked out, and the ends of a row are found."""
        loops = [depth for depth, loop in enumerate(placed.nest.loops) if loop.kind not in WRITTEN_OUT]
        streams = sum(
            len({offset[1:] for offset in each.offsets}) for all_ in placed.work.reads.values() for each in all_
        )
        entries = placed.counts[loops[-1]] if loops else 0
        is_row = bool(loops) and placed.nest.loops[loops[-1]].var == placed.nest.lane
        return entries * ((16 + 2 * streams) if is_row else 4) + 15 * placed.calls

    def _memory(self, placed: Placed, homes: Homes) -> float:
        if "traffic" not in placed.known:
            placed.known["traffic"] = self._traffic(placed)
        second, total = self.knobs.cache_bytes, 0.0
        for name, (first_bytes, first_runs, second_bytes, runs) in cast(_Traffic, placed.known["traffic"]).items():
            home = homes.get(name)
            if home and home.place.scale is Scale.REGISTERS:
                continue
            size = home.pressure if home else (placed.program.units[name] if name else placed.stage.unit).size
            in_memory = ramp(size, _LAST_CACHE / 4, _LAST_CACHE * 2)
            far = second_bytes * (_LAST_CYCLES + _MEMORY_CYCLES * in_memory)
            far = (far + runs * _RUN_CYCLES * (1 + 3 * in_memory)) * ramp(
                size, second / (2 if home else 8), second * 1.5
            )
            near = (first_bytes * _SECOND_CYCLES + first_runs * 3 * (not home)) * ramp(
                size, _FIRST_CACHE / 2, _FIRST_CACHE * 2
            )
            total += (near + far * (1 if home else self.knobs.fusion)) * (1 if name else 1.5)
        return total

    def _traffic(self, placed: Placed) -> _Traffic:
        """A cache is filled once for each turn of the outermost loop in which all that is used again still fits."""
        stage = placed.stage
        scopes = [(place.turns, partial(place.footprints, stage)) for place in placed.path]
        scopes = scopes or [(1.0, partial(footprints, placed.program, stage, stage.whole))]
        filled: list[tuple[float, Footprints]] = []
        outer: tuple[float, Footprints] | None = None
        for turns, find in scopes:
            current = turns, find()
            # Short runs that lie far apart meet in the same sets of a cache.
            held = sum(runs * max(length, 4 * _LINE if runs > 16 else _LINE) for runs, length in current[1].values())
            for capacity in (self.knobs.cache_bytes, _FIRST_CACHE)[len(filled) :]:
                if held <= capacity:
                    filled.append(outer or current)
            outer = current
            if len(filled) == 2:
                break
        assert outer is not None
        (far_turns, far), (near_turns, near) = [*filled, outer, outer][:2]
        return {
            name: (
                near_turns * near[name][0] * (near[name][1] + _LINE / 2),
                near_turns * near[name][0],
                far_turns * runs * (length + _LINE / 2),
                far_turns * runs,
            )
            for name, (runs, length) in far.items()
        }

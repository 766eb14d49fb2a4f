"""What a kernel costs on a GPU, in cycles. The figures are those of a large one, such as an H100."""

from __future__ import annotations

import math
from typing import cast

from forgeline.autoschedule.gpu_nests import WARP, GpuNests
from forgeline.autoschedule.model import Cost, Home, Homes, ramp
from forgeline.autoschedule.nests import WRITTEN_OUT, Kind, Placed, Scale, footprints
from forgeline.autoschedule.units import Unit
from forgeline.autoschedule.work import Access
from forgeline.ir.expr import Expr, Op, constant_of

# An instruction of a warp takes one slot, and a multiprocessor has four slots in each cycle.
_INTRINSICS = {
    **dict.fromkeys(("exp", "log", "erf", "tanh"), 16.0),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "atan2"), 24.0),
    **dict.fromkeys(("sinh", "cosh", "asinh", "acosh", "atanh", "pow"), 45.0),
    **dict.fromkeys(("fast_exp", "fast_log", "fast_sin", "fast_cos", "sqrt", "fast_pow"), 9.0),
    **dict.fromkeys(("div_round_to_zero", "mod_round_to_zero"), 25.0),
}
_SLOTS = 4
_PROCESSORS = 132
_THREADS, _BLOCKS, _REGISTERS, _SHARED_BYTES = 2048, 32, 65536, 160 << 10  # Of one multiprocessor.
_MOST_SHARED_BYTES = 44 << 10  # Of one block. Every architecture has this much.
_MOST_REGISTERS = 220
_BASE_REGISTERS = 24
_GATHER_REGISTERS = 1.5  # More than another load holds, since it has an address of its own.
_CACHE_BYTES = 24 << 20
_CACHE_RATE, _MEMORY_RATE = 2800, 1450  # Bytes in a cycle.
_LAUNCH_CYCLES = 3000
_FAR_CYCLES, _NEAR_CYCLES = 550, 50  # The wait for a load, from memory and from the multiprocessor's own.
_FETCH_CYCLES = 6  # For an instruction that no warp has run yet.
_THREAD_SLOTS = 24  # Finding its place and its addresses.
_LINE, _SECTOR = 128, 32


class Gpu(GpuNests):
    @property
    def cores(self) -> int:
        return _PROCESSORS

    def weigh(self, operation: Expr) -> tuple[float, int]:
        op, type_ = operation.op, operation.type
        scale = 4 if max(each.type.bits for each in (operation, *operation.args)) == 64 else 1
        if op in (Op.DIV, Op.MOD):
            divisor = constant_of(operation.args[1])
            is_shift = divisor is not None and (type_.is_float or divisor & (divisor - 1) == 0)
            return scale * (1.5 if is_shift else 5.0 if divisor else 9.0 if type_.is_float else 25.0), 4
        if op is Op.INTRINSIC:
            return scale * _INTRINSICS.get(operation.data, 2.0), 4
        if op is Op.CAST:
            return (4.0 if type_.is_float != operation.args[0].type.is_float else 0.5), 4
        return (100.0 if op is Op.CALL else scale * (1.0 if type_.is_float else 1.3)), 4

    def body_cost(self, placed: Placed) -> float:
        stage = placed.stage
        # A kernel of its own is the worst that can come of storing a Func, and shared memory the best.
        keeping = (_LAUNCH_CYCLES / 3 + stage.unit.size / _CACHE_RATE) * _PROCESSORS if stage.index == 0 else 0
        slots, fetches = self._instructions(placed, {})
        return (
            max(slots / _SLOTS, fetches)
            + 0.3 * min(slots / _SLOTS, fetches)
            + keeping
            + placed.code_size * _FETCH_CYCLES * _PROCESSORS
        )

    def cost(self, placed: Placed, homes: Homes) -> Cost:
        key = tuple((name, _is_in_registers(home), home.unit.order) for name, home in homes.items())
        if key not in placed.known:
            placed.known[key] = self._cost(placed, homes)
        return cast(Cost, placed.known[key])

    def _cost(self, placed: Placed, homes: Homes) -> Cost:
        slots, fetches = self._instructions(placed, homes)
        root = placed.path[0].host if placed.path else placed
        own, storage, registers = homes.get(None), 0.0, 0.0
        if own and placed.stage.index == 0:
            words = own.size / placed.stage.unit.bytes * sum(-(-each.bytes // 4) for each in own.unit.node.types)
            if _is_in_registers(own):
                registers = words / (root.nest.lanes if own.is_private else 1) * (1.2 if own.unit.is_reduction else 0.6)
            storage = 0 if own.place.scale is Scale.REGISTERS else own.size * (not own.is_private)
        loads = {access: self._distinct(placed, access)[0] for each in placed.work.reads.values() for access in each}
        gathers = sum(count for access, count in loads.items() if access.is_gather)
        registers += min(sum(loads.values()) / 3, 32) + min(gathers * _GATHER_REGISTERS, 96)
        memory, misses = self._traffic(placed, homes)
        threads = root.turns_of(Kind.BLOCK) * root.nest.lanes
        steps = placed.counts[-1] / (root.turns_of(Kind.BLOCK) * self._active(placed, root))
        if any(loop.kind is Kind.TEAM for loop in placed.nest.loops) and not placed.stage.ordered:
            steps = math.ceil(steps / 8)  # The rounds are unrolled, so their loads overlap.
        has_loads = any(not _is_in_registers(homes.get(name)) for name in placed.work.reads)
        waiting = (_NEAR_CYCLES + _FAR_CYCLES * min(misses / placed.counts[-1] / 4, 1)) * has_loads
        if gathers:  # They cannot start until their indices have come.
            waiting += _FAR_CYCLES / 2 * (1 + gathers / 16)
        if placed.work.own_reads and not placed.stage.unit.is_gathering and not placed.nest.is_atomic:
            unrolled = math.prod(placed.copies.get(name, 1) for name in placed.stage.ordered)
            waiting += (_NEAR_CYCLES if own else _FAR_CYCLES / (1 if placed.stage.scatters else 8)) * unrolled
        latency = max(steps, 1) * waiting + 2 * slots * WARP / max(threads, WARP)
        compute = max(slots / _SLOTS, fetches) + 0.3 * min(slots / _SLOTS, fetches)
        return Cost(compute, memory + placed.code_size * _FETCH_CYCLES, latency, storage, registers)

    def time(self, root: Placed, cost: Cost) -> float:
        registers = _BASE_REGISTERS + cost.registers
        threads, blocks = -(-root.nest.lanes // WARP) * WARP, root.turns_of(Kind.BLOCK)
        if cost.storage > _MOST_SHARED_BYTES or registers > min(_MOST_REGISTERS, _REGISTERS / threads):
            return math.inf
        resident = min(
            _THREADS // threads, _BLOCKS, _REGISTERS // (threads * registers), _SHARED_BYTES // (cost.storage + 1024)
        )
        compute = (
            cost.compute
            / blocks
            * math.ceil(blocks / _PROCESSORS)
            * max(1, _SLOTS * WARP / threads / max(min(resident, blocks / _PROCESSORS), 1))
        )
        latency = cost.latency * max(blocks / _PROCESSORS / resident, 1) + blocks / _PROCESSORS * 40
        return _LAUNCH_CYCLES + math.hypot(compute, cost.memory, latency)

    @staticmethod
    def _active(placed: Placed, root: Placed) -> int:
        """How many of a block's threads share a stage's work."""
        if placed.place_is_registers and placed.place:
            return Gpu._active(placed.place.host, root)
        return min(placed.turns_of(Kind.THREAD, Kind.TEAM), root.nest.lanes)

    @staticmethod
    def _distinct(placed: Placed, access: Access) -> tuple[float, bool]:
        """How many elements the unrolled body reads, and whether they have gaps between them."""
        copies = placed.copies
        total = len(access.offsets) * math.prod(count for name, count in copies.items() if name in access.moves)
        sizes = []
        for axis in access.axes:
            if not axis.tangled.isdisjoint(copies):
                return total, True
            reach = sum(abs(factor) * (copies.get(name, 1) - 1) for name, factor in axis.linear.items())
            reach += sum(math.ceil((copies.get(name, 1) - 1) / divisor) for name, divisor in axis.divisors.items())
            sizes.append(axis.high - axis.low + reach + 1)
        return min(total, math.prod(sizes)), math.prod(sizes) > total

    def _threading(self, placed: Placed) -> list[tuple[str | None, int, int]]:
        """For the loops over threads, innermost first: this stage's variable that follows each, its step and turns."""
        if not placed.place_is_registers or placed.place is None:
            pairs = zip(placed.nest.loops[::-1], placed.trips[::-1], strict=True)
            return [(loop.var, loop.step, trips) for loop, trips in pairs if loop.kind in (Kind.THREAD, Kind.TEAM)]
        reader = placed.program.readers_of(placed.stage.unit)[0]
        host = placed.place.host
        axes = reader.work.reads[placed.stage.unit.name][0].axes
        result: list[tuple[str | None, int, int]] = []
        for name, step, trips in self._threading(host):
            if reader is host.stage:
                own = [
                    (placed.stage.unit.vars[at], abs(axis.linear.get(name or "", 1)))
                    for at, axis in enumerate(axes)
                    if name in axis.moves
                ]
            else:
                own = [(name, 1)] if name and name in placed.box else []
            result.append((own[0][0], step * own[0][1], trips) if own else (None, step, trips))
        return result

    def _access(self, placed: Placed, access: Access, unit: Unit, *, is_shared: bool) -> tuple[float, float]:
        """The instructions of one unrolled body, and the passes through the first cache that each takes."""
        count, is_sparse = self._distinct(placed, access)
        if not access.axes:
            return count, 1
        dense = access.axes[unit.order[0]]
        run = 1 + sum(abs(factor) * (placed.copies.get(name, 1) - 1) for name, factor in dense.linear.items())
        joined: float = 1 if is_sparse or dense.others else min(run & -run, 16 // access.bytes)
        if joined > 1 and dense.high > dense.low:
            joined = max(joined * run / (run + min(dense.high - dense.low, joined) * joined / 2), 1)
        passes, left = 1.0, WARP
        for name, step, trips in self._threading(placed):
            lanes = min(left, trips)
            left = max(left // lanes, 1)
            moving = [at for at, axis in enumerate(access.axes) if name in axis.moves]
            if lanes == 1:
                continue
            if any(name in access.axes[at].tangled for at in moving):
                passes *= min(lanes, 2.5 * step)
            elif moving == [unit.order[0]] or (len(moving) == 1 and moving[0] in unit.node.strides and not is_shared):
                axis = access.axes[moving[0]]
                stride = abs(axis.linear.get(name or "", 0)) or 1 / axis.divisors.get(name or "", 1)
                lines = lanes * step * stride * unit.node.strides.get(moving[0], 1) * access.bytes / _LINE
                passes *= min(max(lines, lanes / WARP if is_shared else 1), lanes)
            elif moving:
                passes *= lanes
        is_astride = dense.high > dense.low and not is_shared
        return count / joined, max(passes, 1) + 0.5 * is_astride

    def _instructions(self, placed: Placed, homes: Homes) -> tuple[float, float]:
        """Slots, and passes through the first cache."""
        work, stage = placed.work, placed.stage
        slots = sum(cost * placed.runs(moves) for (moves, _), cost in work.operations.items())
        fetches = 0.0
        rolled = frozenset(loop.var for loop in placed.nest.loops if loop.kind not in WRITTEN_OUT)
        for name, accesses in (*work.reads.items(), (None, work.own_reads + work.writes)):
            home = homes.get(name)
            for access in () if _is_in_registers(home) else accesses:
                unit = home.unit if home else placed.program.units[name] if name else stage.unit
                count, passes = self._access(placed, access, unit, is_shared=home is not None)
                is_lifted = stage.unit.is_gathering and placed.copies.keys() <= set(stage.ordered)
                moves = rolled if name is None and not is_lifted else access.moves
                count *= placed.runs(moves) / math.prod(n for each, n in placed.copies.items() if each in moves)
                if name is None and placed.nest.is_atomic:
                    passes = 2 if home else WARP * _PROCESSORS / min(max(unit.size / _LINE, 1), 64)
                slots += count * (1.3 if home else 2 + any(axis.tangled or axis.divisors for axis in access.axes))
                fetches += count * passes
        if not placed.place_is_registers or stage.ordered:
            is_team = any(loop.kind is Kind.TEAM for loop in placed.nest.loops)
            slots += placed.counts[-1] * (
                4 if stage.ordered else 8 if is_team else _THREAD_SLOTS / (1 + bool(placed.place))
            )
        # A warp costs the same however few of its threads work.
        owner = placed
        while owner.place_is_registers and owner.place:
            owner = owner.place.host
        busy = owner.turns_of(Kind.THREAD, Kind.TEAM)
        warps = math.ceil(busy / WARP) / busy
        barriers = placed.calls * placed.nest.lanes / WARP * 12 if placed.place and owner is placed else 0
        return slots * warps + barriers, fetches * warps

    def _traffic(self, placed: Placed, homes: Homes) -> tuple[float, float]:
        """Cycles, and the bytes that blocks load. Each loads its own; memory supplies what the cache cannot hold."""
        stage = placed.stage
        if "whole" not in placed.known:
            placed.known["whole"] = footprints(placed.program, stage, stage.whole)
        whole = placed.known["whole"]
        assert isinstance(whole, dict)
        tile = placed.path[0] if placed.path else None
        cycles = loaded = 0.0
        for name, (runs, length) in (tile.footprints(stage) if tile else whole).items():
            if name in homes:
                continue
            size = (placed.program.units[name] if name else stage.unit).size
            moved = (tile.turns if tile else 1) * runs * max(length + _SECTOR / 2, _SECTOR)
            once = whole[name][0] * whole[name][1] * ramp(size, _CACHE_BYTES / 3, _CACHE_BYTES)
            cycles += (moved / _CACHE_RATE + once * (1 / _MEMORY_RATE - 1 / _CACHE_RATE)) * self.knobs.fusion
            loaded += moved if name else 0
        return cycles, loaded


def _is_in_registers(home: Home | None) -> bool:
    return home is not None and (home.is_private or home.place.scale is Scale.REGISTERS)

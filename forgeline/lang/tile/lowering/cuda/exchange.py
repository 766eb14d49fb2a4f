"""Move a tile from one layout to another: by renaming registers, by warp shuffles, or through shared memory."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.ir.expr import Expr, Op, binary, concat, const, load, ramp
from forgeline.ir.stmt import Store
from forgeline.ir.types import Type
from forgeline.lang.tile.lowering.cuda.layout import LANE_BITS, WIDEST_BYTES, Bit, Fragment, Layout, in_binary, log2
from forgeline.lang.tile.lowering.cuda.thread import Thread, from_thread_bits, is_first_copy, plus, unpacked

_BANKS_BYTES = 128
_MOST_SHUFFLES = 16
_ROUND_BYTES = 32 << 10  # A larger tile goes through in parts, where it can.


def convert(thread: Thread, fragment: Fragment, layout: Layout) -> Fragment:
    return convert_together(thread, [fragment], layout)[0]


def convert_together(thread: Thread, fragments: Sequence[Fragment], layout: Layout) -> list[Fragment]:
    """Tiles of one layout, which can then share their barriers."""
    source = fragments[0].layout
    if source == layout:
        return list(fragments)
    if source.threads == layout.threads:
        return [Fragment(layout, each.spread(layout)) for each in fragments]
    is_same_register_in_all_lanes = not set(layout.lanes) & set(source.registers)
    if source.warps == layout.warps and is_same_register_in_all_lanes and layout.size <= _MOST_SHUFFLES:
        return [_by_shuffles(thread, each, layout) for each in fragments]
    return _through_shared_memory(thread, fragments, layout)


def _by_shuffles(thread: Thread, fragment: Fragment, layout: Layout) -> Fragment:
    source = fragment.layout
    lane_steps = in_binary(source.lanes)
    first_lane = from_thread_bits([lane_steps[bit] if bit else 0 for bit in layout.lanes])
    lanes, registers = (layout.of_registers(steps) for steps in (lane_steps, in_binary(source.registers)))
    values = [
        thread.from_lane(fragment.values[register], plus(first_lane, lane))
        for lane, register in zip(lanes, registers, strict=True)
    ]
    return Fragment(layout, tuple(values))


def _arrangement(bits: Sequence[Bit], run: Sequence[Bit], source: Layout, target: Layout, size: int) -> dict[Bit, int]:
    """What each bit of the tile does to an element's address, so that neither side has bank conflicts.

    The lanes that are served together must fall in different banks. The writers' take the bank bits themselves. Each
    of the readers' that is not among them has an address bit of its own, and also flips a bank bit that they lack.
    """
    bank_bits = log2(_BANKS_BYTES // (size << len(run)))
    writers, readers = ([bit for bit in side.lanes[: min(bank_bits, LANE_BITS)] if bit] for side in (source, target))
    order = list(dict.fromkeys([*run, *writers, *readers, *bits]))
    weights = in_binary(order)
    banks = order[len(run) : len(run) + bank_bits]
    beyond, unused = [bit for bit in readers if bit not in banks], [bit for bit in banks if bit not in readers]
    for reader, bank in zip(beyond, unused, strict=False):
        weights[reader] |= weights[bank]
    return weights


def addresses(layout: Layout, weights: dict[Bit, int]) -> list[Expr]:
    of_threads = [weights.get(bit, 0) if bit else 0 for bit in layout.threads]
    first, touched = from_thread_bits(of_threads), 0
    for weight in of_threads:
        touched |= weight
    return [
        plus(binary(Op.XOR, first, const(offset & touched)) if offset & touched else first, offset & ~touched)
        for offset in layout.of_registers(weights)
    ]


def _through_shared_memory(thread: Thread, fragments: Sequence[Fragment], layout: Layout) -> list[Fragment]:
    source = fragments[0].layout
    types = [each.values[0].type for each in fragments]
    size = max(type_.bytes for type_ in types)
    common = [bit for bit in layout.registers if bit in source.registers]
    run = [] if any(type_.is_bool for type_ in types) else common[: log2(WIDEST_BYTES // size)]
    bits = source.bits
    outer: list[Bit] = []
    while size << len(bits) > _ROUND_BYTES and len(common) > len(run):
        outer.append(common.pop())
        bits.remove(outer[-1])
    weights = _arrangement(bits, run, source, layout, size)
    writes, reads = (_rounds(side, run, outer) for side in (source, layout))
    write_at, read_at = (addresses(side, weights) for side in (source, layout))
    results: list[dict[int, Expr]] = [{} for _ in fragments]
    for written, read in zip(writes, reads, strict=True):
        buffers = [thread.for_exchange(type_, 1 << len(bits)) for type_ in types]
        stores = [
            Store(buffer, (ramp(write_at[group[0]], 1, len(group)),), concat([each.values[r] for r in group]))
            for buffer, each in zip(buffers, fragments, strict=True)
            for group in written
        ]
        thread.add_if(is_first_copy(source), stores)
        thread.barrier()
        for buffer, type_, result in zip(buffers, types, results, strict=True):
            for group in read:
                result.update(zip(group, load_run(thread, buffer, type_, read_at[group[0]], len(group)), strict=True))
            thread.release(buffer)
    return [Fragment(layout, tuple(result[register] for register in range(layout.size))) for result in results]


def _rounds(layout: Layout, run: Sequence[Bit], outer: Sequence[Bit]) -> list[list[list[int]]]:
    """For each round, the groups of registers that move as one vector."""
    numbers = layout.of_registers(in_binary(outer))
    groups = layout.groups(run)
    return [[group for group in groups if numbers[group[0]] == number] for number in range(1 << len(outer))]


def load_run(thread: Thread, buffer: str, type_: Type, first: Expr, count: int) -> list[Expr]:
    return unpacked(thread.let(load(buffer, type_.with_lanes(count), ramp(first, 1, count))))

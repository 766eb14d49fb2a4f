"""Products without tensor cores: both operands go to shared memory, and each thread adds up a block of the result."""

from __future__ import annotations

from forgeline.ir.expr import ZERO, cast, const, load, var
from forgeline.ir.stmt import For, Store
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.assignment import ProductLayouts
from forgeline.lang.tile.lowering.cuda.collectives import masked
from forgeline.lang.tile.lowering.cuda.layout import LANE_BITS, WIDEST_BYTES, Bit, Fragment, Layout, bits_of, log2
from forgeline.lang.tile.lowering.cuda.staging import Staged
from forgeline.lang.tile.lowering.cuda.tiles import Tiles

_COLUMN_LANE_BITS = 3  # Eight lanes read 128 bytes, which is all the banks.


def plain_layouts(product: p.Dot, warps: int) -> ProductLayouts:
    """Each thread's block is as square as can be, which makes the fewest reads for each multiplication."""
    *batch, rows, columns = product.result.shape
    spare = max(len(bits_of(*product.result.shape)) - LANE_BITS - log2(warps), 0)
    kept: list[Bit] = []  # The neighbours that a thread reads at once.
    left = {axis: bits_of(axis) for axis in (columns, rows)}
    for axis, operand in ((columns, product.right), (rows, product.left)):
        if operand.shape[-1] == axis:
            count = min(log2(WIDEST_BYTES // product.result.type.bytes), (spare + 1) // 2, spare - len(kept))
            kept, left[axis] = kept + left[axis][:count], left[axis][count:]
    others = bits_of(*batch)
    threads: list[Bit | None] = []
    while len(threads) < LANE_BITS + log2(warps):
        held = {axis: len(bits) + sum(bit[0] == axis.name for bit in kept) for axis, bits in left.items() if bits}
        if len(threads) < _COLUMN_LANE_BITS and left[columns]:
            threads.append(left[columns].pop(0))
        elif others and (len(threads) >= LANE_BITS or not held):
            threads.append(others.pop(0))
        else:
            threads.append(left[max(held, key=held.__getitem__)].pop(0) if held else None)
    registers = (*kept, *left[columns], *left[rows], *others)
    return ProductLayouts(Layout(registers, tuple(threads[:LANE_BITS]), tuple(threads[LANE_BITS:])), {})


def _staged(tiles: Tiles, product: p.Dot, operand: p.Value) -> Staged:
    layout, type_ = tiles.assignment.natural(operand), product.result.type
    pairs = zip(tiles.exist((product.axis,), layout), tiles.get(operand, layout), strict=True)
    values = tuple(masked(exists, cast(type_, value), const(0, type_)) for exists, value in pairs)
    return Staged(tiles.thread, operand.shape, Fragment(layout, values))


def plain_product(tiles: Tiles, product: p.Dot) -> Fragment:
    thread, type_, depth = tiles.thread, product.result.type, product.axis
    layout = tiles.assignment.homes[product.result.name]
    operands = (product.left, product.right)
    staged = [_staged(tiles, product, operand) for operand in operands]
    thread.barrier()
    sums = thread.registers(type_, layout.size)
    first = tiles.get(product.addend, layout) if product.addend else [const(0, type_)] * layout.size
    thread.add(*(Store(sums, (const(register),), value) for register, value in enumerate(first)))
    together = bits_of(depth)[: log2(WIDEST_BYTES // type_.bytes)]
    step, terms = var(thread.name("step")), layout._replace(registers=(*layout.registers, *together))
    with thread.nested(is_loop=True) as body:
        left, right = (
            tile.read(terms.along(operand.shape), tile.offset({depth.name: step * (1 << len(together))})).spread(terms)
            for tile, operand in zip(staged, operands, strict=True)
        )
        for register, group in enumerate(terms.groups(together)):
            total = load(sums, type_, const(register))
            for term in group:
                total += left[term] * right[term]
            thread.add(Store(sums, (const(register),), total))
    thread.add(For(step.data, ZERO, const(-(-depth.size.data >> len(together))), tuple(body)))
    for tile in staged:
        thread.release(tile.name)
    return Fragment(layout, thread.lets([load(sums, type_, const(register)) for register in range(layout.size)]))

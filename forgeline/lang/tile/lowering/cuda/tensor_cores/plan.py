"""Decide how each product is divided among warps, and how its operands reach the tensor cores.

An operand that is a plain rectangle of an array is *fetched*: it goes to shared memory without passing through a
layout. Any other left operand is used from registers, and any other right one is written to shared memory first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from forgeline.ir.expr import ONE, TRUE, Expr, eq, le
from forgeline.ir.module import device_address
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.alignment import Alignment, elements
from forgeline.lang.tile.lowering.cuda.assignment import ProductLayouts
from forgeline.lang.tile.lowering.cuda.layout import WIDEST_BYTES, Bit, Layout, bits_of, log2
from forgeline.lang.tile.lowering.cuda.tensor_cores.scalars import Scalars
from forgeline.lang.tile.lowering.cuda.tensor_cores.shared_tile import PIECE, WIDEST_PANEL, SharedTile
from forgeline.lang.tile.lowering.cuda.variant import Variant
from forgeline.lang.tile.lowering.uses import Uses

STEP_BITS = 4  # One step of a product is 16 rows by 16 columns by 16 deep, for each warp.
GROUP_BITS = 2  # Four warps issue a group product together.
# A group product's accumulator cannot be spilled, so it must leave the thread some registers.
_MOST_GROUP_SUMS = {4: 128, 8: 128, 16: 64}


def suits_tensor_cores(dot: p.Dot) -> bool:
    is_half = dot.left.type.is_float and dot.left.type.bits == 16
    return is_half and all(len(bits_of(axis)) >= STEP_BITS for axis in (*dot.result.shape[-2:], dot.axis))


def fragment_lanes(rows: p.Axis, columns: p.Axis) -> tuple[Bit, ...]:
    return (*bits_of(columns)[1:3], *bits_of(rows)[:3])


def fragment_registers(rows: p.Axis, columns: p.Axis) -> tuple[Bit, ...]:
    """Those of one step."""
    return (columns.name, 0), (rows.name, 3), (columns.name, 3)


class Product(NamedTuple):
    dot: p.Dot
    is_group: bool  # Whether it is done by wgmma, and not mma.sync.
    layout: Layout

    @property
    def rows(self) -> p.Axis:
        return self.dot.result.shape[-2]

    @property
    def columns(self) -> p.Axis:
        return self.dot.result.shape[-1]

    @property
    def width(self) -> int:
        """The columns of each warp, which are neighbours."""
        return 4 << sum(bit[0] == self.columns.name for bit in self.layout.registers)

    @property
    def left_layout(self) -> Layout:
        """A result has it too, so one product feeds the next without a move."""
        depth, outer = self.dot.axis, self.layout.along(set(self.dot.left.shape) - {self.dot.axis})
        first = fragment_registers(self.rows, depth)
        registers = (*first, *bits_of(depth)[STEP_BITS:], *(bit for bit in outer.registers if bit not in first))
        return Layout(registers, fragment_lanes(self.rows, depth), outer.warps)

    def own_axis(self, operand: p.Value) -> p.Axis:
        return self.rows if operand is self.dot.left else self.columns

    def shared_tile(self, operand: p.Value, inner: p.Axis) -> SharedTile:
        """A descriptor cannot start in the middle of a panel's columns."""
        pair = (self.own_axis(operand), self.dot.axis)
        width = min(WIDEST_PANEL, elements((inner,)))
        if self.is_group and inner == self.columns:
            width = min(width, self.width)
        batch = tuple(axis for axis in operand.shape if axis not in pair)
        return SharedTile(inner, pair[inner == pair[0]], batch, width)


def _divided(dot: p.Dot, warps: int, *, is_group: bool, keeps_rows: bool) -> Product:
    *batch, rows, columns = dot.result.shape
    down, across, others = bits_of(rows)[STEP_BITS:], bits_of(columns)[STEP_BITS:], bits_of(*batch)
    in_warps: list[Bit | None] = [down.pop(0) for _ in range(GROUP_BITS * is_group)]
    while len(in_warps) < log2(warps):
        prefers_rows = is_group or keeps_rows or len(down) >= len(across)
        bits = others or (down if prefers_rows else across) or across
        in_warps.append(bits.pop() if bits else None)
    registers = (*fragment_registers(rows, columns), *across, *down, *others)
    return Product(dot, is_group, Layout(registers, fragment_lanes(rows, columns), tuple(in_warps)))


def _product(dot: p.Dot, warps: int, *, has_groups: bool, keeps_rows: bool) -> Product:
    has_rows = len(bits_of(dot.result.shape[-2])) >= STEP_BITS + GROUP_BITS
    if has_groups and has_rows and warps in _MOST_GROUP_SUMS:
        product = _divided(dot, warps, is_group=True, keeps_rows=True)
        if product.layout.size <= _MOST_GROUP_SUMS[warps]:
            return product
    return _divided(dot, warps, is_group=False, keeps_rows=keeps_rows)


class Fetch(NamedTuple):
    load: p.Load
    tile: SharedTile
    depths: frozenset[p.Axis]  # The axes along which it must be zero where it does not exist.
    # Those on the host under which it can be copied ahead, 16 bytes at a time. None if it never can.
    conditions: tuple[Expr, ...] | None


def dense_conditions(
    alignment: Alignment, access: p.Load | p.Store, inner: p.Axis, *, is_turned: bool = False
) -> tuple[Expr, ...] | None:
    """Under which each row along the inner axis starts at a multiple of 16 bytes. None if that is unlikely."""
    array, place = access.array, [index.axis for index in access.indices].index(inner)
    conditions = alignment.multiple(access.indices[place].offset, PIECE)
    if conditions is None or not (is_turned or place == len(access.indices) - 1):
        return None
    for position, dim in enumerate(array.dims[::-1]):
        conditions.append(eq(dim.stride, ONE) if position == place else eq(dim.stride % PIECE, 0) | le(dim.extent, 1))
    return (*conditions, *[eq(device_address(array.name) % WIDEST_BYTES, 0)] * (not array.is_scratch))


def is_rectangle(access: p.Load | p.Store, shape: p.Shape, scalars: Scalars) -> bool:
    axes = [index.axis for index in access.indices if index.axis]
    is_gather = any(scalars.varies(index.offset) for index in access.indices)
    return access.mask is TRUE and not is_gather and len(axes) == len(shape) and set(axes) == set(shape)


class Plan:
    """Both tables are keyed by the names of results. The `turned` loads expect their matrices in column-major order."""

    def __init__(self, variant: Variant, *, has_groups: bool, turned: Collection[str] = ()) -> None:
        operations = list(visit.walk(variant.loop.body))
        dots = [each for each in operations if isinstance(each, p.Dot) and suits_tensor_cores(each)]
        loads = {each.result.name: each for each in operations if isinstance(each, p.Load)}
        # A warp with whole rows reduces them, and feeds them to the next product, without a barrier.
        keeps_rows = any(isinstance(each, p.Reduce) for each in operations)
        keeps_rows |= len(dots) > 1 and any(dot.left.name not in loads for dot in dots)
        self.keeps_rows = keeps_rows
        self.scalars = Scalars(variant.loop, variant.signature)
        self.products = {
            dot.result.name: _product(dot, variant.warps, has_groups=has_groups, keeps_rows=keeps_rows) for dot in dots
        }
        definitions = Uses(variant.loop, variant.signature).definitions
        self.loops_around = {name: definitions[name].loops for name in loads}
        alignment = Alignment(variant)
        found = {name: self._fetch(load, alignment, is_turned=name in turned) for name, load in loads.items()}
        self.fetches = {name: fetch for name, fetch in found.items() if fetch}

    def _fetch(self, load: p.Load, alignment: Alignment, *, is_turned: bool) -> Fetch | None:
        uses = [
            (product, operand)
            for product in self.products.values()
            for operand in (product.dot.left, product.dot.right)
            if operand.name == load.result.name
        ]
        pairs = {frozenset((product.own_axis(operand), product.dot.axis)) for product, operand in uses}
        if len(pairs) != 1 or load.array.name in self.scalars.written:
            return None
        if not is_rectangle(load, load.result.shape, self.scalars):
            return None
        (pair,) = pairs
        inner = [index.axis for index in load.indices if index.axis and index.axis in pair][not is_turned]
        tile = min((product.shared_tile(operand, inner) for product, operand in uses), key=lambda each: each.width)
        conditions = dense_conditions(alignment, load, inner, is_turned=is_turned)
        depths = frozenset(product.dot.axis for product, _ in uses)
        return Fetch(load, tile, depths, conditions if self.scalars.is_predictable(load) else None)

    def apart(self, fetches: Iterable[Fetch]) -> list[list[Fetch]]:
        """In groups that can use the same memory: they are alike, and in loops that are never under way together."""

        def can_share(a: Fetch, b: Fetch) -> bool:
            around = zip(self.loops_around[a.load.result.name], self.loops_around[b.load.result.name], strict=False)
            is_alike = (a.tile.size, a.load.array.type) == (b.tile.size, b.load.array.type)
            return is_alike and any(first is not second for first, second in around)

        groups: list[list[Fetch]] = []
        for fetch in fetches:
            group = next((each for each in groups if all(can_share(fetch, other) for other in each)), [])
            groups += [group] * (not group)
            group.append(fetch)
        return groups

    @property
    def layouts(self) -> dict[str, ProductLayouts]:
        def of(product: Product) -> ProductLayouts:
            left, right = product.dot.left.name, product.dot.right.name
            operands: dict[str, Layout | None] = {left: product.left_layout}
            return ProductLayouts(product.layout, operands | dict.fromkeys({left, right} & self.fetches.keys()))

        return {name: of(product) for name, product in self.products.items()}


def is_fragment_layout(layout: Layout, rows: p.Axis, columns: p.Axis) -> bool:
    first = fragment_registers(rows, columns)
    return layout.registers[: len(first)] == first and layout.lanes == fragment_lanes(rows, columns)

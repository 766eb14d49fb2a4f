"""Choose the layouts in which each value is computed.

Some values have a *home*, the one layout in which they come about: the result of a product or of a reduction, what a
loop carries, and whatever is computed element by element from one of those. The others (loads, positions, constants
and what is made of only them) are computed in each layout in which they are wanted, and so never move between threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from forgeline.ir.expr import Expr
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.alignment import Access, Alignment, inner_axis, shape_of
from forgeline.lang.tile.lowering.cuda.layout import Layout, bits_of, blocked, log2
from forgeline.lang.tile.lowering.cuda.variant import Variant

# How many neighbouring bytes a warp must cover for an access to go straight to memory, and not by way of a conversion.
_LEAST_BYTES = 32
_FEW_REGISTERS = 2
_SHORT_AXIS = 4  # An innermost one of up to this size, such as the coordinates of a point, stays within a thread.


class ProductLayouts(NamedTuple):
    result: Layout  # And the addend.
    # By name. One that is absent is wanted in its `natural` layout; one that is None is not wanted in registers.
    operands: Mapping[str, Layout | None]


def renamed(layout: Layout, old: p.Shape, new: p.Shape) -> Layout:
    """For a value whose axes stand for another's, as those of a carry do."""
    names = dict(zip((a.name for a in old if a not in new), (a.name for a in new if a not in old), strict=False))
    return layout.mapped(lambda bit: (names.get(bit[0], bit[0]), bit[1])).along(new)


class Assignment:
    """`wanted` has no entry for a value that nothing needs. `products` is keyed by the names of their results."""

    def __init__(
        self,
        variant: Variant,
        alignment: Alignment,
        products: Mapping[str, ProductLayouts],
        stores_from: Callable[[p.Store, Layout], bool],
    ) -> None:
        self._stores_from = stores_from
        self.values = visit.values(variant.loop.body)
        self.products = products
        self.homes: dict[str, Layout] = {}
        self.wanted: dict[str, dict[Layout, None]] = {}
        self._variant, self._runs = variant, alignment.runs
        self._pinned = [each.result for each in products.values()]
        operations = list(visit.walk(variant.loop.body))
        self._joined = {axis.name for each in operations if isinstance(each, p.Reduce) for axis in each.axes}
        self._joined |= {each.axis.name for each in operations if isinstance(each, p.Scan)}
        self.uniform = self.blocked(())
        self._find_homes(variant.loop.body)
        # Lengths and bounds read scalars by name, so all are computed. LLVM drops those that nothing needs.
        self._want(self.uniform, *(value.element for value in self.values.values() if not value.shape))
        self._find_wants(variant.loop.body)

    def blocked(self, shape: Sequence[p.Axis]) -> Layout:
        """For memory in which the last axis is innermost."""
        names, count, _ = self._variant.elastic
        long = [axis for axis in shape if axis.name in names]
        last = bits_of(*long)[-count:] if long else [None] * count
        run = self._runs.get(shape[-1].name, 1) if shape else 1
        if len(shape) > 1 and shape[-1].size.data <= _SHORT_AXIS:
            run = _SHORT_AXIS
        return blocked(shape[::-1], run, self._variant.warps, last, self._joined)

    def natural(self, value: p.Value) -> Layout:
        return self.homes.get(value.name) or self.blocked(value.shape)

    def of_access(self, access: Access, layout: Layout | None) -> Layout:
        """That layout if it suits the memory, and otherwise one that does."""
        shape, axis = shape_of(access), inner_axis(access)
        if layout is not None and len(layout.bits) == len(bits_of(*shape)):
            if axis is None or len(shape) == 1 or layout.size <= _FEW_REGISTERS:
                return layout
            near = set(layout.lanes) | set(layout.registers)
            needed = bits_of(axis)[: log2(_LEAST_BYTES // access.array.type.bytes)]
            if near.issuperset(needed) and not set(bits_of(axis)).isdisjoint(layout.lanes):
                return layout
            if near.issuperset(bits_of(axis)) and len(needed) == len(bits_of(axis)):
                return layout
        places = {index.axis: place for place, index in enumerate(access.indices) if index.axis}
        return self.blocked(sorted(shape, key=lambda each: places.get(each, -1)))

    def of_store(self, store: p.Store) -> Layout:
        layout = self._inherited(store.shape, visit.own_exprs(store))
        return layout if layout and self._stores_from(store, layout) else self.of_access(store, layout)

    def of_check(self, check: p.Check) -> Layout:
        return self._inherited(check.shape, [check.condition]) or self.blocked(check.shape)

    def of_operand(self, product: p.Dot, operand: p.Value) -> Layout | None:
        return self.products[product.result.name].operands.get(operand.name, self.natural(operand))

    def computed_in(self, value: p.Value) -> list[Layout]:
        wanted = list(self.wanted.get(value.name, ()))
        return [self.homes[value.name]] if wanted and value.name in self.homes else wanted

    def _operands(self, exprs: Iterable[Expr]) -> list[p.Value]:
        names = set().union(*(expr.free for expr in exprs))
        return [self.values[name] for name in sorted(names & self.values.keys())]

    def _inherited(self, shape: p.Shape, exprs: Iterable[Expr]) -> Layout | None:
        """The home of an operand that is as large as this shape; for choice, one that a product gave."""
        count = len(bits_of(*shape))
        homes = [self.homes[each.name] for each in self._operands(exprs) if each.name in self.homes]
        homes = [home for home in homes if len(home.bits) == count]
        return max(homes, key=lambda home: any(home == each.along(shape) for each in self._pinned), default=None)

    def _settle(self, value: p.Value, home: Layout | None) -> None:
        if home is None:
            self.homes.pop(value.name, None)
        else:
            self.homes[value.name] = home

    def _find_homes(self, body: p.Operations) -> None:
        for operation in body:
            match operation:
                case p.Map(result):
                    self._settle(result, self._inherited(result.shape, [operation.expr]))
                case p.Reduce(result, source) | p.Scan(result, source):
                    self._settle(result, self.natural(source).along(result.shape))
                case p.Dot(result):
                    self._settle(result, self.products[result.name].result)
                case p.Loop():
                    self._find_carried_homes(operation)
                case p.If():
                    self._find_homes(operation.then + operation.otherwise)
                    for merge in operation.merges:
                        home = self._inherited(merge.result.shape, [merge.then.element, merge.otherwise.element])
                        self._settle(merge.result, home or self.blocked(merge.result.shape))

    def _find_carried_homes(self, loop: p.Loop) -> None:
        """One carry's home may follow from another's."""
        for carry in loop.carries:
            self._settle(carry.value, None)
        while True:
            self._find_homes(loop.body)
            unsettled = [carry for carry in loop.carries if carry.value.name not in self.homes]
            if not unsettled:
                break
            found = [(each.value, self._inherited(each.value.shape, [each.update.element])) for each in unsettled]
            if not any(home for _, home in found):
                found = [(each.value, self._home_from_outside(each)) for each in unsettled]
            for value, home in found:
                self._settle(value, home)
        for carry in loop.carries:
            self._settle(carry.result, renamed(self.homes[carry.value.name], carry.value.shape, carry.result.shape))

    def _home_from_outside(self, carry: p.Carry) -> Layout:
        home = self._inherited(carry.value.shape, [carry.initial.element])
        return (
            self.blocked(carry.value.shape) if home is None else renamed(home, carry.initial.shape, carry.value.shape)
        )

    def _want(self, layout: Layout | None, *exprs: Expr) -> None:
        for value in self._operands(exprs) if layout is not None else ():
            assert layout is not None
            self.wanted.setdefault(value.name, {})[layout.along(value.shape)] = None

    def _find_wants(self, body: p.Operations) -> None:
        for operation in reversed(body):
            exprs = visit.own_exprs(operation)
            results = visit.results(operation)
            if isinstance(operation, p.Loop | p.If):
                self._find_nested_wants(operation)
            elif results and results[0].name not in self.wanted:
                continue
            match operation:
                case p.Map(result):
                    for layout in self.computed_in(result):
                        self._want(layout, *exprs)
                case p.Load(result):
                    for layout in self.computed_in(result):
                        self._want(self.of_access(operation, layout), *exprs)
                case p.Store():
                    self._want(self.of_store(operation), *exprs)
                case p.Check():
                    self._want(self.of_check(operation), *exprs)
                case p.Print():
                    self._want(self.uniform, *exprs)
                case p.Reduce(_, source) | p.Scan(_, source):
                    self._want(self.natural(source), *exprs)
                case p.Take(result, source):
                    self._want(self.natural(source), source.element)
                    for layout in self.computed_in(result):
                        self._want(layout, *operation.positions)
                case p.Dot(result, left, right, _, addend):
                    for operand in (left, right):
                        self._want(self.of_operand(operation, operand), operand.element)
                    self._want(self.homes[result.name], *([addend.element] if addend else []))

    def _find_nested_wants(self, operation: p.Loop | p.If) -> None:
        if isinstance(operation, p.If):
            for merge in operation.merges:
                self._want(self.homes[merge.result.name], merge.then.element, merge.otherwise.element)
            self._find_wants(operation.then + operation.otherwise)
            return
        for carry in operation.carries:
            self._want(self.homes[carry.value.name], carry.update.element, carry.value.element)
            self._want(self.homes[carry.result.name], carry.initial.element)
        self._find_wants(operation.body)

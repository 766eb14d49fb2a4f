"""Which accesses can move 16 bytes at a time, and what the host must test before it launches a kernel that does."""

from __future__ import annotations

import math
from collections.abc import Iterable

from forgeline.arith.affine import affine_of
from forgeline.ir.expr import ONE, ZERO, Expr, Op, eq, le
from forgeline.ir.module import device_address
from forgeline.ir.types import INT32
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.layout import WIDEST_BYTES, log2
from forgeline.lang.tile.lowering.cuda.variant import Variant

Access = p.Load | p.Store
_MINOR = 16  # An access this many times smaller than the largest is no reason to refuse an array.


def shape_of(access: Access) -> p.Shape:
    return access.result.shape if isinstance(access, p.Load) else access.shape


def elements(shape: Iterable[p.Axis]) -> int:
    """With each size rounded up to a power of two."""
    return math.prod(1 << log2(axis.size.data) for axis in shape)


def inner_axis(access: Access) -> p.Axis | None:
    """The axis along which it touches neighbours, if the array is dense."""
    return access.indices[-1].axis if access.indices else None


class Alignment:
    """`runs` has, for some axes, a number that divides their length. `conditions` grows as accesses are made wide."""

    def __init__(self, variant: Variant) -> None:
        loop = variant.loop
        self.runs: dict[str, int] = {}
        self.conditions: list[Expr] = []
        self._values = visit.values(loop.body)
        self._parts: dict[str, tuple[Expr, ...] | None] = dict.fromkeys(self._values)  # What divides these divides it.
        operations = list(visit.walk((loop,)))
        for operation in operations:
            if isinstance(operation, p.Map) and not operation.result.shape:
                self._parts[operation.result.name] = (operation.expr,)
            for each in operation.ranges if isinstance(operation, p.Loop) else ():
                self._parts[each.axis.begin.data] = (each.begin, each.axis.size)
                self._parts[f"{each.axis.name}.length"] = (each.end - each.begin, each.axis.size)
        accesses = [each for each in operations if isinstance(each, Access) and self._is_along_rows(each)]
        largest = max((elements(shape_of(each)) for each in accesses), default=0)
        for access in accesses if variant.is_wide else ():
            axis = inner_axis(access)
            if axis is not None and elements(shape_of(access)) * _MINOR > largest:
                run = min(WIDEST_BYTES // access.array.type.bytes, elements((axis,)))
                while self.multiple(axis.length, run) is None or self.multiple(access.indices[-1].offset, run) is None:
                    run //= 2
                self.runs[axis.name] = max(run, self.runs.get(axis.name, 1))
                self.conditions += self.multiple(axis.length, run) or ()

    def multiple(self, expr: Expr, factor: int) -> list[Expr] | None:
        """Conditions on the host under which a scalar is always a multiple of a power of two, if there are any."""
        if factor == 1:
            return []
        if expr.op is Op.CONST:
            return None if expr.data % factor else []
        if self._parts.keys().isdisjoint(expr.free):
            return [eq(expr % factor, 0)]
        if expr.type is not INT32:
            return None
        form = affine_of(expr)
        found: list[Expr] | None = [] if form.constant % factor == 0 else None
        for atom, weight in form.terms.items():
            more = self._atom_multiple(atom, factor // math.gcd(factor, weight))
            found = None if found is None or more is None else found + more
        return found

    def _atom_multiple(self, atom: Expr, factor: int) -> list[Expr] | None:
        if factor == 1 or self._parts.keys().isdisjoint(atom.free):
            return self.multiple(atom, factor)
        if atom.op is Op.MUL:
            return next((found for arg in atom.args if (found := self.multiple(arg, factor)) is not None), None)
        parts = self._parts[atom.data] if atom.op is Op.VAR else atom.args if atom.op in (Op.MIN, Op.MAX) else None
        each = [self.multiple(part, factor) for part in parts or ()]
        return None if parts is None or None in each else [condition for found in each for condition in found or ()]

    def _is_along_rows(self, access: Access) -> bool:
        """Whether only its last index changes along its inner axis."""
        axis = inner_axis(access)
        if axis is None or access.array.type.is_bool or (isinstance(access, p.Store) and access.combine is not None):
            return False
        names = set().union(access.mask.free, *(index.expr.free for index in access.indices[:-1]))
        return axis.name not in names and not any(axis in self._values[n].shape for n in names & self._values.keys())

    def widen(self, access: Access, run: int) -> int:
        """How many neighbours to move at once, where a thread holds `run`. If several, the last stride is 1."""
        axis, array = inner_axis(access), access.array
        if axis is None or not self._is_along_rows(access):
            return 1
        run = min(run, self.runs.get(axis.name, 1), WIDEST_BYTES // array.type.bytes)
        while (needed := self._needs(access, run)) is None:
            run //= 2
        self.conditions += needed
        return run

    def _needs(self, access: Access, run: int) -> list[Expr] | None:
        array = access.array
        needed = self.multiple(access.indices[-1].offset, run)
        if run == 1 or needed is None:
            return needed
        for dim in array.dims[1:]:
            if dim.stride.op is not Op.CONST:
                needed.append(eq(dim.stride % run, ZERO) | le(dim.extent, ONE))
            elif dim.stride.data % run:
                return None
        if not array.is_scratch:
            needed += [eq(array.dims[0].stride, ONE), eq(device_address(array.name) % (run * array.type.bytes), 0)]
        return needed

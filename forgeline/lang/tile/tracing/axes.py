"""From PyTorch's axes, which match by place, to a program's, which match by name.

Two axes of one length are usually one axis. Where a tile needs that length twice it gets a twin, and a value that is
along the wrong one is moved: by loading it again if that is possible, and otherwise by `Take`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from forgeline.arith.affine import affine_of
from forgeline.ir.expr import ONE, ZERO, Expr, Op, cast, clamp, const, eq, le, lt, maximum, minimum, ne
from forgeline.ir.stmt import Fault
from forgeline.ir.types import INT32
from forgeline.ir.visit import substitute
from forgeline.lang.tile import program as p
from forgeline.lang.tile.errors import ShapeMismatch
from forgeline.lang.tile.tracing.builder import Builder
from forgeline.lang.tile.value import UNIT, Dim, Size, TileValue, shape_text


def expr_of(size: Size) -> Expr:
    data: Expr = size.data if isinstance(size, TileValue) else const(size)
    return data


def size_of(expr: Expr) -> Size:
    return expr.data if expr.op is Op.CONST else TileValue(INT32, (), expr, is_weak=True)


def is_fixed(expr: Expr) -> bool:
    """Whether it is a constant once block sizes are."""
    return all(map(p.is_block_variable, expr.free))


def shape_of(dims: Sequence[Dim]) -> p.Shape:
    return tuple(dim.axis for dim in dims if dim.axis is not None)


def _narrowed(index: Expr) -> Expr:
    """An index that is known to fit, as int32, with its sums still in view."""
    if index.type is INT32:
        return index
    if index.op is Op.CAST and index.args[0].type is INT32 and index.type.bits > INT32.bits:
        return index.args[0]
    if index.op in (Op.ADD, Op.SUB) and index.type.is_index:
        left, right = map(_narrowed, index.args)
        return left + right if index.op is Op.ADD else left - right
    return const(index.data) if index.op is Op.CONST else cast(INT32, index)


class Axes:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._families: dict[tuple[Expr, Expr], list[Dim]] = {}
        self.labels: dict[Expr, str] = {}

    def add(self, dim: Dim) -> Dim:
        assert dim.axis is not None
        self._builder.axes[dim.axis.name] = dim.axis
        self._families.setdefault((dim.axis.size, dim.axis.length), []).append(dim)
        return dim

    def dim(self, length: Expr, size: Expr, avoiding: Collection[Dim] = ()) -> Dim:
        if length is ONE:
            return UNIT
        size = ONE if size is ZERO else size
        family = self._families.get((size, length), [])
        if found := next((dim for dim in family if dim not in avoiding), None):
            return found
        label = family[0].label if family else self.labels.get(length, str(length) if length.op is Op.CONST else "?")
        axis = p.Axis(self._builder.fresh_name(label if label.isidentifier() else "axis"), size, length)
        return self.add(Dim(size_of(length), size_of(size), label, family[0].tile if family else None, axis))

    def index(self, given: Expr) -> p.Index:
        expr = _narrowed(given)
        builder = self._builder
        moving, still = affine_of(expr).split(lambda atom, _: builder.axes_in([atom]))
        atom, factor = moving.lone_term or (ZERO, 0)
        if factor == 1 and atom.op is Op.VAR and atom.data in builder.axes:
            return p.Index(still.to_expr(INT32), builder.axes[atom.data])
        return p.Index(expr)

    def _can_recompute(self, value: p.Value, names: Collection[str]) -> bool:
        builder, producer = self._builder, self._builder.producers.get(value.name)
        if isinstance(producer, p.Load) and producer.array.name not in builder.written:
            exprs = [producer.mask, *(index.expr for index in producer.indices)]
        elif isinstance(producer, p.Map):
            exprs = [producer.expr]
        else:
            return False
        return all(self._can_recompute(each, names) for expr in exprs for each in self._along(expr, names))

    def _along(self, expr: Expr, names: Collection[str]) -> list[p.Value]:
        values = (self._builder.values[name] for name in sorted(expr.free & self._builder.values.keys()))
        return [value for value in values if any(axis.name in names for axis in value.shape)]

    def _cost(self, value: TileValue, dim: Dim) -> int:
        """Of moving a value off one of its axes."""
        names = [dim.axis.name] if dim.axis else []
        return sum(1 if self._can_recompute(each, names) else 100 for each in self._along(value.data, names))

    def at(self, expr: Expr, positions: Mapping[str, Expr], *, exists: bool) -> Expr:
        """The expression at other positions on some axes. `exists` says that it has elements there."""
        builder = self._builder
        changes = dict(positions)
        for value in self._along(expr, positions):
            own = [positions.get(axis.name, axis.position) for axis in value.shape]
            shape = tuple(dict.fromkeys(axis for position in own for axis in builder.axes_in([position])))
            producer = builder.producers.get(value.name)
            if not exists or not self._can_recompute(value, positions):
                result = builder.value("moved", value.type, shape)
                builder.emit(p.Take(result, value, tuple(own), builder.site))
            elif isinstance(producer, p.Load):
                indices = [self.index(self.at(index.expr, positions, exists=True)) for index in producer.indices]
                result = builder.loaded(producer.array, indices, self.at(producer.mask, positions, exists=True), shape)
            else:
                assert isinstance(producer, p.Map)
                result = builder.mapped(self.at(producer.expr, positions, exists=True), shape)
            changes[value.name] = result.element
        return substitute(expr, changes)

    def taken(self, value: TileValue, indices: Sequence[Expr]) -> Expr:
        builder, positions, exists = self._builder, {}, True
        for dim, given in zip(value.dims, indices, strict=True):
            index = _narrowed(given)
            if dim.axis is not None and index is not dim.axis.position:
                if not builder.proves(le(0, index) & lt(index, dim.axis.length)):
                    index, exists = clamp(index, 0, maximum(dim.axis.size, 1) - 1), False
                positions[dim.axis.name] = index
        return self.at(value.data, positions, exists=exists)

    def moved(self, value: TileValue, dims: Sequence[Dim]) -> TileValue:
        """The value along these axes, which are as long as its own or are partial tiles of them."""
        pairs = [(own.axis, new.axis) for own, new in zip(value.dims, dims, strict=True) if own.axis != new.axis]
        positions = {own.name: new.position if new else ZERO for own, new in pairs if own}
        return replace(value, dims=tuple(dims), data=self.at(value.data, positions, exists=True))

    def _is_part(self, part: p.Axis, whole: p.Axis) -> bool:
        is_partial = whole.length is whole.size and not self._builder.is_on_host(part.length)
        return is_partial and self._builder.proves(eq(part.size, whole.size))

    def _shorter(self, a: Dim, b: Dim, mismatch: str) -> Dim | None:
        """The one that is a partial tile of the other; None if they are as long as each other."""
        builder, first, second = self._builder, a.axis, b.axis
        assert first is not None and second is not None
        if first.length is second.length:
            return None
        if self._is_part(first, second) or self._is_part(second, first):
            return a if self._is_part(first, second) else b
        same, lengths = eq(first.length, second.length), (first.length, second.length)
        if builder.proves(same):
            return None
        if all(length.op in (Op.VAR, Op.CONST) for length in lengths) or builder.proves(ne(*lengths)):
            is_named = all(length in self.labels and not is_fixed(length) for length in lengths)
            raise ShapeMismatch(mismatch + "; if two sizes are always equal, give them one name" * is_named)
        if builder.check(same, Fault.CONSTRAINT, (mismatch, ": ", first.length, " is not ", second.length)):
            return None
        # A GPU goes on after a check has failed, and must then stay within both.
        return self.dim(minimum(*lengths), first.size if is_fixed(first.size) else second.size)

    def chosen(self, rivals: Sequence[tuple[TileValue, Dim]], taken: Collection[Dim], mismatch: str) -> Dim:
        """One axis for several that are in the same place, and that is none of `taken`."""
        real = [(value, dim) for value, dim in rivals if dim.axis is not None]
        if not real:
            return next((dim for _, dim in rivals if dim.is_tile), UNIT)
        self._builder.visible_depth([expr_of(dim.length) for _, dim in real])
        if len({dim for _, dim in real}) > 1:
            real.sort(key=lambda rival: (not rival[1].is_tile, -self._cost(*rival)))
        best = [real[0][1]]
        for _, dim in real[1:]:
            shorter = self._shorter(best[0], dim, mismatch)
            best = [*best, dim] if shorter is None else best if shorter is best[0] else [shorter]
        found = next((dim for dim in best if dim not in taken), None)
        return found or self.dim(expr_of(best[0].length), expr_of(best[0].size), taken)

    def common(self, values: Sequence[TileValue], mismatch: str = "") -> list[Dim]:
        """The axes that values of one rank broadcast to."""
        shapes = " and ".join(dict.fromkeys(shape_text(value.dims) for value in values))
        dims: list[Dim] = []
        for place in range(values[0].ndim):
            rivals = [(value, value.dims[place]) for value in values]
            dims.append(self.chosen(rivals, dims, mismatch or f"the shapes {shapes} do not broadcast"))
        return dims

    def aligned(self, values: Sequence[TileValue]) -> list[TileValue]:
        dims = self.common(values)
        return [self.moved(value, dims) for value in values]

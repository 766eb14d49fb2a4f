"""The elements of tiles as expressions of their positions, one at a time or a vector at a time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from forgeline.ir.expr import ONE, TRUE, Expr, Op, broadcast, load, load_if, ramp, var
from forgeline.ir.stmt import Let, Stmt
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.processor import Processor
from forgeline.lang.tile.lowering.cpu.vectors import evaluated, offset_of
from forgeline.lang.tile.lowering.cpu.workspace import Temporary, Workspace
from forgeline.lang.tile.lowering.uses import Uses
from forgeline.lang.tile.visit import own_exprs


class Sources(NamedTuple):
    """What computing some expressions takes."""

    stored: list[p.Value]  # Scalars too.
    loads: list[p.Load]
    exprs: list[Expr]


@dataclass
class Tiles:
    """Where each value of a turn is to be had. A scalar is simply a variable of its name."""

    processor: Processor
    workspace: Workspace
    uses: Uses
    fused: dict[str, p.Map | p.Load] = field(default_factory=dict)
    stored: dict[str, Temporary] = field(default_factory=dict)

    def sources(self, exprs: Iterable[Expr]) -> Sources:
        found = Sources([], [], list(exprs))
        seen: set[str] = set()
        for expr in found.exprs:
            for name in sorted(expr.free & self.uses.values.keys() - seen):
                seen.add(name)
                if (op := self.fused.get(name)) is None:
                    found.stored.append(self.uses.values[name])
                    continue
                found.exprs.extend(own_exprs(op))
                found.loads.extend([op] if isinstance(op, p.Load) else [])
        return found


class Elements:
    """At fixed positions, one element of each tile. The statements that they need gather in `statements`."""

    lanes = 1
    exists: Expr | None = None  # Which lanes do, if not all.

    def __init__(self, tiles: Tiles, positions: Mapping[str, Expr]) -> None:
        self.tiles = tiles
        self.positions = dict(positions)
        self.statements: list[Stmt] = []
        self._known: dict[str, Expr] = {}

    def at(self, shape: p.Shape) -> list[Expr]:
        return [self.positions[axis.name] for axis in shape]

    def of(self, expr: Expr) -> Expr:
        return evaluated(expr, self._variable)

    def vector(self, expr: Expr) -> Expr:
        return broadcast(self.of(expr), self.lanes)

    def named(self, name: str, value: Expr) -> Expr:
        """Compute it now, whatever is stored later."""
        if not value.args:
            return value
        self.statements.append(Let(name := self.tiles.workspace.fresh(name), value))
        return var(name, value.type)

    def define(self, value: p.Value, element: Expr) -> Expr:
        self._known[value.name] = self.named(value.name, element)
        return self._known[value.name]

    def _variable(self, variable: Expr) -> Expr:
        value = self.tiles.uses.values.get(variable.data)
        return self.value(value) if value and value.shape else self.positions.get(variable.data, variable)

    def value(self, value: p.Value) -> Expr:
        if value.name not in self._known:
            op = self.tiles.fused.get(value.name)
            self._known[value.name] = self.computed(op) if op else self.stored(value)
        return self._known[value.name]

    def stored(self, value: p.Value) -> Expr:
        tile = self.tiles.stored[value.name]
        whole = tile.load(self.at(value.shape))
        is_padded = whole.type.lanes == 1 or self.positions[value.shape[tile.inner].name].op is Op.RAMP
        return whole if is_padded else self._load(tile.name, value, whole.args[0], self.exists)

    def computed(self, op: p.Map | p.Load | p.Take) -> Expr:
        if isinstance(op, p.Map):
            return self.of(op.expr)
        if isinstance(op, p.Take):
            source = self.tiles.stored[op.source.name]
            offset = offset_of([self.of(position) for position in op.positions], source.strides)
            return self._load(source.name, op.result, offset, self.mask(TRUE))
        return self._load(op.array.name, op.result, self.offset(op.array, op.indices), self.mask(op.mask))

    def mask(self, condition: Expr) -> Expr | None:
        if condition is TRUE:
            return self.exists
        return self.of(condition) if self.exists is None else self.exists & self.of(condition)

    def offset(self, array: p.Array, indices: Sequence[p.Index]) -> Expr:
        values = [self.of(index.expr) for index in indices]
        return offset_of(values, self._strides(array, values))

    def _strides(self, array: p.Array, indices: Sequence[Expr]) -> list[Expr]:
        return [dim.stride for dim in reversed(array.dims)]

    def _load(self, buffer: str, result: p.Value, offset: Expr, mask: Expr | None) -> Expr:
        if mask is None:
            return load(buffer, result.type.with_lanes(offset.type.lanes), offset)
        lanes = max(offset.type.lanes, mask.type.lanes)
        return load_if(buffer, result.type.with_lanes(lanes), mask, broadcast(offset, lanes))


class Lanes(Elements):
    """Neighbours along `axis`, from `start`. What is the same in the whole row is computed once, by `row`.

    Without `exists`, each last axis that the lanes run along is taken to be dense, and its stride is put in `assumed`.
    """

    def __init__(self, row: Elements, axis: p.Axis, start: Expr, lanes: int, exists: Expr | None = None) -> None:
        super().__init__(row.tiles, row.positions | {axis.name: ramp(start, 1, lanes)})
        self.row, self.axis, self.start, self.lanes, self.exists = row, axis, start, lanes, exists
        self.assumed: dict[Expr, None] = {}

    def value(self, value: p.Value) -> Expr:
        if self.axis in value.shape:
            return super().value(value)
        found = self.row.value(value)
        return self.row.define(value, found) if found.reads else found

    def _strides(self, array: p.Array, indices: Sequence[Expr]) -> list[Expr]:
        strides = super()._strides(array, indices)
        if self.exists is None and indices and indices[-1].op is Op.RAMP and strides[-1] is not ONE:
            self.assumed[strides[-1]] = None
            strides[-1] = ONE
        return strides

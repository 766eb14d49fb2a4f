"""What the public handles point at. Many handles may share one state, as in Halide.

Names in here are live (see `names`). Every field is immutable or replaced whole, so that `Tracked` sees each edit.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple

from forgeline.contract.errors import Site
from forgeline.contract.frozen import frozen
from forgeline.ir import expr as ir
from forgeline.ir.stmt import LoopKind, Memory, Partition
from forgeline.ir.types import Type
from forgeline.lang.enums import MemoryType
from forgeline.lang.names import Name
from forgeline.lang.pipeline import model
from forgeline.lang.sites import user_site

ShapeField = Literal["min", "extent", "stride"]
SHAPE_FIELDS: tuple[ShapeField, ...] = ("min", "extent", "stride")


class Tracked:
    """Counts edits, so that running an unchanged pipeline again does not even have to freeze it."""

    edits: ClassVar[int] = 0

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        Tracked.edits += 1


class Refusal(NamedTuple):
    """A directive that we accept until the pipeline that has it is compiled."""

    what: str
    remedy: str
    site: Site | None


class Source(Tracked):
    """What a definition can call: a Func or a buffer."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.site = user_site()
        self.name = Name(label, self)
        self.buffers: tuple[Name, ...] = ()  # One for each member of its tuple, whose index is the name's `part`.
        self.types: tuple[Type, ...] = ()
        self.dimensions: int | None = None
        self.wrappers: dict[FuncState | None, FuncState] = {}  # By consumer; None is every other consumer.
        self.traced: frozenset[str] = frozenset()
        self.as_func: FuncState | None = None  # What `Func(buffer)` gives.


class Slot:
    """A value for the next `realize`. Changing it changes no code."""

    value: Any = None


class ParameterState(Source):
    """A scalar or buffer that a pipeline is given, or the buffer that an output is written to."""

    def __init__(self, label: str, type_: Type, dimensions: int | None = None) -> None:
        super().__init__(label)
        self.type, self.types, self.dimensions = type_, (type_,), dimensions
        self.is_buffer = dimensions is not None
        self.buffers = (Name(label, self, 0),)
        self.slot = Slot()
        self.is_embedded = False  # Its value is part of the program, not an argument.
        self.output_of: FuncState | None = None
        self.shape = {
            (field, axis): ir.var(Name(f"{label}.{field}.{axis}", self, (field, axis)))
            for axis in range(dimensions or 0)
            for field in SHAPE_FIELDS
        }
        self.constraints: dict[tuple[ShapeField, int], ir.Expr | None] = {("stride", 0): ir.ONE} if dimensions else {}
        self.shape_estimates: dict[tuple[ShapeField, int], ir.Expr | None] = {}
        self.host_alignment = 0
        self.memory = MemoryType.Auto
        self.minimum: ir.Expr | None = None
        self.maximum: ir.Expr | None = None
        self.estimate: ir.Expr | None = None
        self.default: ir.Expr | None = None

    def exprs(self) -> list[ir.Expr]:
        return [expr for expr in (*self.constraints.values(), self.minimum, self.maximum) if expr is not None]


class Place(NamedTuple):
    """Inside a loop of a Func; with no Func, the root."""

    func: FuncState | None
    var: str = model.OUTERMOST
    stage: int | None = None


class LevelState(Tracked):
    """A loop level. Schedules keep it by reference, so it can be set after it is used."""

    def __init__(self, place: Place | Literal["inlined", "undefined"]) -> None:
        self.place = place


class LevelUse(NamedTuple):
    level: LevelState
    site: Site | None


@frozen
class LoopState:
    var: str
    reduces: frozenset[str] = frozenset()  # The dimensions of the RDom that it was made from.
    is_reduction: bool = False
    kind: LoopKind = LoopKind.SERIAL
    partition: Partition = Partition.AUTO
    site: Site | None = None


class PrefetchState(NamedTuple):
    source: Source
    at: str
    start: str
    offset: ir.Expr
    site: Site | None


class ScheduleState(Tracked):
    def __init__(self, loops: tuple[LoopState, ...]) -> None:
        self.loops = loops  # Innermost first.
        self.steps: tuple[model.Split | model.Fuse | model.Rename, ...] = ()
        self.specializations: tuple[tuple[ir.Expr, ScheduleState], ...] = ()
        self.failure: str | None = None
        self.prefetches: tuple[PrefetchState, ...] = ()
        self.compute_with: LevelUse | None = None
        self.is_atomic = False
        self.allows_races = False
        self.is_touched = False
        self.refusal: Refusal | None = None

    def copied(self) -> ScheduleState:
        twin = copy.copy(self)
        twin.specializations = tuple((condition, inner.copied()) for condition, inner in self.specializations)
        return twin

    def exprs(self) -> Iterator[ir.Expr]:
        yield from (step.factor for step in self.steps if isinstance(step, model.Split))
        yield from (prefetch.offset for prefetch in self.prefetches)
        for condition, inner in self.specializations:
            yield condition
            yield from inner.exprs()


@frozen(eq=False)
class StageState:
    args: tuple[ir.Expr, ...]
    values: tuple[ir.Expr, ...]
    schedule: ScheduleState
    reductions: tuple[model.Reduction, ...] = ()
    predicate: ir.Expr | None = None
    site: Site | None = None

    def computed(self) -> list[ir.Expr]:
        """What is evaluated at each point."""
        return [*self.values, *self.args, *([] if self.predicate is None else [self.predicate])]

    def rewritten(self, change: Callable[[ir.Expr], ir.Expr]) -> StageState:
        """With `change` applied to all that is `computed`."""
        predicate = None if self.predicate is None else change(self.predicate)
        args, values = tuple(map(change, self.args)), tuple(map(change, self.values))
        return replace(self, args=args, values=values, predicate=predicate)

    def exprs(self) -> list[ir.Expr]:
        limits = [limit for reduction in self.reductions for limit in (reduction.min, reduction.extent)]
        return [*self.computed(), *limits, *self.schedule.exprs()]


class ExternState(NamedTuple):
    symbol: str
    args: tuple[ir.Expr | Source, ...]


class FuncState(Source):
    """Before it is defined, `types` and `dimensions` are what its definition must have, if anything."""

    def __init__(self, label: str) -> None:
        super().__init__(label)
        self.vars: tuple[str, ...] = ()
        self.stages: tuple[StageState, ...] = ()
        self.extern: ExternState | None = None
        self.is_sealed = False  # Something has used its values, so it can have no more updates.
        self.storage: tuple[model.StorageDim, ...] = ()
        self.compute_at: LevelUse | None = None
        self.store_at: LevelUse | None = None
        self.hoist_storage: LevelUse | None = None
        self.memory = Memory.AUTO
        self.bounds: tuple[model.Bound, ...] = ()
        self.estimates: tuple[model.Estimate, ...] = ()
        self.is_memoized = False
        self.trace_tags: tuple[str, ...] = ()
        self.requirements: tuple[model.Requirement, ...] = ()  # Of the generator that made it.
        self.output_buffers: tuple[ParameterState, ...] = ()
        self.refusal: Refusal | None = None
        self.pipeline: Any = None  # The PipelineState with this as its only output, once one is needed.

    @property
    def is_defined(self) -> bool:
        return bool(self.buffers)

    def exprs(self) -> list[ir.Expr]:
        """Every expression that can refer to a parameter or to another Func."""
        optional = [
            *(value for dim in self.storage for value in (dim.alignment, dim.extent, dim.fold)),
            *(value for bound in self.bounds for value in (bound.min, bound.extent, bound.modulus, bound.remainder)),
            *(self.extern.args if self.extern else ()),
        ]
        defining = [expr for stage in self.stages for expr in stage.exprs()]
        return defining + [expr for expr in optional if isinstance(expr, ir.Expr)]

    def output_parameters(self) -> tuple[ParameterState, ...]:
        if not self.output_buffers:
            labels = [self.label] if len(self.types) == 1 else [f"{self.label}_{i}" for i in range(len(self.types))]
            self.output_buffers = tuple(
                ParameterState(label, type_, self.dimensions) for label, type_ in zip(labels, self.types, strict=True)
            )
            for parameter in self.output_buffers:
                parameter.output_of = self
        return self.output_buffers

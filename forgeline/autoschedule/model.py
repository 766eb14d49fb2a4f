"""What the search asks of a kind of machine: the loop nests worth trying, and what each would cost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from forgeline.autoschedule.estimates import SHORT
from forgeline.autoschedule.graph import ESTIMATED
from forgeline.autoschedule.knobs import Knobs
from forgeline.autoschedule.nests import Nest, Place, Placed
from forgeline.autoschedule.ranges import Box, extent
from forgeline.autoschedule.units import Program, Stage, Unit
from forgeline.contract.target import Target
from forgeline.ir.expr import Expr


class Shape(NamedTuple):
    """The choices that give a stage its loops."""

    lane: str | None = None  # The variable of the vectors, or of neighbouring threads.
    row: str | None = None  # The second variable of tiles.
    lanes: int = 1
    columns: int = 1  # The block that is unrolled: vectors or points along `lane`...
    rows: int = 1  # ... by points along `row`.
    width: int = 0  # Of a tile, in blocks, which on a GPU are threads. 0 is all.
    height: int = 1
    step: int = 1  # Blocks along `row` in one turn of the loop that windows slide along.
    is_spread: bool = False  # Short variables are unrolled.
    others_inside: bool = False  # The remaining variables loop inside a row, rather than across tiles.
    is_parallel: bool = True
    reduces_outside: bool = False  # A whole tile takes each step of a reduction together.
    is_atomic: bool = False


class Cost(NamedTuple):
    """Cycles, summed over all cores; and what one task or block holds."""

    compute: float = 0
    memory: float = 0
    latency: float = 0
    storage: float = 0
    registers: float = 0

    def plus(self, other: Cost, times: float = 1) -> Cost:
        return Cost(*[a + times * b for a, b in zip(self, other, strict=True)])


class Home(NamedTuple):
    """Where a unit that is not at the root lives."""

    unit: Unit
    place: Place
    size: float  # Its bytes.
    pressure: float  # The bytes of all that is in use beside it.
    slides: bool = False
    is_private: bool = False


Homes = Mapping[str | None, Home]  # For each source of a stage that is not at the root; None is the stage's own unit.
Change = dict[str, Any]  # Of some fields of a shape.


class Machine(ABC):
    holds_scatters = False
    needs_constant_sizes = False

    def __init__(self, target: Target, knobs: Knobs) -> None:
        self.target, self.knobs = target, knobs

    @property
    def cores(self) -> int:
        return self.knobs.parallelism

    @abstractmethod
    def weigh(self, operation: Expr) -> tuple[float, int]:
        """Its cost, and the bytes in its widest lane."""

    @abstractmethod
    def plain_shapes(self, stage: Stage) -> list[Shape]:
        """Reasonable ones that differ in how the body is computed, but not in tiling."""

    def blocked_shapes(self, stage: Stage) -> list[Shape]:
        """Further starts for a stage that hosts a long reduction, which no single change to a plain one leads to."""
        return []

    @abstractmethod
    def changes(self, stage: Stage, shape: Shape, *, hosts: bool) -> list[list[Change]]:
        """Lists of alternatives, each for one aspect of a shape. `hosts` says that reductions go in its loops."""

    @abstractmethod
    def searches(self, stage: Stage, shape: Shape, *, hosts: bool) -> dict[str, list[int]]:
        """The values of some fields of a shape that are worth measuring."""

    @abstractmethod
    def root_nest(self, stage: Stage, shape: Shape) -> Nest: ...

    @abstractmethod
    def member_nests(
        self, program: Program, unit: Unit, place: Place, boxes: Sequence[Box], liked: Shape
    ) -> list[list[Nest]]:
        """Ways to compute a unit at a place, each with a nest for every stage. `liked` is its best shape as a root."""

    @abstractmethod
    def cost(self, placed: Placed, homes: Homes) -> Cost: ...

    @abstractmethod
    def time(self, root: Placed, cost: Cost) -> float:
        """The cycles that pass while a root stage runs, with all that is computed inside it."""

    @abstractmethod
    def body_cost(self, placed: Placed) -> float:
        """The cycles of a stage's instructions, and of keeping its values nearby: what inlining is first judged by."""


def unrolled_reductions(stage: Stage, most_copies: int) -> list[str]:
    """The innermost RVars, as far as they are short and constant."""
    names, copies = [], 1
    for name in stage.ordered:
        copies *= extent(stage.whole[name])
        if name not in stage.constant or copies > most_copies:
            break
        names.append(name)
    return names


def is_plainly_read(program: Program, unit: Unit) -> bool:
    """Whether unrolling a unit and its readers leaves constant indices, so that it needs no memory."""
    if not (len(unit.stages) == 1 or all(len(stage.pure) == len(unit.vars) for stage in unit.stages)):
        return False
    whole = unit.node.regions[ESTIMATED]
    return all(
        extent(span) <= SHORT + 1 or not (axis.is_clamped or axis.tangled)
        for reader in program.readers_of(unit)
        for access in reader.work.reads[unit.name]
        for axis, span in zip(access.axes, whole, strict=True)
    )


def power_of_two(least: float) -> int:
    return 1 << max(int(-(-least // 1)) - 1, 0).bit_length()


def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, 1 from `high`, and a line in between."""
    return min(max((value - low) / (high - low), 0), 1)

"""Turn a stage's splits and fuses into loops, and say what its own variables are in terms of them.

split(x, xo, xi, 8) over [m, m + e):      for xo in 0..(e + 7) // 8:
                                              for xi in 0..8:
                                                  x = m + min(8 * xo, e - 8) + xi
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from forgeline.arith.simplify import Simplifier
from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen
from forgeline.ir.expr import ONE, ZERO, Expr, Op, constant_of, likely, lt, maximum, minimum, promise, var
from forgeline.ir.stmt import Assert, Fault, Stmt
from forgeline.ir.visit import substitute
from forgeline.lang.pipeline.lowering.graph import Span, StageNode
from forgeline.lang.pipeline.model import OUTERMOST, Fuse, Loop, Rename, Schedule, Split, Tail

_OVERSHOOTING = (Tail.AUTO, Tail.ROUND_UP, Tail.SHIFT_INWARDS)
_LARGEST_TILE = 1 << 30


@frozen
class PlannedLoop:
    loop: Loop
    name: str
    begin: Expr
    end: Expr


@frozen
class Guard:
    condition: Expr
    is_predicate: bool = False  # Otherwise it is a tail, which once false stays false as the loops go on.


@dataclass
class Plan:
    """`lets[d]` and `guards[d]` stand just inside the first `d` loops."""

    stage: StageNode
    schedule: Schedule
    loops: list[PlannedLoop]  # Outermost first.
    coordinates: dict[str, Expr]  # The variable that holds each of the stage's own.
    lets: list[list[tuple[str, Expr]]]
    guards: list[list[Guard]]
    checks: list[Stmt]


@frozen
class _Variable:
    name: str
    begin: Expr
    extent: Expr
    is_reduction: bool = False
    is_inner: bool = False  # Going past its end would land on points that another iteration covers.
    shifted_by: Expr | None = None  # The factor of a split that is shifted inwards, if this is its outer part.
    step: int = 1  # How many points one of its turns stands for, where that is known.


@dataclass
class _Planner:
    stage: StageNode
    simplify: Simplifier
    variables: dict[str, _Variable] = field(default_factory=dict)
    lets: list[tuple[str, Expr]] = field(default_factory=list)  # Each uses only those that come later.
    guards: list[Expr] = field(default_factory=list)
    checks: list[Stmt] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)

    def name_for(self, user_name: str) -> str:
        name = f"{self.stage.func.name}.s{self.stage.index}.{user_name}"
        while name in self.taken:
            name += ".o"
        self.taken.add(name)
        return name

    def add(self, user_name: str, like: _Variable) -> Expr:
        self.variables[user_name] = dataclasses.replace(like, name=self.name_for(user_name))
        return var(self.variables[user_name].name)

    def rename(self, step: Rename) -> None:
        old = self.variables.pop(step.old)
        self.lets.append((old.name, self.add(step.new, old)))

    def fuse(self, step: Fuse, *, is_whole: bool) -> None:
        """`is_whole` says that the fused variable runs over exactly its range."""
        inner, outer = self.variables.pop(step.inner), self.variables.pop(step.outer)
        extent = self.simplify(maximum(inner.extent, 0) * maximum(outer.extent, 0))
        is_reduction, is_inner = inner.is_reduction or outer.is_reduction, outer.is_inner
        fused = self.add(step.fused, _Variable("", ZERO, extent, is_reduction, is_inner))
        width = maximum(inner.extent, 1)
        for part, offset in ((inner, fused % width), (outer, fused // width)):
            # Bounds on a division by a variable are loose, and grow with every loop that they are lifted out of.
            if is_whole and extent.op is not Op.CONST:
                offset = promise(offset, ZERO, part.extent - 1, is_tight=True)
            self.lets.append((part.name, offset + part.begin))

    def split(self, step: Split) -> None:
        if step.old == OUTERMOST:
            self.add(OUTERMOST, _Variable("", ZERO, ONE))
        old = self.variables.pop(step.old)
        factor = self._factor(step)
        tail = self._tail(step, old, factor)
        count = self.simplify((old.extent + factor - 1) // factor)
        if tail is Tail.GUARD_WITH_IF and count.op is not Op.CONST and self.simplify.proves_at_most(old.extent, factor):
            count = ONE  # The guard also covers an empty range, and without a loop, indices can become constants.
        shifted_by = factor if tail is Tail.SHIFT_INWARDS else old.shifted_by
        covered = old.step * (constant_of(factor) or 1)
        if covered > _LARGEST_TILE:
            raise ForgelineError(
                f"cannot split {self.stage.label}.{step.old}: with the splits before it, one turn would cover "
                f"{covered:,} points, and the limit is {_LARGEST_TILE:,}.",
                step.site,
            )
        outer = self.add(step.outer, _Variable("", ZERO, count, old.is_reduction, old.is_inner, shifted_by, covered))
        inner = self.add(step.inner, _Variable("", ZERO, factor, old.is_reduction, is_inner=True))
        offset = outer * factor + inner
        if tail is Tail.SHIFT_INWARDS:
            base = f"{old.name}.base"
            shifted = minimum(likely(outer * factor, innermost_only=True), old.extent - factor)
            self.lets += [(old.name, var(base) + inner + old.begin), (base, shifted)]
        elif tail is Tail.ROUND_UP:
            self.lets.append((old.name, offset + old.begin))
        else:
            self.guards.append(likely(lt(offset, old.extent)))
            self.lets.append((old.name, promise(offset, offset, old.extent - 1) + old.begin))

    def _factor(self, step: Split) -> Expr:
        factor = self.simplify(step.factor)
        what = f"the factor of the split of {self.stage.label}.{step.old} must be positive, but is "
        if factor.op is not Op.CONST:
            self.checks.append(Assert(lt(0, factor), Fault.REQUIREMENT, (what, factor)))
        elif factor.data <= 0:
            raise ForgelineError(f"{what}{factor.data}.", step.site)
        return self.simplify(maximum(factor, 1))

    def _tail(self, step: Split, old: _Variable, factor: Expr) -> Tail:
        """ROUND_UP, SHIFT_INWARDS or GUARD_WITH_IF: a guard does all that predicating and blending are for."""
        tail, is_update = step.tail, self.stage.index > 0
        divides = self.simplify(old.extent % factor) is ZERO or old.extent is factor
        repeats = tail is Tail.SHIFT_INWARDS or (tail is Tail.ROUND_UP and (old.is_inner or old.is_reduction))
        if is_update and repeats and not divides:
            raise ForgelineError(
                f"cannot split {self.stage.label}.{step.old} with TailStrategy.{tail.value}: points would be updated "
                "more often than the definition says. Use TailStrategy.GuardWithIf.",
                step.site,
            )
        if divides:
            return Tail.ROUND_UP
        if tail is not Tail.AUTO:
            return tail if tail in (Tail.ROUND_UP, Tail.SHIFT_INWARDS) else Tail.GUARD_WITH_IF
        if is_update:
            return Tail.GUARD_WITH_IF if old.is_reduction or old.is_inner else Tail.ROUND_UP
        is_covered = old.shifted_by is not None and self.simplify.proves_at_most(factor, old.shifted_by)
        return Tail.ROUND_UP if is_covered else Tail.SHIFT_INWARDS


def plan_loops(stage: StageNode, schedule: Schedule, region: dict[str, Span], simplify: Simplifier) -> Plan:
    planner = _Planner(stage, simplify)
    coordinates = {}
    for name in stage.pure_vars:
        low, high = region[name]
        coordinates[name] = planner.add(name, _Variable("", simplify(low), simplify(high - low + 1)))
    for reduction in stage.definition.reductions:
        variable = _Variable("", simplify(reduction.min), simplify(reduction.extent), is_reduction=True)
        coordinates[reduction.var] = planner.add(reduction.var, variable)
    for position, step in enumerate(schedule.steps):
        match step:
            case Split():
                planner.split(step)
            case Fuse():
                planner.fuse(step, is_whole=_stays_whole(step.fused, schedule, position + 1))
            case Rename():
                planner.rename(step)

    loops = []
    for loop in reversed(schedule.loops):
        variable = planner.variables[loop.var]
        loops.append(PlannedLoop(loop, variable.name, variable.begin, simplify(variable.begin + variable.extent)))
    depths = {loop.name: depth + 1 for depth, loop in enumerate(loops)}

    def depth_of(expr: Expr) -> int:
        return max([depths.get(name, 0) for name in expr.free], default=0)

    plan = Plan(stage, schedule, loops, coordinates, [[] for _ in range(len(loops) + 1)], [], planner.checks)
    for name, value in reversed(planner.lets):
        depths[name] = depth_of(value)
        plan.lets[depths[name]].append((name, value))
    guards = [Guard(condition) for condition in reversed(planner.guards)]
    guards += [Guard(substitute(condition, coordinates), is_predicate=True) for condition in stage.guards]
    plan.guards = [[guard for guard in guards if depth_of(guard.condition) == d] for d in range(len(loops) + 1)]
    return plan


def _splits_of(name: str, steps: Sequence[Split | Fuse | Rename]) -> Iterator[Split]:
    """Those of a variable, and of all that are made from it."""
    derived = {name}
    for step in steps:
        if isinstance(step, Split) and step.old in derived:
            yield step
            derived |= {step.outer, step.inner}
        elif isinstance(step, Fuse) and derived & {step.inner, step.outer}:
            derived.add(step.fused)
        elif isinstance(step, Rename) and step.old in derived:
            derived.add(step.new)


def _stays_whole(name: str, schedule: Schedule, start: int) -> bool:
    return all(split.tail not in _OVERSHOOTING for split in _splits_of(name, schedule.steps[start:]))


def may_overcompute(stage: StageNode, name: str) -> bool:
    """Whether some schedule of the stage may compute points outside its region in one variable."""

    def in_schedule(schedule: Schedule) -> bool:
        return not _stays_whole(name, schedule, 0) or any(
            in_schedule(each.schedule) for each in schedule.specializations
        )

    return in_schedule(stage.definition.schedule)

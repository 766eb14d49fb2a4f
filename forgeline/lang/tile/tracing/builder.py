"""The program that has been written so far: its open bodies, their names, and what is known in them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from forgeline.arith.affine import Affine, affine_of, atom_order, excess, operands
from forgeline.arith.prover import THOROUGH, is_at_most_zero
from forgeline.arith.simplify import Simplifier
from forgeline.contract.errors import ForgelineError, Site
from forgeline.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Op, all_of, cast, const, le, lt
from forgeline.ir.stmt import Fault, Message
from forgeline.ir.types import INT64, Type
from forgeline.lang.script.code import MOST_STATEMENTS
from forgeline.lang.tile import program as p


@dataclass(eq=False)
class Level:
    """A body that is being written."""

    kind: Literal["root", "parallel", "serial", "branch"]
    ranges: tuple[p.Range, ...] = ()
    operations: list[p.Operation] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


class Builder:
    def __init__(self) -> None:
        self.levels = [Level("root")]
        self.site: Site | None = None
        self.simplify = Simplifier()
        self.axes: dict[str, p.Axis] = {}
        self.values: dict[str, p.Value] = {}
        self.producers: dict[str, p.Operation] = {}
        self.written: set[str] = set()  # The arrays that may change.
        self._uses: Counter[str] = Counter()
        self._made: dict[object, p.Value] = {}

    def fresh_name(self, wanted: str) -> str:
        """The `$` keeps it apart from the arguments."""
        wanted = "block_" if wanted == "block" else wanted
        self._uses[wanted] += 1
        return f"{wanted}${self._uses[wanted]}"

    @contextmanager
    def inside(self, level: Level) -> Iterator[Level]:
        self.levels.append(level)
        try:
            with self.simplify.scope():
                yield level
        finally:
            self.levels.pop()

    @property
    def host_levels(self) -> int:
        """How many of the open bodies are outside any parallel loop."""
        return next((n for n, level in enumerate(self.levels) if level.kind == "parallel"), len(self.levels))

    def declare(self, name: str, level: Level | None = None) -> None:
        (level or self.levels[-1]).names.add(name)
        self.simplify.facts.declare(name)

    def value(self, wanted: str, type_: Type, shape: p.Shape, level: Level | None = None) -> p.Value:
        value = p.Value(self.fresh_name(wanted), type_, shape)
        self.values[value.name] = value
        self.declare(value.name, level)
        return value

    def emit(self, operation: p.Operation, level: Level | None = None) -> None:
        if len(self.levels[-1].operations) > MOST_STATEMENTS:
            raise ForgelineError(
                f"with its loops unrolled, this makes over {MOST_STATEMENTS:,} operations; use tl.grid"
            )
        (level or self.levels[-1]).operations.append(operation)
        if (result := getattr(operation, "result", None)) is not None:
            self.producers[result.name] = operation

    def depth_of(self, exprs: Iterable[Expr]) -> int | None:
        """The outermost open body in which all of these can be computed. None if one is of a body that has ended."""
        depth = 0
        for name in {name for expr in exprs for name in expr.free}:
            if name in self.axes:
                found = self.depth_of([self.axes[name].length])
            else:
                found = next((n for n, level in enumerate(self.levels) if name in level.names), None)
            if found is None:
                return None
            depth = max(depth, found)
        return depth

    def visible_depth(self, exprs: Iterable[Expr]) -> int:
        depth = self.depth_of(exprs)
        if depth is None:
            raise ForgelineError(
                "this uses a value or a Tile from a loop or a branch that has ended. "
                "To carry a value out, assign it to a variable that already has a value before the loop"
            )
        return depth

    def is_on_host(self, *exprs: Expr) -> bool:
        depth = self.depth_of(exprs)
        return depth is not None and depth < self.host_levels and not self.axes_in(exprs)

    def axes_in(self, exprs: Iterable[Expr]) -> list[p.Axis]:
        """The axes that these vary along, in the order of their values where they have one."""
        names = sorted({name for expr in exprs for name in expr.free})
        shapes = [self.values[name].shape for name in names if name in self.values]
        shapes = sorted(shapes, key=len, reverse=True) + [(self.axes[name],) for name in names if name in self.axes]
        return list(dict.fromkeys(axis for shape in shapes for axis in shape))

    def reused(self, key: object) -> p.Value | None:
        value = self._made.get(key)
        return value if value is not None and self.depth_of([value.element]) is not None else None

    def remember(self, key: object, value: p.Value) -> p.Value:
        self._made[key] = value
        return value

    def mapped(self, expr: Expr, shape: p.Shape) -> p.Value:
        """A value that has exactly this shape. It is computed outside the serial loops that it does not depend on."""
        depth = self.visible_depth([expr, *(axis.length for axis in shape)])
        if expr.op is Op.VAR and expr.data in self.values and self.values[expr.data].shape == shape:
            return self.values[expr.data]
        if self.values.keys().isdisjoint(expr.free) or expr.has(Op.CALL):
            depth = len(self.levels) - 1  # It costs less to make again than to keep, or else it may fail a check.
        elif (found := self.reused((expr, shape))) is not None:
            return found
        level = self.levels[max([depth, *(n for n, level in enumerate(self.levels) if level.kind != "serial")])]
        result = self.value("v", expr.type, shape, level)
        self.emit(p.Map(result, expr, self.site), level)
        return self.remember((expr, shape), result)

    def loaded(self, array: p.Array, indices: Sequence[p.Index], mask: Expr, shape: p.Shape) -> p.Value:
        self.visible_depth([mask, *(index.expr for index in indices)])
        key = (array.name, tuple(indices), mask, shape)
        if array.name not in self.written and (found := self.reused(key)) is not None:
            return found
        result = self.value(array.name.partition("$")[0], array.type, shape)
        self.emit(p.Load(result, array, tuple(indices), mask, self.site))
        return self.remember(key, result)

    def assume(self, condition: Expr, holds: bool = True) -> None:
        self.simplify.assume(self.simplify(condition), holds)

    def proves(self, condition: Expr) -> bool:
        """Whether it holds for each element that exists."""
        if condition.op is Op.CONST:
            return condition is TRUE
        with self.simplify.scope():
            for name in sorted(condition.free & self.axes.keys()):
                self.simplify.facts.enter_loop(name, ZERO, self.simplify(self.axes[name].length))
            return self._proves(condition)

    def _proves(self, condition: Expr) -> bool:
        if condition.op is Op.AND:
            return all(map(self._proves, operands(condition, Op.AND)))
        if condition.op is Op.OR:
            if self._proves(condition.args[0]):
                return True
            with self.simplify.scope():
                self.assume(condition.args[0], holds=False)
                return self._proves(condition.args[1])
        if condition.op is Op.LT and all(side.op is Op.DIV and side.type.is_index for side in condition.args):
            # As in `t.id < cdiv(n, t.block_size)`. The prover itself knows only constant divisors.
            (a, divisor), (b, other) = (side.args for side in condition.args)
            if divisor is other and self._proves(lt(0, divisor) & le(a + divisor, b)):
                return True
        simple = self.simplify(condition)
        form = excess(simple)
        return simple is TRUE or (form is not None and is_at_most_zero(form, self.simplify.facts, THOROUGH))

    def check(self, condition: Expr, fault: Fault, message: Message) -> bool:
        """Returns whether the code that follows can rely on it, as it can if the host makes the check."""
        self.visible_depth([condition])
        if self.proves(condition):
            return True
        shown = [part for part in message if isinstance(part, Expr)]
        whole = self._for_every_turn(condition) if self.is_on_host(*shown) else None
        if self._is_reached() and whole is not None and FALSE in (condition, self.simplify(whole)):
            raise ForgelineError("".join(part if isinstance(part, str) else str(part) for part in message))
        if whole is None:
            self.emit(p.Check(condition, fault, message, tuple(self.axes_in([condition])), self.site))
            return False
        self.emit(p.Check(whole, fault, message, (), self.site), self.levels[self.host_levels - 1])
        if not self.axes_in([condition]):
            self.assume(condition)
        return True

    def _is_reached(self) -> bool:
        """Whether any call that has work to do comes here."""
        ranges = [each for level in self.levels for each in level.ranges]
        is_idle = any(each.begin.op is each.end.op is Op.CONST and each.end.data <= each.begin.data for each in ranges)
        return not is_idle and all(level.kind != "branch" for level in self.levels)

    def _for_every_turn(self, condition: Expr) -> Expr | None:
        """A condition for the host that says the same as this one would, if checked in each turn of the open loops."""
        inner = self.levels[self.host_levels :]
        ranges = [each for level in inner for each in level.ranges]
        axes = [axis for axis in self.axes_in([condition]) if all(axis != each.axis for each in ranges)]
        bounds = [(each.begin, each.end) for each in ranges] + [(ZERO, axis.length) for axis in axes]
        if any(level.kind == "branch" for level in inner) or not self.is_on_host(*(e for pair in bounds for e in pair)):
            return None
        parts = []
        for part in operands(condition, Op.AND):
            form = excess(part)
            if form is not None:
                for each in ranges:
                    moving = [each.axis.begin] + [each.axis.position] * (each.axis.size is not ONE)
                    form = _at_worst(form, moving, each.begin, each.end)
                for axis in axes:
                    form = _at_worst(form, [axis.position], ZERO, axis.length)
                part = le(_widened(form), 0)
            if not self.is_on_host(part):
                return None
            parts.append(part)
        runs = [lt(begin, end) for begin, end in bounds]
        unsure = [each for each in runs if not (each.args[0].op is each.args[1].op is Op.CONST and self.proves(each))]
        return ~all_of(unsure) | all_of(parts) if unsure else all_of(parts)


def _widened(form: Affine) -> Expr:
    """In int64, since the check is there for values that may be far too large."""
    total = const(form.constant, INT64)
    for atom in sorted(form.terms, key=atom_order):
        total = total + cast(INT64, atom) * form.terms[atom]
    return total


def _at_worst(form: Affine, moving: Sequence[Expr], begin: Expr, end: Expr) -> Affine:
    """The largest that the form gets as the sum of `moving` goes from `begin` to `end`, if it is a function of that."""
    factors = {form.terms.get(each, 0) for each in moving}
    if len(factors) > 1 or factors == {0}:
        return form
    (factor,) = factors
    rest = form.split(lambda atom, _: atom in moving)[1]
    return rest.plus(affine_of(end).offset(-1) if factor > 0 else affine_of(begin), factor)

"""Symbolic bounds: the least and greatest value of an expression as some of its variables vary.

    x in [a, b]:     min(2 * x + 1, w)   is in   [min(2 * a + 1, w), min(2 * b + 1, w)]

The bounds read no memory, except from buffers that are declared constant, and are not simplified.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from forgeline.arith.affine import Affine, affine_of, is_scalar_index
from forgeline.arith.facts import Facts
from forgeline.arith.ranges import EVERYTHING, Range, exact_range, type_range
from forgeline.ir.expr import Expr, Op, binary, cast, const, constant_of, maximum, minimum, select
from forgeline.ir.types import Type
from forgeline.ir.visit import rewrite


class Interval(NamedTuple):
    """Both ends are included. None is unbounded."""

    low: Expr | None
    high: Expr | None

    @property
    def is_point(self) -> bool:
        return self.low is self.high and self.low is not None

    def map(self, change: Callable[[Expr], Expr]) -> Interval:
        """The image under an increasing function."""
        return Interval(self.low and change(self.low), self.high and change(self.high))

    def flipped(self) -> Interval:
        return Interval(self.high, self.low)

    def union(self, other: Interval) -> Interval:
        return Interval(_both(Op.MIN, self.low, other.low), _both(Op.MAX, self.high, other.high))


UNBOUNDED = Interval(None, None)
_INCREASING = frozenset({"floor", "ceil", "trunc", "round", "exp", "log", "atan", "sinh", "saturating_cast"})
_MOST_CHOICES_DISTRIBUTED = 2
_WITHIN_ONE = frozenset({"sin", "cos", "tanh", "erf"})


def _both(op: Op, a: Expr | None, b: Expr | None) -> Expr | None:
    if a is None or b is None:
        return None
    return a if a is b and op in (Op.MIN, Op.MAX) else binary(op, a, b)


def _either(op: Op, a: Expr | None, b: Expr | None) -> Expr | None:
    return _both(op, a, b) or a or b


def _hull(values: list[Expr]) -> Interval:
    values = list(dict.fromkeys(values))
    return Interval(functools.reduce(minimum, values), functools.reduce(maximum, values))


def without_hints(expr: Expr, hint: Op, other: Op | None = None) -> Expr:
    mask = 1 << hint | 1 << (other or hint)
    if not expr.ops & mask:
        return expr
    return rewrite(expr, lambda e: e.args[0] if 1 << e.op & mask else e, lambda e: e.ops & mask)


class Bounds:
    """Bounds under one assignment of intervals to variables. Other variables stand for themselves."""

    def __init__(
        self, varying: Mapping[str, Interval], facts: Facts, constants: Container[str] = (), *, is_smooth: bool = False
    ) -> None:
        """With `is_smooth`, even the remainder of a single value spans its whole range, so bounds do not jitter."""
        self._jitters = 1 << Op.MOD if is_smooth else 0
        self._varying = varying
        self._facts = facts
        self._constants = constants
        self._memo: dict[Expr, Interval] = {}

    def of(self, expr: Expr) -> Interval:
        found = self._memo.get(expr)
        if found is None:
            found = self._memo[expr] = self._compute(expr)
        return found

    def _compute(self, expr: Expr) -> Interval:
        is_fixed = self._varying.keys().isdisjoint(expr.free) and not expr.has(Op.UNDEF)
        if is_fixed and all(buffer in self._constants for buffer in expr.reads):
            value = without_hints(expr, Op.LIKELY)
            return Interval(value, value)
        if expr.op is Op.VAR:
            return self._varying[expr.data]
        if expr.op not in (Op.LOAD, Op.CALL, Op.PROMISE, Op.UNDEF) and expr.op not in _TRANSPARENT:
            parts = [self.of(arg) for arg in expr.args]
            if all(part.is_point for part in parts) and not 1 << expr.op & self._jitters:
                value = expr.with_args([part.low for part in parts if part.low])
                return Interval(value, value)
        rule = _RULES.get(expr.op)
        found = rule(self, expr) if rule and not self._may_wrap(expr) else UNBOUNDED
        if found.low and found.high:
            return found
        low, high = self._facts.range_of(expr) if expr.type.is_integer or expr.type.is_bool else EVERYTHING
        if expr.type.bits >= 32 and not expr.type.is_index and high == expr.type.maximum:
            high = math.inf  # No buffer is that large, and a cast to an index would wrap.
        ends = [const(end, expr.type) if math.isfinite(end) else None for end in (low, high)]
        return Interval(found.low or ends[0], found.high or ends[1])

    def _range(self, expr: Expr) -> Range:
        """Constant bounds that take the varying variables' intervals into account."""
        found = self.of(expr)
        if expr.type.is_float:
            return _float_sign(found.low)[0], _float_sign(found.high)[1]
        low, high = self._facts.range_of(expr) if self._varying.keys().isdisjoint(expr.free) else type_range(expr.type)
        return (
            max(low, self._facts.range_of(found.low)[0]) if found.low else low,
            min(high, self._facts.range_of(found.high)[1]) if found.high else high,
        )

    def _may_wrap(self, expr: Expr) -> bool:
        type_ = expr.type
        if type_.is_bool:
            return True
        if expr.op is Op.CAST and type_.is_integer:
            source = expr.args[0].type
            if type_.holds(source) or type_.is_index:  # A value that does not fit an index is an overflow.
                return False
            if source.is_float:
                return True
        elif expr.op not in (Op.ADD, Op.SUB, Op.MUL, Op.SHL) or not type_.is_integer or type_.is_index:
            return False
        low, high = exact_range(expr, self._range)
        return bool(low < type_.minimum or high > type_.maximum)

    def _sum(self, expr: Expr) -> Interval:
        if not is_scalar_index(expr):
            a, b = self.of(expr.args[0]), self.of(expr.args[1])
            b = b if expr.op is Op.ADD else b.flipped()
            return Interval(*(x and y and expr.with_args([x, y]) for x, y in zip(a, b, strict=True)))
        form = affine_of(expr)
        if (distributed := self._distributed(form, expr.type) or self._recombined(form, expr.type)) is not None:
            return self.of(distributed)
        low: Expr | None = const(form.constant, expr.type)
        high = low
        for atom, coefficient in form.terms.items():
            part = self.of(atom) if coefficient > 0 else self.of(atom).flipped()
            low = _both(Op.ADD, low, part.low and part.low * coefficient)
            high = _both(Op.ADD, high, part.high and part.high * coefficient)
        return Interval(low, high)

    def _distributed(self, form: Affine, type_: Type) -> Expr | None:
        """`x + min(a, w - x)` as `min(x + a, w)`, if moving terms into a min or max lets a varying one cancel."""
        choices = [atom for atom in form.terms if atom.op in (Op.MIN, Op.MAX)]
        for atom in choices if len(choices) <= _MOST_CHOICES_DISTRIBUTED else ():
            factor, cases = form.terms[atom], [affine_of(arg) for arg in atom.args]
            opposed = [
                part for case in cases for part, k in case.terms.items() if k * factor * form.terms.get(part, 0) < 0
            ]
            if any(not self._varying.keys().isdisjoint(part.free) for part in opposed):
                rest = form.plus(Affine({atom: factor}), -1)
                op = atom.op if factor > 0 else Op.MAX if atom.op is Op.MIN else Op.MIN
                return binary(op, *(rest.plus(case, factor).to_expr(type_) for case in cases))
        return None

    def _recombined(self, form: Affine, type_: Type) -> Expr | None:
        """`x - x // 4 * 4` as `x % 4`, and `x - x % 4` as `x // 4 * 4`."""
        for atom, coefficient in form.terms.items():
            if atom.op not in (Op.DIV, Op.MOD) or (divisor := constant_of(atom.args[1]) or 0) <= 0:
                continue
            value = atom.args[0]
            times, leftover = divmod(coefficient, divisor if atom.op is Op.DIV else 1)
            nothing = affine_of(value).plus(Affine({value // divisor: divisor, value % divisor: 1}), -1)
            changed = form.plus(nothing, times)
            if not leftover and len(changed.terms) < len(form.terms):
                return changed.to_expr(type_)
        return None

    def _scaled(self, expr: Expr, value: Interval, factor: Expr) -> Interval:
        """`value` times, or divided by, something that does not vary."""
        point = self.of(factor).low
        assert point is not None
        low, high = self._range(factor)
        ends = value.map(lambda end: expr.with_args([end, point]))
        if low >= 0 or high <= 0:
            return ends if low >= 0 else ends.flipped()
        return _hull([ends.low, ends.high]) if ends.low and ends.high else UNBOUNDED

    def _corners(self, expr: Expr) -> Interval:
        a, b = self.of(expr.args[0]), self.of(expr.args[1])
        corners = [expr.with_args([x, y]) for x in a for y in b if x and y]
        return _hull(corners) if len(corners) == 4 else UNBOUNDED

    def _product(self, expr: Expr) -> Interval:
        for value, factor in (expr.args, expr.args[::-1]):
            if self.of(factor).is_point:
                return self._scaled(expr, self.of(value), factor)
        found = self._corners(expr)
        return Interval(const(0, expr.type), found.high) if expr.args[0] is expr.args[1] else found

    def _quotient(self, expr: Expr) -> Interval:
        value, divisor = expr.args
        if self.of(divisor).is_point:
            return self._scaled(expr, self.of(value), divisor)
        low, high = self._range(divisor)
        if (low > 0 or high < 0) and all(found := self._corners(expr)):
            return found
        ends = self.of(value)
        if expr.type.is_float or not ends.low or not ends.high:
            return UNBOUNDED
        if expr.type.kind == "uint" or (low >= 0 and self._range(value)[0] >= 0):
            return Interval(const(0, expr.type), ends.high)
        magnitude = maximum(-ends.low, ends.high)
        return Interval(-magnitude, magnitude) if expr.type.is_index else UNBOUNDED

    def _remainder(self, expr: Expr) -> Interval:
        divisor, zero = self.of(expr.args[1]), const(0, expr.type)
        least = self._range(expr.args[1])[0]
        if expr.type.is_float:
            return divisor.union(Interval(zero, zero))
        if divisor.high and (least > 0 or expr.type.kind == "uint"):
            high = (divisor.high if least > 0 else maximum(divisor.high, 1)) - 1
        elif divisor.low and divisor.high and expr.type.is_index:
            high = maximum(maximum(divisor.high, -divisor.low) - 1, 0)
        else:
            return Interval(zero, None)
        is_capped = self._range(expr.args[0])[0] >= 0
        return Interval(zero, _either(Op.MIN, high, self.of(expr.args[0]).high if is_capped else None))

    def _extremum(self, expr: Expr) -> Interval:
        a, b = self.of(expr.args[0]), self.of(expr.args[1])
        if expr.op is Op.MIN:
            return Interval(_both(Op.MIN, a.low, b.low), _either(Op.MIN, a.high, b.high))
        return Interval(_either(Op.MAX, a.low, b.low), _both(Op.MAX, a.high, b.high))

    def _select(self, expr: Expr) -> Interval:
        condition, a, b = (self.of(arg) for arg in expr.args)
        if not condition.is_point or not condition.low:
            return a.union(b)
        low, high = (select(condition.low, x, y) if x and y else None for x, y in zip(a, b, strict=True))
        return Interval(low, high)

    def _cast(self, expr: Expr) -> Interval:
        source, found = expr.args[0].type, self.of(expr.args[0])
        if expr.type.is_index and source.is_integer and not expr.type.holds(source) and not all(found):
            return UNBOUNDED
        return found.map(lambda end: cast(expr.type, end))

    def _shift(self, expr: Expr) -> Interval:
        low, high = self._range(expr.args[1])
        if (low < 0 or high >= expr.type.bits) and not self.of(expr.args[1]).is_point:
            return UNBOUNDED
        if count := self.of(expr.args[1]).is_point and self.of(expr.args[1]).low:
            if expr.op is Op.SHL and count.op is Op.CONST:
                return self.of(expr.args[0]).map(lambda end: end * (1 << count.data % expr.type.bits))
            return self.of(expr.args[0]).map(lambda end: binary(expr.op, end, count))
        return self._corners(expr)

    def _mask(self, expr: Expr) -> Interval:
        highs = [self.of(arg).high for arg in expr.args if self._range(arg)[0] >= 0]
        return Interval(const(0, expr.type), _either(Op.MIN, highs[0], highs[-1])) if highs else UNBOUNDED

    def _promise(self, expr: Expr) -> Interval:
        value, low, high = (self.of(arg) for arg in expr.args)
        if value.is_point and low.is_point and high.is_point:
            point = expr.with_args([part.low for part in (value, low, high) if part.low])
            return Interval(point, point)
        if expr.data and not value.is_point:
            return Interval(low.low, high.high)
        if expr.data and value.low and low.low and high.high:
            return Interval(*[expr.with_args([value.low, low.low, high.high])] * 2)
        return Interval(_either(Op.MAX, value.low, low.low), _either(Op.MIN, value.high, high.high))

    def _intrinsic(self, expr: Expr) -> Interval:
        name, value, type_ = expr.data, self.of(expr.args[0]), expr.type
        if name in _WITHIN_ONE:
            return Interval(const(-1, type_), const(1, type_))
        if name in _INCREASING:
            return value.map(lambda end: expr.with_args([end]))
        if name == "sqrt":
            found = value.map(lambda end: expr.with_args([maximum(end, 0.0)]))
            return Interval(found.low or const(0, type_), found.high)
        if name in ("abs", "absd"):
            other = self.of(expr.args[-1]).flipped()
            pairs = zip(value, other, strict=True)
            ends = [expr.with_args([a, b][: len(expr.args)]) for a, b in pairs if a and b]
            return Interval(const(0, type_), maximum(*ends) if len(ends) == 2 else None)
        if name in ("saturating_add", "saturating_sub", "halving_add", "rounding_halving_add"):
            other = self.of(expr.args[1]).flipped() if name == "saturating_sub" else self.of(expr.args[1])
            low, high = (expr.with_args([a, b]) if a and b else None for a, b in zip(value, other, strict=True))
            return Interval(low, high)
        if name == "div_round_to_zero" and self.of(expr.args[1]).is_point and value.low and value.high:
            return _hull([expr.with_args([end, self.of(expr.args[1]).low or end]) for end in (value.low, value.high)])
        if name == "mod_round_to_zero" and type_.is_index:
            high = self._remainder(expr).high
            return Interval(high and -high, high)
        return UNBOUNDED

    def _first_operand(self, expr: Expr) -> Interval:
        return self.of(expr.args[0])


def _float_sign(end: Expr | None) -> Range:
    return (end.data, end.data) if end is not None and end.op is Op.CONST else EVERYTHING


_TRANSPARENT = (Op.LIKELY, Op.PRINT, Op.REQUIRE)
_RULES: dict[Op, Callable[[Bounds, Expr], Interval]] = {
    Op.ADD: Bounds._sum,
    Op.SUB: Bounds._sum,
    Op.MUL: Bounds._product,
    Op.DIV: Bounds._quotient,
    Op.MOD: Bounds._remainder,
    Op.MIN: Bounds._extremum,
    Op.MAX: Bounds._extremum,
    Op.SELECT: Bounds._select,
    Op.CAST: Bounds._cast,
    Op.SHL: Bounds._shift,
    Op.SHR: Bounds._shift,
    Op.AND: Bounds._mask,
    Op.PROMISE: Bounds._promise,
    Op.INTRINSIC: Bounds._intrinsic,
    **dict.fromkeys(_TRANSPARENT, Bounds._first_operand),
}
